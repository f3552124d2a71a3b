//! A node's record of its last check with a pod. While that holds, no run starts another.

use super::obstacle::Obstacle;
use crate::base::hash;
use crate::config::layout;
use crate::host::files::DesiredFile;
use crate::host::survey::PodNetwork;

const FAILED: &str = "1 failed";

/// The start of a passed check's record. The obstacles that a pod got past are harmless.
fn passed_despite(obstacles: &[Obstacle]) -> String {
    let all = String::from_iter(obstacles.iter().map(ToString::to_string));
    format!("1 passed {}", hash::revision(all))
}

/// The record of a check that passes now. `cluster` stands for what all nodes share.
pub(crate) fn passed(node: &PodNetwork, obstacles: &[Obstacle], cluster: &str) -> String {
    let config = node.cni_configs.first().map_or("", String::as_str);
    let state = format!("{}\n{config}\n{cluster}", node.invocations.join(" "));
    format!("{} {}", passed_despite(obstacles), hash::revision(state))
}

/// The file for a check that has [`passed`], or else failed.
pub(crate) fn file(passed: Option<&str>) -> DesiredFile {
    DesiredFile::public(layout::VERIFIED, format!("{}\n", passed.unwrap_or(FAILED)))
}

pub(crate) fn has_failed(node: &PodNetwork) -> bool {
    node.record.as_deref() == Some(FAILED)
}

/// What `status` says of a node. A missing record is no fault: an older cluster has none.
pub(crate) fn problems(node: &PodNetwork, obstacles: &[Obstacle]) -> Vec<String> {
    let record = node.record.as_deref().unwrap_or_default();
    let are_harmless = record.starts_with(&passed_despite(obstacles));
    let lines = obstacles
        .iter()
        .filter_map(|cause| match cause.is_certain() {
            true => Some(format!("{cause}; {}", cause.cure())),
            false if are_harmless => None,
            false => Some(format!("{cause}; `provision verify` shows if pods work")),
        });
    let failed = "its last check with a pod failed; `provision verify` repeats it";
    lines
        .chain(has_failed(node).then(|| failed.to_owned()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::survey::Facts;

    #[test]
    fn a_record_holds_until_what_pods_depend_on_changes() {
        let facts = "InvocationID a\ncni_config 10-own.conf\n-A FORWARD -j ACCEPT\n";
        let of = |facts: &str, obstacles: &[Obstacle], cluster| {
            passed(&Facts::parse(facts).pod_network, obstacles, cluster)
        };
        let rejects = [Obstacle::ForwardRejects("-j DROP".into())];
        for (row, (now, holds)) in [
            (of(&format!("{facts}cni_config 99.conf"), &[], "x"), true),
            (of(&format!("{facts}-A FORWARD -j A"), &[], "x"), true),
            (of(&format!("{facts}cni_config 00.conf"), &[], "x"), false),
            (of(&facts.replace("ID a", "ID b"), &[], "x"), false),
            (of(facts, &rejects, "x"), false),
            (of(facts, &[], "y"), false),
        ]
        .into_iter()
        .enumerate()
        {
            assert_eq!(now == of(facts, &[], "x"), holds, "row {row}");
        }
    }

    #[test]
    fn status_excuses_only_the_obstacles_that_a_pod_got_past() {
        let rejects = [Obstacle::ForwardRejects("-j DROP".into())];
        let off = [Obstacle::ForwardingOff("net.ipv4.ip_forward".into())];
        let despite = |obstacles: &[Obstacle]| Some(passed(&PodNetwork::default(), obstacles, ""));
        let table: [(_, &[Obstacle], _); 8] = [
            (None, &[], 0),
            (Some("2 unknown".to_owned()), &[], 0),
            (Some(FAILED.to_owned()), &[], 1),
            (None, &rejects, 1),
            (despite(&[]), &rejects, 1),
            (despite(&rejects), &rejects, 0),
            (despite(&rejects), &[], 0),
            (despite(&off), &off, 1),
        ];
        for (record, obstacles, count) in table {
            let node = PodNetwork {
                record,
                ..PodNetwork::default()
            };
            assert_eq!(problems(&node, obstacles).len(), count, "{node:?}");
        }
    }
}
