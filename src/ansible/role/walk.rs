//! Goes through tasks without running them, and follows variables as far as they can be known.

use std::sync::Arc;

use super::call::Call;
use super::include::{Include, Loaded, NotLoaded};
use super::looping::loop_items;
use super::task::{Body, Context, Implicit, Meta, Task, Written};
use super::{Tags, vars_files};
use crate::ansible::template::{Layer, Rank, Scope, Vars, text_of};
use crate::base::problem::Problems;

/// Includes and loops multiply. A walk may stop early, since the run checks every task again.
const MAX_VISITS: usize = 100_000;
const MAX_INCLUDE_DEPTH: usize = 24;
const NOT_YET: &str = "the task that sets it has not run";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WalkMode {
    /// No host is known, so no condition is judged.
    Files,
    /// What depends on a result is unknown.
    Host,
    /// As `Host`, but a task that may run is taken to run, and none is taken to fail.
    Guess,
}

/// A loop item of a task that may run.
pub(crate) struct Visit<'v> {
    pub task: &'v Task,
    pub context: &'v Context,
    pub scope: &'v Scope,
    pub is_sure: bool,
}

pub(crate) trait Visitor {
    fn call(&mut self, call: &Call, visit: &Visit);
    fn faults(&mut self, _: &Problems, _is_sure: bool) {}
    /// An include with what it brings and what surrounds that, or `None` if that is unknown.
    fn included(&mut self, _: Option<(&Loaded, &Context)>) {}
    fn has_enough(&self) -> bool {
        false
    }
}

pub(crate) struct Walk<'w, V> {
    pub scope: Scope,
    pub tags: Option<&'w Tags>,
    pub visitor: V,
    /// The variables that the tasks passed so far would leave for later plays.
    pub left: Vec<Layer>,
    /// `scope` without those.
    base: Scope,
    mode: WalkMode,
    /// Variables that this walk has not seen may be defined.
    has_unknown_vars: bool,
    /// Whether a `meta` task has ended the role, or the play: `Some(false)` if it may have.
    ended: [Option<bool>; 2],
    in_rescue: bool,
    open: Vec<String>,
    visits: usize,
}

impl<'w, V: Visitor> Walk<'w, V> {
    pub(crate) fn new(scope: &Scope, mode: WalkMode, tags: &'w Tags, visitor: V) -> Self {
        Self {
            scope: scope.guessing(),
            base: scope.guessing(),
            tags: Some(tags),
            visitor,
            left: Vec::new(),
            mode,
            has_unknown_vars: false,
            ended: [None; 2],
            in_rescue: false,
            open: Vec::new(),
            visits: 0,
        }
    }

    pub(crate) fn tasks(&mut self, tasks: &[Task], around: &Context, is_sure: bool) {
        for task in tasks {
            let is_over = self.ended.contains(&Some(true)) || self.visits > MAX_VISITS;
            if is_over || self.visitor.has_enough() {
                return;
            }
            self.task(task, around, is_sure && self.ended == [None; 2]);
        }
    }

    fn task(&mut self, task: &Task, around: &Context, is_sure: bool) {
        let context = around.enter(&task.context);
        if task.is_leaf()
            && self
                .tags
                .is_none_or(|t| task.is_selected(&context, t, &self.scope))
        {
            self.leaf(task, around, &context, is_sure);
        }
        match &task.body {
            Body::Block([body, rescue, always]) => {
                self.tasks(body, &context, is_sure);
                if self.mode != WalkMode::Guess {
                    let outer = std::mem::replace(&mut self.in_rescue, true);
                    self.tasks(rescue, &context, is_sure);
                    self.in_rescue = outer;
                }
                self.tasks(always, &context, is_sure);
            }
            Body::Role { body, .. } => {
                let [outer, _] = self.ended;
                self.tasks(body, &context, is_sure);
                self.ended[0] = outer;
            }
            _ => {}
        }
    }

    /// `None` if it cannot be told.
    fn holds(&self, conditions: &[Written], scope: &Scope) -> Option<bool> {
        let mut verdict = Some(true);
        for condition in conditions {
            let text = text_of(&condition.value);
            let asks_for_names = ["defined", "default", " in "]
                .iter()
                .any(|w| text.contains(w));
            let is_uncertain =
                (self.has_unknown_vars && asks_for_names) || text.contains("hostvars");
            match (self.mode, scope.holds(&text, &condition.at)) {
                (WalkMode::Files, _) | (_, Err(_)) => verdict = None,
                (WalkMode::Host, _) if is_uncertain => verdict = None,
                (_, Ok(false)) => return Some(false),
                (_, Ok(true)) => {}
            }
        }
        verdict
    }

    fn leaf(&mut self, task: &Task, around: &Context, context: &Context, is_sure: bool) {
        let (layers, is_sure) = match loop_items(task, &context.scope(&self.scope)) {
            Ok(loop_items) if self.mode != WalkMode::Files || task.items.is_none() => (
                loop_items.into_iter().map(|item| item.layer).collect(),
                is_sure,
            ),
            found => {
                let name = task.items.as_ref().map_or("item", |items| &items.variable);
                let is_sure = is_sure && found.is_ok_and(|loop_items| !loop_items.is_empty());
                (vec![Layer::unknown(Rank::Data, name, NOT_YET)], is_sure)
            }
        };
        let mut may_run = false;
        for layer in layers {
            self.visits += 1;
            let scope = context.scope(&self.scope).with(&layer);
            let holds = self.holds(&context.when, &scope);
            if holds == Some(false) || self.visitor.has_enough() {
                continue;
            }
            may_run = true;
            let is_sure = is_sure && holds.is_some();
            self.visitor.faults(&task.faults, is_sure);
            let visit = Visit {
                task,
                context,
                scope: &scope,
                is_sure,
            };
            match &task.body {
                Body::Call(call) => self.call(call, &visit),
                Body::Include(include) => {
                    self.include(include, include.inner(task, around, &layer), &visit);
                }
                Body::Meta(Meta::EndRole) => self.ended[0] = Some(is_sure && !self.in_rescue),
                Body::Meta(Meta::EndHost | Meta::EndBatch | Meta::EndPlay) => {
                    self.ended[1] = Some(is_sure && !self.in_rescue);
                }
                Body::Implicit(Implicit::ReadVars { files, .. }) => {
                    for file in files {
                        let scope = context.scope(&self.scope);
                        match vars_files::of_play(file, context.folders(), &scope) {
                            Ok(layer) => self.expose(&layer),
                            Err(_) => self.has_unknown_vars = true,
                        }
                    }
                }
                _ => {}
            }
        }
        match &task.register {
            Some(name) if may_run => self.set(Layer::unknown(Rank::Results, name, NOT_YET)),
            Some(name) => {
                let result = Vars::from_iter([(name.clone(), task.skipped_result())]);
                self.set(Layer::data(Rank::Results, &result));
            }
            None => {}
        }
    }

    fn set(&mut self, layer: Layer) {
        self.left = Layer::condensed(self.left.iter().chain([&layer]));
        self.scope = (self.left.iter()).fold(self.base.clone(), |scope, layer| scope.with(layer));
    }

    /// Adds variables that last for this play only.
    fn expose(&mut self, layer: &Layer) {
        (self.base, self.scope) = (self.base.with(layer), self.scope.with(layer));
    }

    fn call(&mut self, call: &Call, visit: &Visit) {
        self.visitor.call(call, visit);
        let Visit { context, scope, .. } = visit;
        let is_shared = ["run_once", "delegate_facts"].map(|key| context.settings.get(key));
        let is_sure = visit.is_sure && !self.in_rescue && matches!(is_shared, [None, None]);
        let takes_it = is_sure || self.mode == WalkMode::Guess;
        match call.name.as_str() {
            _ if self.mode == WalkMode::Files => {}
            "set_fact" => {
                let (mut args, fault) = call.render(context, scope, false);
                for name in call.fact_names().chain(args.values.keys()) {
                    self.set(Layer::unknown(Rank::Results, name, NOT_YET));
                }
                self.has_unknown_vars |= fault.is_some();
                args.values.retain(|_, _| takes_it);
                self.set(Layer::data(Rank::Results, &args.values));
            }
            "include_vars" => {
                let (args, _) = call.render(context, scope, false);
                match vars_files::included(&args, &call.search_path) {
                    Ok((layer, _)) if takes_it => self.set(layer),
                    Ok((_, result)) => {
                        let facts = result.get("ansible_facts").and_then(|f| f.as_object());
                        for name in facts.into_iter().flat_map(Vars::keys) {
                            self.set(Layer::unknown(Rank::IncludedVars, name, NOT_YET));
                        }
                    }
                    Err(_) => self.has_unknown_vars = true,
                }
            }
            "group_by" | "add_host" => {
                for name in ["group_names", "groups"] {
                    self.set(Layer::unknown(Rank::Data, name, NOT_YET));
                }
            }
            name => self.has_unknown_vars |= name.ends_with("_facts") || name == "getent",
        }
    }

    fn include(&mut self, include: &Include, mut inner: Context, visit: &Visit) {
        let loaded = match self.mode != WalkMode::Files || include.is_literal() {
            true => include.load(visit.scope),
            false => return self.skip_unknown_include(),
        };
        let loaded: Arc<Loaded> = match loaded {
            Ok(loaded) => loaded,
            Err(NotLoaded::Name(_)) => return self.skip_unknown_include(),
            Err(NotLoaded::Faults(faults)) => return self.visitor.faults(&faults, visit.is_sure),
        };
        if self.open.contains(&loaded.key) || self.open.len() >= MAX_INCLUDE_DEPTH {
            return;
        }
        inner.layers.splice(..0, loaded.variables.iter().cloned());
        for layer in loaded.variables.iter().filter(|_| include.is_public) {
            self.expose(layer);
        }
        self.visitor.included(Some((&loaded, &inner)));
        self.open.push(loaded.key.clone());
        self.tasks(&loaded.tasks, &inner, visit.is_sure);
        self.open.pop();
    }

    fn skip_unknown_include(&mut self) {
        self.has_unknown_vars = true;
        self.visitor.included(None);
    }
}
