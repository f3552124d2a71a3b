//! `service`, `systemd` and `systemd_service`.

use super::observed::{Answer, Kind};
use super::param::{choice, count, flag, text};
use super::{Args, Decision, Module, ModuleKind, Observed, Param, Query, ServiceChange, Stop};
use crate::ansible::template::Vars;
use crate::base::shell::Script;
use crate::sh;

/// The parameters of `service` alone, then those of `systemd`, which `service` takes too.
const PARAMS: &[Param] = &[
    count(&["sleep"]),
    text(&["pattern"]),
    text(&["runlevel"]),
    text(&["arguments", "args"]),
    choice(&["use"], &["auto", "systemd", "systemd_service", "service"]),
    text(&["name", "service", "unit"]),
    choice(&["state"], &["started", "stopped", "restarted", "reloaded"]),
    flag(&["enabled"]),
    flag(&["masked"]),
    flag(&["force"]),
    flag(&["daemon_reload", "daemon-reload"]),
    flag(&["daemon_reexec", "daemon-reexec"]),
    flag(&["no_block"]),
    choice(&["scope"], &["system", "user", "global"]),
];

pub(crate) const SERVICE: Module = Module {
    names: &["service"],
    kind: ModuleKind::Other,
    params: PARAMS,
    one_of: &[
        "state",
        "enabled",
        "masked",
        "daemon_reload",
        "daemon_reexec",
    ],
    probe,
    compare,
};

pub(crate) const SYSTEMD: Module = Module {
    names: &["systemd", "systemd_service"],
    params: PARAMS.split_at(5).1,
    // A name alone asks for the unit's status.
    one_of: &["name", "daemon_reload", "daemon_reexec"],
    ..SERVICE
};

fn systemctl(args: &Args) -> Script {
    Script::code(match args.text("scope") {
        Some("user") => "XDG_RUNTIME_DIR=${XDG_RUNTIME_DIR:-/run/user/$(id -u)} systemctl --user",
        Some("global") => "systemctl --global",
        _ => "systemctl",
    })
}

fn status_of(unit: &str, args: &Args) -> Query {
    match args.text("scope") {
        Some("user") => Query::script(&sh!("{} show -- {}", systemctl(args), unit)),
        Some("global") => Query::script(&sh!(
            r#"state=$(systemctl --global is-enabled -- {})
printf 'LoadState=%s\nUnitFileState=%s\n' "$state" "$state""#,
            unit
        )),
        _ => Kind::Unit.of(unit),
    }
}

/// All of a unit's properties, if the task has `register` and [`status_of`] gives only some.
fn details_of(unit: &str, args: &Args) -> Option<Query> {
    let is_wanted = args.is_registered && status_of(unit, args) == Kind::Unit.of(unit);
    is_wanted.then(|| Query::script(&sh!("exec systemctl show -- {}", unit)))
}

fn probe(args: &Args) -> Vec<Query> {
    let both = |unit| [Some(status_of(unit, args)), details_of(unit, args)];
    args.text("name")
        .into_iter()
        .flat_map(both)
        .flatten()
        .collect()
}

fn compare(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let mut decision = Decision::default();
    let reload = sh!("{} daemon-reload", systemctl(args));
    if args.is("daemon_reexec") {
        decision.then(sh!("{} daemon-reexec", systemctl(args)));
    }
    let mut idle = ["pattern", "runlevel", "arguments"].into_iter();
    let idle = idle.find(|name| args.given(name).is_some());
    decision.message = idle.map(|name| format!("`{name}` has no effect under systemd"));
    if !["name", "state", "enabled", "masked"]
        .iter()
        .any(|name| args.has(name))
    {
        if args.is("daemon_reload") {
            decision.then(reload);
            decision.upkeep = Some("systemd asks for a reload of its units, which apply will do");
        }
        return Ok(decision);
    }
    let unit = args.required("name")?;
    if unit.is_empty() || unit.contains(['*', '?', '[']) {
        bail!("`{unit}` is not the name of one unit");
    }
    let shown = host.output(status_of(unit, args))?;
    let details = details_of(unit, args).map(|query| host.output(query));
    let details = details.transpose()?.unwrap_or_default();
    // What a plan has foreseen comes last, and wins.
    let lines = details.lines().chain(shown.lines());
    let properties = lines.filter_map(|line| line.split_once('='));
    let status: Vars = properties
        .map(|(name, value)| (name.into(), value.into()))
        .collect();
    let property = |name| {
        status
            .get(name)
            .and_then(|value| value.as_str())
            .unwrap_or_default()
    };
    let (mut load, mut active) = (property("LoadState"), property("ActiveState"));
    let mut file = property("UnitFileState");

    let is_outdated =
        property("NeedDaemonReload") == "yes" || (args.is("daemon_reload") && host.after_change);
    // A generator may have yet to make it.
    let is_known = load != "not-found";
    if is_outdated && !is_known {
        decision.then(reload.clone());
    }
    let force = Script::words(args.is("force").then_some("--force"));
    let mut manage = |verb: &str| {
        let script = sh!("{} -q {} {} -- {}", systemctl(args), force, verb, unit);
        decision.change(format!("{verb} {unit}"), script);
    };
    if args.flag("masked") == Some(false) && load == "masked" {
        manage("unmask");
        load = "loaded";
    }
    let starts_at_boot = [
        "enabled",
        "static",
        "indirect",
        "generated",
        "alias",
        "transient",
    ];
    match args.flag("enabled") {
        Some(true) if !starts_at_boot.contains(&file) => {
            manage("enable");
            file = "enabled";
        }
        Some(false) if file == "enabled" => {
            manage("disable");
            file = "disabled";
        }
        _ => {}
    }
    if args.is("masked") && load != "masked" {
        manage("mask");
        load = "masked";
    }
    // Each of the verbs above ends with a reload of its own.
    if is_outdated && is_known && decision.changes.is_empty() {
        decision.then(reload);
    }
    let is_running = ["active", "activating", "reloading"].contains(&active);
    let verb = match (args.text("state"), is_running) {
        (Some("started" | "reloaded"), false) => Some("start"),
        (Some("stopped"), true) => Some("stop"),
        (Some("restarted"), _) => Some("restart"),
        (Some("reloaded"), true) => Some("reload"),
        _ => None,
    };
    if let Some(verb) = verb {
        if let Some(seconds) = args.count("sleep").filter(|_| verb == "restart") {
            decision.then(sh!("systemctl stop -- {} && sleep {}", unit, seconds));
        }
        decision.change(format!("{verb} {unit}"), control(verb, unit, args));
        let is_system = args.text("scope").is_none_or(|scope| scope == "system");
        decision.service = match verb {
            "start" => Some(ServiceChange::Start(unit.to_owned())),
            "stop" => Some(ServiceChange::Stop(unit.to_owned())),
            "restart" => Some(ServiceChange::Restart(unit.to_owned())),
            _ => None,
        }
        .filter(|_| is_system);
        active = if verb == "stop" { "inactive" } else { "active" };
    }
    let after = format!("LoadState={load}\nActiveState={active}\nUnitFileState={file}");
    decision.predicts(status_of(unit, args), Answer::text(after));
    if let Some(enabled) = args.flag("enabled") {
        decision.returns("enabled", enabled);
    }
    if let Some(state) = args.text("state") {
        decision.returns("state", if state == "stopped" { state } else { "started" });
    }
    decision.returns("name", unit);
    decision.returns("status", status);
    Ok(decision)
}

fn control(verb: &str, unit: &str, args: &Args) -> Script {
    sh!(
        "# Earlier failures may have used up the unit's start limit.
{systemctl} reset-failed -- {unit} 2>/dev/null
{systemctl} {wait} {verb} -- {unit} && exit
journalctl --sync 2>/dev/null
journalctl -q --no-pager -o cat -n 15 -u {unit} >&2
exit 1",
        unit = unit,
        systemctl = systemctl(args),
        wait = Script::words(args.is("no_block").then_some("--no-block")),
        verb = verb,
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ansible::modules::table::{Host, args, check};

    #[test]
    fn systemd_is_reloaded_once_and_in_time() {
        for (load, wanted, expected) in [
            ("loaded", "state: started", &["daemon-reload", "start"][..]),
            (
                "loaded",
                "state: started, enabled: yes",
                &["enable", "start"],
            ),
            ("not-found", "enabled: yes", &["daemon-reload", "enable"]),
        ] {
            let mut host = Observed {
                after_change: true,
                ..Observed::default()
            };
            let status = Answer::text(format!("LoadState={load}"));
            host.answers.insert(Kind::Unit.of("u"), status);
            let given = format!("{{name: u, daemon_reload: yes, {wanted}}}");
            let mut args = args(&SYSTEMD, &given);
            args.is_registered = false;
            let script = compare(&args, &host).unwrap().script();
            let lines = script
                .as_str()
                .lines()
                .filter(|l| l.starts_with("systemctl"));
            let words = lines
                .flat_map(str::split_whitespace)
                .map(|w| w.trim_matches('\''));
            let verbs = words.filter(|word| ["daemon-reload", "enable", "start"].contains(word));
            assert_eq!(Vec::from_iter(verbs), expected, "{given}");
        }
    }

    #[test]
    fn compares_state_and_boot() {
        let host = Host::default()
            .answer(
                Kind::Unit.of("up"),
                "LoadState=loaded\nActiveState=active\nUnitFileState=enabled",
            )
            .answer(
                Kind::Unit.of("new"),
                "LoadState=not-found\nActiveState=inactive\nUnitFileState=",
            )
            .answer(
                Kind::Unit.of("down"),
                "LoadState=masked\nActiveState=failed\nUnitFileState=masked",
            );
        check(
            &SERVICE,
            &host,
            &[
                (
                    "{name: up, state: started, enabled: yes, daemon_reload: yes}",
                    "",
                ),
                (
                    "{name: up, state: stopped, enabled: no, masked: yes}",
                    "disable up; mask up; stop up",
                ),
                ("{name: up, state: reloaded}", "reload up"),
                ("{name: up, state: restarted}", "restart up"),
                (
                    "{name: new, state: started, enabled: yes}",
                    "enable new; start new",
                ),
                ("{name: new, state: stopped, enabled: no}", ""),
                (
                    "{name: down, state: reloaded, masked: no}",
                    "unmask down; start down",
                ),
                (
                    "{name: 'u*', state: stopped}",
                    "fails: `u*` is not the name of one unit",
                ),
                ("{state: stopped}", "fails: `name` is required"),
            ],
        );
    }
}
