//! Whether the members reach the TCP ports that they need of each other.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, stream};
use tokio::time::timeout;

use super::finding::{Check, Finding};
use crate::cluster::preflight::ports_needed;
use crate::steps::state::{ClusterState, Member};
use crate::{sh, ssh};

/// Outlasts two lost packets.
pub(crate) const DIAL_LIMIT: Duration = Duration::from_secs(5);
const DIALS_AT_ONCE: usize = 200;

/// A refusal is a firewall's only if something listens. Otherwise the component has its own finding.
async fn is_blocked(from: &Member, to: &Member, port: u16, listens: bool) -> bool {
    let address = to.record.access.to_string();
    match from.host.dial_within(&address, port, DIAL_LIMIT).await {
        Ok(_) => false,
        Err(error) => error.kind == ssh::ErrorKind::Dial || (listens && error.is_refused()),
    }
}

async fn explain(to: &Member, port: u16, from: Vec<&str>) -> Finding {
    let script = sh!(
        "{{ iptables-save; nft list ruleset; }} 2>/dev/null | grep -w {} | grep -Ei 'drop|reject' | head -n 3",
        port
    );
    let rules = timeout(DIAL_LIMIT, to.host.run(&ssh::User::Root, &script)).await;
    let rules = rules.ok().and_then(Result::ok).map(|output| output.text());
    let message = format!("TCP port {port} is blocked for {}", from.join(", "));
    let help = "open it in the firewall of either host, or of the network between them; `provision apply` does so for ufw and firewalld";
    let finding = Finding::new(Check::Port, message, help).on(&to.record.name);
    finding.showing(rules.unwrap_or_default().lines())
}

/// `listening` has the open ports of each host.
pub(crate) async fn look(
    state: &ClusterState,
    listening: &BTreeMap<String, BTreeSet<u16>>,
) -> Vec<Finding> {
    let mut dials = Vec::new();
    for (name, to) in &state.present {
        for from in state.present.values().filter(|it| it.record.name != *name) {
            for port in ports_needed(&from.record, &to.record) {
                let listens = listening.get(name).is_some_and(|open| open.contains(&port));
                dials.push(async move {
                    let path = (name.as_str(), port, from.record.name.as_str());
                    is_blocked(from, to, port, listens).await.then_some(path)
                });
            }
        }
    }
    let dialled: Vec<_> = stream::iter(dials)
        .buffer_unordered(DIALS_AT_ONCE)
        .collect()
        .await;
    let mut blocked = BTreeMap::<(&str, u16), BTreeSet<&str>>::new();
    for (to, port, from) in dialled.into_iter().flatten() {
        blocked.entry((to, port)).or_default().insert(from);
    }
    let explained = blocked.into_iter().filter_map(|((to, port), from)| {
        Some(explain(state.present.get(to)?, port, Vec::from_iter(from)))
    });
    join_all(explained).await
}
