//! etcd as a whole: its quorum, its alarms, and what its metrics say of its disk.

use futures::future::join_all;
use tokio::time::timeout;

use super::finding::{Check, Content, Finding, Notes};
use super::system::SLOW_DISK_HELP;
use super::{Context, HOST_LIMIT};
use crate::base::event::Failure;
use crate::cluster::health::{self, Fault};
use crate::steps::etcd_members::Members;

const SYNCS: &str = "etcd_disk_wal_fsync_duration_seconds_count";
const TIMELY_SYNCS: &str = r#"etcd_disk_wal_fsync_duration_seconds_bucket{le="0.512"}"#;
const SIZE: &str = "etcd_mvcc_db_total_size_in_bytes";
const QUOTA: &str = "etcd_server_quota_backend_bytes";
/// Fewer say nothing about the slowest hundredth.
const ENOUGH_SYNCS: f64 = 500.0;

fn of_metrics(metrics: &str) -> Vec<Finding> {
    let value = |name: &str| {
        let mut samples = metrics.lines().filter_map(|line| line.rsplit_once(' '));
        samples.find(|(key, _)| *key == name)?.1.parse::<f64>().ok()
    };
    let mut found = Vec::new();
    if let Some((all, timely)) = value(SYNCS).zip(value(TIMELY_SYNCS))
        && all >= ENOUGH_SYNCS
        && timely < all * 0.99
    {
        let slow = all - timely;
        let message =
            format!("etcd's disk is slow: {slow} of {all} syncs since its start took over 0.5 s");
        found.push(Finding::new(Check::Disk, message, SLOW_DISK_HELP).warning());
    }
    if let Some((size, quota)) = value(SIZE).zip(value(QUOTA))
        && quota > 0.0
        && size > quota * 0.8
    {
        let message = format!(
            "etcd's database fills {:.0}% of its quota",
            100.0 * size / quota
        );
        let help =
            "run `provision etcd defrag`, or raise `quota-backend-bytes` in `etcd.extra_args`";
        found.push(Finding::new(Check::Etcd, message, help).warning());
    }
    found
}

pub(super) async fn look(ctx: Context<'_>) -> Notes {
    let mut notes = Notes::default();
    let members = Members::find(ctx.project, ctx.hosts).ok();
    let Some(members) = members.filter(|members| members.reachable().next().is_some()) else {
        notes
            .unchecked
            .push("etcd: no member's host answers".to_owned());
        return notes;
    };
    let asks = members.reachable().map(|(name, host)| async move {
        let (health, metrics) = tokio::join!(health::etcd(host), health::etcd_metrics(host));
        (name, health, metrics)
    });
    let (mut serving, mut has_alarm) = (0, false);
    for (name, health, metrics) in join_all(asks).await {
        serving += usize::from(health.is_ok());
        if let Ok(Some(alarm)) | Err(Fault::Alarm(alarm)) = health {
            has_alarm = true;
            notes
                .findings
                .push(Finding::of(Check::Etcd, &Failure::from(alarm)));
        }
        match metrics {
            Ok(metrics) => {
                notes
                    .findings
                    .extend(of_metrics(&metrics).into_iter().map(|it| it.on(name)));
                if ctx.gathers {
                    let path = format!("hosts/{name}/etcd-metrics.txt");
                    notes.files.push((path, Content::Text(metrics)));
                }
            }
            Err(why) => notes
                .unchecked
                .push(format!("{name}: etcd's metrics: {why}")),
        }
    }
    if serving == 0 && !has_alarm {
        let help = "bring back a majority of its members; if their data is lost, run `provision etcd restore`";
        let message = "no etcd member that was reached has a quorum";
        notes
            .findings
            .push(Finding::new(Check::Etcd, message, help));
    } else if serving == members.hosts.len() {
        match timeout(HOST_LIMIT, members.whole()).await {
            Ok(Ok(_)) => {}
            Ok(Err(why)) => notes.findings.push(Finding::new(
                Check::Etcd,
                format!("etcd's members are not seen to be one cluster: {why}"),
                "see `provision etcd status`; `provision apply` finishes a member's joining",
            )),
            Err(_) => notes
                .unchecked
                .push("etcd's members: etcdctl hangs".to_owned()),
        }
    }
    notes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn metrics_show_a_slow_disk_and_a_quota_that_is_near() {
        let syncs = |all: u32, timely: u32| format!("{TIMELY_SYNCS} {timely}\n{SYNCS} {all}\n");
        let size = |size: &str| format!("{SIZE} {size}\n{QUOTA} 2.147483648e+09\n");
        for (metrics, words) in [
            (syncs(1000, 995), ""),
            (syncs(20, 10), ""),
            (syncs(1000, 900), "100 of 1000 syncs"),
            (size("2.048e+07"), ""),
            (size("1.932735283e+09"), "90% of its quota"),
            (String::new(), ""),
        ] {
            let found = of_metrics(&metrics);
            assert_eq!(found.len(), usize::from(!words.is_empty()), "{metrics}");
            assert!(
                found.iter().all(|it| it.message.contains(words)),
                "{found:?}"
            );
        }
    }
}
