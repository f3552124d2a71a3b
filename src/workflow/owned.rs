//! The files that `provision` writes whole, and that a user's role must therefore leave alone.

use std::path::Path;

use super::Project;
use super::steps::{registries, runtime};
use crate::event::Failure;
use crate::pki::{self, Leaf, Part};
use crate::role::Tags;
use crate::spec::{Machine, Plugin};
use crate::{layout, network};

pub struct Owned(Vec<String>);

impl Owned {
    /// What the built-in roles of such a host name, with its binaries, keys and certificates.
    pub fn on(project: &Project, machine: &Machine) -> Self {
        let (cluster, is_node) = (&project.cluster, machine.is_node());
        let roles = [
            (is_node, "host"),
            (is_node, runtime::role(cluster.runtime)),
            (is_node, "kubelet"),
            (is_node && network::balances_locally(cluster), "balancer"),
            (
                is_node && cluster.network.plugin == Plugin::Bridge,
                "bridge",
            ),
            (machine.control_plane, "control_plane"),
            (machine.etcd, "etcd"),
            (machine.etcd, "etcd_backup"),
            (machine.control_plane || machine.etcd, "renewal"),
        ];
        let roles = roles.into_iter().filter(|(runs, _)| *runs);
        let roles = roles.flat_map(|(_, name)| project.role(name));
        let writes = roles.flat_map(|role| role.inspect(&Tags::default()).writes);
        let mut paths = Vec::from_iter(writes.map(|(path, _)| path));
        paths.extend([layout::IDENTITY, layout::ROSTER].map(str::to_owned));
        paths.extend(pki::secrets::all().into_iter().map(|secret| secret.path));
        paths.extend(Leaf::all().map(Leaf::path));
        paths.extend(Part::AUTHORITIES.map(|part| layout::pki(&format!("{}.crt", part.stem()))));
        if is_node {
            paths.extend(
                registries::wanted(cluster)
                    .into_iter()
                    .map(|(path, _)| path),
            );
        }
        let binaries = [
            (is_node, cluster.runtime.unit()),
            (is_node, cluster.oci_runtime.name()),
            (is_node, "kubeadm"),
            (machine.control_plane, "kubectl"),
            (machine.etcd, "etcd"),
            (machine.etcd, "etcdctl"),
        ];
        let binaries = binaries.into_iter().filter(|(has, _)| *has);
        paths.extend(binaries.map(|(_, name)| format!("/usr/local/bin/{name}")));
        Self(paths)
    }

    pub fn refuse(&self, path: &str) -> Result<(), Failure> {
        match self.0.iter().any(|ours| Path::new(ours) == Path::new(path)) {
            false => Ok(()),
            true => Err(Failure::new(format!(
                "a role may not change {path}: provision writes that file, and every run would undo the change"
            ))
            .with_help("use a setting of cluster.yaml, or a file of your own such as a systemd drop-in")),
        }
    }
}
