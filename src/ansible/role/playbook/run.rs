//! Runs plays: first without touching anything, to find what cannot be done, and then for real.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use futures::{StreamExt, stream};
use tokio::task::JoinSet;

use super::{Play, Playbook};
use crate::ansible::modules::Type;
use crate::ansible::role::halt::invalid_task;
use crate::ansible::role::walk::WalkMode;
use crate::ansible::role::{BatchHost, Controller, Findings, PlayHosts, Run, control, facts};
use crate::ansible::template::{Layer, Rank, Scope, Vars, boolean, text_of};
use crate::base::event::{Event, Events, Failure, Mode, StepEnd, StepName};
use crate::base::graph::Step;
use crate::base::problem::{Problem, Problems};
use crate::ssh::Host;

/// One run of some playbooks.
pub(crate) struct PlaybookExecutor {
    controller: Arc<Controller>,
    plays: Vec<Arc<Play>>,
    limit: Option<String>,
    mode: Mode,
}

/// Asks for each variable of `vars_prompt` that `-e` does not set.
fn answers(play: &Play, scope: &Scope, given: &Scope) -> Result<Layer, Problem> {
    let mut vars = Vars::new();
    for prompt in &play.prompts {
        let about = prompt.read("vars_prompt", Type::Any, scope)?;
        let about = about.unwrap_or_default();
        let fault = |message: &str| Problem::at(&prompt.at, message);
        let name = about.get("name").map(text_of);
        let name = name.ok_or_else(|| fault("an item of `vars_prompt` needs `name`"))?;
        if about.get("encrypt").is_some() {
            return Err(fault("`encrypt` is not supported").help("use the `password_hash` filter"));
        } else if given.get(&name)?.is_some() {
            continue;
        }
        let question = about.get("prompt").map_or(name.clone(), text_of);
        let echoes = about.get("private").and_then(boolean) == Some(false);
        let answer = control::ask(&question, echoes);
        if about.get("confirm").and_then(boolean) == Some(true)
            && answer != control::ask(&format!("confirm {question}"), echoes)
        {
            return Err(fault("the two answers differ"));
        }
        let value = match (answer, about.get("default")) {
            (Some(answer), default) if !answer.is_empty() || default.is_none() => answer.into(),
            (_, Some(default)) => default.clone(),
            (_, None) => {
                let fault = fault(&format!("there is no terminal to ask for `{name}` on"));
                return Err(fault.help(format!("give it with -e {name}=VALUE")));
            }
        };
        vars.insert(name, value);
    }
    Ok(Layer::data(Rank::RoleVars, &vars))
}

impl PlaybookExecutor {
    /// Asks the questions of all plays, so that none interrupts the run.
    pub(crate) fn new(
        playbooks: Vec<Playbook>,
        controller: Arc<Controller>,
        limit: Option<String>,
        mode: Mode,
    ) -> Result<Self, Problem> {
        let (given, mut plays) = (controller.templar().without_host(), Vec::new());
        for mut play in playbooks.into_iter().flat_map(|book| book.plays) {
            let answers = answers(&play, &play.scope(&controller, mode), &given)?;
            play.role.variables.push(answers);
            plays.push(Arc::new(play));
        }
        Ok(Self {
            controller,
            plays,
            limit,
            mode,
        })
    }

    fn batches(&self, play: &Play) -> Result<(Vec<PlayHosts>, Vec<Problem>), Problem> {
        let scope = play.scope(&self.controller, self.mode);
        let (hosts, unmatched) = play.select(&self.controller, self.limit.as_deref(), &scope)?;
        Ok((play.batches(&hosts, &scope)?, unmatched))
    }

    /// Fails on invalid tasks that a host would reach. Otherwise gives warnings.
    pub(crate) async fn precheck(&self, forks: usize) -> Result<Vec<Problem>, Problems> {
        let (mut all, mut warnings, mut planned) = (Findings::default(), Vec::new(), Vec::new());
        let (mut writes_locally, mut has_run) = (false, false);
        for play in &self.plays {
            let mut found = play
                .role
                .inspect_after(writes_locally, &self.controller.tags);
            let (batches, is_settled) = match self.batches(play) {
                Ok((batches, unmatched)) => {
                    let is_settled = unmatched.is_empty() || !all.regroups;
                    warnings.extend(unmatched.into_iter().filter(|_| is_settled));
                    (batches, is_settled)
                }
                // Its hosts may come from an earlier play's results.
                Err(_)
                    if has_run
                        && (all.regroups || play.hosts.value.to_string().contains("hostvars")) =>
                {
                    (Vec::new(), false)
                }
                Err(problem) => return Err(problem.into()),
            };
            has_run = true;
            let hosts = batches.first().map_or_else(Vec::new, |b| b.all.to_vec());
            let mut is_local = false;
            for name in &hosts {
                match reach(play, &self.controller, name, self.mode) {
                    Ok(host) => is_local |= host.is_local(),
                    Err(faults) if planned.is_empty() => found.faults.0.extend(faults.0),
                    Err(_) => {}
                }
            }
            if is_local {
                found = play.role.inspect_after(true, &self.controller.tags);
            }
            let gathers = play.gathers_facts || found.gathers;
            if hosts.is_empty() && !is_settled {
                let problems = found.faults.0.iter().chain(&found.doubts.0);
                warnings.extend(problems.map(Findings::warning));
            }
            if !hosts.is_empty() {
                planned.push((play, hosts, gathers, writes_locally || is_local));
                writes_locally |= found.writes_locally;
                all.absorb(found);
            }
        }
        if all.faults.is_empty() && all.depends_on_host {
            all = self.rehearse_on_hosts(planned, forks).await;
        }
        warnings.extend(all.warnings());
        all.faults.or(warnings)
    }

    async fn rehearse_on_hosts(
        &self,
        planned: Vec<(&Arc<Play>, Vec<String>, bool, bool)>,
        forks: usize,
    ) -> Findings {
        let (controller, mut all) = (&self.controller, Findings::default());
        // `None` for a host that does not answer, which the run itself will report.
        let mut gathered: HashMap<String, Option<Layer>> = HashMap::new();
        let mut left: HashMap<String, Vec<Layer>> = HashMap::new();
        for (play, hosts, gathers, writes_locally) in planned {
            let unseen = hosts
                .iter()
                .filter(|name| gathers && !gathered.contains_key(*name));
            let gather = |name: &String| {
                let (name, host) = (name.clone(), reach(play, controller, name, self.mode));
                async move {
                    let facts = async { facts::gather(&host.ok()?).await.ok() }.await;
                    (name, facts.map(|facts| Layer::data(Rank::Facts, &facts)))
                }
            };
            let asked: Vec<_> = unseen.map(gather).collect();
            let answers: Vec<_> = stream::iter(asked).buffer_unordered(forks).collect().await;
            gathered.extend(answers);
            let play_hosts = PlayHosts {
                all: hosts.as_slice().into(),
                batch: hosts.clone(),
                ..PlayHosts::default()
            };
            let play_vars = play_hosts.variables(controller);
            for name in hosts {
                let facts = match gathered.get(&name) {
                    Some(None) => continue,
                    facts => facts.into_iter().flatten(),
                };
                let left = left.entry(name.clone()).or_default();
                let scope = (facts.chain(left.iter())).fold(
                    controller.templar().scope(&name).with(&play_vars),
                    |s, l| s.with(l),
                );
                let base = play.role.base(&scope, Some(controller), self.mode);
                let mut found =
                    play.role
                        .judge(&base, WalkMode::Host, &controller.tags, writes_locally);
                left.append(&mut found.left);
                all.absorb(found);
            }
        }
        all
    }

    /// True if no host failed and nothing was cut short.
    pub(crate) async fn run(&self, events: &Events) -> Result<bool, Problem> {
        let controller = &self.controller;
        for play in &self.plays {
            let title: Arc<str> = play.title(&play.scope(controller, self.mode)).into();
            for mut play_hosts in self.batches(play)?.0 {
                let size = play_hosts.batch.len();
                play_hosts.batch = controller.without_failed(&play_hosts.batch);
                let (batch, is_lockstep) = (play_hosts.batch.clone(), !play_hosts.is_free);
                let most = play_hosts.max_fail_percentage;
                if controller.is_stopping() {
                    return Ok(false);
                }
                self.run_batch(play, play_hosts, &title, events).await;
                let failed = batch.len() - controller.without_failed(&batch).len();
                let share = 100.0 * failed as f64 / batch.len() as f64;
                let is_too_many = is_lockstep && most.is_some_and(|most| share > most);
                if failed > 0 && (failed == size || is_too_many) {
                    return Ok(false);
                } else if controller.ends_play.swap(false, Ordering::Relaxed) {
                    break;
                }
            }
        }
        Ok(!controller.has_failures() && !controller.is_stopping())
    }

    async fn run_batch(
        &self,
        play: &Arc<Play>,
        play_hosts: PlayHosts,
        title: &Arc<str>,
        events: &Events,
    ) {
        let step_of = |host: &str| StepName {
            host: Some(host.into()),
            name: title.clone(),
        };
        events.send(Event::Planned(
            play_hosts.batch.iter().map(|h| step_of(h)).collect(),
        ));
        let mut running = JoinSet::new();
        for batch_host in play_hosts.batch_hosts(&self.controller) {
            let (play, events, mode) = (play.clone(), events.clone(), self.mode);
            let step = step_of(batch_host.name());
            running.spawn(async move {
                let began = Instant::now();
                events.send(Event::Started(step.clone()));
                let reporter = Step::detached(Some(batch_host.name()), &step.name, events.clone());
                let end = match run_on_host(&play, &batch_host, &reporter, mode).await {
                    Ok(()) => StepEnd::Done,
                    Err(failure) if failure.stopped => StepEnd::Stopped,
                    Err(failure) => StepEnd::Failed(failure),
                };
                let took = began.elapsed();
                events.send(Event::Ended { step, end, took });
            });
        }
        while let Some(end) = running.join_next().await {
            if let Err(error) = end {
                let step = step_of("");
                let failure = failure!("internal error: {error}");
                self.controller.mark_failed("");
                events.send(Event::Fault { step, failure });
            }
        }
    }
}

/// Touches no network.
fn reach(play: &Play, controller: &Controller, name: &str, mode: Mode) -> Result<Host, Problems> {
    let scope = controller.templar().scope(name);
    let base = play.role.base(&scope, Some(controller), mode);
    let context = &play.role.context;
    controller
        .connections
        .host(name, context, &context.scope(&base))
}

async fn run_on_host(
    play: &Play,
    batch_host: &BatchHost,
    step: &Step,
    mode: Mode,
) -> Result<(), Failure> {
    let (controller, name) = (batch_host.controller(), batch_host.name());
    controller.count(name, |_| {});
    let host = reach(play, controller, name, mode).map_err(|faults| {
        controller.count(name, |recap| recap.unreachable += 1);
        batch_host.fail();
        invalid_task(&faults)
    })?;
    let run = Run {
        batch_host: Some(batch_host),
        ..Run::new(&host, step, controller.templar().scope(name), mode)
    };
    Box::pin(play.role.run(&run)).await.map(drop)
}
