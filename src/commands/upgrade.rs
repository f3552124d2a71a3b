//! `upgrade`: move the cluster to the file's release.
//!
//! A first graph looks at the hosts and passes the gates. Its plan then becomes a second graph.

use std::sync::{Arc, OnceLock};

use crate::base::graph::{Graph, StepId};
use crate::base::problem::Problems;
use crate::cluster::upgrade::Work;
use crate::config::addon::Start;
use crate::host::installed::Part;
use crate::steps::addons::Fleet;
use crate::steps::project::Project;
use crate::steps::run::{Options, Reach, Run, Site};
use crate::steps::upgrade::route::{Leg, Route};
use crate::steps::upgrade::{Request, check, moves, verify};
use crate::steps::verify::{Occasion, Verifier};
use crate::steps::{checks, control_plane, etcd_quorum, join, user_roles};

pub fn graph(
    project: &Arc<Project>,
    options: Options,
    request: &Request,
) -> Result<Graph, Problems> {
    project.check_supply()?;
    user_roles::check_anchors(&project.cluster.roles)?;
    let mut graph = Graph::new();
    let mut looking = Run::new(project, options.clone(), &mut graph)?;
    if request.control_plane_only {
        let machines = project.cluster.machines.iter();
        let keepers = machines.filter(|machine| {
            (machine.control_plane || machine.etcd) && looking.selects(&machine.inventory_name)
        });
        let keepers = keepers.map(|machine| machine.inventory_name.clone());
        looking = Run::on_hosts(project, options.clone(), keepers.collect(), &mut graph);
    }
    let route = Arc::new(OnceLock::new());
    let (run, request, found) = (looking.clone(), request.clone(), route.clone());
    let checked = graph.add(None, "preflight", |step| async move {
        let route = Box::pin(check::everything(run, request, step)).await?;
        found.get_or_init(|| Arc::new(route));
        Ok(())
    });
    for machine in &project.cluster.machines {
        let survey = checks::add_survey(&mut graph, &looking, machine);
        graph.needs(checked, survey);
    }
    let (project, fleet) = (project.clone(), Fleet::new(&project.cluster, true)?);
    graph.then(move || {
        let mut graph = Graph::new();
        // The route has applied the limit. Staging and the roster still reach every host.
        let run = Run::on_all(&project, options, &mut graph);
        if let Some((route, view)) = route.get().zip(looking.view.get()) {
            run.view.get_or_init(|| view.clone());
            travel(&mut graph, &run, route, &fleet);
        }
        graph
    });
    Ok(graph)
}

/// Adds steps that each wait for the whole of those before.
struct Sequence<'a> {
    graph: &'a mut Graph,
    run: &'a Arc<Run>,
    last: StepId,
}

impl Sequence<'_> {
    fn on_cluster<F>(
        &mut self,
        name: &str,
        work: impl FnOnce(crate::steps::run::Stage) -> F + Send + 'static,
    ) where
        F: Future<Output = Result<(), crate::base::event::Failure>> + Send + 'static,
    {
        let step = self.run.on_cluster(self.graph, name, work);
        self.graph.needs(step, self.last);
        self.last = step;
    }

    fn together<'n, F>(
        &mut self,
        name: &str,
        hosts: impl IntoIterator<Item = &'n String>,
        work: impl FnOnce(Site) -> F + Clone + Send + 'static,
    ) where
        F: Future<Output = Result<(), crate::base::event::Failure>> + Send + 'static,
    {
        let mut steps = vec![self.last];
        for machine in hosts
            .into_iter()
            .filter_map(|host| self.run.project.machine(host))
        {
            let step = (self.run).on_host(self.graph, machine, name, Reach::Selected, work.clone());
            self.graph.needs(step, self.last);
            steps.push(step);
        }
        self.last = self.graph.join(name, steps);
    }

    fn leg(&mut self, leg: &Arc<Leg>, route: &Arc<Route>) {
        let (name, own, route) = (leg.name(), leg.clone(), route.clone());
        let Some(part) = leg.wave.work.part() else {
            return self.on_cluster(&name, |stage| Box::pin(moves::addons(stage, own)));
        };
        let (under_way, waiting): (Vec<_>, Vec<_>) = leg.wave.hosts.iter().partition(|host| {
            let at = route.host(host).and_then(|host| host.part(part));
            at.is_some_and(|at| at.moving_to.is_some())
        });
        let work = move |site| Box::pin(moves::part(site, part, own, route));
        match leg.wave.work {
            // Those that a killed run took out of service hold the window already.
            Work::Workers => {
                self.together(&name, under_way, work.clone());
                self.together(&name, waiting, work);
            }
            _ => {
                (leg.wave.hosts.iter()).for_each(|host| self.together(&name, [host], work.clone()))
            }
        }
    }
}

fn travel(graph: &mut Graph, run: &Arc<Run>, route: &Arc<Route>, fleet: &Arc<Fleet>) {
    let Some(view) = run.view.get() else { return };
    let last = graph.join("checked", []);
    let mut steps = Sequence { graph, run, last };
    let own = fleet.clone();
    steps.on_cluster("addon-trial", |stage| async move {
        Box::pin(own.check(&stage, Start::WithApi, true)).await?;
        Box::pin(own.check(&stage, Start::WithNodes, true)).await
    });
    let own = route.clone();
    steps.together("stage", view.present.keys(), |site| moves::stage(site, own));
    let own = route.clone();
    steps.on_cluster("snapshot", |stage| moves::snapshot(stage, own));
    let (members, own) = (
        view.etcd_hosts().map(|host| &host.member.name),
        route.clone(),
    );
    steps.together("certificates", members, |site| moves::renew_etcd(site, own));

    let is_control_plane =
        |leg: &Arc<Leg>| leg.wave.work.part().is_some_and(|part| part != Part::Node);
    let end = route.legs.iter().rposition(is_control_plane);
    let (control_plane, nodes) = route.legs.split_at(end.map_or(0, |last| last + 1));
    control_plane.iter().for_each(|leg| steps.leg(leg, route));

    let keepers = view.present.values().filter(|host| host.member.is_keeper());
    steps.together(
        "record",
        keepers.map(|host| &host.member.name),
        moves::record,
    );
    for leg in nodes {
        steps.leg(leg, route);
        // By now every control plane has the target's kubeadm.
        if leg.wave.work == Work::Addons {
            steps.on_cluster("kubeadm", control_plane::publish);
            steps.on_cluster("tokens", join::delete_tokens);
        }
    }
    steps.on_cluster("members", etcd_quorum::members);
    let own = route.clone();
    steps.on_cluster("verify", |stage| verify::running(stage, own));
    let last = steps.last;
    let early = fleet.add_early(graph, run, last, last);
    let networked = graph.join("networked", early.into_iter().chain([last]));
    let verifier = Verifier::new(Occasion::Upgrade);
    let selected = route.observed.hosts.iter().filter(|host| host.selected);
    let nodes = selected.filter_map(|host| run.project.machine(&host.name));
    let verified = graph.join("verified", [networked]);
    for machine in nodes.filter(|machine| machine.is_node()) {
        let verify = verifier.add(graph, run, machine);
        graph.needs(verify, networked);
        graph.follows(verified, verify);
    }
    fleet.add_late(graph, run, verified);
}
