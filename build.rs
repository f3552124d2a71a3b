//! Rebuilds when embedded files change, and tells the tests whether they can start an sshd.

use std::path::Path;

const SSHD: &str = "/usr/sbin/sshd";

fn main() {
    println!("cargo::rustc-check-cfg=cfg(has_sshd)");
    // Cargo reruns this on every build while a watched path is missing.
    for path in ["build.rs", "roles", "templates", SSHD] {
        if Path::new(path).exists() {
            println!("cargo::rerun-if-changed={path}");
        }
    }
    if Path::new(SSHD).exists() {
        println!("cargo::rustc-cfg=has_sshd");
    } else if Path::new("/usr/sbin").exists() {
        println!("cargo::rerun-if-changed=/usr/sbin");
    }
}
