//! Each module beside Ansible's: the playbooks also write their return values to a file.

use crate::twins::agree;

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
