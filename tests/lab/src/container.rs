//! What a kubelet makes of a pod's spec: its container's variables and files.

use std::fs;

use k8s_openapi::ByteString;
use serde_json::Value;

use crate::{Launcher, scratch_dir};

impl Launcher {
    /// Runs it with the variables of this pod's container. `sources` holds the ConfigMaps and
    /// Secrets that the pod names. Mounted ConfigMaps go to a scratch directory, and a variable
    /// that names a file in one follows it there.
    pub fn as_pod(self, pod: &Value, sources: &[Value]) -> Self {
        let container = &pod["spec"]["containers"][0];
        assert!(container["command"].is_null() && container["args"].is_null(), "{container}");
        let root = scratch_dir("container");
        let mut mounts = Vec::new();
        for mount in items(&container["volumeMounts"]) {
            let volume = items(&pod["spec"]["volumes"]).find(|it| it["name"] == mount["name"]);
            let volume = volume.expect("the mount's volume");
            let path = text(&mount["mountPath"]);
            let dir = root.join(path.trim_start_matches('/'));
            fs::create_dir_all(&dir).expect("a mount point");
            for (file, content) in files(volume, sources) {
                fs::write(dir.join(file), content).expect("a mounted file");
            }
            mounts.push(format!("{path}/"));
        }
        items(&container["env"]).fold(self, |launcher, variable| {
            let mut value = resolve(variable, pod, sources);
            if mounts.iter().any(|mount| value.starts_with(mount)) {
                value = format!("{}{value}", root.display());
            }
            launcher.env(&text(&variable["name"]), value)
        })
    }
}

fn resolve(variable: &Value, pod: &Value, sources: &[Value]) -> String {
    let Some((kind, from)) = variable["valueFrom"].as_object().and_then(|it| it.iter().next())
    else {
        return variable["value"].as_str().unwrap_or_default().to_owned();
    };
    let entry = |kind| &data(sources, kind, &from["name"])[text(&from["key"])];
    match kind.as_str() {
        "fieldRef" => text(text(&from["fieldPath"]).split('.').fold(pod, |it, field| &it[field])),
        "configMapKeyRef" => text(entry("ConfigMap")),
        "secretKeyRef" => decoded(entry("Secret")),
        other => panic!("the lab does not resolve a {other}"),
    }
}

/// The name and text of each file in a ConfigMap or Secret volume.
fn files(volume: &Value, sources: &[Value]) -> Vec<(String, String)> {
    if let Some(secret) = volume.get("secret") {
        let keys = data(sources, "Secret", &secret["secretName"]);
        let file = |item: &Value| (text(&item["path"]), decoded(&keys[text(&item["key"])]));
        return items(&secret["items"]).map(file).collect();
    }
    let keys = data(sources, "ConfigMap", &volume["configMap"]["name"]).as_object().expect("data");
    keys.iter().map(|(name, content)| (name.clone(), text(content))).collect()
}

fn decoded(entry: &Value) -> String {
    let bytes: ByteString = serde_json::from_value(entry.clone()).expect("a key");
    String::from_utf8(bytes.0).expect("a Secret that is text")
}

fn data<'a>(sources: &'a [Value], kind: &str, name: &Value) -> &'a Value {
    let found = sources.iter().find(|it| it["kind"] == kind && it["metadata"]["name"] == *name);
    &found.unwrap_or_else(|| panic!("there is no {kind} named {name}"))["data"]
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string")).to_owned()
}
