//! Starting and removing the pods of one node's check.

use std::time::Duration;

use http::Method;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep};

use super::stuck::{self, why_stuck};
use super::traffic::Fault;
use crate::base::event::Failure;
use crate::base::{hash, wait};
use crate::cluster::api::{self, Api, text};
use crate::cluster::network::probe::{self, Start};
use crate::cluster::objects::Meta;
use crate::cluster::rollout::PODS;
use crate::steps::context::HostContext;

const JOBS: &str = "/apis/batch/v1/namespaces/kube-system/jobs";
/// How long the objects outlive a killed run.
const LEASE: Duration = Duration::from_secs(60);
const RENEWAL: Duration = Duration::from_secs(10);
const TEARDOWN_LIMIT: Duration = Duration::from_secs(10);

pub(crate) struct Pods<'a> {
    ctx: &'a HostContext,
    image: &'a str,
    /// The same in every run, so that each finds what a killed one left.
    label: String,
    name: String,
    owner: OnceCell<Value>,
}

/// Tries again only while a webhook that has pods gives no answer: they may be on their way back.
async fn create(ctx: &HostContext, collection: &str, object: &Value) -> Result<Value, Fault> {
    let (api, path) = (
        &ctx.state.api,
        format!("{collection}/{}", text(object, "/metadata/name")),
    );
    let began = Instant::now();
    let error = loop {
        let error = match api.apply(&path, object, false).await {
            Ok(created) => return Ok(created),
            Err(error) => error,
        };
        let message = error.to_string();
        let is_hopeless =
            began.elapsed() >= api::webhook::GRACE && api.is_of_dead_webhook(&message).await;
        if api::webhook::silent(&message).is_none() {
            break error;
        } else if is_hopeless || began.elapsed() >= ctx.timeout() {
            break match error {
                api::Error::Refused { code, message } => {
                    api::Error::failing(code, message, is_hopeless)
                }
                other => other,
            };
        }
        sleep(wait::LONGEST_PAUSE).await;
    };
    let kind = text(object, "/kind");
    let failure = error.explains(&format!("the check's {kind} cannot be created"));
    Err(match error {
        // That says nothing of the node, or of other pods.
        api::Error::Refused { code: ..500, .. } => Fault::Unknown(format!(
            "{failure}; let objects in kube-system with the label {} pass",
            probe::LABEL
        )),
        _ => failure.into(),
    })
}

impl<'a> Pods<'a> {
    pub(crate) fn new(ctx: &'a HostContext, image: &'a str) -> Result<Self, Failure> {
        Ok(Self {
            ctx,
            image,
            // A node's name may be too long for a label.
            label: hash::revision(&ctx.member.record.name),
            name: format!("provision-verify-{}", hash::random_name(10)?),
            owner: OnceCell::new(),
        })
    }

    fn api(&self) -> &Api {
        &self.ctx.state.api
    }

    fn ours(&self, collection: &str) -> String {
        let (key, value) = (api::escape(probe::LABEL), &self.label);
        format!("{collection}?labelSelector={key}%3D{value}")
    }

    /// Moves the owner's deadline on for as long as `work` lasts.
    pub(crate) async fn hold<T>(&self, work: impl Future<Output = T>) -> T {
        let (began, path) = (Instant::now(), format!("{JOBS}/{}", self.name));
        let renewing = async {
            loop {
                sleep(RENEWAL).await;
                let seconds = (began.elapsed() + LEASE).as_secs();
                let patch = json!({"spec": {"activeDeadlineSeconds": seconds}});
                // The next one makes up for it.
                let _ = self.api().merge(&path, &patch).await;
            }
        };
        tokio::select! {
            done = work => done,
            never = renewing => never,
        }
    }

    /// Gives the pod once it runs on `node`.
    pub(crate) async fn start(&self, node: &str, corefile: &str) -> Result<Pod, Fault> {
        let (ctx, api) = (self.ctx, self.api());
        let owning = || async {
            self.remove(false).await?;
            let owner = probe::owner(&self.name, &self.label, self.image, LEASE.as_secs());
            create(ctx, JOBS, &owner).await
        };
        let owner = self.owner.get_or_try_init(owning).await?;
        let name = format!("provision-verify-{}", hash::random_name(10)?);
        create(ctx, PODS, &probe::pod(&name, owner, node, corefile)).await?;

        let (path, began) = (format!("{PODS}/{name}"), Instant::now());
        let is_decided = |pod: &Pod| match Start::of(pod) {
            Start::Running | Start::NoRoom(_) | Start::Ended(_) => Ok(()),
            Start::Unseen => Err("its kubelet has not taken it up".to_owned()),
            Start::Creating => Err("it is still being created".to_owned()),
            Start::Failing(why) => Err(why),
        };
        let hopeless = async {
            loop {
                sleep(stuck::PAUSE).await;
                if let Ok(Some(pod)) = api.get_as::<Pod>(&path).await
                    && let Some(failure) = why_stuck(ctx, &pod, began.elapsed()).await
                {
                    return failure;
                }
            }
        };
        let watched = tokio::select! {
            watched = api.watch_as(&path, ctx.timeout(), is_decided) => watched,
            failure = Box::pin(hopeless) => return Err(failure.into()),
        };
        let why = match watched.map(|pod| (Start::of(&pod), pod)) {
            Ok((Start::NoRoom(why), _)) => {
                return Err(Fault::Unknown(format!("{node} is full: {why}")));
            }
            Ok((Start::Ended(why), _)) | Err(why) => why,
            Ok((_, pod)) => return Ok(pod),
        };
        let last = api
            .get_as::<Pod>(&path)
            .await
            .ok()
            .flatten()
            .unwrap_or_default();
        let failure = stuck::no_start(ctx, node, &why);
        Err(failure
            .with_output(stuck::warnings(api, &last).await)
            .into())
    }

    /// The end of a pod's log, if its kubelet gives it.
    pub(crate) async fn log(&self, pod: &Pod) -> String {
        let path = format!("{PODS}/{}/log?tailLines=20", pod.name());
        let log = self.api().get_once(&path).await.unwrap_or_default();
        let errors = Vec::from_iter(log.lines().filter(|line| line.contains("[ERROR]")));
        let last = errors.get(errors.len().saturating_sub(3)..);
        last.unwrap_or_default().join("\n")
    }

    /// Also removes what an earlier run left. With `waits`, gives the kubelet time to clear up.
    pub(crate) async fn remove(&self, waits: bool) -> Result<(), Failure> {
        let (api, pods) = (self.api(), self.ours(PODS));
        let jobs = self.ours(JOBS) + "&propagationPolicy=Background";
        if waits {
            api.send(Method::DELETE, &pods, None).await?;
            let are_stopped = || async {
                let left = api
                    .list_as::<Pod>(&pods)
                    .await
                    .map_err(|error| error.to_string())?;
                let runs = |pod: &Pod| Start::of(pod) == Start::Running;
                (!left.iter().any(runs)).then_some(()).ok_or(String::new())
            };
            // A kubelet also stops a pod whose object has gone.
            let _ = wait::until(TEARDOWN_LIMIT, are_stopped).await;
        }
        let at_once = pods + "&gracePeriodSeconds=0";
        let delete = |path| api.send(Method::DELETE, path, None);
        futures::try_join!(delete(&at_once), delete(&jobs))?;
        Ok(())
    }
}
