//! `slurp` and `fetch`: reading a file from the host.

use std::path::{Component, Path, PathBuf};

use base64::prelude::*;

use super::observed::Kind;
use super::param::flag;
use super::{
    ActionContext, ActionError, Args, Decision, Module, ModuleKind, Observed, Param, Stop, Type,
    digest, write,
};
use crate::ansible::template::text_of;
use crate::base::event::Change;
use crate::base::vault;
use crate::sh;

pub(crate) const SLURP: Module = Module {
    names: &["slurp"],
    kind: ModuleKind::ReadOnly,
    params: &[Param::required(&["src", "path"], Type::Path)],
    one_of: &[],
    probe: |args| Vec::from_iter(args.text("src").map(|src| Kind::Content.of(src))),
    compare: slurp,
};

pub(crate) const FETCH: Module = Module {
    names: &["fetch"],
    kind: ModuleKind::ReadOnly,
    params: &[
        Param::required(&["src"], Type::Path),
        Param::required(&["dest"], Type::Text),
        flag(&["flat"]),
        flag(&["fail_on_missing"]),
        flag(&["validate_checksum"]),
    ],
    one_of: &[],
    probe: |args| Vec::from_iter(args.text("src").map(|src| digest::on_host("sha1", src))),
    compare: fetch,
};

fn slurp(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let path = args.required("src")?;
    let content = host.bytes(Kind::Content.of(path))?;
    let content = content.ok_or_else(|| Stop::Lacks(format!("file not found: {path}")))?;
    let mut decision = Decision::default();
    let encoded = BASE64_STANDARD.encode(content);
    if vault::is_secret(&String::from_utf8_lossy(content)) {
        vault::mask(&encoded);
    }
    decision.returns("content", encoded);
    decision.returns("source", path);
    decision.returns("encoding", "base64");
    Ok(decision)
}

/// Where the file goes on the controller.
fn destination(args: &Args) -> Result<PathBuf, Stop> {
    let (src, dest) = (args.required("src")?, args.required("dest")?);
    let variable = |name| Ok::<_, Stop>(text_of(&args.scope.get(name)?.unwrap_or_default()));
    let base = match dest.strip_prefix("~/").zip(std::env::home_dir()) {
        Some((rest, home)) => home.join(rest),
        None => Path::new(&variable("playbook_dir")?).join(dest),
    };
    let below = match args.is("flat") {
        true if dest.ends_with('/') => write::name_of(src).to_owned(),
        true if base.is_dir() => bail!("{dest} is a folder: end it with a slash"),
        true => return Ok(base),
        false => format!("./{}/{src}", variable("inventory_hostname")?),
    };
    // `src` may have come from the host.
    if Path::new(&below)
        .components()
        .any(|part| part == Component::ParentDir)
    {
        bail!("{src} would be stored outside {dest}");
    }
    Ok(base.join(below).components().collect())
}

fn result(dest: &Path, content: &[u8], args: &Args) -> Decision {
    let mut decision = Decision::default();
    decision.returns("file", args.text("src"));
    decision.returns("dest", dest.display().to_string());
    decision.returns("checksum", digest::of("sha1", content));
    decision.returns("md5sum", digest::of("md5", content));
    decision
}

fn change(dest: &Path, args: &Args) -> Change {
    Change::new(format!(
        "fetch {} to {}",
        args.text("src").unwrap_or_default(),
        dest.display()
    ))
}

fn fetch(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let (src, dest) = (args.required("src")?, destination(args)?);
    let sum = digest::read("sha1", src, host)?;
    let mut decision = Decision::default();
    if sum.is_empty() {
        let what = format!("{src} is not a file that can be read");
        if args.allows("fail_on_missing") {
            return Err(Stop::Lacks(what));
        }
        decision.returns("msg", what);
    } else if let Some(kept) = std::fs::read(&dest)
        .ok()
        .filter(|kept| digest::of("sha1", kept) == sum)
    {
        decision = result(&dest, &kept, args);
    } else {
        decision.changes.push(change(&dest, args));
        decision.set_action(&args.with("checksum", sum), transfer);
    }
    decision.skips_check = true;
    Ok(decision)
}

async fn transfer(args: Args, ctx: ActionContext) -> Result<Decision, ActionError> {
    let (src, dest) = (args.required("src")?, destination(&args)?);
    let (read, mut content) = (sh!("exec cat -- {}", src), Vec::new());
    let output = ctx
        .host
        .stream(&ctx.user, &read, tokio::io::empty(), &mut content)
        .await?;
    output.checked(&format!("reading {src}"))?;
    let mut decision = result(&dest, &content, &args);
    if args.allows("validate_checksum")
        && decision.result.get("checksum") != args.values.get("checksum")
    {
        bail!("{src} changed while it was fetched");
    }
    store(&dest, &content)
        .map_err(|error| format!("{} cannot be written: {error}", dest.display()))?;
    decision.returns("remote_checksum", args.text("checksum"));
    decision.changes.push(change(&dest, &args));
    Ok(decision)
}

fn store(dest: &Path, content: &[u8]) -> std::io::Result<()> {
    let folder = dest
        .parent()
        .filter(|folder| *folder != Path::new(""))
        .unwrap_or(Path::new("."));
    std::fs::create_dir_all(folder)?;
    // In place, as in Ansible, so that an earlier copy keeps its owner and ACL.
    std::fs::write(dest, content)
}

#[cfg(test)]
mod tests {
    use super::{FETCH, SLURP};
    use crate::ansible::modules::table::{Host, check, result};

    #[test]
    fn brings_only_what_is_there_and_stays_inside_dest() {
        let host = Host::default().file("/f", "a").file("/d/../../f", "a");
        assert_eq!(result(&SLURP, &host, "{src: /f}")["content"], "YQ==");
        check(
            &FETCH,
            &host,
            &[
                ("{src: /f, dest: /none/, flat: yes}", "fetch /f to /none/f"),
                (
                    "{src: /x, dest: /none}",
                    "lacks: /x is not a file that can be read",
                ),
                ("{src: /x, dest: /none, fail_on_missing: no}", ""),
                (
                    "{src: /d/../../f, dest: /none}",
                    "fails: /d/../../f would be stored outside /none",
                ),
            ],
        );
    }
}
