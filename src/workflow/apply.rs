//! `apply` and `plan`: make the cluster match the file.

use std::collections::BTreeMap;
use std::sync::Arc;

pub use super::Options;
use super::addons::Fleet;
use super::glance::Glance;
use super::run::{Reach, Run, Site};
use super::steps::verify::{Occasion, Verifier, versions};
use super::steps::{
    access, checks, control_plane, encryption, etcd, etcd_quorum, host, join, kube_vip, prepare,
    proxy, runtime, services, supply, tools,
};
use super::{Project, certs, node, user_roles};
use crate::addon::catalogue;
use crate::event::Failure;
use crate::graph::{Graph, StepId};
use crate::network;
use crate::problem::Problems;
use crate::spec::{Machine, Plugin};

/// The steps of a host that a user's role can be put before or after, in their order.
pub(super) const HOST_STEPS: [&str; 12] = [
    "prepare",
    "files",
    "etcd",
    "runtime",
    "images",
    "network",
    "kubelet",
    "balancer",
    "control-plane",
    "join",
    "node",
    "verify",
];

/// One host's steps, by name.
pub(super) type Steps = BTreeMap<&'static str, StepId>;

/// Adds steps for one machine. A step waits for those of the named ones that the machine has.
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
        name: &'static str,
        reach: Reach,
        needs: &[&str],
        work: fn(Site) -> F,
    ) -> StepId
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let step = (self.glance).on_host(self.graph, self.machine, name, reach, work);
        self.place(name, step, needs)
    }

    /// A step that has work to do even when nothing differs.
    fn add_always<F>(&mut self, name: &'static str, needs: &[&str], work: fn(Site) -> F) -> StepId
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let step = (self.run).on_host(self.graph, self.machine, name, Reach::Selected, work);
        self.place(name, step, needs)
    }

    fn place(&mut self, name: &'static str, step: StepId, needs: &[&str]) -> StepId {
        for earlier in needs.iter().filter_map(|earlier| self.steps.get(earlier)) {
            self.graph.needs(step, *earlier);
        }
        self.steps.insert(name, step);
        step
    }
}

pub fn graph(project: &Arc<Project>, options: Options) -> Result<Graph, Problems> {
    let mut graph = Graph::new();
    let run = Run::new(project, options, &mut graph)?;
    build(&mut graph, &run, true)?;
    Ok(graph)
}

/// For a command that mends the cluster, which no download may keep from the hosts.
pub(super) fn add_to(graph: &mut Graph, run: &Arc<Run>) -> Result<(), Problems> {
    build(graph, run, false)
}

fn build(graph: &mut Graph, run: &Arc<Run>, fetches_first: bool) -> Result<(), Problems> {
    use Reach::{EtcdClients, Everyone, Selected};
    let cluster = &run.project.cluster;
    let mut problems = Problems::default();
    let fleet = problems.take(Fleet::new(cluster, false));

    let checking = run.clone();
    let checked = graph.add(None, "preflight", |step| checks::preflight(checking, step));
    let preflight = match run.request.as_ref().map(|request| request.verb) {
        // Nothing may be recorded or restarted until the leavers have gone.
        Some(node::Verb::Remove | node::Verb::Replace) => {
            let departed = run.on_cluster(graph, "remove", node::departures);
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
    let address = catalogue::kube_vip::address(cluster).map(|_| {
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

        let shared = [
            ("survey", survey),
            ("preflight", preflight),
            ("recorded", recorded),
            ("quorum", quorum),
            ("api", api),
            ("kubeadm", publish),
            ("rollouts", rollouts),
        ];
        let mut lane = Lane {
            run,
            glance,
            graph,
            machine,
            steps: shared.into(),
        };
        let record = lane.add("record", Everyone, &["survey", "preflight"], host::record);
        let open = lane.add("access", Everyone, &["record"], access::converge);
        if machine.control_plane || machine.etcd {
            lane.graph.follows(recorded, record);
            lane.graph.follows(recorded, open);
        }
        lane.add(
            "prepare",
            Selected,
            &["access", "recorded"],
            prepare::system,
        );
        lane.add(
            "files",
            Selected,
            &["record", "recorded", "prepare"],
            supply::files,
        );
        if machine.etcd {
            let member = lane.add("etcd", Selected, &["files"], etcd::member);
            lane.graph.follows(quorum, member);
            lane.add("backups", Selected, &["etcd"], super::backup::schedule);
        }
        if machine.is_node() {
            lane.add("runtime", Selected, &["files"], runtime::converge);
            lane.add("images", Selected, &["runtime"], supply::images);
            lane.add("network", Everyone, &["prepare"], host::pod_network);
            lane.add("kubelet", Selected, &["images", "network"], host::kubelet);
            if network::balances_locally(cluster) {
                lane.add("balancer", Everyone, &["kubelet"], host::balancer);
            }
            if machine.control_plane {
                let pods = lane.add(
                    "control-plane",
                    EtcdClients,
                    &["kubelet", "quorum"],
                    control_plane::static_pods,
                );
                lane.graph.follows(api, pods);
                let holder = lane.add(
                    "kube-vip",
                    Selected,
                    &["control-plane", "api"],
                    kube_vip::pod,
                );
                if let Some(address) = address {
                    lane.graph.follows(address, holder);
                }
                lane.add("tools", Selected, &["control-plane"], tools::converge);
            } else {
                let joined = lane.add(
                    "join",
                    Selected,
                    &["kubelet", "balancer", "kubeadm"],
                    join::worker,
                );
                lane.graph.follows(tokens, joined);
            }
            let node = lane.add(
                "node",
                Selected,
                &["api", "balancer", "control-plane", "join"],
                join::node,
            );
            lane.graph.follows(registered, node);
            lane.add("proxy", Selected, &["node", "rollouts"], proxy::settle);
            let verified = verifier.add(lane.graph, run, machine);
            lane.place("verify", verified, &["proxy"]);
            lane.graph.follows(proven, verified);
            lane.add_always("dns-cache", &["verify"], host::clear_dns_cache);
        } else {
            lane.add_always("versions", &["etcd"], versions::of_etcd_host);
        }
        if machine.control_plane || machine.etcd {
            let needs = ["files", "etcd", "control-plane"];
            lane.add("renewal", Everyone, &needs, certs::timer::schedule);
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
        for cleared in lanes.values().filter_map(|steps| steps.get("dns-cache")) {
            graph.needs(*cleared, last);
        }
        // Turning the tool `helm` off deletes the program that charts run.
        for tools in lanes.values().filter_map(|steps| steps.get("tools")) {
            graph.follows(*tools, last);
        }
    }
    encryption::add_to(graph, run, tokens, &lanes);
    if run.removes() {
        let confirmed = run.on_cluster(graph, "confirm", node::confirm);
        graph.needs(confirmed, api);
        return problems.or(());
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
    problems.or(())
}
