//! kube-proxy's mode and configuration.

use serde_json::{Value, json};

use super::draft::Form::{Flag, Gates, List, Number, Same};
use super::draft::{Draft, Row};
use super::variables::items;
use crate::ansible::template::text_of;

const CONFIG: &str = "network.proxy.config";
const MODE: &str = "kube_proxy_mode";
const STRICT: &str = "kube_proxy_strict_arp";

#[rustfmt::skip]
const FIELDS: &[Row] = &[
    ("kube_proxy_metrics_bind_address", "metricsBindAddress", Same),
    ("kube_proxy_healthz_bind_address", "healthzBindAddress", Same),
    ("kube_proxy_client_burst", "clientConnection.burst", Number),
    ("kube_proxy_client_qps", "clientConnection.qps", Number),
    ("kube_proxy_config_sync_period", "configSyncPeriod", Same),
    ("kube_proxy_conntrack_max_per_core", "conntrack.maxPerCore", Number),
    ("kube_proxy_conntrack_min", "conntrack.min", Number),
    ("kube_proxy_conntrack_tcp_close_wait_timeout", "conntrack.tcpCloseWaitTimeout", Same),
    ("kube_proxy_conntrack_tcp_established_timeout", "conntrack.tcpEstablishedTimeout", Same),
    ("kube_proxy_enable_profiling", "enableProfiling", Flag),
    ("kube_proxy_oom_score_adj", "oomScoreAdj", Number),
    ("kube_proxy_feature_gates", "featureGates", Gates),
];

const PERIODS: &[Row] = &[
    ("kube_proxy_sync_period", "syncPeriod", Same),
    ("kube_proxy_min_sync_period", "minSyncPeriod", Same),
];

const MASQUERADING: &[Row] = &[
    ("kube_proxy_masquerade_all", "masqueradeAll", Flag),
    ("kube_proxy_masquerade_bit", "masqueradeBit", Number),
];

const IPVS: &[Row] = &[
    ("kube_proxy_scheduler", "scheduler", Same),
    ("kube_proxy_exclude_cidrs", "excludeCIDRs", List),
    ("kube_proxy_tcp_timeout", "tcpTimeout", Same),
    ("kube_proxy_tcp_fin_timeout", "tcpFinTimeout", Same),
    ("kube_proxy_udp_timeout", "udpTimeout", Same),
];

pub(super) fn translate(draft: &mut Draft, is_replaced: bool) {
    let removed = draft.is_on("kube_proxy_remove");
    if removed {
        draft.set_public(&["kube_proxy_remove"], "network.proxy.mode", json!("none"));
    }
    if removed || is_replaced {
        let rows = [FIELDS, PERIODS, MASQUERADING, IPVS].concat();
        for name in rows.iter().map(|row| row.0).chain([MODE, STRICT]) {
            draft.unneeded(name, "the cluster has no kube-proxy");
        }
        return;
    }
    let mode = draft.text(MODE);
    draft.set_public(&[MODE], "network.proxy.mode", json!(mode));
    draft.carry(CONFIG, FIELDS);
    draft.carry(&format!("{CONFIG}.{mode}"), PERIODS);
    if mode == "ipvs" {
        draft.carry("network.proxy", &[(STRICT, "strict_arp", Flag)]);
        draft.carry(&format!("{CONFIG}.ipvs"), IPVS);
        // IPVS takes these from the section of iptables.
        draft.carry(&format!("{CONFIG}.iptables"), MASQUERADING);
    } else {
        draft.carry(&format!("{CONFIG}.{mode}"), MASQUERADING);
        for name in IPVS.iter().map(|row| row.0).chain([STRICT]) {
            draft.unneeded(name, "it has no effect outside the mode `ipvs`");
        }
    }
    node_port_addresses(draft);
}

fn node_port_addresses(draft: &mut Draft) {
    const LIST: &str = "kube_proxy_nodeport_addresses";
    const OLDER: &str = "kube_proxy_nodeport_addresses_cidr";
    let Some(value) = draft.changed(LIST).or_else(|| draft.changed(OLDER)) else {
        return;
    };
    // The sample's template gives a list as text, with no quotes.
    let bare = |item: &Value| Value::from(text_of(item).trim_matches(['[', ']', '\'', ' ']));
    let key = format!("{CONFIG}.nodePortAddresses");
    draft.set(
        &[LIST, OLDER],
        &key,
        items(&value).iter().map(bare).collect(),
    );
}
