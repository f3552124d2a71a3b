//! Plan, ask, run: the one way in which a command changes hosts.

use std::io::{self, IsTerminal};
use std::sync::Arc;

use clap::Args;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::flags::{Login, Running, Source};
use super::report::{Counts, Format, Report, Settings, Stream};
use super::session::{DECLINED, Session};
use super::{Error, Exit, host_keys, prompt};
use crate::base::consent;
use crate::base::event::{Event, Events, Mode};
use crate::base::graph::{Graph, RunEnd};
use crate::base::problem::{Problem, Problems};
use crate::base::timeline::Lap;
use crate::host::lock::{Lock, Quorum, Refusal};
use crate::steps::project::Project;
use crate::steps::run::Options;

/// For the commands that change the cluster.
#[derive(Debug, Args)]
pub(crate) struct Changing {
    #[command(flatten)]
    pub source: Source,
    /// Only show the plan
    #[arg(short = 'C', long)]
    pub check: bool,
    #[command(flatten)]
    pub running: Running,
    #[command(flatten)]
    pub login: Login,
}

impl Changing {
    pub(crate) async fn load(&self, session: &mut Session) -> Result<Arc<Project>, Error> {
        session.plan_if(self.check);
        session.load_for_hosts(&self.source, &self.login).await
    }
}

pub(crate) struct Job<'a> {
    /// Called once for each run of a graph. It must not touch the network.
    pub build: &'a dyn Fn(Options) -> Result<Graph, Problems>,
    pub flags: &'a Running,
    pub limit: Option<String>,
    /// Destroys or drains, so it needs a yes: on a terminal, or from `--yes`. Such a command may
    /// be a recovery, so it locks whichever hosts answer instead of a majority.
    pub destructive: bool,
    /// What to do next, shown after success.
    pub advice: Option<String>,
}

impl<'a> Job<'a> {
    /// One for all hosts, which destroys nothing and has no advice.
    pub(crate) fn new(
        flags: &'a Running,
        build: &'a dyn Fn(Options) -> Result<Graph, Problems>,
    ) -> Self {
        Self {
            build,
            flags,
            limit: None,
            destructive: false,
            advice: None,
        }
    }

    /// Shows the plan. With `exit_code`, changes give their own exit status.
    pub(crate) async fn plan(&self, session: &Session, exit_code: bool) -> Result<Exit, Error> {
        let (end, report) = self.run(session, Mode::Plan).await?;
        let changes = report.tally().total.changed > 0;
        report.finish(None);
        Ok(match end {
            RunEnd::Done if changes && exit_code => Exit::Changes,
            RunEnd::Done => Exit::Done,
            RunEnd::Failed | RunEnd::Stopped => Exit::Failed,
        })
    }

    /// Makes the changes; on a terminal and without `--yes`, after showing them and asking.
    pub(crate) async fn apply(&self, session: &Session) -> Result<Exit, Error> {
        // Built first, so that bad input is reported before any refusal.
        let graph = self.graph(Mode::Plan)?;
        let is_confirmed = session.global.yes || prompt::is_attended();
        consent::demand(is_confirmed || !self.destructive, "this on")?;
        if let Some(project) = &session.project {
            let surveys = graph.steps().filter(|step| &*step.name == "survey");
            let hosts = surveys.filter_map(|step| step.host.as_deref());
            project.log_in_early(hosts.take(session.forks(self.flags.forks)));
        }
        drop(graph);
        // Taken before the question, so that the plan still holds when it is answered.
        let hosts = session.project.as_ref().map(|project| project.lock_hosts());
        let hosts = hosts.transpose()?.unwrap_or_default();
        let quorum = if self.destructive {
            Quorum::Reachable
        } else {
            Quorum::Majority
        };
        let taking = Lock::take(hosts, quorum, session.interrupts.first.clone());
        let lap = Lap::phase("lock");
        let taken = session.interrupts.unless_interrupted(taking).await?;
        lap.end();
        let lock = match taken {
            Ok(lock) => lock,
            Err(refusal) => return self.refuse(session, refusal).await,
        };
        let exit = self.apply_locked(session).await;
        let _lap = Lap::phase("unlock");
        lock.release().await;
        exit
    }

    pub(crate) async fn check_or_apply(&self, session: &Session) -> Result<Exit, Error> {
        match session.mode {
            Mode::Plan => self.plan(session, false).await,
            Mode::Apply => self.apply(session).await,
        }
    }

    /// Reports each unreachable host as a run would, so that scripts find it in the same place.
    async fn refuse(&self, session: &Session, mut refusal: Refusal) -> Result<Exit, Error> {
        // The workers' fingerprints too, so that one run shows all that there are to check.
        if let Some(project) = session
            .project
            .as_ref()
            .filter(|_| refusal.has_unknown_keys)
        {
            let mut others = project.logins();
            others.retain(|host| refusal.silent.iter().all(|(name, _)| name != host.name()));
            let refused = host_keys::refused(&others);
            for (host, error) in session.interrupts.unless_interrupted(refused).await? {
                refusal.silent.push((host.name().to_owned(), error.into()));
            }
        }
        let mut graph = Graph::new();
        let of_hosts = refusal
            .silent
            .into_iter()
            .map(|(host, failure)| (Some(host), failure));
        for (host, failure) in of_hosts.chain([(None, refusal.failure)]) {
            graph.add(host.as_deref(), "lock", |_| async { Err(failure) });
        }
        let (_, report) = self.show(graph, session, session.settings()).await?;
        report.finish(None);
        Ok(Exit::Failed)
    }

    async fn apply_locked(&self, session: &Session) -> Result<Exit, Error> {
        if !session.global.yes && prompt::is_attended() {
            self.ask(session).await?;
        }
        let (end, report) = self.run(session, Mode::Apply).await?;
        report.finish(self.advice.as_deref());
        Ok(Exit::of(end == RunEnd::Done))
    }

    async fn ask(&self, session: &Session) -> Result<(), Error> {
        // The plan must be where the question is, and out of a script's JSON.
        let seen = session.global.output == Format::Text && io::stdout().is_terminal();
        let settings = Settings {
            format: Format::Text,
            mode: Mode::Plan,
            diff: self.flags.diff,
            results: if seen { Stream::Out } else { Stream::Err },
            ..session.settings()
        };
        let graph = self.graph(Mode::Plan)?;
        let (end, mut report) = self.show(graph, session, settings).await?;
        let stop = &session.interrupts.first;
        let next = after_plan(
            end,
            report.tally().total,
            stop.is_cancelled(),
            self.destructive,
        );
        if next == Next::Proceed {
            return Ok(());
        }
        if matches!(next, Next::Ask(_)) {
            report.expect_question();
        }
        report.finish(None);
        let _lap = Lap::phase("question");
        let reason = match next {
            Next::Ask(question) if prompt::confirm(question, stop).await => return Ok(()),
            Next::GiveUp(reason) => reason,
            _ => DECLINED,
        };
        Err(failure!("{reason}; nothing was changed").into())
    }

    fn graph(&self, mode: Mode) -> Result<Graph, Error> {
        let graph = (self.build)(Options {
            mode,
            limit: self.limit.clone(),
            timeout: self.flags.timeout,
        })?;
        graph.check()?;
        Ok(graph)
    }

    async fn run(&self, session: &Session, mode: Mode) -> Result<(RunEnd, Report), Error> {
        let mut settings = session.settings();
        (settings.mode, settings.diff) = (mode, self.flags.diff);
        self.show(self.graph(mode)?, session, settings).await
    }

    async fn show(
        &self,
        graph: Graph,
        session: &Session,
        settings: Settings,
    ) -> Result<(RunEnd, Report), Error> {
        let forks = session.forks(self.flags.forks);
        let stop = session.interrupts.first.clone();
        watch(session, settings, |events| graph.run(forks, events, stop)).await
    }
}

/// Shows the events of `work` until it ends, or until a second signal.
pub(crate) async fn watch<F: Future<Output = Result<RunEnd, Problem>>>(
    session: &Session,
    settings: Settings,
    work: impl FnOnce(Events) -> F,
) -> Result<(RunEnd, Report), Error> {
    let mut report = session.report(settings);
    let (events, received) = Events::channel();
    let over = CancellationToken::new();
    let (runtime, ended) = (Handle::current(), over.clone());
    let showing = tokio::task::spawn_blocking(move || {
        runtime.block_on(report.follow(received, ended));
        report
    });
    let signals = &session.interrupts;
    let running = work(events.clone());
    let end = signals.second.run_until_cancelled(running).await;
    if end.is_none() {
        // Both signals may have come before the scheduler saw the first.
        events.send(Event::Stopping);
    }
    over.cancel();
    let mut report =
        (showing.await).map_err(|error| failure!("internal error in the report: {error}"))?;
    let end = end.unwrap_or(Ok(RunEnd::Stopped)).unwrap_or_else(|lost| {
        report.failure(&lost.into());
        RunEnd::Failed
    });
    Ok((end, report))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Next {
    Proceed,
    Ask(&'static str),
    GiveUp(&'static str),
}

/// One unreachable worker fails the plan, yet the changes for the other hosts are worth offering.
fn after_plan(end: RunEnd, found: Counts, interrupted: bool, destructive: bool) -> Next {
    let differs = found.changed + found.unknown > 0;
    match end {
        _ if interrupted => Next::GiveUp("interrupted"),
        RunEnd::Done if differs || destructive => Next::Ask("Apply this plan?"),
        RunEnd::Done => Next::Proceed,
        _ if differs => Next::Ask("The plan is incomplete. Apply anyway?"),
        _ => Next::GiveUp("the plan failed"),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;
    use std::time::Duration;

    use super::*;
    use crate::base::event::Outcome;
    use crate::cli::flags::Global;

    #[test]
    fn only_a_whole_and_empty_plan_goes_on_unasked() {
        let found = |changed, unknown| Counts {
            changed,
            unknown,
            ..Counts::default()
        };
        let (ask, anyway) = ("Apply this plan?", "The plan is incomplete. Apply anyway?");
        let [cut, failed] = ["interrupted", "the plan failed"].map(Next::GiveUp);
        for (end, found, interrupted, destructive, next) in [
            (RunEnd::Done, found(0, 0), false, false, Next::Proceed),
            (RunEnd::Done, found(0, 0), false, true, Next::Ask(ask)),
            (RunEnd::Done, found(0, 1), false, false, Next::Ask(ask)),
            (RunEnd::Done, found(1, 0), true, false, cut),
            (RunEnd::Failed, found(1, 0), false, false, Next::Ask(anyway)),
            (RunEnd::Failed, found(0, 0), false, false, failed),
        ] {
            assert_eq!(after_plan(end, found, interrupted, destructive), next);
        }
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_plan_gives_its_own_exit_status_only_on_request() {
        let ran = Arc::new(Mutex::new(Vec::new()));
        let build = |Options { mode, .. }: Options| {
            let (mut graph, ran) = (Graph::new(), ran.clone());
            graph.add(None, "step", move |step| async move {
                ran.lock().unwrap().push(mode);
                step.task("task", Outcome::Changed(Vec::new()));
                Ok(())
            });
            Ok(graph)
        };
        let flags = Running {
            diff: false,
            forks: Some(1),
            timeout: Duration::MAX,
        };
        let job = Job {
            destructive: true,
            ..Job::new(&flags, &build)
        };
        let session = Session::new(Global {
            yes: true,
            ..Global::default()
        });
        assert_eq!(job.plan(&session, false).await.unwrap(), Exit::Done);
        assert_eq!(job.plan(&session, true).await.unwrap(), Exit::Changes);
        assert_eq!(job.apply(&session).await.unwrap(), Exit::Done);
        assert_eq!(*ran.lock().unwrap(), [Mode::Plan, Mode::Plan, Mode::Apply]);
    }
}
