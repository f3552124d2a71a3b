//! `stat`: what is at a path.

use serde_json::json;

use super::observed::{FileType, Kind};
use super::{Args, Decision, Module, Observed, Param, Query, Stop, Type};
use crate::sh;
use crate::shell::Script;

const ALGORITHMS: &[&str] = &["md5", "sha1", "sha224", "sha256", "sha384", "sha512"];

pub const STAT: Module = Module {
    names: &["stat"],
    params: &[
        Param::required(&["path", "dest", "name"], Type::Path),
        Param::optional(&["follow"], Type::Bool),
        Param::optional(&["get_checksum"], Type::Bool),
        Param::optional(
            &["checksum_algorithm", "checksum"],
            Type::Choice(ALGORITHMS),
        ),
    ],
    one_of: &[],
    probe,
    compare,
};

fn subject(path: &str, args: &Args) -> Query {
    if args.is("follow") {
        Kind::Followed.of(path)
    } else {
        Kind::Stat.of(path)
    }
}

fn checksum(path: &str, args: &Args) -> Option<Query> {
    let tool = Script::code(format!(
        "{}sum",
        args.text("checksum_algorithm").unwrap_or("sha1")
    ));
    let script = sh!(
        "if [ -f {p} ] && [ -r {p} ]; then exec {tool} <{p}; fi",
        p = path,
        tool = tool
    );
    (args.flag("get_checksum") != Some(false)).then(|| Query::script(&script))
}

fn probe(args: &Args) -> Vec<Query> {
    let queries = |path| {
        [
            Some(subject(path, args)),
            Some(Kind::LinkTarget.of(path)),
            checksum(path, args),
        ]
    };
    args.text("path")
        .into_iter()
        .flat_map(queries)
        .flatten()
        .collect()
}

fn compare(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let path = args.required("path")?;
    let mut decision = Decision::default();
    let Some(stat) = host.stat(subject(path, args))? else {
        decision.returns("stat", json!({"exists": false}));
        return Ok(decision);
    };
    let found = json!({
        "exists": true,
        "path": path,
        "isreg": stat.kind == FileType::File,
        "isdir": stat.kind == FileType::Directory,
        "islnk": stat.kind == FileType::Link,
        "mode": format!("{:04o}", stat.mode),
        "uid": stat.uid.parse::<u32>().ok(),
        "gid": stat.gid.parse::<u32>().ok(),
        "pw_name": stat.user,
        "gr_name": stat.group,
        "size": stat.size,
        "mtime": stat.mtime,
    });
    let mut found = found.as_object().cloned().unwrap_or_default();
    if stat.kind == FileType::Link {
        found.insert(
            "lnk_target".into(),
            host.text(Kind::LinkTarget.of(path))?.into(),
        );
    }
    if let Some(query) = checksum(path, args).filter(|_| stat.kind == FileType::File) {
        let line = host.text(query)?.unwrap_or_default();
        found.extend(
            line.split_whitespace()
                .next()
                .map(|sum| ("checksum".into(), sum.into())),
        );
    }
    decision.returns("stat", found);
    Ok(decision)
}
