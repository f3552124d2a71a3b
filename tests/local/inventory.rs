//! `inventory`, Vault and `ansible.cfg`, where no Ansible is needed to know the answer.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use provision::base::shell::Script;
use provision::ssh::{Connector, Target, User};

use crate::cli::{CLUSTER, Folder, Ran, holds};
use crate::sshd::Sshd;

const HOSTS: &str = "[kube_control_plane]\ncp1\n[kube_node]\nw1\n";
/// `open sesame`, under the password `correct horse`.
pub(crate) const SESAME: &str = include_str!("../fixtures/vault/sesame");
/// A user and an invalid port, under the label `prod` and the password `battery staple`.
const PROD: &str = include_str!("../fixtures/vault/prod.yml");

pub(crate) fn write_program(folder: &Folder, name: &str, body: &str) {
    folder.write("body", &format!("#!/bin/sh\n{body}\n"));
    // Copied by a child: a file open in this process could be busy when another test forks.
    let mut install = std::process::Command::new("install");
    assert!(
        install
            .args([folder.path("body"), folder.path(name)])
            .status()
            .unwrap()
            .success()
    );
}

pub(crate) fn inline(encrypted: &str) -> String {
    format!(
        "!vault |\n      {}",
        encrypted.trim().replace('\n', "\n      ")
    )
}

fn run_in(folder: &Folder, variable: (&str, &str), arguments: &str) -> Ran {
    folder
        .command(arguments)
        .env(variable.0, variable.1)
        .output()
        .unwrap()
        .into()
}

#[test]
fn every_source_of_a_password_opens_a_file() {
    let folder = Folder::new(&[
        ("hosts", "a\n"),
        ("host_vars/a.yml", PROD),
        ("right", "\u{feff}battery staple\r\n"),
        ("wrong", "correct horse\n"),
    ]);
    write_program(&folder, "prints", "echo battery staple");
    write_program(
        &folder,
        "keys-client.sh",
        r#"[ "$*" = "--vault-id prod" ] && echo battery staple"#,
    );
    let show = |flags: &str| format!("inventory -i hosts --host a {flags}");
    for flags in [
        "--vault-password-file right",
        "--vault-password-file wrong --vault-pass-file prints",
        "--vault-id missing --vault-id dev@right",
        "--vault-id prod@keys-client.sh",
        "--vault-id prod@prompt",
        "--ask-vault-pass",
    ] {
        holds(
            &folder
                .run_with_input(&show(flags), "battery staple\n")
                .exited(0)
                .out,
            "deployer",
        );
    }
    for variable in [
        ("ANSIBLE_VAULT_PASSWORD_FILE", "~/right"),
        ("ANSIBLE_VAULT_IDENTITY_LIST", "a@wrong, b@prints"),
    ] {
        holds(
            &run_in(&folder, variable, &show("")).exited(0).out,
            "deployer",
        );
    }
    folder.write("late.yml", &format!("---\n{PROD}"));
    for (flags, cause) in [
        ("-e @late.yml", "late.yml:2: an encrypted file must start"),
        ("", "a.yml:1: this is encrypted"),
        ("--vault-id wrong", "no password given opens it"),
        (
            "--vault-password-file missing",
            "cannot read the password file",
        ),
        ("--vault-id dev@keys-client.sh", "program failed"),
    ] {
        holds(&folder.run(&show(flags)).exited(2).err, cause);
    }
}

#[test]
fn values_are_decrypted_when_used_and_never_shown() {
    let folder = Folder::new(&[
        ("cluster.yaml", CLUSTER),
        ("hosts.ini", HOSTS),
        ("group_vars/all.yml", &format!("kept: {}", inline(SESAME))),
        ("prod.yml", PROD),
        ("one", "correct horse"),
        ("two", "battery staple"),
    ]);
    folder.run("validate").exited(0);
    let used = "validate -e ansible_port={{kept}}";
    holds(&folder.run(used).exited(2).err, "no password was given");
    folder.write(
        "other.yaml",
        &format!("{CLUSTER}ssh:\n  port: {}", inline(SESAME)),
    );
    for command in [used, "validate -e @prod.yml", "validate other.yaml"] {
        for format in ["text", "json"] {
            let ran = folder
                .run(&format!(
                    "{command} --vault-id one --vault-id two --output {format}"
                ))
                .exited(2);
            let all = ran.out + &ran.err;
            holds(&all, "`********` is not a number");
            assert!(!all.contains("sesame") && !all.contains("s3cret"), "{all}");
        }
    }
}

#[test]
fn the_first_ansible_cfg_counts() {
    let naming = |file: &str| format!("[defaults]\ninventory = {file}\n");
    let folder = Folder::new(&[
        (".ansible.cfg", &naming("home")),
        ("home", "from-home"),
        ("here", "from-here"),
        ("site/ansible.cfg", &naming("hosts")),
        ("site/hosts", "from-site"),
    ]);
    let graph = "inventory --graph";
    holds(&folder.run(graph).out, "from-home");
    folder.write("ansible.cfg", &naming("here"));
    holds(&folder.run(graph).out, "from-here");
    holds(
        &run_in(&folder, ("ANSIBLE_CONFIG", "site"), graph).out,
        "from-site",
    );
    holds(
        &run_in(&folder, ("ANSIBLE_INVENTORY", "home"), graph).out,
        "from-home",
    );
    fs::set_permissions(folder.path(""), fs::Permissions::from_mode(0o777)).unwrap();
    let ran = folder.run(graph).exited(0);
    holds(&ran.out, "from-home");
    holds(&ran.err, "anyone can write");
}

#[test]
fn a_cluster_finds_its_inventory_and_roles_through_ansible_cfg() {
    let settings =
        "[defaults]\ninventory = hosts\nroles_path = shared\n[inventory]\nignore_patterns = ^cred";
    let folder = Folder::new(&[
        (
            "site/cluster.yaml",
            &CLUSTER.replace("inventory: hosts.ini", "roles: [{role: motd}]"),
        ),
        ("site/ansible.cfg", settings),
        ("site/hosts/main", HOSTS),
        ("site/hosts/credentials/token", "not an inventory"),
        ("site/shared/motd/tasks/main.yml", "- debug: {msg: hello}"),
    ]);
    holds(
        &folder.run("validate site/cluster.yaml").exited(0).out,
        "2 hosts",
    );
}

#[test]
fn bad_requests_are_refused() {
    let folder = Folder::new(&[("hosts", HOSTS), ("empty", "\n")]);
    for (arguments, cause) in [
        ("-i hosts", "--list"),
        ("-i hosts --list --graph", "cannot be used with"),
        ("-i nowhere --list", "no such file"),
        ("-i hosts --host all", "selects 2"),
        ("-i hosts --graph kube_nodes", "did you mean `kube_node`"),
        ("-i hosts --list -l @nowhere", "no such file"),
        ("-i hosts --list -l @empty", "is empty"),
        ("-i hosts --list -e ./vars.yml", "needs `@`"),
    ] {
        holds(
            &folder.run(&format!("inventory {arguments}")).exited(2).err,
            cause,
        );
    }
    write_program(&folder, "stuck", "exec /bin/sleep 600");
    let ran = run_in(
        &folder,
        ("PROVISION_INVENTORY_TIMEOUT", "1"),
        "inventory -i stuck --list",
    );
    holds(&ran.exited(2).err, "did not end within 1 s");
}

#[tokio::test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
async fn another_program_can_stand_in_for_sudo() {
    let (sshd, folder) = (Sshd::start(), Folder::new(&[]));
    let record = r#"echo "$1|$2|$3|$4|$5" > "$0.args"; shift 6; exec "$@""#;
    write_program(&folder, "own sudo", record);
    let target = Target {
        sudo: vec![
            folder.path("own sudo").display().to_string(),
            "--flag=a b".into(),
        ],
        ..sshd.target()
    };
    let host = Connector::new(sshd.settings()).host(target);
    host.run(&User::Named("app".into()), &Script::code("true"))
        .await
        .unwrap();
    let recorded = fs::read_to_string(folder.path("own sudo.args")).unwrap();
    assert_eq!(recorded, "--flag=a b|-n|-H|-u|app\n");
}
