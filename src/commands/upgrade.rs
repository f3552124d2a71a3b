//! `upgrade`: move the cluster to the file's release.
//!
//! A first graph looks at the hosts and passes the gates. Its plan then becomes a second graph.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use crate::base::graph::Graph;
use crate::base::problem::Problems;
use crate::cluster::upgrade;
use crate::config::Machine;
use crate::config::addon::Start;
use crate::host::installed::Part;
use crate::host::membership::MemberRecord;
use crate::steps::addons::{Addons, versions};
use crate::steps::builder::{Builder, On, Work, apply_only, with};
use crate::steps::context::HostContext;
use crate::steps::project::Project;
use crate::steps::run::{Command, Options, Run};
use crate::steps::state::ClusterState;
use crate::steps::upgrade::plan::{UpgradePlan, Wave};
use crate::steps::upgrade::{Request, check, moves, prune, verify};
use crate::steps::user_roles::{self, UserRoles};
use crate::steps::verify::{Trigger, Verifier};
use crate::steps::{
    backup_timer, checks, control_plane, etcd_quorum, join, kube_vip, network_policy, tools,
};

pub(crate) fn graph(
    project: &Arc<Project>,
    options: Options,
    request: &Request,
) -> Result<Graph, Problems> {
    project.check_release()?;
    user_roles::check_anchors(&project.cluster.roles)?;
    project.cluster.check_credentials()?;
    let mut run = Run::new(project, options.clone())?;
    if request.control_plane_only {
        run = run.only(|host| On::CONTROL_PLANES_AND_ETCD.includes(host));
    }
    let (mut b, plan) = (Builder::new(run), Arc::new(OnceLock::new()));
    let (request, roles, found) = (request.clone(), UserRoles::new(project), plan.clone());
    let check = |run, step| async move {
        let plan = Box::pin(check::everything(run, step, request, roles)).await?;
        found.get_or_init(|| Arc::new(plan));
        Ok(())
    };
    let survey = checks::add_surveys(&mut b, On::ALL);
    b.before_preflight("preflight", check, [survey]);

    let (checked, addons) = (b.run.clone(), Addons::new(&project.cluster)?);
    b.graph.then(move || {
        // The plan has applied the limit. Staging and the membership still reach every host.
        let mut b = Builder::new(Run {
            command: Command::Upgrade,
            ..Run::on_all(&checked.project, options)
        });
        if let Some((plan, state)) = plan.get().zip(checked.state.get()) {
            b.run.state.get_or_init(|| state.clone());
            list(&mut b, state, plan, &addons);
        }
        b.graph
    });
    Ok(b.graph)
}

fn list(b: &mut Builder, state: &ClusterState, plan: &Arc<UpgradePlan>, addons: &Arc<Addons>) {
    let present = |role: fn(&MemberRecord) -> bool| {
        let hosts = (state.present.values()).filter(move |host| role(&host.record));
        hosts.map(|host| &host.record.name)
    };
    let is_control_plane =
        |wave: &Arc<Wave>| (wave.planned.work.part()).is_some_and(|part| part != Part::Node);
    let end = plan.waves.iter().rposition(is_control_plane);
    let (of_control_plane, of_nodes) = plan.waves.split_at(end.map_or(0, |last| last + 1));

    // Only those that are selected get the enforcer's image.
    let is_whole = plan.observed.hosts.iter().all(|host| host.selected);
    if is_whole {
        b.then("policy-check", network_policy::check);
    }
    b.then(
        "addon-trial",
        with(addons, |ctx, addons| async move {
            Box::pin(addons.check(&ctx, Start::WithApi, true)).await?;
            Box::pin(addons.check(&ctx, Start::WithNodes, true)).await
        }),
    );
    b.then("access", control_plane::access);
    together(b, "stage", present(|_| true), with(plan, moves::stage));
    b.then("backup", with(plan, moves::backup));
    b.then("snapshot", with(plan, moves::snapshot));
    let etcd_hosts = present(|host| host.etcd.is_some());
    together(b, "certificates", etcd_hosts, with(plan, moves::renew_etcd));
    for wave in of_control_plane {
        add_wave(b, wave, plan);
    }
    let recording = present(MemberRecord::is_control_plane_or_etcd);
    together(b, "record", recording, moves::record);
    for wave in of_nodes {
        add_wave(b, wave, plan);
        // By now every control plane has the target's kubeadm.
        if wave.planned.work == upgrade::Work::Addons {
            b.then("kubeadm", control_plane::publish);
            b.then("tokens", with(&Default::default(), join::delete_tokens));
        }
    }
    b.then("members", apply_only(etcd_quorum::members));
    b.then("verify", apply_only(with(plan, verify::running)));
    if is_whole {
        let handling = network_policy::Settled::default();
        b.then("network-policy", with(&handling, network_policy::converge));
        b.then_on(
            "enforcer",
            On::NODES,
            with(&handling, network_policy::on_node),
        );
    }
    let running = b.last;

    let early = addons.add_early(b, running, running);
    let networked = b.barrier("networked", [&early[..], &[running]].concat());
    // An addon's record says what version to hold, so it comes after what runs on the hosts.
    let planes = On::CONTROL_PLANES.when(b.run.options.limit.is_none());
    let work = versions::if_moving(&["kube-vip"], kube_vip::pod);
    let vip = b.on_hosts("kube-vip", planes, work, [networked]);
    let work = versions::if_moving(&["helm", "krew"], tools::converge);
    let tools = b.on_hosts("tools", planes, work, [networked, vip]);
    let on_hosts = b.barrier("on-hosts", [networked, vip, tools]);
    let late = addons.add_late(b, on_hosts);

    let is_selected = |host: &Machine| {
        plan.host(host.name.as_str())
            .is_some_and(|host| host.selected)
    };
    let is_tried = |host: &Machine| host.is_node() && is_selected(host);
    let (tried, work) = (On::those(&is_tried), Verifier::work(Trigger::Upgrade));
    let verify = b.on_hosts("verify", tried, work, [networked, late.ended()]);
    let verified = b.barrier("verified", [networked, verify.ended()]);
    let (selected, pruning) = (On::those(&is_selected), with(plan, prune::host));
    // The job of a control plane without etcd has an etcdctl of its own.
    let backup = &b.run.project.cluster.etcd.backup;
    let has_tools = On::CONTROL_PLANES.when(backup.tools().next().is_some());
    let job = b.on_hosts("backups", has_tools, backup_timer::schedule, [verified]);
    b.on_hosts("prune", selected, pruning, [verified, verify, job.ended()]);
}

fn add_wave(b: &mut Builder, wave: &Arc<Wave>, plan: &Arc<UpgradePlan>) {
    let (name, hosts) = (wave.name(), &wave.planned.hosts);
    let Some(part) = wave.planned.work.part() else {
        b.then(&name, with(wave, moves::addons));
        return;
    };
    let state = (part, wave.clone(), plan.clone());
    let work = with(&state, |ctx, (part, wave, plan)| {
        moves::part(ctx, part, wave, plan)
    });
    if wave.planned.work != upgrade::Work::Workers {
        return hosts
            .iter()
            .for_each(|host| together(b, &name, [host], work.clone()));
    }
    // Those that a killed run took out of service hold the window already.
    let (under_way, waiting): (Vec<_>, Vec<_>) = hosts.iter().partition(|host| {
        let at = plan.host(host).and_then(|host| host.part(part));
        at.is_some_and(|at| at.moving_to.is_some())
    });
    together(b, &name, under_way, work.clone());
    together(b, &name, waiting, work);
}

fn together<'a>(
    b: &mut Builder,
    name: &str,
    hosts: impl IntoIterator<Item = &'a String>,
    work: impl Work<HostContext>,
) {
    let hosts = BTreeSet::from_iter(hosts.into_iter().map(String::as_str));
    let is_named = |host: &Machine| hosts.contains(host.name.as_str());
    b.then_on(name, On::those(&is_named), work);
}
