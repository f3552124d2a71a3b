//! First contact with hosts whose keys are not on record.
//!
//! The login has no key that these servers accept, so nothing ever runs on them.

use std::fs;
use std::io::{Read, Write};
use std::process::{Command, Stdio};

use crate::cli::{CLUSTER, Folder, holds};
use crate::cli_run::write_bundle;
use crate::sshd::Sshd;

/// A control plane and a worker.
fn cluster([first, second]: &[Sshd; 2], ssh_config: &str) -> Folder {
    let hosts = format!(
        "[kube_control_plane]\ncp1 ansible_host=127.0.0.1 ansible_port={}\n\
         [kube_node]\nw1 ansible_host=127.0.0.1 ansible_port={}\n",
        first.port, second.port
    );
    let folder = Folder::new(&[
        (
            "cluster.yaml",
            &format!("{CLUSTER}artifacts: {{bundle: bundle}}\n"),
        ),
        ("hosts.ini", &hosts),
        ("site.yml", "- hosts: all\n"),
    ]);
    let known = folder.path("known").display().to_string();
    folder.write(
        ".ssh/config",
        &format!("UserKnownHostsFile {known}\nHashKnownHosts no\n{ssh_config}"),
    );
    write_bundle(&folder);
    folder
}

fn fingerprint(sshd: &Sshd) -> String {
    let mut command = Command::new("ssh-keygen");
    let output = command.arg("-lf").arg(sshd.path("host_key.pub")).output();
    let line = String::from_utf8(output.unwrap().stdout).unwrap();
    line.split(' ').nth(1).unwrap().to_owned()
}

fn recorded(folder: &Folder) -> String {
    fs::read_to_string(folder.path("known")).unwrap_or_default()
}

fn entries(servers: &[&Sshd]) -> String {
    let entry = |sshd: &&Sshd| {
        let line = fs::read_to_string(sshd.path("known_hosts")).unwrap();
        Vec::from_iter(line.split(' ').take(3)).join(" ") + "\n"
    };
    servers.iter().map(entry).collect()
}

/// Gives `answer` to every question. Returns what came before each, and then the rest.
fn on_a_terminal(folder: &Folder, arguments: &str, answer: &str) -> Vec<String> {
    let line = format!("'{}' {arguments}", env!("CARGO_BIN_EXE_provision"));
    let mut command = Command::new("script");
    command.args(["-qc", &line, "/dev/null"]).env_clear();
    command.env("HOME", folder.path("")).env("TERM", "dumb");
    command.current_dir(folder.path("")).stdin(Stdio::piped());
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let (mut keyboard, mut screens) = (child.stdin.take().unwrap(), vec![String::new()]);
    for byte in std::io::BufReader::new(child.stdout.take().unwrap()).bytes() {
        let screen = screens.last_mut().unwrap();
        screen.push(byte.unwrap().into());
        if screen.ends_with("[y/N] ") {
            writeln!(keyboard, "{answer}").unwrap();
            screens.push(String::new());
        }
    }
    child.wait().unwrap();
    screens
}

#[test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
fn without_a_terminal_every_fingerprint_is_shown_and_none_is_recorded() {
    let servers = [Sshd::start(), Sshd::start()];
    let folder = cluster(&servers, "");
    for command in ["apply --yes", "plan", "status"] {
        let ran = folder.run_with_input(command, "y\n").exited(1);
        let text = ran.out + &ran.err;
        servers
            .iter()
            .for_each(|sshd| holds(&text, &fingerprint(sshd)));
        assert!(!text.contains("bring "), "{text}");
    }
    assert_eq!(recorded(&folder), "");
}

#[test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
fn a_terminal_is_asked_once_for_all_hosts_and_only_a_typed_yes_records() {
    let servers = [Sshd::start(), Sshd::start()];
    for command in ["apply --yes", "status", "play -i hosts.ini site.yml"] {
        let folder = cluster(&servers, "");
        let declined = on_a_terminal(&folder, command, "");
        assert_eq!(
            (declined.len(), recorded(&folder)),
            (2, String::new()),
            "{declined:?}"
        );
        servers
            .iter()
            .for_each(|sshd| holds(&declined[0], &fingerprint(sshd)));

        let agreed = on_a_terminal(&folder, command, "y");
        assert_eq!(recorded(&folder), entries(&[&servers[0], &servers[1]]));
        holds(&agreed[1], "cannot log in");
        assert_eq!(on_a_terminal(&folder, command, "y").len(), 1);
    }
}

#[test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
fn a_changed_key_is_never_offered() {
    let servers = [Sshd::start(), Sshd::start()];
    let folder = cluster(&servers, "");
    let [first, second] = [0, 1].map(|i| format!(":{} ", servers[i].port));
    let other = entries(&[&servers[1]]).replace(&second, &first);
    folder.write("known", &other);
    let screens = on_a_terminal(&folder, "plan", "y");
    assert!(
        !screens[0].contains(&fingerprint(&servers[0])),
        "{screens:?}"
    );
    holds(&screens[1], "has changed");
    assert_eq!(recorded(&folder), other + &entries(&[&servers[1]]));
}

#[test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
fn a_jump_host_is_offered_before_the_hosts_behind_it() {
    let (gate, servers) = (Sshd::start(), [Sshd::start(), Sshd::start()]);
    let config = format!(
        "Host gate\nHostName 127.0.0.1\nPort {}\nIdentityFile {}\nHost 127.0.0.1\nProxyJump gate\n",
        gate.port,
        gate.path("key").display()
    );
    let folder = cluster(&servers, &config);
    let screens = on_a_terminal(&folder, "plan", "y");
    assert_eq!(screens.len(), 3, "{screens:?}");
    assert_eq!(screens[0].matches(&fingerprint(&gate)).count(), 1);
    holds(&screens[0], "(jump host)");
    servers
        .iter()
        .for_each(|sshd| holds(&screens[1], &fingerprint(sshd)));
    assert_eq!(
        recorded(&folder),
        entries(&[&gate, &servers[0], &servers[1]])
    );
}
