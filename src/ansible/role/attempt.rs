//! One loop item of one task: compare, change, and evaluate the result.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use super::call::Call;
use super::halt::Halt;
use super::outcome::{Attempt, Effect, printed, summary};
use super::runner::Runner;
use super::task::{Job, all_hold};
use crate::ansible::modules::{
    Answer, Args, Decision, ModuleKind, Observed, Query, Sources, Stop, Type,
};
use crate::base::event::{Change, Failure, Mode};
use crate::base::secret::redact;
use crate::base::shell::Script;
use crate::base::vault;
use crate::ssh::User;

/// Set on a task of a built-in role that writes what the user gave.
const USERS_CONTENT: &str = "provision_users_content";

/// A task with its keywords rendered for one loop item.
pub(super) struct Invocation<'t> {
    job: Job<'t>,
    pub user: User,
    pub exports: Script,
    handlers: BTreeSet<usize>,
    only_compares: bool,
    is_hidden: bool,
    is_users: bool,
}

/// A host may have made its output, or a checksum, from a secret that the task gave it.
fn mask_derived_results(decision: &Decision, args: &Args, exports: &Script) {
    if !vault::has_secrets() {
        return;
    }
    let values = serde_json::Value::Object(args.values.clone());
    let given = format!("{values}\n{}", exports.as_str());
    if !vault::is_secret(&given) {
        return;
    }
    for name in ["stdout", "checksum", "md5sum"] {
        if let Some(text) = decision.result.get(name).and_then(|value| value.as_str()) {
            vault::mask(text);
        }
    }
}

impl Runner<'_, '_> {
    pub(crate) async fn run_item(&mut self, job: Job<'_>) -> Result<Attempt, Halt> {
        let Job(task, call, context) = job;
        self.cache.items_since_change = self.cache.items_since_change.map(|count| count + 1);
        let scope = self.scope(context);
        let (mut args, fault) = call.render(context, &scope, task.register.is_some());
        if self.working_dir().is_some() {
            call.default_chdir(&mut args);
        }
        let limit = context.seconds("timeout", &scope)?;
        let end = match (fault, limit.filter(|limit| !limit.is_zero())) {
            (Some(error), _) => Err(self.halt(error)),
            (None, None) => self.repeat(job, &mut args).await,
            (None, Some(limit)) => {
                let work = Box::pin(self.repeat(job, &mut args));
                tokio::time::timeout(limit, work).await.unwrap_or_else(|_| {
                    let limit = humantime::format_duration(limit);
                    Err(Halt::failed(format!("the task took longer than {limit}")))
                })
            }
        };
        if let Err(halt) = &end {
            self.mark_unknown(call, &args, halt);
        }
        end
    }

    /// On this machine a path starts at the playbook's folder, as it does in Ansible.
    pub(crate) fn working_dir(&self) -> Option<PathBuf> {
        let controller = self.controller().filter(|_| self.target.host.is_local())?;
        Some(controller.folder.clone())
    }

    /// Whatever a task with an unknown result is about may or may not have changed.
    pub(crate) fn mark_unknown(&mut self, call: &Call, args: &Args, halt: &Halt) {
        if let Halt::Unknown(reason) = halt
            && call.module.kind != ModuleKind::ReadOnly
        {
            let unknown = |query| (query, Answer::Unknown(reason.clone()));
            let (exports, start) = (Script::default(), self.working_dir());
            let (paths, mut args) = (call.paths(&exports, start.as_deref()), args.clone());
            // Paths that depend on the host stay as they are written.
            let _ = paths.expand(&mut args, &Observed::default());
            let queries = (call.module.probe)(&args).into_iter();
            self.assume(&Vec::from_iter(queries.map(unknown)));
        }
    }

    async fn repeat(&mut self, job: Job<'_>, args: &mut Args) -> Result<Attempt, Halt> {
        let Job(task, call, context) = job;
        let scope = self.scope(context);
        let invocation = Invocation {
            job,
            user: match call.needs_no_host() {
                true => User::Login,
                false => context.user(&self.run.default_user, &self.scope_of_target(context))?,
            },
            exports: match context.exports(&scope) {
                // An `environment` may use the facts that are yet to be gathered.
                Err(_) if call.needs_no_host() || task.is_implied => Script::default(),
                exports if self.target.is_delegated || self.run.exports.is_empty() => exports?,
                exports => Script::from_iter([self.run.exports.clone(), exports?]),
            },
            handlers: self.notified_by(context, &scope)?,
            only_compares: match context.flag("check_mode", &scope)? {
                Some(wanted) if wanted || self.play_context().is_some() => wanted,
                _ => self.run.mode == Mode::Plan,
            },
            is_hidden: context.is_hidden(&scope),
            is_users: !matches!(call.sources, Sources::Embedded(_))
                || matches!(scope.get(USERS_CONTENT), Ok(Some(_))),
        };
        self.handlers.reached.extend(&invocation.handlers);
        args.wants_diff = !invocation.is_hidden && context.flag("diff", &scope)? != Some(false);
        let retries = context.setting("retries", Type::Count, &scope)?;
        let retries = retries.and_then(|count| count.as_u64());
        let Some(retries) = retries.or((!task.until.is_empty()).then_some(3)) else {
            return self.attempt(&invocation, args, None).await;
        };
        let delay = context.seconds("delay", &scope)?;
        let delay = delay.unwrap_or(Duration::from_secs(5));
        let mut tries = 0;
        loop {
            tries += 1;
            let mut attempt = self.attempt(&invocation, args, Some(tries)).await?;
            if invocation.only_compares
                && (!attempt.changes.is_empty() || attempt.effect != Effect::Made)
            {
                return Ok(attempt);
            }
            let is_done = match task.until.is_empty() {
                true => attempt.failure.is_none(),
                false => all_hold(&task.until, &self.scope(context))?,
            };
            if is_done {
                return Ok(attempt);
            }
            if invocation.only_compares {
                return Err(Halt::Unknown("a plan does not wait for `until`".into()));
            }
            if tries > retries {
                let mut failure = attempt.failure.unwrap_or_else(|| {
                    Failure::new("`until` does not hold").with_output(printed(&attempt.result))
                });
                failure.message += &format!(" after {tries} tries");
                attempt.failure = Some(failure);
                attempt.result.insert("attempts".into(), retries.into());
                attempt.update_result();
                return Ok(attempt);
            }
            let text = format!("{}: retry {tries} of {retries}", task.title(&scope));
            self.run.step.progress(text);
            tokio::time::sleep(delay).await;
            self.cache.observed.clear();
        }
    }

    async fn attempt(
        &mut self,
        invocation: &Invocation<'_>,
        args: &mut Args,
        tries: Option<u64>,
    ) -> Result<Attempt, Halt> {
        let (Job(task, call, _), handlers) = (invocation.job, &invocation.handlers);
        let mut decided = self.decide(invocation, args).await;
        let disrupts =
            decided.as_ref().is_ok_and(|d| !d.changes.is_empty()) && !handlers.is_empty();
        if disrupts && !invocation.only_compares && self.pass_gate().await? {
            decided = self.decide(invocation, args).await;
        }
        let (mut decision, mut failure) = match decided {
            Ok(decision) => (decision, None),
            Err(Halt::Failed(failure)) => (Decision::default(), Some(failure)),
            Err(halt) => return Err(halt),
        };

        if let Some(owner) = self.run.owner {
            let host = self.target.host.name();
            for path in &decision.touches {
                owner.allow_write(host, path).map_err(Halt::Fatal)?;
            }
        }

        let mut newly_pending = BTreeSet::new();
        if invocation.only_compares {
            self.assume(&decision.effects);
            if self.run.batch_host.is_none()
                && decision.changes.is_empty()
                && !decision.parts.is_empty()
            {
                (self.run.step).warn(decision.upkeep.unwrap_or("apply will tidy up here"));
            }
            let is_check_mode = self.play_context().is_some() || self.run.mode == Mode::Apply;
            let is_bare = decision.is_command && !call.is_guarded();
            if is_check_mode && (is_bare || decision.skips_check || decision.needs_a_run.is_some())
            {
                let what = decision.needs_a_run.clone().unwrap_or(summary(&decision));
                let attempt = Attempt::withheld(&what, decision.result, decision.is_command);
                return Ok(attempt);
            }
            if let Some(what) = &decision.needs_a_run {
                return Err(Halt::Unknown(format!("a plan does not {what}")));
            }
            let is_judged = task.register.is_some() || !task.changed_when.is_empty();
            if decision.changed_if.is_some() || (decision.is_command && is_judged) {
                let what = summary(&decision);
                return Err(Halt::Unknown(format!("a plan does not {what}")));
            }
        } else if !decision.parts.is_empty() || decision.action.is_some() {
            let none = BTreeSet::new();
            let notified = if decision.changes.is_empty() {
                &none
            } else {
                handlers
            };
            newly_pending = self.mark_pending(notified, &decision.touches).await?;
            let end = self.apply(invocation, &mut decision).await;
            self.note_action(decision.is_command);
            end?;
        }
        failure = failure.or(decision.failure.take());
        let is_shown = self.play_context().is_some_and(|play| play.shows_output);
        if is_shown || (task.register.is_some() && failure.is_none()) {
            mask_derived_results(&decision, args, &invocation.exports);
        }
        if invocation.is_users {
            decision.changes.iter_mut().for_each(Change::mark_as_users);
        }

        let is_cacheable = call.name == "set_fact" && args.is("cacheable");
        self.keep_facts(call, &decision.facts, is_cacheable);
        if let Some(text) = decision.message.filter(|_| !invocation.is_hidden) {
            self.run.step.message(redact(&text));
        }
        // A command that failed has still run. Anything else that failed is not reported as made.
        let may_be_half_made =
            failure.is_some() && !decision.is_command && !decision.all_or_nothing;
        if failure.is_some() && !decision.is_command {
            decision.changes.clear();
        }
        decision
            .result
            .extend(tries.map(|tries| ("attempts".to_owned(), tries.into())));
        let result = decision.result;
        if result.get("skipped").is_some_and(|skipped| skipped == true) {
            return Ok(Attempt::new(Effect::Skipped, Vec::new(), None, result));
        }
        let mut attempt = Attempt::new(Effect::Made, decision.changes, failure, result);
        if !(invocation.only_compares && decision.is_command) {
            self.judge(&mut attempt, invocation)?;
        }
        if attempt.changes.is_empty() && !may_be_half_made {
            self.clear_pending(&newly_pending).await?;
        } else if attempt.failure.is_none() && !attempt.changes.is_empty() && !handlers.is_empty() {
            self.mark_pending(handlers, &[]).await?;
            self.handlers.notified.extend(handlers);
        } else if decision.is_command {
            self.clear_pending(&newly_pending).await?;
        }
        Ok(attempt)
    }

    /// Applies `changed_when` and `failed_when`, which see the result under its registered name.
    fn judge(&mut self, attempt: &mut Attempt, invocation: &Invocation) -> Result<(), Halt> {
        let Job(task, _, context) = invocation.job;
        let publish = |runner: &mut Self, attempt: &mut Attempt| {
            attempt.update_result();
            if let Some(name) = &task.register {
                runner.set(name, attempt.result.clone().into());
            }
            runner.scope(context)
        };
        let scope = publish(self, attempt);
        if !task.changed_when.is_empty() {
            match all_hold(&task.changed_when, &scope) {
                Ok(false) => attempt.changes.clear(),
                Ok(true) if attempt.changes.is_empty() => {
                    attempt.changes.push(Change::new("count as a change"))
                }
                // The failure is the cause of a result that lacks what the condition uses.
                Err(error) if attempt.failure.is_none() => return Err(error.into()),
                _ => {}
            }
        }
        if !task.failed_when.is_empty() {
            let scope = publish(self, attempt);
            let output = printed(&attempt.result);
            let fallback = Failure::new("`failed_when` holds").with_output(output);
            let failure = attempt.failure.take().unwrap_or(fallback);
            let holds = all_hold(&task.failed_when, &scope)?;
            attempt.failure = holds.then_some(failure);
            attempt
                .result
                .insert("failed_when_result".into(), holds.into());
        }
        publish(self, attempt);
        Ok(())
    }

    fn assume(&mut self, effects: &[(Query, Answer)]) {
        if self.run.mode == Mode::Plan {
            let cache = &mut self.cache;
            for observed in cache.observed.values_mut().chain([&mut cache.assumed]) {
                effects
                    .iter()
                    .for_each(|(query, answer)| observed.assume(query, answer));
            }
        }
    }

    async fn decide(
        &mut self,
        invocation: &Invocation<'_>,
        args: &mut Args,
    ) -> Result<Decision, Halt> {
        let (Job(_, call, _), user) = (invocation.job, &invocation.user);
        if let Some(decision) = self.control(call, args).await? {
            return Ok(decision);
        }
        let start = self.working_dir();
        let paths = call.paths(&invocation.exports, start.as_deref());
        loop {
            let host = self.observed(user);
            let expanded = paths.expand(args, host);
            match expanded.and_then(|()| (call.module.compare)(args, host)) {
                Err(Stop::Needs(query)) => {
                    let likely = paths.queries(args, host);
                    self.observe(user, query, likely).await?
                }
                Err(Stop::Lacks(what)) if invocation.only_compares => {
                    return Err(Halt::Unknown(format!(
                        "{what} (an earlier step may change that)"
                    )));
                }
                decided => return Ok(decided?),
            }
        }
    }
}
