//! The lab itself: what the other tests take for granted.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::lab::{Lab, eventually, script, succeed};

fn answers(address: &str) -> String {
    format!("timeout 2 bash -c '</dev/tcp/{address}/22'")
}

fn hostname_over_ssh(lab: &Lab, address: &str) -> String {
    let known_hosts = format!("UserKnownHostsFile={}", lab.known_hosts().display());
    let mut ssh = lab.command("ssh");
    ssh.args([
        "-F",
        "none",
        "-o",
        "BatchMode=yes",
        "-o",
        &known_hosts,
        "-i",
    ]);
    succeed(
        ssh.arg(lab.key())
            .args(["-l", "ops", address, "sudo hostname"]),
    )
}

#[test]
#[ignore = "needs the lab: run make test"]
fn hosts_are_blank_distinct_and_confined() {
    let lab = Lab::up("lab-blank", 2);
    assert_eq!(hostname_over_ssh(&lab, &lab.address(2)), "node2");
    for file in ["/etc/machine-id", "/etc/ssh/ssh_host_ed25519_key.pub"] {
        let read = format!("cat {file}");
        assert_ne!(lab.sh(1, &read), lab.sh(2, &read));
    }
    assert_eq!(lab.sh(1, "systemctl is-system-running --wait"), "running");
    assert_eq!(lab.try_sh(1, "command -v python3"), None);
    assert_eq!(
        succeed(lab.command("ip").args(["route", "show", "default"])),
        ""
    );

    let mounted = |path| lab.sh(1, &format!("findmnt -no VFS-OPTIONS -T {path} | tail -n 1"));
    assert!(mounted("/proc/sys/net/ipv4/ip_forward").starts_with("rw"));
    assert!(mounted("/proc/sys/vm/swappiness").starts_with("ro"));
    assert!(mounted("/proc/sys/net/netfilter/nf_conntrack_max").starts_with("ro"));
    let capabilities = lab.sh(1, "sed -n 's/^CapBnd:\t//p' /proc/1/status");
    let load_modules = 1 << 16;
    assert_eq!(
        u64::from_str_radix(&capabilities, 16).unwrap() & load_modules,
        0
    );
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_the_disk_survives_power_cuts_and_reboots_but_not_a_wipe() {
    let lab = Lab::up("lab-power", 1);
    let rebooted = "test -e /etc/kept; test ! -e /run/lost; systemctl is-active ssh";
    lab.sh(1, "touch /etc/kept /run/lost; sync /etc/kept /etc");
    lab.power_off(1);
    assert_eq!(lab.try_sh(1, "true"), None);
    lab.power_on(1);
    lab.sh(1, rebooted);

    lab.try_sh(1, "touch /run/lost; systemctl reboot");
    eventually("the reboot", Duration::from_secs(120), || {
        lab.try_sh(1, rebooted)
    });

    lab.wipe(1);
    lab.sh(1, "test ! -e /etc/kept");
    assert_eq!(hostname_over_ssh(&lab, &lab.address(1)), "node1");
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_networks_can_be_routed_added_and_cut() {
    let lab = Lab::up_routed("lab-networks", 2, &[2]);
    assert_eq!(lab.address(2), "10.77.1.12");
    assert!(
        lab.sh(1, "ip route get 10.77.1.12")
            .contains("via 10.77.0.1")
    );
    lab.sh(1, &answers(&lab.address(2)));

    lab.cut_link(2);
    assert_eq!(lab.try_sh(1, &answers(&lab.address(2))), None);
    lab.restore_link(2);
    eventually("the link", Duration::from_secs(60), || {
        lab.try_sh(1, &answers(&lab.address(2)))
    });

    let second = lab.add_network(1);
    lab.power_off(1);
    lab.power_on(1);
    assert_eq!(hostname_over_ssh(&lab, &second), "node1");
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_down_removes_everything_of_its_own_and_nothing_else() {
    let neighbour = Lab::up("lab-down-neighbour", 1);
    let lab = Lab::up("lab-down", 2);
    let dir = lab.dir().to_owned();
    let namespace = fs::read_link(dir.join("operator.net")).unwrap();
    let cgroups = fs::read_to_string(dir.join("node1/cgroups")).unwrap();

    // As if node2 had died and another process had been given its id.
    let record = fs::read_to_string(dir.join("node2/init.pid")).unwrap();
    lab.power_off(2);
    let mut bystander = Command::new("sleep").arg("600").spawn().unwrap();
    let reused = format!("{} {}", bystander.id(), record.split_once(' ').unwrap().1);
    fs::write(dir.join("node2/init.pid"), reused).unwrap();

    drop(lab);
    let survived = bystander.try_wait().unwrap().is_none();
    bystander.kill().unwrap();
    bystander.wait().unwrap();
    assert!(survived);
    assert!(!dir.exists() && !namespace.exists());
    assert!(!cgroups.is_empty());
    for line in cgroups.lines() {
        assert!(
            !Path::new(line.split_once(' ').unwrap().1).exists(),
            "{line}"
        );
    }
    assert_eq!(
        hostname_over_ssh(&neighbour, &neighbour.address(1)),
        "node1"
    );
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_down_cleans_up_after_a_killed_up() {
    let hosts = |arguments: &[&str]| {
        let mut command = script("hosts");
        command.env("LAB_NAME", "lab-killed").args(arguments);
        command
    };
    succeed(&mut hosts(&["image"]));
    succeed(&mut hosts(&["down"]));
    let dir = PathBuf::from(succeed(&mut hosts(&["dir"])));
    let mut up = hosts(&["up", "6"]).spawn().unwrap();
    let first = eventually("the first host", Duration::from_secs(60), || {
        let record = fs::read_to_string(dir.join("node1/init.pid")).ok()?;
        Some(record.split_once(' ')?.0.to_owned())
    });
    up.kill().unwrap();
    up.wait().unwrap();

    succeed(&mut hosts(&["down"]));
    assert!(!dir.exists());
    assert!(!Path::new("/proc").join(first).join("root").exists());
    let left = succeed(Command::new("sh").args([
        "-c",
        "ls /run/netns; find /sys/fs/cgroup -name '*lab-killed*' || :",
    ]));
    assert!(!left.contains("lab-killed"), "{left}");
}

#[test]
fn the_scripts_refuse_bad_usage() {
    for (name, arguments, complaint) in [
        ("hosts", &["up", "many"][..], "from 1 to 99"),
        ("hosts", &["up", "2", "--routed", "3"], "no host 3"),
        ("hosts", &["start"], "cannot understand"),
        ("bundle", &["out"], "at least one version"),
        ("bundle", &["out", "1.34"], "not a full version"),
    ] {
        let output = script(name).args(arguments).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{arguments:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(complaint));
    }
}
