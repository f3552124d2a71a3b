//! `stat`: what is at a path.

use serde_json::{Value, json};

use crate::ansible::modules::observed::{FileType, Kind};
use crate::ansible::modules::param::flag;
use crate::ansible::modules::{
    Args, Decision, Module, ModuleKind, Observed, Param, Query, Stop, Type, digest,
};
use crate::sh;

pub(crate) const STAT: Module = Module {
    names: &["stat"],
    kind: ModuleKind::ReadOnly,
    params: &[
        Param::required(&["path", "dest", "name"], Type::Path),
        flag(&["follow"]),
        flag(&["get_checksum"]),
        flag(&["get_mime", "mime", "mime_type", "mime-type"]),
        flag(&["get_attributes", "attr", "attributes"]),
        digest::ALGORITHM,
    ],
    one_of: &[],
    probe,
    compare,
};

const FLAGS: [(char, &str); 7] = [
    ('A', "noatime"),
    ('a', "append"),
    ('c', "compressed"),
    ('d', "nodump"),
    ('e', "extents"),
    ('i', "immutable"),
    ('S', "synchronous"),
];

fn subject(path: &str, args: &Args) -> Query {
    if args.is("follow") {
        Kind::Followed.of(path)
    } else {
        Kind::Stat.of(path)
    }
}

fn algorithm(args: &Args) -> &str {
    args.text("checksum_algorithm").unwrap_or("sha1")
}

/// Prints four records: the user's rights, where a link leads, the type, and the flags.
fn extras(path: &str, args: &Args) -> Query {
    Query::script(&sh!(
        r#"exec 2>/dev/null
for right in r w x; do if test -$right {p}; then printf $right; fi; done; printf '\0'
if [ -L {p} ]; then realpath -mz -- {p}; else printf '\0'; fi
if {mime}; then file -b --mime-type --mime-encoding -- {p}; fi; printf '\0'
if {flags}; then lsattr -vd {p}; fi; :"#,
        p = path,
        mime = args.allows("get_mime"),
        flags = args.allows("get_attributes"),
    ))
}

fn probe(args: &Args) -> Vec<Query> {
    let Some(path) = args.text("path") else {
        return Vec::new();
    };
    let mut queries = vec![
        subject(path, args),
        Kind::LinkTarget.of(path),
        extras(path, args),
    ];
    queries.extend(
        args.allows("get_checksum")
            .then(|| digest::on_host(algorithm(args), path)),
    );
    queries
}

fn compare(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let path = args.required("path")?;
    let mut decision = Decision::default();
    let Some(stat) = host.stat(subject(path, args))? else {
        decision.returns("stat", json!({"exists": false}));
        return Ok(decision);
    };
    let mut found = Value::from(super::describe(path, stat));
    let extras = host.output(extras(path, args))?;
    let record = |at| extras.split('\0').nth(at).unwrap_or_default();
    found["exists"] = true.into();
    for (name, right) in [("readable", 'r'), ("writeable", 'w'), ("executable", 'x')] {
        found[name] = record(0).contains(right).into();
    }
    if stat.kind == FileType::Link {
        found["lnk_target"] = host.text(Kind::LinkTarget.of(path))?.into();
        found["lnk_source"] = record(1).into();
    }
    if stat.kind == FileType::File && args.allows("get_checksum") {
        let sum = digest::read(algorithm(args), path, host)?;
        if !sum.is_empty() {
            found["checksum"] = sum.into();
        }
    }
    if args.allows("get_mime") {
        let (kind, charset) = record(2)
            .trim()
            .split_once("; charset=")
            .unwrap_or(("unknown", "unknown"));
        (found["mimetype"], found["charset"]) = (kind.into(), charset.into());
    }
    if args.allows("get_attributes") {
        let mut words = record(3).split_whitespace();
        found["version"] = words.next().into();
        let letters = words.next().unwrap_or_default().replace('-', "");
        let set = FLAGS.iter().filter(|(letter, _)| letters.contains(*letter));
        found["attributes"] = set.map(|(_, name)| *name).collect();
        found["attr_flags"] = letters.into();
    }
    decision.returns("stat", found);
    Ok(decision)
}
