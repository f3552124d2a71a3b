//! What a certificate is issued for.

use std::net::IpAddr;

/// A certificate's subject and SANs. With `names` it is a server certificate.
#[derive(Clone, Debug)]
pub struct Profile {
    pub common_name: String,
    pub group: Option<String>,
    pub names: Vec<String>,
    pub client: bool,
}

impl Profile {
    pub fn client(common_name: &str, group: Option<&str>) -> Self {
        Self {
            common_name: common_name.to_owned(),
            group: group.map(str::to_owned),
            names: Vec::new(),
            client: true,
        }
    }

    /// The cluster's administrator, whose rights come from a binding that can be revoked.
    pub(crate) fn administrator() -> Self {
        Self::client("kubernetes-admin", Some("kubeadm:cluster-admins"))
    }

    /// An administrator whom the audit log can tell from the others. The prefix keeps the name
    /// apart from those that an identity provider gives, and from their bindings.
    pub(crate) fn operator(name: &str) -> Self {
        const LONGEST_COMMON_NAME: usize = 64;
        let name = format!("admin:{name}");
        Self {
            common_name: name.chars().take(LONGEST_COMMON_NAME).collect(),
            ..Self::administrator()
        }
    }

    pub fn server(common_name: &str, names: impl IntoIterator<Item = String>) -> Self {
        // Spelt as a certificate reads back, so that an unchanged name is never drift.
        let canonical = |name: String| {
            name.parse::<IpAddr>()
                .map_or(name, |address| address.to_string())
        };
        let names: std::collections::BTreeSet<String> = names.into_iter().map(canonical).collect();
        Self {
            names: names.into_iter().collect(),
            client: false,
            ..Self::client(common_name, None)
        }
    }
}
