use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use proptest::prelude::*;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Inventory, host_range, literal};
use crate::base::problem::{Location, Problems};
use crate::base::yaml::tests::{cases, mutations};

pub(crate) fn folder_of(files: &[(&str, &str)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    folder
}

/// Loads the first of `files`.
fn load(files: &[(&str, &str)]) -> Result<Inventory, Problems> {
    Inventory::load(&[folder_of(files).path().join(files[0].0)])
}

#[test]
fn ini_values_are_python_literals_or_text() {
    for (text, expected) in [
        ("False", json!(false)),
        ("None", json!(null)),
        ("-0x1f", json!(-31)),
        ("0o17", json!(15)),
        ("1_0.5e-1", json!(1.05)),
        ("7 # why", json!(7)),
        ("'a' \"b\\n\" r'\\n'", json!("ab\n\\n")),
        ("'a',", json!(["a"])),
        ("(1)", json!(1)),
        (
            "{'a': [1, (2, 3)], 4: {5},}",
            json!({"a": [1, [2, 3]], "4": [5]}),
        ),
    ] {
        assert_eq!(literal::evaluate(text), expected, "{text}");
    }
    let deep = "[".repeat(100_000);
    for text in [
        "",
        "false",
        "Falsey",
        "017",
        "1__0",
        "1_",
        "inf",
        "192.0.2.1",
        "[a]",
        "'a",
        "1 2",
        "{{ a }}",
        &deep,
    ] {
        assert_eq!(literal::evaluate(text), json!(text));
    }
}

#[test]
fn ranges_and_ports_expand() {
    for (pattern, names, port) in [
        ("n[09:11]", "n09 n10 n11", None),
        ("n[:4:2]:22", "n0 n2 n4", Some(22)),
        ("[a:b]-[1:2]:22", "a-1 a-2 b-1 b-2", Some(22)),
        ("n[1:2][3:1]", "", None),
        ("[x:B:2][1:6:4]", "x1 x5 z1 z5 B1 B5", None),
        ("2001:db8::22", "2001:db8::22", None),
        ("[2001:db8::[1:2]]:22", "2001:db8::1 2001:db8::2", Some(22)),
    ] {
        let (found, found_port) = host_range::expand(pattern, &Location::new("f", 1)).unwrap();
        assert_eq!((found.join(" ").as_str(), found_port), (names, port));
    }
}

#[test]
fn variables_follow_ansibles_precedence() {
    let hosts = "[low]\nh own=line file=line\n[high]\nh\n[parent:children]\nlow\nhigh\n\
        [all:vars]\ndepth=all\n[parent:vars]\ndepth=parent\n\
        [high:vars]\nansible_group_priority=2\nrank=high\nfolder=high\n[low:vars]\nrank=low\ndepth=low\n";
    let inventory = load(&[
        ("hosts", hosts),
        ("group_vars/all/1.yml", "folder: first\ngroup: all\n"),
        ("group_vars/all/2.yml", "folder: second\n"),
        ("group_vars/all/3.yml.bak", "folder: backup\n"),
        ("group_vars/all.yml", "hidden: true\n"),
        (
            "group_vars/parent.json",
            r#"{"group": "parent", "own": "parent"}"#,
        ),
        ("host_vars/h.yaml", "file: early\nfile: late\n"),
    ])
    .unwrap();
    let expected = json!({
        "depth": "low", "rank": "high", "folder": "second", "group": "parent", "own": "line", "file": "late",
    });
    assert_eq!(Value::from(inventory.host_vars("h")), expected);
    assert_eq!(inventory.groups_of("h"), ["high", "low", "parent"]);
    let origin = &inventory.variable("h", "file").unwrap().location;
    assert!(origin.to_string().ends_with("host_vars/h.yaml:2"));
    let warnings = Problems(inventory.warnings().to_vec()).to_string();
    assert!(warnings.contains("all.yml: not read") && warnings.contains("duplicate key `file`"));
}

#[test]
fn folders_and_lists_combine() {
    let folder = folder_of(&[
        ("1.ini", "loose\n[web]\na x=1\n"),
        ("2/more", "---\nweb: {hosts: {a: {x: 2}, b: }}\n"),
        ("README.md", "not an inventory"),
        ("group_vars/web.yml", "y: 3"),
    ]);
    symlink(folder.path(), folder.path().join("loop")).unwrap();
    let inventory = Inventory::load(&[folder.path().into(), "c:2222,".into()]).unwrap();
    assert_eq!(inventory.group("web"), ["a", "b"]);
    assert_eq!(inventory.group("ungrouped"), ["loose", "c"]);
    assert_eq!(
        Value::from(inventory.host_vars("a")),
        json!({"x": 2, "y": 3})
    );
}

#[test]
fn comments_may_be_in_any_encoding() {
    let file = folder_of(&[]);
    fs::write(file.path().join("hosts"), b"# caf\xe9\n[web]\na\n").unwrap();
    assert_eq!(
        Inventory::load(&[file.path().into()]).unwrap().group("web"),
        ["a"]
    );
}

#[test]
fn executables_are_run() {
    let run = |body: &str| {
        let folder = folder_of(&[("body", body)]);
        let program = folder.path().join("list");
        // Written by a child: a file open in this process could be busy when another test forks.
        let write = r#"{ echo '#!/bin/sh'; cat body; } > list"#;
        std::process::Command::new("sh")
            .args(["-c", write])
            .current_dir(&folder)
            .status()
            .unwrap();
        fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
        Inventory::load(&[program])
    };
    let listed = run(
        r#"echo '{"w": {"hosts": ["a"], "vars": {"x": 1}}, "_meta": {"hostvars": {"a": {"y": 2}}}}'"#,
    );
    assert_eq!(
        Value::from(listed.unwrap().host_vars("a")),
        json!({"x": 1, "y": 2})
    );
    let asked = run(r#"[ "$1" = --list ] && echo '{"w": ["a"]}' || echo "{\"me\": \"$2\"}""#);
    assert_eq!(asked.unwrap().host_vars("a")["me"], "a");
    let failed = run("echo no token >&2; exit 3").unwrap_err().to_string();
    assert!(failed.contains("status: 3): no token"), "{failed}");
    assert!(
        run("echo hello")
            .unwrap_err()
            .to_string()
            .contains("did not print JSON")
    );
}

#[test]
fn patterns_select_hosts() {
    let inventory = load(&[(
        "hosts",
        "[web]\nw[1:3]\n[db]\nd1\nw3\n2001:db8::1\n[empty]\n",
    )])
    .unwrap();
    for (pattern, expected) in [
        ("web:d1", "w1 w2 w3 d1"),
        ("!w2, web", "w1 w3"),
        ("web:&db", "w3"),
        ("!web", "d1 2001:db8::1"),
        ("w?:!w1", "w2 w3"),
        ("~[dw]1", "w1 d1"),
        ("web[-1]", "w3"),
        ("web[0:1]:db[2:]", "w1 w2 2001:db8::1"),
        ("2001:db8::1", "2001:db8::1"),
        ("empty", ""),
    ] {
        assert_eq!(
            inventory.select(pattern).unwrap().join(" "),
            expected,
            "{pattern}"
        );
    }
    for (pattern, cause) in [
        ("all:!wbe", "did you mean `web`"),
        ("web[3]", "out of range"),
        ("~(", "not a valid"),
        (",", "empty"),
    ] {
        assert!(
            inventory
                .select(pattern)
                .unwrap_err()
                .to_string()
                .contains(cause),
            "{pattern}"
        );
    }
}

#[test]
fn a_pattern_of_many_parts_is_linear_or_refused() {
    let inventory = load(&[("hosts", "[web]\nw[1:5000]\n")]).unwrap();
    let parts = |part: &str| Vec::from_iter((2..=5000).map(|n| format!("{part}{n}"))).join(",");
    assert_eq!(inventory.select(&parts("!w")).unwrap(), ["w1"]);
    let unknown = inventory.select_leniently(&parts("x")).unwrap().unmatched;
    assert_eq!(unknown.len(), 4999);
    let found = inventory.select(&parts("x*")).unwrap_err();
    assert!(found.message.contains("limit of 10000000 names"), "{found}");
}

#[test]
fn faults_are_refused_with_their_line() {
    for (name, text, line, cause) in [
        ("h", "[a]\nx ; why\n", 2, "with `#`"),
        ("h", "[a]\nx ansible_password=one hunter2\n", 2, "word 3"),
        ("h", "[a]\nx y='z\n", 2, "never closed"),
        ("h", "[a]\nansible_password=hunter2\n", 2, "[a:vars]"),
        ("h", "[a b]\nx\n", 1, "section header"),
        ("h", "[a:chlidren]\n", 1, "[a:children]"),
        ("h", "[web]\n[a:children]\nwbe\n", 3, "did you mean `web`"),
        ("h", "[web]\n[wbe:vars]\n", 2, "did you mean `web`"),
        ("h", "[a]\n[a:vars]\nhunter2\n", 3, "name=value"),
        (
            "h",
            "[a:children]\nb\n[b:children]\na\n",
            2,
            "contains itself",
        ),
        ("h", "x[1:999999999999]\n", 1, "limit"),
        ("h", "x[01:100]\n", 1, "equally long"),
        ("h", "x:99999\n", 1, "port"),
        ("h", "$ANSIBLE_VAULT;1.1;AES256\n00\n", 1, "Vault"),
        ("h.yml", "all:\n  hosts:\n    - x\n", 3, "no `-`"),
        (
            "h.yml",
            "all:\n  host:\n    x:\n",
            2,
            "did you mean `hosts`",
        ),
        ("h.yml", "all:\n  hosts:\n    101:\n", 3, "quotes"),
        ("h.yml", "plugin: aws_ec2\n", 1, "plugins"),
    ] {
        let found = load(&[(name, text)]).unwrap_err().to_string();
        assert!(
            found.contains(&format!("{name}:{line}: ")),
            "{text:?}: {found}"
        );
        assert!(
            found.contains(cause) && !found.contains("hunter2"),
            "{text:?}: {found}"
        );
    }
}

const INI: &str = "a:22 x=\"{'k': [1, 2.5]}\"\n[g]\nn[01:03] y='\\x41'\n[g:vars]\nz=(0x1f, r'a')\n[p:children]\ng\n";
const YAML: &str = "all:\n  vars: {ansible_group_priority: 2}\n  children:\n    g:\n      hosts:\n        n[a:c]: &a {x: 1}\n";

proptest! {
    #![proptest_config(cases(400))]

    #[test]
    fn mutated_inventories_load_or_are_refused_with_a_place(
        text in prop_oneof![mutations(INI), mutations(YAML)],
        pattern in mutations("g[0:1]:!n*:&~n"),
    ) {
        match load(&[("hosts", &text)]) {
            Ok(inventory) => {
                prop_assert_eq!(inventory.group("all").len(), inventory.hosts().count());
                let selected = inventory.select(&pattern).unwrap_or_default();
                prop_assert!(selected.iter().all(|host| inventory.has_host(host)));
            }
            Err(found) => prop_assert!(found.0.iter().all(|p| p.location.is_some())),
        }
    }
}
