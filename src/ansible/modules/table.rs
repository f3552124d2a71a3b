//! Module tests as tables: arguments and observations in, changes out, and no host.

use std::path::Path;

use super::observed::{FileType, Kind, Stat, becomes};
use super::{Answer, Args, Decision, Module, Observed, Query, Sources, Stop};
use crate::ansible::template::Scope;
use crate::base::hash::sha256;
use crate::base::problem::Location;

#[derive(Default)]
pub(crate) struct Host(Observed);

impl Host {
    fn with(mut self, path: &str, kind: FileType, mode: u32) -> Self {
        let [uid, user, gid, group] = ["0", "root", "0", "root"].map(String::from);
        let stat = Stat {
            kind,
            mode,
            uid,
            user,
            gid,
            group,
            ..Stat::default()
        };
        self.0.answers.extend(becomes(path, Some(stat)));
        self
    }

    pub(crate) fn answer(mut self, query: Query, text: &str) -> Self {
        self.0.assume(&query, &Answer::text(text));
        self
    }

    pub(crate) fn file(self, path: &str, text: &str) -> Self {
        (self
            .with(path, FileType::File, 0o644)
            .answer(Kind::Content.of(path), text))
        .answer(Kind::Sha256.of(path), &sha256(text.as_bytes()))
    }

    pub(crate) fn directory(self, path: &str) -> Self {
        self.with(path, FileType::Directory, 0o755)
    }

    pub(crate) fn link(self, path: &str, target: &str) -> Self {
        self.with(path, FileType::Link, 0o777)
            .answer(Kind::LinkTarget.of(path), target)
    }
}

pub(crate) fn args(module: &Module, yaml: &str) -> Args {
    let node = crate::base::yaml::parse(yaml, Path::new("table")).unwrap();
    let typed = node.entries().map(|(name, _, value)| {
        let param = module
            .params
            .iter()
            .find(|param| param.name() == name)
            .unwrap();
        (name.to_owned(), param.kind.read(value.to_value()).unwrap())
    });
    Args {
        values: typed.collect(),
        scope: Scope::empty(),
        origin: Location::new("table", 1),
        sources: Sources::Folder(Path::new("none").into()),
        wants_diff: true,
        is_registered: true,
        has_expanded_paths: false,
    }
}

/// Compares each row's arguments with `host`, where whatever is not described is absent. A row
/// that changes nothing must also need nothing beyond its probe, and run nothing.
#[track_caller]
pub(crate) fn check(module: &Module, host: &Host, rows: &[(&str, &str)]) {
    for (given, expected) in rows {
        let (args, mut observed) = (args(module, given), host.0.clone());
        let probed = (module.probe)(&args);
        if expected.is_empty() {
            observed.answers.retain(|query, _| probed.contains(query));
        }
        let found = loop {
            match (module.compare)(&args, &observed) {
                Err(Stop::Needs(query)) => {
                    assert!(
                        !expected.is_empty() || probed.contains(&query),
                        "{given}: {query:?}"
                    );
                    observed.answers.insert(query, Answer::Absent);
                }
                Err(Stop::Lacks(what)) => break format!("lacks: {what}"),
                Err(Stop::Unknown(why)) => break format!("unknown: {why}"),
                Err(Stop::Failed(failure)) => break format!("fails: {failure}"),
                Ok(Decision {
                    needs_a_run: Some(what),
                    ..
                }) => break format!("unknown: {what}"),
                Ok(decision) => {
                    assert_eq!(
                        decision.parts.is_empty() && decision.action.is_none(),
                        decision.changes.is_empty(),
                        "{given}"
                    );
                    let summaries: Vec<_> =
                        decision.changes.into_iter().map(|c| c.summary).collect();
                    break summaries.join("; ");
                }
            }
        };
        assert_eq!(found, *expected, "{given}");
    }
}

/// The result of a module that changes nothing, as `register` gets it.
#[track_caller]
pub(crate) fn result(module: &Module, host: &Host, given: &str) -> serde_json::Value {
    let decision = (module.compare)(&args(module, given), &host.0).unwrap();
    decision.result.into()
}

/// Each row is a text, arguments, and what `edit` makes of the text: the first time and the second.
#[track_caller]
pub(crate) fn check_edits(
    module: &Module,
    edit: impl Fn(&str, &Args) -> Result<String, Stop>,
    rows: &[(&str, &str, &str)],
) {
    for (before, given, after) in rows {
        let args = args(module, given);
        assert_eq!(edit(before, &args).unwrap(), *after, "{given}");
        assert_eq!(edit(after, &args).unwrap(), *after, "again: {given}");
    }
}
