//! Serves a folder that holds downloads at `HOST/PATH`, on the operator's side of a lab.

use std::path::Path;
use std::process::{Child, Stdio};

use serde_json::Value;

use crate::cluster::{Cluster, PATIENCE};
use crate::lab::{eventually, succeed};

pub struct Mirror(Child);

impl Mirror {
    pub fn serve(cluster: &Cluster, folder: &Path) -> Self {
        let mut command = cluster.lab.command("python3");
        command.args(["-m", "http.server", "--bind", "10.77.0.1", "8000"]);
        let quiet = command.stdout(Stdio::null()).stderr(Stdio::null());
        let mirror = Self(quiet.current_dir(folder).spawn().unwrap());
        let listens = || {
            succeed(cluster.lab.command("ss").arg("-ltn"))
                .contains(":8000")
                .then_some(())
        };
        eventually("the mirror listens", PATIENCE, listens);
        mirror
    }

    /// For `artifacts.mirrors`.
    pub fn settings() -> Value {
        let pair = |host| {
            (
                format!("https://{host}"),
                format!("http://10.77.0.1:8000/{host}"),
            )
        };
        Value::from_iter(["github.com", "raw.githubusercontent.com"].map(pair))
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
