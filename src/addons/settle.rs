//! Waiting until an addon's objects are ready, or cannot become so.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::apps::v1::DaemonSet;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::pods::{self, PodHistory, PodState};
use super::ready::{self, Readiness};
use super::release_name::ReleaseName;
use super::review::{Action, Review};
use super::{Id, helm, object, together};
use crate::base::event::Failure;
use crate::base::wait;
use crate::cluster::api::{Api, items, parse};
use crate::cluster::network::plugin;
use crate::cluster::objects::Meta;
use crate::cluster::{admission, node};

const PAUSE: Duration = Duration::from_millis(500);
/// Pods and nodes are looked at in every so many rounds.
const ROUNDS_PER_LOOK: u64 = 4;
const OBJECTS_EXPLAINED: usize = 3;
/// Long enough for the kubelet to report a container that has ended right after its start.
const STEADY: Duration = Duration::from_secs(3);

/// A container without a probe is ready as soon as it runs, even if it is about to crash.
/// So a workload with one must stay ready for a while, and twice as long after each relapse.
#[derive(Default)]
struct Probation {
    /// How long each workload that has been seen unready must stay ready, and since when it is.
    workloads: BTreeMap<String, (Duration, Option<Instant>)>,
}

impl Probation {
    fn judge(&mut self, path: &str, live: &Value, verdict: Readiness, now: Instant) -> Readiness {
        let containers = items(live, "/spec/template/spec/containers").iter();
        let mut containers = containers.chain(items(live, "/spec/containers"));
        let is_unprobed = |container: &Value| container.get("readinessProbe").is_none();
        if Id::of(live).is("Job") || !containers.any(is_unprobed) {
            return verdict;
        }
        if verdict != Readiness::Ready {
            let (needed, since) = (self.workloads.entry(path.to_owned())).or_insert((STEADY, None));
            if since.take().is_some() {
                *needed = needed.saturating_mul(2);
            }
        } else if let Some((needed, since)) = self.workloads.get_mut(path)
            && now < *since.get_or_insert(now) + *needed
        {
            return Readiness::Waiting("its pods have only just started".to_owned());
        }
        verdict
    }
}

#[derive(Clone, Debug)]
pub struct Watched {
    pub(crate) id: Id,
    pub path: String,
}

impl Watched {
    pub(super) fn of(review: &Review) -> Self {
        Self {
            id: review.id.clone(),
            path: review.path(),
        }
    }
}

/// Whether what was read of the object already shows it ready.
pub(super) fn is_ready(review: &Review) -> bool {
    let was_ready =
        |live| review.action == Action::Keep && ready::judge(live, 0) == Readiness::Ready;
    !ready::applies_to(&review.id) || review.live.as_ref().is_some_and(was_ready)
}

/// Where the objects of a release's manifest are.
pub(super) async fn locate(
    api: &Api,
    release: &ReleaseName,
    objects: &[Value],
) -> Result<Vec<Watched>, Failure> {
    let mut found = Vec::new();
    for object in objects {
        if let Some((id, resource)) = object::locate(api, object, &release.namespace).await? {
            let path = resource.path(&id.namespace, &id.name);
            found.push(Watched { id, path });
        }
    }
    Ok(found)
}

pub(super) async fn of_release(api: &Api, release: &ReleaseName) -> Result<Vec<Watched>, Failure> {
    let newest = helm::newest(api, release).await?;
    let mut objects = newest.unwrap_or_default().objects;
    objects.retain(|object| ready::applies_to(&Id::of(object)));
    locate(api, release, &objects).await
}

/// A node that lacks only its CNI plugin is not down: the DaemonSet may be that plugin.
pub(super) async fn nodes_down(api: &Api) -> Result<Vec<String>, Failure> {
    let nodes = node::list(api).await?;
    Ok(nodes
        .iter()
        .filter(|node| plugin::ready_for_network(node).is_err())
        .map(|node| node.name().to_owned())
        .collect())
}

pub(super) async fn wait(
    api: &Api,
    addon: &str,
    mut watched: Vec<Watched>,
    limit: Duration,
) -> Result<(), Failure> {
    let (deadline, mut history, mut down) =
        (wait::deadline(limit), PodHistory::default(), Vec::new());
    let mut probation = Probation::default();
    for round in 0_u64.. {
        let reads = Vec::from_iter(watched.iter().map(|item| api.get(&item.path)));
        let found = together(api, reads).await;
        let (mut unready, mut is_lost) = (Vec::new(), false);
        for (item, live) in std::mem::take(&mut watched).into_iter().zip(found) {
            let live = live?.unwrap_or_default();
            let verdict = ready::judge(&live, down.len() as u64);
            let why = match probation.judge(&item.path, &live, verdict, Instant::now()) {
                Readiness::Ready => continue,
                // A Job with a time to live removes itself when it is done.
                _ if live.is_null() && item.id.is("Job") => continue,
                Readiness::Waiting(why) => why,
                Readiness::Failed(why) => {
                    is_lost = true;
                    why
                }
            };
            watched.push(item.clone());
            unready.push((item.id, live, why));
        }
        if unready.is_empty() {
            break;
        }
        if round % ROUNDS_PER_LOOK == 1 {
            if unready.iter().any(|(id, ..)| id.is("DaemonSet")) {
                down = nodes_down(api).await?;
            }
            let mut states = Vec::new();
            for (id, live, why) in &mut unready {
                if let Some(error) = Box::pin(admission::blocking_webhook(api, live)).await {
                    return Err(error.explains(&format!(
                        "the addon {addon} is not ready: {id} gets no pods"
                    )));
                }
                let Some(pods) = pods::current(api, live).await else {
                    continue;
                };
                if pods::is_pulling(api, &pods).await {
                    history.forget_failures();
                }
                let (state, cause) = history.judge(&pods, Instant::now());
                *why = cause.unwrap_or_else(|| why.clone());
                states.push(state);
            }
            // A pod may crash only because another is still on its way.
            is_lost |= states.contains(&PodState::Failed)
                || (!states.is_empty() && states.iter().all(|state| *state == PodState::Stuck));
        }
        if is_lost || (round > 1 && Instant::now() >= deadline) {
            let mut failure = explain(api, addon, &unready).await;
            failure.help = unready.iter().find_map(|(_, live, _)| advice(live, &down));
            return Err(failure);
        }
        sleep(PAUSE).await;
    }
    Ok(())
}

/// A DaemonSet's pod on a node that is down counts against `maxUnavailable` for good.
fn advice(live: &Value, down: &[String]) -> Option<String> {
    let status = parse::<DaemonSet>(live).ok()?.status?;
    let is_updating =
        status.updated_number_scheduled.unwrap_or(0) < status.desired_number_scheduled;
    (is_updating && !down.is_empty()).then(|| {
        format!(
            "nodes that are down ({}) use up the DaemonSet's `maxUnavailable`: bring them back, remove them with `provision node remove`, or set it to {} or more with a patch or a chart's values",
            down.join(", "),
            down.len() + 1
        )
    })
}

async fn explain(api: &Api, addon: &str, unready: &[(Id, Value, String)]) -> Failure {
    let (mut causes, mut lines) = (Vec::new(), Vec::new());
    for (id, live, why) in unready.iter().take(OBJECTS_EXPLAINED) {
        causes.push(format!("{id}: {why}"));
        lines.extend(pods::explain(api, live).await);
    }
    let more = unready.len().saturating_sub(OBJECTS_EXPLAINED);
    causes.extend((more > 0).then(|| format!("and {more} more")));
    failure!("the addon {addon} is not ready: {}", causes.join("; ")).with_output(lines.join("\n"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_workload_without_a_probe_must_stay_ready() {
        let (unprobed, probed) = (json!({}), json!({"readinessProbe": {}}));
        // One character for each second: whether it is ready, and whether it counts as such.
        for (kind, container, seen, expected) in [
            ("Deployment", &unprobed, "+", "+"),
            ("Deployment", &unprobed, "-++++", "----+"),
            ("Deployment", &unprobed, "-++-+++++++", "----------+"),
            ("Deployment", &probed, "-+", "-+"),
            ("Job", &unprobed, "-+", "-+"),
        ] {
            let live =
                json!({"kind": kind, "spec": {"template": {"spec": {"containers": [container]}}}});
            let (mut probation, start) = (Probation::default(), Instant::now());
            let judged = seen.chars().zip(0..).map(|(state, second)| {
                let verdict = match state {
                    '+' => Readiness::Ready,
                    _ => Readiness::Waiting(String::new()),
                };
                match probation.judge("a", &live, verdict, start + Duration::from_secs(second)) {
                    Readiness::Ready => '+',
                    _ => '-',
                }
            });
            assert_eq!(String::from_iter(judged), expected, "{kind} {seen}");
        }
    }

    #[test]
    fn a_stalled_update_names_the_nodes_that_are_down() {
        let down = ["w2".to_owned()];
        for (kind, updated, down, is_named) in [
            ("DaemonSet", 1, &down[..], true),
            ("DaemonSet", 3, &down[..], false),
            ("DaemonSet", 1, &[][..], false),
            ("Deployment", 1, &down[..], false),
        ] {
            let live = json!({"kind": kind, "status": {"updatedNumberScheduled": updated, "desiredNumberScheduled": 3}});
            let help = advice(&live, down).unwrap_or_default();
            assert_eq!(help.contains("(w2)"), is_named, "{live}");
        }
    }
}
