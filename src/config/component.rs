//! The flags and volumes of the control plane's three components.

use std::collections::BTreeMap;

use indexmap::IndexMap;

use super::keys::VOLUME_TYPES;
use super::layout;
use super::reader::Reader;
use super::values;
use crate::base::problem::Problem;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Component {
    /// Names have no leading dashes, and values are as written.
    pub extra_args: IndexMap<String, String>,
    pub extra_volumes: Vec<Volume>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Volume {
    pub name: String,
    pub host_path: String,
    pub mount_path: String,
    pub read_only: bool,
    /// A `HostPathType`. Without one, the kubelet checks nothing.
    pub kind: Option<&'static str>,
}

/// What kubeadm and provision mount. A second mount there makes the kubelet reject the pod.
const MOUNTED: [&str; 12] = [
    layout::PKI,
    layout::API_SERVER_FILES,
    layout::AUDIT_LOGS,
    "/etc/kubernetes/controller-manager.conf",
    "/etc/kubernetes/scheduler.conf",
    "/etc/ca-certificates",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/etc/ssl/certs",
    "/usr/libexec/kubernetes/kubelet-plugins/volume/exec",
    "/usr/local/share/ca-certificates",
    "/usr/share/ca-certificates",
];
/// kubeadm lets a volume of one of these names replace its own.
const VOLUME_NAMES: [&str; 3] = ["k8s-certs", "kubeconfig", "ca-certs"];
const FEATURE_GATES: &str = "feature-gates";

/// Where a component's keys are, and the flags that provision sets, each with what to do instead.
pub(super) struct Keys {
    section: &'static str,
    owned: &'static [(&'static str, &'static str)],
}

const ETCD: &str = "remove it: etcd runs on the hosts of the `etcd` group";
const FIXED_PORT: (&str, &str) = (
    "secure-port",
    "remove it: balancers and health checks use the usual port",
);
const SERVICES: (&str, &str) = ("service-cluster-ip-range", "set `network.services` instead");
const NODE_PREFIX: &str = "set `network.node_prefix` instead";

const ETCD_DATA: &str = "set `etcd.data_dir` instead";
const ETCD_URLS: &str = "set `ip` or `access_ip` on each host in the inventory instead";
const ETCD_TLS: &str = "remove it: etcd uses the cluster's own certificates";

pub(super) const ETCD_MEMBER: Keys = Keys {
    section: "etcd",
    owned: &[
        (
            "name",
            "set `etcd_member_name` on each host in the inventory instead",
        ),
        ("data-dir", ETCD_DATA),
        ("wal-dir", ETCD_DATA),
        (
            "config-file",
            "remove it: etcd would ignore every other setting",
        ),
        ("listen-client-urls", ETCD_URLS),
        ("advertise-client-urls", ETCD_URLS),
        ("listen-peer-urls", ETCD_URLS),
        ("initial-advertise-peer-urls", ETCD_URLS),
        ("initial-cluster", ETCD),
        ("initial-cluster-state", ETCD),
        ("initial-cluster-token", ETCD),
        ("discovery", ETCD),
        ("discovery-srv", ETCD),
        (
            "force-new-cluster",
            "remove it: `provision etcd restore` recovers from a lost quorum",
        ),
        ("cert-file", ETCD_TLS),
        ("key-file", ETCD_TLS),
        ("trusted-ca-file", ETCD_TLS),
        ("client-cert-auth", ETCD_TLS),
        ("auto-tls", ETCD_TLS),
        ("peer-cert-file", ETCD_TLS),
        ("peer-key-file", ETCD_TLS),
        ("peer-trusted-ca-file", ETCD_TLS),
        ("peer-client-cert-auth", ETCD_TLS),
        ("peer-auto-tls", ETCD_TLS),
    ],
};
pub(super) const APISERVER: Keys = Keys {
    section: "kubernetes.apiserver",
    owned: &[
        ("etcd-servers", ETCD),
        ("etcd-cafile", ETCD),
        ("etcd-certfile", ETCD),
        ("etcd-keyfile", ETCD),
        (
            "advertise-address",
            "set `ip` on each host in the inventory instead",
        ),
        FIXED_PORT,
        SERVICES,
    ],
};
pub(super) const CONTROLLER_MANAGER: Keys = Keys {
    section: "kubernetes.controller_manager",
    owned: &[
        ("cluster-cidr", "set `network.pods` instead"),
        (
            "allocate-node-cidrs",
            "remove it: the CNI plugin needs each node's pod CIDR",
        ),
        ("node-cidr-mask-size", NODE_PREFIX),
        ("node-cidr-mask-size-ipv4", NODE_PREFIX),
        (
            "node-cidr-mask-size-ipv6",
            "remove it: each node's IPv6 pod CIDR is a /64",
        ),
        FIXED_PORT,
        SERVICES,
    ],
};
pub(super) const SCHEDULER: Keys = Keys {
    section: "kubernetes.scheduler",
    owned: &[FIXED_PORT],
};

const KUBELET_FILES: &str = "remove it: the kubelet's files are where kubeadm has them";
const KUBELET_FIELD: &str = "use `kubernetes.kubelet.config`, where other parts learn of it too";

pub(super) const KUBELET: Keys = Keys {
    section: "kubernetes.kubelet",
    owned: &[
        ("config", KUBELET_FILES),
        ("kubeconfig", KUBELET_FILES),
        ("bootstrap-kubeconfig", KUBELET_FILES),
        ("cert-dir", KUBELET_FILES),
        ("root-dir", KUBELET_FILES),
        ("pod-manifest-path", KUBELET_FILES),
        (
            "hostname-override",
            "name the host in the inventory instead",
        ),
        ("node-ip", "set `ip` on each host in the inventory instead"),
        ("cloud-provider", "set `kubernetes.cloud_provider` instead"),
        ("cluster-domain", "set `network.dns_domain` instead"),
        (
            "cgroup-driver",
            "remove it: it has to match the container runtime's",
        ),
        (
            "container-runtime-endpoint",
            "remove it: it follows from `runtime.name`",
        ),
        ("containerd", "remove it: it follows from `runtime.name`"),
        ("port", FIXED_PORT.1),
        ("healthz-port", FIXED_PORT.1),
        ("register-node", "remove it: every node needs this"),
        ("enable-server", "remove it: every node needs this"),
        ("cluster-dns", KUBELET_FIELD),
        ("resolv-conf", KUBELET_FIELD),
        ("fail-cgroupv1", KUBELET_FIELD),
        ("rotate-server-certificates", KUBELET_FIELD),
        ("tls-cert-file", KUBELET_FIELD),
        ("tls-private-key-file", KUBELET_FIELD),
    ],
};

/// Refuses the name of a kubelet's flag as its `extra_args` would.
pub(crate) fn check_kubelet_flag(name: &str) -> Result<(), Problem> {
    flag_name(name, &KUBELET).map(drop)
}

/// Refuses a flag of the static pod `pod` as its `extra_args` would.
pub(crate) fn check_pod_flag(pod: &str, name: &str, value: &str) -> Result<(), Problem> {
    let keys = match pod {
        "kube-apiserver" => &APISERVER,
        "kube-controller-manager" => &CONTROLLER_MANAGER,
        _ => &SCHEDULER,
    };
    workable(&flag_name(name, keys)?, value)
}

pub(super) fn feature_gates(reader: &Reader) -> BTreeMap<String, bool> {
    const PATH: &str = "kubernetes.feature_gates";
    let gates = reader.entries(PATH).filter_map(|(name, at, value)| {
        let name = reader.accept(PATH, at, values::identifier(name));
        let on = reader.accept(PATH, at, values::boolean(value.as_text()?));
        name.zip(on)
    });
    gates.collect()
}

pub(super) fn read(reader: &Reader, keys: &Keys, gates: &BTreeMap<String, bool>) -> Component {
    let path = &format!("{}.extra_args", keys.section);
    let mut extra_args: IndexMap<String, String> = IndexMap::new();
    for (name, at, value) in reader.entries(path) {
        let name = flag_name(name, keys).and_then(|name| match extra_args.contains_key(&name) {
            true => Err(values::refuse(&name, "is given twice").help("keep one of the two")),
            false => Ok(name),
        });
        let name = name
            .and_then(|name| workable(&name, value.as_text().unwrap_or_default()).map(|()| name));
        if let (Some(name), Some(value)) = (reader.accept(path, at, name), value.as_text()) {
            extra_args.insert(name, value.to_owned());
        }
    }
    if !gates.is_empty() {
        // Of two settings of one gate the last counts, so the component's own come last.
        let shared = gates.iter().map(|(name, on)| format!("{name}={on}"));
        let all = Vec::from_iter(shared.chain(extra_args.get(FEATURE_GATES).cloned()));
        extra_args.insert(FEATURE_GATES.into(), all.join(","));
    }
    Component {
        extra_args,
        extra_volumes: volumes(reader, &format!("{}.extra_volumes", keys.section)),
    }
}

/// Refuses values under which the component runs, but is killed, reported as down, or open to all.
fn workable(name: &str, value: &str) -> Result<(), Problem> {
    let lists = |item: &str| value.split(',').any(|given| given.trim() == item);
    let why = match (name, value) {
        ("authorization-mode", _) if lists("AlwaysAllow") => {
            "every client could do everything; give rights with RBAC"
        }
        ("disable-admission-plugins", _) if lists("NodeRestriction") => {
            "without NodeRestriction, any kubelet could change any Node"
        }
        ("anonymous-auth", "false" | "False" | "FALSE" | "0" | "f" | "F") => {
            "the kubelet's probes are anonymous; remove it, and anonymous requests reach only the health paths and cluster-info"
        }
        ("bind-address", "0.0.0.0" | "::" | "127.0.0.1") => return Ok(()),
        ("bind-address", _) => "every control plane gets this value; use 0.0.0.0",
        _ => return Ok(()),
    };
    Err(problem!("`{name}` cannot be {value}").help(why))
}

pub(super) fn flag_name(text: &str, keys: &Keys) -> Result<String, Problem> {
    // Kubernetes' components read `_` in a flag's name as `-`.
    let name = text.trim_start_matches('-').replace('_', "-");
    if name.is_empty()
        || !name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
    {
        let shown = text.split_inclusive(['=', ':']).next().unwrap_or(text);
        return Err(values::refuse(shown, "is not a flag's name").help("write `name: value`"));
    }
    match keys.owned.iter().find(|(flag, _)| *flag == name) {
        Some((_, help)) => Err(values::refuse(&name, "is set by provision").help(*help)),
        None => Ok(name),
    }
}

fn volumes(reader: &Reader, path: &str) -> Vec<Volume> {
    let mut volumes: Vec<Volume> = Vec::new();
    let key = |name: &str| format!("{path}.{name}");
    for entry in reader.each(path) {
        let name = entry.value(&key("name"), |text| {
            match volumes.iter().any(|earlier| earlier.name == text) {
                true => Err(values::refuse(text, "is given twice").help("rename one of the two")),
                false => volume_name(text),
            }
        });
        let host_path = entry.value(&key("host_path"), absolute_path);
        let mount_path = entry.value(&key("mount_path"), absolute_path);
        let read_only = entry.value(&key("read_only"), values::boolean);
        let kind = entry.choice(&key("type"), VOLUME_TYPES);
        let (Some(name), Some(host_path), Some(read_only)) = (name, host_path, read_only) else {
            continue;
        };
        let mount_path = mount_path.unwrap_or_else(|| host_path.clone());
        if MOUNTED.contains(&mount_path.as_str())
            || volumes.iter().any(|other| other.mount_path == mount_path)
        {
            let problem = values::refuse(&mount_path, "has a volume mounted already");
            entry.refuse(&key("mount_path"), problem.help("choose another path"));
        }
        volumes.push(Volume {
            name,
            host_path,
            mount_path,
            read_only,
            kind,
        });
    }
    volumes
}

fn volume_name(text: &str) -> Result<String, Problem> {
    if !values::is_dns_label(text) {
        return Err(values::refuse(text, "is not a volume's name")
            .help("use at most 63 lower-case letters, digits and `-`"));
    }
    match VOLUME_NAMES.contains(&text) || text.starts_with("provision-") {
        true => Err(values::refuse(text, "is a name in use").help("choose another name")),
        false => Ok(text.into()),
    }
}

fn absolute_path(text: &str) -> Result<String, Problem> {
    let help = "start it with `/`, and leave out `..`";
    values::absolute(&values::line(text)?)
        .ok_or_else(|| values::refuse(text, "is not an absolute path").help(help))
}
