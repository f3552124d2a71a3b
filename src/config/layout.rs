//! Where things live on a host, and the ports that they use.

/// Which cluster the host belongs to. Written before anything else.
pub(crate) const IDENTITY: &str = "/var/lib/provision/identity.json";
/// Every member of the cluster. Kept on the control plane and etcd hosts.
pub(crate) const MEMBERSHIP: &str = "/var/lib/provision/roster.json";
/// Present on the control plane and etcd hosts from the start of a restore to its end.
pub(crate) const RESTORE: &str = "/var/lib/provision/restore.json";
/// Present, and empty, on every host from the start of a reset until that host is clean.
pub(crate) const RESET: &str = "/var/lib/provision/reset";
/// Present on a host while an upgrade moves one of its parts.
pub(crate) const UPGRADE_MARK: &str = "/var/lib/provision/upgrade.json";
/// On each host that an unfinished `node reboot` names: `1 REQUEST due`, or `1 REQUEST BOOT TIME`.
pub(crate) const REBOOT: &str = "/var/lib/provision/reboot";
/// On a node: how its last check with a pod ended. Absent while one is under way.
pub(crate) const VERIFIED: &str = "/var/lib/provision/verified";
/// Held with `flock` by the run that is changing the cluster.
pub(crate) const LOCK: &str = "/run/provision.lock";

pub(crate) const KUBERNETES: &str = "/etc/kubernetes";
pub(crate) const PKI: &str = "/etc/kubernetes/pki";
pub(crate) const MANIFESTS: &str = "/etc/kubernetes/manifests";
pub(crate) const API_SERVER_MANIFEST: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";
pub(crate) const CONTROL_PLANE_MANIFESTS: [&str; 3] = [
    API_SERVER_MANIFEST,
    "/etc/kubernetes/manifests/kube-controller-manager.yaml",
    "/etc/kubernetes/manifests/kube-scheduler.yaml",
];
pub(crate) const BALANCER_MANIFEST: &str = "/etc/kubernetes/manifests/api-balancer.yaml";
pub(crate) const KUBE_VIP_MANIFEST: &str = "/etc/kubernetes/manifests/kube-vip.yaml";
/// Present while any part of our kube-vip is.
pub(crate) const KUBE_VIP_SCRIPT: &str = "/usr/local/libexec/provision/kube-vip";
/// Present while any of the tools is.
pub(crate) const TOOLS_PROFILE: &str = "/etc/profile.d/provision.sh";
/// Present, and empty, while the DNS cache may have a device and rules on the host.
pub(crate) const DNS_CACHE_RECORD: &str = "/var/lib/provision/dns-cache";
/// Present, and empty, once the catalogue's Multus may have written files on the host.
pub(crate) const MULTUS_RECORD: &str = "/var/lib/provision/multus";
/// The files that `cluster.yaml` gives the API server.
pub(crate) const API_SERVER_FILES: &str = "/etc/kubernetes/provision";
pub(crate) const AUDIT_POLICY: &str = "/etc/kubernetes/provision/audit-policy.yaml";
pub(crate) const ADMISSION_CONFIG: &str = "/etc/kubernetes/provision/admission.yaml";
pub(crate) const AUTHENTICATION_CONFIG: &str = "/etc/kubernetes/provision/authentication.yaml";
pub(crate) const OIDC_CA: &str = "/etc/kubernetes/provision/oidc-ca.crt";
/// The first line of such a file that the user has not chosen.
pub(crate) const DEFAULT_MARK: &str = "# The default of provision.";
pub(crate) const AUDIT_LOGS: &str = "/var/log/kubernetes/audit";
pub(crate) const ENCRYPTION_FLAG: &str = "encryption-provider-config";
/// For pods, on a host whose own resolver they cannot use.
pub(crate) const POD_RESOLVER: &str = "/var/lib/kubelet/resolv.conf";
/// The mode whose rules kube-proxy left on the host. Absent for iptables.
pub(crate) const PROXY_RECORD: &str = "/var/lib/provision/proxy-mode";
/// Present while any part of the HTTP proxy's settings is.
pub(crate) const PROXY_EXEMPTIONS: &str = "/etc/provision/no-proxy.env";
/// Keeps every swap unit from starting.
pub(crate) const SWAP_BAN: &str = "/etc/systemd/system/swap.d/provision.conf";
pub(crate) const KUBELET_KUBECONFIG: &str = "/etc/kubernetes/kubelet.conf";
pub(crate) const KUBELET_CLIENT: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
pub(crate) const KUBELET_SERVER: &str = "/var/lib/kubelet/pki/kubelet-server-current.pem";
/// On the control planes, from the first rotation of a CA or key onward.
pub(crate) const ROTATION: &str = "/etc/kubernetes/pki/rotation.json";
/// A host's certificates as they were before its last renewal, under their full paths.
pub(crate) const REPLACED: &str = "/var/lib/provision/replaced";
/// Present while the last run of the renewal timer has failed: `1 TIME REASON`.
pub(crate) const RENEWAL_FAILURE: &str = "/var/lib/provision/renewal-failed";
/// The usual one. A survey shows the next two paths for what is in the folder that the host uses.
pub(crate) const ETCD_FOLDER: &str = "/var/lib/etcd";
pub(crate) const ETCD_DATA: &str = "/var/lib/etcd/member";
/// etcd makes its data folder even when it then refuses to start. Only a member has a log.
pub(crate) const ETCD_LOG: &str = "/var/lib/etcd/member/wal";
/// Where earlier releases kept etcd's settings. A survey shows it only if it is theirs.
pub(crate) const OLD_ETCD_SETTINGS: &str = "/etc/etcd/etcd.env";
/// Present while the host takes encrypted backups, and while it sends them to S3.
pub(crate) const BACKUP_SETTINGS: &str = "/etc/provision/backup.conf";
pub(crate) const BACKUP_CREDENTIALS: &str = "/etc/provision/backup-credentials";
pub(crate) const ETCD_FIRST_START: &str = "/etc/etcd/first-start.env";
pub(crate) const RUNTIME_SOCKET: &str = "/run/containerd/containerd.sock";
pub(crate) const CRICTL: &str = "/usr/local/bin/crictl";
pub(crate) const CRICTL_SETTINGS: &str = "/etc/crictl.yaml";
pub(crate) const CRI_O_SOCKET: &str = "/run/crio/crio.sock";
pub(crate) const CRI_O_PACKAGED: &str = "/usr/bin/crio";
/// Present where CRI-O is our runtime.
pub(crate) const CRI_O_SETTINGS: &str = "/etc/crio/crio.conf.d/10-provision.conf";
pub(crate) const CRI_O_CAS: &str = "/etc/containers/certs.d";

pub(crate) const API_PORT: u16 = 6443;
pub(crate) const BALANCER_PORT: u16 = 7445;
/// On the loopback address, where CRI-O pulls the images that were sent to the host.
pub(crate) const IMAGE_STORE_PORT: u16 = 7446;
/// On the loopback address. Upstream's 9080 is also that of programs that users run on nodes.
pub(crate) const ENFORCER_METRICS_PORT: u16 = 7447;
/// The netfilter queue, which tells our enforcer's table from another's. `clean/tools.sh` has it too.
pub(crate) const ENFORCER_QUEUE: u16 = 7447;
pub(crate) const KUBE_VIP_METRICS_PORT: u16 = 2112;
pub(crate) const ETCD_CLIENT_PORT: u16 = 2379;
pub(crate) const ETCD_PEER_PORT: u16 = 2380;
pub(crate) const ETCD_METRICS_PORT: u16 = 2381;
pub(crate) const KUBELET_HEALTH_PORT: u16 = 10248;
pub(crate) const KUBE_PROXY_METRICS_PORT: u16 = 10249;
pub(crate) const KUBELET_PORT: u16 = 10250;
pub(crate) const KUBE_PROXY_HEALTH_PORT: u16 = 10256;
pub(crate) const CONTROLLER_MANAGER_PORT: u16 = 10257;
pub(crate) const SCHEDULER_PORT: u16 = 10259;

/// The path of a file in the PKI folder, such as `etcd/ca.crt`.
pub(crate) fn pki(file: &str) -> String {
    format!("{PKI}/{file}")
}

/// The path of one of kubeadm's kubeconfigs, such as `admin`.
pub(crate) fn kubeconfig(name: &str) -> String {
    format!("{KUBERNETES}/{name}.conf")
}
