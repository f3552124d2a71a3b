//! What becomes of NetworkPolicies where the CNI plugin enforces none.

use std::fmt;

use serde_json::Value;

use crate::artifacts::release::Arch;
use crate::artifacts::release::rules::ENFORCER;
use crate::cluster::api::text;
use crate::config::PolicyMode;

/// Of every object in the two templates, and the `k8s-app` of the enforcer's pods.
pub(crate) const NAME: &str = "provision-network-policy";
pub(crate) const DAEMON_SET: &str =
    "/apis/apps/v1/namespaces/kube-system/daemonsets/provision-network-policy";
pub(crate) const REFUSAL: &str =
    "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies/provision-network-policy";

/// What a cluster does with a NetworkPolicy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Handling {
    /// Also in a cluster of a release that had no `network.policy`.
    Ignored,
    Refused,
    Enforced,
}

/// Why the enforcer cannot run on every node.
#[derive(Clone, Debug)]
pub(crate) enum Hindrance {
    NoImage(Arch),
    /// These two hold a node's name.
    NoQueue(String),
    Silent(String),
}

impl fmt::Display for Hindrance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoImage(arch) => write!(f, "the bundle has no image of {ENFORCER} for {arch}"),
            Self::NoQueue(node) => {
                write!(f, "the kernel of {node} lacks nftables' queue (nft_queue)")
            }
            Self::Silent(node) => write!(f, "{node} did not answer, so it has no enforcer"),
        }
    }
}

impl Hindrance {
    pub(crate) fn cure(&self) -> String {
        let first = match self {
            Self::NoImage(_) => "make the bundle with `provision bundle create --source upstream`",
            Self::NoQueue(_) => "give every node a kernel with CONFIG_NFT_QUEUE",
            Self::Silent(_) => "bring that node back or remove it",
        };
        format!("{first}, and apply; or set `network.policy: ignore` to leave policies unenforced")
    }

    /// What the API server tells whoever sends it a policy.
    pub(crate) fn refusal(&self) -> String {
        let cure = self.cure();
        format!("NetworkPolicies are refused, since nothing would enforce them: {self}; {cure}")
    }
}

pub(crate) struct Situation<'a> {
    /// What the file says, if it has the key.
    pub asked: Option<PolicyMode>,
    pub now: Handling,
    pub has_policies: bool,
    pub hindrance: Option<&'a Hindrance>,
    /// The run brings every node up to date, and may start the enforcer.
    pub may_change: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Decision {
    Keep,
    Converge(Handling),
    /// Only after a yes.
    Weaken(Handling),
    /// Policies that were never enforced may break workloads once they are.
    MustChoose,
    /// Policies would not hold on some node, and the run cannot refuse them instead.
    Unprotected,
}

pub(crate) fn decide(situation: &Situation<'_>) -> Decision {
    let Situation {
        asked,
        now,
        has_policies,
        hindrance,
        may_change,
    } = *situation;
    let (ignores, enforces) = (asked == Some(PolicyMode::Ignore), now == Handling::Enforced);
    // The enforcer goes on running on a node that is merely out of reach.
    let is_hindered =
        hindrance.is_some_and(|why| !(enforces && matches!(why, Hindrance::Silent(_))));
    let wanted = match (ignores, is_hindered) {
        (true, _) => Handling::Ignored,
        (false, true) => Handling::Refused,
        (false, false) => Handling::Enforced,
    };
    match (now, wanted) {
        (Handling::Enforced, Handling::Refused) if has_policies || !may_change => {
            Decision::Unprotected
        }
        _ if asked.is_none() && has_policies && !enforces => Decision::MustChoose,
        _ if !may_change => Decision::Keep,
        (Handling::Enforced, Handling::Refused)
        | (Handling::Enforced | Handling::Refused, Handling::Ignored) => Decision::Weaken(wanted),
        _ => Decision::Converge(wanted),
    }
}

/// What to say of `policies` where nothing enforces them. `None` if there are none.
pub(crate) fn unenforced(policies: &[Value]) -> Option<String> {
    let names = policies.iter().map(|policy| {
        let namespace = text(policy, "/metadata/namespace");
        format!("{namespace}/{}", text(policy, "/metadata/name"))
    });
    let names = Vec::from_iter(names).join(", ");
    (!policies.is_empty()).then(|| {
        format!("the cluster holds NetworkPolicies that are not enforced, such as {names}")
    })
}

/// A problem and a warning for `status`. `is_missing`: the file wants an enforcer, and there is none.
pub(crate) fn notes(
    is_missing: bool,
    refusal: Option<&str>,
    policies: &[Value],
) -> (Option<String>, Option<String>) {
    const IGNORED: &str =
        "NetworkPolicies are accepted and ignored until `provision apply` has run";
    let problem = unenforced(policies).filter(|_| is_missing);
    let problem =
        problem.map(|text| text + "; set `network.policy` to `enforce` or `ignore`, and apply");
    let ignored = (is_missing && problem.is_none()).then_some(IGNORED);
    (problem, refusal.or(ignored).map(str::to_owned))
}

#[cfg(test)]
mod tests {
    use super::Decision::{Converge, Keep, MustChoose, Unprotected, Weaken};
    use super::Handling::{Enforced, Ignored, Refused};
    use super::*;

    #[test]
    fn status_tells_of_policies_that_do_not_count() {
        let deny = [serde_json::json!({"metadata": {"namespace": "shop", "name": "deny"}})];
        let (some, none) = (&deny[..], &deny[..0]);
        for (is_missing, refusal, policies, problem, warning) in [
            (true, None, some, "such as shop/deny", ""),
            (true, None, none, "", "accepted and ignored"),
            (true, Some("refused"), some, "such as shop/deny", "refused"),
            (true, Some("refused"), none, "", "refused"),
            (false, None, some, "", ""),
        ] {
            let found = notes(is_missing, refusal, policies);
            for (text, wanted) in [(found.0, problem), (found.1, warning)] {
                let text = text.unwrap_or_default();
                let fits = text.contains(wanted) && text.is_empty() == wanted.is_empty();
                assert!(fits, "{text:?} is not {wanted:?}");
            }
        }
    }

    #[test]
    fn no_policy_is_ignored_or_begins_to_count_unasked() {
        let (enforce, ignore) = (Some(PolicyMode::Enforce), Some(PolicyMode::Ignore));
        let all = [
            Hindrance::NoImage(Arch::Amd64),
            Hindrance::NoQueue("a".into()),
            Hindrance::Silent("a".into()),
        ];
        let [image, queue, silent] = all.each_ref().map(Some);
        // The last two are for a whole apply, and for a repair or a limited run.
        #[rustfmt::skip]
        let rows = [
            // A new cluster, or an old one with no policies.
            (None,    Ignored,  false, None,   Converge(Enforced), Keep),
            (None,    Ignored,  false, image,  Converge(Refused),  Keep),
            (enforce, Ignored,  false, queue,  Converge(Refused),  Keep),
            (None,    Ignored,  false, silent, Converge(Refused),  Keep),
            (ignore,  Ignored,  false, image,  Converge(Ignored),  Keep),
            // An old one with policies.
            (None,    Ignored,  true,  None,   MustChoose,         MustChoose),
            (None,    Ignored,  true,  image,  MustChoose,         MustChoose),
            (enforce, Ignored,  true,  None,   Converge(Enforced), Keep),
            (enforce, Ignored,  true,  image,  Converge(Refused),  Keep),
            (ignore,  Ignored,  true,  None,   Converge(Ignored),  Keep),
            // One that refuses them.
            (None,    Refused,  false, queue,  Converge(Refused),  Keep),
            (None,    Refused,  false, silent, Converge(Refused),  Keep),
            (None,    Refused,  false, None,   Converge(Enforced), Keep),
            (None,    Refused,  true,  None,   MustChoose,         MustChoose),
            (enforce, Refused,  true,  None,   Converge(Enforced), Keep),
            (ignore,  Refused,  false, image,  Weaken(Ignored),    Keep),
            // One that enforces them.
            (None,    Enforced, true,  None,   Converge(Enforced), Keep),
            (None,    Enforced, true,  silent, Converge(Enforced), Keep),
            (None,    Enforced, true,  queue,  Unprotected,        Unprotected),
            (enforce, Enforced, true,  image,  Unprotected,        Unprotected),
            (None,    Enforced, false, queue,  Weaken(Refused),    Unprotected),
            (ignore,  Enforced, false, None,   Weaken(Ignored),    Keep),
            (ignore,  Enforced, true,  queue,  Weaken(Ignored),    Keep),
        ];
        for (row, (asked, now, has_policies, hindrance, whole, partial)) in
            rows.into_iter().enumerate()
        {
            let decided = [true, false].map(|may_change| {
                decide(&Situation {
                    asked,
                    now,
                    has_policies,
                    hindrance,
                    may_change,
                })
            });
            assert_eq!(decided, [whole, partial], "row {row}");
        }
    }
}
