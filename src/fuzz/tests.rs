//! Runs the fuzz targets without a fuzzer.

use std::fs;
use std::path::Path;

/// Each line of `fuzz/targets` is a target and the files and folders that seed it.
#[test]
fn every_seed_and_kept_finding_passes() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    for line in fs::read_to_string(root.join("fuzz/targets")).unwrap().lines() {
        let (target, seeds) = line.split_once(' ').unwrap();
        for seed in seeds.split_whitespace().map(|seed| root.join(seed)) {
            let files = match fs::read_dir(&seed) {
                Ok(folder) => folder.map(|entry| entry.unwrap().path()).collect(),
                Err(_) => vec![seed],
            };
            for file in files.into_iter().filter(|file| !file.is_dir()) {
                println!("{target}: {}", file.display());
                super::fuzz(target, &fs::read(file).unwrap());
            }
        }
    }
}
