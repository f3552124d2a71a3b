//! The closing proof: the processes and containers on the hosts are the release's own.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use serde_json::json;

use super::look::HOSTS_AT_ONCE;
use super::route::Route;
use crate::event::{Failure, Outcome};
use crate::installed::{self, Installed};
use crate::release::Release;
use crate::upgrade::Work;
use crate::workflow::observe::Present;
use crate::workflow::run::Stage;
use crate::{table, wait};

/// A pod that has been replaced may still be ending.
const LINGERING: Duration = Duration::from_secs(45);
const HOSTS_NAMED: usize = 5;
const ADDONS: [&str; 2] = ["kube-proxy", "coredns"];

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Found {
    component: String,
    running: String,
    matches: bool,
}

async fn look(host: &Present, release: &Release) -> Result<Vec<Found>, Failure> {
    let arch = host
        .survey
        .arch()
        .ok_or_else(|| Failure::new("unsupported architecture"))?;
    let (member, mut found) = (&host.member, Vec::new());
    let (installed, units) =
        futures::try_join!(Installed::take(&host.host), installed::units(&host.host))?;
    for (component, is_here) in [
        ("etcd", member.etcd.is_some()),
        (release.runtime(), member.is_node()),
        ("kubelet", member.is_node()),
        (
            "runc",
            member.is_node() && release.component("runc").is_some(),
        ),
        (
            "crun",
            member.is_node() && release.component("crun").is_some(),
        ),
        ("cni-plugins", member.is_node()),
    ] {
        let linked = installed.links_to(release, component, arch);
        let (running, matches) = match units.get(component) {
            _ if !is_here => continue,
            Some(unit) if unit.running.is_none() => ("not running".to_owned(), false),
            Some(unit) => (
                unit.version
                    .as_ref()
                    .map_or("unknown".to_owned(), ToString::to_string),
                linked
                    && unit.running.as_ref() == installed.links.get(installed::program(component)),
            ),
            None if linked => (wanted(release, component), true),
            None => ("another".to_owned(), false),
        };
        let component = component.to_owned();
        found.push(Found {
            component,
            running,
            matches,
        });
    }
    if !member.is_node() {
        return Ok(found);
    }
    let containers = installed::containers(&host.host).await?;
    for container in &containers {
        let image = release.image(&container.component, arch);
        found.push(Found {
            component: container.component.clone(),
            running: container.tag().to_owned(),
            matches: image.is_some_and(|image| match image.digest.is_empty() {
                true => image.name == container.image,
                false => image.digest == container.digest,
            }),
        });
    }
    for pod in installed.images.keys() {
        if !containers
            .iter()
            .any(|container| container.component == *pod)
        {
            let (component, running) = (pod.clone(), "not running".to_owned());
            found.push(Found {
                component,
                running,
                matches: false,
            });
        }
    }
    Ok(found)
}

fn wanted(release: &Release, component: &str) -> String {
    let component = release.component(component);
    component
        .map(|own| own.version.to_string())
        .unwrap_or_default()
}

pub async fn running(stage: Stage, route: Arc<Route>) -> Result<(), Failure> {
    if stage.is_plan() {
        return Ok(());
    }
    let release = stage.release()?;
    let moved_addons = route.legs.iter().any(|leg| leg.wave.work == Work::Addons);
    let is_wrong = |host: &Present, found: &Found| {
        let was_due = match ADDONS.contains(&found.component.as_str()) {
            true => moved_addons,
            false => route
                .host(&host.member.name)
                .is_some_and(|host| host.selected),
        };
        was_due && !found.matches
    };
    let settled = async |host: &Arc<Present>| {
        let attempt = || async {
            let found = look(host, release)
                .await
                .map_err(|failure| failure.to_string())?;
            match found.iter().any(|one| is_wrong(host, one)) {
                true => Err(String::new()),
                false => Ok(found),
            }
        };
        match wait::until(LINGERING.min(stage.timeout()), attempt).await {
            Ok(found) => Ok(found),
            Err(_) => look(host, release).await,
        }
    };
    let asks = Vec::from_iter(stage.view.present.values().map(|host| settled(host)));
    let answers: Vec<_> = stream::iter(asks).buffered(HOSTS_AT_ONCE).collect().await;

    let mut groups: BTreeMap<Found, Vec<&str>> = BTreeMap::new();
    for (host, answer) in stage.view.present.values().zip(answers) {
        for found in answer? {
            if is_wrong(host, &found) {
                let Found {
                    component, running, ..
                } = &found;
                let failure =
                    Failure::new(format!("{component} is not the release's: it is {running}"));
                stage
                    .step
                    .on_host(&host.machine.inventory_name)
                    .fault(failure);
            }
            groups.entry(found).or_default().push(&host.member.name);
        }
    }
    let row = |(found, hosts): (&Found, &Vec<&str>)| {
        let hosts = match hosts.len() {
            ..=HOSTS_NAMED => hosts.join(","),
            count => format!("{count} hosts"),
        };
        let matches = if found.matches { "yes" } else { "no" }.to_owned();
        let (component, running) = (found.component.clone(), found.running.clone());
        [
            component,
            wanted(release, &found.component),
            running,
            matches,
            hosts,
        ]
    };
    let heading = ["COMPONENT", "RELEASE", "RUNNING", "MATCHES", "HOSTS"].map(str::to_owned);
    let entry = |(found, hosts): (&Found, &Vec<&str>)| {
        json!({
            "component": found.component,
            "release": wanted(release, &found.component),
            "running": found.running,
            "matches": found.matches,
            "hosts": hosts,
        })
    };
    stage.step.result(
        table::render([heading].into_iter().chain(groups.iter().map(row))),
        json!({"components": Vec::from_iter(groups.iter().map(entry))}),
    );
    stage
        .step
        .task("compare what runs with the release", Outcome::Ok);
    Ok(())
}
