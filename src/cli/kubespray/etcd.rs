//! etcd's flags and data folder.

use serde_json::json;

use super::draft::Form::{Joined, Number, Same};
use super::draft::{Draft, Row};
use super::variables::entries;

const FLAGS: &str = "etcd.extra_args";
const URLS: &str = "etcd_listen_metrics_urls";
const PORT: &str = "etcd_metrics_port";
const EXTRA: &str = "etcd_extra_vars";

#[rustfmt::skip]
const ROWS: &[Row] = &[
    ("etcd_data_dir", "data_dir", Same),
    ("etcd_quota_backend_bytes", "extra_args.quota-backend-bytes", Number),
    ("etcd_max_request_bytes", "extra_args.max-request-bytes", Number),
    ("etcd_snapshot_count", "extra_args.snapshot-count", Number),
    ("etcd_compaction_retention", "extra_args.auto-compaction-retention", Same),
    ("etcd_max_wals", "extra_args.max-wals", Number),
    ("etcd_log_level", "extra_args.log-level", Same),
    ("etcd_metrics", "extra_args.metrics", Same),
    ("etcd_tls_cipher_suites", "extra_args.cipher-suites", Joined),
    (URLS, "extra_args.listen-metrics-urls", Same),
];

const TIMES: &[Row] = &[
    ("etcd_heartbeat_interval", "heartbeat-interval", Number),
    ("etcd_election_timeout", "election-timeout", Number),
];

/// From the variables of the etcd hosts, which need not be control planes.
pub(super) fn translate(draft: &mut Draft) {
    let variables = draft.variables;
    let members = variables.inventory.group("etcd");
    let first = members.first().copied().unwrap_or(draft.host);
    let mut local = Draft::new(variables, first);
    let is_even = |local: &mut Draft, name: &str| {
        let value = variables.value(first, name);
        let is_even = (members.iter()).all(|host| variables.value(host, name) == value);
        if !is_even && local.is_set(name) {
            let note = "it differs between the etcd hosts, and `etcd` has one value for all: \
                        set that yourself, with 0.0.0.0 for each host's own address";
            local.refuse(name, note);
        }
        is_even
    };
    for row in ROWS {
        if is_even(&mut local, row.0) {
            local.carry("etcd", &[*row]);
        }
    }
    // Both or neither: etcd refuses an election timeout below five heartbeats.
    let has_time = TIMES.iter().any(|row| local.is_set(row.0));
    if has_time && TIMES.iter().all(|row| is_even(&mut local, row.0)) {
        local.keep(FLAGS, TIMES);
    }
    if local.is_set(URLS) {
        local.unneeded(PORT, "`etcd_listen_metrics_urls` takes its place");
    } else if is_even(&mut local, PORT) && local.written(PORT).is_some() {
        let url = format!("http://0.0.0.0:{}", local.text(PORT));
        local.set(&[PORT], &format!("{FLAGS}.listen-metrics-urls"), json!(url));
        local.note(PORT, "metrics are served on every address of the host");
    }
    if is_even(&mut local, EXTRA) {
        for (name, value) in entries(&local.changed(EXTRA).unwrap_or_default()) {
            match name.strip_prefix("ETCD_") {
                Some(flag) => {
                    let flag = flag.to_lowercase().replace('_', "-");
                    local.set(&[EXTRA], &format!("{FLAGS}.{flag}"), value.clone());
                }
                None => local.refuse(EXTRA, "a name that is none of etcd's flags is left out"),
            }
        }
    }
    draft.absorb(local);
}
