//! The ways into and out of a host: its firewall, and the HTTP proxy.

use serde_json::json;

use crate::event::Failure;
use crate::health::Component;
use crate::shell::Script;
use crate::system::firewall::{self, Openings};
use crate::system::packages::{self, Family};
use crate::system::{firewalld, proxy, ufw};
use crate::workflow::run::Site;
use crate::workflow::turn::Guarded;
use crate::{layout, pki, sh};

pub async fn converge(site: Site) -> Result<(), Failure> {
    if firewall::is_managed(site.cluster(), &site.here.survey.facts) {
        Box::pin(open_firewall(&site)).await?;
    }
    Box::pin(record_proxy(&site)).await
}

async fn open_firewall(site: &Site) -> Result<(), Failure> {
    let (here, setup) = (&site.here, &site.here.survey.facts.setup);
    let openings = Openings::of(
        site.cluster(),
        &site.view.roster,
        &here.machine,
        &here.member,
    );
    if setup.ufw {
        let (changes, commands): (Vec<_>, Vec<Script>) = ufw::changes(&openings, &setup.ufw_rules)
            .into_iter()
            .unzip();
        let script = sh!("set -e\n{}", Script::from_iter(commands));
        let make = async { site.shell("ufw", script).await.map(drop) };
        site.change("open the firewall", changes, make).await?;
    }
    if setup.firewalld {
        let policies = firewalld::policies(&openings);
        site.run_role("firewalld", json!({"policies": policies}))
            .await?;
    }
    Ok(())
}

fn lines(environment: &[(String, String)]) -> String {
    let line = |(name, value): &(String, String)| format!("{name}={value}\n");
    environment.iter().map(line).collect()
}

fn authority(site: &Site) -> Option<&str> {
    site.cluster().proxy.as_ref()?.authority.as_deref()
}

/// Before the user's roles and the packages, which may need the proxy's authority.
async fn record_proxy(site: &Site) -> Result<(), Failure> {
    let (member, facts) = (&site.here.member, &site.here.survey.facts);
    if site.cluster().proxy.is_none() && !facts.has(layout::PROXY_EXEMPTIONS) {
        return Ok(());
    }
    let mut exemptions = proxy::environment(site.cluster(), &site.view.roster, &member.name);
    exemptions.retain(|(name, _)| name.eq_ignore_ascii_case("no_proxy"));
    let (anchors, update) = match packages::family(facts) {
        Some(Family::RedHat) => ("/etc/pki/ca-trust/source/anchors", "update-ca-trust"),
        _ => (
            "/usr/local/share/ca-certificates",
            "update-ca-certificates --fresh",
        ),
    };
    let variables = json!({"proxy": {
        "is_wanted": site.cluster().proxy.is_some(),
        "record": layout::PROXY_EXEMPTIONS,
        "exemptions": lines(&exemptions),
        "authority": authority(site),
        "anchors": anchors,
        // A store that is yet to be installed takes the authority in by itself.
        "update": if facts.setup.trust_store { update } else { "true" },
        "has_runtime": member.is_node(),
    }});
    site.run_role("proxy", variables).await.map(drop)
}

/// Gives the runtime's `unit` the proxy, or takes it away, and restarts it in its turn.
pub async fn proxy_for_runtime(site: &Site, unit: &str) -> Result<(), Failure> {
    let is_wanted = site.cluster().proxy.is_some();
    if !is_wanted && !site.here.survey.facts.has(layout::PROXY_EXEMPTIONS) {
        return Ok(());
    }
    let variables = json!({"proxy": {
        "is_wanted": is_wanted,
        "record": layout::PROXY_EXEMPTIONS,
        "unit": unit,
        "environment": lines(&proxy::settled(site.cluster())),
        "authority": authority(site).map_or("none".to_owned(), pki::sha256),
    }});
    site.converge(Guarded {
        role: "runtime_proxy",
        variables,
        components: &[Component::Runtime],
        comes_up: false,
    })
    .await
}
