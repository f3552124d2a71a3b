use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{HEAD, HOSTS, Overrides, assert_one, folder_of, load, load_files};
use crate::base::secret::Secret;
use crate::config::parse_extra_vars;

#[test]
fn old_group_names_work_and_the_rest_are_derived() {
    let files = [
        ("hosts.ini", "[kube-node]\nW1\n[kube-master]\ncp\n"),
        (
            "group_vars/k8s_cluster.yml",
            "node_labels: {first: \"{{ groups['kube_node'][0] }}\", v: 1.30, ssd: yes, bare: }",
        ),
        (
            "group_vars/etcd.yml",
            "etcd_member_name: member\nnode_taints: ['a=b:NoExecute', 'c:NoSchedule']",
        ),
    ];
    let cluster = load_files(&files, &Overrides::default()).unwrap();
    let [cp, worker] = &cluster.machines[..] else {
        panic!()
    };
    assert_eq!([cp.etcd, cp.control_plane, cp.worker], [true, true, false]);
    assert_eq!(
        [worker.etcd, worker.control_plane, worker.worker],
        [false, false, true]
    );
    assert_eq!(
        (worker.name.as_str(), &*worker.inventory_name),
        ("w1", "W1")
    );
    assert_eq!(
        json!(worker.labels),
        json!({"first": "W1", "v": "1.30", "ssd": "yes", "bare": ""})
    );
    assert_eq!(cp.etcd_member_name, "member");
    assert_eq!(
        Vec::from_iter(cp.taints.iter().map(ToString::to_string)),
        ["a=b:NoExecute", "c:NoSchedule"]
    );
}

#[test]
fn a_hosts_variables_beat_flags_which_beat_the_file() {
    let settings =
        format!("{HEAD}ssh: {{user: file, port: 2200, key: keys/file, known_hosts: ~/known}}");
    let hosts = format!(
        "{HOSTS}w2:2222 ansible_user=new ansible_ssh_user=old ansible_password=1.10 \
         ansible_private_key_file=own ansible_ssh_common_args=\"-o 'IdentityFile=b'\" ansible_ssh_extra_args=-4\n"
    );
    let files = [("cluster.yaml", &*settings), ("hosts.ini", &*hosts)];
    let plain = load_files(&files, &Overrides::default()).unwrap();
    let target = &plain.targets["w1"];
    assert_eq!(
        (target.user.as_deref(), target.port, &*target.address),
        (Some("file"), Some(2200), "w1")
    );
    assert_eq!(target.keys, [plain.folder().join("keys/file")]);
    assert_eq!(
        target.known_hosts,
        Some(std::env::home_dir().unwrap().join("known"))
    );

    let mut overrides = Overrides {
        user: Some("flag".into()),
        private_key: Some("flag".into()),
        password: Some(Secret::new("asked")),
        ..Overrides::default()
    };
    let flagged = load_files(&files, &overrides).unwrap();
    let (bare, custom) = (&flagged.targets["w1"], &flagged.targets["w2"]);
    assert_eq!(
        (bare.user.as_deref(), &*bare.keys[0]),
        (Some("flag"), Path::new("flag"))
    );
    assert_eq!(bare.password, overrides.password);
    assert_eq!(
        (custom.user.as_deref(), custom.port),
        (Some("old"), Some(2222))
    );
    assert_eq!(custom.password.as_ref().unwrap().expose(), "1.10");
    assert_eq!(custom.keys, [flagged.folder().join("own")]);
    assert_eq!(custom.args, ["-o", "IdentityFile=b", "-4"]);

    overrides.extra_vars = vec!["ansible_port=23".into()];
    assert_eq!(
        load_files(&files, &overrides).unwrap().targets["w2"].port,
        Some(23)
    );
}

#[test]
fn the_bastion_is_every_other_hosts_jump() {
    let cluster = load("", "gate ansible_port=2222\n[bastion]\ngate\n").unwrap();
    assert_eq!(cluster.targets["gate"].jump, None);
    assert_eq!(
        cluster.targets["cp"].jump.as_deref(),
        Some(&cluster.targets["gate"])
    );
}

#[test]
fn an_inventory_flag_replaces_the_key() {
    let other = folder_of(&[("hosts", "[kube_control_plane]\nother\n")]);
    let overrides = Overrides {
        inventory: vec![other.path().into()],
        ..Overrides::default()
    };
    for settings in [HEAD.into(), HEAD.replace("inventory: hosts.ini", "")] {
        let cluster = load_files(&[("cluster.yaml", &settings)], &overrides).unwrap();
        assert_eq!(Vec::from_iter(cluster.targets.keys()), ["other"]);
    }
}

#[test]
fn each_fault_is_one_error_on_its_line() {
    let long = "a".repeat(64);
    for (lines, number, words) in [
        ("W1", 5, "node name `w1`"),
        ("node_2", 5, "cannot be a node's name"),
        (&long, 5, "63"),
        ("kube_control_plane", 5, ":children"),
        ("a ip=192.0.2.1\nb access_ip=192.0.2.1", 6, "so has `a`"),
        ("a ip=192.0.2.1/24", 5, "not an IP address"),
        ("a ip=127.0.0.1", 5, "cannot be reached"),
        ("a ip=2001:db8::1", 5, "belongs in `ip6`"),
        ("a ansible_host=192.0.2.300", 5, "not an address"),
        ("a ansible_host=me:hunter2@b", 5, "`ansible_user`"),
        ("a ansible_host={{nowhere}}", 5, "nowhere"),
        ("a ansible_password={{hunter2", 5, "!unsafe"),
        ("a ansible_password=\"['hunter2']\"", 5, "single value"),
        ("a ansible_become_method=su", 5, "sudo"),
        ("a ansible_ssh_extra_args='-o Port=x'", 5, "port"),
        ("a node_labels=x", 5, "expected a map"),
        ("a node_labels=\"{'a b': 'c'}\"", 5, "not a valid key"),
        ("a node_labels=\"{'a': '$(c)'}\"", 5, "not a valid value"),
        ("a node_taints=a=b", 5, "no effect"),
        (
            "a node_taints=a:noschedule",
            5,
            "did you mean `NoSchedule`?",
        ),
        (
            "a node_taints=\"['a:NoExecute', 'a=b:NoExecute']\"",
            5,
            "repeats",
        ),
        ("[etcd]\ncp\nw1 etcd_member_name=cp", 7, "etcd member name"),
        ("[all:vars]\nansible_connection=local", 6, "not supported"),
        ("[all:vars]\nansible_user=ops # us", 6, "a line of its own"),
    ] {
        assert_one(
            &load("", lines).expect_err(lines).0,
            &format!("hosts.ini:{number}"),
            words,
        );
    }
    let inside = load("network:\n  pods: 192.0.0.0/16", "a ansible_host=192.0.2.1").unwrap_err();
    assert_one(&inside.0, "cluster.yaml:7", "the address of `a`");
    let misspelt = load_files(
        &[("hosts.ini", "[kube_controlplane]\na\n")],
        &Overrides::default(),
    );
    assert_one(&misspelt.unwrap_err().0, "hosts.ini:1", "rename the group");
}

#[test]
fn doubtful_inventories_are_warned_of() {
    for (lines, number, words) in [
        ("[etcd]\ncp\nw1", 5, "2 members"),
        ("[kube_nodes]\nw2", 5, "did you mean the group `kube_node`?"),
        ("w2 ansible_private_key_file=nowhere", 5, "does not exist"),
    ] {
        assert_one(
            &load("", lines).unwrap().warnings,
            &format!("hosts.ini:{number}"),
            words,
        );
    }
}

#[test]
fn a_command_that_only_looks_does_without_vault() {
    let overrides = Overrides {
        without_vault: true,
        ..Overrides::default()
    };
    let load = |more: &str, variables: &str| {
        let file = format!("{HEAD}{more}");
        let files = [
            ("cluster.yaml", file.as_str()),
            ("group_vars/all.yml", variables),
        ];
        load_files(&files, &overrides)
    };
    let login = "runtime:\n  registries:\n  - name: r.example\n    username: me\n    password: !vault abc\n";
    for settings in [login, "proxy:\n  http: !vault |\n    abc\n"] {
        load(settings, "a: 1").unwrap();
    }
    for (variables, warning) in [
        ("$ANSIBLE_VAULT;1.1;AES256\n3030\n", "not read"),
        ("ansible_become_pass: !vault abc", "going on without"),
    ] {
        let warnings = load("", variables).unwrap().warnings;
        let is_it = |found: &crate::base::problem::Problem| found.message.contains(warning);
        assert!(warnings.iter().any(is_it), "{warnings:?}");
    }
    let refused = load("ssh: {user: !vault abc}\n", "a: 1").unwrap_err();
    assert_one(&refused.0, "cluster.yaml:6", "Vault");
}

#[test]
fn a_vaulted_value_is_an_error_only_when_used() {
    let load = |text| load_files(&[("group_vars/all.yml", text)], &Overrides::default());
    assert!(load("unused: !vault abc").is_ok());
    assert_one(
        &load("ansible_become_pass: !vault abc").unwrap_err().0,
        "all.yml:1",
        "Vault",
    );
    let indirect = load("kept: !vault abc\nansible_become_pass: '{{ kept }}'").unwrap_err();
    assert_one(&indirect.0, "all.yml:2", "Vault");
}

#[test]
fn extra_vars_come_in_three_forms() {
    let folder = folder_of(&[("vars.yml", "c: [1]\nd: file")]);
    let file: PathBuf = folder.path().join("vars.yml");
    let arguments = [
        "a=1 b='x y' t={{ u | v }} h=#=".into(),
        format!("@{}", file.display()),
        r#"{"d": 2}"#.into(),
    ];
    let expected = json!({"a": "1", "b": "x y", "t": "{{ u | v }}", "h": "#=", "c": [1], "d": 2});
    assert_eq!(Value::from(parse_extra_vars(&arguments).unwrap()), expected);
    for argument in [
        "p=one hunter2",
        "p='hunter2",
        "[hunter2]",
        "@",
        "@nowhere.yml",
    ] {
        assert!(
            !parse_extra_vars(&[argument.into()])
                .unwrap_err()
                .to_string()
                .contains("hunter2")
        );
    }
}

#[test]
fn five_thousand_hosts_load() {
    let hosts = "n[1:5000]\n[all:vars]\nansible_user=ops\n";
    let cluster = load("network: {pods: 10.0.0.0/11}", hosts).unwrap();
    assert_eq!(cluster.machines.len(), 5002);
    assert_eq!(cluster.targets["n5000"].user.as_deref(), Some("ops"));
}
