//! helm, krew and completion on a control plane.

use std::collections::BTreeMap;

use serde_json::json;

use super::context::Site;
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

async fn send_helm(site: &Site) -> Result<File, Failure> {
    let (supply, arch) = (
        super::addons::pass::helm(site),
        variables::arch(&site.here)?,
    );
    let (program, change) = supply.put_on(&site.here.host, arch).await?;
    site.step.task("send helm", Outcome::of(change));
    Ok(program.file)
}

async fn send_krew(site: &Site, version: &str) -> Result<File, Failure> {
    let (host, arch) = (&site.here.host, variables::arch(&site.here)?);
    let (archive, member) = tools::krew_archive(version, arch);
    let downloads = site.run.project.downloads();
    let (file, local) = helm_binary::unpack(
        downloads,
        &archive,
        (&member, "kubectl-krew"),
        arch,
        &site.step,
    )
    .await?;
    let missing = artifacts::missing_files(host, &[&file]).await?;
    let changes = Vec::from_iter(
        missing
            .iter()
            .map(|_| Change::new(format!("send krew {version}"))),
    );
    let files = [(&file, local)];
    site.change(
        "send krew",
        changes,
        artifacts::stage_verified(host, &site.step, &files),
    )
    .await?;
    Ok(file.clone())
}

pub async fn converge(site: Site) -> Result<(), Failure> {
    let (cluster, host) = (site.cluster(), &site.here.host);
    let mut links = BTreeMap::new();
    if cluster.options::<tools::Helm>().is_some() {
        links.insert(HELM, send_helm(&site).await?.staged_path());
    }
    if let Some((_, krew)) = cluster.entry::<tools::Krew>() {
        links.insert(KREW, send_krew(&site, &krew.version).await?.staged_path());
    }
    let completion = cluster.options::<Completion>();
    let alias = completion.and_then(|own| own.alias.as_deref());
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
        clean::keep_displaced(host, &site.step, site.mode(), paths).await?;
        let tools = json!({"links": links, "krew": links.contains_key(KREW), "completed": completed, "alias": alias});
        site.run_role("tools", json!({"tools": tools})).await?;
    }
    if !site.here.survey.facts.has(layout::TOOLS_PROFILE) {
        return Ok(());
    }
    let mut off = Vec::from_iter(
        [HELM, KREW]
            .into_iter()
            .filter(|path| !links.contains_key(path)),
    );
    off.extend(completion.is_none().then_some(COMPLETION));
    off.extend((!is_wanted).then_some(layout::TOOLS_PROFILE));
    clean::withdraw(host, &site.step, site.mode(), &off).await
}
