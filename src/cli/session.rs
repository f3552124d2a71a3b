//! What one invocation shares between its parts: the global flags, the log, signals and output.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json};

use super::flags::{DEFAULT_FILE, Global, HostFlags, Login, Source};
use super::interrupt::Interrupts;
use super::report::log::{self, LogFile};
use super::report::{Format, Report, Settings, Stream, clean, json};
use super::{Error, Exit, host_keys, passwords, prompt};
use crate::ansible::cfg::Config;
use crate::ansible::role::Tags;
use crate::base::event::Mode;
use crate::base::problem::Problem;
use crate::base::shell::quote;
use crate::base::timeline::Lap;
use crate::base::vault;
use crate::config::Overrides;
use crate::config::values::VersionRequest;
use crate::ssh::Prompt;
use crate::steps::project::Project;

const DEFAULT_FORKS: usize = 100;
pub(crate) const DECLINED: &str = "not confirmed";

pub(crate) struct Session {
    pub global: Global,
    /// Set before anything can fail, since a plan's summary has a shape of its own.
    pub mode: Mode,
    /// Set by a command that works whichever version the file names.
    pub any_version: bool,
    /// Set by a command that works even with no bundle to install from.
    pub installs_nothing: bool,
    /// Set by a command that goes on without what Vault holds, if it is given no password.
    pub needs_no_vault: bool,
    /// Set by a command that has `--tags`.
    pub tags: Tags,
    pub interrupts: Interrupts,
    /// Set by a command that touches hosts.
    pub project: Option<Arc<Project>>,
    loaded_with: Overrides,
    log_file: Option<PathBuf>,
    hosts: Vec<String>,
    configured_forks: Option<usize>,
}

impl Session {
    pub(crate) fn new(global: Global) -> Self {
        Self {
            global,
            mode: Mode::Apply,
            any_version: false,
            installs_nothing: false,
            needs_no_vault: false,
            tags: Default::default(),
            interrupts: Interrupts::default(),
            project: None,
            loaded_with: Overrides::default(),
            log_file: None,
            hosts: Vec::new(),
            configured_forks: None,
        }
    }

    /// Given the value of `--check`.
    pub(crate) fn plan_if(&mut self, check: bool) {
        self.mode = if check { Mode::Plan } else { Mode::Apply };
    }

    /// Loads the project for a command that stays on this machine.
    pub(crate) fn load(&mut self, source: &Source) -> Result<Arc<Project>, Error> {
        let overrides = self.overrides(&source.hosts, None, source.file.parent())?;
        let project = self.read_project(source, &overrides)?;
        self.warn(&project.warnings());
        self.warn(&project.doubts_about_roles());
        self.warn(&super::kubespray::warnings(&project.cluster, true));
        Ok(Arc::new(project))
    }

    /// Loads the project for a command that touches hosts: with passwords, host keys, a log file and
    /// signals.
    pub(crate) async fn load_for_hosts(
        &mut self,
        source: &Source,
        login: &Login,
    ) -> Result<Arc<Project>, Error> {
        let overrides = self.overrides(&source.hosts, Some(login), source.file.parent())?;
        let project = self.read_project(source, &overrides)?;
        let mut warnings = project.warnings();
        warnings.extend(super::kubespray::warnings(&project.cluster, false));
        self.warn(&warnings);
        self.loaded_with = overrides;
        let project = self.keep(project, login);
        host_keys::offer(&self.interrupts, project.logins()).await?;
        Ok(project)
    }

    /// After [`Self::load_for_hosts`]: the same project, as if its file named `version`.
    pub(crate) fn reload_at(
        &mut self,
        source: &Source,
        login: &Login,
        version: VersionRequest,
    ) -> Result<Arc<Project>, Error> {
        self.loaded_with.version = Some(version);
        let project = Project::load(&source.file, &self.loaded_with)?;
        Ok(self.keep(project, login))
    }

    fn keep(&mut self, mut project: Project, login: &Login) -> Arc<Project> {
        project.is_confirmed = self.global.yes || prompt::is_attended();
        project.cluster.ssh.prompt = Prompt::new(prompt::hidden);
        let escalates = login.escalate || self.loaded_with.config.escalate;
        for role in &mut project.cluster.roles {
            role.escalate |= !role.sets_become && escalates;
        }
        self.project.insert(Arc::new(project)).clone()
    }

    /// Starts the log, reads `ansible.cfg` and gathers passwords: all that loading a
    /// cluster or an inventory needs. `login` is for a command that touches hosts, and adds a log file
    /// and signals. `beside` is one more folder to look for `ansible.cfg` in.
    pub(crate) fn overrides(
        &mut self,
        hosts: &HostFlags,
        login: Option<&Login>,
        beside: Option<&Path>,
    ) -> Result<Overrides, Error> {
        self.start_log(login.is_some())?;
        let mut overrides = Overrides {
            inventory: hosts.inventory.clone(),
            extra_vars: hosts.extra_vars.clone(),
            user: hosts.user.clone(),
            private_key: hosts.private_key.clone(),
            ssh_common_args: hosts.ssh_common_args.clone(),
            ssh_extra_args: hosts.ssh_extra_args.clone(),
            connect_timeout: hosts.connect_timeout,
            tags: self.tags.clone(),
            config: Config::find(beside)?,
            ..Overrides::default()
        };
        self.warn(&overrides.config.warnings);
        self.configured_forks = overrides.config.forks;
        if let Some(login) = login {
            passwords::for_login(login, &mut overrides)?;
        }
        self.warn(&passwords::for_vault(&hosts.vault, &overrides.config)?);
        overrides.without_vault = self.needs_no_vault && !vault::has_passwords();
        if login.is_some() {
            (self.interrupts.listen())
                .map_err(|error| failure!("cannot listen for Ctrl-C: {error}"))?;
        }
        Ok(overrides)
    }

    /// How many hosts to work on at once, given the value of `-f`.
    pub(crate) fn forks(&self, given: Option<usize>) -> usize {
        given.or(self.configured_forks).unwrap_or(DEFAULT_FORKS)
    }

    pub(crate) fn settings(&self) -> Settings {
        Settings {
            format: self.global.output,
            mode: self.mode,
            verbosity: self.global.verbose,
            diff: false,
            results: Stream::Out,
            log_file: self.log_file.clone(),
        }
    }

    pub(crate) fn report(&self, settings: Settings) -> Report {
        let mut report = Report::new(settings);
        report.expect_hosts(self.hosts.iter().map(String::as_str));
        report.diagnose =
            self.project
                .as_ref()
                .map(|project| match project.cluster.file.to_string_lossy() {
                    file if file == DEFAULT_FILE => "provision diagnose".to_owned(),
                    file => format!("provision diagnose {}", quote(&file)),
                });
        report
    }

    pub(crate) fn fail(&self, error: Error) -> Exit {
        let mut report = self.report(self.settings());
        let exit = match error {
            Error::Input(problems) => {
                report.diagnose = None;
                report.problems(&problems);
                Exit::BadInput
            }
            Error::Failed(failure) => {
                // The operator's own no or Ctrl-C has no cause to look for.
                if self.interrupts.first.is_cancelled() || failure.message.starts_with(DECLINED) {
                    report.diagnose = None;
                }
                report.failure(&failure);
                Exit::Failed
            }
        };
        report.finish(None);
        exit
    }

    /// Prints a result: `text`, or in JSON the event `kind` with `fields`.
    pub(crate) fn print(&self, kind: &str, text: &str, fields: Value) -> Result<(), Error> {
        write(&match self.global.output {
            Format::Text => clean(text.trim_end()) + "\n",
            Format::Json => json::line(json::tagged(kind, fields)),
        })
    }

    /// [`Self::print`], for a value that is both the text and the fields.
    pub(crate) fn print_result(
        &self,
        kind: &str,
        result: &(impl Display + Serialize),
    ) -> Result<(), Error> {
        let fields = serde_json::to_value(result)
            .map_err(|error| failure!("cannot encode the result: {error}"))?;
        self.print(kind, &result.to_string(), fields)
    }

    /// Prints a document that is of use only whole, and so is not masked.
    pub(crate) fn print_document(&self, kind: &str, text: &str) -> Result<(), Error> {
        match self.global.output {
            Format::Text => write(text),
            Format::Json => write(&format!("{}\n", json!({"event": kind, "text": text}))),
        }
    }

    fn read_project(&mut self, source: &Source, overrides: &Overrides) -> Result<Project, Error> {
        let _lap = Lap::phase("load");
        let project = match (self.installs_nothing, self.any_version) {
            (true, _) => Project::load_for_upkeep(&source.file, overrides)?,
            (_, true) => Project::load_any_version(&source.file, overrides)?,
            _ => Project::load(&source.file, overrides)?,
        };
        self.hosts = project.cluster.targets.keys().cloned().collect();
        Ok(project)
    }

    pub(crate) fn warn(&self, warnings: &[Problem]) {
        Report::new(self.settings()).warnings(warnings);
    }

    fn start_log(&mut self, by_default: bool) -> Result<(), Problem> {
        let file = match &self.global.log_file {
            Some(path) => Some(LogFile::open(path).map_err(|error| {
                problem!("cannot write the log {}: {error}", path.display())
                    .help("give --log-file a file of yours, in a folder that exists")
            })?),
            None if by_default => default_log().map_err(|why| self.warn(&[why])).ok(),
            None => None,
        };
        self.log_file = file.as_ref().map(|file| file.path.clone());
        log::start(self.global.verbose, file);
        // Not the arguments: -e may hold passwords.
        tracing::debug!("provision {}", super::version());
        Ok(())
    }
}

fn default_log() -> Result<LogFile, Problem> {
    let without = |why: String| {
        problem!("going on without a log file: {why}")
            .help("set XDG_STATE_HOME, or name a file with --log-file")
    };
    let folder = log::default_folder().ok_or_else(|| without("no home folder".into()))?;
    LogFile::in_folder(&folder).map_err(|error| without(format!("{}: {error}", folder.display())))
}

pub(crate) fn write(text: &str) -> Result<(), Error> {
    let failed = |error| failure!("cannot write to standard output: {error}").into();
    Stream::Out.write(text).map_err(failed)
}
