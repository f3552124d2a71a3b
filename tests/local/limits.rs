//! Small files that stand for a great deal: each is cheap, or is refused by a stated limit.

use crate::cli::{CLUSTER, Folder, holds};
use crate::inventory::write_program;

const NODES: &str = "[kube_control_plane]\ncp1\n[kube_node]\nw1\n";
const PLAY: &str = "- hosts: w1\n  connection: local\n  gather_facts: false\n  tasks:\n    \
    - debug: {msg: \"{{ hostvars | dict2items | map(attribute='value.inventory_hostname') | length }} hosts, {{ note | length }} bytes\"}\n";

fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(line).collect()
}

fn project(hosts: &str) -> Folder {
    Folder::new(&[
        ("cluster.yaml", CLUSTER),
        ("hosts.ini", hosts),
        ("play.yml", PLAY),
    ])
}

#[track_caller]
fn refused(folder: &Folder, command: &str, place: &str, cause: &str) {
    let said = folder.run(command).exited(2).err;
    holds(&said, place);
    holds(&said, cause);
    assert_eq!(said.matches(cause).count(), 1, "{said}");
}

#[test]
fn hosts_share_a_large_variable_but_a_listing_would_not() {
    let note = "n".repeat(100_000);
    for hosts in [
        format!("[many]\nw[1:90000] note={note}\n{NODES}"),
        format!("[many:vars]\nnote={note}\n[many]\nw[1:90000]\n{NODES}"),
    ] {
        let folder = project(&hosts);
        let cause = "output is larger than the limit of 256 MiB";
        refused(&folder, "inventory --list", "hosts.ini:2: ", cause);
        holds(&folder.run("inventory --host w90000").exited(0).out, &note);
    }
    let folder = project(&format!("[many]\nw[1:5000] note={note}\n{NODES}"));
    for command in ["inventory --list --yaml", "inventory --graph --vars"] {
        refused(&folder, command, "hosts.ini:2: ", "limit of 256 MiB");
    }
    holds(&folder.run("validate").exited(0).out, "2 hosts");
    let played = folder.run("play -i hosts.ini play.yml").exited(0);
    holds(&(played.out + &played.err), "5001 hosts, 100000 bytes");
}

#[test]
fn a_template_pays_for_each_hosts_copy_of_a_variable() {
    let folder = project(&format!("w[1:9000] note={}\n", "n".repeat(1_000_000)));
    let each = "{% for host in groups.all %}{% set copy = hostvars[host].note %}{% endfor %}";
    folder.write("play.yml", &PLAY.replace("{{ note | length }}", each));
    let played = folder.run("play -i hosts.ini play.yml").exited(1);
    holds(&(played.out + &played.err), "too much work");
}

#[test]
fn ranges_count_towards_one_limit() {
    // Long names count as several hosts, which spares the test a million insertions.
    let hosts = format!("{}[1:50000]", "w".repeat(700));
    let folder = project(&lines(2000, |n| format!("[g{n}]\n{hosts}\n")));
    let cause = "limit of 1000000 hosts in all";
    refused(&folder, "validate", "hosts.ini:4: ", cause);
    let yaml = lines(2000, |n| format!("g{n}: {{hosts: '{hosts}'}}\n"));
    folder.write("hosts.yml", &yaml);
    refused(
        &folder,
        "play -i hosts.yml play.yml",
        "hosts.yml:2: ",
        cause,
    );
    folder.write("wide", &"w[1:99999][1:99999]\n".repeat(50_000));
    refused(
        &folder,
        "inventory -i wide --list",
        "wide:1: ",
        "100000 hosts",
    );
    let names = lines(100_001, |n| format!("\"w{n}\","));
    folder.write("printed", &format!("{{\"g\": [{names} \"w\"]}}"));
    write_program(&folder, "script", "cat printed");
    refused(
        &folder,
        "inventory -i script --list",
        "script: ",
        "100000 hosts",
    );
}

#[test]
fn parents_count_towards_one_limit() {
    let link = |n| format!("[g{n}:children]\ng{}\n", n + 1);
    let chain = |length| lines(length, link) + &format!("[g{length}]\nw1\n{NODES}");
    holds(
        &project(&chain(1000)).run("validate").exited(0).out,
        "2 hosts",
    );
    let (folder, cause) = (project(&chain(20_000)), "limit of 5000000 members");
    for command in ["validate", "inventory --list"] {
        refused(&folder, command, "hosts.ini:6321: with `g3160`", cause);
    }
    let parents = lines(6000, |n| format!("p{n}: {{children: g}}\n"));
    folder.write(
        "hosts.yml",
        &format!("g: {{hosts: 'w[1:1000]'}}\n{parents}"),
    );
    refused(
        &folder,
        "inventory -i hosts.yml --list",
        "hosts.yml:1: ",
        cause,
    );
    folder.write("hosts.ini", &format!("a\n[{}]\nb\n", "g".repeat(256)));
    refused(&folder, "validate", "hosts.ini:2: ", "limit of 255 bytes");
}

#[test]
fn diamonds_of_groups_are_listed_but_not_drawn() {
    let name = |side: &str, n: usize| format!("{}{n}", side.repeat(200));
    let level = |n| {
        let below = format!(":children]\n{}\n{}\n", name("a", n + 1), name("b", n + 1));
        format!("[{}{below}[{}{below}", name("a", n), name("b", n))
    };
    let ends = format!("[{}]\nw1\n[{}]\n", name("a", 100), name("b", 100));
    let folder = project(&(lines(100, level) + &ends));
    holds(&folder.run("inventory --list").exited(0).out, "\"w1\"");
    refused(
        &folder,
        "inventory --graph",
        "hosts.ini:",
        "limit of 256 MiB",
    );
    let last = folder.run(&format!("inventory --graph {}", name("a", 97)));
    assert_eq!(last.exited(0).out.matches("--w1").count(), 4);
}

#[test]
fn variables_count_towards_one_limit() {
    let vars = lines(100, |n| format!(" {}{n}=1", "v".repeat(6400)));
    let folder = project(&format!("{NODES}w[1:5000]{vars}\n"));
    refused(
        &folder,
        "validate",
        "hosts.ini:5: ",
        "limit of 10000000 variables",
    );

    let aliases = format!(
        "a: &a {}\nb: [{}]\n",
        "x".repeat(100_000),
        "*a,".repeat(600)
    );
    folder.write("hosts.ini", "w[1:9]\n");
    (1..=9).for_each(|n| folder.write(&format!("host_vars/w{n}.yml"), &aliases));
    refused(
        &folder,
        "inventory --graph",
        "w5.yml:2: ",
        "with aliases expanded",
    );
}

#[test]
fn settings_that_each_host_copies_are_limited() {
    let (word, cause) = (
        "x".repeat(100_000),
        "settings are larger than the limit of 64 MiB",
    );
    let hosts = format!("{NODES}n[1:2000] ansible_password={word}\n");
    let folder = project(&hosts);
    folder.write(
        "cluster.yaml",
        &format!("{CLUSTER}network: {{pods: 10.0.0.0/9}}\n"),
    );
    refused(&folder, "validate", "hosts.ini:5: ", cause);
}

#[test]
fn long_lists_of_settings_are_refused() {
    let folder = project(&format!("{NODES}n[1:250]\n"));
    let list = |head: &str, count, entry: &str| {
        let entries = lines(count, |n| entry.replace('N', &n.to_string()) + "\n");
        folder.write(
            "cluster.yaml",
            &format!("{CLUSTER}{head}\n{entries}network: {{node_prefix: 26}}\n"),
        );
    };
    let registries = ("runtime:\n  registries:", "  - {name: rN.example.org}");
    list(registries.0, 1000, registries.1);
    holds(&folder.run("validate").exited(0).out, "is valid");
    for ((head, entry), count, line, cause) in [
        (
            registries,
            100_000,
            6,
            "100000 entries are more than the limit of 1000",
        ),
        (
            ("addons:", "  aN: {url: 'https://example.org/N'}"),
            1001,
            5,
            "limit of 1000",
        ),
        (
            ("proxy:\n  no_proxy:", "  - hN"),
            20_001,
            6,
            "limit of 20000 entries",
        ),
        (
            ("roles:", "- {role: rN}"),
            1000,
            799,
            "limit of 200000 hosts",
        ),
    ] {
        list(head, count, entry);
        refused(
            &folder,
            "validate",
            &format!("cluster.yaml:{line}: "),
            cause,
        );
    }
}

#[test]
fn a_template_that_is_too_much_work_is_reported_once_for_all_hosts() {
    let heavy = "{% for _ in range(999) %}{{ inventory_hostname * 999999 == 'a' }}{% endfor %}";
    let hosts = format!("{NODES}n[1:200]\n[kube_node:vars]\nansible_user={heavy}\n");
    refused(
        &project(&hosts),
        "validate",
        "hosts.ini:7: ",
        "too much work",
    );
}
