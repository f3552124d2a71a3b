//! Each module beside Ansible's: the playbooks also write their return values to a file.

use crate::lab::Lab;
use crate::twins::{agree, agree_on};

#[test]
#[ignore = "needs the lab: run make test"]
fn accounts_agree_with_ansible() {
    agree("modules_accounts");
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_edits_agree_with_ansible() {
    agree("modules_edits");
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_files_agree_with_ansible() {
    agree("modules_files");
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_facts_packages_and_a_reboot_agree_with_ansible() {
    agree("modules_system");
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_requests_agree_with_ansible() {
    agree("modules_web");
}

#[test]
#[ignore = "needs the lab: run make e2e"]
fn e2e_modules_agree_with_ansible_on_uutils() {
    let folders = [
        "modules_accounts",
        "modules_edits",
        "modules_files",
        "modules_system",
        "modules_web",
    ];
    // sudo-rs passes on the login's umask of 002, which Ansible's modules follow and ours do not.
    let up = |name: &str, hosts| {
        let lab = Lab::up_with_uutils(name, hosts);
        for i in 1..=hosts {
            lab.sh(i, "sed -i /pam_umask/d /etc/pam.d/common-session*");
        }
        lab
    };
    agree_on(up, &folders);
}
