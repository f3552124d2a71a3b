//! `getent`: entries of the system's databases, as facts.

use serde_json::{Value, json};

use crate::ansible::modules::param::{flag, text};
use crate::ansible::modules::{
    Args, Decision, Module, ModuleKind, Observed, Param, Query, Stop, Type,
};
use crate::ansible::template::Vars;
use crate::base::shell::Script;
use crate::sh;

pub(crate) const GETENT: Module = Module {
    names: &["getent"],
    kind: ModuleKind::ReadOnly,
    params: &[
        Param::required(&["database"], Type::Text),
        text(&["key"]),
        text(&["service"]),
        text(&["split"]),
        flag(&["fail_key"]),
    ],
    one_of: &[],
    probe: |args| Vec::from_iter(query(args).ok()),
    compare,
};

fn query(args: &Args) -> Result<Query, Stop> {
    Ok(Query::script(&sh!(
        "getent {} -- {} {} || [ $? = 2 ]",
        args.given("service")
            .map_or(Script::default(), |service| sh!("-s {}", service)),
        args.required("database")?,
        Script::words(args.text("key"))
    )))
}

fn compare(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let (database, text) = (args.required("database")?, host.output(query(args)?)?);
    let has_colons = ["passwd", "shadow", "group", "gshadow"].contains(&database);
    let mut records = indexmap::IndexMap::<&str, Vec<Value>>::new();
    for line in text.lines() {
        let fields: Vec<&str> = match args.given("split").or(has_colons.then_some(":")) {
            Some(separator) => line.split(separator).collect(),
            None => line.split_whitespace().collect(),
        };
        if let Some((key, rest)) = fields.split_first() {
            records.entry(key).or_default().push(json!(rest));
        }
    }
    let entry = |(key, all): (&str, Vec<Value>)| match all.as_slice() {
        [only] => (key.to_owned(), only.clone()),
        _ => (key.to_owned(), all.into()),
    };
    let mut found: Vars = records.into_iter().map(entry).collect();
    if let Some(key) = args.text("key").filter(|_| found.is_empty()) {
        if args.allows("fail_key") {
            return Err(Stop::Lacks(format!("there is no `{key}` in {database}")));
        }
        found.insert(key.to_owned(), Value::Null);
    }
    super::publish_one(&format!("getent_{database}"), found, args)
}
