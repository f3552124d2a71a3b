//! `hostname`, `timezone` and `ping`.

use serde_json::json;

use super::observed::Kind;
use super::param::{choice, text};
use super::{
    Answer, Args, Decision, Module, ModuleKind, Observed, Param, Query, Stop, Type, facts, write,
};
use crate::sh;

pub(crate) const HOSTNAME: Module = Module {
    names: &["hostname"],
    kind: ModuleKind::Other,
    params: &[
        Param::required(&["name"], Type::Text),
        choice(&["use"], &["systemd", "debian", "redhat"]),
    ],
    one_of: &[],
    probe: |_| vec![names()],
    compare: hostname,
};

pub(crate) const TIMEZONE: Module = Module {
    names: &["timezone"],
    kind: ModuleKind::Other,
    params: &[
        text(&["name"]),
        choice(&["hwclock", "rtc"], &["local", "UTC"]),
    ],
    one_of: &["name", "hwclock"],
    probe: |_| vec![Kind::LinkTarget.of(LOCAL_TIME), Kind::Content.of(CLOCK)],
    compare: timezone,
};

pub(crate) const PING: Module = Module {
    names: &["ping"],
    kind: ModuleKind::ReadOnly,
    params: &[text(&["data"])],
    one_of: &[],
    probe: |_| vec![Query::home("")],
    compare: |args, host| {
        host.text(Query::home(""))?;
        let mut decision = Decision::default();
        match args.text("data").unwrap_or("pong") {
            "crash" => bail!("the task asked for a crash"),
            data => decision.returns("ping", data),
        }
        Ok(decision)
    },
};

const LOCAL_TIME: &str = "/etc/localtime";
const CLOCK: &str = "/etc/adjtime";

/// The name in use, then the file that holds the name for the next boot.
fn names() -> Query {
    Query::script(&sh!(
        "uname -n; [ ! -e /etc/hostname ] || cat /etc/hostname"
    ))
}

fn hostname(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let name = args.required("name")?;
    // systemd would quietly make another name of anything else.
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    if name.is_empty() || name.len() > 64 || !name.chars().all(is_plain) {
        bail!("`{name}` is not a host name of up to 64 characters");
    }
    let short = name.split('.').next();
    let mut found = json!({"ansible_hostname": short, "ansible_nodename": name});
    if let Some((_, domain)) = name.split_once('.') {
        (found["ansible_fqdn"], found["ansible_domain"]) = (name.into(), domain.into());
    }
    let mut decision = facts::publish(found.as_object().cloned().unwrap_or_default(), args)?;
    decision.returns("name", name);
    let now = host.output(names())?;
    let now = now
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with('#'));
    if !now.eq([name, name]) {
        let script = sh!(
            "hostnamectl --static --transient --pretty set-hostname -- {}",
            name
        );
        decision.change(format!("set the host name to {name}"), script);
        decision.predicts(names(), Answer::text(format!("{name}\n{name}")));
    }
    Ok(decision)
}

fn timezone(args: &Args, host: &Observed) -> Result<Decision, Stop> {
    let mut decision = Decision::default();
    if let Some(name) = args.text("name") {
        if name.is_empty() || name.contains("..") {
            bail!("`{name}` is not the name of a time zone");
        }
        let link = host.output(Kind::LinkTarget.of(LOCAL_TIME))?;
        if link.split_once("zoneinfo/").map(|(_, zone)| zone) != Some(name) {
            let zone = format!("/usr/share/zoneinfo/{name}");
            let script = sh!(
                "[ -f {zone} ] || {{ printf '%s does not exist\\n' {zone} >&2; exit 1; }}
timedatectl set-timezone -- {name} 2>/dev/null && exit
{link}",
                zone = zone,
                name = name,
                link = write::replace(LOCAL_TIME, sh!(r#"ln -sT {} "$new" || exit"#, zone)),
            );
            decision.change(format!("set the time zone to {name}"), script);
            decision.touches.push(LOCAL_TIME.into());
            decision.predicts(Kind::LinkTarget.of(LOCAL_TIME), Answer::text(zone));
        }
    }
    if let Some(clock) = args.text("hwclock") {
        let is_local = clock == "local";
        if host.output(Kind::Content.of(CLOCK))?.contains("LOCAL") != is_local {
            let script = sh!("timedatectl set-local-rtc {}", is_local);
            decision.change(format!("keep the hardware clock in {clock} time"), script);
        }
    }
    Ok(decision)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ansible::modules::table::{Host, check};

    #[test]
    fn compares_names_and_zones() {
        let host = (Host::default().answer(names(), "a\n# set at install\na\n"))
            .link(LOCAL_TIME, "../usr/share/zoneinfo/Etc/UTC");
        check(
            &HOSTNAME,
            &host,
            &[
                ("{name: a}", ""),
                ("{name: b}", "set the host name to b"),
                (
                    "{name: a b}",
                    "fails: `a b` is not a host name of up to 64 characters",
                ),
            ],
        );
        check(
            &TIMEZONE,
            &host,
            &[
                ("{name: Etc/UTC, hwclock: UTC}", ""),
                ("{name: Asia/Tokyo}", "set the time zone to Asia/Tokyo"),
                ("{hwclock: local}", "keep the hardware clock in local time"),
            ],
        );
    }
}
