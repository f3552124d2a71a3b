//! `debconf` and `dpkg_selections`: what Debian's tools remember about a package.

use serde_json::{Value, json};

use super::param::{choice, flag, text};
use super::{Answer, Args, Decision, Module, ModuleKind, Observed, Param, Query, Stop, Type};
use crate::ansible::template::{Vars, text_of};
use crate::base::shell::Script;
use crate::sh;

const TYPES: &[&str] = &[
    "boolean",
    "error",
    "multiselect",
    "note",
    "password",
    "seen",
    "select",
    "string",
    "text",
    "title",
];

pub(crate) const DEBCONF: Module = Module {
    names: &["debconf"],
    kind: ModuleKind::Other,
    params: &[
        Param::required(&["name", "pkg"], Type::Text),
        text(&["question", "selection", "setting"]),
        choice(&["vtype"], TYPES),
        Param::optional(&["value", "answer"], Type::Any),
        flag(&["unseen"]),
    ],
    one_of: &[],
    probe: |args| Vec::from_iter(args.text("name").map(answers)),
    compare: debconf,
};

pub(crate) const DPKG_SELECTIONS: Module = Module {
    names: &["dpkg_selections"],
    kind: ModuleKind::Other,
    params: &[
        Param::required(&["name"], Type::Text),
        Param::required(
            &["selection"],
            Type::Choice(&["install", "hold", "deinstall", "purge"]),
        ),
    ],
    one_of: &[],
    probe: |args| Vec::from_iter(args.text("name").map(selection)),
    compare: dpkg_selections,
};

fn answers(package: &str) -> Query {
    Query::script(&sh!("debconf-show -- {}", package))
}

fn selection(package: &str) -> Query {
    Query::script(&sh!("dpkg --get-selections -- {} 2>/dev/null", package))
}

/// `debconf-show` leaves passwords out.
fn password(question: &str, host: &Observed) -> Result<String, Stop> {
    let script = sh!(
        "debconf-get-selections 2>/dev/null | grep -F -- {} || :",
        format!("\t{question}\tpassword\t")
    );
    let found = host.output(Query::script(&script))?;
    let value = found.lines().find_map(|line| line.splitn(4, '\t').nth(3));
    Ok(value.unwrap_or_default().to_owned())
}

fn sorted(choices: &str) -> String {
    let mut all: Vec<&str> = choices.split(',').map(str::trim).collect();
    all.sort_unstable();
    all.join(", ")
}

fn debconf(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let name = args.required("name")?;
    let shown = host.output(answers(name))?;
    let mut all = Vars::new();
    for (key, value) in shown.lines().filter_map(|line| line.split_once(':')) {
        all.insert(key.trim_matches(['*', ' ']).to_owned(), value.trim().into());
    }
    let mut decision = Decision::default();
    decision.returns("msg", "");
    decision.returns("current", all.clone());
    let Some(question) = args.text("question") else {
        return Ok(decision);
    };
    let (Some(kind), Some(given)) = (args.text("vtype"), args.values.get("value")) else {
        bail!("`question` needs `vtype` and `value`");
    };
    let old = all.get(question).map(text_of);
    let (value, now) = match (kind, given) {
        ("boolean", _) => (
            text_of(given).to_lowercase(),
            old.as_deref().map(str::to_lowercase),
        ),
        ("password", _) if old.is_some() => (text_of(given), Some(password(question, host)?)),
        ("multiselect", Value::Array(items)) => {
            let items: Vec<String> = items.iter().map(text_of).collect();
            (sorted(&items.join(",")), old.as_deref().map(sorted))
        }
        _ => (text_of(given), old.clone()),
    };
    if now.as_ref() == Some(&value) {
        return Ok(decision);
    }
    let line = format!("{name} {question} {kind} {value}");
    if line.trim_end().contains('\n') {
        bail!("debconf takes only one line");
    }
    let script = sh!(
        r"printf '%s\n' {} | debconf-set-selections {}",
        line,
        Script::words(args.is("unseen").then_some("-u"))
    );
    decision.change(format!("answer {question} for {name}"), script);
    if kind != "password" {
        let after = Answer::text(format!("{shown}\n{question}: {value}\n"));
        decision.predicts(answers(name), after);
        decision.returns("previous", json!({question: old.unwrap_or_default()}));
        decision.returns("current", json!({question: value}));
    }
    Ok(decision)
}

fn dpkg_selections(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let (name, wanted) = (args.required("name")?, args.required("selection")?);
    let listed = host.output(selection(name))?;
    let Some(now) = listed.split_whitespace().nth(1) else {
        return Err(Stop::Lacks(format!("dpkg knows no package `{name}`")));
    };
    let mut decision = Decision::default();
    decision.returns("before", now);
    decision.returns("after", wanted);
    if now != wanted {
        let line = format!("{name} {wanted}");
        let script = sh!(r"printf '%s\n' {} | dpkg --set-selections", line);
        decision.change(format!("mark {name} as {wanted}"), script);
        decision.predicts(selection(name), Answer::text(line));
    }
    Ok(decision)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ansible::modules::table::{Host, check};

    #[test]
    fn compares_answers_and_marks() {
        let host = Host::default()
            .answer(answers("p"), "* p/on: true\n  p/some: b, a\n")
            .answer(selection("p"), "p\t\tinstall\n");
        check(
            &DEBCONF,
            &host,
            &[
                ("{name: p}", ""),
                ("{name: p, question: p/on, vtype: boolean, value: true}", ""),
                (
                    "{name: p, question: p/some, vtype: multiselect, value: [a, b]}",
                    "",
                ),
                (
                    "{name: p, question: p/new, vtype: string, value: x}",
                    "answer p/new for p",
                ),
                (
                    "{name: p, question: p/on}",
                    "fails: `question` needs `vtype` and `value`",
                ),
            ],
        );
        check(
            &DPKG_SELECTIONS,
            &host,
            &[
                ("{name: p, selection: install}", ""),
                ("{name: p, selection: hold}", "mark p as hold"),
                (
                    "{name: q, selection: hold}",
                    "lacks: dpkg knows no package `q`",
                ),
            ],
        );
    }
}
