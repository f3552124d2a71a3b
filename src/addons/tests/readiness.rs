use std::time::Duration;

use k8s_openapi::api::core::v1::Event;

use super::*;
use crate::addons::pods::{PodHistory, PodState, has_open_pull};
use crate::addons::ready::{Readiness, judge};

#[test]
fn readiness_is_judged_by_kind_and_generation() {
    let rolled = "replicas: 2, updatedReplicas: 2, availableReplicas: 2";
    let condition =
        |kind: &str, status: &str| format!("conditions: [{{type: {kind}, status: '{status}'}}]");
    for (kind, spec, status, verdict) in [
        (
            "apps/v1 Deployment",
            "replicas: 2",
            format!("observedGeneration: 2, {rolled}"),
            "ready",
        ),
        (
            "apps/v1 Deployment",
            "replicas: 2",
            format!("observedGeneration: 1, {rolled}"),
            "waiting",
        ),
        (
            "apps/v1 Deployment",
            "replicas: 0",
            "observedGeneration: 2".into(),
            "ready",
        ),
        (
            "apps/v1 Deployment",
            "replicas: 2",
            format!(
                "observedGeneration: 2, {}",
                condition("Progressing", "False")
            ),
            "failed",
        ),
        (
            "apps/v1 Deployment",
            "replicas: 2",
            format!(
                "observedGeneration: 1, {}",
                condition("Progressing", "False")
            ),
            "waiting",
        ),
        (
            "apps/v1 DaemonSet",
            "",
            "observedGeneration: 2".into(),
            "ready",
        ),
        ("apps/v1 DaemonSet", "", String::new(), "waiting"),
        (
            "apps/v1 DaemonSet",
            "",
            "observedGeneration: 2, desiredNumberScheduled: 1, numberAvailable: 1".into(),
            "waiting",
        ),
        (
            "apps/v1 DaemonSet",
            "updateStrategy: {type: OnDelete}",
            "observedGeneration: 2, desiredNumberScheduled: 1, numberAvailable: 1".into(),
            "ready",
        ),
        (
            "apps/v1 StatefulSet",
            "replicas: 2",
            "observedGeneration: 2, updatedReplicas: 1, availableReplicas: 2".into(),
            "waiting",
        ),
        (
            "apps/v1 StatefulSet",
            "replicas: 2, updateStrategy: {rollingUpdate: {partition: 1}}",
            "observedGeneration: 2, updatedReplicas: 1, availableReplicas: 2".into(),
            "ready",
        ),
        ("batch/v1 Job", "", String::new(), "waiting"),
        ("batch/v1 Job", "", condition("Complete", "True"), "ready"),
        ("batch/v1 Job", "", condition("Failed", "True"), "failed"),
        ("v1 Pod", "", "phase: Succeeded".into(), "ready"),
        ("v1 Pod", "", "phase: Pending".into(), "waiting"),
        ("v1 Service", "", String::new(), "ready"),
        (
            "apiregistration.k8s.io/v1 APIService",
            "",
            condition("Available", "False"),
            "waiting",
        ),
        (
            "apiextensions.k8s.io/v1 CustomResourceDefinition",
            "",
            condition("NamesAccepted", "False"),
            "failed",
        ),
        ("a.org/v1 Deployment", "", String::new(), "ready"),
        ("a.org/v1 A", "", "observedGeneration: 1".into(), "waiting"),
        ("a.org/v1 A", "", condition("Ready", "False"), "waiting"),
        (
            "a.org/v1 A",
            "",
            "conditions: [{type: Ready, status: 'True', observedGeneration: 1}]".into(),
            "waiting",
        ),
        ("a.org/v1 A", "", condition("Stalled", "True"), "failed"),
    ] {
        let (version, kind) = kind.split_once(' ').unwrap();
        let text = format!(
            "{{apiVersion: {version}, kind: {kind}, metadata: {{generation: 2}}, spec: {{{spec}}}, status: {{{status}}}}}"
        );
        let found = match judge(&parsed(&text).body, 0) {
            Readiness::Ready => "ready",
            Readiness::Waiting(_) => "waiting",
            Readiness::Failed(_) => "failed",
        };
        assert_eq!(found, verdict, "{text}");
    }
}

#[test]
fn a_pod_is_stuck_only_by_what_the_wait_has_seen() {
    let (mut history, start) = (PodHistory::default(), tokio::time::Instant::now());
    for (uid, seconds, restarts, reason, state) in [
        ("old", 0, 40, "CrashLoopBackOff", PodState::Starting),
        ("old", 9, 41, "CrashLoopBackOff", PodState::Stuck),
        ("new", 0, 0, "ContainerCreating", PodState::Starting),
        ("new", 15, 2, "CrashLoopBackOff", PodState::Starting),
        ("new", 40, 3, "CrashLoopBackOff", PodState::Stuck),
        ("pull", 0, 0, "ErrImagePull", PodState::Starting),
        ("pull", 31, 0, "ImagePullBackOff", PodState::Stuck),
        ("name", 0, 0, "InvalidImageName", PodState::Failed),
    ] {
        let container = json!({"restartCount": restarts, "state": {"waiting": {"reason": reason}}});
        let pod = json!({"metadata": {"uid": uid}, "status": {"containerStatuses": [container]}});
        let pod = crate::cluster::api::parse(&pod).unwrap();
        let (found, _) = history.judge(&[pod], start + Duration::from_secs(seconds));
        assert_eq!(found, state, "{uid} after {seconds} s");
    }
}

#[test]
fn a_pull_that_is_tried_again_is_open_until_it_ends() {
    let (pulling, pulled) = (
        "Pulling image \"a\"",
        "Successfully pulled image \"a\" in 1s",
    );
    let (failed, back_off) = (
        "Failed to pull image \"a\": EOF",
        "Back-off pulling image \"a\"",
    );
    #[rustfmt::skip]
    let table: [(&[(&str, i32)], bool); 5] = [
        (&[], false),
        (&[(pulling, 2), (failed, 1), ("Error: ErrImagePull", 1), (back_off, 3)], true),
        (&[(pulling, 2), (failed, 2)], false),
        (&[(pulling, 2), (failed, 1), ("Failed to pull image \"a\": 503", 1)], false),
        (&[(pulling, 2), (failed, 1), (pulled, 1)], false),
    ];
    for (seen, is_open) in table {
        let events = seen.iter().map(|(message, count)| Event {
            message: Some((*message).to_owned()),
            count: Some(*count),
            ..Event::default()
        });
        assert_eq!(has_open_pull(&Vec::from_iter(events)), is_open, "{seen:?}");
    }
}
