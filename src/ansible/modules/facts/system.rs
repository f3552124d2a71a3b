//! The facts about the operating system, the user and the time.

use serde_json::{Value, json};

use super::{Pairs, Sections};
use crate::ansible::template::Vars;

const DISTRIBUTIONS: [(&str, &str); 13] = [
    ("debian", "Debian"),
    ("ubuntu", "Ubuntu"),
    ("rhel", "RedHat"),
    ("centos", "CentOS"),
    ("rocky", "Rocky"),
    ("almalinux", "AlmaLinux"),
    ("fedora", "Fedora"),
    ("ol", "OracleLinux"),
    ("amzn", "Amazon"),
    ("arch", "Archlinux"),
    ("alpine", "Alpine"),
    ("flatcar", "Flatcar"),
    ("sles", "SLES"),
];

const FAMILIES: [(&str, &str); 5] = [
    ("debian", "Debian"),
    ("rhel", "RedHat"),
    ("fedora", "RedHat"),
    ("suse", "Suse"),
    ("arch", "Archlinux"),
];

pub(crate) fn facts(sections: &Sections) -> Vec<Value> {
    let system = sections.pairs("system", '=');
    let mut parts = vec![
        distribution(&sections.pairs("release", '='), &system),
        platform(&system),
        user(&system),
        json!({
            "date_time": date_time(system.get("local")),
            "selinux": selinux(&sections.pairs("selinux", '='), system.get("enforce")),
            "lsb": lsb(&sections.pairs("lsb", ':')),
            "dns": dns(sections.text("dns")),
            "env": assignments(sections.text("env").split('\0'), '='),
            "cmdline": assignments(system.get("cmdline").split(' '), '='),
            "local": local(sections),
        }),
    ];
    for kind in ["rsa", "ecdsa", "ed25519"] {
        let words: Vec<&str> = system.get(&format!("key_{kind}")).split(' ').collect();
        if let [name, key, ..] = words.as_slice() {
            let fact = format!("ssh_host_key_{kind}_public");
            parts.push(json!({format!("{fact}_keytype"): name, fact: key}));
        }
    }
    parts.extend(sections.0.get("virtual").map(|text| virtualization(text)));
    parts
}

fn distribution(release: &Pairs, system: &Pairs) -> Value {
    let id = release.get("ID");
    let known = DISTRIBUTIONS.iter().find(|(known, _)| *known == id);
    let name = known.map_or(release.get("NAME"), |known| known.1);
    let is_like = |other| id == other || release.get("ID_LIKE").split(' ').any(|l| l == other);
    let family = FAMILIES.iter().find(|(id, _)| is_like(*id));
    let version = match system.get("debian") {
        point if id == "debian" && point.starts_with(char::is_numeric) => point,
        _ => release.or("VERSION_ID", "NA"),
    };
    let in_brackets = release.get("VERSION").split(['(', ')']).nth(1);
    let manager = match (
        family.map(|family| family.1),
        system.or("packages", "unknown"),
    ) {
        (Some("RedHat"), "apt") => "dnf",
        (_, manager) => manager,
    };
    let mut facts = json!({
        "distribution": name,
        "distribution_version": version,
        "distribution_major_version": version.split('.').next(),
        "distribution_release": release.or("VERSION_CODENAME", in_brackets.unwrap_or_default()),
        "os_family": family.map_or(name, |family| family.1),
        "pkg_mgr": manager,
    });
    if let Some(minor) = version.split('.').nth(1).filter(|_| id == "debian") {
        facts["distribution_minor_version"] = minor.into();
    }
    facts
}

fn platform(system: &Pairs) -> Value {
    let uname = |at| system.get("uname").split(' ').nth(at).unwrap_or_default();
    let (fqdn, machine) = (system.or("fqdn", uname(1)), uname(3));
    let architecture = match machine {
        "i486" | "i586" | "i686" => "i386",
        other => other,
    };
    let is_wide = machine.contains("64") || machine == "s390x";
    json!({
        "system": uname(0),
        "nodename": uname(1),
        "hostname": uname(1).split('.').next(),
        "fqdn": fqdn,
        "domain": fqdn.split_once('.').map_or("", |(_, domain)| domain),
        "kernel": uname(2),
        "kernel_version": system.get("kernel_version"),
        "architecture": architecture,
        "machine": machine,
        "userspace_architecture": architecture,
        "userspace_bits": if is_wide { "64" } else { "32" },
        "machine_id": system.get("machine_id"),
        "service_mgr": system.or("init", "service"),
        "fips": system.get("fips") == "1",
        "apparmor": {"status": system.or("apparmor", "disabled")},
    })
}

fn user(system: &Pairs) -> Value {
    let field = |at| system.get("account").split(':').nth(at).unwrap_or_default();
    let id = |name| {
        let found = system
            .get("id")
            .split(' ')
            .find_map(|w| w.strip_prefix(name));
        found?.split('(').next()?.parse::<u32>().ok()
    };
    json!({
        "user_id": field(0),
        "user_uid": id("uid="),
        "user_gid": id("gid="),
        "user_gecos": field(4),
        "user_dir": field(5),
        "user_shell": field(6),
        "real_user_id": id("uid="),
        "effective_user_id": id("uid="),
        "real_group_id": id("gid="),
        "effective_group_id": id("gid="),
    })
}

fn date_time(line: &str) -> Option<Value> {
    let words: Vec<&str> = line.split(' ').collect();
    let [
        y,
        m,
        d,
        hour,
        minute,
        second,
        nanos,
        epoch,
        weekday,
        day,
        week,
        offset,
        zone,
    ] = words.as_slice()
    else {
        return None;
    };
    let micros = nanos.get(..6)?;
    let utc = jiff::Timestamp::from_second(epoch.parse().ok()?).ok()?;
    let utc = utc.strftime("%Y-%m-%dT%H:%M:%S").to_string();
    let basic = format!("{y}{m}{d}T{hour}{minute}{second}");
    Some(json!({
        "year": y, "month": m, "day": d, "hour": hour, "minute": minute, "second": second,
        "weekday": weekday, "weekday_number": day, "weeknumber": week,
        "epoch": epoch, "epoch_int": epoch, "tz": zone, "tz_offset": offset,
        "date": format!("{y}-{m}-{d}"),
        "time": format!("{hour}:{minute}:{second}"),
        "iso8601": format!("{utc}Z"),
        "iso8601_micro": format!("{utc}.{micros}Z"),
        "iso8601_basic": format!("{basic}{micros}"),
        "iso8601_basic_short": basic,
    }))
}

fn selinux(config: &Pairs, enforce: &str) -> Value {
    if enforce.is_empty() {
        return json!({"status": "disabled"});
    }
    json!({
        "status": "enabled",
        "mode": if enforce == "1" { "enforcing" } else { "permissive" },
        "config_mode": config.or("SELINUX", "unknown"),
        "type": config.or("SELINUXTYPE", "unknown"),
    })
}

fn lsb(found: &Pairs) -> Value {
    if found.0.is_empty() {
        return json!({});
    }
    json!({
        "id": found.get("Distributor ID"),
        "description": found.get("Description"),
        "release": found.get("Release"),
        "major_release": found.get("Release").split('.').next(),
        "codename": found.get("Codename"),
    })
}

fn dns(text: &str) -> Vars {
    let after = |keyword| -> Vec<&str> {
        let lines = text.lines().map(str::split_whitespace);
        let lines = lines.filter_map(|mut words| (words.next()? == keyword).then_some(words));
        lines.flatten().collect()
    };
    let options = assignments(after("options").into_iter(), ':');
    let all = [
        ("nameservers", json!(after("nameserver"))),
        ("search", json!(after("search"))),
        ("domain", json!(after("domain").last())),
        ("options", options.into()),
    ];
    all.into_iter()
        .filter(|(_, value)| ![json!([]), json!({}), Value::Null].contains(value))
        .map(|(name, value)| (name.to_owned(), value))
        .collect()
}

fn assignments<'a>(words: impl Iterator<Item = &'a str>, separator: char) -> Vars {
    let pair = |word: &str| match word.split_once(separator) {
        Some((name, value)) => (name.to_owned(), value.into()),
        None => (word.to_owned(), true.into()),
    };
    words.filter(|word| !word.is_empty()).map(pair).collect()
}

/// The files in `facts.d`, which hold JSON or INI.
fn local(sections: &Sections) -> Vars {
    let fact = |(section, text): (&&str, &&str)| {
        let name = section.strip_prefix("local ")?.strip_suffix(".fact")?;
        let value = serde_json::from_str(text).unwrap_or_else(|_| ini(text));
        Some((name.to_owned(), value))
    };
    let mut facts: Vars = sections.0.iter().filter_map(fact).collect();
    facts.sort_keys();
    facts
}

fn ini(text: &str) -> Value {
    let (mut all, mut section) = (json!({}), "");
    for line in text
        .lines()
        .map(str::trim)
        .filter(|l| !l.starts_with(['#', ';']))
    {
        if let Some(name) = line.strip_prefix('[').and_then(|l| l.strip_suffix(']')) {
            section = name;
            all[section] = json!({});
        } else if let Some((name, value)) = line.split_once(['=', ':']) {
            all[section][name.trim().to_lowercase()] = value.trim().into();
        }
    }
    all
}

fn virtualization(text: &str) -> Value {
    let (kind, role) = match text.lines().next().unwrap_or("none") {
        "none" if text.contains("host") => ("kvm", "host"),
        "none" => ("NA", "NA"),
        "qemu" | "amazon" | "google" => ("kvm", "guest"),
        "vmware" => ("VMware", "guest"),
        "oracle" => ("virtualbox", "guest"),
        "microsoft" => ("VirtualPC", "guest"),
        "container-other" => ("container", "guest"),
        other => (other, "guest"),
    };
    let when = |wanted| Vec::from_iter((role == wanted).then_some(kind));
    json!({
        "virtualization_type": kind,
        "virtualization_role": role,
        "virtualization_tech_guest": when("guest"),
        "virtualization_tech_host": when("host"),
    })
}
