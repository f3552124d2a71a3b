//! Where things live on a host, and the ports that they use.

/// Which cluster the host belongs to. Written before anything else.
pub const IDENTITY: &str = "/var/lib/provision/identity.json";
/// Every member of the cluster. Kept on the control plane and etcd hosts.
pub const MEMBERSHIP: &str = "/var/lib/provision/roster.json";
/// Present on the control plane and etcd hosts from the start of a restore to its end.
pub const RESTORE: &str = "/var/lib/provision/restore.json";
/// Present, and empty, on every host from the start of a reset until that host is clean.
pub const RESET: &str = "/var/lib/provision/reset";
/// Present on a host while an upgrade moves one of its parts.
pub const UPGRADE_MARK: &str = "/var/lib/provision/upgrade.json";
/// On a node: how its last check with a pod ended. Absent while one is under way.
pub const VERIFIED: &str = "/var/lib/provision/verified";
/// Held with `flock` by the run that is changing the cluster.
pub const LOCK: &str = "/run/provision.lock";

pub const KUBERNETES: &str = "/etc/kubernetes";
pub const PKI: &str = "/etc/kubernetes/pki";
pub const MANIFESTS: &str = "/etc/kubernetes/manifests";
pub const API_SERVER_MANIFEST: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";
pub const CONTROL_PLANE_MANIFESTS: [&str; 3] = [
    API_SERVER_MANIFEST,
    "/etc/kubernetes/manifests/kube-controller-manager.yaml",
    "/etc/kubernetes/manifests/kube-scheduler.yaml",
];
pub const BALANCER_MANIFEST: &str = "/etc/kubernetes/manifests/api-balancer.yaml";
pub const KUBE_VIP_MANIFEST: &str = "/etc/kubernetes/manifests/kube-vip.yaml";
/// Present while any part of our kube-vip is.
pub const KUBE_VIP_SCRIPT: &str = "/usr/local/libexec/provision/kube-vip";
/// Present while any of the tools is.
pub const TOOLS_PROFILE: &str = "/etc/profile.d/provision.sh";
/// Present, and empty, while the DNS cache may have a device and rules on the host.
pub const DNS_CACHE_RECORD: &str = "/var/lib/provision/dns-cache";
/// The files that `cluster.yaml` gives the API server.
pub const API_SERVER_FILES: &str = "/etc/kubernetes/provision";
pub const AUDIT_POLICY: &str = "/etc/kubernetes/provision/audit-policy.yaml";
pub const ADMISSION_CONFIG: &str = "/etc/kubernetes/provision/admission.yaml";
pub const OIDC_CA: &str = "/etc/kubernetes/provision/oidc-ca.crt";
pub const AUDIT_LOGS: &str = "/var/log/kubernetes/audit";
pub const ENCRYPTION_FLAG: &str = "encryption-provider-config";
/// For pods, on a host whose own resolver they cannot use.
pub const POD_RESOLVER: &str = "/var/lib/kubelet/resolv.conf";
pub const REGISTRIES: &str = "/etc/containerd/certs.d";
/// The mode whose rules kube-proxy left on the host. Absent for iptables.
pub const PROXY_RECORD: &str = "/var/lib/provision/proxy-mode";
/// Present while any part of the HTTP proxy's settings is.
pub const PROXY_EXEMPTIONS: &str = "/etc/provision/no-proxy.env";
/// Keeps every swap unit from starting.
pub const SWAP_BAN: &str = "/etc/systemd/system/swap.d/provision.conf";
pub const KUBELET_KUBECONFIG: &str = "/etc/kubernetes/kubelet.conf";
pub const KUBELET_CLIENT: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
pub const KUBELET_SERVER: &str = "/var/lib/kubelet/pki/kubelet-server-current.pem";
/// On the control planes, from the first rotation of a CA or key onward.
pub const ROTATION: &str = "/etc/kubernetes/pki/rotation.json";
/// A host's certificates as they were before its last renewal, under their full paths.
pub const REPLACED: &str = "/var/lib/provision/replaced";
/// Present while the last run of the renewal timer has failed: `1 TIME REASON`.
pub const RENEWAL_FAILURE: &str = "/var/lib/provision/renewal-failed";
pub const ETCD_DATA: &str = "/var/lib/etcd/member";
/// etcd makes its data folder even when it then refuses to start. Only a member has a log.
pub const ETCD_LOG: &str = "/var/lib/etcd/member/wal";
pub const ETCD_FIRST_START: &str = "/etc/etcd/first-start.env";
pub const RUNTIME_SOCKET: &str = "/run/containerd/containerd.sock";
pub const RUNTIME_UNIT: &str = "/etc/systemd/system/containerd.service";
pub const CRI_O_SOCKET: &str = "/run/crio/crio.sock";
pub const CRI_O_UNIT: &str = "/etc/systemd/system/crio.service";
pub const CRI_O_PACKAGED: &str = "/usr/bin/crio";
/// Present where CRI-O is our runtime.
pub const CRI_O_SETTINGS: &str = "/etc/crio/crio.conf.d/10-provision.conf";
pub const CRI_O_CAS: &str = "/etc/containers/certs.d";

pub const API_PORT: u16 = 6443;
pub const BALANCER_PORT: u16 = 7445;
/// On the loopback address, where CRI-O pulls the images that were sent to the host.
pub const IMAGE_STORE_PORT: u16 = 7446;
pub const KUBE_VIP_METRICS_PORT: u16 = 2112;
pub const ETCD_CLIENT_PORT: u16 = 2379;
pub const ETCD_PEER_PORT: u16 = 2380;
pub const ETCD_METRICS_PORT: u16 = 2381;
pub const KUBELET_HEALTH_PORT: u16 = 10248;
pub const KUBE_PROXY_METRICS_PORT: u16 = 10249;
pub const KUBELET_PORT: u16 = 10250;
pub const KUBE_PROXY_HEALTH_PORT: u16 = 10256;
pub const CONTROLLER_MANAGER_PORT: u16 = 10257;
pub const SCHEDULER_PORT: u16 = 10259;

/// The path of a file in the PKI folder, such as `etcd/ca.crt`.
pub fn pki(file: &str) -> String {
    format!("{PKI}/{file}")
}

/// The path of one of kubeadm's kubeconfigs, such as `admin`.
pub fn kubeconfig(name: &str) -> String {
    format!("{KUBERNETES}/{name}.conf")
}
