//! One pass over the hosts that brings their certificates in line, and changes nothing else.

use std::sync::Arc;

use crate::base::event::{Failure, Outcome};
use crate::base::graph::{Graph, StepId};
use crate::steps::renewal::{control_plane, etcd_member, look, node_reports, share_keys};
use crate::steps::run::{Reach, Run};
use crate::steps::state::View;
use crate::steps::{checks, etcd_quorum, host, published_cas, renewal_timer, services};

/// Which of the two is seen to before the other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum First {
    /// A kubelet whose certificate has expired starts no control plane.
    Kubelets,
    /// A kubelet that starts fetches its pods' tokens anew, and so from the new signer.
    ControlPlanes,
}

/// Adds the surveys, and the step that makes the view and lets `amend` have its say.
pub fn add_look(
    graph: &mut Graph,
    run: &Arc<Run>,
    amend: impl FnOnce(&Run, &mut View) -> Result<(), Failure> + Send + 'static,
) -> StepId {
    let own = run.clone();
    let checked = graph.add(None, "preflight", |step| async move {
        let mut view = look(&own, &step)?;
        amend(&own, &mut view)?;
        own.view.get_or_init(|| Arc::new(view));
        step.task("check every host", Outcome::Ok);
        Ok(())
    });
    for machine in &run.project.cluster.machines {
        let survey = checks::add_survey(graph, run, machine);
        graph.follows(checked, survey);
    }
    checked
}

/// Adds the work, after `start`. Gives the node that follows all of it.
pub fn add_hosts(graph: &mut Graph, run: &Arc<Run>, start: StepId, first: First) -> StepId {
    let quorum = run.on_cluster(graph, "quorum", etcd_quorum::quorum);
    let api = run.on_cluster(graph, "api", published_cas::authorities);
    let rollouts = run.on_cluster(graph, "rollouts", services::rollouts);
    let end = graph.join("renewed", [rollouts]);
    for (step, earlier) in [(quorum, start), (api, quorum), (rollouts, api)] {
        graph.needs(step, earlier);
    }
    for machine in &run.project.cluster.machines {
        macro_rules! add {
            ($name:literal, $work:expr, $needs:expr) => {{
                let step = run.on_host(graph, machine, $name, Reach::Selected, $work);
                $needs
                    .into_iter()
                    .for_each(|earlier| graph.needs(step, earlier));
                step
            }};
        }
        let keys = add!("keys", share_keys, [start]);
        let mut done = vec![keys];
        if machine.etcd {
            let member = add!("etcd", etcd_member, [keys]);
            graph.follows(quorum, member);
            done.push(member);
        }
        if machine.is_node() {
            let kubelet = add!("kubelet", host::kubelet, [keys]);
            if first == First::ControlPlanes {
                graph.needs(kubelet, api);
            }
            if machine.control_plane {
                let pods = add!("control-plane", control_plane, [keys, quorum]);
                if first == First::Kubelets {
                    graph.needs(pods, kubelet);
                }
                graph.follows(api, pods);
                done.push(pods);
            }
            let node = add!("node", node_reports, [api, kubelet]);
            graph.follows(rollouts, node);
            done.push(add!("verify", services::verify, [node, rollouts]));
        }
        let last = add!("renewal", renewal_timer::forget_failure, done);
        graph.needs(end, last);
    }
    end
}
