//! Every key of `cluster.yaml`. The checks of shape, the defaults, the JSON Schema and the table
//! in `docs/configuration.md` all come from this list.
//!
//! To add a key: add a row, read it in `settings.rs`, and paste the row that the failing
//! documentation test prints.

/// What a key holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Shape {
    /// A map of the keys whose paths continue this one.
    Section,
    /// A list of such maps.
    Sections,
    Text,
    Integer,
    Boolean,
    /// One of `built`. Those in `planned` are refused as not supported yet.
    Choice {
        built: &'static [&'static str],
        planned: &'static [&'static str],
    },
    /// A list of single values, or just one.
    Texts,
    /// A map of single values.
    TextMap,
    /// A map of anything.
    Map,
    KubeletConfig,
    /// One or more paths, or a map.
    Inventory,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Key {
    pub path: &'static str,
    pub shape: Shape,
    pub about: &'static str,
    pub required: bool,
    /// Parsed exactly as if the user had written it.
    pub default: Option<&'static str>,
    /// A valid value, in YAML, that is not the default.
    pub example: Option<&'static str>,
}

const fn key(path: &'static str, shape: Shape, about: &'static str) -> Key {
    Key {
        path,
        shape,
        about,
        required: false,
        default: None,
        example: None,
    }
}

const fn choice(built: &'static [&'static str], planned: &'static [&'static str]) -> Shape {
    Shape::Choice { built, planned }
}

impl Key {
    const fn required(self) -> Self {
        Self {
            required: true,
            ..self
        }
    }

    const fn default(self, text: &'static str) -> Self {
        Self {
            default: Some(text),
            ..self
        }
    }

    const fn example(self, yaml: &'static str) -> Self {
        Self {
            example: Some(yaml),
            ..self
        }
    }

    /// The path of its section, which is empty at the top, and its own name.
    pub fn split(&self) -> (&'static str, &'static str) {
        self.path.rsplit_once('.').unwrap_or(("", self.path))
    }
}

pub(super) fn find(path: &str) -> Option<&'static Key> {
    KEYS.iter().find(|key| key.path == path)
}

pub(super) fn below(section: &str) -> impl Iterator<Item = &'static Key> {
    KEYS.iter().filter(move |key| key.split().0 == section)
}

use Shape::{
    Boolean, Integer, Inventory, KubeletConfig, Map, Section, Sections, Text, TextMap, Texts,
};

#[rustfmt::skip]
pub(super) const KEYS: &[Key] = &[
    key("apiVersion", choice(&["provision/v1"], &[]), "The version of this file's format.")
        .required().example("provision/v1"),
    key("name", Text, "The cluster's name: lower-case letters, digits, `-` and `.`.")
        .required().example("production"),

    key("kubernetes", Section, "The version, and the settings of each component.")
        .required().example("{version: 1.34}"),
    key("kubernetes.version", Text,
        "An exact version, or a minor one for its newest known patch, which is then pinned in `cluster.lock`.")
        .required().example("1.34.3"),
    key("kubernetes.api", Section, "How the API servers are reached."),
    key("kubernetes.api.endpoint", Text,
        "Your own balancer, as a host or host:port (6443 by default). Without it, each node balances over the control planes itself.")
        .example("api.example.org:6443"),
    key("kubernetes.api.sans", Texts, "More names and addresses for the API servers' certificate.")
        .example("[api.example.org]"),
    key("kubernetes.apiserver", Section, "Settings of kube-apiserver."),
    key("kubernetes.apiserver.extra_args", TextMap, "More flags for kube-apiserver.")
        .example("{audit-log-maxage: 7}"),
    key("kubernetes.controller_manager", Section, "Settings of kube-controller-manager."),
    key("kubernetes.controller_manager.extra_args", TextMap, "More flags for kube-controller-manager.")
        .example("{terminated-pod-gc-threshold: 100}"),
    key("kubernetes.scheduler", Section, "Settings of kube-scheduler."),
    key("kubernetes.scheduler.extra_args", TextMap, "More flags for kube-scheduler.")
        .example("{profiling: false}"),
    key("kubernetes.kubelet", Section, "Settings of every node's kubelet."),
    key("kubernetes.kubelet.config", KubeletConfig, "Fields of KubeletConfiguration v1beta1.")
        .example("{maxPods: 150}"),

    key("inventory", Inventory,
        "An Ansible inventory: a file, a folder, an executable, a list of those, or the YAML form inline. `-i` replaces it.")
        .required().example("hosts.ini"),

    key("ssh", Section, "Defaults for connections. Inventory variables and flags win over them."),
    key("ssh.user", Text, "The login user, who is root or can use sudo.").example("ops"),
    key("ssh.port", Integer, "The port of sshd.").example("2222"),
    key("ssh.key", Text, "A private key file.").example("~/.ssh/id_ed25519"),
    key("ssh.known_hosts", Text, "The file of known host keys.").example("./known_hosts"),
    key("ssh.host_keys", choice(&["strict", "accept-new"], &[]),
        "Whether an unknown host's key is refused or recorded. A changed key is always refused.")
        .example("accept-new"),
    key("ssh.config", Text, "An OpenSSH client configuration to read instead of `~/.ssh/config`.")
        .example("./ssh_config"),
    key("ssh.timeout", Text, "How long to wait for a connection.").example("45s"),

    key("runtime", Section, "The container runtime."),
    key("runtime.name", choice(&["containerd"], &["cri-o"]), "The container runtime.")
        .default("containerd"),

    key("network", Section, "The pod and service networks."),
    key("network.plugin", choice(&["bridge"], &["flannel", "calico", "cilium", "antrea", "none"]),
        "The pod network. `bridge` enforces no NetworkPolicy.")
        .default("bridge"),
    key("network.pods", Text, "The IPv4 range of all pods.")
        .default("10.233.64.0/18").example("10.244.0.0/16"),
    key("network.services", Text, "The IPv4 range of Services, from /12 to /28.")
        .default("10.233.0.0/18").example("10.96.0.0/12"),
    key("network.node_prefix", Integer, "The prefix length of each node's block of `network.pods`, at most 28.")
        .default("24").example("25"),
    key("network.encapsulation", choice(&["auto", "vxlan"], &[]),
        "`auto` uses VXLAN only where nodes share no subnet. `vxlan` always does, for networks that drop routed pod traffic.")
        .default("auto").example("vxlan"),
    key("network.dns_domain", Text, "The cluster's DNS domain.")
        .default("cluster.local").example("k8s.example.org"),

    key("certificates", Section, "The lifetime of certificates."),
    key("certificates.validity", Text, "How long a new certificate is valid.")
        .default("365d").example("90d"),
    key("certificates.renew_before", Text, "How long before it expires a certificate is due for renewal.")
        .default("60d").example("30d"),

    key("artifacts", Section, "Where programs and images come from."),
    key("artifacts.bundle", Text, "A folder of releases with their files. `apply` needs it.")
        .example("./bundle"),

    key("addons", Map, "Not supported by this release: it must be empty."),

    key("roles", Sections, "Your own roles, in Ansible's layout, found in `./roles`.")
        .example("[{role: hardening}]"),
    key("roles.role", Text, "The name of the role's folder.").required().example("monitoring"),
    key("roles.hosts", Texts, "A host pattern. Without it, every machine of the cluster.")
        .example("kube_node"),
    key("roles.before", Texts, "Steps or roles that wait for this role.").example("kubelet"),
    key("roles.after", Texts, "Steps or roles that this role waits for.").example("[kubelet]"),
    key("roles.vars", Map, "Variables for the role.").example("{level: 2}"),
    key("roles.become", Boolean, "Whether its tasks run as root.").default("false").example("true"),
];
