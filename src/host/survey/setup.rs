//! How a host's operating system is set up: its security modules and its firewall.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Selinux {
    #[default]
    Off,
    Permissive,
    Enforcing,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Setup {
    /// The first number of `VERSION_ID` in os-release.
    pub os_major: Option<u32>,
    pub kernel_release: String,
    /// On a system with dnf: the running kernel cannot load all that a node needs.
    pub lacks_modules: bool,
    pub trust_store: bool,
    pub apparmor: bool,
    pub selinux: Selinux,
    pub container_policy: bool,
    /// The units of the time services that are installed, those that start at boot first.
    pub time_services: Vec<String>,
    /// The files that hold our NTP servers.
    pub ntp_servers_in: Vec<String>,
    pub ufw: bool,
    /// As ufw's own files record them, one line each.
    pub ufw_rules: Vec<String>,
    pub firewalld: bool,
    /// From firewalld 0.9 on.
    pub firewalld_policies: bool,
    /// Our policies are there.
    pub firewalld_opened: bool,
    /// They open a port to all.
    pub firewalld_public: bool,
    /// They forward to pods from anywhere.
    pub firewalld_exposes_pods: bool,
    /// `StrictForwardPorts` is on.
    pub firewalld_strict: bool,
}

impl Setup {
    pub(super) fn note(&mut self, key: &str, value: &str) -> Option<()> {
        match (key, value) {
            ("os_version", _) => self.os_major = value.split('.').next()?.parse().ok(),
            ("kernel_release", _) => self.kernel_release = value.to_owned(),
            ("lacks_modules", _) => self.lacks_modules = true,
            ("trust_store", _) => self.trust_store = true,
            ("apparmor", "Y") => self.apparmor = true,
            ("selinux", "0") => self.selinux = Selinux::Permissive,
            ("selinux", "1") => self.selinux = Selinux::Enforcing,
            ("container_policy", _) => self.container_policy = true,
            ("time_service_enabled", _) => self.time_services.insert(0, value.to_owned()),
            ("time_service_installed", _) => self.time_services.push(value.to_owned()),
            ("ntp_servers_in", _) => self.ntp_servers_in.push(value.to_owned()),
            ("ufw", _) => self.ufw = true,
            ("ufw_rule", _) => self.ufw_rules.push(value.to_owned()),
            ("firewalld", _) => self.firewalld = true,
            ("firewalld_policies", _) => self.firewalld_policies = true,
            ("firewalld_opened", _) => self.firewalld_opened = true,
            ("firewalld_public", _) => self.firewalld_public = true,
            ("firewalld_exposes_pods", _) => self.firewalld_exposes_pods = true,
            ("firewalld_strict", _) => self.firewalld_strict = true,
            _ => {}
        }
        Some(())
    }
}
