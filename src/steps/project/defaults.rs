//! The entries' versions that follow from the bundle and the release, in place of the built-in ones.

use crate::addons::catalogue::tools;
use crate::addons::{helm_binary, offline};
use crate::artifacts::Bundle;
use crate::artifacts::release::{Catalogue, Release};
use crate::config::Cluster;
use crate::config::Declared;
use crate::config::entry::Facts;

pub(super) fn set(
    cluster: &mut Cluster,
    catalogue: &Catalogue,
    bundle: Option<&Bundle>,
    release: Option<&Release>,
) {
    let facts = Facts::offline(cluster);
    let bundled = |declared: &Declared| {
        let is_open =
            declared.enabled && declared.has_default_version && !declared.version.is_empty();
        let contents = bundle?.contents().filter(|_| is_open)?;
        offline::bundled_version(declared, &facts, contents)
    };
    let versions = Vec::from_iter(cluster.addons.iter().map(bundled));
    // Helm has no `version`: a bundle or the user's catalogue names it.
    let names_helm = release.is_some_and(|release| {
        let entry = catalogue.entry(&release.version);
        release.component("helm").is_some() || entry.is_some_and(|entry| entry.demands("helm"))
    });
    for (declared, version) in cluster.addons.iter_mut().zip(versions) {
        if declared.is_entry && declared.name == tools::HELM.name {
            declared.version = helm_binary::version(catalogue, release).to_string();
            declared.has_default_version = !names_helm;
        } else if let Some(version) = version {
            declared.version = version;
        }
    }
}
