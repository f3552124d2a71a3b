//! The Gateway API's resource types, without a controller.

use std::sync::Arc;

use semver::Version;

use crate::base::problem::Problem;
use crate::config::Cluster;
use crate::config::addon::{Addon, Source, Start};
use crate::config::entry::{Entry, Facts, Options, Role};
use crate::config::keys::{choice, key};

const CHANNELS: &[&str] = &["standard", "experimental"];

#[rustfmt::skip]
pub(crate) const ENTRY: Entry = Entry {
    name: "gateway-api",
    role: Role::Addon,
    about: "The Gateway API's CRDs. It brings no controller.",
    version: "1.6.1",
    keys: &[
        key("addons.gateway-api.channel", choice(CHANNELS, &[]), "Which set of types.").default("standard").example("experimental"),
    ],
    read: |reader| Some(Arc::new(GatewayApi { channel: reader.choice("addons.gateway-api.channel", CHANNELS)? })),
};

#[derive(Debug)]
pub(crate) struct GatewayApi {
    channel: &'static str,
}

/// The `needs` of a controller that looks for these CRDs only when it starts.
pub(super) fn if_enabled(cluster: &Cluster) -> Vec<String> {
    Vec::from_iter(
        cluster
            .options::<GatewayApi>()
            .map(|_| ENTRY.name.to_owned()),
    )
}

/// Refuses CRDs of this entry that are older than `least`, which `user` needs, if the file names them.
/// Those that only hold must not stop a repair, and the next upgrade moves them.
pub(super) fn demand(facts: &Facts, least: &Version, user: &str) -> Result<(), Problem> {
    let Some((_, declared)) = facts.cluster.entry::<GatewayApi>() else {
        return Ok(());
    };
    let (version, key) = (facts.version_of(declared), declared.version_key());
    if !declared.has_default_version
        && Version::parse(version).is_ok_and(|version| version < *least)
    {
        let problem = problem!("{user} needs Gateway API {least} or later, not {version}");
        return Err(problem.help(format!("set `{key}: {least}`")));
    }
    Ok(())
}

impl Options for GatewayApi {
    fn addon(&self, facts: &Facts) -> Result<Addon, Problem> {
        let (version, channel) = (facts.version, self.channel);
        let sha256 = match (version, channel) {
            ("1.5.1", "standard") => {
                Some("751002b3b91a87f7ae3bd2517c79a47a8d7ed6702901808a1cf9bd97d284f9b8")
            }
            ("1.5.1", _) => {
                Some("64ec76609a6ac885e0405dea79ca509c229fa019d342f0857aa8b6bdc8b8ba92")
            }
            _ => None,
        };
        Ok(Addon {
            sources: vec![Source::Upstream {
                url: format!(
                    "https://github.com/kubernetes-sigs/gateway-api/releases/download/v{version}/{channel}-install.yaml"
                ),
                sha256: sha256.map(str::to_owned),
            }],
            // So that a CNI plugin can need it.
            start: Start::WithApi,
            ..Addon::default()
        })
    }
}
