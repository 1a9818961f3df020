//! One real node: a kubelet, containerd and kube-proxy in namespaces of their own.

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;

use k8s_openapi::api::core::v1::Node;
use kube::Api;

use super::network;
use crate::lab::LAB_LABEL;
use crate::node::ZONE;
use crate::{Aws, Imds, Instance, Lab, Process, TestNode, eventually, scratch_dir};

const BOOT: &str = include_str!("boot.sh");
/// How much of each log a failing test prints.
const LAST_LINES: usize = 60;

/// A running machine. A failing test prints the ends of its logs.
pub struct Machine {
    /// The Node that its kubelet registers.
    pub node: TestNode,
    /// Its metadata service.
    pub imds: Imds,
    pub(super) number: u8,
    dir: PathBuf,
    init: Process,
}

impl Machine {
    pub(super) async fn boot(lab: &Lab, aws: &Aws, name: &str, number: u8, files: &Path) -> Self {
        let node = lab.node_named(name.to_owned(), &aws.add(Instance::default()));
        lab.kubelets.pause(&node);
        let dir = scratch_dir(name);
        let mut command = Command::new("nsenter");
        command
            .arg(format!("--net={}", network::plug_in(number)))
            .args(["unshare", "--mount", "--uts", "--ipc", "--pid", "--fork", "--kill-child"])
            .args(["--mount-proc", "bash", "-c", BOOT])
            .current_dir(&dir)
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap_or_default())
            .env("NAME", name)
            .env("ADDRESS", network::address(number).to_string())
            .env("PROVIDER_ID", format!("aws:///{ZONE}/{}", node.instance))
            .env("LABELS", format!("{LAB_LABEL}={},topology.kubernetes.io/zone={ZONE}", lab.name))
            .env("PODS", network::pod_range(number))
            .env("ALL_PODS", network::ALL_PODS)
            .env("FILES", files)
            .env("KUBECONFIG", lab.plane.admin_kubeconfig());
        let init = Process::spawn(&mut command, &dir.join("boot.log"));
        Self { imds: Imds::start(&node.instance).await, node, number, dir, init }
    }

    pub(super) async fn ready(&self, lab: &Lab) {
        let (nodes, name) = (Api::<Node>::all(lab.client.clone()), &self.node.name);
        eventually(&format!("{name} takes pods"), async || {
            assert!(self.init.exit_status().is_none(), "{name} ended as it booted");
            // It is tainted from its registration until it is Ready.
            let spec = nodes.get(name).await.ok().and_then(|node| node.spec);
            spec.is_some_and(|spec| spec.taints.unwrap_or_default().is_empty())
        })
        .await;
    }

    /// Its address, which the test can reach.
    pub fn address(&self) -> Ipv4Addr {
        network::address(self.number)
    }

    /// Cuts its power. The link goes first, so its peers get silence and no resets.
    pub fn power_off(&self) {
        network::unplug(self.number);
        // Its logs go with it, and a failing test needs this one.
        fs::write(self.dir.join("lifeboat.log"), self.log_of("lifeboat")).expect("a log file");
        self.init.kill();
    }

    /// What its containers of this name have printed, for as long as it runs and keeps their logs.
    pub fn log_of(&self, container: &str) -> String {
        let pods = fs::read_dir(format!("/proc/{}/root/var/log/pods", self.init.id()));
        let runs = pods.into_iter().flatten().flatten();
        let runs = runs.flat_map(|pod| fs::read_dir(pod.path().join(container))).flatten();
        runs.flatten().flat_map(|run| fs::read_to_string(run.path())).collect()
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        for name in ["boot", "containerd", "kube-proxy", "kubelet", "lifeboat"] {
            let file = fs::read_to_string(self.dir.join(format!("{name}.log")));
            let log = file.unwrap_or_else(|_| self.log_of(name));
            let lines: Vec<_> = log.lines().collect();
            let end = lines[lines.len().saturating_sub(LAST_LINES)..].join("\n");
            eprintln!("---- {name} on {}\n{end}", self.node.name);
        }
    }
}
