//! Every key of `cluster.yaml`. The checks of shape, the defaults, the JSON Schema and the table
//! in `docs/configuration.md` all come from this list.
//!
//! To add a key: add a row, read it in `settings.rs`, and paste the row that the failing
//! documentation test prints.

/// What a key holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Shape {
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
    /// A map, or the path of a file that holds one.
    Document,
    /// One or more paths, or a map.
    Inventory,
    /// Paths and maps, or just one.
    Manifests,
    /// A map from a name to an addon.
    Addons,
}

#[derive(Clone, Copy, Debug)]
pub struct Key {
    pub path: &'static str,
    pub(crate) shape: Shape,
    pub about: &'static str,
    pub(crate) required: bool,
    /// Parsed exactly as if the user had written it.
    pub(crate) default: Option<&'static str>,
    /// A valid value, in YAML, that is not the default.
    pub(crate) example: Option<&'static str>,
}

pub(crate) const fn key(path: &'static str, shape: Shape, about: &'static str) -> Key {
    Key {
        path,
        shape,
        about,
        required: false,
        default: None,
        example: None,
    }
}

pub(crate) const fn choice(
    built: &'static [&'static str],
    planned: &'static [&'static str],
) -> Shape {
    Shape::Choice { built, planned }
}

impl Key {
    pub(crate) const fn required(self) -> Self {
        Self {
            required: true,
            ..self
        }
    }

    pub(crate) const fn default(self, text: &'static str) -> Self {
        Self {
            default: Some(text),
            ..self
        }
    }

    pub(crate) const fn example(self, yaml: &'static str) -> Self {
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

/// [`KEYS`], and those of addons and CNI plugins, which each keeps in its own file.
#[derive(Default)]
pub struct Keys(pub Vec<Key>);

impl Keys {
    fn all(&self) -> impl Iterator<Item = &Key> {
        KEYS.iter().chain(&self.0)
    }

    pub fn find(&self, path: &str) -> Option<&Key> {
        self.all().find(|key| key.path == path)
    }

    pub(crate) fn below(&self, section: &str) -> impl Iterator<Item = &Key> {
        self.all().filter(move |key| key.split().0 == section)
    }
}

use Shape::{
    Boolean, Document, Integer, Inventory, KubeletConfig, Map, Section, Sections, Text, TextMap,
    Texts,
};

#[rustfmt::skip]
pub(crate) const KEYS: &[Key] = &[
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
    key("kubernetes.api.authentication", Document, "The body of an [AuthenticationConfiguration](#structured-authentication), in place or in a file.")
        .example("{jwt: [{issuer: {url: 'https://id.example.org', audiences: [kubernetes]}, claimMappings: {username: {claim: email, prefix: ''}}}]}"),
    key("kubernetes.apiserver", Section, "Settings of kube-apiserver."),
    key("kubernetes.apiserver.extra_args", TextMap, "More flags for kube-apiserver.")
        .example("{audit-log-maxage: 7}"),
    key("kubernetes.apiserver.extra_volumes", Sections, "Paths of the host to mount in its pod.")
        .example("[{name: data, host_path: /srv/data}]"),
    key("kubernetes.apiserver.extra_volumes.name", Text, "The volume's name.").required().example("keys"),
    key("kubernetes.apiserver.extra_volumes.host_path", Text, "The path on the host.").required().example("/srv/keys"),
    key("kubernetes.apiserver.extra_volumes.mount_path", Text, "The path in the pod, if it differs.").example("/keys"),
    key("kubernetes.apiserver.extra_volumes.read_only", Boolean, "Whether it is mounted read-only.").default("true").example("false"),
    key("kubernetes.apiserver.extra_volumes.type", choice(VOLUME_TYPES, &[]), "What the path must be.").example("File"),
    key("kubernetes.controller_manager", Section, "Settings of kube-controller-manager."),
    key("kubernetes.controller_manager.extra_args", TextMap, "More flags for kube-controller-manager.")
        .example("{terminated-pod-gc-threshold: 100}"),
    key("kubernetes.controller_manager.extra_volumes", Sections, "Paths of the host to mount in its pod.")
        .example("[{name: data, host_path: /srv/data}]"),
    key("kubernetes.controller_manager.extra_volumes.name", Text, "The volume's name.").required().example("keys"),
    key("kubernetes.controller_manager.extra_volumes.host_path", Text, "The path on the host.").required().example("/srv/keys"),
    key("kubernetes.controller_manager.extra_volumes.mount_path", Text, "The path in the pod, if it differs.").example("/keys"),
    key("kubernetes.controller_manager.extra_volumes.read_only", Boolean, "Whether it is mounted read-only.").default("true").example("false"),
    key("kubernetes.controller_manager.extra_volumes.type", choice(VOLUME_TYPES, &[]), "What the path must be.").example("File"),
    key("kubernetes.scheduler", Section, "Settings of kube-scheduler."),
    key("kubernetes.scheduler.extra_args", TextMap, "More flags for kube-scheduler.")
        .example("{v: 2}"),
    key("kubernetes.scheduler.extra_volumes", Sections, "Paths of the host to mount in its pod.")
        .example("[{name: data, host_path: /srv/data}]"),
    key("kubernetes.scheduler.extra_volumes.name", Text, "The volume's name.").required().example("keys"),
    key("kubernetes.scheduler.extra_volumes.host_path", Text, "The path on the host.").required().example("/srv/keys"),
    key("kubernetes.scheduler.extra_volumes.mount_path", Text, "The path in the pod, if it differs.").example("/keys"),
    key("kubernetes.scheduler.extra_volumes.read_only", Boolean, "Whether it is mounted read-only.").default("true").example("false"),
    key("kubernetes.scheduler.extra_volumes.type", choice(VOLUME_TYPES, &[]), "What the path must be.").example("File"),
    key("kubernetes.patches", Sections, "kubeadm's [patches](#patches-of-the-control-plane) of the control plane's static pods, applied in order.")
        .example("[{target: kube-apiserver, patch: {metadata: {annotations: {a: b}}}}]"),
    key("kubernetes.patches.target", Text, "`kube-apiserver`, `kube-controller-manager` or `kube-scheduler`.")
        .required().example("kube-scheduler"),
    key("kubernetes.patches.patch", Shape::Manifests, "The patch, in place or in a file.")
        .required().example("{metadata: {labels: {team: platform}}}"),
    key("kubernetes.patches.type", choice(PATCH_TYPES, &[]), "How it is applied.")
        .default("strategic").example("merge"),
    key("kubernetes.cloud_provider", choice(&["none", "external"], &[]), "Whether a [cloud controller manager](#an-external-cloud-provider) initialises the nodes.")
        .default("none").example("external"),
    key("kubernetes.kubelet", Section, "Settings of every node's kubelet."),
    key("kubernetes.kubelet.config", KubeletConfig, "Fields of KubeletConfiguration v1beta1.")
        .example("{maxPods: 150}"),
    key("kubernetes.kubelet.extra_args", TextMap, "More flags for the kubelet.")
        .example("{v: 3}"),
    key("kubernetes.kubelet.reserved", Section, "Resources of each node that pods are not given."),
    key("kubernetes.kubelet.reserved.kubernetes", TextMap,
        "The `cpu`, `memory`, `ephemeral-storage` and `pid` kept for the kubelet and the runtime.")
        .example("{cpu: 100m, memory: 256Mi}"),
    key("kubernetes.kubelet.reserved.system", TextMap, "The same, for the operating system.")
        .example("{memory: 512Mi}"),
    key("kubernetes.feature_gates", TextMap, "Gates of the control plane, the kubelet and kube-proxy.")
        .example("{ImageVolume: true}"),
    key("kubernetes.audit", Section, "The API servers' audit log."),
    key("kubernetes.audit.enabled", Boolean, "Whether the API servers keep an audit log.")
        .default("true").example("false"),
    key("kubernetes.audit.policy", Document, "An audit Policy, in place or in a file. Without it, a [quiet one](security.md#the-audit-log).")
        .example("{rules: [{level: Metadata}]}"),
    key("kubernetes.audit.max_size_mb", Integer, "The size at which the log is rotated.")
        .default("100").example("500"),
    key("kubernetes.audit.max_files", Integer, "How many rotated logs are kept. 0 sets no limit.")
        .default("10").example("3"),
    key("kubernetes.audit.max_age_days", Integer, "How long rotated logs are kept. 0 sets no limit.")
        .default("30").example("7"),
    key("kubernetes.oidc", Section, "Signing in with an OpenID Connect provider's tokens."),
    key("kubernetes.oidc.issuer_url", Text, "The provider's URL.").required().example("https://id.example.org"),
    key("kubernetes.oidc.client_id", Text, "The audience that tokens must name.").required().example("kubernetes"),
    key("kubernetes.oidc.ca_file", Text, "The provider's CA, if the hosts do not trust it.").example("./ca.crt"),
    key("kubernetes.oidc.username_claim", Text, "The claim that names the user, if not `sub`.").example("email"),
    key("kubernetes.oidc.username_prefix", Text, "Put before each user's name. `-` is no prefix.").example("'oidc:'"),
    key("kubernetes.oidc.groups_claim", Text, "The claim that lists the user's groups.").example("groups"),
    key("kubernetes.oidc.groups_prefix", Text, "Put before each group's name.").example("'oidc:'"),
    key("kubernetes.oidc.signing_algs", Texts, "The accepted algorithms, if not RS256 alone.").example("[RS256, ES256]"),
    key("kubernetes.admission", Section, "The API servers' admission plugins."),
    key("kubernetes.admission.enable", Texts, "Plugins to run besides the default ones and NodeRestriction.")
        .example("[AlwaysPullImages]"),
    key("kubernetes.admission.disable", Texts, "Default plugins not to run.").example("[DefaultStorageClass]"),
    key("kubernetes.admission.config", Map, "Each plugin's configuration, in place or in a file.")
        .example("{PodSecurity: ./pod-security.yaml}"),
    key("kubernetes.encrypt_secrets", Boolean, "Whether Secrets are encrypted in etcd.")
        .default("true").example("false"),

    key("max_unavailable", Text, "How many workers restart at once: a number, or a percentage, rounded down to at least 1.")
        .default("20%").example("3"),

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

    key("proxy", Section, "The HTTP proxy of the hosts: for packages, images, downloads and your roles."),
    key("proxy.http", Text, "The proxy's URL, which may hold credentials.").example("http://proxy.example.org:3128"),
    key("proxy.https", Text, "The proxy for HTTPS, if it differs.").example("http://proxy.example.org:3129"),
    key("proxy.no_proxy", Texts, "Names, domains and CIDRs that are reached directly. The cluster's own are added.")
        .example("[.example.org, 192.0.2.0/24]"),
    key("proxy.ca_file", Text, "The CA of a proxy that intercepts TLS, for the hosts to trust.").example("./ca.crt"),

    key("system", Section, "What may be changed in the hosts' operating systems."),
    key("system.firewall", choice(&["open", "keep"], &[]), "Whether an active ufw or firewalld gets the cluster's ports, or is left alone.")
        .default("open").example("keep"),
    key("system.selinux", choice(&["keep", "permissive"], &[]), "Whether SELinux stays in its mode on nodes, or is made permissive.")
        .default("keep").example("permissive"),
    key("system.ntp", Boolean, "Whether each host's [clock is kept in sync](hosts.md#clocks).").default("false").example("true"),
    key("system.ntp_servers", Texts, "NTP servers to add to the system's own. They switch `ntp` on.").example("[ntp1.example.org, 192.0.2.123]"),

    key("runtime", Section, "The container runtime."),
    key("runtime.name", choice(&["containerd", "cri-o"], &[]), "The container runtime. Fixed at install.")
        .default("containerd").example("cri-o"),
    key("runtime.oci", choice(&["runc", "crun"], &[]), "What the runtime starts containers with. Fixed at install.")
        .default("runc").example("crun"),
    key("runtime.handlers", Map, "Further [handlers](runtimes.md#handlers) by name, each with its RuntimeClass: `binary`, `type`, `options` and `hosts`.")
        .example("{nvidia: {binary: /usr/bin/nvidia-container-runtime}}"),
    key("runtime.config", Map, "Merged over the runtime's [own configuration](runtimes.md#other-settings).")
        .example("{debug: {level: warn}}"),
    key("runtime.data_dir", Text, "The [folder of images and containers](runtimes.md#the-data-folder). A change drains each node in turn.")
        .example("/srv/containerd"),
    key("runtime.registries", Sections, "Mirrors, CAs and credentials of image registries.")
        .example("[{name: docker.io, mirrors: 'https://mirror.example.org'}]"),
    key("runtime.registries.name", Text, "The host or host:port, as in the names of images.")
        .required().example("registry.example.org:5000"),
    key("runtime.registries.mirrors", Texts, "URLs to try, in order, before the registry itself.")
        .example("['https://mirror.example.org']"),
    key("runtime.registries.ca_file", Text, "A CA to trust for the registry and its mirrors.").example("./ca.crt"),
    key("runtime.registries.plain_http", Boolean, "Whether the registry itself is reached without TLS.")
        .default("false").example("true"),
    key("runtime.registries.username", Text, "The user to log in as.").example("puller"),
    key("runtime.registries.password", Text, "The password, written in place.").example("correct-horse"),
    key("runtime.registries.password_env", Text, "An environment variable that holds the password.").example("REGISTRY_PASSWORD"),
    key("runtime.registries.password_file", Text, "A file that holds the password.").example("~/.registry-password"),

    key("network", Section, "The pod and service networks."),
    key("network.plugin", choice(&["bridge", "flannel", "calico", "cilium", "antrea", "none"], &[]),
        "The CNI plugin: see [its options](network.md).")
        .default("bridge").example("calico"),
    key("network.policy", choice(&["enforce", "ignore"], &[]),
        "With `bridge` and `flannel`: whether [NetworkPolicies](network.md#networkpolicy) count. Where they cannot be enforced, `enforce` has them refused.")
        .default("enforce").example("ignore"),
    key("network.pods", Text, "The IPv4 CIDR of all pods.")
        .default("10.233.64.0/18").example("10.244.0.0/16"),
    key("network.services", Text, "The IPv4 CIDR of Services, from /12 to /28.")
        .default("10.233.0.0/18").example("10.96.0.0/12"),
    key("network.pods_ipv6", Text, "For dual stack: the IPv6 CIDR of all pods, from /48 to /64. Each node gets a /64.")
        .example("fd00:10:233::/56"),
    key("network.services_ipv6", Text, "For dual stack: the IPv6 CIDR of Services, from /108 to /124.")
        .example("fd00:10:96::/112"),
    key("network.node_prefix", Integer, "The prefix length of each node's pod CIDR within `network.pods`, at most 28.")
        .default("24").example("25"),
    key("network.encapsulation", choice(&["auto", "vxlan"], &[]),
        "For `bridge`: `auto` uses VXLAN where nodes share no subnet, and everywhere if the install finds that the network drops routed pod traffic. `vxlan` always does.")
        .default("auto").example("vxlan"),
    key("network.dns_domain", Text, "The cluster's DNS domain.")
        .default("cluster.local").example("k8s.example.org"),
    key("network.dns_upstreams", Texts, "The servers that cluster DNS asks for other names. Without it, those of its node.")
        .example("[192.0.2.53, '192.0.2.54:5353']"),
    key("network.dns_zones", Map, "Zones, each with the servers that cluster DNS asks for it.")
        .example("{corp.example: [192.0.2.53]}"),
    key("network.dns_hosts", Map, "Names that cluster DNS answers itself, each with its address or addresses.")
        .example("{vault.corp.example: 192.0.2.7}"),
    key("network.dns_replicas", Integer, "How many pods CoreDNS has. Without it, [more as the cluster grows](network.md#dns).")
        .example("3"),
    key("network.dns_patches", Shape::Manifests, "Patches of CoreDNS's objects, [as for an addon](addons.md#patches).")
        .example("[{kind: Deployment, metadata: {name: coredns}, spec: {minReadySeconds: 5}}]"),
    key("network.proxy", Section, "Settings of kube-proxy."),
    key("network.proxy.mode", choice(&["iptables", "nftables", "ipvs", "none"], &[]),
        "How Services are implemented. `none` leaves them to a proxy of yours.")
        .default("iptables").example("nftables"),
    key("network.proxy.strict_arp", Boolean, "With `ipvs`: whether nodes stay silent on ARP for Service addresses, as MetalLB needs.")
        .default("false").example("true"),
    key("network.proxy.config", Map, "Fields of KubeProxyConfiguration v1alpha1.")
        .example("{metricsBindAddress: '0.0.0.0:10249'}"),

    key("certificates", Section, "How certificates are issued and renewed."),
    key("certificates.validity", Text, "How long a new certificate is valid.")
        .default("365d").example("90d"),
    key("certificates.renew_before", Text, "How long before it expires a certificate is due for renewal.")
        .default("60d").example("30d"),
    key("certificates.key_type", choice(&["ecdsa-p256", "rsa-2048", "rsa-3072", "rsa-4096"], &[]), "The kind of key for certificates and new CAs.")
        .default("ecdsa-p256").example("rsa-2048"),
    key("certificates.auto_renew", Boolean, "Whether a timer on the hosts renews what is due.")
        .default("true").example("false"),
    key("certificates.ca", Section, "Your own CA, to sign in place of a Kubernetes CA made for the cluster."),
    key("certificates.ca.cert_file", Text, "The certificate of your own Kubernetes CA, in PEM.").required().example("./ca.crt"),
    key("certificates.ca.key_file", Text, "Its key, in PEM. Needed only until the hosts hold it.").example("./ca.key"),

    key("etcd", Section, "Settings of etcd."),
    key("etcd.extra_args", TextMap, "More [flags for etcd](etcd.md#flags).")
        .example("{quota-backend-bytes: 8589934592}"),
    key("etcd.data_dir", Text, "The [folder of etcd's data](etcd.md#the-data-folder), if not `/var/lib/etcd`. A change moves it member by member.")
        .example("/srv/etcd"),
    key("etcd.backup", Section, "Scheduled backups, and the keys that open every backup."),
    key("etcd.backup.enabled", Boolean, "Whether the hosts save backups on a schedule.")
        .default("true").example("false"),
    key("etcd.backup.schedule", Text, "When, as a systemd calendar event in the host's time zone.")
        .default("daily").example("hourly"),
    key("etcd.backup.keep", Integer, "How many backups each host keeps, and as many in S3.")
        .default("7").example("30"),
    key("etcd.backup.folder", Text, "Where on each host they are kept.")
        .default("/var/backups/provision-etcd").example("/mnt/backups/etcd"),
    key("etcd.backup.recipients", Texts, "Public age or SSH keys that backups are encrypted to. With them, scheduled backups also hold the cluster's keys.")
        .example("[age1ql3z7hjy54pw3hyww5ayyfg7zqgvc7w3j2elw8zmrj2kg5sfn9aqmcac8p]"),
    key("etcd.backup.s3", Section, "A bucket that receives the scheduled backups. It needs `recipients`."),
    key("etcd.backup.s3.endpoint", Text, "The URL of the S3 server.").required().example("https://s3.eu-west-1.amazonaws.com"),
    key("etcd.backup.s3.region", Text, "The bucket's region.").default("us-east-1").example("eu-west-1"),
    key("etcd.backup.s3.bucket", Text, "The bucket, which must exist.").required().example("backups"),
    key("etcd.backup.s3.prefix", Text, "The folder in the bucket. Without it, the cluster's name.").example("prod"),
    key("etcd.backup.s3.access_key_env", Text, "The environment variable that holds the access key's id.")
        .default("AWS_ACCESS_KEY_ID").example("BACKUP_KEY"),
    key("etcd.backup.s3.secret_key_env", Text, "The environment variable that holds the secret key.")
        .default("AWS_SECRET_ACCESS_KEY").example("BACKUP_SECRET"),
    key("etcd.backup.s3.ca_file", Text, "The server's CA, if the hosts do not trust it.").example("./ca.crt"),

    key("artifacts", Section, "Where binaries and images come from."),
    key("artifacts.image_registry", Text, "A registry, with an optional path, that takes the place of each image's own.")
        .example("registry.example.org/mirror"),
    key("artifacts.bundle", Text, "A folder or archive of releases with their files, to install from in place of upstream.")
        .example("./bundle"),
    key("artifacts.catalogue", Text, "A file of your own releases, and of limits on any release.")
        .example("./catalogue.yaml"),
    key("artifacts.delivery", choice(&["push", "pull"], &[]), "Whether your machine sends binaries and images over SSH, or each host downloads its own.")
        .default("push").example("pull"),
    key("artifacts.max_pulling", Integer, "With `pull`, how many hosts download at once.")
        .default("10").example("50"),
    key("artifacts.cache", Text, "Where downloads are kept. Without it, `provision` in `$XDG_CACHE_HOME` or `~/.cache`.")
        .example("./cache"),
    key("artifacts.mirrors", TextMap, "The start of an address, and what to download from in its place.")
        .example("{https://github.com: https://mirror.example.org/github}"),
    key("artifacts.ca_file", Text, "Certificates of CAs that downloads trust besides the system's.")
        .example("ca.crt"),
    key("artifacts.logins", Sections, "Credentials for mirrors, registries and chart repositories.")
        .example("[{url: https://charts.example.org, username: ci, password_env: TOKEN}]"),
    key("artifacts.logins.url", Text, "The credentials are sent to this address and to those below it.")
        .required().example("oci://registry.example.org"),
    key("artifacts.logins.username", Text, "The user name.")
        .required().example("ci"),
    key("artifacts.logins.password", Text, "The password or token, in plain text.")
        .example("s3cr3t-token"),
    key("artifacts.logins.password_env", Text, "The environment variable that holds it.")
        .example("CHARTS_TOKEN"),
    key("artifacts.logins.password_file", Text, "The file that holds it.")
        .example("token.txt"),

    key("addons", Shape::Addons, "What runs in the cluster, by name: see [addons](addons.md).")
        .example("{my-app: {manifests: [addons/my-app]}}"),

    key("roles", Sections, "Your own roles, in Ansible's layout, found in `./roles`.")
        .example("[{role: hardening}]"),
    key("roles.role", Text, "The name of the role's folder.").required().example("monitoring"),
    key("roles.hosts", Texts, "A host pattern. Without it, every machine of the cluster.")
        .example("kube_node"),
    key("roles.before", Texts, "Steps or roles that wait for this role.").example("kubelet"),
    key("roles.after", Texts, "Steps or roles that this role waits for.").example("[kubelet]"),
    key("roles.vars", Map, "Variables for the role.").example("{level: 2}"),
    key("roles.tags", Texts, "Tags for all its tasks, which `--tags` and `--skip-tags` select by.").example("[security]"),
    key("roles.become", Boolean, "Whether its tasks run as root.").default("false").example("true"),
];

pub(crate) const PATCH_TYPES: &[&str] = &["strategic", "merge", "json"];

pub(crate) const VOLUME_TYPES: &[&str] = &[
    "DirectoryOrCreate",
    "Directory",
    "FileOrCreate",
    "File",
    "Socket",
];

/// The section of any addon of the user's own.
pub(crate) const ANY_ADDON: &str = "addons.*";
