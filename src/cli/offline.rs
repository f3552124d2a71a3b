//! The commands that need no hosts: `validate`, `graph`, `schema` and `completions`.

use std::sync::Arc;

use clap::{Args, CommandFactory, ValueEnum};
use clap_complete::Shell;
use serde_json::json;

use super::flags::Source;
use super::report::{Format, counted};
use super::session::Session;
use super::{Cli, Error, Exit};
use crate::addons::catalogue::SCHEMA;
use crate::commands::apply;
use crate::config;
use crate::steps::project::Project;
use crate::steps::run;

#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  provision validate cluster.yaml
  provision validate -i staging.ini   Check it with another inventory")]
pub(crate) struct Validate {
    #[command(flatten)]
    source: Source,
}

impl Validate {
    pub(super) fn run(&self, session: &mut Session) -> Result<Exit, Error> {
        let project = session.load(&self.source)?;
        validate(&project)?;
        let (name, hosts) = (&project.cluster.name, project.cluster.targets.len());
        let text = format!(
            "{} is valid: cluster {name}, {}",
            self.source.file.display(),
            counted(hosts, "host")
        );
        session.print("valid", &text, json!({"name": name}))?;
        session.report(session.settings()).finish(None);
        Ok(Exit::Done)
    }
}

pub(super) fn validate(project: &Arc<Project>) -> Result<(), Error> {
    project.check_release()?;
    checked_graph(project, None).map(drop)
}

/// Some faults, such as a cycle or a role ordered after no step, show only in the graph.
fn checked_graph(
    project: &Arc<Project>,
    limit: Option<String>,
) -> Result<crate::base::graph::Graph, Error> {
    let options = run::Options {
        limit,
        ..Default::default()
    };
    let graph = apply::graph(project, options, Default::default())?;
    graph.check()?;
    Ok(graph)
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Drawing {
    Dot,
    Mermaid,
}

#[derive(Debug, Args)]
#[command(after_help = "\
A solid arrow leads to a step that needs the earlier one to succeed; a dashed
one gives only the order.

Examples:
  provision graph | dot -Tsvg > steps.svg
  provision graph --format mermaid")]
pub(crate) struct Graph {
    #[command(flatten)]
    source: Source,
    /// Draw the run that changes only the hosts that match
    #[arg(short, long, value_name = "PATTERN")]
    limit: Option<String>,
    /// dot or mermaid
    #[arg(long, default_value = "dot", hide_possible_values = true)]
    format: Drawing,
}

impl Graph {
    pub(super) fn run(&self, session: &mut Session) -> Result<Exit, Error> {
        let project = session.load(&self.source)?;
        session.warn(project.check_release().err().as_slice());
        let graph = checked_graph(&project, self.limit.clone())?;
        let text = match self.format {
            Drawing::Dot => graph.to_dot(),
            Drawing::Mermaid => graph.to_mermaid(),
        };
        session.print("graph", &text, json!({"text": text}))?;
        Ok(Exit::Done)
    }
}

#[derive(Debug, Args)]
#[command(after_help = "\
Example, for completion and checks in an editor:
  provision schema > cluster.schema.json")]
pub(crate) struct Schema {}

impl Schema {
    pub(super) fn run(&self, session: &Session) -> Result<Exit, Error> {
        let schema = config::json_schema(&SCHEMA.keys);
        let text = match session.global.output {
            Format::Text => format!("{schema:#}\n"),
            Format::Json => format!("{schema}\n"),
        };
        super::session::write(&text)?;
        Ok(Exit::Done)
    }
}

#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  source <(provision completions bash)
  provision completions zsh > \"${fpath[1]}/_provision\"
  provision completions fish > ~/.config/fish/completions/provision.fish")]
pub(crate) struct Completions {
    /// The shell to complete for
    shell: Shell,
}

impl Completions {
    pub(super) fn run(&self, session: &Session) -> Result<Exit, Error> {
        // Through a buffer, since the generator panics on a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "provision", &mut script);
        session.print_document("completions", &String::from_utf8_lossy(&script))?;
        Ok(Exit::Done)
    }
}
