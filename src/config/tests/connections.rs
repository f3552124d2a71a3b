use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;

use super::{HEAD, Overrides, assert_one, folder_of, load, load_files};
use crate::ansible::cfg::Config;
use crate::config::InventoryHosts;
use crate::ssh::HostKeys;

const SETTINGS: &str = "[defaults]\nremote_user = cfg\nremote_port = 2200\ntimeout = 40\n\
    private_key_file = key\nhost_key_checking = False\n\
    [ssh_connection]\nssh_args = -C\nssh_common_args = -J gate\n";

fn configured() -> Overrides {
    Overrides {
        config: Config::parse(
            SETTINGS,
            Some("/site/ansible.cfg".into()),
            Default::default(),
        )
        .unwrap(),
        ..Overrides::default()
    }
}

#[test]
fn ansible_cfg_is_weaker_than_the_cluster_file() {
    let plain = load_files(&[], &configured()).unwrap();
    let target = &plain.targets["cp"];
    assert_eq!(
        (target.user.as_deref(), target.port),
        (Some("cfg"), Some(2200))
    );
    assert_eq!(target.keys, [PathBuf::from("/site/key")]);
    assert_eq!(target.host_keys, Some(HostKeys::AcceptNew));
    assert_eq!(target.args, ["-C", "-J", "gate"]);
    assert_eq!(plain.ssh.connect_timeout, Duration::from_secs(40));

    let file = format!("{HEAD}ssh: {{user: file, host_keys: strict, timeout: 3s}}");
    let cluster = load_files(&[("cluster.yaml", &file)], &configured()).unwrap();
    let target = &cluster.targets["cp"];
    assert_eq!(
        (target.user.as_deref(), target.port),
        (Some("file"), Some(2200))
    );
    assert_eq!(target.host_keys, Some(HostKeys::Strict));
    assert_eq!(cluster.ssh.connect_timeout, Duration::from_secs(3));
}

#[test]
fn any_host_has_a_connection() {
    let hosts = "a ansible_ssh_common_args='' ansible_ssh_timeout=5 ansible_become=no\n\
        b ansible_become_user='{{ owner }}' ansible_become_exe=sudo.ws ansible_become_flags='-H -E'\n\
        me@c\nhere ansible_connection=local\n";
    let folder = folder_of(&[
        ("i/hosts", hosts),
        ("group_vars/all.yml", "owner: app\nansible_port: 23"),
    ]);
    let overrides = Overrides {
        inventory: vec![folder.path().join("i")],
        ..configured()
    };
    let hosts = InventoryHosts::load(&overrides, Some(folder.path())).unwrap();
    let of = |host| hosts.connection(host, None).unwrap();
    assert_eq!(of("a").target.args, ["-C", "-oConnectTimeout=5"]);
    assert_eq!((of("a").escalate, of("b").escalate), (Some(false), None));
    assert_eq!(of("b").become_user.as_deref(), Some("app"));
    assert_eq!(of("b").target.sudo, ["sudo.ws", "-E"]);
    let named = of("me@c").target;
    assert_eq!((named.user.as_deref(), &*named.address), (Some("me"), "c"));
    assert_eq!(
        ["here", "localhost", "a"].map(|host| of(host).is_local),
        [true, true, false]
    );
    assert_eq!(of("unlisted").target.port, Some(23));

    let vars = json!({"ansible_user": "{{ owner }}"})
        .as_object()
        .unwrap()
        .clone();
    let scope = hosts.templar.scope("a").with_vars(vars);
    let in_play = hosts.connection("a", Some(&scope)).unwrap().target;
    assert_eq!(
        (in_play.user.as_deref(), in_play.port),
        (Some("app"), Some(23))
    );
}

#[test]
fn mistakes_in_reaching_hosts_are_named() {
    for (lines, number, words) in [
        ("[etcd]\ncp\nagain ansible_host=CP", 7, "one machine"),
        (
            "a ansible_ssh_common_args='-o ProxyComand=x'",
            5,
            "did you mean `ProxyCommand`",
        ),
    ] {
        assert_one(
            &load("", lines).expect_err(lines).0,
            &format!("hosts.ini:{number}"),
            words,
        );
    }
    let warned = load("", "a ansible_ssh_executable=tsh").unwrap().warnings;
    assert_one(&warned, "hosts.ini:5", "has no effect");
    let warned = load("", "a ansible_become_exe='sudo su -'")
        .unwrap()
        .warnings;
    assert_one(&warned, "hosts.ini:5", "plain sudo");
}
