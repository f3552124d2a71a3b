//! `user`: the account, its groups and its home.

use std::collections::BTreeSet;

use serde_json::json;

use super::{Options, Record, entry, login, name_in};
use crate::ansible::modules::observed::{FileType, Kind, Stat, becomes};
use crate::ansible::modules::param::{STATE, choice, count, flag, list, loose_path, path, text};
use crate::ansible::modules::{
    Answer, Args, Decision, Module, ModuleKind, Observed, Param, Query, Stop, Type, write,
};
use crate::sh;

pub(crate) const USER: Module = Module {
    names: &["user"],
    kind: ModuleKind::Other,
    params: &[
        Param::required(&["name", "user"], Type::Text),
        STATE,
        count(&["uid"]),
        flag(&["non_unique"]),
        count(&["uid_min"]),
        count(&["uid_max"]),
        flag(&["system"]),
        text(&["group"]),
        list(&["groups"]),
        flag(&["append"]),
        text(&["comment"]),
        loose_path(&["shell"]),
        path(&["home"]),
        flag(&["create_home", "createhome"]),
        flag(&["move_home"]),
        text(&["skeleton"]),
        text(&["umask"]),
        text(&["seuser"]),
        text(&["password"]),
        choice(&["update_password"], &["always", "on_create"]),
        flag(&["password_lock"]),
        text(&["expires"]),
        text(&["password_expire_min"]),
        text(&["password_expire_max"]),
        text(&["password_expire_warn"]),
        text(&["password_expire_account_disable"]),
        flag(&["generate_ssh_key"]),
        count(&["ssh_key_bits"]),
        text(&["ssh_key_type"]),
        loose_path(&["ssh_key_file"]),
        text(&["ssh_key_comment"]),
        text(&["ssh_key_passphrase"]),
        flag(&["force"]),
        flag(&["remove"]),
    ],
    one_of: &[],
    probe,
    compare,
};

fn all_groups() -> Query {
    Query::script(&sh!("getent group"))
}

fn has_home(name: &str) -> Query {
    Query::script(&sh!(
        r#"[ ! -e "$(getent passwd -- {} | cut -d: -f6)" ] || echo yes"#,
        name
    ))
}

fn groups(args: &Args) -> Vec<&str> {
    let all = args
        .list("groups")
        .into_iter()
        .flat_map(|item| item.split(','));
    all.map(str::trim)
        .filter(|group| !group.is_empty())
        .collect()
}

fn probe(args: &Args) -> Vec<Query> {
    let Some(name) = args.text("name") else {
        return Vec::new();
    };
    let mut queries = vec![entry("passwd", name)];
    if !args.wants_absent() {
        let named = groups(args).into_iter().chain(args.given("group"));
        queries.extend(named.map(|group| entry("group", group)));
        queries.extend(args.has("groups").then(all_groups));
        queries.push(has_home(name));
        queries.extend(login::probe(name, args));
    }
    queries
}

fn compare(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let name = name_in("name", args)?;
    let old = Record::read("passwd", name, host)?;
    let mut decision = Decision::default();
    decision.returns("name", name);
    decision.returns("state", args.text("state").unwrap_or("present"));
    match &old {
        None if args.wants_absent() => return Ok(decision),
        Some(_) if args.wants_absent() => {
            let mut options = Options::default();
            options.flag("-f", args.is("force"));
            options.flag("-r", args.is("remove"));
            let script = options.command("userdel", name);
            decision.change(format!("remove user {name}"), script);
            decision.returns_all(json!({"force": args.is("force"), "remove": args.is("remove")}));
            decision.predicts(entry("passwd", name), Answer::Absent);
            return Ok(decision);
        }
        None => create(name, args, &mut decision),
        Some(old) => modify(old, args, host, &mut decision)?,
    }
    let was = |at| old.as_ref().map(|old| old.field(at));
    let default_home = format!("/home/{name}");
    let home = args.text("home").or(was(5)).unwrap_or(&default_home);
    let uid = args
        .count("uid")
        .or(was(2).and_then(|uid| uid.parse().ok()));
    let comment = args.text("comment").or(was(4)).unwrap_or_default();
    let shell = args.text("shell").or(was(6)).unwrap_or_default();
    decision.returns_all(json!({
        "uid": uid,
        "group": was(3).and_then(|gid| gid.parse::<u64>().ok()),
        "comment": comment,
        "home": home,
        "shell": shell,
    }));
    if args.has("groups") {
        decision.returns("groups", groups(args).join(","));
    }
    if !decision.changes.is_empty() {
        let mut script = sh!(
            "IFS=: read -r _ _ uid gid _ home shell <<END\n$(getent passwd {})\nEND",
            name
        );
        script.push(decision.reports_number("uid", r#""$uid""#));
        script.push(decision.reports_number("group", r#""$gid""#));
        script.push(decision.reports("home", r#""$home""#));
        script.push(decision.reports("shell", r#""$shell""#));
        decision.then(script);
        let uid = uid.map(|uid| uid.to_string()).unwrap_or_default();
        let group = args
            .given("group")
            .map(|group| Record::read("group", group, host))
            .transpose()?
            .flatten();
        let gid = group
            .as_ref()
            .map(|group| group.field(2))
            .or(was(3))
            .unwrap_or_default();
        let line = format!("{name}:x:{uid}:{gid}:{comment}:{home}:{shell}");
        decision.predicts(entry("passwd", name), Answer::text(line));
        decision.predicts(Query::home(name), Answer::text(home));
    }
    if args.allows("create_home") {
        ensure_home(name, home, was(5), args, host, &mut decision)?;
    }
    login::password(name, old.is_none(), args, host, &mut decision)?;
    login::key(name, home, args, host, &mut decision)?;
    Ok(decision)
}

fn create(name: &str, args: &Args, decision: &mut Decision) {
    let mut options = Options::default();
    options.value("-u", args.count("uid"));
    options.flag("-o", args.is("non_unique") && args.has("uid"));
    options.value("-Z", args.given("seuser"));
    options.value("-g", args.given("group"));
    options.value(
        "-G",
        Some(groups(args).join(",")).filter(|all| !all.is_empty()),
    );
    options.value("-c", args.text("comment"));
    options.value("-d", args.text("home"));
    options.value("-s", args.text("shell"));
    options.flag("-r", args.is("system"));
    options.definitions(&["uid_min", "uid_max", "umask"], args);
    if args.allows("create_home") {
        options.flag("-m", true);
        options.value("-k", args.given("skeleton"));
        if let Some(home) = args.text("home") {
            decision.then(sh!("mkdir -p -- {}", write::folder_of(home)));
        }
    } else {
        options.flag("-M", true);
    }
    let mut script = options.command("useradd", name);
    if args.given("group").is_none() {
        // useradd refuses to make the user's own group where one has that name.
        options.flag("-N", true);
        let without = options.command("useradd", name);
        script = sh!(
            "if getent group {} >/dev/null; then {}; else {}; fi",
            name,
            without,
            script
        );
        decision.predicts(entry("group", name), Answer::text(format!("{name}:x::")));
    }
    decision.change(format!("create user {name}"), script);
    decision.returns_all(
        json!({"system": args.is("system"), "create_home": args.allows("create_home")}),
    );
}

fn modify(old: &Record, args: &Args, host: &Observed, decision: &mut Decision) -> Result<(), Stop> {
    let name = old.field(0);
    let (mut options, mut differences) = (Options::default(), Vec::new());
    let existing = |group: &str| {
        Record::read("group", group, host)?
            .ok_or_else(|| Stop::Lacks(format!("there is no group `{group}`")))
    };
    let uid = args.count("uid").map(|uid| uid.to_string());
    let group = args.given("group").map(existing).transpose()?;
    for (what, flag, at, wanted) in [
        ("id", "-u", 2, uid.as_deref()),
        ("group", "-g", 3, group.as_ref().map(|group| group.field(2))),
        ("comment", "-c", 4, args.text("comment")),
        ("home", "-d", 5, args.text("home")),
        ("shell", "-s", 6, args.text("shell")),
    ] {
        if wanted.is_some_and(|wanted| wanted != old.field(at)) {
            options.value(flag, wanted);
            differences.push(what);
        }
    }
    options.flag("-o", args.is("non_unique") && differences.contains(&"id"));
    options.flag("-m", args.is("move_home") && differences.contains(&"home"));
    if args.has("groups") {
        let wanted = groups(args)
            .into_iter()
            .map(|group| Ok(existing(group)?.field(0).to_owned()));
        let wanted: BTreeSet<String> = wanted.collect::<Result<_, Stop>>()?;
        let all = host.output(all_groups())?;
        let now = all
            .lines()
            .map(Record::of)
            .filter(|group| group.field(3).split(',').any(|member| member == name));
        let now: BTreeSet<String> = now.map(|group| group.field(0).to_owned()).collect();
        if !wanted.is_subset(&now) || wanted != now && !args.is("append") {
            options.flag("-a", args.is("append"));
            options.value("-G", Some(Vec::from_iter(wanted).join(",")));
            differences.push("groups");
        }
    }
    if !differences.is_empty() {
        let summary = format!("change user {name}: {}", differences.join(", "));
        decision.change(summary, options.command("usermod", name));
    }
    decision.returns_all(json!({"append": args.is("append"), "move_home": args.is("move_home")}));
    Ok(())
}

/// `old` is the home until now. For a new user, useradd has made the home.
fn ensure_home(
    name: &str,
    home: &str,
    old: Option<&str>,
    args: &Args,
    host: &Observed,
    decision: &mut Decision,
) -> Result<(), Stop> {
    let is_missing = match old {
        None => false,
        Some(old) if old == home => host.output(has_home(name))?.is_empty(),
        Some(_) => host.stat(Kind::Followed.of(home))?.is_none(),
    };
    if is_missing {
        let script = sh!(
            r#"[ ! -e {home} ] || exit 0
mkdir -p -- {home} && {{ [ ! -d {skeleton} ] || cp -RPp -- {skeleton}/. {home}; }} || exit
mode=755
[ ! -r /etc/login.defs ] || while read -r key value; do
  case $key in HOME_MODE) mode=$value; break ;; UMASK) mode=$(printf %o $((0777 - 0$value))) ;; esac
done </etc/login.defs
chmod "$mode" -- {home} && chown -hR -- {owner} {home}"#,
            home = home,
            skeleton = args.given("skeleton").unwrap_or("/etc/skel"),
            owner = super::with_login_group(name),
        );
        decision.change(format!("create directory {home}"), script);
    }
    let is_absent = |kind: Kind| host.answers.get(&kind.of(home)) == Some(&Answer::Absent);
    if is_missing || old.is_none() {
        decision.predicts(has_home(name), Answer::text("yes"));
        if is_absent(Kind::Followed) || is_absent(Kind::Stat) {
            let stat = Stat {
                user: name.to_owned(),
                group: args.given("group").unwrap_or(name).to_owned(),
                ..Stat::new(FileType::Directory, 0o700)
            };
            decision.effects.extend(becomes(home, Some(stat)));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ansible::modules::table::{Host, args, check};

    #[test]
    fn changes_only_what_differs() {
        let host = (Host::default().answer(entry("passwd", "a"), "a:x:5:6:A:/home/a:/bin/sh\n"))
            .answer(entry("shadow", "a"), "a:!$6$old:1:0:99999:7:::\n")
            .answer(has_home("a"), "yes")
            .answer(all_groups(), "g:x:6:\nh:x:7:b,a\n")
            .answer(entry("group", "g"), "g:x:6:\n")
            .answer(entry("group", "h"), "h:x:7:b,a\n");
        check(
            &USER,
            &host,
            &[
                (
                    "{name: a, uid: 5, group: g, groups: h, shell: /bin/sh, password: $6$old, expires: -1}",
                    "",
                ),
                (
                    "{name: a, groups: [], append: yes, password: $6$new, update_password: on_create}",
                    "",
                ),
                (
                    "{name: a, groups: '', comment: B}",
                    "change user a: comment, groups",
                ),
                ("{name: a, groups: x}", "lacks: there is no group `x`"),
                (
                    "{name: a, home: /srv/a}",
                    "change user a: home; create directory /srv/a",
                ),
                ("{name: a, password: $6$new}", "set the password of a"),
                ("{name: a, password_lock: no}", "unlock the password of a"),
                (
                    "{name: a, password_expire_max: 90}",
                    "change when a or its password expires",
                ),
                ("{name: b, group: new}", "create user b"),
                ("{name: a, state: absent}", "remove user a"),
                ("{name: b, state: absent}", ""),
            ],
        );
    }

    #[test]
    fn a_password_is_an_argument_of_the_shell_alone() {
        let args = args(
            &USER,
            "{name: b, password: $6$hush, generate_ssh_key: yes, ssh_key_passphrase: hush-hush}",
        );
        let mut host = Observed::default();
        probe(&args)
            .iter()
            .for_each(|query| host.assume(query, &Answer::Absent));
        let decision = compare(&args, &host).unwrap();
        let script = decision.script();
        let lines = script.as_str().lines().filter(|line| line.contains("hush"));
        let lines: Vec<&str> = lines.collect();
        assert_eq!(lines.len(), 2);
        for line in lines {
            assert!(
                line.starts_with("printf") && !line.split_once('|').unwrap().1.contains("hush"),
                "{line}"
            );
        }
        assert!(!format!("{:?} {:?}", decision.changes, decision.result).contains("hush"));
    }
}
