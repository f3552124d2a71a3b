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
    agree_on(Lab::up_with_uutils, &folders);
}
