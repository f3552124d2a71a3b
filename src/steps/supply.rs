//! The binaries and images that a host lacks.

use tokio::sync::SemaphorePermit;

use super::context::{HostContext, until_stopped};
use super::run::Run;
use super::variables;
use crate::artifacts::release::rules::ENFORCER;
use crate::artifacts::release::{File, Image, RUNTIMES, Release};
use crate::artifacts::upstream::{self, Remote};
use crate::artifacts::{self, Bundle};
use crate::base::event::{Change, Failure};
use crate::base::graph::Step;
use crate::base::problem::Problems;
use crate::config::{Delivery, layout};
use crate::host::clean;
use crate::host::system::proxy;

/// Where the roles put files under names that the user may have used too.
fn common_paths(ctx: &HostContext) -> Result<Vec<String>, Failure> {
    let (release, member) = (ctx.run.project.release()?, &ctx.member.record);
    let (mut paths, runtime) = (Vec::new(), ctx.runtime());
    for file in variables::files(release, &ctx.member)? {
        let is_of =
            |name: &str| (release.component(name)).is_some_and(|part| part.files.contains(file));
        let folder = match () {
            () if is_of("cni-plugins") => "/opt/cni/bin",
            () if !is_of("crictl") && RUNTIMES.into_iter().any(is_of) => runtime.links(),
            () => "/usr/local/bin",
        };
        paths.push(format!("{folder}/{}", file.name));
    }
    let has_crictl = release.component("crictl").is_some();
    let settings = [
        (member.is_node(), runtime.settings()),
        (member.is_node() && has_crictl, layout::CRICTL_SETTINGS),
        (member.is_node(), "/etc/systemd/system/kubelet.service"),
        (member.etcd.is_some(), "/etc/etcd/etcd.conf"),
        (member.etcd.is_some(), "/etc/systemd/system/etcd.service"),
    ];
    paths.extend(super::those(settings).map(str::to_owned));
    Ok(paths)
}

pub(crate) async fn files(ctx: HostContext) -> Result<(), Failure> {
    send_files(&ctx, &variables::files(ctx.release()?, &ctx.member)?).await
}

pub(crate) async fn send_files(ctx: &HostContext, files: &[&File]) -> Result<(), Failure> {
    let host = &ctx.member.host;
    let missing = artifacts::missing_files(host, files).await?;
    if !missing.is_empty() {
        clean::keep_displaced(host, &ctx.step, ctx.mode(), common_paths(ctx)?).await?;
    }
    let changes = missing
        .iter()
        .map(|file| Change::of_file(format!("copy {}", file.staged_path()), true))
        .collect();
    ctx.change("copy binaries", changes, deliver_files(ctx, &missing))
        .await
}

pub(crate) async fn images(ctx: HostContext) -> Result<(), Failure> {
    let release = ctx.release()?;
    let images = variables::images(ctx.cluster(), release, &ctx.member)?;
    // A repair must not fail for a mirror that lacks the enforcer's image.
    let is_repair = ctx.member.survey.joined() && !ctx.run.follows_file();
    let is_enforcer = |image: &Image| release.image(ENFORCER, image.arch) == Some(image);
    let (optional, needed): (Vec<&Image>, Vec<&Image>) =
        (images.into_iter()).partition(|image| is_repair && is_enforcer(image));
    send_images(&ctx, &needed).await?;
    if !optional.is_empty()
        && ctx.run.may_start_enforcer()
        && let Err(failure) = send_images(&ctx, &optional).await
    {
        ctx.step
            .warn(format!("the enforcer's image is missing: {failure}"));
    }
    Ok(())
}

pub(crate) async fn send_images(ctx: &HostContext, images: &[&Image]) -> Result<(), Failure> {
    let host = &ctx.member.host;
    let missing = artifacts::missing_images(host, images).await?;
    let changes = missing
        .iter()
        .map(|image| Change::new(format!("load {}", image.name)))
        .collect();
    ctx.change("load images", changes, deliver_images(ctx, &missing))
        .await
}

/// Before any change: a damaged bundle or a failing download must not be found halfway through.
pub(crate) async fn make_ready(
    run: &Run,
    step: &Step,
    files: &[&File],
    images: &[&Image],
) -> Result<(), Failure> {
    let project = &run.project;
    if let Some(bundle) = project.bundle() {
        return bundle.verify(files, images).await.map_err(damaged);
    }
    if run.is_plan() || project.cluster.artifacts.delivery != Delivery::Push {
        return Ok(());
    }
    let (store, downloads) = (&project.upstream.store, project.downloads());
    let progress = |text| step.progress(text);
    let fetching = futures::future::try_join(
        store.files(downloads, files, &progress),
        store.images(downloads, images, &progress),
    );
    until_stopped(step, Box::pin(fetching)).await.map(drop)
}

/// With `artifacts.delivery: pull`: the host as a downloader, once it has a permit.
async fn puller(ctx: &HostContext) -> Result<Option<(Remote<'_>, SemaphorePermit<'_>)>, Failure> {
    let (project, member) = (&ctx.run.project, &ctx.member);
    if project.cluster.artifacts.delivery == Delivery::Push {
        return Ok(None);
    }
    let permit = async {
        let permit = project.upstream.pullers.acquire().await;
        permit.map_err(|_| Failure::stopped("the run has ended"))
    };
    let permit = ctx.waiting("a free download slot", permit).await?;
    let environment =
        proxy::environment(&project.cluster, &ctx.state.membership, &member.record.name);
    let remote = Remote {
        host: &member.host,
        settings: project.downloads().settings(),
        environment: proxy::exports(&environment),
    };
    Ok(Some((remote, permit)))
}

async fn deliver_files(ctx: &HostContext, files: &[&File]) -> Result<(), Failure> {
    let (project, host, step) = (&ctx.run.project, &ctx.member.host, &ctx.step);
    if let Some(bundle) = project.bundle() {
        return artifacts::stage_files(bundle, host, step, files).await;
    }
    let progress = |text| step.progress(text);
    if let Some((remote, _permit)) = puller(ctx).await? {
        return Box::pin(upstream::pull_files(&remote, files, &progress)).await;
    }
    let fetching = (project.upstream.store).files(project.downloads(), files, &progress);
    artifacts::stage_binaries(host, step, &Box::pin(fetching).await?).await
}

async fn deliver_images(ctx: &HostContext, images: &[&Image]) -> Result<(), Failure> {
    let (project, host, step) = (&ctx.run.project, &ctx.member.host, &ctx.step);
    if let Some(bundle) = project.bundle() {
        return artifacts::load_images(bundle, host, step, images).await;
    }
    let (downloads, progress) = (project.downloads(), |text| step.progress(text));
    if let Some((remote, _permit)) = puller(ctx).await? {
        let registry = project.cluster.image_registry.as_deref();
        return Box::pin(upstream::pull_images(
            downloads, &remote, registry, images, &progress,
        ))
        .await;
    }
    Box::pin((project.upstream.store).load_images(downloads, host, step, images)).await
}

fn damaged(problems: Problems) -> Failure {
    Failure::new("the bundle is damaged; nothing was changed").with_output(problems.to_string())
}

/// What only later steps would open: helm, and the addons' downloads.
pub(crate) async fn verify_extras(bundle: &Bundle, release: &Release) -> Result<(), Failure> {
    let helm = release.components.get("helm").into_iter();
    let files = Vec::from_iter(helm.flat_map(|helm| &helm.files));
    bundle.verify(&files, &[]).await.map_err(damaged)?;
    bundle.verify_downloads().await.map_err(damaged)
}
