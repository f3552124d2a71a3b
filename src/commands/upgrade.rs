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
use crate::host::membership::Member;
use crate::steps::addons::Fleet;
use crate::steps::builder::{Builder, On, Work, with};
use crate::steps::context::Site;
use crate::steps::project::Project;
use crate::steps::run::{Options, Run};
use crate::steps::state::View;
use crate::steps::upgrade::route::{Leg, Route};
use crate::steps::upgrade::{Request, check, moves, verify};
use crate::steps::user_roles::{self, UserRoles};
use crate::steps::verify::{Occasion, Verifier};
use crate::steps::{checks, control_plane, etcd_quorum, join};

pub fn graph(
    project: &Arc<Project>,
    options: Options,
    request: &Request,
) -> Result<Graph, Problems> {
    project.check_supply()?;
    user_roles::check_anchors(&project.cluster.roles)?;
    let mut run = Run::new(project, options.clone())?;
    if request.control_plane_only {
        run = run.only(|host| On::KEEPERS.includes(host));
    }
    let (mut b, route) = (Builder::new(run), Arc::new(OnceLock::new()));
    let (request, roles, found) = (request.clone(), UserRoles::new(project), route.clone());
    let check = |run, step| async move {
        let route = Box::pin(check::everything(run, step, request, roles)).await?;
        found.get_or_init(|| Arc::new(route));
        Ok(())
    };
    let survey = checks::add_surveys(&mut b, On::ALL);
    b.before_preflight("preflight", check, [survey]);

    let (checked, fleet) = (b.run.clone(), Fleet::new(&project.cluster, true)?);
    b.graph.then(move || {
        // The route has applied the limit. Staging and the roster still reach every host.
        let mut b = Builder::new(Run::on_all(&checked.project, options));
        if let Some((route, view)) = route.get().zip(checked.view.get()) {
            b.run.view.get_or_init(|| view.clone());
            list(&mut b, view, route, &fleet);
        }
        b.graph
    });
    Ok(b.graph)
}

fn list(b: &mut Builder, view: &View, route: &Arc<Route>, fleet: &Arc<Fleet>) {
    let present = |role: fn(&Member) -> bool| {
        let hosts = view.present.values().filter(move |host| role(&host.member));
        hosts.map(|host| &host.member.name)
    };
    let is_control_plane =
        |leg: &Arc<Leg>| leg.wave.work.part().is_some_and(|part| part != Part::Node);
    let end = route.legs.iter().rposition(is_control_plane);
    let (of_control_plane, of_nodes) = route.legs.split_at(end.map_or(0, |last| last + 1));

    b.then(
        "addon-trial",
        with(fleet, |stage, fleet| async move {
            Box::pin(fleet.check(&stage, Start::WithApi, true)).await?;
            Box::pin(fleet.check(&stage, Start::WithNodes, true)).await
        }),
    );
    together(b, "stage", present(|_| true), with(route, moves::stage));
    b.then("snapshot", with(route, moves::snapshot));
    together(
        b,
        "certificates",
        present(|host| host.etcd.is_some()),
        with(route, moves::renew_etcd),
    );
    for leg in of_control_plane {
        wave(b, leg, route);
    }
    together(b, "record", present(Member::is_keeper), moves::record);
    for leg in of_nodes {
        wave(b, leg, route);
        // By now every control plane has the target's kubeadm.
        if leg.wave.work == upgrade::Work::Addons {
            b.then("kubeadm", control_plane::publish);
            b.then("tokens", with(&Default::default(), join::delete_tokens));
        }
    }
    b.then("members", etcd_quorum::members);
    let running = b.then("verify", with(route, verify::running));

    let early = fleet.add_early(b, running, running);
    let networked = b.barrier("networked", [&early[..], &[running]].concat());
    let is_tried = |host: &Machine| {
        host.is_node()
            && route
                .host(host.name.as_str())
                .is_some_and(|host| host.selected)
    };
    let verify = b.on_hosts(
        "verify",
        On::those(&is_tried),
        Verifier::work(Occasion::Upgrade),
        [networked],
    );
    let verified = b.barrier("verified", [networked, verify.ended()]);
    fleet.add_late(b, verified);
}

fn wave(b: &mut Builder, leg: &Arc<Leg>, route: &Arc<Route>) {
    let (name, hosts) = (leg.name(), &leg.wave.hosts);
    let Some(part) = leg.wave.work.part() else {
        b.then(&name, with(leg, moves::addons));
        return;
    };
    let state = (part, leg.clone(), route.clone());
    let work = with(&state, |site, (part, leg, route)| {
        moves::part(site, part, leg, route)
    });
    if leg.wave.work != upgrade::Work::Workers {
        return hosts
            .iter()
            .for_each(|host| together(b, &name, [host], work.clone()));
    }
    // Those that a killed run took out of service hold the window already.
    let (under_way, waiting): (Vec<_>, Vec<_>) = hosts.iter().partition(|host| {
        let at = route.host(host).and_then(|host| host.part(part));
        at.is_some_and(|at| at.moving_to.is_some())
    });
    together(b, &name, under_way, work.clone());
    together(b, &name, waiting, work);
}

fn together<'a>(
    b: &mut Builder,
    name: &str,
    hosts: impl IntoIterator<Item = &'a String>,
    work: impl Work<Site>,
) {
    let hosts = BTreeSet::from_iter(hosts.into_iter().map(String::as_str));
    b.then_on(
        name,
        On::those(&|host| hosts.contains(host.name.as_str())),
        work,
    );
}
