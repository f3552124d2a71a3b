//! `apply` and `plan`: make the cluster match the file.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::addons::catalogue;
use crate::base::event::Failure;
use crate::base::graph::{Graph, StepId};
use crate::base::problem::Problems;
use crate::config::{Machine, Plugin, addresses};
use crate::steps::addons::Fleet;
use crate::steps::host_step::{HostStep, Steps};
use crate::steps::no_change::Glance;
use crate::steps::project::Project;
use crate::steps::run::{Options, Reach, Run, Site};
use crate::steps::verify::{Occasion, Verifier, versions};
use crate::steps::{
    access, checks, control_plane, encryption, etcd, etcd_quorum, host, join, kube_vip,
    membership_change, prepare, proxy, removal, renewal_timer, runtime, services, supply, tools,
    user_roles,
};

/// Adds steps for one machine.
struct Lane<'a> {
    run: &'a Arc<Run>,
    glance: &'a Arc<Glance>,
    graph: &'a mut Graph,
    machine: &'a Machine,
    steps: Steps,
}

impl Lane<'_> {
    fn add<F>(
        &mut self,
        kind: HostStep,
        reach: Reach,
        needs: &[StepId],
        work: fn(Site) -> F,
    ) -> StepId
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let step = (self.glance).on_host(self.graph, self.machine, kind.name(), reach, work);
        self.place(kind, step, needs)
    }

    /// A step that has work to do even when nothing differs.
    fn add_always<F>(&mut self, kind: HostStep, needs: &[StepId], work: fn(Site) -> F) -> StepId
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let step = (self.run).on_host(self.graph, self.machine, kind.name(), Reach::Selected, work);
        self.place(kind, step, needs)
    }

    fn place(&mut self, kind: HostStep, step: StepId, needs: &[StepId]) -> StepId {
        for earlier in needs {
            self.graph.needs(step, *earlier);
        }
        self.steps.insert(kind, step);
        step
    }
}

/// The steps that another command puts its own between.
pub struct Added {
    pub api: StepId,
    pub addons: StepId,
    /// Those that make or change a Node.
    pub nodes: Vec<StepId>,
}

pub fn graph(project: &Arc<Project>, options: Options) -> Result<Graph, Problems> {
    let mut graph = Graph::new();
    let run = Run::new(project, options, &mut graph)?;
    build(&mut graph, &run, true)?;
    Ok(graph)
}

/// For a command that mends the cluster, which no download may keep from the hosts.
pub fn add_to(graph: &mut Graph, run: &Arc<Run>) -> Result<Added, Problems> {
    build(graph, run, false)
}

fn build(graph: &mut Graph, run: &Arc<Run>, fetches_first: bool) -> Result<Added, Problems> {
    use HostStep::*;
    use Reach::{EtcdClients, Everyone, Selected};
    let cluster = &run.project.cluster;
    let mut problems = Problems::default();
    let fleet = problems.take(Fleet::new(cluster, false));

    let checking = run.clone();
    let checked = graph.add(None, "preflight", |step| checks::preflight(checking, step));
    let preflight = match run.request.as_ref().map(|request| request.verb) {
        // Nothing may be recorded or restarted until the leavers have gone.
        Some(membership_change::Verb::Remove | membership_change::Verb::Replace) => {
            let departed = run.on_cluster(graph, "remove", removal::departures);
            graph.needs(departed, checked);
            departed
        }
        _ => match &fleet {
            Some(fleet) if fetches_first => fleet.add_sources(graph, run, checked),
            _ => checked,
        },
    };
    let glance = &Glance::new(run);
    // A user's role may change what a later step finds, and need not report it.
    let preflight = match fetches_first && run.request.is_none() && cluster.roles.is_empty() {
        true => {
            let compared = glance.add_comparison(graph);
            graph.needs(compared, preflight);
            compared
        }
        false => preflight,
    };
    let recorded = graph.settle("recorded", []);
    let quorum = glance.on_cluster(graph, "quorum", etcd_quorum::quorum);
    let api = glance.on_cluster(graph, "api", control_plane::api);
    let publish = glance.on_cluster(graph, "kubeadm", control_plane::publish);
    let addons = glance.on_cluster(graph, "addons", services::addons);
    let rollouts = run.on_cluster(graph, "rollouts", services::rollouts);
    let tokens = run.on_cluster(graph, "tokens", join::delete_tokens);
    for (step, earlier) in [
        (quorum, preflight),
        (api, quorum),
        (publish, api),
        (addons, api),
        (rollouts, addons),
        (tokens, preflight),
    ] {
        graph.needs(step, earlier);
    }
    let address = cluster.kubernetes.api.vip.map(|_| {
        let address = run.on_cluster(graph, "api-address", kube_vip::address);
        graph.needs(address, api);
        graph.needs(publish, address);
        graph.needs(addons, address);
        address
    });
    graph.follows(tokens, publish);
    graph.finally(tokens);
    let registered = graph.settle("registered", []);
    graph.follows(rollouts, registered);
    let proven = graph.join("proven", [rollouts]);

    let verifier = Verifier::new(Occasion::Apply);
    let mut lanes = BTreeMap::new();
    for machine in &cluster.machines {
        let survey = checks::add_survey(graph, run, machine);
        graph.follows(checked, survey);

        let mut lane = Lane {
            run,
            glance,
            graph,
            machine,
            steps: [(Survey, survey)].into(),
        };
        let is_keeper = machine.control_plane || machine.etcd;
        let record = lane.add(Record, Everyone, &[survey, preflight], host::record);
        let open = lane.add(Access, Everyone, &[record], access::converge);
        if is_keeper {
            lane.graph.follows(recorded, record);
            lane.graph.follows(recorded, open);
        }
        let prepared = lane.add(Prepare, Selected, &[open, recorded], prepare::system);
        let files = lane.add(
            Files,
            Selected,
            &[record, recorded, prepared],
            supply::files,
        );
        let mut to_renew = vec![files];
        if machine.etcd {
            let member = lane.add(Etcd, Selected, &[files], etcd::member);
            lane.graph.follows(quorum, member);
            lane.add(Backups, Selected, &[member], crate::steps::etcd::schedule);
            to_renew.push(member);
            if !machine.is_node() {
                lane.add_always(Versions, &[member], versions::of_etcd_host);
            }
        }
        if machine.is_node() {
            let runtime = lane.add(Runtime, Selected, &[files], runtime::converge);
            let images = lane.add(Images, Selected, &[runtime], supply::images);
            let network = lane.add(Network, Everyone, &[prepared], host::pod_network);
            let kubelet = lane.add(Kubelet, Selected, &[images, network], host::kubelet);
            let balancer = addresses::balances_locally(cluster)
                .then(|| lane.add(Balancer, Everyone, &[kubelet], host::balancer));
            let joined = if machine.control_plane {
                let pods = lane.add(
                    ControlPlane,
                    EtcdClients,
                    &[kubelet, quorum],
                    control_plane::static_pods,
                );
                lane.graph.follows(api, pods);
                let holder = lane.add(KubeVip, Selected, &[pods, api], kube_vip::pod);
                if let Some(address) = address {
                    lane.graph.follows(address, holder);
                }
                lane.add(Tools, Selected, &[pods], tools::converge);
                to_renew.push(pods);
                pods
            } else {
                let needs = [&[kubelet, publish], balancer.as_slice()].concat();
                let joined = lane.add(Join, Selected, &needs, join::worker);
                lane.graph.follows(tokens, joined);
                joined
            };
            let needs = [&[api, joined], balancer.as_slice()].concat();
            let node = lane.add(Node, Selected, &needs, join::node);
            lane.graph.follows(registered, node);
            let proxy = lane.add(Proxy, Selected, &[node, rollouts], proxy::settle);
            let verified = verifier.add(lane.graph, run, machine);
            lane.place(Verify, verified, &[proxy]);
            lane.graph.follows(proven, verified);
            lane.add_always(DnsCache, &[verified], host::clear_dns_cache);
        }
        if is_keeper {
            lane.add(Renewal, Everyone, &to_renew, renewal_timer::schedule);
        }
        lanes.insert(machine.inventory_name.as_str(), lane.steps);
    }
    if let Some(fleet) = fleet {
        let early = fleet.add_early(graph, run, addons, registered);
        for ready in &early {
            graph.needs(rollouts, *ready);
        }
        let last = if cluster.network.plugin == Plugin::None {
            // Any of them may be the pod network, so the proof comes after all.
            let open = graph.join("open", early.into_iter().chain([addons, registered]));
            let applied = fleet.add_late(graph, run, open);
            graph.follows(rollouts, applied);
            applied
        } else {
            fleet.add_late(graph, run, proven)
        };
        for cleared in lanes.values().filter_map(|steps| steps.get(&DnsCache)) {
            graph.needs(*cleared, last);
        }
        // Turning the tool `helm` off deletes the program that charts run.
        for tools in lanes.values().filter_map(|steps| steps.get(&Tools)) {
            graph.follows(*tools, last);
        }
    }
    encryption::add_to(graph, run, tokens, &lanes);
    let nodes = lanes
        .values()
        .flat_map(|steps| [Join, Node].map(|kind| steps.get(&kind).copied()));
    let added = Added {
        api,
        addons,
        nodes: nodes.flatten().collect(),
    };
    if run.removes() {
        let confirmed = run.on_cluster(graph, "confirm", removal::confirm);
        graph.needs(confirmed, api);
        return problems.or(added);
    }
    let earlier = graph.ids().count();
    problems.take(user_roles::add_to(graph, run, preflight, &lanes));
    // A role may have stopped a member since `quorum`.
    let roles = Vec::from_iter(graph.ids().skip(earlier).map(|(id, _)| id));
    if !roles.is_empty() {
        let members = run.on_cluster(graph, "members", etcd_quorum::members);
        graph.needs(members, quorum);
        roles
            .into_iter()
            .for_each(|role| graph.follows(members, role));
    }
    problems.or(added)
}
