//! The timer for scheduled backups, with the tools and settings of its job.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::context::HostContext;
use super::{supply, variables};
use crate::artifacts::release::Release;
use crate::base::event::Failure;
use crate::base::shell::Script;
use crate::cluster::pki::encryption::{KEY_FILE, Phase};
use crate::config::{Cluster, layout};
use crate::host::member_lists;
use crate::host::system::proxy;
use crate::sh;

/// Fails if the job could not be installed as the file describes it.
pub(crate) fn check(cluster: &Cluster, release: &Release) -> Result<(), Failure> {
    let backup = &cluster.etcd.backup;
    if let Some(tool) = backup
        .tools()
        .find(|tool| release.component(tool).is_none())
    {
        return Err(failure!(
            "scheduled backups need {tool}, which release {} lacks",
            release.version
        )
        .at(&cluster.location("etcd.backup"))
        .with_help("make the bundle again for this file, with `provision bundle create`"));
    }
    match backup
        .s3
        .as_ref()
        .filter(|_| backup.enabled)
        .map(|bucket| &bucket.credentials)
    {
        Some(Err(why)) => Err(failure!("the credentials for S3 are missing: {why}")
            .at(&cluster.location("etcd.backup.s3"))
            .with_help("provide them before `plan` or `apply`")),
        _ => Ok(()),
    }
}

/// The shell variables of an encrypted backup.
fn settings(ctx: &HostContext) -> Result<Script, Failure> {
    let (cluster, state) = (ctx.cluster(), &ctx.state);
    // Also those that a rotation or the encryption of Secrets may add before the next apply.
    let mut files = BTreeSet::from_iter(state.trust.files(true)?.into_iter().map(|file| file.path));
    files.extend([layout::MEMBERSHIP, layout::ROTATION].map(str::to_owned));
    files.extend(Phase::ALL.map(Phase::path));
    files.insert(layout::pki(KEY_FILE));
    let about = json!({"cluster": cluster.name, "cluster_id": state.membership.cluster_id});
    let about = about.to_string();
    let mut lines = vec![sh!(
        "cluster={} recipients={} files={} about={} provision={}",
        state.membership.cluster_id,
        cluster.etcd.backup.recipients.join("\n"),
        Vec::from_iter(files).join(" "),
        about.trim_matches(['{', '}']),
        env!("CARGO_PKG_VERSION"),
    )];
    if ctx.member.record.etcd.is_none() {
        lines.push(member_lists::backup_endpoints(&state.membership));
    }
    if let Some(bucket) = &cluster.etcd.backup.s3 {
        lines.extend([
            sh!("bucket={}", bucket.url(&bucket.prefix)),
            sh!(
                "export S3_ENDPOINT_URL={} AWS_REGION={}",
                &bucket.endpoint,
                &bucket.region
            ),
            proxy::exports(&proxy::settled(cluster)),
        ]);
    }
    Ok(lines.into_iter().collect())
}

pub(crate) async fn schedule(ctx: HostContext) -> Result<(), Failure> {
    let (cluster, release) = (ctx.cluster(), ctx.release()?);
    let backup = &cluster.etcd.backup;
    let is_on = backup.runs_on(&ctx.member.machine);
    let is_encrypted = is_on && !backup.recipients.is_empty();
    // `apply` has refused this already. No other command is held up by it.
    if let Err(why) = check(cluster, release) {
        ctx.step
            .warn(format!("scheduled backups stay as they are: {why}"));
        return Ok(());
    }
    let (arch, mut tools) = (variables::arch(&ctx.member)?, Vec::new());
    if is_encrypted {
        tools.extend(backup.tools().flat_map(|tool| release.files(tool, arch)));
        let lacks_etcd = ctx.member.record.etcd.is_none();
        tools.extend(
            (release.files("etcd", arch)).filter(|file| lacks_etcd && file.name == "etcdctl"),
        );
        supply::send_files(&ctx, &tools).await?;
    }
    let links = tools.iter().map(|file| (&file.name, file.staged_path()));
    let bucket = backup.s3.as_ref().filter(|_| is_encrypted);
    let keys = bucket.and_then(|bucket| bucket.credentials.as_ref().ok());
    let credentials = keys.map(|(id, secret)| {
        sh!(
            "export AWS_ACCESS_KEY_ID={} AWS_SECRET_ACCESS_KEY={}",
            id.expose(),
            secret.expose()
        )
    });
    let settings = is_encrypted.then(|| settings(&ctx)).transpose()?;
    let variables = json!({"backup": {
        "enabled": is_on,
        "schedule": backup.schedule,
        "keep": backup.keep,
        "folder": backup.folder,
        "tools": BTreeMap::from_iter(links),
        "files": {
            "backup.conf": settings.as_ref().map(Script::as_str),
            "backup-credentials": credentials.as_ref().map(Script::as_str),
            "backup-ca.crt": bucket.and_then(|bucket| bucket.ca.as_ref()),
        },
    }});
    ctx.run_role("etcd_backup", variables).await
}
