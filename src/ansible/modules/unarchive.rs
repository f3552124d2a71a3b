//! `unarchive`: the files of a tar or zip archive, in a folder.

use std::collections::BTreeSet;

use super::attributes::{Attributes, MODE, with_attributes};
use super::command::{self, CREATES};
use super::net::http;
use super::observed::Kind;
use super::param::{flag, list};
use super::{
    ActionContext, ActionError, Args, Decision, Module, ModuleKind, Observed, Param, Query, Stop,
    Type, copy, tree, write,
};
use crate::base::shell::Script;
use crate::sh;

pub(crate) const UNARCHIVE: Module = Module {
    names: &["unarchive"],
    kind: ModuleKind::Other,
    params: with_attributes![
        Param::required(&["src"], Type::Source),
        copy::DEST,
        flag(&["remote_src"]),
        flag(&["copy"]),
        flag(&["decrypt"]),
        CREATES,
        list(&["include"]),
        list(&["exclude"]),
        list(&["extra_opts"]),
        flag(&["keep_newer"]),
        flag(&["list_files"]),
        flag(&["validate_certs"]),
        MODE,
    ],
    one_of: &[],
    probe: command::probe,
    compare,
};

fn compare(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let mut guarded = Decision::default();
    if let Some(reason) = command::ruled_out(args, host, &mut guarded)? {
        guarded.returns("skipped", true);
        guarded.returns("msg", format!("skipped, since {reason}"));
        return Ok(guarded);
    }
    let src = args.required("src")?;
    let mut decision = match args.has_remote_src() && !src.contains("://") {
        true => unpack(src, args, host)?,
        false => Decision::deferred(format!("unpack {}", http::shown(src)), args, transfer),
    };
    decision.effects.extend(guarded.effects);
    decision.skips_check = true;
    Ok(decision)
}

async fn transfer(args: Args, ctx: ActionContext) -> Result<Decision, ActionError> {
    let src = args.required("src")?;
    let staged = if args.has_remote_src() {
        http::download(src, &args, &ctx).await?
    } else {
        let file = args.find_source("files", src)?;
        let content = copy::read(&file, &args)?;
        ctx.stage(None, write::name_of(src), content.as_slice())
            .await?
    };
    let decided = ctx
        .decide(Vec::new(), |host| unpack(&staged.path, &args, host))
        .await;
    staged.used_by(decided, &ctx).await
}

/// The commands for one kind of archive.
struct Tool {
    list: Script,
    /// Prints a line for each difference.
    compare: Script,
    extract: Script,
}

fn tar(archive: &str, dest: &str, args: &Args) -> Tool {
    let mut options = Vec::from_iter(args.list("extra_opts").into_iter().map(str::to_owned));
    options.extend(
        args.is("keep_newer")
            .then(|| "--keep-newer-files".to_owned()),
    );
    options.extend(
        args.list("exclude")
            .iter()
            .map(|name| format!("--exclude={}", name.trim_end_matches('/'))),
    );
    let tar = |action: &str| {
        sh!(
            "LC_ALL=C tar {} -C {} --show-transformed-names --quoting-style=literal {} -f {} -- {}",
            action,
            dest,
            Script::words(&options),
            archive,
            Script::words(args.list("include"))
        )
    };
    Tool {
        list: tar("--list"),
        compare: sh!(
            r#"{} 2>&1 | if [ "$(id -u)" = 0 ]; then cat; else grep -v 'id differs$'; fi; :"#,
            tar("--diff")
        ),
        extract: tar("--extract"),
    }
}

fn zip(archive: &str, dest: &str, args: &Args) -> Tool {
    let (mut chosen, excluded) = (args.list("include"), args.list("exclude"));
    if !excluded.is_empty() {
        chosen.push("-x");
    }
    let chosen = sh!("{} {}", archive, Script::words([chosen, excluded].concat()));
    let flattens = args.list("extra_opts").contains(&"-j");
    let mut list = sh!("unzip -Z1 {}", chosen);
    if flattens {
        list = sh!("{} | sed -e '/\\/$/d' -e 's|.*/||'", list);
    }
    Tool {
        compare: sh!(
            r#"want=$(unzip -p {chosen} | sha256sum)
have=$({list} | while IFS= read -r name; do
  name={dest}/$name
  if [ -L "$name" ]; then readlink -n -- "$name"; elif [ ! -d "$name" ]; then cat -- "$name" || echo missing; fi
done 2>/dev/null | sha256sum)
[ "$want" = "$have" ] || echo 'Contents differ'"#,
            chosen = chosen,
            list = list,
            dest = dest,
        ),
        extract: sh!(
            "unzip -qo {} {} {} -d {}",
            Script::words(args.is("keep_newer").then_some("-u")),
            Script::words(args.list("extra_opts")),
            chosen,
            dest
        ),
        list,
    }
}

/// Whether a line of `tar --diff` calls for unpacking again.
fn counts(line: &str, attributes: Attributes) -> bool {
    match line.rsplit(": ").next().unwrap_or(line) {
        "Uid differs" => attributes.owner.is_none(),
        "Gid differs" => attributes.group.is_none(),
        "Mode differs" => attributes.mode.is_none(),
        // What tar says of a name that `--strip-components` has emptied.
        _ if line.starts_with("tar: : ") || line.starts_with("tar: .: ") => false,
        what => {
            what.contains("differ")
                || what.starts_with("No such file")
                || what.starts_with("Not linked")
        }
    }
}

fn unpack(archive: &str, args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let dest = args.required("dest")?;
    if host
        .stat(Kind::Followed.of(archive))?
        .is_none_or(|stat| stat.inode.is_none())
    {
        return Err(Stop::Lacks(format!("there is no file {archive}")));
    }
    if !host.is_directory(dest)? {
        return Err(Stop::Lacks(format!("{dest} is not a folder")));
    }
    let is_zip = host.output(Query::script(&sh!("head -c 2 -- {}", archive)))? == "PK";
    let tool = if is_zip {
        zip(archive, dest, args)
    } else {
        tar(archive, dest, args)
    };
    let listed = host.output(Query::script(&tool.list))?;
    let names: Vec<&str> = listed.lines().filter(|name| !name.is_empty()).collect();
    if let Some(name) = names
        .iter()
        .find(|name| name.split('/').any(|part| part == ".."))
    {
        bail!("the archive holds {name}, which is outside {dest}");
    }
    let tops = names
        .iter()
        .filter_map(|name| name.split('/').next())
        .filter(|top| !["", "."].contains(top));
    let members = BTreeSet::from_iter(
        names
            .iter()
            .copied()
            .chain(tops)
            .map(|name| write::inside(dest, name.trim_matches('/'))),
    );
    let members = Vec::from_iter(members.iter().map(String::as_str));

    let (mut decision, attributes) = (Decision::default(), Attributes::of(args));
    if host
        .output(Query::script(&tool.compare))?
        .lines()
        .any(|line| counts(line, attributes))
    {
        decision.change(
            format!("unpack {} into {dest}", write::name_of(archive)),
            tool.extract,
        );
        if !attributes.is_empty() && !members.is_empty() {
            decision.then(attributes.give_to_all(&members));
        }
    } else if !attributes.is_empty() {
        attributes.enforce_on_all(
            dest,
            &tree::read(tree::each(&members), host)?,
            &mut decision,
        );
    }
    decision.returns("dest", dest);
    decision.returns("src", archive);
    decision.returns("handler", if is_zip { "ZipArchive" } else { "TgzArchive" });
    if args.is("list_files") {
        decision.returns("files", names);
    }
    decision.describes(dest, args, host);
    Ok(decision)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_task_sets_itself_is_no_difference() {
        let owned = Attributes {
            owner: Some("ops"),
            ..Attributes::default()
        };
        for (line, expected) in [
            ("a: Uid differs", false),
            ("a: Mode differs", true),
            ("a: Mod time differs", true),
            (
                "tar: a: Warning: Cannot stat: No such file or directory",
                true,
            ),
            (
                "tar: : Warning: Cannot stat: No such file or directory",
                false,
            ),
            ("tar: Ignoring unknown extended header keyword 'x'", false),
        ] {
            assert_eq!(counts(line, owned), expected, "{line}");
        }
    }
}
