//! The modules that never reach the host.

use super::param::{choice, count, flag, list, text};
use super::{Args, Decision, Module, ModuleKind, Observed, Param, Stop, Type};
use crate::ansible::template::{Error, text_of};
use crate::base::event::Failure;

const fn on_controller(
    names: &'static [&'static str],
    params: &'static [Param],
    compare: fn(&Args, &Observed) -> Result<Decision, Stop>,
) -> Module {
    Module {
        names,
        kind: ModuleKind::Controller,
        params,
        one_of: &[],
        probe: |_| Vec::new(),
        compare,
    }
}

/// A module that acts on the run itself, so that the runner implements it.
const fn runner_module(names: &'static [&'static str], params: &'static [Param]) -> Module {
    on_controller(names, params, |_, _| {
        Err(Stop::failed("this module works only in a role or a play"))
    })
}

pub(crate) const INCLUDE_VARS: Module = Module {
    one_of: &["file", "dir"],
    ..runner_module(
        &["include_vars"],
        &[
            text(&["file"]),
            text(&["dir"]),
            text(&["name"]),
            count(&["depth"]),
            text(&["files_matching"]),
            list(&["ignore_files"]),
            list(&["extensions"]),
            flag(&["ignore_unknown_extensions"]),
            choice(&["hash_behaviour"], &["replace", "merge"]),
        ],
    )
};

pub(crate) const PAUSE: Module = runner_module(
    &["pause"],
    &[
        text(&["seconds"]),
        text(&["minutes"]),
        text(&["prompt"]),
        flag(&["echo"]),
    ],
);

pub(crate) const GROUP_BY: Module = runner_module(
    &["group_by"],
    &[Param::required(&["key"], Type::Text), list(&["parents"])],
);

pub(crate) const ADD_HOST: Module = runner_module(
    &["add_host"],
    &[
        Param::required(&["name", "hostname", "host"], Type::Text),
        list(&["groups", "group", "groupname"]),
        Param::optional(&["*"], Type::Any),
    ],
);

pub(crate) const SET_FACT: Module = on_controller(
    &["set_fact"],
    &[flag(&["cacheable"]), Param::optional(&["*"], Type::Any)],
    set_fact,
);

pub(crate) const DEBUG: Module = on_controller(
    &["debug"],
    &[
        Param::optional(&["msg"], Type::Any),
        Param::optional(&["var"], Type::Expressions),
        count(&["verbosity"]),
    ],
    debug,
);

pub(crate) const ASSERT: Module = on_controller(
    &["assert"],
    &[
        Param::required(&["that"], Type::Expressions),
        text(&["fail_msg", "msg"]),
        text(&["success_msg"]),
        flag(&["quiet"]),
    ],
    assert,
);

pub(crate) const FAIL: Module = on_controller(&["fail"], &[text(&["msg"])], |args, _| {
    let message = args.text("msg").unwrap_or("Failed as requested from task");
    Err(Stop::failed(message))
});

fn set_fact(args: &Args, _: &Observed) -> Result<Decision, Stop> {
    let mut decision = Decision {
        facts: args.values.clone(),
        ..Decision::default()
    };
    decision.facts.shift_remove("cacheable");
    decision.returns("ansible_facts", decision.facts.clone());
    Ok(decision)
}

fn debug(args: &Args, _: &Observed) -> Result<Decision, Stop> {
    let mut decision = Decision::default();
    let verbosity = args.scope.get("ansible_verbosity")?;
    if args.count("verbosity") > Some(verbosity.and_then(|v| v.as_u64()).unwrap_or(0)) {
        decision.returns("skipped", true);
        decision.returns("skipped_reason", "Verbosity threshold not met.");
        return Ok(decision);
    }
    decision.message = Some(match args.items("var").first().map(text_of) {
        None => {
            let message = args.values.get("msg").cloned();
            let message = message.unwrap_or("Hello world!".into());
            decision.returns("msg", message.clone());
            text_of(&message)
        }
        Some(name) => match args.scope.evaluate(&name, &args.origin) {
            Err(Error::Undefined(_)) => format!("{name} is undefined"),
            value => {
                let value = value?;
                decision.returns(&name, value.clone());
                format!("{name}: {}", text_of(&value))
            }
        },
    });
    Ok(decision)
}

fn assert(args: &Args, _: &Observed) -> Result<Decision, Stop> {
    let mut decision = Decision::default();
    for condition in args.items("that") {
        if !args.scope.holds(&text_of(condition), &args.origin)? {
            let plain = format!("`{}` does not hold", text_of(condition));
            decision.failure = Some(Failure::new(args.text("fail_msg").unwrap_or(&plain)));
            decision.returns("assertion", condition.clone());
            decision.returns("evaluated_to", false);
            return Ok(decision);
        }
    }
    let message = args.text("success_msg");
    decision.returns("msg", message.unwrap_or("All assertions passed"));
    decision.message = message.filter(|_| !args.is("quiet")).map(String::from);
    Ok(decision)
}
