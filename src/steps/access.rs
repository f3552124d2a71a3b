//! The ways into and out of a host: its firewall, and the HTTP proxy.

use serde_json::json;

use super::context::Site;
use super::rolling::Guarded;
use crate::base::event::Failure;
use crate::base::hash;
use crate::base::shell::Script;
use crate::cluster::health::Component;
use crate::config::layout;
use crate::host::survey::{Facts, Setup};
use crate::host::system::firewall::{self, Openings};
use crate::host::system::packages::{self, Family};
use crate::host::system::{firewalld, proxy, ufw};
use crate::sh;

pub async fn converge(site: Site) -> Result<(), Failure> {
    if firewall::is_managed(site.cluster(), &site.here.survey.facts) {
        Box::pin(open_firewall(&site, &site.here.survey.facts.setup)).await?;
    }
    Box::pin(record_proxy(&site)).await
}

/// Opens a firewall that one of the user's roles has started since the survey.
pub async fn after_roles(site: &Site) -> Result<(), Failure> {
    let (cluster, here) = (site.cluster(), &site.here);
    let mut roles = cluster.roles.iter();
    let has_role = roles.any(|role| role.hosts.contains(&here.machine.inventory_name));
    if !has_role || site.is_plan() || !cluster.system.opens_firewall {
        return Ok(());
    }
    let said = site.shell("look for a firewall", Facts::probe()).await?;
    let (before, mut now) = (&here.survey.facts.setup, Facts::parse(&said).setup);
    now.ufw &= !before.ufw;
    now.firewalld &= !before.firewalld;
    open_firewall(site, &now).await
}

async fn open_firewall(site: &Site, setup: &Setup) -> Result<(), Failure> {
    let here = &site.here;
    let mut openings = Openings::of(
        site.cluster(),
        &site.view.roster,
        &here.machine,
        &here.member,
    );
    // Whoever has put a firewall around a working node has chosen who may reach it from outside.
    if here.survey.joined() && !setup.firewalld_public && !ufw::is_open_to_all(&setup.ufw_rules) {
        openings = openings.internal();
    }
    if setup.ufw {
        let (changes, commands): (Vec<_>, Vec<Script>) = ufw::changes(&openings, &setup.ufw_rules)
            .into_iter()
            .unzip();
        let script = sh!("set -e\n{}", Script::from_iter(commands));
        let make = async { site.shell("ufw", script).await.map(drop) };
        site.change("open the firewall", changes, make).await?;
    }
    if setup.firewalld {
        if here.survey.joined() && !setup.firewalld_opened {
            site.step.warn("firewalld must reload for the cluster's policies, which in older versions can empty iptables until the rules' owners write them again; `system.firewall: keep` leaves it alone");
        }
        let variables = json!({
            "policies": firewalld::policies(&openings),
            "priority": firewalld::priority(setup),
            "sources": firewalld::sources(&openings),
        });
        site.run_role("firewalld", variables).await?;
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
    site.run_role("proxy", variables).await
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
        "authority": authority(site).map_or("none".to_owned(), hash::sha256),
    }});
    site.converge(Guarded {
        role: "runtime_proxy",
        variables,
        components: &[Component::of_runtime(site.cluster().runtime)],
        comes_up: false,
        ..Guarded::default()
    })
    .await
    .map(drop)
}
