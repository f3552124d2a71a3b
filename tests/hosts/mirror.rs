//! Serves downloads and images from a folder, on the operator's side of a lab.

use std::path::Path;
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use crate::cluster::{Cluster, PATIENCE};
use crate::lab::{eventually, succeed};

pub struct Mirror(Child);

impl Mirror {
    /// `folder` holds each download at `HOST/PATH`. On loopback, plain HTTP needs no checksums.
    pub fn serve(cluster: &Cluster, folder: &Path) -> Self {
        let words = ["-m", "http.server", "--bind", "127.0.0.1", "8000"];
        Self::start(cluster, folder, &words, ":8000")
    }

    /// `folder` is an OCI layout.
    pub fn serve_images(cluster: &Cluster, folder: &Path) -> Self {
        let script = concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/fixtures/layout_registry.py"
        );
        Self::start(
            cluster,
            folder,
            &[script, "10.77.0.1", "5000", "."],
            ":5000",
        )
    }

    fn start(cluster: &Cluster, folder: &Path, words: &[&str], port: &str) -> Self {
        let mut command = cluster.lab.command("python3");
        command.args(words);
        let quiet = command.stdout(Stdio::null()).stderr(Stdio::null());
        let mirror = Self(quiet.current_dir(folder).spawn().unwrap());
        let listens = || {
            succeed(cluster.lab.command("ss").arg("-ltn"))
                .contains(port)
                .then_some(())
        };
        eventually("the mirror listens", PATIENCE, listens);
        mirror
    }

    /// For `runtime.registries`.
    pub fn registries() -> Value {
        let entry = |name| json!({"name": name, "mirrors": ["http://10.77.0.1:5000"]});
        Value::from_iter(["docker.io", "ghcr.io", "quay.io", "registry.k8s.io"].map(entry))
    }

    /// For `artifacts.mirrors`.
    pub fn settings() -> Value {
        let pair = |host| {
            (
                format!("https://{host}"),
                format!("http://127.0.0.1:8000/{host}"),
            )
        };
        let hosts = [
            "github.com",
            "raw.githubusercontent.com",
            "traefik.github.io",
        ];
        Value::from_iter(hosts.map(pair))
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
