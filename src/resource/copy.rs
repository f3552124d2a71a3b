//! `copy` and `template`: a file's whole content.

use super::attributes::{GROUP, MODE, OWNER};
use super::observed::{FileType, Kind};
use super::write::{self, Content, VALIDATE};
use super::{Args, Decision, Module, Observed, Param, Query, Stop, Type};
use crate::problem::Location;
use crate::sh;

const DEST: Param = Param::required(&["dest"], Type::Path);
const FORCE: Param = Param::optional(&["force"], Type::Bool);

pub const COPY: Module = Module {
    names: &["copy"],
    params: &[
        DEST,
        Param::optional(&["src"], Type::Text),
        Param::optional(&["content"], Type::Text),
        Param::optional(&["remote_src"], Type::Bool),
        FORCE,
        MODE,
        OWNER,
        GROUP,
        VALIDATE,
    ],
    one_of: &["src", "content"],
    probe,
    compare: copy,
};

pub const TEMPLATE: Module = Module {
    names: &["template"],
    params: &[
        DEST,
        Param::required(&["src"], Type::Text),
        FORCE,
        MODE,
        OWNER,
        GROUP,
        VALIDATE,
    ],
    one_of: &[],
    probe,
    compare: template,
};

/// The path of `src` when it is put into the folder `dest`.
fn inside(dest: &str, args: &Args) -> Option<String> {
    let name = args.text("src")?.rsplit('/').next()?;
    Some(format!("{}/{name}", dest.trim_end_matches('/')))
}

fn probe(args: &Args) -> Vec<Query> {
    let path = args
        .text("dest")
        .and_then(|dest| match dest.ends_with('/') {
            true => inside(dest, args),
            false => Some(dest.to_owned()),
        });
    let source = args.text("src").filter(|_| args.is("remote_src"));
    let mut queries = path.as_deref().map(write::probe).unwrap_or_default();
    queries.extend(source.map(|source| Kind::Sha256.of(source)));
    queries
}

fn copy(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    match (args.text("content"), args.text("src")) {
        (Some(text), None) => place(&Content::Bytes(text.as_bytes()), args, host),
        (None, Some(path)) if args.is("remote_src") => match host.text(Kind::Sha256.of(path))? {
            Some(sha256) => place(
                &Content::Remote {
                    path,
                    sha256: &sha256,
                },
                args,
                host,
            ),
            None => Err(Stop::Lacks(format!("there is no file {path} to copy"))),
        },
        (None, Some(name)) => {
            let file = args.sources.find("files", name, &args.origin)?;
            place(&Content::Bytes(&args.sources.bytes(&file)?), args, host)
        }
        _ => Err(Stop::failed("give either `src` or `content`")),
    }
}

fn template(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let file = args
        .sources
        .find("templates", args.required("src")?, &args.origin)?;
    let origin = Location::new(args.sources.path(&file), 0);
    let text = args
        .scope
        .render_file(&args.sources.text(&file)?, &origin)?;
    place(&Content::Bytes(text.as_bytes()), args, host)
}

fn place(content: &Content, args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let dest = args.required("dest")?;
    let is_folder = dest.ends_with('/')
        || match host.stat(Kind::Stat.of(dest))?.map(|stat| stat.kind) {
            Some(FileType::Link) => host
                .stat(Kind::Followed.of(dest))?
                .is_some_and(|s| s.kind == FileType::Directory),
            kind => kind == Some(FileType::Directory),
        };
    let path = match is_folder {
        true => inside(dest, args).ok_or_else(|| Stop::failed(format!("{dest} is a folder")))?,
        false => dest.to_owned(),
    };
    let mut decision = Decision::default();
    decision.returns("dest", path.as_str());
    let exists = host.stat(Kind::Stat.of(&path))?.is_some();
    if exists && args.flag("force") == Some(false) {
        return Ok(decision);
    }
    if !exists && dest.ends_with('/') {
        decision.then(sh!("mkdir -p -- {}", dest));
    }
    write::ensure(&path, content, args, host, &mut decision)?;
    Ok(decision)
}

#[cfg(test)]
mod tests {
    use super::super::table::{Host, check};
    use super::*;

    #[test]
    fn compares_content_and_attributes() {
        let host = Host::default()
            .file("/f", "old\n")
            .file("/g", "new\n")
            .directory("/d");
        check(
            &COPY,
            &host,
            &[
                ("{dest: /f, content: \"old\\n\", owner: root, group: 0}", ""),
                ("{dest: /f, content: new}", "write /f"),
                ("{dest: /f, content: new, force: no}", ""),
                ("{dest: /none/f, content: new, force: no}", "write /none/f"),
                (
                    "{dest: /f, content: \"old\\n\", mode: '600'}",
                    "change /f: mode 0644 to 0600",
                ),
                ("{dest: /d, src: /g, remote_src: yes}", "write /d/g"),
                (
                    "{dest: /f, src: /h, remote_src: yes}",
                    "lacks: there is no file /h to copy",
                ),
                ("{dest: /d, content: x}", "fails: /d is a folder"),
                (
                    "{dest: /f, content: x, src: y}",
                    "fails: give either `src` or `content`",
                ),
            ],
        );
    }

    #[test]
    fn diffs_show_text_but_no_keys() {
        let key = |body| {
            format!(
                "-----BEGIN PRIVATE KEY-----\n1\n2\n3\n4\n5\n{body}\n-----END PRIVATE KEY-----\n"
            )
        };
        let diff = super::super::diff("/f", &(key("AAAA") + "a\n"), &(key("BBBB") + "b\n"));
        assert_eq!(diff, "--- /f\n+++ /f\n@@ -1,2 +1,2 @@\n ********\n-a\n+b\n");
    }
}
