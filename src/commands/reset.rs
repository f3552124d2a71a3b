//! `reset`: take the cluster off its hosts.

use std::sync::{Arc, OnceLock};

use futures::future::BoxFuture;

use crate::base::event::{Failure, Mode, Outcome, Overview};
use crate::base::graph::{Graph, Step};
use crate::base::problem::{Problem, Problems};
use crate::config::{Machine, layout};
use crate::host::clean;
use crate::host::membership::Membership;
use crate::host::survey::TRACES;
use crate::steps::builder::{Builder, On};
use crate::steps::project::Project;
use crate::steps::project::identity::{Hosts, Surveys};
use crate::steps::run::{Options, Run};
use crate::steps::{overview, state};
use crate::{sh, ssh};

type OnHost = for<'a> fn(&'a ssh::Host, &'a Step, Mode) -> BoxFuture<'a, Result<(), Failure>>;

pub(crate) fn graph(project: &Arc<Project>, options: Options) -> Result<Graph, Problems> {
    if options.limit.is_some() {
        let problem =
            Problem::new("reset takes no --limit: it would leave the other hosts a broken cluster");
        return Err(problem
            .help("`provision node remove NAME` takes one host out, and cleans it")
            .into());
    }
    let ours = Arc::new(OnceLock::<Surveys>::new());
    let on_ours = |work: OnHost| {
        let ours = ours.clone();
        move |run: Arc<Run>, machine: Machine, step: Step| async move {
            match ours.get().and_then(|ours| ours.get(machine.name.as_str())) {
                Some(found) => work(found.host(), &step, run.options.mode).await,
                None => Ok(()),
            }
        }
    };
    let record = on_ours(|host, step, mode| Box::pin(record(host, step, mode)));
    let clean = on_ours(|host, step, mode| Box::pin(clean::host(host, step, mode)));
    let check = |run: Arc<Run>, step| async move {
        let surveys = check(&run, &step)?;
        ours.get_or_init(|| surveys);
        Ok(())
    };

    let mut steps = Builder::new(Run::new(project, options)?);
    let survey = steps.before_preflight_on("survey", On::ALL, survey, []);
    let preflight = steps.before_preflight("preflight", check, [survey.ended()]);
    let record = steps.before_preflight_on("record", On::ALL, record, [survey, preflight]);
    // No host is cleaned until all can tell another command that the reset has begun.
    let recorded = steps.barrier("recorded", [record.ended()]);
    steps.before_preflight_on("clean", On::ALL, clean, [survey, preflight, recorded]);
    Ok(steps.graph)
}

async fn survey(run: Arc<Run>, machine: Machine, step: Step) -> Result<(), Failure> {
    let task = "look at the host";
    step.progress("connecting");
    let answer = run.project.survey(&machine).await;
    let answer = answer.map_err(|failure| failure.in_task(task).at(&machine.location))?;
    run.answers().insert(machine.name.to_string(), answer);
    step.task(task, Outcome::Ok);
    Ok(())
}

/// The hosts that hold this cluster.
fn check(run: &Run, step: &Step) -> Result<Surveys, Failure> {
    // No name is passed over: once this cluster is gone, a second run would take a namesake for it.
    let hosts = Hosts::identify(&run.project, &run.answers(), |_, _| false);
    let mut surveys = hosts.all_matched()?.surveys;
    for (machine, survey) in state::seen(&run.project, &surveys) {
        let trace = TRACES.iter().find(|path| survey.facts.has(path));
        if let Some(trace) = trace.filter(|_| survey.identity.is_none()) {
            step.on_host(&machine.inventory_name).warn(format!(
                "provision did not install {trace}, so the host is left as it is"
            ));
        }
    }
    surveys.retain(|_, host| host.identity.is_some());
    let membership = state::newest_membership(&run.project, &surveys);
    if run.is_plan() {
        let recorded = (membership.clone()).unwrap_or_else(|| Membership::new(String::new()));
        let cleaned = state::seen(&run.project, &surveys).into_iter();
        step.overview(Overview {
            leaving: cleaned.map(|(it, _)| it.inventory_name.clone()).collect(),
            ..overview::of(&run.project, &recorded, None)
        });
    }
    for name in membership
        .iter()
        .flat_map(|membership| &membership.members)
        .map(|member| &member.name)
    {
        if run.project.machine(name).is_none() {
            step.warn(format!("{name} is a member but not in the inventory, and is left as it is; list it and reset again to clean it"));
        }
    }
    Ok(surveys)
}

/// The record is empty, so that a full disk has room for it.
pub(super) async fn record(host: &ssh::Host, step: &Step, mode: Mode) -> Result<(), Failure> {
    let script = sh!(
        "touch {file} && sync -d {file} \"$(dirname {file})\"",
        file = layout::RESET
    );
    if mode == Mode::Apply
        && let Err(why) = host
            .run(&ssh::User::Root, &script)
            .await?
            .checked("recording the reset")
    {
        step.warn(why.to_string());
    }
    Ok(())
}
