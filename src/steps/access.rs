//! The ways into and out of a host: its firewall, and the HTTP proxy.

use serde_json::json;

use super::context::HostContext;
use super::rolling::RoleChange;
use crate::base::event::{Change, Failure};
use crate::base::hash;
use crate::base::shell::Script;
use crate::cluster::health::Component;
use crate::config::layout;
use crate::host::survey::{Facts, Setup};
use crate::host::system::firewall::{self, Openings};
use crate::host::system::packages::{self, Family};
use crate::host::system::{firewalld, proxy, ufw};
use crate::sh;

pub(crate) async fn converge(ctx: HostContext) -> Result<(), Failure> {
    if firewall::is_managed(ctx.cluster(), &ctx.member.survey.facts) {
        Box::pin(open_firewall(&ctx, &ctx.member.survey.facts.setup)).await?;
    }
    Box::pin(record_proxy(&ctx)).await
}

/// Opens a firewall that one of the user's roles has started since the survey.
pub(crate) async fn after_roles(ctx: &HostContext) -> Result<(), Failure> {
    let (cluster, member) = (ctx.cluster(), &ctx.member);
    let mut roles = cluster.roles.iter();
    let has_role = roles.any(|role| role.hosts.contains(&member.machine.inventory_name));
    if !has_role || !cluster.system.opens_firewall {
        return Ok(());
    }
    let output = ctx.shell("look for a firewall", Facts::probe()).await?;
    let (before, mut now) = (&member.survey.facts.setup, Facts::parse(&output).setup);
    now.ufw &= !before.ufw;
    now.firewalld &= !before.firewalld;
    open_firewall(ctx, &now).await
}

/// For a node that forwards to pods from anywhere, on which someone's router or load balancer may depend.
/// The yes that another command takes is for something else.
pub(super) fn keeps_pods_exposed(ctx: &HostContext) -> bool {
    let may_close = ctx.run.is_apply() && ctx.run.is_confirmed();
    let keeps = ctx.member.survey.joined() && !may_close;
    if keeps {
        ctx.step.warn("the firewall forwards to pods from anywhere; `apply --yes` leaves only the cluster's own traffic, NodePorts, hostPorts and load balancers");
    }
    keeps
}

pub(super) async fn change_ufw(
    ctx: &HostContext,
    task: &str,
    changes: Vec<(Change, Script)>,
) -> Result<(), Failure> {
    let (changes, commands): (Vec<_>, Vec<Script>) = changes.into_iter().unzip();
    let script = sh!("set -e\n{}", Script::from_iter(commands));
    ctx.change_by(task, changes, script).await
}

async fn open_firewall(ctx: &HostContext, setup: &Setup) -> Result<(), Failure> {
    let member = &ctx.member;
    let mut openings = Openings::of(
        ctx.cluster(),
        &ctx.state.membership,
        &member.machine,
        &member.record,
    );
    // Whoever has put a firewall around a working node has chosen who may reach it from outside.
    if member.survey.joined() && !setup.firewalld_public && !ufw::is_open_to_all(&setup.ufw_rules) {
        openings = openings.internal();
    }
    let is_exposed = setup.firewalld_exposes_pods || ufw::exposes_pods(&setup.ufw_rules);
    openings.exposes_pods = is_exposed && keeps_pods_exposed(ctx);
    if setup.ufw {
        let changes = ufw::changes(&openings, &setup.ufw_rules);
        change_ufw(ctx, "open the firewall", changes).await?;
    }
    if setup.firewalld {
        if member.survey.joined() && !setup.firewalld_opened {
            ctx.step.warn("firewalld must reload for the cluster's policies, which in older versions can empty iptables until the rules' owners write them again; `system.firewall: keep` leaves it alone");
        }
        let variables = json!({
            "policies": firewalld::policies(&openings, &ctx.state.node_addresses, setup),
            "priority": firewalld::priority(setup),
            "sources": firewalld::sources(&openings),
        });
        ctx.run_role("firewalld", variables).await?;
    }
    Ok(())
}

fn lines(environment: &[(String, String)]) -> String {
    let line = |(name, value): &(String, String)| format!("{name}={value}\n");
    environment.iter().map(line).collect()
}

fn proxy_ca(ctx: &HostContext) -> Option<&str> {
    ctx.cluster().proxy.as_ref()?.ca.as_deref()
}

/// What the host reaches without the proxy, as lines of an environment file.
pub(super) fn proxy_exemptions(ctx: &HostContext) -> String {
    let name = &ctx.member.record.name;
    let mut exemptions = proxy::environment(ctx.cluster(), &ctx.state.membership, name);
    exemptions.retain(|(name, _)| name.eq_ignore_ascii_case("no_proxy"));
    lines(&exemptions)
}

/// Before the user's roles and the packages, which may need the proxy's CA.
async fn record_proxy(ctx: &HostContext) -> Result<(), Failure> {
    let (member, facts) = (&ctx.member.record, &ctx.member.survey.facts);
    if ctx.cluster().proxy.is_none() && !facts.has(layout::PROXY_EXEMPTIONS) {
        return Ok(());
    }
    let (anchors, update) = match packages::family(facts) {
        Some(Family::RedHat) => ("/etc/pki/ca-trust/source/anchors", "update-ca-trust"),
        _ => (
            "/usr/local/share/ca-certificates",
            "update-ca-certificates --fresh",
        ),
    };
    let variables = json!({"proxy": {
        "is_wanted": ctx.cluster().proxy.is_some(),
        "record": layout::PROXY_EXEMPTIONS,
        "exemptions": proxy_exemptions(ctx),
        "ca": proxy_ca(ctx),
        "anchors": anchors,
        // A store that is yet to be installed takes the CA in by itself.
        "update": if facts.setup.trust_store { update } else { "true" },
        "has_runtime": member.is_node(),
    }});
    ctx.run_role("proxy", variables).await
}

/// Gives the runtime's `unit` the proxy, or takes it away, with a rolling restart.
pub(crate) async fn proxy_for_runtime(ctx: &HostContext, unit: &str) -> Result<(), Failure> {
    let is_wanted = ctx.cluster().proxy.is_some();
    if !is_wanted && !ctx.member.survey.facts.has(layout::PROXY_EXEMPTIONS) {
        return Ok(());
    }
    let variables = json!({"proxy": {
        "is_wanted": is_wanted,
        "record": layout::PROXY_EXEMPTIONS,
        "unit": unit,
        "environment": lines(&proxy::settled(ctx.cluster())),
        "ca": proxy_ca(ctx).map_or("none".to_owned(), hash::sha256),
    }});
    ctx.converge(RoleChange {
        role: "runtime_proxy",
        variables,
        components: &[Component::of_runtime(ctx.runtime())],
        comes_up: false,
        ..RoleChange::default()
    })
    .await
    .map(drop)
}
