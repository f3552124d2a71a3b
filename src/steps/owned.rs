//! The files that `provision` writes whole, and that a user's role must therefore leave alone.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use super::project::Project;
use super::{control_plane, registries, runtime, those};
use crate::ansible::role::Role;
use crate::base::event::Failure;
use crate::cluster::pki::{self, Leaf, Part};
use crate::config::{Machine, Plugin, addresses, layout};
use crate::host::survey::Survey;

pub(crate) struct Owned {
    project: Arc<Project>,
    /// For each combination of control plane, etcd and worker.
    paths: [OnceLock<Vec<String>>; 8],
}

impl Owned {
    pub(crate) fn new(project: &Arc<Project>) -> Self {
        Self {
            project: project.clone(),
            paths: Default::default(),
        }
    }

    /// What the built-in roles of such a host name, with its binaries, keys and certificates.
    fn on(project: &Project, machine: &Machine) -> Vec<String> {
        let (cluster, is_node) = (&project.cluster, machine.is_node());
        let has_vip = cluster.kubernetes.api.vip.is_some();
        let roles = [
            (is_node, "host"),
            (is_node, runtime::role(cluster.runtime)),
            (is_node, "kubelet"),
            (is_node, "pod_network"),
            (is_node && addresses::balances_locally(cluster), "balancer"),
            (
                is_node && cluster.network.plugin == Plugin::Bridge,
                "bridge",
            ),
            (machine.control_plane, "control_plane"),
            (machine.control_plane && has_vip, "kube_vip"),
            (machine.etcd, "etcd"),
            (cluster.etcd.backup.runs_on(machine), "etcd_backup"),
            (machine.control_plane || machine.etcd, "renewal"),
        ];
        let roles = those(roles).flat_map(|name| project.role(name));
        let mut paths = Vec::from_iter(roles.flat_map(Role::may_write));
        paths.extend([layout::IDENTITY, layout::MEMBERSHIP].map(str::to_owned));
        paths.extend(pki::secrets::all().into_iter().map(|secret| secret.path));
        paths.extend(Leaf::all().map(Leaf::path));
        paths.extend(Part::CAS.map(|part| layout::pki(&format!("{}.crt", part.stem()))));
        if machine.control_plane {
            paths.extend(control_plane::READ_BY_API_SERVER.map(str::to_owned));
        }
        if machine.etcd {
            paths.push("/etc/systemd/system/etcd.service.d/00-provision-data.conf".to_owned());
        }
        if is_node {
            paths.push(layout::POD_RESOLVER.to_owned());
        }
        let binaries = [
            (is_node, "kubeadm"),
            (machine.control_plane, "kubectl"),
            (machine.etcd, "etcd"),
            (machine.etcd, "etcdctl"),
        ];
        paths.extend(those(binaries).map(|name| format!("/usr/local/bin/{name}")));
        paths
    }

    /// Those that depend on where the runtime lives. None on a host that is no node.
    fn of_runtime(&self, inventory_name: &str, survey: Option<&Survey>) -> Vec<String> {
        let (cluster, name) = (&self.project.cluster, inventory_name.to_lowercase());
        if !self.project.machine(&name).is_some_and(Machine::is_node) {
            return Vec::new();
        }
        let usual = cluster.runtime.usual_layout();
        let runtime = survey.map_or(usual, |found| found.runtime_layout(cluster.runtime));
        let (links, unit) = (runtime.links(), runtime.unit());
        let mut paths = vec![
            runtime.settings().to_owned(),
            format!("/etc/systemd/system/{unit}.service"),
            format!("/etc/systemd/system/{unit}.service.d/00-provision-shim.conf"),
            format!("/etc/systemd/system/{unit}.service.d/00-provision-data.conf"),
            format!("{links}/{}", usual.unit()),
            format!("{links}/{}", cluster.oci_runtime.name()),
        ];
        let release = self.project.release();
        if release.is_ok_and(|release| release.component("crictl").is_some()) {
            paths.extend([layout::CRICTL, layout::CRICTL_SETTINGS].map(str::to_owned));
        }
        paths.extend(
            registries::wanted(cluster, runtime)
                .into_iter()
                .map(|(path, _)| path),
        );
        paths
    }

    /// `None` for a host outside the cluster.
    fn paths(&self, inventory_name: &str) -> Option<&Vec<String>> {
        let machine = self.project.machine(&inventory_name.to_lowercase())?;
        let roles = [machine.control_plane, machine.etcd, machine.worker];
        let kind = roles
            .iter()
            .fold(0, |kind, has| kind * 2 + usize::from(*has));
        let paths = self.paths.get(kind)?;
        Some(paths.get_or_init(|| Self::on(&self.project, machine)))
    }

    pub(crate) fn refuse(
        &self,
        inventory_name: &str,
        path: &str,
        survey: Option<&Survey>,
    ) -> Result<(), Failure> {
        let of_runtime = self.of_runtime(inventory_name, survey);
        let mut paths = self
            .paths(inventory_name)
            .into_iter()
            .flatten()
            .chain(&of_runtime);
        match paths.any(|ours| Path::new(ours) == Path::new(path)) {
            false => Ok(()),
            true => Err(failure!("a role may not change {path}: provision writes that file, and every run would undo the change")
            .with_help("use a setting of cluster.yaml, or a file of your own such as a systemd drop-in")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ansible::inventory::tests::folder_of;
    use crate::config::Overrides;

    #[test]
    fn a_file_is_refused_on_the_hosts_where_it_is_ours() {
        let folder = folder_of(&[
            (
                "cluster.yaml",
                "apiVersion: provision/v1\nname: demo\ninventory: hosts.ini\nkubernetes:\n  version: 1.34\n",
            ),
            (
                "hosts.ini",
                "[kube_control_plane]\ncp\n[etcd]\netcd\n[kube_node]\nworker\n",
            ),
        ]);
        let file = folder.path().join("cluster.yaml");
        let project = Project::load_for_upkeep(&file, &Overrides::default()).unwrap();
        let owned = Owned::new(&Arc::new(project));
        for (path, hosts) in [
            ("/etc/containerd/config.toml", "cp worker"),
            ("/etc/systemd/system/containerd.service", "cp worker"),
            ("/etc/etcd/etcd.conf", "etcd"),
            ("/etc/systemd/system/etcd.service", "etcd"),
            ("/etc/systemd/system/provision-etcd-backup.timer", "etcd"),
            ("/var/lib/kubelet/config.yaml", "cp worker"),
            ("/var/lib/kubelet/kubeadm-flags.env", "cp worker"),
            ("/var/lib/kubelet/resolv.conf", "cp worker"),
            ("/etc/systemd/system/kubelet.service", "cp worker"),
            ("/usr/local/bin/kubelet", "cp worker"),
            ("/etc/kubernetes/kubelet.conf", "cp worker"),
            ("/etc/kubernetes/manifests/kube-apiserver.yaml", "cp"),
            (
                "/etc/kubernetes/manifests/kube-controller-manager.yaml",
                "cp",
            ),
            ("/etc/kubernetes/manifests/kube-scheduler.yaml", "cp"),
            ("/etc/kubernetes/provision/audit-policy.yaml", "cp"),
            ("/etc/kubernetes/pki/ca.key", "cp etcd worker"),
            ("/etc/systemd/system/provision-renewal.timer", "cp etcd"),
            ("/etc/systemd/system/provision-network.service", "cp worker"),
            ("/etc/cni/net.d/10-provision.conflist", "cp worker"),
            ("/etc/sysctl.d/99-zz-provision.conf", "cp worker"),
            ("/etc/systemd/system/swap.d/provision.conf", "cp worker"),
            ("/etc/systemd/system/kubelet.service.d/mine.conf", ""),
            ("/etc/kubernetes/manifests/kube-vip.yaml", ""),
            ("/etc/kubernetes/manifests", ""),
        ] {
            let refuses = |host: &&str| owned.refuse(host, path, None).is_err();
            let refusing = Vec::from_iter(["cp", "etcd", "worker"].into_iter().filter(refuses));
            assert_eq!(refusing.join(" "), hosts, "{path}");
        }
    }
}
