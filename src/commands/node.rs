//! `node add`, `remove`, `replace`, `reboot` and `patch`.
//!
//! `add` and `replace` are `apply` for the named hosts, with an amended membership: preflight decides
//! who leaves and who may join. `remove` installs nothing, and only edits the lists of members.

use std::sync::Arc;

use super::apply;
use crate::base::event::Outcome;
use crate::base::graph::{Graph, Step};
use crate::base::problem::{Problem, Problems, suggest};
use crate::config::Machine;
use crate::steps::builder::{Builder, On, Work, apply_only, with};
use crate::steps::context::HostContext;
use crate::steps::membership_change::{Request, Verb};
use crate::steps::project::Project;
use crate::steps::run::{Options, Run};
use crate::steps::{
    checks, etcd_quorum, maintenance, manifests, member_lists, patch, reboot, removal, services,
};

/// The node names that `word` stands for.
fn resolve(project: &Project, verb: Verb, word: &str) -> Result<Vec<String>, Problem> {
    let (cluster, name) = (&project.cluster, word.to_lowercase());
    // Only the membership knows a host that has left the inventory.
    if verb == Verb::Remove || project.machine(&name).is_some() {
        return Ok(vec![name]);
    }
    if matches!(verb, Verb::Reboot | Verb::Patch)
        && let Ok(hosts) = cluster.inventory.select(word)
    {
        let names = hosts.into_iter().map(str::to_lowercase);
        let names: Vec<String> = names
            .filter(|name| project.machine(name).is_some())
            .collect();
        if !names.is_empty() {
            return Ok(names);
        }
    }
    let known = cluster.machines.iter().map(|machine| machine.name.as_str());
    let help = suggest(&name, known);
    let help = help.unwrap_or_else(|| "list it in kube_node, kube_control_plane or etcd".into());
    let message = format!("the inventory has no node `{word}`");
    Err(Problem::at(&cluster.location("inventory"), message).help(help))
}

pub(crate) fn graph(
    project: &Arc<Project>,
    options: Options,
    request: &Request,
) -> Result<Graph, Problems> {
    let (mut problems, mut names) = (Problems::default(), Vec::new());
    for word in &request.names {
        let resolved = problems.take(resolve(project, request.verb, word));
        for name in resolved.unwrap_or_default() {
            if !names.contains(&name) {
                names.push(name);
            }
        }
    }
    if request.joins() {
        problems.take(project.check_release());
    }
    let request = problems.or(Request {
        names,
        ..request.clone()
    })?;
    // A removal selects every host, since all must learn of it.
    let mut run = Run::on_all(project, options);
    if request.verb != Verb::Remove {
        run = run.only(|machine| request.names(machine.name.as_str()));
    }
    run.request = Some(request.clone());
    let mut steps = Builder::new(run);
    match request.verb {
        Verb::Reboot => reboot_hosts(&mut steps, &request),
        Verb::Patch => patch_hosts(&mut steps, &request),
        Verb::Remove => remove(&mut steps),
        Verb::Add | Verb::Replace => _ = apply::add_to(&mut steps, apply::Purpose::Repair)?,
    }
    if request.verb == Verb::Replace {
        let first = steps.run.clone();
        steps.graph.then(move || rejoin(&first, request));
    }
    Ok(steps.graph)
}

/// A host whose address has changed was cleaned by the `first` graph, so it is surveyed anew.
fn rejoin(first: &Run, request: Request) -> Graph {
    let mut names = request.names.clone();
    names.retain(|name| {
        (first.state.get()).is_some_and(|state| state.membership.removed.contains(name))
    });
    let mut rest = Graph::new();
    if first.is_plan() {
        for machine in names.iter().filter_map(|name| first.project.machine(name)) {
            let host = Some(machine.inventory_name.as_str());
            rest.add(host, "join", |step: Step| async move {
                let why = "it can be planned only once the host is clean".to_owned();
                step.task("join at the new address", Outcome::Unknown(why));
                Ok(())
            });
        }
    } else if !names.is_empty() {
        let verb = Verb::Add;
        let request = Request {
            verb,
            names,
            ..request
        };
        match graph(&first.project, first.options.clone(), &request) {
            Ok(joining) => return joining,
            Err(problems) => {
                let failure = failure!("{problems}");
                rest.add(None, "join", |_| async { Err(failure) });
            }
        }
    }
    rest
}

/// The membership says what each host is, since the inventory may have an edit of that too.
#[rustfmt::skip]
fn remove(b: &mut Builder) {
    let survey   = checks::add_surveys(b, On::ALL);
    let start    = b.before_preflight("preflight", checks::before_removal, [survey.ended()]);
    let gone     = b.on_cluster("remove", removal::departures, [start]);
    let lists    = b.on_hosts("lists", On::ALL, member_lists::on_host, [survey, gone]);
    let members  = b.on_cluster("members", etcd_quorum::members, [gone, lists.ended()]);
    let pods     = b.on_hosts("control-plane", On::ALL, manifests::etcd_servers, [survey, members]);
    let api      = b.on_cluster("api", removal::api, [members, pods.ended()]);
    let _        = b.on_cluster("kubeadm", member_lists::in_kubeadm_config, [api]);
    let dns      = b.on_cluster("addons", services::addons, [api]);
    let rollouts = b.on_cluster("rollouts", apply_only(removal::rollouts), [dns]);
    let _        = b.on_hosts("verify", On::ALL, removal::verify(), [lists, rollouts]);
    let _        = b.on_cluster("confirm", apply_only(removal::confirm), [api]);
}

fn begin_maintenance(steps: &mut Builder, request: &Request) {
    let is_concerned = |host: &Machine| {
        On::CONTROL_PLANES_AND_ETCD.includes(host) || request.names(host.name.as_str())
    };
    let survey = checks::add_surveys(steps, On::those(&is_concerned));
    let names = request.names.clone();
    let check = |run: Arc<Run>, step| async move { maintenance::check(&run, &names, &step) };
    steps.last = steps.before_preflight("preflight", check, [survey.ended()]);
}

fn one_by_one(steps: &mut Builder, request: &Request, step: &str, work: impl Work<HostContext>) {
    for name in &request.names {
        let is_next = |host: &Machine| host.name.as_str() == name;
        steps.then_on(step, On::those(&is_next), work.clone());
    }
}

fn reboot_hosts(steps: &mut Builder, request: &Request) {
    let reboots = reboot::Reboots::new(&request.drain);
    begin_maintenance(steps, request);
    steps.then("record", with(&reboots, reboot::begin));
    one_by_one(steps, request, "reboot", with(&reboots, reboot::host));
    steps.then("finish", apply_only(reboot::finish));
    steps.then("members", apply_only(etcd_quorum::members));
}

fn patch_hosts(steps: &mut Builder, request: &Request) {
    let patches = patch::Patches::new(&request.drain);
    let is_named = |host: &Machine| request.names(host.name.as_str());
    begin_maintenance(steps, request);
    steps.then_on("updates", On::those(&is_named), with(&patches, patch::look));
    one_by_one(steps, request, "patch", with(&patches, patch::host));
    steps.then("members", apply_only(etcd_quorum::members));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ansible::inventory::tests::folder_of;
    use crate::config::Overrides;

    #[test]
    fn a_replacement_is_judged_before_the_old_member_goes() {
        let folder = folder_of(&[
            (
                "cluster.yaml",
                "apiVersion: provision/v1\nname: demo\ninventory: hosts.ini\nkubernetes:\n  version: 1.34\n",
            ),
            (
                "hosts.ini",
                "[kube_control_plane]\ncp\n[kube_node]\nworker\n",
            ),
        ]);
        let project = Project::load(&folder.path().join("cluster.yaml"), &Overrides::default());
        let request = Request {
            verb: Verb::Replace,
            names: vec!["worker".to_owned()],
            drain: Default::default(),
        };
        let built = graph(&Arc::new(project.unwrap()), Options::default(), &request);
        let dot = built.unwrap().to_dot();
        let [check, remove] = ["policy-check", "remove"].map(|name| {
            let label = format!(" [label=\"{name}\"];");
            let id = dot.lines().find_map(|line| line.strip_suffix(&label));
            id.unwrap().trim()
        });
        assert!(dot.contains(&format!(" {check} -> {remove};")), "{dot}");
    }
}
