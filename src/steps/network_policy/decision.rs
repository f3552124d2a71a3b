//! What the cluster does with NetworkPolicies now, and what this run may make of that.

use serde_json::Value;

use crate::addons::Record;
use crate::artifacts::release::rules::ENFORCER;
use crate::base::event::Failure;
use crate::cluster::api::text;
use crate::cluster::network::policy::{self, Decision, Handling, Hindrance, Situation};
use crate::config::addon::NETWORK_POLICY;
use crate::steps::context::ClusterContext;
use crate::steps::run::Run;
use crate::steps::variables;

const SOME_POLICIES: &str = "/apis/networking.k8s.io/v1/networkpolicies?limit=3";

pub(super) struct Found {
    pub record: Option<Record>,
    pub now: Handling,
    pub hindrance: Option<Hindrance>,
    /// The names of a few policies. Empty if there are none.
    examples: String,
    decision: Decision,
}

/// Whether the run is `apply` or `upgrade`. A repair neither needs a choice nor acts on one.
pub(crate) fn follows_file(run: &Run) -> bool {
    run.is_apply() || run.is_upgrade()
}

/// A record lists both kinds while a change between them is unfinished.
fn handling(record: Option<&Record>) -> Handling {
    let lists =
        |kind| record.is_some_and(|record| record.objects.iter().any(|entry| entry.id.is(kind)));
    match (lists("DaemonSet"), lists("ValidatingAdmissionPolicy")) {
        (true, _) => Handling::Enforced,
        (false, true) => Handling::Refused,
        (false, false) => Handling::Ignored,
    }
}

/// One that is certain comes before a node that is silent.
fn hindrance(ctx: &ClusterContext) -> Result<Option<Hindrance>, Failure> {
    let (release, membership) = (ctx.release()?, &ctx.state.membership);
    let (mut no_queue, mut silent) = (None, None);
    for name in membership.nodes().map(|node| &node.name) {
        let Some(host) = ctx.state.present.get(name) else {
            if !membership.removed.contains(name) {
                silent.get_or_insert_with(|| Hindrance::Silent(name.clone()));
            }
            continue;
        };
        let arch = variables::arch(host)?;
        if release.image(ENFORCER, arch).is_none() {
            return Ok(Some(Hindrance::NoImage(arch)));
        }
        if !host.survey.facts.enforcer.can_run {
            no_queue.get_or_insert_with(|| Hindrance::NoQueue(name.clone()));
        }
    }
    Ok(no_queue.or(silent))
}

impl Found {
    pub(super) async fn read(ctx: &ClusterContext) -> Result<Self, Failure> {
        let api = &ctx.state.api;
        let (record, policies) =
            futures::join!(Record::read(api, NETWORK_POLICY), api.list(SOME_POLICIES));
        Self::new(ctx, record?, &policies?)
    }

    pub(super) fn new(
        ctx: &ClusterContext,
        record: Option<Record>,
        policies: &[Value],
    ) -> Result<Self, Failure> {
        let (now, hindrance) = (handling(record.as_ref()), hindrance(ctx)?);
        let decision = policy::decide(&Situation {
            asked: ctx.cluster().network.policy,
            now,
            has_policies: !policies.is_empty(),
            hindrance: hindrance.as_ref(),
            may_change: follows_file(&ctx.run) && !ctx.run.is_limited(),
        });
        let names = policies.iter().map(|policy| {
            let namespace = text(policy, "/metadata/namespace");
            format!("{namespace}/{}", text(policy, "/metadata/name"))
        });
        Ok(Self {
            record,
            now,
            hindrance,
            examples: Vec::from_iter(names).join(", "),
            decision,
        })
    }

    fn unenforced(&self) -> String {
        let examples = &self.examples;
        format!("the cluster holds NetworkPolicies that are not enforced, such as {examples}")
    }

    fn objection(&self) -> Option<Failure> {
        match (self.decision, &self.hindrance) {
            (Decision::MustChoose, _) => Some(Failure::new(self.unenforced()).with_help(
                "set `network.policy: enforce` once you have checked that they allow what your workloads need, or `network.policy: ignore`",
            )),
            (Decision::Unprotected, Some(why)) => Some(
                failure!("the cluster enforces NetworkPolicies, but {why}").with_help(why.cure()),
            ),
            _ => None,
        }
    }

    /// What the run is to make of the cluster's handling, if anything.
    pub(super) fn permitted(&self, ctx: &ClusterContext) -> Result<Option<Handling>, Failure> {
        let run = &ctx.run;
        // Its pods would be open to all.
        let adds_unprotected_node =
            self.decision == Decision::Unprotected && run.joiners().next().is_some();
        if let Some(failure) = self.objection()
            && (follows_file(run) || adds_unprotected_node)
        {
            return Err(failure.at(&ctx.cluster().location(NETWORK_POLICY)));
        }
        match self.decision {
            Decision::Converge(wanted) => Ok(Some(wanted)),
            Decision::Weaken(wanted) if run.is_apply() => {
                let what = match (wanted, &self.hindrance) {
                    (Handling::Refused, Some(why)) => {
                        format!("the removal of the enforcer of NetworkPolicies, since {why}")
                    }
                    _ => "that NetworkPolicies are to be ignored".to_owned(),
                };
                run.demand_yes(&what).map(|()| Some(wanted))
            }
            _ => Ok(None),
        }
    }

    /// `wanted` is what [`Self::permitted`] gave.
    pub(super) fn warnings(&self, ctx: &ClusterContext, wanted: Option<Handling>) -> Vec<String> {
        let is_behind = match self.decision {
            Decision::Keep => {
                (self.now == Handling::Ignored) == ctx.cluster().network.wants_enforcer()
            }
            Decision::Weaken(_) => wanted.is_none(),
            _ => false,
        };
        let mut warnings = Vec::from_iter(self.objection().map(|failure| failure.to_string()));
        if is_behind {
            warnings.push(format!(
                "{NETWORK_POLICY} takes effect at the next `provision apply` without --limit"
            ));
        }
        if wanted == Some(Handling::Refused) {
            warnings.extend(self.hindrance.as_ref().map(Hindrance::refusal));
            warnings.extend((!self.examples.is_empty()).then(|| self.unenforced()));
        }
        warnings
    }
}
