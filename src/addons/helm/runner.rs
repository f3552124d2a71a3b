//! Runs helm on a control plane whose API server is ready.

use std::io::Cursor;

use tokio::io::{AsyncRead, AsyncReadExt};

use crate::addons::release_name::ReleaseName;
use crate::addons::{Context, ControlPlane};
use crate::base::event::{Failure, Mode};
use crate::base::shell::Script;
use crate::base::wait;
use crate::cluster::api::SERVER_NAME;
use crate::config::layout;
use crate::sh;
use crate::ssh::{Output, User};

const FUNCTIONS: &str = include_str!("run.sh");

pub(super) struct Runner<'a> {
    release: &'a ReleaseName,
    plane: ControlPlane<'a>,
    helm: Place,
}

enum Place {
    Staged(String),
    /// A plan leaves nothing on a host, so helm travels with each call.
    Carried(std::path::PathBuf, u64),
}

/// The name that the shell around helm has, by which a later run finds it.
fn title(release: &ReleaseName) -> String {
    format!("provision-helm:{}/{}", release.namespace, release.name)
}

impl<'a> Runner<'a> {
    pub(crate) async fn new(
        context: &Context<'a>,
        release: &'a ReleaseName,
    ) -> Result<Self, Failure> {
        let plane = wait::until(context.timeout, || healthy(context)).await;
        let plane = plane.map_err(|why| failure!("no control plane can run helm: {why}"))?;
        let supply = &context.helm;
        let helm = match supply.put_on(plane.host, plane.arch).await? {
            (binary, Some(_)) if supply.mode == Mode::Plan => {
                Place::Carried(supply.local(&binary).await?, binary.file.size)
            }
            (binary, _) => Place::Staged(binary.file.staged_path()),
        };
        Ok(Self {
            release,
            plane,
            helm,
        })
    }

    /// Runs helm `times` times with `arguments`, in a folder that holds `files`.
    pub(crate) async fn run(
        &self,
        arguments: &[String],
        files: &[(String, &[u8])],
        times: usize,
    ) -> Result<Output, Failure> {
        let mut inside = Script::code(FUNCTIONS);
        let mut content = Vec::new();
        for (name, bytes) in files {
            inside.push(sh!("receive {} {}", name, bytes.len() as u64));
            content.extend_from_slice(bytes);
        }
        let mut input: Box<dyn AsyncRead + Send + Unpin> = Box::new(Cursor::new(content));
        let binary = match &self.helm {
            Place::Staged(path) => path.as_str(),
            Place::Carried(path, size) => {
                let file = tokio::fs::File::open(path)
                    .await
                    .map_err(|error| failure!("cannot read {}: {error}", path.display()))?;
                inside.push(sh!("receive helm {}", *size));
                input = Box::new(input.chain(file));
                "./helm"
            }
        };
        let common = [
            format!("--namespace={}", self.release.namespace),
            format!("--kube-apiserver=https://127.0.0.1:{}", layout::API_PORT),
            format!("--kube-tls-server-name={SERVER_NAME}"),
        ];
        for _ in 0..times {
            inside.push(Script::code(r#"run "$@""#));
        }
        let script = sh!(
            "unshare --mount sh -c {} {} {} {}",
            inside.as_str(),
            title(self.release),
            binary,
            Script::words(arguments.iter().chain(&common))
        );
        let mut stdout = Vec::new();
        let output = (self
            .plane
            .host
            .stream(&User::Root, &script, input, &mut stdout))
        .await?;
        Ok(Output { stdout, ..output })
    }
}

async fn healthy<'a>(context: &Context<'a>) -> Result<ControlPlane<'a>, String> {
    let mut reason = "none answers".to_owned();
    // In order, so that helm is sent to one host and found there again.
    for plane in &context.control_planes {
        match context.api.ready_on(plane.name).await {
            Ok(()) => return Ok(*plane),
            Err(why) => reason = format!("{}: {why}", plane.name),
        }
    }
    Err(reason)
}

/// Helm outlives a run that is killed. Waits until none is at work on `release`.
pub(super) async fn wait_for_earlier(
    context: &Context<'_>,
    release: &ReleaseName,
) -> Result<(), Failure> {
    let search = [sh!(
        "printf '%s\\n' {} | grep -qsxzF -f - /proc/[0-9]*/cmdline",
        title(release)
    )];
    let search = &search;
    let is_idle = |plane: ControlPlane<'_>| {
        let (host, name) = (plane.host.clone(), plane.name.to_owned());
        async move {
            match host.probe(&User::Root, search).await {
                Ok(found) if found.iter().any(Output::success) => {
                    context.progress(format!("waiting for an earlier helm on {name}"));
                    Err(name)
                }
                _ => Ok(()),
            }
        }
    };
    let all = || {
        let planes = context.control_planes.iter().copied();
        futures::future::try_join_all(Vec::from_iter(planes.map(&is_idle)))
    };
    wait::until(context.timeout, all)
        .await
        .map(drop)
        .map_err(|host| {
            failure!("an earlier run's helm is still at work on {release}: {host}")
                .with_help("it ends within that run's timeout; run again then")
        })
}
