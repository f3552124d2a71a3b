//! `certs rotate-ca`: for each stage, look at the hosts, record the stage, and see it through.
//!
//! A run first repeats the stage that it finds recorded. So no stage is recorded before one and
//! the same run has seen every host through the stage before it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::pass::{self, First};
use crate::base::event::Failure;
use crate::base::graph::Graph;
use crate::cluster::pki::{Leaf, Leaves, Part, Rotation, Stage};
use crate::steps::backup::automatic::Automatic;
use crate::steps::builder::{Builder, On, with};
use crate::steps::ca_readers::{self, Gate};
use crate::steps::context::{ClusterContext, HostContext};
use crate::steps::project::Project;
use crate::steps::run::{Options, Run};
use crate::steps::state::{ClusterState, Member};
use crate::steps::{encryption, published_cas};

#[derive(Clone, Debug, Default)]
pub(crate) struct Request {
    /// `None` means the rotation that is under way, or else the three CAs and every exposed key.
    pub parts: Option<BTreeSet<Part>>,
    /// Stop while the old keys are still trusted.
    pub keep_old: bool,
    pub backup: Option<Automatic>,
    /// Roll the workloads whose pods know only the old Kubernetes CA.
    pub restart_workloads: bool,
    /// Drop that CA in spite of such pods.
    pub drop_old: bool,
}

fn listed(parts: &BTreeSet<Part>) -> String {
    Vec::from_iter(parts.iter().map(|part| part.name())).join(", ")
}

/// Puts the stage to work on into `state`: `next`, the recorded one, or the first of a new rotation.
fn choose_stage(
    run: &Run,
    state: &mut ClusterState,
    request: &Request,
    next: Option<Stage>,
) -> Result<(), Failure> {
    let members = (state.membership.members.iter()).map(|member| member.name.as_str());
    let absent = Vec::from_iter(members.filter(|name| !state.present.contains_key(*name)));
    if !absent.is_empty() {
        let failure = failure!(
            "a rotation needs every member, and lacks {}",
            absent.join(", ")
        );
        return Err(failure.with_help("bring them back, or remove them"));
    }
    let (trust, recorded) = (&state.trust, &state.trust.rotation);
    let is_behind = |host: &Arc<Member>| {
        Rotation::newest([&host.survey.host_files]).is_ok_and(|found| found.stage() != Stage::Done)
    };
    let rotation = match (next, &request.parts) {
        (Some(stage), _) => recorded.at(stage),
        // A run that was killed while it recorded the end has only that left to do.
        (None, _) if recorded.stage() == Stage::Done && state.control_planes().any(is_behind) => {
            return Ok(());
        }
        (None, parts) if recorded.stage() == Stage::Done => {
            let exposed = trust.exposed(&state.membership).into_keys();
            let parts = (parts.clone()).unwrap_or_else(|| exposed.chain(Part::CAS).collect());
            trust.begin_rotation(&parts, &run.project.cluster.certificates)?
        }
        (None, Some(parts)) if *parts != recorded.parts() => {
            let message = format!("a rotation of {} is under way", listed(&recorded.parts()));
            return Err(Failure::new(message)
                .with_help("finish it first: run `provision certs rotate-ca` and name no keys"));
        }
        (None, _) if request.keep_old && recorded.stage() == Stage::Drop => {
            return Err(Failure::new("the old keys are being dropped already")
                .with_help("finish the rotation: run again without --keep-old"));
        }
        (None, _) => return Ok(()),
    };
    if request.keep_old && rotation.stage() == Stage::Drop {
        return Err(Failure::new("a CA that has expired cannot be kept")
            .with_help("run again without --keep-old"));
    }
    state.follow(rotation)
}

pub(crate) fn graph(project: &Arc<Project>, request: Request, options: Options) -> Graph {
    look(project, request, options, None)
}

fn look(project: &Arc<Project>, request: Request, options: Options, next: Option<Stage>) -> Graph {
    let (mut b, asked) = (Builder::new(Run::on_all(project, options)), request.clone());
    pass::add_preflight(&mut b, move |run, state| {
        choose_stage(run, state, &asked, next)?;
        let rotation = &state.trust.rotation;
        // A new certificate restarts the kubelet, which then replaces its pods' tokens.
        let new_tokens =
            rotation.stage() == Stage::Reissue && rotation.parts().contains(&Part::ServiceAccount);
        state.only_certificates =
            Some(Leaves::from_iter(new_tokens.then_some(Leaf::KubeletClient)));
        Ok(())
    });
    if let Some(backup) = request.backup.clone().filter(|_| next.is_none()) {
        b.then("backup", move |ctx: ClusterContext| async move {
            backup.demand(&ctx.run, &ctx.step).await
        });
    }
    b.graph.then(move || see_through(b.run, request));
    b.graph
}

async fn record(ctx: HostContext) -> Result<(), Failure> {
    let rotation = &ctx.state.trust.rotation;
    let stage = format!("stage {}", rotation.stage().name());
    let file = rotation.file().map(|file| file.because(Some(stage)));
    ctx.hold_files("record the rotation", file.as_slice()).await
}

fn see_through(run: Arc<Run>, mut request: Request) -> Graph {
    let Some(rotation) = run.state.get().map(|state| &state.trust.rotation) else {
        return Graph::new();
    };
    let (stage, parts) = (rotation.stage(), rotation.parts());
    let mut b = Builder::new(run.clone());
    // No key file changes until every control plane holds the record that explains it.
    b.then_on("record", On::CONTROL_PLANES, record);
    let (next, first) = match stage {
        Stage::Trust => (Stage::Reissue, First::Kubelets),
        Stage::Reissue => (Stage::Drop, First::ControlPlanes),
        Stage::Drop => (Stage::Done, First::Kubelets),
        Stage::Done => return b.graph,
    };
    pass::add(&mut b, first);
    if stage != Stage::Trust && parts.contains(&Part::Kubernetes) {
        b.then("workloads", published_cas::restart_workloads);
    }
    if stage != Stage::Trust && parts.contains(&Part::Secrets) {
        b.then("secrets", encryption::rewrite);
    }
    // The rotation of an expired CA begins with the drop, and has no other stage to restart in.
    let has_gate = stage == Stage::Reissue || (stage == Stage::Drop && request.restart_workloads);
    if has_gate && parts.contains(&Part::Kubernetes) {
        let gate = Gate {
            restarts: request.restart_workloads,
            refuses: stage == Stage::Reissue && !request.keep_old && !request.drop_old,
        };
        b.then("pods", with(&gate, ca_readers::check));
        request.restart_workloads = false;
    }
    let is_last = stage == Stage::Reissue && request.keep_old;
    let task = format!("go on to the stage {}", next.name());
    if !is_last && !b.ends_plan("later", task, "it builds on this stage") {
        let (project, options) = (run.project.clone(), run.options.clone());
        b.graph
            .then(move || look(&project, request, options, Some(next)));
    }
    b.graph
}
