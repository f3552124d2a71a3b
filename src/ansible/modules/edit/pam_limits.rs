//! `pam_limits`: one limit in `limits.conf`.

use super::{Original, end_line};
use crate::ansible::modules::param::{flag, path, text};
use crate::ansible::modules::write::{self, BACKUP};
use crate::ansible::modules::{Args, Decision, Module, ModuleKind, Observed, Param, Stop, Type};

const ITEMS: &[&str] = &[
    "core",
    "data",
    "fsize",
    "memlock",
    "nofile",
    "rss",
    "stack",
    "cpu",
    "nproc",
    "as",
    "maxlogins",
    "maxsyslogins",
    "priority",
    "locks",
    "sigpending",
    "msgqueue",
    "nice",
    "rtprio",
    "chroot",
];

pub(crate) const PAM_LIMITS: Module = Module {
    names: &["pam_limits"],
    kind: ModuleKind::EditsFiles,
    params: &[
        Param::required(&["domain"], Type::Text),
        Param::required(&["limit_type"], Type::Choice(&["soft", "hard", "-"])),
        Param::required(&["limit_item"], Type::Choice(ITEMS)),
        Param::required(&["value"], Type::Text),
        flag(&["use_max"]),
        flag(&["use_min"]),
        path(&["dest"]),
        text(&["comment"]),
        BACKUP,
    ],
    one_of: &[],
    probe: |args| write::probe_for_edit(dest(args)),
    compare,
};

fn dest(args: &Args) -> &str {
    args.text("dest").unwrap_or("/etc/security/limits.conf")
}

fn compare(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let file = Original::read(dest(args), host)?;
    let (after, line) = edit(&file.text, args)?;
    let mut decision = Decision::default();
    decision.returns("msg", line);
    file.becomes(&after, args, host, &mut decision)?;
    Ok(decision)
}

fn size(value: &str, item: &str) -> Result<i128, Stop> {
    let is_signed = ["nice", "priority"].contains(&item);
    if !is_signed && ["unlimited", "infinity", "-1"].contains(&value) {
        return Ok(i128::MAX);
    }
    match value.parse::<i128>() {
        Ok(number) if is_signed || number >= 0 => Ok(number),
        _ => Err(Stop::failed(format!("`{value}` is not a limit for {item}"))),
    }
}

/// The new text, and the limit's line in it.
fn edit(before: &str, args: &Args) -> Result<(String, String), Stop> {
    let (domain, kind) = (args.required("domain")?, args.required("limit_type")?);
    let (item, value) = (args.required("limit_item")?, args.required("value")?);
    if args.is("use_max") && args.is("use_min") {
        bail!("give either `use_max` or `use_min`");
    }
    let wanted = size(value, item)?;
    let written = |old_comment: &str| match args.given("comment").unwrap_or(old_comment) {
        "" => format!("{domain}\t{kind}\t{item}\t{value}\n"),
        comment => format!("{domain}\t{kind}\t{item}\t{value}\t#{comment}\n"),
    };
    let (mut after, mut found) = (String::new(), None);
    for line in before.split_inclusive('\n') {
        let (setting, comment) = line.split_once('#').unwrap_or((line, ""));
        let fields: Vec<&str> = setting.split_whitespace().collect();
        let old = match fields.as_slice() {
            [a, b, c, old] if [*a, *b, *c] == [domain, kind, item] => *old,
            _ => {
                after.push_str(line);
                continue;
            }
        };
        let stays = old == value
            || (args.is("use_max") && size(old, item)? >= wanted)
            || (args.is("use_min") && size(old, item)? <= wanted);
        let new = match stays {
            true => line.to_owned(),
            false => written(comment.trim_end()),
        };
        after.push_str(&new);
        found = Some(new);
    }
    if let Some(line) = found {
        return Ok((after, line));
    }
    end_line(&mut after);
    let line = written("");
    after.push_str(&line);
    Ok((after, line))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ansible::modules::table::check_edits;

    #[test]
    fn sets_one_limit() {
        let set = "{domain: a, limit_type: soft, limit_item: core, value: 5}";
        let raise = "{domain: a, limit_type: soft, limit_item: core, value: 5, use_max: true}";
        check_edits(
            &PAM_LIMITS,
            |before, args| edit(before, args).map(|(after, _)| after),
            &[
                ("#a soft core 1", set, "#a soft core 1\na\tsoft\tcore\t5\n"),
                ("a  soft core 5\n", set, "a  soft core 5\n"),
                ("a soft core 9 # why\n", set, "a\tsoft\tcore\t5\t# why\n"),
                ("a soft core -1\n", raise, "a soft core -1\n"),
                ("a soft core 4\n", raise, "a\tsoft\tcore\t5\n"),
            ],
        );
    }
}
