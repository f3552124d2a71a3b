//! The hosts' HTTP proxy, SELinux and clocks.

use super::draft::{Draft, Form};
use super::variables::items;
use crate::ansible::template::text_of;

pub(super) fn translate(draft: &mut Draft) {
    let urls = [
        ("http_proxy", "http", Form::Same),
        ("https_proxy", "https", Form::Same),
    ];
    draft.carry("proxy", &urls);
    let is_carried = draft.tree.get("proxy").is_some();
    for name in ["no_proxy", "additional_no_proxy"] {
        match draft.changed(name) {
            Some(entries) if is_carried => {
                let entries = text_of(&Form::Joined.apply(entries));
                let entries = entries.split(',').map(str::trim);
                let entries = entries.filter(|entry| !entry.is_empty());
                draft.set(&[name], "proxy.no_proxy", entries.collect());
            }
            Some(_) => draft.refuse(name, "once `proxy.http` is set, put it in `proxy.no_proxy`"),
            None => {}
        }
    }
    draft.unneeded("no_proxy_exclude_workers", "a new node restarts no runtime");
    if draft.changed("https_proxy_cert_file").is_some() {
        let note =
            "that is a path on the hosts: copy the file here, and name it in `proxy.ca_file`";
        draft.refuse("https_proxy_cert_file", note);
    }
    clocks(draft);
    const SELINUX: &str = "preinstall_selinux_state";
    if draft.is_set(SELINUX) {
        match draft.text(SELINUX).as_str() {
            "permissive" | "disabled" => {
                draft.set_public(&[SELINUX], "system.selinux", "permissive".into())
            }
            _ => draft.set_public(&[SELINUX], "system.selinux", "keep".into()),
        }
    }
}

fn clocks(draft: &mut Draft) {
    const MANAGE: &str = "ntp_manage_config";
    const SERVERS: &str = "ntp_servers";
    if !draft.is_on("ntp_enabled") {
        return;
    }
    draft.set_public(&["ntp_enabled"], "system.ntp", true.into());
    if !draft.is_on(MANAGE) {
        return draft.unneeded(SERVERS, "it has no effect while `ntp_manage_config` is off");
    }
    let Some(lines) = draft.changed(SERVERS) else {
        return draft.unneeded(MANAGE, "the time service keeps the system's own servers");
    };
    // Each is a server with its options.
    let lines = Vec::from_iter(items(&lines).iter().map(text_of));
    let servers = lines
        .iter()
        .filter_map(|line| line.split_whitespace().next());
    draft.set(&[MANAGE, SERVERS], "system.ntp_servers", servers.collect());
    draft.note(
        SERVERS,
        "they are added to the system's own, without their options",
    );
}
