//! The links that `file` makes.

use super::attributes::Attributes;
use super::observed::{Answer, FileType, Kind, Stat, becomes, becomes_unknown};
use super::{Args, Decision, Observed, Query, Stop, write};
use crate::base::shell::Script;
use crate::sh;

pub(crate) fn probe(path: &str, args: &Args) -> Vec<Query> {
    let mut queries = vec![
        Kind::Stat.of(path),
        Kind::LinkTarget.of(path),
        Kind::Stat.of(&write::temporary_beside(path)),
    ];
    if args.text("state") == Some("hard") || !Attributes::of(args).is_empty() {
        queries.extend(
            args.text("src")
                .map(|src| Kind::Followed.of(&resolve(path, src))),
        );
    }
    queries
}

fn resolve(link: &str, target: &str) -> String {
    match target.starts_with('/') {
        true => target.to_owned(),
        false => write::inside(write::folder_of(link), target),
    }
}

pub(crate) fn symbolic(
    path: &str,
    args: &Args,
    host: &Observed,
    decision: &mut Decision,
) -> Result<(), Stop> {
    let target = args.required("src")?;
    decision.returns("src", target);
    // Unless told otherwise, the attributes are for what the link leads to.
    let (mut attributes, resolved) = (Attributes::of(args), resolve(path, target));
    let mut later = None;
    if args.allows("follow") && !attributes.is_empty() {
        later = host
            .stat(Kind::Followed.of(&resolved))?
            .map(|stat| (attributes, stat));
        attributes = Attributes::default();
    }
    point(path, target, attributes, args, host, decision)?;
    if let Some((attributes, stat)) = later {
        attributes.enforce(&resolved, stat, decision);
    }
    Ok(())
}

fn point(
    path: &str,
    target: &str,
    attributes: Attributes,
    args: &Args,
    host: &Observed,
    decision: &mut Decision,
) -> Result<(), Stop> {
    let mut make = Script::default();
    if !args.is("force") {
        make.push(sh!(
            "(cd -- {folder} && [ -e {target} ]) || \
             {{ printf '%s does not exist: add `force: true` to link to it anyway\\n' {target} >&2; exit 1; }}",
            folder = write::folder_of(path),
            target = target,
        ));
    }
    let linked_to = host.text(Kind::LinkTarget.of(path))?;
    match host.stat(Kind::Stat.of(path))? {
        Some(stat) if linked_to.as_deref() == Some(target) => {
            attributes.enforce(path, stat, decision);
            return write::tidy(path, host, decision);
        }
        Some(stat) if stat.kind == FileType::Link => {}
        Some(_) if !args.is("force") => {
            bail!("{path} exists and is not a link: `force: true` replaces it")
        }
        Some(stat) if stat.kind == FileType::Directory => {
            make.push(sh!("rmdir -- {} || exit", path))
        }
        _ => {}
    }
    make.push(sh!(r#"ln -sT -- {} "$new" || exit"#, target));
    make.push(attributes.chown(&Script::code(r#""$new""#), FileType::Link));
    let script = write::replace(path, make);
    let is_new = host.stat(Kind::Stat.of(path))?.is_none();
    decision.change_file(format!("link {path} to {target}"), is_new, script);
    decision.all_or_nothing = decision.changes.len() == 1;
    decision.touches.push(path.to_owned());
    let stat = attributes.applied(&Stat::new(FileType::Link, 0o777));
    decision.effects.extend(becomes_unknown(
        path,
        &format!("{path} is not linked in a plan"),
    ));
    decision.predicts(Kind::Stat.of(path), Answer::Stat(stat));
    decision.predicts(Kind::LinkTarget.of(path), Answer::text(target));
    Ok(())
}

pub(crate) fn hard(
    path: &str,
    args: &Args,
    host: &Observed,
    decision: &mut Decision,
) -> Result<(), Stop> {
    let target = resolve(path, args.required("src")?);
    decision.returns("src", target.as_str());
    let original = host.stat(Kind::Followed.of(&target))?;
    let original = original.ok_or_else(|| Stop::Lacks(format!("{target} does not exist")))?;
    let identity = |stat: &Stat| {
        stat.inode
            .as_ref()
            .map(|inode| (inode.device, inode.number))
    };
    match host.stat(Kind::Stat.of(path))? {
        Some(old) if identity(old).is_some() && identity(old) == identity(original) => {}
        Some(_) if !args.is("force") => {
            bail!("{path} exists and is another file: `force: true` replaces it")
        }
        _ => {
            let make = sh!(r#"ln -LT -- {} "$new" || exit"#, target);
            let script = write::replace(path, make);
            decision.change(format!("link {path} to {target}"), script);
            decision.touches.push(path.to_owned());
            decision
                .effects
                .extend(becomes(path, Some(original.clone())));
            let unknown = Answer::Unknown(format!("{path} is not linked in a plan"));
            let contents =
                [Kind::Sha256, Kind::Content].map(|kind| (kind.of(path), unknown.clone()));
            decision.effects.extend(contents);
        }
    }
    Attributes::of(args).enforce(path, original, decision);
    Ok(())
}
