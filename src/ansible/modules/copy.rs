//! `copy`: a file's whole content.

use std::os::unix::fs::PermissionsExt;

use super::attributes::{Attributes, with_attributes};
use super::observed::Kind;
use super::param::{flag, text};
use super::write::{self, BACKUP, Content, VALIDATE};
use super::{
    Args, Decision, Module, ModuleKind, Observed, Param, Query, Stop, Type, copy_tree, digest, file,
};
use crate::ansible::template::to_bytes;
use crate::base::problem::Location;
use crate::base::vault;

pub(crate) const DEST: Param = Param::required(&["dest"], Type::Path);
pub(crate) const MODE: Param = Param::optional(&["mode"], Type::ModeOrPreserve);

pub(crate) const COPY: Module = Module {
    names: &["copy"],
    kind: ModuleKind::EditsFiles,
    params: with_attributes![
        DEST,
        Param::optional(&["src"], Type::Source),
        text(&["content"]),
        flag(&["remote_src"]),
        flag(&["force"]),
        flag(&["follow"]),
        flag(&["local_follow"]),
        flag(&["decrypt"]),
        text(&["checksum"]),
        Param::optional(&["directory_mode"], Type::Mode),
        BACKUP,
        VALIDATE,
        MODE,
    ],
    one_of: &["src", "content"],
    probe: |args| copy_tree::probe(args).unwrap_or_else(|| probe(args)),
    compare: copy,
};

/// The path of `src` when it is put into the folder `dest`.
fn inside(dest: &str, args: &Args) -> Option<String> {
    Some(write::inside(dest, write::name_of(args.text("src")?)))
}

pub(crate) fn probe(args: &Args) -> Vec<Query> {
    let path = args
        .text("dest")
        .and_then(|dest| match dest.ends_with('/') {
            true => inside(dest, args),
            false => Some(dest.to_owned()),
        });
    let mut queries = path.as_deref().map(write::probe).unwrap_or_default();
    if let Some(source) = args.text("src").filter(|_| args.is("remote_src")) {
        queries.extend([Kind::Sha256.of(source), Kind::Followed.of(source)]);
        queries.push(digest::on_host("sha1", source));
    }
    queries
}

/// `args`, with `mode: preserve` as the mode of the role's `file`.
pub(crate) fn with_mode_of(file: &str, args: &Args) -> Args {
    if args.text("mode") != Some("preserve") {
        return args.clone();
    }
    let found = args.sources.path(file).metadata();
    let mode = found.map_or(0o644, |found| found.permissions().mode() & 0o7777);
    args.with("mode", format!("{mode:04o}"))
}

/// The content of one of the role's files.
pub(crate) fn read(file: &str, args: &Args) -> Result<Vec<u8>, Stop> {
    let (bytes, origin) = (
        args.sources.bytes(file)?,
        Location::new(args.sources.path(file), 0),
    );
    Ok(if args.allows("decrypt") {
        vault::open_file(bytes, &origin)?
    } else {
        bytes
    })
}

fn copy(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    match (args.text("content"), args.text("src")) {
        (Some(text), None) => place(&Content::Bytes(&to_bytes(text)), args, host),
        (None, Some(path)) if args.is("remote_src") => {
            let Some(stat) = host.stat(Kind::Followed.of(path))? else {
                return Err(Stop::Lacks(format!("there is no file {path} to copy")));
            };
            let Some(sha256) = &host.text(Kind::Sha256.of(path))? else {
                return copy_tree::on_host(path, args, host);
            };
            let args = match args.text("mode") {
                Some("preserve") => &args.with("mode", format!("{:04o}", stat.mode)),
                _ => args,
            };
            place(&Content::Remote { path, sha256 }, args, host)
        }
        (None, Some(name)) => {
            let file = args.find_source("files", name)?;
            if args.sources.path(&file).is_dir() {
                return copy_tree::from_role(args, host);
            }
            place(
                &Content::Bytes(&read(&file, args)?),
                &with_mode_of(&file, args),
                host,
            )
        }
        _ => Err(Stop::failed("give either `src` or `content`")),
    }
}

/// The attributes of the folders that a copy makes.
pub(crate) fn for_folders(args: &Args) -> Attributes<'_> {
    Attributes {
        mode: args.text("directory_mode"),
        ..Attributes::of(args)
    }
}

pub(crate) fn place(content: &Content, args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let dest = args.required("dest")?;
    let mut path = match dest.ends_with('/') || host.is_directory(dest)? {
        true => inside(dest, args).ok_or_else(|| format!("{dest} is a folder"))?,
        false => dest.to_owned(),
    };
    if args.is("follow") {
        path = host.real_path(&path)?;
    }
    let mut decision = Decision::default();
    decision.returns("dest", path.as_str());
    let exists = host.stat(Kind::Stat.of(&path))?.is_some();
    if exists && !args.allows("force") {
        return Ok(decision);
    }
    let checksum = match content {
        Content::Bytes(bytes) => digest::of("sha1", bytes),
        Content::Remote { path, .. } => digest::read("sha1", path, host)?,
    };
    if let Some(wanted) = args.given("checksum").filter(|wanted| *wanted != checksum) {
        bail!("the source's SHA-1 is {checksum}, not {wanted}");
    }
    decision.returns("checksum", checksum);
    if !exists && dest.ends_with('/') {
        file::directory(
            write::folder_of(&path),
            for_folders(args),
            host,
            &mut decision,
        );
        decision.changes.clear();
    }
    write::ensure(&path, content, args, host, &mut decision)?;
    if let (Content::Bytes(bytes), false) = (content, decision.changes.is_empty()) {
        decision.returns("md5sum", digest::of("md5", bytes));
    }
    decision.describes(&path, args, host);
    Ok(decision)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ansible::modules::table::{Host, check};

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
