//! `group`.

use super::{Options, Record, entry, name_in};
use crate::ansible::modules::param::{STATE, count, flag};
use crate::ansible::modules::{
    Answer, Args, Decision, Module, ModuleKind, Observed, Param, Stop, Type,
};
use crate::sh;

pub(crate) const GROUP: Module = Module {
    names: &["group"],
    kind: ModuleKind::Other,
    params: &[
        Param::required(&["name"], Type::Text),
        STATE,
        count(&["gid"]),
        flag(&["system"]),
        flag(&["non_unique"]),
        flag(&["force"]),
        count(&["gid_min"]),
        count(&["gid_max"]),
    ],
    one_of: &[],
    probe: |args| Vec::from_iter(args.text("name").map(|name| entry("group", name))),
    compare,
};

fn compare(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let name = name_in("name", args)?;
    let old = Record::read("group", name, host)?;
    let (mut decision, mut options) = (Decision::default(), Options::default());
    decision.returns("name", name);
    decision.returns("state", args.text("state").unwrap_or("present"));
    if args.wants_absent() {
        if old.is_some() {
            options.flag("-f", args.is("force"));
            let script = options.command("groupdel", name);
            decision.change(format!("remove group {name}"), script);
            decision.predicts(entry("group", name), Answer::Absent);
        }
        return Ok(decision);
    }
    let old_gid = old
        .as_ref()
        .and_then(|old| old.field(2).parse::<u64>().ok());
    let gid = args.count("gid").or(old_gid);
    options.value("-g", args.count("gid"));
    options.flag("-o", args.is("non_unique"));
    decision.returns("gid", gid);
    decision.returns("system", args.is("system"));
    if old.is_none() {
        options.flag("-r", args.is("system"));
        options.definitions(&["gid_min", "gid_max"], args);
        let script = options.command("groupadd", name);
        decision.change(format!("create group {name}"), script);
        let report = decision.reports_number("gid", r#""$gid""#);
        decision.then(sh!(
            "gid=$(getent group {} | cut -d: -f3)\n{}",
            name,
            report
        ));
    } else if gid != old_gid {
        let script = options.command("groupmod", name);
        decision.change(format!("change the id of group {name}"), script);
    }
    if !decision.changes.is_empty() {
        let gid = gid.map_or(format!("(that of {name})"), |gid| gid.to_string());
        decision.predicts(
            entry("group", name),
            Answer::text(format!("{name}:x:{gid}:")),
        );
    }
    Ok(decision)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ansible::modules::table::{Host, check};

    #[test]
    fn compares_the_id() {
        check(
            &GROUP,
            &Host::default().answer(entry("group", "a"), "a:x:5:\n"),
            &[
                ("{name: a, gid: 5}", ""),
                ("{name: a, gid: 6}", "change the id of group a"),
                ("{name: b}", "create group b"),
                ("{name: a, state: absent}", "remove group a"),
                ("{name: b, state: absent}", ""),
                ("{name: -r}", "fails: `-r` cannot name a user or a group"),
            ],
        );
    }
}
