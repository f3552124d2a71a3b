//! `run`: one task on the hosts of a pattern, as Ansible's ad hoc commands.

mod results;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::{Args, ValueHint};
use serde_json::{Value, json};

use self::results::Results;
use super::flags::DEFAULT_FILE;
use super::play::{PlayFlags, execute};
use super::report::{Format, Settings};
use super::session::Session;
use super::{Error, Exit, prompt, run};
use crate::addons::catalogue::SCHEMA;
use crate::ansible::role::playbook::Playbook;
use crate::base::event::{Event, Events};
use crate::base::graph::RunEnd;
use crate::base::problem::Problem;
use crate::base::timeline::Lap;
use crate::base::yaml::Document;
use crate::config::{self, Cluster, InventoryHosts, Overrides};
use crate::ssh::{Connector, Prompt};
use crate::steps::play;

/// Stands for the task's file in messages.
const ORIGIN: &str = "command line";
const REGISTER: &str = "provision_result";

#[derive(Debug, Args)]
#[command(after_help = "\
The flags are those of ansible. Hosts and login come from cluster.yaml, unless
-i is given. Hosts with the same output are shown together. The exit status is
1 if any host failed or could not be reached.

Examples:
  provision run all -a uptime
  provision run kube_node -b -m shell -a 'journalctl -u kubelet | tail'
  provision run web -i hosts.ini -b -m service -a 'name=cron state=started'")]
pub(crate) struct Run {
    /// The hosts, as an Ansible pattern
    pattern: String,
    /// The module
    #[arg(short, long, alias = "module-name", default_value = "command")]
    module: String,
    /// Its arguments: a command, KEY=VALUE pairs, or JSON
    #[arg(short, long, allow_hyphen_values = true)]
    args: Option<String>,
    /// The cluster's description [default: cluster.yaml]
    #[arg(long, value_hint = ValueHint::FilePath)]
    file: Option<PathBuf>,
    #[command(flatten)]
    flags: PlayFlags,
}

impl Run {
    pub(super) async fn run(&self, session: &mut Session) -> Result<Exit, Error> {
        let flags = &self.flags;
        let beside = self.file.as_deref().and_then(Path::parent);
        let overrides = flags.overrides(session, true, beside)?;
        let session = &*session;
        let loading = Lap::phase("load");
        let cluster = self.cluster(&overrides)?;
        let folder = cluster.as_ref().map_or(Path::new("."), Cluster::folder);
        let mut hosts = match &cluster {
            Some(cluster) => cluster.hosts.clone(),
            None => InventoryHosts::load(&overrides, None)?,
        };
        hosts.ssh.prompt = Prompt::new(prompt::hidden);
        session.warn(&hosts.warnings);
        let names = self.select(&hosts)?;

        let mut controller = flags.controller(&hosts, folder, session);
        if let Some(play) = &mut controller.play_context {
            play.shows_output = false;
        }
        if let Some(cluster) = &cluster {
            session.warn(&cluster.warnings);
            // Only the cluster's own targets lead through its bastion.
            let connector = Connector::new(hosts.ssh.clone());
            for target in names.iter().filter_map(|name| cluster.targets.get(name)) {
                (controller.connections).adopt(target, &connector.host(target.clone()));
            }
        }
        let book = Playbook::of(
            &self.playbook()?,
            Path::new(ORIGIN),
            &play::library(&hosts.config),
            &flags.defaults(&hosts.config)?,
            &controller.scope_without_host(),
        )?;
        let controller = Arc::new(controller);
        let executor = flags.executor(vec![book], &controller, session, loading);
        let executor = executor.await?;

        let is_json = session.global.output == Format::Json;
        let mut results = Results::new(names, flags.diff);
        let (noted, executor) = (&mut results, &executor);
        let work = |shown: Events| async move {
            let (events, mut received) = Events::channel();
            let mut take = |event: Event| {
                noted.note(&event);
                // In text, these would say for each host what the results say once.
                if is_json || !matches!(event, Event::Task { .. } | Event::Message { .. }) {
                    shown.send(event);
                }
            };
            let mut running = Box::pin(execute(executor, session, events));
            let end = loop {
                tokio::select! {
                    end = &mut running => break end,
                    Some(event) = received.recv() => take(event),
                }
            };
            while let Ok(event) = received.try_recv() {
                take(event);
            }
            end
        };
        let settings = Settings {
            diff: flags.diff,
            ..session.settings()
        };
        let (end, mut report) = run::watch(session, settings, work).await?;
        results.complete(&controller.recaps(), |host| {
            controller.registered(host, REGISTER)
        });
        if is_json {
            for fields in results.json() {
                session.print("output", "", fields)?;
            }
            report.recap(controller.recaps());
            report.finish(None);
        } else {
            session.print("output", &results.text(), Value::Null)?;
        }
        Ok(Exit::of(end == RunEnd::Done))
    }

    /// With no `--file`, the default file counts if it exists and `-i` is not given.
    fn cluster(&self, overrides: &Overrides) -> Result<Option<Cluster>, Error> {
        let usual = Some(Path::new(DEFAULT_FILE));
        let usual = usual.filter(|file| overrides.inventory.is_empty() && file.exists());
        let file = self.file.as_deref().or(usual);
        let cluster = file.map(|file| config::load(&SCHEMA, file, overrides));
        Ok(cluster.transpose()?)
    }

    /// To run on no host is an error, since its exit status would pass for success.
    fn select(&self, hosts: &InventoryHosts) -> Result<Vec<String>, Problem> {
        let mut names = hosts.inventory.select_leniently(&self.pattern)?.hosts;
        if names.is_empty() {
            let help = match hosts.inventory.hosts().next() {
                Some(_) => "name a host or a group of the inventory, or `all`",
                None => "run it beside cluster.yaml, or give --file or -i",
            };
            return Err(problem!("`{}` matches no host", self.pattern).help(help));
        }
        if let Some(limit) = &self.flags.limit {
            let allowed = hosts.inventory.select_leniently(limit)?.hosts;
            names.retain(|name| allowed.contains(name));
            if names.is_empty() {
                return Err(problem!("--limit `{limit}` leaves no host"));
            }
        }
        Ok(names.into_iter().map(String::from).collect())
    }

    fn playbook(&self) -> Result<Document, Problem> {
        let (module, args) = (&self.module, self.args.as_deref().unwrap_or_default());
        if module.is_empty() || module.contains(char::is_whitespace) {
            let problem = Problem::new("-m takes the name of one module");
            return Err(problem.help("give its arguments with -a"));
        }
        let action = match serde_json::from_str::<Value>(args) {
            Ok(map) if map.is_object() => json!({"module": module, "args": map}),
            _ => json!(format!("{module} {args}")),
        };
        let task = json!({"name": module, "action": action, "register": REGISTER});
        let play = json!([{
            "name": module, "hosts": self.pattern, "gather_facts": false, "tasks": [task],
        }]);
        Document::parse(&play.to_string(), Path::new(ORIGIN))
    }
}
