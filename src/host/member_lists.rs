//! Taking removed hosts out of the files on a host that list the members.
//!
//! Each edit is a function of the text and the membership. It reads no setting, so whatever else
//! `cluster.yaml` or a newer release would write there is left for `apply`. Where there is nothing
//! else, the result is the very text that `apply` would write.

use std::net::SocketAddr;

use ipnet::IpNet;

use super::bridge::VXLAN_OVERHEAD;
use super::membership::{MemberRecord, Membership};
use crate::base::shell::{self, Script};
use crate::config::layout;
use crate::sh;

const ETCD_SERVERS: &str = "- --etcd-servers=";
/// The place of the MTU in the line `self` of pod-network.conf.
const MTU_FIELD: usize = 6;

fn lines_of(lines: impl Iterator<Item = impl AsRef<str>>) -> String {
    let mut text = String::new();
    for line in lines {
        text.extend([line.as_ref(), "\n"]);
    }
    text
}

pub(crate) fn etcd_endpoints(membership: &Membership) -> Vec<String> {
    Vec::from_iter(membership.etcd_hosts().map(MemberRecord::etcd_client_url))
}

/// Unlike most others, it also takes in a member that is new.
pub(crate) fn api_server(manifest: &str, membership: &Membership) -> String {
    let endpoints = etcd_endpoints(membership).join(",");
    lines_of(
        manifest
            .lines()
            .map(|line| match line.split_once(ETCD_SERVERS) {
                Some((indent, _)) if indent.trim().is_empty() => {
                    format!("{indent}{ETCD_SERVERS}{endpoints}")
                }
                _ => line.to_owned(),
            }),
    )
}

/// pod-network.conf, then the bridge's CNI file. Pods get the link's MTU back with the last tunnel.
pub(crate) fn bridge(conf: &str, cni: &str, membership: &Membership) -> [String; 2] {
    let stays = |line: &&str| match line.split_once(' ') {
        Some(("direct" | "tunnel" | "direct6" | "tunnel6", rest)) => {
            let name = rest.rsplit(' ').next().unwrap_or_default();
            membership.member(name).is_some()
        }
        _ => true,
    };
    let kept = lines_of(conf.lines().filter(stays));
    let tunnels = |text: &str| text.contains("\ntunnel ");
    let own = conf.lines().find(|line| line.starts_with("self "));
    let mtu = own.and_then(|line| line.split(' ').nth(MTU_FIELD)?.parse::<u32>().ok());
    let Some((own, old)) = own.zip(mtu).filter(|_| tunnels(conf) && !tunnels(&kept)) else {
        return [kept, cni.to_owned()];
    };
    let new = old.saturating_add(VXLAN_OVERHEAD);
    [
        kept.replace(own, &own.replace(&format!(" {old} "), &format!(" {new} "))),
        cni.replace(&format!("\"mtu\": {old},"), &format!("\"mtu\": {new},")),
    ]
}

/// `conf` with only those lines of the shell variable `name` that stay.
fn shell_list(conf: &str, name: &str, stays: impl Fn(&str) -> bool) -> Option<String> {
    let (before, rest) = conf.split_once(&format!("\n{name}="))?;
    let (value, after) = match rest.strip_prefix('\'') {
        Some(quoted) => quoted.split_once("'\n")?,
        None => rest.split_once('\n')?,
    };
    let kept = Vec::from_iter(value.lines().filter(|line| stays(line))).join("\n");
    Some(format!("{before}\n{name}={}\n{after}", shell::quote(&kept)))
}

/// The renewal timer's settings.
pub(crate) fn renewal(conf: &str, membership: &Membership) -> String {
    let is_api = |url: &str| {
        let mut servers = membership.control_planes();
        servers.any(|host| {
            url == format!("https://{}", SocketAddr::new(host.access, layout::API_PORT))
        })
    };
    let is_node = |line: &str| {
        let name = line.split(' ').next().unwrap_or_default();
        membership.member(name).is_some()
    };
    let conf = shell_list(conf, "other_apis", is_api).unwrap_or_else(|| conf.to_owned());
    shell_list(&conf, "nodes", is_node).unwrap_or(conf)
}

/// The line of the backup job's settings on a control plane that runs no etcd.
pub(crate) fn backup_endpoints(membership: &Membership) -> Script {
    let endpoints = etcd_endpoints(membership).join(" ");
    sh!("endpoints={} client=apiserver-etcd-client", endpoints)
}

/// The backup job's settings. As [`api_server`], it also takes in a member that is new.
pub(crate) fn backup(conf: &str, membership: &Membership) -> String {
    let endpoints = backup_endpoints(membership);
    lines_of(
        conf.lines()
            .map(|line| match line.starts_with("endpoints=") {
                true => endpoints.as_str(),
                false => line,
            }),
    )
}

/// The sources for which a firewall may go on having rules.
pub(crate) struct Sources {
    members: Vec<IpNet>,
    pods: Vec<IpNet>,
}

impl Sources {
    pub(crate) fn new(members: Vec<IpNet>, membership: &Membership) -> Self {
        let recorded = |key: &str| membership.settings.get(key)?.parse::<IpNet>().ok();
        let pods = ["network.pods", "network.pods_ipv6"].into_iter();
        let pods = pods.filter_map(recorded).collect();
        Self { members, pods }
    }

    /// What is left of `source`, which may have covered several neighbours.
    pub(crate) fn narrow(&self, source: IpNet) -> Vec<IpNet> {
        let mut known = self.pods.iter().chain(&self.members);
        if source.prefix_len() == 0 || known.any(|cidr| cidr.contains(&source)) {
            return vec![source];
        }
        let members = self.members.iter().copied();
        members.filter(|cidr| source.contains(cidr)).collect()
    }

    /// `rules`, one on each line, in which a source is the CIDR after `marker`.
    pub(crate) fn narrow_rules(&self, rules: &str, marker: &str) -> String {
        let source = |line: &str| {
            let (_, rest) = line.split_once(marker)?;
            rest.split([' ', '"']).next()?.parse::<IpNet>().ok()
        };
        let (lines, mut kept) = (Vec::from_iter(rules.lines()), String::new());
        for alike in lines.chunk_by(|first, second| source(first) == source(second)) {
            let block = lines_of(alike.iter());
            let Some(old) = source(&block) else {
                kept += &block;
                continue;
            };
            for new in self.narrow(old) {
                kept += &block.replace(&format!("{marker}{old}"), &format!("{marker}{new}"));
            }
        }
        kept
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::membership::tests::member;
    use crate::host::system::ufw;

    /// `b`, at 10.0.0.2, has left.
    fn membership() -> Membership {
        Membership {
            members: vec![member("a", "10.0.0.1"), member("c", "10.0.0.3")],
            settings: [("network.pods".to_owned(), "10.233.64.0/18".to_owned())].into(),
            ..Membership::new("id".into())
        }
    }

    fn sources() -> Sources {
        let members = ["10.0.0.0/31", "10.0.0.3/32", "192.168.0.0/24"];
        Sources::new(
            members.map(|cidr| cidr.parse().unwrap()).into(),
            &membership(),
        )
    }

    #[test]
    fn only_the_list_of_etcd_servers_changes() {
        let manifest = |servers| format!("spec:\n    - --etcd-servers={servers}\n    - --v=3\n");
        assert_eq!(
            api_server(&manifest("https://10.0.0.2:2379"), &membership()),
            manifest("https://10.0.0.1:2379,https://10.0.0.3:2379")
        );
    }

    #[test]
    fn a_route_goes_and_the_last_tunnel_gives_the_mtu_back() {
        let files = |mtu: u32, peers: &[(&str, &str)]| {
            let peers = peers
                .iter()
                .map(|(how, name)| format!("{how} block address mac {name}"));
            let conf = format!(
                "# direct|tunnel NODE\nself p b g a eth0 {mtu} m s\n{}",
                lines_of(peers)
            );
            [conf, format!("{{\"mtu\": {mtu}, \"theirs\": 1450}}")]
        };
        for (before, after) in [
            (
                files(1500, &[("direct", "b"), ("direct", "c"), ("direct6", "b")]),
                files(1500, &[("direct", "c")]),
            ),
            (
                files(1450, &[("tunnel", "b"), ("tunnel", "c")]),
                files(1450, &[("tunnel", "c")]),
            ),
            (
                files(1450, &[("tunnel", "b"), ("direct", "c")]),
                files(1500, &[("direct", "c")]),
            ),
        ] {
            // The second is what a run leaves that is killed between the two files.
            for [conf, cni] in [
                before.clone(),
                [before[0].clone(), after[1].clone()],
                after.clone(),
            ] {
                assert_eq!(bridge(&conf, &cni, &membership()), after);
            }
        }
    }

    #[test]
    fn the_timer_forgets_a_host_and_keeps_its_other_settings() {
        let conf = |apis: &str, nodes: &str| {
            format!("# x\nmargin=9\nother_apis={apis}\npods='b x\nb y'\nnodes={nodes}\n")
        };
        let (gone, stays) = ("https://10.0.0.2:6443", "https://10.0.0.3:6443");
        for (before, after) in [
            (
                conf(&format!("'{gone}\n{stays}'"), "'a 1\nb 2\nc 3'"),
                conf(stays, "'a 1\nc 3'"),
            ),
            (conf(gone, "'a 1\nb 2'"), conf("''", "'a 1'")),
            ("# x\nmargin=9\n".to_owned(), "# x\nmargin=9\n".to_owned()),
        ] {
            assert_eq!(renewal(&before, &membership()), after);
            assert_eq!(renewal(&after, &membership()), after);
        }
    }

    #[test]
    fn the_backup_job_forgets_an_etcd_member() {
        let conf = |line: &str| format!("# x\nrecipients='a\nb' files=c\n{line}bucket=s3://d\n");
        let listing =
            |urls: &str| conf(&format!("endpoints={urls} client=apiserver-etcd-client\n"));
        let after = listing("'https://10.0.0.1:2379 https://10.0.0.3:2379'");
        assert_eq!(
            backup(&listing("https://10.0.0.2:2379"), &membership()),
            after
        );
        for unchanged in [after, conf("")] {
            assert_eq!(backup(&unchanged, &membership()), unchanged);
        }
    }

    #[test]
    fn a_rule_keeps_only_the_sources_that_stay() {
        let rules = |sources: &str| {
            let of = |source| format!("iptables -s {source} tcp\niptables -s {source} udp\n");
            format!(
                "# x\n{}",
                String::from_iter(sources.split_whitespace().map(of))
            )
        };
        for (before, after) in [
            ("10.0.0.2/32", ""),
            ("10.0.0.0/30", "10.0.0.0/31 10.0.0.3/32"),
            ("192.168.0.0/24", "192.168.0.0/24"),
            ("10.233.65.0/24 0.0.0.0/0", "10.233.65.0/24 0.0.0.0/0"),
        ] {
            assert_eq!(sources().narrow_rules(&rules(before), " -s "), rules(after));
        }
    }

    #[test]
    fn ufw_keeps_its_ports_and_the_rules_of_others() {
        let ours = "comment=70726f766973696f6e";
        let recorded = [
            format!("allow tcp 2379 0.0.0.0/0 any 10.0.0.2/31 in {ours}"),
            format!("allow tcp 6443 0.0.0.0/0 any 10.0.0.2 in {ours}"),
            format!("allow tcp 6443 0.0.0.0/0 any 0.0.0.0/0 in {ours}"),
            format!("route:allow any any 0.0.0.0/0 any 10.233.64.0/18 in {ours}"),
            "allow tcp 22 0.0.0.0/0 any 10.0.0.2 in".to_owned(),
        ];
        let changes = ufw::narrowing(&recorded, |source| sources().narrow(source));
        let rule = |verb, from, port| {
            format!(
                "ufw {verb} allow from {from} to 0.0.0.0/0 port {port} proto tcp comment provision"
            )
        };
        assert_eq!(
            Vec::from_iter(changes.into_iter().map(|(change, _)| change.summary)),
            [
                rule("prepend", "10.0.0.3", 2379),
                rule("delete", "10.0.0.2/31", 2379),
                rule("delete", "10.0.0.2", 6443),
            ]
        );
    }
}
