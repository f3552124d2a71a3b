//! One pass over the hosts that brings their certificates in line, and changes nothing else.

use std::sync::Arc;

use crate::base::event::{Failure, Outcome};
use crate::steps::builder::{Builder, On, apply_only};
use crate::steps::run::Run;
use crate::steps::state::ClusterState;
use crate::steps::verify::{Trigger, Verifier};
use crate::steps::{
    checks, control_plane, etcd_quorum, host, published_cas, renewal, renewal_timer, services,
};

/// Which of the two gets its certificates first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum First {
    /// A kubelet whose certificate has expired starts no control plane.
    Kubelets,
    /// A kubelet that starts fetches its pods' tokens anew, and so from the new signer.
    ControlPlanes,
}

/// Adds the surveys, and preflight, in which `amend` may change the state or refuse.
pub(crate) fn add_preflight(
    b: &mut Builder,
    amend: impl FnOnce(&Run, &mut ClusterState) -> Result<(), Failure> + Send + 'static,
) {
    let survey = checks::add_surveys(b, On::ALL);
    let check = |run: Arc<Run>, step| async move {
        let mut state = renewal::look(&run, &step)?;
        amend(&run, &mut state)?;
        run.state.get_or_init(|| Arc::new(state));
        step.task("check every host", Outcome::Ok);
        Ok(())
    };
    b.last = b.before_preflight("preflight", check, [survey.ended()]);
}

/// Adds the pass as the next part of a sequence.
#[rustfmt::skip]
pub(crate) fn add(b: &mut Builder, first: First) {
    let start    = b.last;
    // A renewed kubelet client needs its binding. With expired certificates, that can come only later.
    let binding  = b.on_cluster("binding", control_plane::access, [start]);
    let keys     = b.on_hosts("keys", On::ALL, renewal::share_keys, [start]);
    let etcd     = b.on_hosts("etcd", On::ETCD, renewal::etcd_member, [keys]);
    let quorum   = b.on_cluster("quorum", etcd_quorum::quorum, [start, etcd.ended()]);
    let kubelet  = b.on_hosts("kubelet", On::NODES, host::kubelet, [keys]);
    let pods     = b.on_hosts("control-plane", On::CONTROL_PLANES, renewal::control_plane, [keys, quorum, binding.ended()]);
    let api      = b.on_cluster("api", published_cas::cas, [quorum, pods.ended()]);
    let access   = b.on_cluster("access", control_plane::access, [api]);
    let node     = b.on_hosts("node", On::NODES, apply_only(renewal::node_reports), [api, kubelet]);
    let rollouts = b.on_cluster("rollouts", apply_only(services::rollouts), [api, node.ended()]);
    let verify   = b.on_hosts("verify", On::NODES, Verifier::work(Trigger::Upkeep), [node, rollouts]);
    let timer    = b.on_hosts("renewal", On::ALL, renewal_timer::forget_failure, [keys, etcd, pods, verify]);
    b.last = b.barrier("renewed", [rollouts, timer, access]);
    match first {
        First::Kubelets => b.order(pods, &[kubelet]),
        First::ControlPlanes => b.order(kubelet, &[api]),
    }
}
