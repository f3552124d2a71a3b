//! Where each project publishes its binaries, and in what shape.

use semver::Version;

use crate::artifacts::pins;
use crate::artifacts::release::rules::Minor;
use crate::artifacts::release::{Arch, Origin};

pub(crate) fn origin(component: &str, version: &Version, arch: Arch) -> Option<Origin> {
    let github = |project| format!("https://github.com/{project}/releases/download/v{version}");
    let inside = |folder: &str, names: &[&str]| {
        Vec::from_iter(names.iter().map(|name| format!("{folder}{name}")))
    };
    let beside = |url: String, ending: &str, members| Origin {
        checksums: Some(format!("{url}.{ending}")),
        url,
        members,
    };
    Some(match component {
        "kubeadm" | "kubelet" | "kubectl" => {
            let url = format!("https://dl.k8s.io/release/v{version}/bin/linux/{arch}/{component}");
            beside(url, "sha256", Vec::new())
        }
        "etcd" => {
            let base = github("etcd-io/etcd");
            let name = format!("etcd-v{version}-linux-{arch}");
            Origin {
                url: format!("{base}/{name}.tar.gz"),
                checksums: Some(format!("{base}/SHA256SUMS")),
                members: inside(&format!("{name}/"), &["etcd", "etcdctl", "etcdutl"]),
            }
        }
        // The other build is linked on Ubuntu 22.04, whose glibc is newer than RHEL 9's or Debian 11's.
        "containerd" => {
            let base = github("containerd/containerd");
            let url = format!("{base}/containerd-static-{version}-linux-{arch}.tar.gz");
            let members = inside("bin/", &["containerd", "containerd-shim-runc-v2", "ctr"]);
            beside(url, "sha256sum", members)
        }
        "runc" => {
            let base = github("opencontainers/runc");
            Origin {
                url: format!("{base}/runc.{arch}"),
                checksums: Some(format!("{base}/runc.sha256sum")),
                members: Vec::new(),
            }
        }
        "cni-plugins" => {
            let base = github("containernetworking/plugins");
            let url = format!("{base}/cni-plugins-linux-{arch}-v{version}.tgz");
            let members = inside("", &["bridge", "host-local", "loopback", "portmap"]);
            beside(url, "sha256", members)
        }
        "cri-o" => {
            let base = "https://storage.googleapis.com/cri-o/artifacts";
            let url = format!("{base}/cri-o.{arch}.v{version}.tar.gz");
            let members = inside("cri-o/bin/", &["crio", "conmon", "pinns"]);
            beside(url, "sha256sum", members)
        }
        "crictl" => {
            let base = github("kubernetes-sigs/cri-tools");
            let url = format!("{base}/crictl-v{version}-linux-{arch}.tar.gz");
            beside(url, "sha256", inside("", &["crictl"]))
        }
        "crun" => {
            let tag = match version.patch {
                0 => Minor::of(version).to_string(),
                _ => version.to_string(),
            };
            let base = "https://github.com/containers/crun/releases/download";
            Origin {
                url: format!("{base}/{tag}/crun-{tag}-linux-{arch}"),
                checksums: None,
                members: Vec::new(),
            }
        }
        "age" => Origin {
            url: format!(
                "{}/age-v{version}-linux-{arch}.tar.gz",
                github("FiloSottile/age")
            ),
            checksums: None,
            members: inside("age/", &["age"]),
        },
        "s5cmd" => {
            let base = github("peak/s5cmd");
            let arch = match arch {
                Arch::Amd64 => "64bit",
                Arch::Arm64 => "arm64",
            };
            Origin {
                url: format!("{base}/s5cmd_{version}_Linux-{arch}.tar.gz"),
                checksums: Some(format!("{base}/s5cmd_checksums.txt")),
                members: inside("", &["s5cmd"]),
            }
        }
        _ => return None,
    })
}

/// The checksum of `url` in a file that holds it alone, or that `sha256sum` wrote, signed or not.
pub(super) fn published(checksums: &str, url: &str) -> Option<String> {
    let last = |path: &str| path.rsplit('/').next().map(str::to_owned);
    let checksums = checksums.trim();
    let listed = checksums.lines().find_map(|line| {
        let (sum, name) = line.trim().split_once(char::is_whitespace)?;
        let is_named = last(name.trim_start_matches([' ', '*'])) == last(url);
        pins::sha256(sum).filter(|_| is_named)
    });
    listed.or_else(|| pins::sha256(checksums))
}
