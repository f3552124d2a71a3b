//! The closing table: the processes and containers on the hosts are the release's own.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{StreamExt, stream};
use serde_json::json;

use super::look::HOSTS_AT_ONCE;
use super::plan::UpgradePlan;
use crate::base::event::{Failure, Outcome};
use crate::base::table;
use crate::cluster::upgrade::Work;
use crate::steps::context::ClusterContext;
use crate::steps::state::Member;
use crate::steps::variables::version;
use crate::steps::verify::versions::{self, ADDONS, Found};

const HOSTS_NAMED: usize = 5;

pub(crate) async fn running(ctx: ClusterContext, plan: Arc<UpgradePlan>) -> Result<(), Failure> {
    let release = ctx.release()?;
    let moved_addons = plan
        .waves
        .iter()
        .any(|wave| wave.planned.work == Work::Addons);
    let is_wrong = |host: &Member, found: &Found| {
        let was_due = match ADDONS.contains(&found.component.as_str()) {
            true => moved_addons,
            false => plan
                .host(&host.record.name)
                .is_some_and(|host| host.selected),
        };
        was_due && !found.matches
    };
    let settled = async |host: &Arc<Member>| {
        versions::settled(&ctx, host, |found, _| is_wrong(host, found)).await
    };
    let asks = Vec::from_iter(ctx.state.present.values().map(|host| settled(host)));
    let answers: Vec<_> = stream::iter(asks).buffered(HOSTS_AT_ONCE).collect().await;

    let mut groups: BTreeMap<Found, Vec<&str>> = BTreeMap::new();
    for (host, answer) in ctx.state.present.values().zip(answers) {
        for found in answer?.0 {
            if is_wrong(host, &found) {
                let step = ctx.step.on_host(&host.machine.inventory_name);
                step.fault(found.failure());
            }
            groups.entry(found).or_default().push(&host.record.name);
        }
    }
    let row = |(found, hosts): (&Found, &Vec<&str>)| {
        let hosts = match hosts.len() {
            ..=HOSTS_NAMED => hosts.join(","),
            count => format!("{count} hosts"),
        };
        let matches = if found.matches { "yes" } else { "no" }.to_owned();
        let (component, running) = (found.component.clone(), found.running.clone());
        let wanted = version(release, &component);
        [component, wanted, running, matches, hosts]
    };
    let heading = ["COMPONENT", "RELEASE", "RUNNING", "MATCHES", "HOSTS"].map(str::to_owned);
    let entry = |(found, hosts): (&Found, &Vec<&str>)| {
        json!({
            "component": found.component,
            "release": version(release, &found.component),
            "running": found.running,
            "matches": found.matches,
            "hosts": hosts,
        })
    };
    ctx.step.result(
        table::render([heading].into_iter().chain(groups.iter().map(row))),
        json!({"components": Vec::from_iter(groups.iter().map(entry))}),
    );
    ctx.step.task(versions::TASK, Outcome::Ok);
    Ok(())
}
