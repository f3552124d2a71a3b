//! What a host's system is given, with and without the catalogue's entries.

use ipnet::IpNet;

use crate::ansible::inventory::tests::folder_of;
use crate::config::{Cluster, Overrides, load};
use crate::host::membership::{MemberRecord, Membership};
use crate::host::survey::{Facts, Setup};
use crate::host::system::firewall::Openings;
use crate::host::system::{firewalld, node, packages, proxy, ufw};

/// The machines are, in order, `cp`, `db` (only etcd) and `w`.
fn cluster(settings: &str) -> Cluster {
    let file = format!(
        "apiVersion: provision/v1\nname: a\ninventory: hosts.ini\nkubernetes: {{version: 1.34.3}}\n{settings}"
    );
    let hosts = "[kube_control_plane]\ncp\n[etcd]\ndb\n[kube_node]\nw";
    let folder = folder_of(&[("cluster.yaml", &file), ("hosts.ini", hosts)]);
    load(
        &super::SCHEMA,
        &folder.path().join("cluster.yaml"),
        &Overrides::default(),
    )
    .unwrap()
}

fn member(name: &str, network: &str) -> MemberRecord {
    let network: IpNet = network.parse().unwrap();
    MemberRecord {
        former_endpoints: Default::default(),
        name: name.into(),
        address: network.addr(),
        access: network.addr(),
        subnet: network.trunc(),
        control_plane: name == "cp",
        worker: name.starts_with('w'),
        etcd: (name == "db").then(|| name.into()),
        pod_block: (name != "db").then(|| "10.233.64.0/24".parse().unwrap()),
        ipv6: None,
    }
}

fn membership(worker: &str) -> Membership {
    let members = [("cp", "10.0.0.1/24"), ("db", "10.0.0.2/24"), ("w", worker)];
    Membership {
        members: members.map(|(name, network)| member(name, network)).into(),
        ..Membership::new("id".into())
    }
}

#[test]
fn each_system_gets_only_what_it_lacks() {
    const UBUNTU: &str = "os ubuntu debian;program apt-get;program modprobe;apparmor Y";
    const ROCKY: &str = "os rocky rhel centos fedora;program dnf;program modprobe;selinux 1";
    const WHOLE: &str = "program iptables;program apparmor_parser;container_policy yes";
    let ten = |release| format!("{WHOLE};lacks_modules yes;kernel_release 6.12.0-55.{release}");
    for (settings, machine, system, more, expected) in [
        ("", 2, UBUNTU, WHOLE, ""),
        ("", 2, UBUNTU, "", "iptables apparmor"),
        ("", 2, UBUNTU, "container yes", "iptables"),
        ("", 1, UBUNTU, "", ""),
        (
            "",
            0,
            "os debian;program apt-get",
            "apparmor N",
            "iptables kmod",
        ),
        ("network: {proxy: {mode: ipvs}}", 2, UBUNTU, WHOLE, "ipset"),
        (
            "network: {proxy: {mode: nftables}}",
            2,
            ROCKY,
            WHOLE,
            "nftables",
        ),
        ("network: {plugin: calico}", 0, ROCKY, WHOLE, "ipset"),
        (
            "",
            2,
            ROCKY,
            "os_version 9.6",
            "iptables-nft container-selinux",
        ),
        (
            "",
            2,
            ROCKY,
            "os_version 8.10;program apt-get",
            "iptables container-selinux",
        ),
        (
            "",
            2,
            ROCKY,
            &ten("el10.x86_64"),
            "kernel-modules-extra-6.12.0-55.el10.x86_64",
        ),
        (
            "",
            2,
            ROCKY,
            &ten("el10.aarch64+64k"),
            "kernel-64k-modules-extra-6.12.0-55.el10.aarch64",
        ),
    ] {
        let (cluster, survey) = (cluster(settings), format!("{system};{more}"));
        let facts = Facts::parse(&survey.replace(';', "\n"));
        let missing = packages::missing(&cluster, &cluster.machines[machine], &facts);
        assert_eq!(missing.join(" "), expected, "{settings} {survey}");
    }
}

#[test]
fn the_survey_looks_for_every_binary_that_a_package_brings() {
    let probe = Facts::probe();
    for settings in [
        "network: {proxy: {mode: nftables}, plugin: calico}",
        "addons: {krew: {}}",
    ] {
        for package in packages::of_cluster(&cluster(settings)) {
            if let packages::Lack::Program(name) = package.lack {
                let mut words = probe.as_str().split([' ', ';']);
                assert!(words.any(|word| word == name), "{name}");
            }
        }
    }
}

fn no_proxy(environment: &proxy::Environment) -> &str {
    let found = environment.iter().find(|(name, _)| name == "NO_PROXY");
    &found.unwrap().1
}

#[test]
fn no_proxy_covers_the_cluster() {
    let (small, none) = (membership("10.0.1.3/24"), cluster(""));
    assert!(proxy::environment(&none, &small, "w").is_empty());
    let cluster = cluster("proxy: {http: 'p:1', no_proxy: '*.corp'}");
    let settled = ".corp,localhost,127.0.0.1,::1,.svc,.cluster.local,10.233.64.0/18,10.233.0.0/18";
    assert_eq!(no_proxy(&proxy::settled(&cluster)), settled);
    let environment = proxy::environment(&cluster, &small, "w");
    let members = "10.0.0.0/23,10.0.0.1,cp,10.0.0.2,db,10.0.1.3,w";
    assert_eq!(no_proxy(&environment), format!("{settled},{members}"));
    assert!(environment.contains(&("https_proxy".into(), "http://p:1".into())));

    // As in a cloud that gives each host a /32.
    let mut large = small;
    let scattered = |i: u32| format!("10.1.{}.{}/32", i / 40, i % 40 * 6);
    (large.members).extend((0..5000).map(|i| member(&format!("w{i}"), &scattered(i))));
    let environment = proxy::environment(&cluster, &large, "w77");
    let entries = Vec::from_iter(no_proxy(&environment).split(','));
    assert!(entries.len() < 300 && entries.contains(&"w77") && entries.contains(&"cp"));
    let cidrs: Vec<IpNet> = entries.iter().filter_map(|e| e.parse().ok()).collect();
    let is_covered =
        |member: &MemberRecord| cidrs.iter().any(|cidr| cidr.contains(&member.address));
    assert!(large.members.iter().all(is_covered));
}

fn openings(settings: &str, worker: &str, host: usize) -> Openings {
    let (cluster, membership) = (cluster(settings), membership(worker));
    Openings::of(
        &cluster,
        &membership,
        &cluster.machines[host],
        &membership.members[host],
    )
}

fn ufw_commands(openings: &Openings, recorded: &[&str]) -> Vec<String> {
    let recorded = Vec::from_iter(recorded.iter().map(|line| (*line).to_owned()));
    let changes = ufw::changes(openings, &recorded).into_iter();
    (changes.map(|(_, script)| script.as_str().replace('\'', "")))
        .map(|line| {
            line.replace(" comment provision", "")
                .replace(" to 0.0.0.0/0", "")
        })
        .collect()
}

#[test]
fn a_host_opens_the_ports_of_its_own_duties() {
    assert_eq!(
        ufw_commands(&openings("", "10.0.0.3/24", 0), &[]),
        [
            "ufw prepend allow from 10.233.64.0/18 port 6443,10250 proto tcp",
            "ufw prepend allow from 10.0.0.0/24 port 6443,10250 proto tcp",
            "ufw allow from 0.0.0.0/0 port 6443,30000:32767 proto tcp",
            "ufw allow from 0.0.0.0/0 port 30000:32767 proto udp",
            "ufw route prepend allow from 10.233.64.0/18",
        ]
    );
    assert_eq!(
        ufw_commands(&openings("", "203.0.113.3/24", 1), &[]),
        [
            "ufw prepend allow from 10.0.0.0/24 port 2379,2380 proto tcp",
            "ufw prepend allow from 203.0.113.3 port 2379,2380 proto tcp",
        ]
    );
    let ipip = "network: {plugin: calico, calico: {encapsulation: ipip}}";
    for (settings, worker, rule, is_there) in [
        ("", "10.0.0.3/24", r#"port="4789""#, false),
        ("", "10.0.1.3/24", r#"port="4789""#, true),
        ("", "10.0.0.3/24", r#"port="6443""#, false),
        (
            "network: {plugin: flannel}",
            "10.0.0.3/24",
            r#"port="8472""#,
            true,
        ),
        (
            "network: {plugin: flannel}",
            "10.0.0.3/24",
            r#"port="8081""#,
            false,
        ),
        (ipip, "10.0.0.3/24", r#"<protocol value="4"/>"#, true),
        (ipip, "10.0.0.3/24", r#"port="179""#, true),
        (
            "network: {proxy: {mode: ipvs}}",
            "10.0.0.3/24",
            "10.233.0.0/18",
            true,
        ),
    ] {
        let policies = firewalld::policies(&openings(settings, worker, 2), &[], &Setup::default());
        let text = policies[0]["rules"].to_string().replace('\\', "");
        assert_eq!(text.contains(rule), is_there, "{settings} {rule}: {text}");
    }
}

#[test]
fn no_ufw_rule_of_the_user_is_taken_over_or_deleted() {
    let recorded = [
        "allow tcp 22 0.0.0.0/0 any 0.0.0.0/0 in",
        "limit tcp 2379,2380 0.0.0.0/0 any 10.0.0.0/24 in comment=6d696e65",
        "allow tcp 2379,2380 0.0.0.0/0 any 10.9.0.0/24 in comment=70726f766973696f6e",
    ];
    assert_eq!(
        ufw_commands(&openings("", "10.0.0.3/24", 1), &recorded),
        ["ufw delete allow from 10.9.0.0/24 port 2379,2380 proto tcp"]
    );
}

#[test]
fn only_our_own_rule_tells_that_a_host_is_open_to_all() {
    for (line, is_open) in [
        (
            "allow tcp 6443 0.0.0.0/0 any 0.0.0.0/0 in comment=70726f766973696f6e",
            true,
        ),
        ("allow tcp 6443 0.0.0.0/0 any 0.0.0.0/0 in", false),
        (
            "allow tcp 6443 0.0.0.0/0 any 10.0.0.0/24 in comment=70726f766973696f6e",
            false,
        ),
        (
            "route:allow any any 10.233.64.0/18 any 0.0.0.0/0 in comment=70726f766973696f6e",
            false,
        ),
    ] {
        assert_eq!(ufw::is_open_to_all(&[line.to_owned()]), is_open, "{line}");
    }
    let internal = openings("", "10.0.0.3/24", 0).internal();
    let commands = ufw_commands(&internal, &[]);
    assert!(!commands.is_empty() && !commands.iter().any(|line| line.starts_with("ufw allow")));
}

#[test]
fn network_daemons_are_told_only_where_they_run() {
    let cluster = cluster("");
    let told = |survey: &str| {
        let host = node::preparation(&cluster, &cluster.machines[0], &Facts::parse(survey));
        format!("{} {}", host["has_network_manager"], host["has_networkd"])
    };
    assert_eq!(told(""), "false false");
    assert_eq!(told("present /etc/NetworkManager/conf.d"), "true false");
    assert_eq!(told("present /run/systemd/netif/state"), "false true");
}

#[test]
fn limits_are_raised_and_never_lowered() {
    let cluster = cluster("");
    #[rustfmt::skip]
    let table = [
        ("fs/inotify/max_user_instances", 128, "", Some(8192)),
        ("fs/inotify/max_user_instances", 8192, "", Some(8192)),
        ("fs/inotify/max_user_instances", 8193, "", None),
        ("fs/inotify/max_user_instances", 128, "container yes", None),
        ("fs/inotify/max_user_watches", 8192, "", Some(524_288)),
        ("fs/inotify/max_user_watches", 1_048_576, "", None),
        ("net/netfilter/nf_conntrack_max", 262_144, "cpus 2", Some(262_144)),
        ("net/netfilter/nf_conntrack_max", 262_145, "cpus 2", None),
        ("net/netfilter/nf_conntrack_max", 262_144, "cpus 16", Some(524_288)),
        ("net/netfilter/nf_conntrack_max", 65_536, "limit net.netfilter.nf_conntrack_max = 1048576", None),
        ("net/netfilter/nf_conntrack_max", 65_536, "limit -net.nf_conntrack_max=1048576\r", None),
        ("net/netfilter/nf_conntrack_max", 65_536, "limit net.nf_conntrack_max=131072", Some(262_144)),
        ("net/netfilter/nf_conntrack_max", 262_145, "limit net.nf_conntrack_max=131072", None),
    ];
    for (path, limit, more, expected) in table {
        let facts = Facts::parse(&format!("limit {path}:{limit}\n{more}"));
        let host = node::preparation(&cluster, &cluster.machines[0], &facts);
        let set = host["sysctls"][path.replace('/', ".")].as_u64();
        assert_eq!(set, expected, "{path} {limit} {more}");
    }
}
