//! The plain manifests in `deploy/`.

use std::fs;
use std::process::Command;

use kube::api::PostParams;
use lab::{scratch_dir, tools};

use super::*;

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// What kustomize builds from an overlay beside `deploy/`.
pub fn kustomized(overlay: &str) -> Rendered {
    let root = scratch_dir("kustomize");
    std::os::unix::fs::symlink(format!("{ROOT}/deploy"), root.join("deploy")).unwrap();
    fs::create_dir(root.join("overlay")).unwrap();
    fs::write(root.join("overlay/kustomization.yaml"), overlay).unwrap();
    let mut kustomize = Command::new(tools::find("kustomize"));
    Rendered(objects_in(&output_of(kustomize.arg("build").arg(root.join("overlay")))))
}

#[test]
fn the_install_page_can_take_the_policy_out_for_an_older_cluster() {
    let page = read("docs/install.md");
    let mut blocks = page.split("```").filter_map(|block| block.strip_prefix("yaml\n"));
    let patches = blocks.find(|block| block.contains("$patch: delete")).unwrap();
    for (patches, objects) in [("", 2), (patches, 0)] {
        let built = kustomized(&format!("resources: [../deploy/node]\n{patches}"));
        let newer =
            built.0.iter().filter(|it| it["apiVersion"] == "admissionregistration.k8s.io/v1");
        assert_eq!(newer.count(), objects);
    }
}

#[test]
fn the_manifests_are_what_the_chart_renders() {
    for mode in ["node", "queue"] {
        let fresh = output_of(Command::new(format!("{ROOT}/deploy/generate.sh")).arg(mode));
        assert!(fresh == read(&format!("deploy/{mode}/lifeboat.yaml")), "run `make manifests`");
    }
}

#[tokio::test]
async fn the_overlays_of_the_install_page_build_into_objects_that_the_server_and_the_binary_accept()
{
    let lab = Lab::shared().await;
    let page = read("docs/install.md");
    for mode in ["node", "queue"] {
        let base = format!("deploy/{mode}\n");
        let mut blocks = page.split("```").filter_map(|block| block.strip_prefix("yaml\n"));
        let overlay = (blocks.find(|block| block.contains(&base)).unwrap())
            .replace("REGISTRY", "mirror.invalid")
            .replace("QUEUE_URL", "http://127.0.0.1:1/1/queue");
        let built = kustomized(&overlay);

        let image = format!("mirror.invalid/lifeboat:v{}", env!("CARGO_PKG_VERSION"));
        assert_eq!(built.container()["image"], image);
        let trial = PostParams { dry_run: true, ..PostParams::default() };
        for object in &built.0 {
            let manifest = serde_json::from_value(object.clone()).unwrap();
            lab.api_for(object).create(&trial, &manifest).await.unwrap();
        }
        // A loopback queue's URL names no region.
        let check =
            built.lifeboat().env("AWS_REGION", "us-east-1").args(&["--check-config"]).spawn();
        assert!(check.exited().await.success());
        assert_eq!(check.output().contains("/1/queue"), mode == "queue");
    }
}
