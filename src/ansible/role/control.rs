//! Tasks that act on the run and not on a host: `meta`, `include_vars`, `pause` and the like.

use std::io::IsTerminal;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::call::Call;
use super::halt::Halt;
use super::runner::Runner;
use super::task::{Context, Implicit, Meta, all_hold};
use super::vars_files;
use crate::ansible::modules::{Args, Decision};
use crate::ansible::template::{Error, Rank, Scope, Vars, text_of};
use crate::base::event::{Change, Mode, Outcome};
use crate::base::secret::redact;

/// Reads a line from the terminal. `None` if there is none.
pub(crate) fn ask(question: &str, echoes: bool) -> Option<String> {
    if !std::io::stdin().is_terminal() {
        return None;
    }
    let question = format!("{}: ", redact(question));
    if !echoes {
        return rpassword::prompt_password(question).ok();
    }
    eprint!("{question}");
    std::io::stdin().lines().next()?.ok()
}

impl Runner<'_, '_> {
    pub(crate) async fn meta(&mut self, action: Meta, context: &Context) -> Result<bool, Halt> {
        if !all_hold(&context.when, &self.scope(context)).map_err(|error| self.halt(error))? {
            return Ok(false);
        }
        match (action, self.run.batch_host) {
            (Meta::FlushHandlers, _) if !self.handlers.is_running => self.flush(false).await?,
            (Meta::EndRole, _) => return Err(Halt::RoleEnded),
            (Meta::EndHost | Meta::EndBatch | Meta::EndPlay, batch_host) => {
                if let Some(batch_host) = batch_host.filter(|_| action != Meta::EndHost) {
                    let ends_play = &batch_host.controller().ends_play;
                    ends_play.fetch_or(action == Meta::EndPlay, Ordering::Relaxed);
                    batch_host.update_status(|status| status.is_over = true);
                }
                return Err(Halt::HostEnded);
            }
            (Meta::ResetConnection, _) => {
                self.target.inventory_host.close().await;
                self.cache.observed.clear();
            }
            (Meta::ClearFacts, Some(batch_host)) => {
                let templar = &batch_host.controller().templar;
                templar.forget(batch_host.name(), Rank::Facts);
            }
            (Meta::ClearHostErrors, Some(batch_host)) => batch_host
                .controller()
                .clear_failures(&batch_host.play_hosts().all),
            _ => {}
        }
        Ok(false)
    }

    pub(crate) fn run_implicit(
        &mut self,
        implicit: &Implicit,
        context: &Context,
        title: &str,
    ) -> Result<bool, Halt> {
        let scope = self.scope(context);
        match implicit {
            Implicit::ReadVars { files, is_last_try } => {
                for file in files {
                    match vars_files::of_play(file, context.folders(), &self.scope(context)) {
                        Ok(layer) => self.base = self.base.with(&layer),
                        Err(Error::Undefined(_)) => {}
                        Err(_) if !is_last_try => {}
                        Err(error) => return Err(error.into()),
                    }
                }
                return Ok(false);
            }
            Implicit::CheckArguments(_) if !all_hold(&context.when, &scope)? => {
                self.skip(title);
                return Ok(false);
            }
            Implicit::CheckArguments(options) => check_arguments(options, &scope)?,
        }
        self.count(|recap| recap.ok += 1);
        self.run.step.task(title, Outcome::Ok);
        Ok(true)
    }

    /// Runs `call`, if it is one of those that need the run.
    pub(crate) async fn control(
        &mut self,
        call: &Call,
        args: &Args,
    ) -> Result<Option<Decision>, Halt> {
        let mut decision = Decision::default();
        match call.name.as_str() {
            "include_vars" => {
                let (layer, result) = vars_files::included(args, &call.search_path)?;
                self.remember_facts(&layer);
                decision.result = result;
            }
            "pause" => decision.result = self.pause(args).await?,
            "group_by" | "add_host" => decision = self.regroup(call, args)?,
            _ => return Ok(None),
        }
        Ok(Some(decision))
    }

    async fn pause(&mut self, args: &Args) -> Result<Vars, Halt> {
        let given = [("seconds", 1.0), ("minutes", 60.0)].into_iter();
        let mut given = given.filter_map(|(name, unit)| Some((name, args.text(name)?, unit)));
        let time = given.next().map(|(name, text, unit)| {
            let number = text.parse::<f64>().ok();
            let time = number.and_then(|n| Duration::try_from_secs_f64(n.max(0.0) * unit).ok());
            time.ok_or_else(|| Halt::failed(format!("`{name}` must be a number")))
        });
        let (start, mut answer) = (Instant::now(), None);
        let prompt = args.text("prompt");
        match time.transpose()? {
            _ if self.run.mode == Mode::Plan && self.play_context().is_none() => {
                if prompt.is_some() {
                    return Err(Halt::Unknown("a plan asks no questions".into()));
                }
            }
            Some(time) => {
                prompt.into_iter().for_each(|p| self.run.step.message(p));
                let stop = self.play_context().map(|p| p.stop.clone());
                let stop = stop.unwrap_or_default();
                stop.run_until_cancelled(tokio::time::sleep(time)).await;
            }
            None => {
                let question = prompt.unwrap_or("Press Enter to go on").to_owned();
                self.run.step.progress(&question);
                let echoes = args.allows("echo");
                let asked = tokio::task::spawn_blocking(move || ask(&question, echoes));
                answer = asked.await.ok().flatten();
                if answer.is_none() {
                    self.run
                        .step
                        .warn("not pausing, since there is no terminal");
                }
            }
        }
        if let Some(batch_host) = self.run.batch_host {
            // Whatever was waited for may have happened on any host.
            let changes = &batch_host.controller().delegated_changes;
            changes.fetch_add(1, Ordering::Relaxed);
        }
        self.cache.observed.clear();
        Ok(Vars::from_iter([
            ("user_input".into(), answer.unwrap_or_default().into()),
            ("delta".into(), start.elapsed().as_secs().into()),
            ("rc".into(), 0.into()),
        ]))
    }

    fn regroup(&mut self, call: &Call, args: &Args) -> Result<Decision, Halt> {
        let batch_host = (self.run.batch_host)
            .ok_or_else(|| Halt::failed("this run has no inventory to change"))?;
        let names = |key| -> Vec<String> {
            let names = args.list(key).into_iter();
            names.map(|name| name.replace(' ', "-")).collect()
        };
        let mut vars = Vars::new();
        let (host, groups) = if call.name == "group_by" {
            let group = args.required("key")?.replace(' ', "-");
            (batch_host.name(), vec![group])
        } else {
            let given = args.values.clone().into_iter();
            vars.extend(given.map(|(key, value)| (key, vars_files::literal(value))));
            vars.retain(|key, _| !["name", "groups"].contains(&key.as_str()));
            (args.required("name")?, names("groups"))
        };
        let is_new = batch_host.controller().change_inventory(|inventory| {
            inventory.add_to_groups(host, &groups, &names("parents"), &vars, &args.origin)
        });
        let mut decision = Decision::default();
        if is_new.map_err(|problem| Halt::Failed(problem.into()))? {
            let groups = if groups.is_empty() {
                "all".into()
            } else {
                groups.join(", ")
            };
            let summary = format!("put {host} in {groups}, for this run");
            decision.changes.push(Change::new(summary));
        }
        Ok(decision)
    }
}

/// Checks `required` and `choices` of a role's `argument_specs`.
fn check_arguments(options: &Value, scope: &Scope) -> Result<(), Halt> {
    let mut faults = Vec::new();
    for (name, spec) in options.as_object().into_iter().flatten() {
        let choices = spec.get("choices").and_then(Value::as_array);
        let is_required = spec.get("required") == Some(&Value::Bool(true));
        if choices.is_none() && !is_required {
            continue;
        }
        match (scope.get(name), choices) {
            (Ok(None), _) if is_required => faults.push(format!("`{name}` is required")),
            (Ok(Some(value @ (Value::String(_) | Value::Number(_)))), Some(choices)) => {
                let choices: Vec<String> = choices.iter().map(text_of).collect();
                if !choices.contains(&text_of(&value))
                    && spec.get("type").is_none_or(|t| t != "list")
                {
                    faults.push(format!("`{name}` must be one of {}", choices.join(", ")));
                }
            }
            _ => {}
        }
    }
    match faults.is_empty() {
        true => Ok(()),
        false => Err(Halt::failed(faults.join("; "))),
    }
}
