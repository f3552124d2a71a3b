//! `apply` and `plan`: make the cluster match the file.

use std::sync::Arc;

use crate::base::graph::Graph;
use crate::base::problem::Problems;
use crate::cluster::drain;
use crate::config::{Plugin, addresses};
use crate::steps::addons::Addons;
use crate::steps::builder::{Builder, On, Steps, apply_only, with};
use crate::steps::membership_change::Verb;
use crate::steps::no_change::NoChangeCheck;
use crate::steps::project::Project;
use crate::steps::run::{Command, Options, Run};
use crate::steps::user_roles::{self, Anchors, UserRoles};
use crate::steps::verify::{Trigger, Verifier, versions};
use crate::steps::{
    access, backup_timer, checks, cloud, control_plane, data_dir, demotion, encryption, endpoint,
    etcd, etcd_quorum, host, join, kube_vip, network_policy, pod_network, prepare, proxy, removal,
    renewal_timer, runtime, services, supply, tools,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Apply,
    /// As a part of a command that repairs the cluster, which a failed download must not block.
    Repair,
}

/// The steps that another command puts its own between.
pub(crate) struct Added {
    pub api: Steps,
    pub addons: Steps,
    /// Those that make or change a Node.
    pub nodes: [Steps; 2],
}

pub(crate) fn graph(
    project: &Arc<Project>,
    options: Options,
    drain: drain::Policy,
) -> Result<Graph, Problems> {
    let mut steps = Builder::new(Run {
        command: Command::Apply,
        drain,
        ..Run::new(project, options)?
    });
    add_to(&mut steps, Purpose::Apply)?;
    Ok(steps.graph)
}

pub(crate) fn add_to(steps: &mut Builder, purpose: Purpose) -> Result<Added, Problems> {
    let (cluster, mut problems) = (&steps.run.project.cluster, Problems::default());
    let addons = problems.take(Addons::new(cluster));
    problems.take(user_roles::check_anchors(&cluster.roles));
    problems.take(cluster.check_credentials());
    match addons {
        Some(addons) if problems.is_empty() => Ok(list(steps, purpose, &addons)),
        _ => Err(problems),
    }
}

/// The steps that come through `check` are first planned all at once, and end there if nothing differs.
#[rustfmt::skip]
fn list(b: &mut Builder, purpose: Purpose, addons: &Arc<Addons>) -> Added {
    let run = b.run.clone();
    let (cluster, check) = (&run.project.cluster, NoChangeCheck::new(&run));
    let (roles, token) = (UserRoles::new(&run.project), join::SharedToken::default());
    let balanced = On::NODES.when(addresses::balances_locally(cluster));

    let survey = checks::add_surveys(b, On::ALL);
    let rehearsed = roles.clone();
    let mut start = b.before_preflight("preflight", |run, step| checks::preflight(run, step, rehearsed), [survey.ended()]);
    if purpose == Purpose::Apply {
        start = addons.add_sources(b, start);
    }
    // A user's role may change what a later step finds, and need not report it.
    if purpose == Purpose::Apply && cluster.roles.is_empty() {
        start = check.add_comparison(b, start);
    }
    start = check.on_cluster(b, "data-dirs", data_dir::check, [start]);
    start = check.on_cluster(b, "policy-check", network_policy::check, [start]);
    if purpose == Purpose::Apply {
        start = b.on_cluster("endpoint-trial", endpoint::try_new, [start]);
        start = b.on_cluster("demote", demotion::all, [start]);
    }
    if run.request.as_ref().is_some_and(|request| request.verb == Verb::Replace) {
        // Nothing may be recorded or restarted until the leavers have gone.
        start = b.on_cluster("remove", removal::departures, [start]);
    }

    // The hosts.
    let record   = check.on_hosts(b, "record",   On::ALL.and_members(),   host::record,                       [survey, start]);
    let access   = check.on_hosts(b, "access",   On::ALL.and_members(),   access::converge,                   [record]);
    let recorded = [record, access].map(|steps| b.only(steps, On::CONTROL_PLANES_AND_ETCD).ended());
    let recorded = b.barrier("recorded", recorded);
    let prepare  = check.on_hosts(b, "prepare",  On::ALL,                 prepare::system,                    [access, recorded]);
    let files    = check.on_hosts(b, "files",    On::ALL,                 supply::files,                      [record, recorded, prepare]);
    let etcd     = check.on_hosts(b, "etcd",     On::ETCD,                etcd::member,                       [files]);
    let _        = b.on_hosts(       "versions", On::ONLY_ETCD,           apply_only(versions::of_etcd_host), [etcd]);
    let runtime  = check.on_hosts(b, "runtime",  On::NODES,               runtime::converge,                  [files]);
    let images   = check.on_hosts(b, "images",   On::NODES,               supply::images,                     [runtime]);
    let network  = check.on_hosts(b, "network",  On::NODES.and_members(), pod_network::converge,              [prepare]);
    let kubelet  = check.on_hosts(b, "kubelet",  On::NODES,               host::kubelet,                      [images, network]);
    let balancer = check.on_hosts(b, "balancer", balanced.and_members(),  host::balancer,                     [kubelet]);

    // The control plane.
    let quorum   = check.on_cluster(b, "quorum", etcd_quorum::quorum, [start, etcd.ended()]);
    // A restarting API server holds the pool until another serves, whose kubelet may need that pool first.
    let kubelets = b.only(kubelet, On::CONTROL_PLANES).ended();
    let kubelets = b.barrier("kubelets", [kubelets]);
    let pods     = check.on_hosts(b, "control-plane", On::CONTROL_PLANES.and_etcd_clients(), control_plane::static_pods, [kubelet, kubelets, quorum]);
    let api      = check.on_cluster(b, "api", control_plane::api, [quorum, pods.ended()]);
    let kube_vip = check.on_hosts(b, "kube-vip", On::CONTROL_PLANES, kube_vip::pod,                           [pods, api]);
    let address  = cluster.kubernetes.api.vip.map(|_| b.on_cluster("api-address", apply_only(kube_vip::address), [api, kube_vip.ended()]));
    let kubeadm  = check.on_cluster(b, "kubeadm", control_plane::publish, [api, address.unwrap_or_default()]);
    let services = check.on_cluster(b, "addons", services::addons, [api, address.unwrap_or_default()]);
    let served   = b.on_cluster("endpoint-check", apply_only(endpoint::await_served), [api, address.unwrap_or_default()]);
    b.order(kubeadm, &[served]);
    b.order(services, &[served]);
    let handling = network_policy::Settled::default();
    let policy   = check.on_cluster(b, "network-policy", with(&handling, network_policy::converge), [api, images.ended()]);
    let classes  = (!cluster.runtime_settings.handlers.is_empty()).then(|| check.on_cluster(b, "runtime-classes", runtime::classes, [api, runtime.ended()]).ended());
    let built_in = b.barrier("built-in", [services, policy.ended(), classes.unwrap_or_default()]);
    let _        = check.on_hosts(b, "renewal", On::CONTROL_PLANES_AND_ETCD.and_members(), renewal_timer::schedule, [files, etcd, pods]);
    let _        = check.on_hosts(b, "backups", On::CONTROL_PLANES_AND_ETCD.and_etcd_clients(), backup_timer::schedule, [files, etcd]);

    // The nodes.
    let join       = check.on_hosts(b, "join", On::WORKERS, with(&token, join::worker), [kubelet, balancer, kubeadm]);
    let tokens     = b.on_cluster("tokens", with(&token, join::delete_tokens), [start, kubeadm.ended(), join.ended()]);
    b.finally(tokens);
    let node       = check.on_hosts(b, "node", On::NODES, join::node, [api, pods, join, balancer]);
    let registered = b.barrier("registered", [node.ended()]);
    let early      = addons.add_early(b, built_in, registered);
    let _          = b.on_hosts("enforcer", On::NODES, with(&handling, network_policy::on_node), [node, policy]);
    let rollouts   = b.on_cluster("rollouts", apply_only(services::rollouts), [&early[..], &[built_in, registered.ended()]].concat());
    let proxy      = check.on_hosts(b, "proxy", On::NODES, proxy::settle, [node, rollouts]);

    // A new address of the API.
    let arrived = endpoint::Moved::default();
    let moved = b.on_hosts("endpoint", On::NODES, with(&arrived, endpoint::kubelet), [node, served]);
    b.order(proxy, &[moved]);
    b.on_cluster("endpoint-record", apply_only(with(&arrived, endpoint::finish)), [moved.ended(), rollouts, kubeadm]);
    let unbalanced = On::NODES.when(!addresses::balances_locally(cluster));
    b.on_hosts("balancer-removal", unbalanced, endpoint::remove_balancer, [moved, rollouts]);

    // The other addons. Any of them may break the pods' network, or be it, so the proof comes last.
    let late = if cluster.network.plugin == Plugin::None {
        let open = b.barrier("open", [&early[..], &[services, registered]].concat());
        let late = addons.add_late(b, open);
        b.order(rollouts, &[late.ended()]);
        late
    } else {
        let settled = b.barrier("settled", [rollouts, proxy.ended()]);
        addons.add_late(b, settled)
    };
    let cache  = b.on_hosts("dns-cache", On::NODES, host::clear_dns_cache, [proxy, late]);
    let verify = b.on_hosts("verify", On::NODES, Verifier::work(Trigger::Apply), [proxy, late.ended(), cache.ended()]);
    if cluster.kubernetes.has_external_cloud {
        b.on_cluster("cloud", apply_only(cloud::report), [api, late.ended()]);
    }
    // Turning the tool `helm` off deletes the binary that charts run.
    check.on_hosts(b, "tools", On::CONTROL_PLANES, tools::converge, [pods, late.ended()]);

    // The encryption of Secrets, after all else that needs the API. No joining host needs it.
    if run.request.is_none() {
        let ready    = b.on_cluster("encryption-ready", encryption::withdraw_record, [pods, tokens.ended(), verify.ended()]);
        let switched = b.on_hosts("encryption", On::CONTROL_PLANES, control_plane::switch_encryption, [ready]);
        let _        = b.on_cluster("secrets", encryption::rewrite, [ready, switched]);
    }

    let anchors = Anchors { prepare, files, etcd, runtime, images, network, kubelet, balancer, control_plane: pods, join, node, verify };
    let ((), played) = b.group(|b| roles.add_to(b, &[start, survey, access], &anchors));
    // A role may have stopped a member since `quorum`.
    if !b.ids(played).is_empty() {
        b.on_cluster("members", apply_only(etcd_quorum::members), [quorum, played.ended()]);
    }
    Added { api, addons: services, nodes: [join, node] }
}
