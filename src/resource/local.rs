//! `set_fact`, `debug`, `assert` and `fail`, which never reach the host.

use serde_json::Value;

use super::{Args, Decision, Module, Observed, Param, Stop, Type};
use crate::template::{Error, text_of};

pub const SET_FACT: Module = Module {
    names: &["set_fact"],
    params: &[Param::optional(&["*"], Type::Any)],
    one_of: &[],
    probe: |_| Vec::new(),
    compare: |args, _| {
        Ok(Decision {
            facts: args.values.clone(),
            ..Decision::default()
        })
    },
};

pub const DEBUG: Module = Module {
    names: &["debug"],
    params: &[
        Param::optional(&["msg"], Type::Text),
        Param::optional(&["var"], Type::Expressions),
        Param::optional(&["verbosity"], Type::Count),
    ],
    one_of: &[],
    probe: |_| Vec::new(),
    compare: debug,
};

pub const ASSERT: Module = Module {
    names: &["assert"],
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

pub const FAIL: Module = Module {
    names: &["fail"],
    params: &[Param::optional(&["msg"], Type::Text)],
    one_of: &[],
    probe: |_| Vec::new(),
    compare: |args, _| {
        Err(Stop::failed(
            args.text("msg").unwrap_or("the role asked to fail here"),
        ))
    },
};

fn debug(args: &Args, _: &Observed) -> Result<Decision, Stop> {
    let text = match args.items("var").first().map(text_of) {
        None => args.text("msg").unwrap_or("Hello world!").to_owned(),
        Some(name) => match args.scope.evaluate(&name, &args.origin) {
            Err(Error::Undefined(_)) => format!("{name} is undefined"),
            value => format!("{name}: {}", text_of(&value?)),
        },
    };
    let mut decision = Decision::default();
    decision.returns("msg", text.as_str());
    match args.count("verbosity") {
        None | Some(0) => decision.message = Some(text),
        Some(_) if args.wants_diff => tracing::debug!("{}", crate::secret::redact(&text)),
        Some(_) => {}
    }
    Ok(decision)
}

fn assert(args: &Args, _: &Observed) -> Result<Decision, Stop> {
    for condition in args.items("that").iter().map(text_of) {
        if !args.scope.holds(&condition, &args.origin)? {
            let plain = format!("`{condition}` does not hold");
            return Err(Stop::failed(args.text("fail_msg").unwrap_or(&plain)));
        }
    }
    let message = args.text("success_msg").map(str::to_owned);
    let mut decision = Decision::default();
    decision.returns("msg", Value::from(message.clone()));
    decision.message = message.filter(|_| !args.is("quiet"));
    Ok(decision)
}
