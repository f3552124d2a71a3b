//! helm, krew and completion on a control plane.

use std::collections::BTreeMap;

use serde_json::json;

use super::addons::versions;
use super::context::HostContext;
use super::variables;
use crate::addons::catalogue::tools::{self, Completion};
use crate::addons::helm_binary;
use crate::artifacts;
use crate::artifacts::release::File;
use crate::base::event::{Change, Failure, Outcome};
use crate::config::layout;
use crate::host::clean;

const HELM: &str = "/usr/local/bin/helm";
const KREW: &str = "/usr/local/bin/kubectl-krew";
const COMPLETION: &str = "/usr/local/libexec/provision/completion";

async fn send_helm(ctx: &HostContext, version: &str) -> Result<File, Failure> {
    let (mut supply, arch) = (
        super::addons::pass::helm(ctx),
        variables::arch(&ctx.member)?,
    );
    supply.version = version.parse().unwrap_or(supply.version);
    let (binary, change) = supply.put_on(&ctx.member.host, arch).await?;
    ctx.step.task("send helm", Outcome::of(change));
    Ok(binary.file)
}

async fn send_krew(ctx: &HostContext, version: &str) -> Result<File, Failure> {
    let (host, arch) = (&ctx.member.host, variables::arch(&ctx.member)?);
    let (archive, member) = tools::krew_archive(version, arch);
    let downloads = ctx.run.project.downloads();
    let (file, local) = helm_binary::unpack(
        downloads,
        &archive,
        (&member, "kubectl-krew"),
        arch,
        &ctx.step,
    )
    .await?;
    let missing = artifacts::missing_files(host, &[&file]).await?;
    let changes = Vec::from_iter(
        missing
            .iter()
            .map(|_| Change::new(format!("send krew {version}"))),
    );
    let files = [(&file, local)];
    let sending = artifacts::stage_verified(host, &ctx.step, &files);
    ctx.change("send krew", changes, sending).await?;
    Ok(file.clone())
}

pub(crate) async fn converge(ctx: HostContext) -> Result<(), Failure> {
    let (cluster, host) = (ctx.cluster(), &ctx.member.host);
    let mut links = BTreeMap::new();
    if let Some((_, helm)) = cluster.entry::<tools::Helm>() {
        let Some(version) = versions::of(&ctx, helm).await? else {
            return Ok(());
        };
        links.insert(HELM, send_helm(&ctx, &version).await?.staged_path());
    }
    if let Some((_, krew)) = cluster.entry::<tools::Krew>() {
        let Some(version) = versions::of(&ctx, krew).await? else {
            return Ok(());
        };
        links.insert(KREW, send_krew(&ctx, &version).await?.staged_path());
    }
    let completion = cluster.options::<Completion>();
    let alias = completion.and_then(|options| options.alias.as_deref());
    let completed = [Some("kubectl"), alias, links.get(HELM).map(|_| "helm")];
    let completed = Vec::from_iter(
        completed
            .into_iter()
            .flatten()
            .filter(|_| completion.is_some()),
    );
    let is_wanted = completion.is_some() || !links.is_empty();
    if is_wanted {
        let paths = links.keys().map(|path| (*path).to_owned()).collect();
        clean::keep_displaced(host, &ctx.step, ctx.mode(), paths).await?;
        let tools = json!({"links": links, "krew": links.contains_key(KREW), "completed": completed, "alias": alias});
        ctx.run_role("tools", json!({"tools": tools})).await?;
    }
    if !ctx.member.survey.facts.has(layout::TOOLS_PROFILE) {
        return Ok(());
    }
    let mut off = Vec::from_iter(
        [HELM, KREW]
            .into_iter()
            .filter(|path| !links.contains_key(path)),
    );
    off.extend(completion.is_none().then_some(COMPLETION));
    off.extend((!is_wanted).then_some(layout::TOOLS_PROFILE));
    clean::withdraw(host, &ctx.step, ctx.mode(), &off).await
}
