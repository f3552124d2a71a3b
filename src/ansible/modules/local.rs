//! The modules that never reach the host.

use super::{Args, Decision, Module, ModuleKind, Observed, Param, Stop, Type};
use crate::ansible::template::{Error, text_of};
use crate::base::event::Failure;

pub(crate) const SET_FACT: Module = Module {
    names: &["set_fact"],
    kind: ModuleKind::Controller,
    params: &[
        Param::optional(&["cacheable"], Type::Bool),
        Param::optional(&["*"], Type::Any),
    ],
    one_of: &[],
    probe: |_| Vec::new(),
    compare: |args, _| {
        let mut decision = Decision {
            facts: args.values.clone(),
            ..Decision::default()
        };
        decision.facts.shift_remove("cacheable");
        decision.returns("ansible_facts", decision.facts.clone());
        Ok(decision)
    },
};

/// A module that acts on the run itself, so that the runner implements it.
const fn runner_module(names: &'static [&'static str], params: &'static [Param]) -> Module {
    Module {
        names,
        kind: ModuleKind::Controller,
        params,
        one_of: &[],
        probe: |_| Vec::new(),
        compare: |_, _| Err(Stop::failed("this module works only in a role or a play")),
    }
}

pub(crate) const INCLUDE_VARS: Module = Module {
    one_of: &["file", "dir"],
    ..runner_module(
        &["include_vars"],
        &[
            Param::optional(&["file"], Type::Text),
            Param::optional(&["dir"], Type::Text),
            Param::optional(&["name"], Type::Text),
            Param::optional(&["depth"], Type::Count),
            Param::optional(&["files_matching"], Type::Text),
            Param::optional(&["ignore_files"], Type::List),
            Param::optional(&["extensions"], Type::List),
            Param::optional(&["ignore_unknown_extensions"], Type::Bool),
            Param::optional(&["hash_behaviour"], Type::Choice(&["replace", "merge"])),
        ],
    )
};

pub(crate) const PAUSE: Module = runner_module(
    &["pause"],
    &[
        Param::optional(&["seconds"], Type::Text),
        Param::optional(&["minutes"], Type::Text),
        Param::optional(&["prompt"], Type::Text),
        Param::optional(&["echo"], Type::Bool),
    ],
);

pub(crate) const GROUP_BY: Module = runner_module(
    &["group_by"],
    &[
        Param::required(&["key"], Type::Text),
        Param::optional(&["parents"], Type::List),
    ],
);

pub(crate) const ADD_HOST: Module = runner_module(
    &["add_host"],
    &[
        Param::required(&["name", "hostname", "host"], Type::Text),
        Param::optional(&["groups", "group", "groupname"], Type::List),
        Param::optional(&["*"], Type::Any),
    ],
);

pub(crate) const DEBUG: Module = Module {
    names: &["debug"],
    kind: ModuleKind::Controller,
    params: &[
        Param::optional(&["msg"], Type::Any),
        Param::optional(&["var"], Type::Expressions),
        Param::optional(&["verbosity"], Type::Count),
    ],
    one_of: &[],
    probe: |_| Vec::new(),
    compare: debug,
};

pub(crate) const ASSERT: Module = Module {
    names: &["assert"],
    kind: ModuleKind::Controller,
    params: &[
        Param::required(&["that"], Type::Expressions),
        Param::optional(&["fail_msg", "msg"], Type::Text),
        Param::optional(&["success_msg"], Type::Text),
        Param::optional(&["quiet"], Type::Bool),
    ],
    one_of: &[],
    probe: |_| Vec::new(),
    compare: assert,
};

pub(crate) const FAIL: Module = Module {
    names: &["fail"],
    kind: ModuleKind::Controller,
    params: &[Param::optional(&["msg"], Type::Text)],
    one_of: &[],
    probe: |_| Vec::new(),
    compare: |args, _| {
        Err(Stop::failed(
            args.text("msg").unwrap_or("Failed as requested from task"),
        ))
    },
};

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
