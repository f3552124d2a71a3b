//! `service`, `systemd` and `systemd_service`.

use super::observed::{Answer, Kind};
use super::{Args, Decision, Module, Observed, Param, Stop, Type};
use crate::sh;
use crate::shell::Script;
use crate::template::Vars;

pub const SERVICE: Module = Module {
    names: &["service", "systemd", "systemd_service"],
    params: &[
        Param::optional(&["name", "service", "unit"], Type::Text),
        Param::optional(
            &["state"],
            Type::Choice(&["started", "stopped", "restarted", "reloaded"]),
        ),
        Param::optional(&["enabled"], Type::Bool),
        Param::optional(&["masked"], Type::Bool),
        Param::optional(&["daemon_reload", "daemon-reload"], Type::Bool),
        Param::optional(&["no_block"], Type::Bool),
    ],
    one_of: &["state", "enabled", "masked", "daemon_reload"],
    probe: |args| Vec::from_iter(args.text("name").map(|unit| Kind::Unit.of(unit))),
    compare,
};

fn compare(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let mut decision = Decision::default();
    let reload = sh!("systemctl daemon-reload");
    if !["name", "state", "enabled", "masked"]
        .iter()
        .any(|name| args.values.contains_key(*name))
    {
        if args.is("daemon_reload") {
            decision.then(reload);
        }
        return Ok(decision);
    }
    let unit = args.required("name")?;
    if unit.is_empty() || unit.contains(['*', '?', '[']) {
        return Err(Stop::failed(format!(
            "`{unit}` is not the name of one unit"
        )));
    }
    let shown = host.text(Kind::Unit.of(unit))?.unwrap_or_default();
    let properties = shown.lines().filter_map(|line| line.split_once('='));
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

    if property("NeedDaemonReload") == "yes" || (args.is("daemon_reload") && host.after_change) {
        decision.then(reload);
    }
    let mut manage = |verb: &str| {
        decision.change(
            format!("{verb} {unit}"),
            sh!("systemctl -q {} -- {}", verb, unit),
        );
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
    let is_running = ["active", "activating", "reloading"].contains(&active);
    let verb = match (args.text("state"), is_running) {
        (Some("started" | "reloaded"), false) => Some("start"),
        (Some("stopped"), true) => Some("stop"),
        (Some("restarted"), _) => Some("restart"),
        (Some("reloaded"), true) => Some("reload"),
        _ => None,
    };
    if let Some(verb) = verb {
        decision.change(
            format!("{verb} {unit}"),
            control(verb, unit, args.is("no_block")),
        );
        active = if verb == "stop" { "inactive" } else { "active" };
    }
    let after = format!("LoadState={load}\nActiveState={active}\nUnitFileState={file}");
    decision
        .effects
        .push((Kind::Unit.of(unit), Answer::text(after)));
    decision.returns("name", unit);
    decision.returns("status", status);
    Ok(decision)
}

fn control(verb: &str, unit: &str, no_block: bool) -> Script {
    sh!(
        "# Earlier failures may have used up the unit's start limit.
systemctl reset-failed -- {unit} 2>/dev/null
systemctl {wait} {verb} -- {unit} && exit
journalctl --sync 2>/dev/null
journalctl -q --no-pager -o cat -n 15 -u {unit} >&2
exit 1",
        unit = unit,
        wait = Script::code(if no_block { "--no-block" } else { "" }),
        verb = verb,
    )
}

#[cfg(test)]
mod tests {
    use super::super::table::{Host, check};
    use super::*;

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
