//! Runs plays: first without touching anything, to find what cannot be done, and then for real.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use futures::{StreamExt, stream};
use tokio::task::JoinSet;

use super::{Play, Playbook};
use crate::ansible::modules::Type;
use crate::ansible::role::walk::WalkMode;
use crate::ansible::role::{Cast, Findings, Fleet, Run, Seat, connections, control, facts};
use crate::ansible::template::{Layer, Rank, Scope, Vars, boolean, text_of};
use crate::base::event::{Event, Events, Failure, Mode, StepEnd, StepName};
use crate::base::graph::Step;
use crate::base::problem::{Problem, Problems};
use crate::ssh::Host;

/// One run of some playbooks.
pub struct Performance {
    fleet: Arc<Fleet>,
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

impl Performance {
    /// Asks the questions of all plays, so that none interrupts the run.
    pub fn new(
        playbooks: Vec<Playbook>,
        fleet: Arc<Fleet>,
        limit: Option<String>,
        mode: Mode,
    ) -> Result<Self, Problem> {
        let (given, mut plays) = (fleet.templar().without_host(), Vec::new());
        for mut play in playbooks.into_iter().flat_map(|book| book.plays) {
            let answers = answers(&play, &play.scope(&fleet, mode), &given)?;
            play.role.variables.push(answers);
            plays.push(Arc::new(play));
        }
        Ok(Self {
            fleet,
            plays,
            limit,
            mode,
        })
    }

    fn batches(&self, play: &Play) -> Result<(Vec<Cast>, Vec<Problem>), Problem> {
        let scope = play.scope(&self.fleet, self.mode);
        let (hosts, unmatched) = play.select(&self.fleet, self.limit.as_deref(), &scope)?;
        Ok((play.batches(&hosts, &scope)?, unmatched))
    }

    /// Fails on invalid tasks that a host would reach. Otherwise gives warnings.
    pub async fn rehearse(&self, forks: usize) -> Result<Vec<Problem>, Problems> {
        let (mut all, mut warnings, mut planned) = (Findings::default(), Vec::new(), Vec::new());
        let (mut writes_locally, mut has_run) = (false, false);
        for play in &self.plays {
            let mut found = play.role.inspect_after(writes_locally, &self.fleet.tags);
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
                match reach(play, &self.fleet, name, self.mode) {
                    Ok(host) => is_local |= host.is_local(),
                    Err(faults) if planned.is_empty() => found.faults.0.extend(faults.0),
                    Err(_) => {}
                }
            }
            if is_local {
                found = play.role.inspect_after(true, &self.fleet.tags);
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
        let (fleet, mut all) = (&self.fleet, Findings::default());
        // `None` for a host that does not answer, which the run itself will report.
        let mut gathered: HashMap<String, Option<Layer>> = HashMap::new();
        let mut left: HashMap<String, Vec<Layer>> = HashMap::new();
        for (play, hosts, gathers, writes_locally) in planned {
            let unseen = hosts
                .iter()
                .filter(|name| gathers && !gathered.contains_key(*name));
            let gather = |name: &String| {
                let (name, host) = (name.clone(), reach(play, fleet, name, self.mode));
                async move {
                    let facts = async { facts::gather(&host.ok()?).await.ok() }.await;
                    (name, facts.map(|facts| Layer::data(Rank::Facts, &facts)))
                }
            };
            let asked: Vec<_> = unseen.map(gather).collect();
            let answers: Vec<_> = stream::iter(asked).buffer_unordered(forks).collect().await;
            gathered.extend(answers);
            let cast = Cast {
                all: hosts.as_slice().into(),
                batch: hosts.clone(),
                ..Cast::default()
            };
            let play_vars = cast.variables(fleet);
            for name in hosts {
                let facts = match gathered.get(&name) {
                    Some(None) => continue,
                    facts => facts.into_iter().flatten(),
                };
                let left = left.entry(name.clone()).or_default();
                let scope = (facts.chain(left.iter()))
                    .fold(fleet.templar().scope(&name).with(&play_vars), |s, l| {
                        s.with(l)
                    });
                let base = play.role.base(&scope, Some(fleet), self.mode);
                let mut found = play
                    .role
                    .judge(&base, WalkMode::Host, &fleet.tags, writes_locally);
                left.append(&mut found.left);
                all.absorb(found);
            }
        }
        all
    }

    /// True if no host failed and nothing was cut short.
    pub async fn run(&self, events: &Events) -> Result<bool, Problem> {
        let fleet = &self.fleet;
        for play in &self.plays {
            let title: Arc<str> = play.title(&play.scope(fleet, self.mode)).into();
            for mut cast in self.batches(play)?.0 {
                let size = cast.batch.len();
                cast.batch = fleet.without_failed(&cast.batch);
                let (batch, is_lockstep) = (cast.batch.clone(), !cast.is_free);
                let most = cast.max_fail_percentage;
                if fleet.is_stopping() {
                    return Ok(false);
                }
                self.run_batch(play, cast, &title, events).await;
                let failed = batch.len() - fleet.without_failed(&batch).len();
                let share = 100.0 * failed as f64 / batch.len() as f64;
                let is_too_many = is_lockstep && most.is_some_and(|most| share > most);
                if failed > 0 && (failed == size || is_too_many) {
                    return Ok(false);
                } else if fleet.ends_play.swap(false, Ordering::Relaxed) {
                    break;
                }
            }
        }
        Ok(!fleet.has_failures() && !fleet.is_stopping())
    }

    async fn run_batch(&self, play: &Arc<Play>, cast: Cast, title: &Arc<str>, events: &Events) {
        let step_of = |host: &str| StepName {
            host: Some(host.into()),
            name: title.clone(),
        };
        events.send(Event::Planned(
            cast.batch.iter().map(|h| step_of(h)).collect(),
        ));
        let mut running = JoinSet::new();
        for seat in cast.seats(&self.fleet) {
            let (play, events, mode) = (play.clone(), events.clone(), self.mode);
            let step = step_of(seat.name());
            running.spawn(async move {
                let began = Instant::now();
                events.send(Event::Started(step.clone()));
                let reporter = Step::detached(Some(seat.name()), &step.name, events.clone());
                let end = match run_on_host(&play, &seat, &reporter, mode).await {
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
                let failure = Failure::new(format!("internal error: {error}"));
                self.fleet.mark_failed("");
                events.send(Event::Fault { step, failure });
            }
        }
    }
}

/// Touches no network.
fn reach(play: &Play, fleet: &Fleet, name: &str, mode: Mode) -> Result<Host, Problems> {
    let scope = fleet.templar().scope(name);
    let base = play.role.base(&scope, Some(fleet), mode);
    let context = &play.role.context;
    fleet.connections.host(name, context, &context.scope(&base))
}

async fn run_on_host(play: &Play, seat: &Seat, step: &Step, mode: Mode) -> Result<(), Failure> {
    let (fleet, name) = (seat.fleet(), seat.name());
    fleet.count(name, |_| {});
    let host = reach(play, fleet, name, mode).map_err(|faults| {
        fleet.count(name, |recap| recap.unreachable += 1);
        seat.fail();
        connections::failure(faults)
    })?;
    let run = Run {
        seat: Some(seat),
        ..Run::new(&host, step, fleet.templar().scope(name), mode)
    };
    Box::pin(play.role.run(&run)).await.map(drop)
}
