//! Settings that cannot take effect on the cluster as it is.

use super::{Findings, Seen};
use crate::cluster::pki::encryption::{KEY_FILE, Phase};
use crate::config::{Cluster, Login, layout};

pub(crate) fn check(cluster: &Cluster, seen: &[Seen<'_>], found: &mut Findings) {
    for login in cluster.registries.iter().flat_map(|entry| &entry.login) {
        if let Err(why) = &login.password {
            found.cluster_fault(&login.location, why, Login::HELP);
        }
    }
    let (kubernetes, flag) = (&cluster.kubernetes, layout::ENCRYPTION_FLAG);
    let key_file = layout::pki(KEY_FILE);
    let has_key = seen
        .iter()
        .any(|(_, survey)| survey.host_files.get(&key_file).is_some());
    if has_key && kubernetes.apiserver.extra_args.contains_key(flag) {
        found.cluster_fault(
            &cluster.location("kubernetes.apiserver.extra_args"),
            format!("`{flag}` would replace the key that provision made, which Secrets may need"),
            "remove it, and use kubernetes.encrypt_secrets",
        );
    }
    let location = cluster.location("kubernetes.encrypt_secrets");
    let mut configs = seen
        .iter()
        .filter_map(|(_, survey)| survey.facts.encryption_config.as_deref());
    if (has_key || kubernetes.encrypt_secrets)
        && let Some(foreign) = configs.find(|path| Phase::of_path(path).is_none())
    {
        found.cluster_fault(
            &location,
            format!("the API server encrypts with {foreign}, and could not read its Secrets with another key"),
            &format!("keep `{flag}`; or decrypt them, and apply once without it and with `encrypt_secrets: false`"),
        );
    }
}
