//! What a replaced file keeps: its ACL and its extended attributes.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use provision::base::event::Mode;
use rustix::fs::{XattrFlags, getxattr, setxattr};
use serde_json::json;

use crate::role_bench::Bench;
use crate::role_run::{Site, step};

const ACL: &str = "system.posix_acl_access";
const NOTE: &str = "user.note";

/// `user::rw- user:4321:rw- group::r-- mask::MASK other::---`, in the kernel's form.
fn acl(mask: u16) -> Vec<u8> {
    let mut bytes = 2_u32.to_le_bytes().to_vec();
    for (tag, rights) in [(1_u16, 6), (2, 6), (4, 4), (16, mask), (32, 0)] {
        let id = if tag == 2 { 4321 } else { u32::MAX };
        bytes.extend([tag, rights].into_iter().flat_map(u16::to_le_bytes));
        bytes.extend(id.to_le_bytes());
    }
    bytes
}

fn set(site: &Site, file: &str, name: &str, value: &[u8]) {
    setxattr(site.path(file), name, value, XattrFlags::empty()).unwrap();
}

fn get(site: &Site, file: &str, name: &str) -> Option<Vec<u8>> {
    let mut value = [0; 256];
    let length = getxattr(site.path(file), name, &mut value).ok()?;
    Some(value[..length].to_vec())
}

fn make(site: &Site, file: &str) {
    fs::create_dir_all(site.path(file).parent().unwrap()).unwrap();
    fs::write(site.path(file), "old\n").unwrap();
    set(site, file, ACL, &acl(6));
    set(site, file, NOTE, b"kept");
}

#[track_caller]
fn has_kept(site: &Site, file: &str, mask: u16) {
    assert_eq!(get(site, file, ACL), Some(acl(mask)), "{file}");
    assert_eq!(get(site, file, NOTE), Some(b"kept".into()), "{file}");
}

#[tokio::test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
async fn every_module_that_writes_keeps_them() {
    let tasks = r#"
- copy: {dest: "{{ d }}/f/text", content: new}
- copy: {dest: "{{ d }}/f/accent", content: é}
- copy: {dest: "{{ d }}/f/large", content: "{{ 'x' * 300000 }}"}
- copy: {dest: "{{ d }}/f/remote", src: "{{ d }}/source/tree", remote_src: true}
- copy: {dest: "{{ d }}/f", src: "{{ d }}/source/", remote_src: true}
- copy: {dest: "{{ d }}/f", src: folder/}
- template: {dest: "{{ d }}/f/template", src: t.j2}
- lineinfile: {path: "{{ d }}/f/line", line: new}
- blockinfile: {path: "{{ d }}/f/block", block: new}
- replace: {path: "{{ d }}/f/replace", regexp: old, replace: new}
- ini_file: {path: "{{ d }}/f/ini", section: a, option: b, value: c}
- cron: {cron_file: "{{ d }}/f/cron", name: a, job: b, user: c}
- pam_limits: {dest: "{{ d }}/f/limits", domain: a, limit_type: soft, limit_item: nofile, value: 1}
- get_url: {url: "file://{{ d }}/source/tree", dest: "{{ d }}/f/url", force: true}
- fetch: {src: "{{ d }}/source/tree", dest: "{{ d }}/f/fetched", flat: true}
"#;
    let bench = Bench::of(&[
        ("r/tasks/main.yml", tasks),
        ("r/templates/t.j2", "new"),
        ("r/files/folder/own", "new"),
    ]);
    let site = Site::new();
    let names =
        "accent block cron fetched ini large limits line own remote replace template text tree url";
    let names = Vec::from_iter(names.split(' '));
    for name in &names {
        make(&site, &format!("f/{name}"));
    }
    fs::create_dir(site.path("source")).unwrap();
    fs::write(site.path("source/tree"), "new").unwrap();
    fs::set_permissions(site.path("source/tree"), PermissionsExt::from_mode(0o660)).unwrap();
    let vars = json!({"playbook_dir": site.path("")});
    site.apply(&bench, vars).await.end.unwrap();
    assert_eq!(site.list("f"), names);
    for file in names.iter().map(|name| format!("f/{name}")) {
        assert!(
            !["", "old\n"].contains(&site.read(&file).as_str()),
            "{file}"
        );
        has_kept(&site, &file, 6);
    }
}

#[tokio::test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
async fn a_mode_sets_the_mask_and_a_backup_has_what_the_file_had() {
    let tasks = r#"
- copy: {dest: "{{ d }}/f/a", content: new, mode: "0640", backup: true}
- openssh_keypair: {path: "{{ d }}/f/key", type: ed25519, regenerate: full_idempotence}
"#;
    let (site, bench) = (Site::new(), Bench::new(tasks, ""));
    make(&site, "f/a");
    make(&site, "f/key");
    site.apply(&bench, json!({})).await.end.unwrap();
    let [_, backup, _, _] = &site.list("f")[..] else {
        panic!("{:?}", site.list("f"));
    };
    has_kept(&site, "f/a", 4);
    has_kept(&site, &format!("f/{backup}"), 6);
    has_kept(&site, "f/key", 0);
    assert_eq!(site.read(&format!("f/{backup}")), "old\n");
    assert_eq!(site.apply(&bench, json!({})).await.changes(), [""; 0]);
}

#[tokio::test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
async fn a_replaced_file_gains_nothing_from_its_folders_default_acl() {
    let tasks = r#"
- copy: {dest: "{{ d }}/f/a", content: new, backup: true}
- copy: {dest: "{{ d }}/f/b", content: é, mode: "0660"}
"#;
    let site = Site::new();
    fs::create_dir(site.path("f")).unwrap();
    for file in ["f/a", "f/b"] {
        fs::write(site.path(file), "old").unwrap();
    }
    set(&site, "f", "system.posix_acl_default", &acl(6));
    let report = site.apply(&Bench::new(tasks, ""), json!({})).await;
    assert_eq!((report.changes().len(), site.list("f").len()), (2, 3));
    for name in site.list("f") {
        assert_eq!(get(&site, &format!("f/{name}"), ACL), None, "{name}");
    }
}

#[tokio::test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
async fn a_file_that_is_put_back_has_them_again() {
    let tasks = r#"
- copy: {dest: "{{ d }}/changed", content: new, mode: "0600"}
- file: {path: "{{ d }}/removed", state: absent}
"#;
    let (site, bench, step) = (Site::new(), Bench::new(tasks, ""), step());
    make(&site, "changed");
    make(&site, "removed");
    let report = site.run_with(&bench, Mode::Apply, json!({}), true).await;
    assert_eq!(report.changes().len(), 2);
    assert_eq!(bench.role.restore(&site.bare_run(&step)).await, Ok(true));
    for file in ["changed", "removed"] {
        assert_eq!(site.read(file), "old\n");
        has_kept(&site, file, 6);
    }
}

#[tokio::test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
async fn a_file_that_an_earlier_version_kept_is_put_back() {
    let (site, bench, step) = (Site::new(), Bench::new("- ping:", ""), step());
    let entry = provision::base::hash::sha256(site.path("a").to_str().unwrap().as_bytes());
    let entry = site.path(&format!("state/previous/r/files/v1-{}", &entry[..24]));
    fs::create_dir_all(&entry).unwrap();
    let owner = std::os::unix::fs::MetadataExt::uid(&entry.metadata().unwrap());
    for (name, text) in [
        ("path", format!("{}\0", site.path("a").display())),
        ("content", "old".to_owned()),
        ("attributes", format!("00640 +{owner}\n")),
    ] {
        fs::write(entry.join(name), text).unwrap();
    }
    assert_eq!(bench.role.restore(&site.bare_run(&step)).await, Ok(true));
    assert_eq!((site.read("a").as_str(), site.mode("a")), ("old", 0o640));
}
