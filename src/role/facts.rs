//! The facts that roles use most, under Ansible's names.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::event::Failure;
use crate::shell::Script;
use crate::ssh::{Host, User};
use crate::template::Vars;

/// Prints `name=value` lines, with `ip` and `/etc/os-release` adding their own.
const GATHER: &str = r#"cat /etc/os-release 2>/dev/null || cat /usr/lib/os-release
printf '\nuname=%s\nuser=%s\nuid=%s\ngid=%s\nhome=%s\ncpus=%s\n' \
  "$(uname -snrm)" "$(id -un)" "$(id -u)" "$(id -g)" "$HOME" "$(nproc)"
[ ! -r /etc/debian_version ] || echo "debian=$(cat /etc/debian_version)"
[ ! -r /etc/machine-id ] || echo "machine_id=$(cat /etc/machine-id)"
[ ! -d /run/systemd/system ] || echo init=systemd
while read -r name size _; do
  case $name in MemTotal:) echo "memory=$size" ;; SwapTotal:) echo "swap=$size" ;; esac
done </proc/meminfo
for tool in dnf apt; do ! command -v $tool >/dev/null || echo "packages=$tool"; done
echo "fqdn=$(timeout 2 hostname -f 2>/dev/null)"
echo "virtual=$(systemd-detect-virt 2>/dev/null)"
echo "route=$(ip -4 -o route get 192.0.2.1 2>/dev/null)"
ip -4 -o address show scope global 2>/dev/null | while read -r _ _ _ address _; do
  echo "address=${address%/*}"
done"#;

/// Observes the host in one round trip. Give the result to [`crate::template::Scope::with_data`].
pub async fn gather(host: &Host) -> Result<Vars, Failure> {
    let outputs = host.probe(&User::Login, &[Script::code(GATHER)]).await?;
    let output = outputs.into_iter().next().unwrap_or_default();
    Ok(parse(&output.checked("gathering facts")?.text()))
}

fn distribution(id: &str, name: &str) -> String {
    let known = [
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
    ];
    known
        .iter()
        .find(|(known, _)| *known == id)
        .map_or(name, |(_, name)| name)
        .to_owned()
}

fn parse(text: &str) -> Vars {
    let pairs = text.lines().filter_map(|line| line.split_once('='));
    let pairs = pairs.map(|(name, value)| (name, value.trim_matches(['"', '\''])));
    let addresses: Vec<&str> = pairs
        .clone()
        .filter(|p| p.0 == "address")
        .map(|p| p.1)
        .collect();
    let found: HashMap<&str, &str> = pairs.collect();
    let get = |name| found.get(name).copied().unwrap_or_default();
    let number = |name| get(name).parse::<u64>().unwrap_or(0);
    let uname = |at| get("uname").split(' ').nth(at).unwrap_or_default();
    let route = |word| {
        get("route")
            .split(' ')
            .skip_while(|each| *each != word)
            .nth(1)
    };

    let name = distribution(get("ID"), get("NAME"));
    let is_like = |id| get("ID") == id || get("ID_LIKE").split(' ').any(|like| like == id);
    let families = [
        ("debian", "Debian"),
        ("rhel", "RedHat"),
        ("fedora", "RedHat"),
        ("suse", "Suse"),
    ];
    let family = families
        .iter()
        .find(|(id, _)| is_like(*id))
        .map_or(name.as_str(), |f| f.1);
    let has_point_release = get("ID") == "debian" && get("debian").starts_with(char::is_numeric);
    let version = get(if has_point_release {
        "debian"
    } else {
        "VERSION_ID"
    });
    let fqdn = Some(get("fqdn"))
        .filter(|fqdn| !fqdn.is_empty())
        .unwrap_or(uname(1));
    let default_ipv4 = match route("src") {
        Some(address) => {
            json!({"address": address, "interface": route("dev"), "gateway": route("via")})
        }
        None => json!({}),
    };
    let facts = json!({
        "system": uname(0),
        "nodename": uname(1),
        "hostname": uname(1).split('.').next(),
        "fqdn": fqdn,
        "kernel": uname(2),
        "architecture": uname(3),
        "machine": uname(3),
        "machine_id": get("machine_id"),
        "distribution": name,
        "distribution_version": version,
        "distribution_major_version": version.split('.').next(),
        "distribution_release": get("VERSION_CODENAME"),
        "os_family": family,
        "pkg_mgr": found.get("packages").unwrap_or(&"unknown"),
        "service_mgr": found.get("init").unwrap_or(&"service"),
        "virtualization_type": get("virtual"),
        "processor_vcpus": number("cpus"),
        "memtotal_mb": number("memory") / 1024,
        "swaptotal_mb": number("swap") / 1024,
        "user_id": get("user"),
        "user_uid": number("uid"),
        "user_gid": number("gid"),
        "user_dir": get("home"),
        "default_ipv4": default_ipv4,
        "all_ipv4_addresses": addresses,
    });
    let prefixed = |(name, value): (&String, &Value)| (format!("ansible_{name}"), value.clone());
    let mut vars: Vars = facts
        .as_object()
        .into_iter()
        .flatten()
        .map(prefixed)
        .collect();
    vars.insert("ansible_facts".into(), facts);
    vars
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_follow_ansible() {
        let facts = parse(
            "ID=\"rocky\"\nID_LIKE=\"rhel centos fedora\"\nVERSION_ID=\"9.4\"\n\
             uname=Linux a.example.org 5.14 x86_64\nroute=192.0.2.1 via 10.0.0.1 dev eth0 src 10.0.0.5\n",
        );
        assert_eq!(facts["ansible_distribution"], "Rocky");
        assert_eq!(facts["ansible_facts"]["os_family"], "RedHat");
        assert_eq!(facts["ansible_distribution_major_version"], "9");
        assert_eq!(facts["ansible_hostname"], "a");
        assert_eq!(facts["ansible_default_ipv4"]["address"], "10.0.0.5");
    }
}
