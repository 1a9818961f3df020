//! The rules that docs/architecture.md gives for `src/`.

use std::fs;
use std::path::Path;

/// A folder imports only from the layers before its own.
const LAYERS: [&[&str]; 7] = [
    &["util"],
    &["model"],
    &["k8s", "aws", "store"],
    &["drain", "monitor", "steps", "config"],
    &["handler", "report"],
    &["app"],
    &["cli"],
];

/// The path and code of each file under it, without tests or comments.
fn sources(path: &Path) -> Vec<(String, String)> {
    if path.file_stem().unwrap().to_str().unwrap().ends_with("tests") {
        return Vec::new();
    }
    if path.is_dir() {
        return fs::read_dir(path).unwrap().flat_map(|it| sources(&it.unwrap().path())).collect();
    }
    let text = fs::read_to_string(path).unwrap();
    let product = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let code = product.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    vec![(path.display().to_string(), code)]
}

fn layer(folder: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| layer.contains(&folder))
}

#[test]
fn every_folder_has_a_layer() {
    for entry in fs::read_dir("src").unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        let is_apart = ["lib.rs", "main.rs", "sim", "fuzz"].contains(&name.as_str());
        assert!(is_apart || layer(&name).is_some(), "src/{name}");
    }
}

#[test]
fn imports_point_down_and_only_the_outer_folders_read_settings() {
    for folder in LAYERS.concat() {
        for (path, code) in sources(&Path::new("src").join(folder)) {
            for import in code.split("crate::").skip(1) {
                let other = import.split(|c: char| !c.is_alphanumeric()).next().unwrap();
                let is_below = layer(other).is_some_and(|other| Some(other) < layer(folder));
                let may_read = other != "config" || ["report", "app", "cli"].contains(&folder);
                assert!(other == folder || (is_below && may_read), "{path} imports `{other}`");
            }
        }
    }
}

#[test]
fn every_task_is_supervised() {
    let all = LAYERS.concat().into_iter().flat_map(|it| sources(&Path::new("src").join(it)));
    let spawns = |code: &str| ["tokio::spawn", "JoinSet"].iter().any(|it| code.contains(it));
    let spawning: Vec<_> = all.filter(|(_, code)| spawns(code)).map(|(path, _)| path).collect();
    assert_eq!(spawning, ["src/util/task.rs"]);
}
