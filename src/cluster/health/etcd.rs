//! What an etcd member says on its metrics port.

use serde::Deserialize;

use super::http::{self, Reply, Scheme};
use super::{Alarm, Fault};
use crate::artifacts::release::rules::Minor;
use crate::cluster::etcd::state::NO_SPACE;
use crate::config::layout;
use crate::ssh;

async fn get(host: &ssh::Host, path: &str) -> Result<Reply, Fault> {
    http::get(host, Scheme::Http, layout::ETCD_METRICS_PORT, path).await
}

fn alarm_in(body: &str) -> Option<Alarm> {
    #[derive(Deserialize)]
    struct Answer {
        reason: String,
    }
    let Answer { reason } = serde_json::from_str(body).ok()?;
    Some(match reason.strip_prefix("ALARM ")? {
        NO_SPACE => Alarm::NoSpace,
        other => Alarm::Other(other.to_owned()),
    })
}

/// Whether the member on `host` has a quorum behind it. A full etcd has, and gives its alarm.
pub(crate) async fn etcd(host: &ssh::Host) -> Result<Option<Alarm>, Fault> {
    let mut reply = get(host, "/health").await?;
    let is_full = alarm_in(&reply.body) == Some(Alarm::NoSpace);
    if is_full {
        reply = get(host, "/health?exclude=NOSPACE").await?;
    }
    match alarm_in(&reply.body) {
        Some(alarm) => Err(Fault::Alarm(alarm)),
        None => reply.success().map(|_| is_full.then_some(Alarm::NoSpace)),
    }
}

/// As Prometheus text.
pub(crate) async fn etcd_metrics(host: &ssh::Host) -> Result<String, Fault> {
    get(host, "/metrics").await.and_then(Reply::success)
}

/// Whether the members have agreed on `line`, which they do once the last of them runs it.
pub(crate) async fn etcd_cluster_version(host: &ssh::Host, line: Minor) -> Result<(), String> {
    let metrics = etcd_metrics(host).await;
    let metrics = metrics.map_err(|fault| fault.to_string())?;
    let wanted = format!(r#"etcd_cluster_version{{cluster_version="{line}"}} 1"#);
    let agreed = metrics.lines().any(|metric| metric == wanted);
    agreed
        .then_some(())
        .ok_or_else(|| format!("its cluster version is not {line}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_alarm_is_told_from_a_lost_leader() {
        for (reason, alarm) in [
            ("ALARM NOSPACE", Some(Alarm::NoSpace)),
            ("ALARM CORRUPT", Some(Alarm::Other("CORRUPT".into()))),
            ("RAFT NO LEADER", None),
            ("", None),
        ] {
            let body = format!("{{\"health\":\"false\",\"reason\":\"{reason}\"}}\n");
            assert_eq!(alarm_in(&body), alarm);
        }
    }
}
