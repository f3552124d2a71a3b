//! What the cluster does with NetworkPolicies now, and what this run may make of that.

use serde_json::Value;

use crate::addons::Record;
use crate::artifacts::release::Release;
use crate::artifacts::release::rules::ENFORCER;
use crate::base::event::Failure;
use crate::cluster::network::policy::{self, Decision, Handling, Hindrance, Situation};
use crate::config::addon::NETWORK_POLICY;
use crate::steps::context::ClusterContext;
use crate::steps::variables;

pub(super) const SOME_POLICIES: &str = "/apis/networking.k8s.io/v1/networkpolicies?limit=3";

pub(super) struct Found {
    pub record: Option<Record>,
    pub now: Handling,
    pub hindrance: Option<Hindrance>,
    /// What to say of the stored policies, if there are any and nothing enforces them.
    unenforced: Option<String>,
    decision: Decision,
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
            may_change: ctx.run.may_start_enforcer() && !ctx.run.is_limited(),
        });
        Ok(Self {
            record,
            now,
            hindrance,
            unenforced: policy::unenforced(policies),
            decision,
        })
    }

    /// Whether `wanted` has the nodes start an image that the cluster does not run yet.
    pub(super) fn needs_image(&self, release: &Release, wanted: Option<Handling>) -> bool {
        let is_current = |record: &Record| record.version == variables::version(release, ENFORCER);
        let runs = self.now == Handling::Enforced && self.record.as_ref().is_some_and(is_current);
        wanted == Some(Handling::Enforced) && !runs
    }

    fn objection(&self) -> Option<Failure> {
        match (self.decision, &self.hindrance) {
            (Decision::MustChoose, _) => Some(Failure::new(self.unenforced.clone()?).with_help(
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
            && (run.follows_file() || adds_unprotected_node)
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
            warnings.extend(self.unenforced.clone());
        }
        warnings
    }
}
