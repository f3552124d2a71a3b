//! Whether a component on a host works, judged by what it answers.

mod component;
mod etcd;
mod fault;
mod http;
mod log;
mod mirror_pod;
pub(crate) mod quorum;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::join_all;
use tokio::time::{sleep, timeout};

pub(crate) use self::component::Component;
pub(crate) use self::etcd::{etcd, etcd_cluster_version, etcd_metrics};
pub(crate) use self::fault::{Alarm, Fault, State};
use self::http::Scheme;
pub(crate) use self::http::served;
use super::api::Api;
use crate::artifacts::with_ctr;
use crate::base::event::Failure;
use crate::base::shell::Script;
use crate::base::wait;
use crate::config::{RuntimeLayout, layout};
use crate::host::membership::MemberRecord;
use crate::{sh, ssh};

/// This many instances of one process, seen during one wait, are a crash loop. The first may be
/// the process that is being replaced.
const CRASH_LOOP: usize = 4;
const CRASH_CHECK_PAUSE: Duration = Duration::from_secs(1);
/// Long enough for etcd to elect a leader after another host's restart.
const PASSING_FAULT: Duration = Duration::from_secs(5);
const KUBELET_SETTLE_TIME: Duration = Duration::from_secs(3);
/// Shorter than the API client's own limit, so that silence is told from an answer.
const READINESS_LIMIT: Duration = Duration::from_secs(15);

/// The components of one host.
#[derive(Clone, Copy)]
pub(crate) struct Health<'a> {
    pub host: &'a ssh::Host,
    pub member: &'a MemberRecord,
    pub api: &'a Api,
}

/// What the runtime's client prints.
async fn ask_runtime(host: &ssh::Host, socket: &str, client: Script) -> Result<String, Fault> {
    let script = sh!(
        "[ -S {} ] || {{ echo 'it has no socket' >&2; exit 1; }}\n{}",
        socket,
        client
    );
    let output = host.run(&ssh::User::Root, &script).await?;
    let stderr = || String::from_utf8_lossy(&output.stderr).trim().to_owned();
    (output.success().then(|| output.text())).ok_or_else(|| Fault::Stopped(stderr()))
}

/// containerd stays up when its CRI plugin fails to load, so the plugin is what is asked about.
async fn containerd(host: &ssh::Host, runtime: RuntimeLayout) -> Result<(), Fault> {
    let client = sh!("GOMAXPROCS=1 ctr --connect-timeout 1s plugins ls id==cri");
    let plugin = ask_runtime(host, runtime.socket(), with_ctr(client)).await?;
    match plugin.split_whitespace().last() {
        Some("ok") => Ok(()),
        _ => Err(Fault::Unhealthy("its CRI plugin has not loaded".to_owned())),
    }
}

async fn cri_o(host: &ssh::Host) -> Result<(), Fault> {
    let client = sh!(
        "crictl --runtime-endpoint {} --timeout 5s version",
        RuntimeLayout::CriO.endpoint()
    );
    ask_runtime(host, layout::CRI_O_SOCKET, client)
        .await
        .map(drop)
}

/// A unit whose health port is closed may serve on its others, so systemd has the last word.
pub(crate) async fn confirmed(host: &ssh::Host, component: Component, fault: Fault) -> Fault {
    match fault {
        Fault::Stopped(why) if component.is_unit() => {
            let script = sh!("systemctl show --value -p MainPID {}", component);
            match host.run(&ssh::User::Root, &script).await {
                Ok(output) if output.text().trim() == "0" => Fault::Stopped(why),
                _ => Fault::Unknown(why),
            }
        }
        other => other,
    }
}

impl Health<'_> {
    /// One probe. Its "stopped" is not [`confirmed`].
    pub(crate) async fn check(&self, component: Component) -> Result<(), Fault> {
        let host = self.host;
        let (scheme, port, path) = match component {
            Component::Runtime => return containerd(host, RuntimeLayout::Containerd).await,
            Component::SecondContainerd => {
                return containerd(host, RuntimeLayout::SecondContainerd).await;
            }
            Component::CriO => return cri_o(host).await,
            Component::Etcd => return etcd(host).await.map(drop),
            Component::ApiServer => return self.api_server().await,
            Component::Balancer => {
                let dialled = host.dial(http::LOOPBACK, layout::BALANCER_PORT).await;
                return Ok(dialled.map(drop)?);
            }
            Component::Kubelet => (Scheme::Http, layout::KUBELET_HEALTH_PORT, "/healthz"),
            Component::KubeVip => (Scheme::Http, layout::KUBE_VIP_METRICS_PORT, "/metrics"),
            Component::ControllerManager => {
                (Scheme::Https, layout::CONTROLLER_MANAGER_PORT, "/healthz")
            }
            Component::Scheduler => (Scheme::Https, layout::SCHEDULER_PORT, "/healthz"),
        };
        http::get(host, scheme, port, path)
            .await?
            .success()
            .map(drop)
    }

    async fn api_server(&self) -> Result<(), Fault> {
        let silent = |_| Fault::Unknown(format!("port {} does not answer", layout::API_PORT));
        let asked = timeout(READINESS_LIMIT, self.api.ready_on(&self.member.name)).await;
        let Err(why) = asked.map_err(silent)? else {
            return Ok(());
        };
        let address = self.member.address.to_string();
        self.host.dial(&address, layout::API_PORT).await?;
        Err(Fault::Unhealthy(why))
    }

    /// One probe, on which a guard may rely.
    pub(crate) async fn probe(&self, component: Component) -> Result<(), Fault> {
        match self.check(component).await {
            Ok(()) => Ok(()),
            Err(fault) => Err(confirmed(self.host, component, fault).await),
        }
    }

    /// [`Self::probe`] for each of `components`, retried for a moment in case a fault is transient.
    pub(crate) async fn states(&self, components: &[Component]) -> Vec<Result<(), Fault>> {
        let settled = |component: Component| async move {
            let deadline = wait::deadline(PASSING_FAULT);
            loop {
                match self.probe(component).await {
                    Err(Fault::Unhealthy(_) | Fault::Unknown(_))
                        if tokio::time::Instant::now() < deadline => {}
                    state => return state,
                }
                sleep(wait::LONGEST_PAUSE).await;
            }
        };
        join_all(Vec::from_iter(components.iter().copied().map(settled))).await
    }

    /// The kubelet and kube-vip answer their health checks before they have started the parts that may reject a setting.
    async fn stays_healthy(&self, component: Component) -> Result<(), Fault> {
        self.check(component).await?;
        if matches!(component, Component::Kubelet | Component::KubeVip) {
            let instance = self.instance(component).await;
            sleep(KUBELET_SETTLE_TIME).await;
            self.check(component).await?;
            if self.instance(component).await != instance {
                return Err(Fault::Unhealthy("it has restarted".to_owned()));
            }
        }
        Ok(())
    }

    async fn instance(&self, component: Component) -> Option<String> {
        let output = self
            .host
            .run(&ssh::User::Root, &component.instance())
            .await
            .ok()?;
        Some(output.text()).filter(|instance| !instance.trim().is_empty())
    }

    /// Waits until all of `components` work. Gives up early on one that keeps crashing.
    pub(crate) async fn wait(
        &self,
        components: &[Component],
        limit: Duration,
    ) -> Result<(), Failure> {
        self.wait_for(components, limit, |component| self.check(component))
            .await
    }

    /// [`Self::wait`] after a change, on whose result other hosts will be changed too.
    pub(crate) async fn prove(
        &self,
        components: &[Component],
        limit: Duration,
    ) -> Result<(), Failure> {
        let touches = components
            .iter()
            .filter(|pod| !pod.is_unit())
            .map(|pod| async {
                if self.check(*pod).await.is_err() {
                    let _ = mirror_pod::touch(self.api, &self.member.name, *pod).await;
                }
            });
        let touching = async {
            join_all(touches).await;
            std::future::pending().await
        };
        let proving = self.wait_for(components, limit, |component| self.stays_healthy(component));
        tokio::select! {
            proven = proving => proven,
            never = Box::pin(touching) => never,
        }
    }

    async fn wait_for<F>(
        &self,
        components: &[Component],
        limit: Duration,
        check: impl Fn(Component) -> F,
    ) -> Result<(), Failure>
    where
        F: Future<Output = Result<(), Fault>>,
    {
        for component in components {
            let attempt = || async {
                match check(*component).await {
                    Ok(()) => Ok(None),
                    // No wait clears it.
                    Err(Fault::Alarm(alarm)) => Ok(Some(alarm)),
                    Err(fault) => Err(fault.to_string()),
                }
            };
            let reason = tokio::select! {
                result = wait::until(limit, attempt) => match result {
                    Ok(None) => continue,
                    Ok(Some(alarm)) => return Err(alarm.into()),
                    Err(reason) => format!("is not healthy after {}: {reason}", humantime::format_duration(limit)),
                },
                () = self.crash_loop(*component) => "keeps crashing".to_owned(),
            };
            let log = self.host.run(&ssh::User::Root, &component.log()).await;
            let log = log.map(|log| log.text()).unwrap_or_default();
            let failure = failure!("{component} {reason}").in_task(format!("wait for {component}"));
            return Err(failure.with_output(log::cause(&log)));
        }
        Ok(())
    }

    /// Returns once `component` has been seen to start again and again.
    async fn crash_loop(&self, component: Component) {
        let mut instances = BTreeSet::new();
        while instances.len() < CRASH_LOOP {
            sleep(CRASH_CHECK_PAUSE).await;
            instances.extend(self.instance(component).await);
        }
    }

    /// Each of `components` that does not work, with the reason.
    pub(crate) async fn faults(&self, components: &[Component]) -> BTreeMap<&'static str, Fault> {
        let checks = components.iter().map(|component| async {
            Some((component.name(), self.check(*component).await.err()?))
        });
        join_all(checks).await.into_iter().flatten().collect()
    }
}
