//! Finds, before the first change, the invalid tasks that a run would reach.

use std::collections::{BTreeMap, BTreeSet};

use super::call::Call;
use super::include::Loaded;
use super::keywords::holds_template;
use super::parse::unknown;
use super::task::{Context, Handler, texts};
use super::walk::{Visit, Visitor, Walk, WalkMode};
use super::{Controller, Role, Tags};
use crate::ansible::modules::Type;
use crate::ansible::template::{Error, Layer, Scope, is_template, text_of};
use crate::base::event::Mode;
use crate::base::problem::{Location, Problem, Problems};

#[derive(Debug, Default)]
pub(crate) struct Findings {
    /// In tasks that will be reached.
    pub faults: Problems,
    /// In tasks whose condition cannot be judged yet.
    pub doubts: Problems,
    /// Knowing the host would tell more.
    pub depends_on_host: bool,
    /// A task gathers facts.
    pub(super) gathers: bool,
    /// A task adds hosts or groups.
    pub(super) regroups: bool,
    /// A task may make files on this machine.
    pub(super) writes_locally: bool,
    /// The paths that tasks which are sure to run would write, as far as they can be known.
    pub writes: Vec<(String, Location)>,
    /// The units that tasks may start or stop. `None` is one whose name is not known yet.
    pub units: BTreeSet<Option<String>>,
    /// The variables that the tasks would leave behind.
    pub left: Vec<Layer>,
}

/// Sorts by location, and drops duplicates.
pub(super) fn tidy(problems: &mut Problems) {
    let all = &mut problems.0;
    all.sort_by(|a, b| (&a.location, &a.message).cmp(&(&b.location, &b.message)));
    all.dedup();
}

impl Findings {
    pub(crate) fn absorb(&mut self, other: Findings) {
        self.faults.0.extend(other.faults.0);
        self.doubts.0.extend(other.doubts.0);
        self.depends_on_host |= other.depends_on_host;
        self.regroups |= other.regroups;
        self.tidy();
    }

    fn tidy(&mut self) {
        tidy(&mut self.faults);
        tidy(&mut self.doubts);
        self.doubts.0.retain(|doubt| !self.faults.0.contains(doubt));
    }

    pub(super) fn warning(doubt: &Problem) -> Problem {
        Problem {
            message: format!("{}; a host that comes to this task fails", doubt.message),
            ..doubt.clone()
        }
    }

    /// The doubts, as warnings.
    pub(crate) fn warnings(&self) -> Vec<Problem> {
        self.doubts.0.iter().map(Self::warning).collect()
    }
}

struct Checker {
    found: Findings,
    mode: WalkMode,
    handlers: Vec<Handler>,
    /// By their index in `handlers`, with whether a task that is sure to run notifies them.
    notified: BTreeMap<usize, bool>,
    /// An earlier task may have made a file on this machine, or brought handlers.
    may_have_written: bool,
    may_have_handlers: bool,
}

impl Checker {
    fn argument(&self, call: &Call, name: &str, visit: &Visit) -> Option<String> {
        let (_, written) = call.args.get(name)?;
        let is_known = self.mode != WalkMode::Files || !holds_template(&written.value);
        let value = is_known.then(|| written.read(name, Type::Text, visit.scope));
        Some(text_of(&value?.ok()??))
    }

    fn note_effects(&mut self, call: &Call, visit: &Visit) {
        if ["service", "systemd", "systemd_service"].contains(&call.name.as_str()) {
            let unit = self.argument(call, "name", visit);
            if call.args.contains_key("state") || !call.spread.is_empty() {
                self.found.units.insert(unit);
            }
        }
        let is_delegated =
            ["delegate_to", "connection"].map(|key| visit.context.settings.contains_key(key));
        let only_checks = visit.context.settings.contains_key("check_mode");
        let writes = call.edits_files() || call.name == "get_url";
        let runs = visit.is_sure || self.mode == WalkMode::Guess;
        if !writes || !runs || only_checks || is_delegated.contains(&true) {
            return;
        }
        let argument = |name| self.argument(call, name, visit);
        let Some(mut path) = argument("dest").or_else(|| argument("path")) else {
            return;
        };
        match argument("state").as_deref() {
            // These may leave the file as it is, which only the host can tell.
            None | Some("file" | "directory") if call.name == "file" => return,
            _ if call.name != "file" && call.args.contains_key("force") => return,
            _ => {}
        }
        if path.ends_with('/') {
            let source = argument("src").unwrap_or_default();
            path += source.rsplit('/').next().unwrap_or_default();
        }
        self.found.writes.push((path, call.location.clone()));
    }

    fn notify(&mut self, visit: &Visit) {
        let Some(notify) = visit.context.settings.get("notify") else {
            return;
        };
        if self.mode == WalkMode::Files && holds_template(&notify.value) {
            return;
        }
        let names = notify.read("notify", Type::Any, visit.scope);
        for name in texts(names.unwrap_or_default()) {
            let topics = || self.handlers.iter().flat_map(Handler::topics);
            let mut is_handled = self.may_have_handlers || topics().any(is_template);
            for (at, handler) in self.handlers.iter().enumerate() {
                if handler
                    .topics()
                    .any(|topic| handler.is_called(topic, &name))
                {
                    is_handled = true;
                    *self.notified.entry(at).or_default() |= visit.is_sure;
                }
            }
            if !is_handled {
                let message = format!("there is no handler `{name}`");
                let help = "add it to the handlers";
                let fault = unknown(&notify.at, message, &name, topics(), help);
                self.faults(&fault.into(), visit.is_sure);
            }
        }
    }
}

impl Visitor for Checker {
    fn call(&mut self, call: &Call, visit: &Visit) {
        let Visit { context, scope, .. } = visit;
        self.notify(visit);
        self.note_effects(call, visit);
        self.found.gathers |= ["setup", "gather_facts"].contains(&call.name.as_str());
        self.found.regroups |= ["group_by", "add_host"].contains(&call.name.as_str());
        for (name, (kind, written)) in &call.args {
            let is_checked = matches!(kind, Type::Choice(_)) || call.reads_local_file(name);
            if !is_checked || !holds_template(&written.value) {
                continue;
            }
            self.found.depends_on_host = true;
            if self.mode != WalkMode::Files
                && let Err(Error::Invalid(fault)) = written.read(name, *kind, scope)
            {
                self.faults(&fault.into(), visit.is_sure);
            }
        }
        match call.check_source((self.mode != WalkMode::Files).then_some(scope)) {
            Ok(faults) => self.faults(&faults, visit.is_sure),
            Err(_) if self.may_have_written || context.settings.contains_key("ignore_errors") => {}
            Err(missing) => self.faults(&missing.into(), visit.is_sure),
        }
        let leaves = ["delegate_to", "connection"].map(|key| context.settings.contains_key(key));
        self.may_have_written |= call.name == "fetch" || leaves.contains(&true);
    }

    fn faults(&mut self, faults: &Problems, is_sure: bool) {
        let found = &mut self.found;
        found.depends_on_host |= !is_sure && !faults.is_empty();
        let list = if is_sure {
            &mut found.faults
        } else {
            &mut found.doubts
        };
        for fault in &faults.0 {
            if !list.0.contains(fault) {
                list.push(fault.clone());
            }
        }
    }

    fn included(&mut self, what: Option<(&Loaded, &Context)>) {
        match what {
            Some((loaded, around)) => {
                let handlers = loaded.handlers.iter();
                self.handlers.extend(handlers.map(|h| h.within(around)));
            }
            None => (self.found.depends_on_host, self.may_have_handlers) = (true, true),
        }
    }
}

impl Role {
    /// What the files alone show.
    pub(crate) fn inspect(&self, tags: &Tags) -> Findings {
        self.inspect_after(false, tags)
    }

    /// The paths that it writes under one condition or another, as far as the files tell.
    pub(crate) fn may_write(&self) -> impl Iterator<Item = String> + use<> {
        let found = self.judge(&Scope::empty(), WalkMode::Guess, &Tags::default(), false);
        found.writes.into_iter().map(|(path, _)| path)
    }

    pub(super) fn inspect_after(&self, writes_locally: bool, tags: &Tags) -> Findings {
        self.judge(&Scope::empty(), WalkMode::Files, tags, writes_locally)
    }

    /// What a run with the variables of `scope` would reach. It touches no host.
    pub(crate) fn precheck(&self, scope: &Scope, controller: &Controller, mode: Mode) -> Findings {
        let base = self.base(scope, Some(controller), mode);
        self.judge(&base, WalkMode::Host, &controller.tags, false)
    }

    /// With `writes_locally`, an earlier play may have made the files that this one names.
    pub(super) fn judge(
        &self,
        base: &Scope,
        mode: WalkMode,
        tags: &Tags,
        writes_locally: bool,
    ) -> Findings {
        let checker = Checker {
            found: Findings::default(),
            mode,
            handlers: self.handlers.iter().map(|h| Handler::clone(h)).collect(),
            notified: BTreeMap::new(),
            may_have_written: writes_locally,
            may_have_handlers: false,
        };
        let mut walk = Walk::new(base, mode, tags, checker);
        walk.tasks(&self.tasks, &self.context, true);
        walk.tags = None;
        for (at, handler) in walk.visitor.handlers.clone().iter().enumerate() {
            let notified = walk.visitor.notified.get(&at).copied();
            if notified.is_some() || mode == WalkMode::Files {
                let task = std::slice::from_ref(&handler.task);
                walk.tasks(task, &handler.context, notified == Some(true));
            }
        }
        let mut found = walk.visitor.found;
        found.left = walk.left;
        found.writes_locally = walk.visitor.may_have_written;
        found.tidy();
        found
    }
}
