//! `etcd defrag`: give each member's free pages back to its disk. A member serves nothing meanwhile.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use crate::base::event::{Change, Failure, Mode, Outcome};
use crate::base::graph::{Graph, Step};
use crate::base::table::mebibytes;
use crate::base::wait;
use crate::cluster::etcd::state::{NO_SPACE, State};
use crate::cluster::etcd::{self, etcdctl};
use crate::ssh;
use crate::steps::etcd_members::{Members, survey_control_planes_and_etcd};
use crate::steps::project::Project;
use crate::steps::run::Options;
use crate::steps::unfinished;

/// Before the first change, the wait only outlasts a passing fault.
const FIRST_LOOK: Duration = Duration::from_secs(10);

pub(crate) fn graph(project: &Arc<Project>, options: Options) -> Graph {
    let (mut graph, project) = (Graph::new(), project.clone());
    graph.add(None, "defrag", |step| defragment(project, options, step));
    graph
}

/// Leadership may move during the run, so this is asked again each time.
fn next<'a, 'n, T>(
    members: &'a [(&'n str, T, State)],
    done: &BTreeSet<String>,
) -> Option<&'a (&'n str, T, State)> {
    members
        .iter()
        .filter(|(name, ..)| !done.contains(*name))
        .min_by_key(|(.., state)| state.leads())
}

async fn ask(host: &ssh::Host, options: &Options, words: &[&str]) -> Result<(), etcd::Error> {
    let limit = format!("--command-timeout={}ms", options.timeout.as_millis());
    etcd::run(host, &etcdctl([limit.as_str()].iter().chain(words)))
        .await
        .map(drop)
}

/// A full etcd refuses the write with which Kubernetes begins a compaction.
async fn compact(host: &ssh::Host, revision: u64, options: &Options) -> Result<(), Failure> {
    let revision = revision.to_string();
    match ask(host, options, &["compaction", "--physical", &revision]).await {
        Err(etcd::Error::Failed(why)) if why.contains("has been compacted") => Ok(()),
        ended => ended.map_err(|why| failure!("cannot compact etcd: {why}")),
    }
}

async fn disarm(host: &ssh::Host, options: &Options) -> Result<(), Failure> {
    let disarmed = ask(host, options, &["alarm", "disarm"]).await;
    disarmed.map_err(|why| failure!("cannot clear the alarm: {why}"))?;
    // Only a write shows whether there is room. A lease is one that goes by itself.
    ask(host, options, &["lease", "grant", "5"])
        .await
        .map_err(|why| {
            failure!("etcd still takes no writes: {why}")
                .with_help("what is in use fills its quota: delete objects, or raise `quota-backend-bytes` in `etcd.extra_args` and apply; then run again")
        })
}

async fn defragment(project: Arc<Project>, options: Options, step: Step) -> Result<(), Failure> {
    let hosts = survey_control_planes_and_etcd(&project)
        .await
        .all_matched()?;
    unfinished::refuse_any(&project, &hosts.surveys)?;
    let members = Members::find(&project, &hosts)?;
    let acts = options.mode == Mode::Apply;
    let unwell = |why: String| {
        failure!("refused to go on, since etcd is not fully healthy: {why}")
            .with_help("repair or remove that member; `provision etcd status` shows them all")
    };
    step.progress("checking every member");
    let mut states = wait::until(FIRST_LOOK.min(options.timeout), || members.whole())
        .await
        .map_err(unwell)?;

    let alarms: BTreeSet<String> = states
        .iter()
        .flat_map(|(.., state)| state.alarms.clone())
        .collect();
    if let Some(alarm) = alarms.iter().find(|alarm| *alarm != NO_SPACE) {
        return Err(failure!("refused: etcd has the alarm {alarm}")
            .with_help("replace the damaged member, or restore a backup"));
    }
    let full = states
        .first()
        .filter(|_| !alarms.is_empty())
        .map(|(_, host, state)| (*host, state.revision));
    if let Some((host, revision)) = full {
        if acts {
            compact(host, revision, &options).await?;
        }
        step.task(
            "compact",
            Outcome::of([Change::new("drop etcd's old revisions")]),
        );
    }

    let mut done = BTreeSet::new();
    while let Some((name, host, before)) = next(&states, &done).cloned() {
        if step.is_stopping() {
            return Err(Failure::stopped("the run was interrupted"));
        }
        let mut after = before.in_use;
        if acts {
            step.progress(format!("defragmenting {name}"));
            let ended = ask(host, &options, &["defrag"]).await;
            ended.map_err(|why| failure!("cannot defragment {name}: {why}").with_help("it needs free disk for a copy of the data; a slow one needs a longer --timeout"))?;
            states = wait::until(options.timeout, || members.whole())
                .await
                .map_err(unwell)?;
            after = states
                .iter()
                .find(|(other, ..)| *other == name)
                .map_or(after, |(.., state)| state.size);
        }
        let who = if before.leads() {
            "the leader"
        } else {
            "a follower"
        };
        let change = Change::new(format!(
            "defragment {who}: {} to {}",
            mebibytes(before.size),
            mebibytes(after)
        ));
        step.on_host(host.name())
            .task("defragment", Outcome::of([change]));
        done.insert(name.to_owned());
    }

    if let Some((host, _)) = full {
        if acts {
            disarm(host, &options).await?;
        }
        step.task(
            "clear the alarm",
            Outcome::of([Change::new(format!("clear the alarm {NO_SPACE}"))]),
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_leader_of_the_moment_goes_last() {
        let led_by = |leader| {
            [("a", 1), ("b", 2), ("c", 3)].map(|(name, id)| {
                (
                    name,
                    (),
                    State {
                        id,
                        leader,
                        ..State::default()
                    },
                )
            })
        };
        for (leader, done, expected) in [
            (1, "", Some("b")),
            (3, "b", Some("a")),
            (3, "ab", Some("c")),
            (3, "abc", None),
        ] {
            let done = done.chars().map(String::from).collect();
            assert_eq!(
                next(&led_by(leader), &done).map(|(name, ..)| *name),
                expected
            );
        }
    }
}
