//! Whether a component on a host works, judged by what it answers and never by its unit's state.

mod http;
mod nudge;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use tokio::time::sleep;

use self::http::Scheme;
pub use self::http::served;
use crate::api::Api;
use crate::event::Failure;
use crate::release::rules::Minor;
use crate::shell::Script;
use crate::spec::Runtime;
use crate::{layout, sh, ssh, wait};

/// This many lives of one process, seen during one wait, are a crash loop. The first may be
/// the process that is being replaced.
const CRASH_LOOP: usize = 4;
const CRASH_CHECK_PAUSE: Duration = Duration::from_secs(1);
/// Long enough for etcd to elect a leader after another host's restart.
const PASSING_FAULT: Duration = Duration::from_secs(5);
const KUBELET_TRIAL: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Nothing listens.
    Down,
    /// Something runs, but not all is well.
    Struggling,
    Healthy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Component {
    /// containerd.
    Runtime,
    CriO,
    Etcd,
    Kubelet,
    Balancer,
    ApiServer,
    ControllerManager,
    Scheduler,
    KubeVip,
}

impl fmt::Display for Component {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Component {
    pub const CONTROL_PLANE: [Self; 3] =
        [Self::ApiServer, Self::ControllerManager, Self::Scheduler];

    pub fn of_runtime(runtime: Runtime) -> Self {
        match runtime {
            Runtime::Containerd => Self::Runtime,
            Runtime::CriO => Self::CriO,
        }
    }

    /// The name of its unit or static pod.
    pub fn name(self) -> &'static str {
        match self {
            Self::Runtime => "containerd",
            Self::CriO => "crio",
            Self::Etcd => "etcd",
            Self::Kubelet => "kubelet",
            Self::Balancer => "api-balancer",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
            Self::KubeVip => "kube-vip",
        }
    }

    fn is_unit(self) -> bool {
        matches!(
            self,
            Self::Runtime | Self::CriO | Self::Etcd | Self::Kubelet
        )
    }

    /// Prints something that differs each time that the process is started.
    fn life(self) -> Script {
        match self.is_unit() {
            true => sh!("systemctl show --value -p InvocationID {}", self),
            false => sh!("{} | head -n 1", self.log_files()),
        }
    }

    /// A static pod's, the newest first.
    fn log_files(self) -> Script {
        sh!(
            "ls -t /var/log/pods/kube-system_{}-*/*/*.log 2>/dev/null",
            self
        )
    }

    fn log(self) -> Script {
        let journal = |unit: Self| {
            sh!(
                "journalctl --no-pager --quiet --output cat --lines 15 --unit {}",
                unit
            )
        };
        match self.is_unit() {
            true => journal(self),
            // A process that has just started has said nothing yet. Of a pod that never started,
            // only its kubelet knows.
            false => sh!(
                r#"for file in $({} | head -n 2); do [ ! -s "$file" ] || break; done
if [ -s "${{file:-}}" ]; then tail -n 15 "$file" | cut -d ' ' -f 4-; else {}; fi"#,
                self.log_files(),
                journal(Self::Kubelet),
            ),
        }
    }
}

/// The components of one host.
#[derive(Clone, Copy)]
pub struct Health<'a> {
    pub host: &'a ssh::Host,
    /// The host's name in the roster.
    pub name: &'a str,
    pub api: &'a Api,
}

/// containerd stays up when its CRI plugin fails to load, so the plugin is what is asked about.
async fn runtime(host: &ssh::Host) -> Result<(), String> {
    let script = sh!(
        r#"[ -S {} ] || {{ echo 'it has no socket' >&2; exit 1; }}; GOMAXPROCS=1 ctr --connect-timeout 1s plugins ls id==cri"#,
        layout::RUNTIME_SOCKET
    );
    let output = host
        .run(&ssh::User::Root, &script)
        .await
        .map_err(|error| error.to_string())?;
    match output.text().split_whitespace().last() {
        Some("ok") => Ok(()),
        Some(_) => Err("its CRI plugin has not loaded".to_owned()),
        None => Err(String::from_utf8_lossy(&output.stderr).trim().to_owned()),
    }
}

async fn cri_o(host: &ssh::Host) -> Result<(), String> {
    let script = sh!(
        r#"[ -S {} ] || {{ echo 'it has no socket' >&2; exit 1; }}; crictl --runtime-endpoint {} --timeout 5s version"#,
        layout::CRI_O_SOCKET,
        Runtime::CriO.endpoint()
    );
    let output = host.run(&ssh::User::Root, &script).await;
    let output = output.map_err(|error| error.to_string())?;
    let said = || String::from_utf8_lossy(&output.stderr).trim().to_owned();
    output.success().then_some(()).ok_or_else(said)
}

/// Whether the etcd member on `host` has a quorum behind it.
pub async fn etcd(host: &ssh::Host) -> Result<(), String> {
    http::get(host, Scheme::Http, layout::ETCD_METRICS_PORT, "/health").await
}

/// Whether the members have agreed on `line`, which they do once the last of them runs it.
pub async fn etcd_cluster_version(host: &ssh::Host, line: Minor) -> Result<(), String> {
    let metrics = http::reply(host, Scheme::Http, layout::ETCD_METRICS_PORT, "/metrics").await?;
    let wanted = format!(r#"etcd_cluster_version{{cluster_version="{line}"}} 1"#);
    let agreed = metrics.lines().any(|metric| metric == wanted);
    agreed
        .then_some(())
        .ok_or_else(|| format!("its cluster version is not {line}"))
}

impl Health<'_> {
    pub async fn check(&self, component: Component) -> Result<(), String> {
        let host = self.host;
        match component {
            Component::Runtime => runtime(host).await,
            Component::CriO => cri_o(host).await,
            Component::Etcd => etcd(host).await,
            Component::Kubelet => {
                http::get(host, Scheme::Http, layout::KUBELET_HEALTH_PORT, "/healthz").await
            }
            Component::KubeVip => {
                http::get(
                    host,
                    Scheme::Http,
                    layout::KUBE_VIP_METRICS_PORT,
                    "/metrics",
                )
                .await
            }
            Component::Balancer => host
                .dial(http::LOOPBACK, layout::BALANCER_PORT)
                .await
                .map(drop)
                .map_err(|error| error.to_string()),
            Component::ApiServer => self.api.ready_on(self.name).await,
            Component::ControllerManager => {
                http::get(
                    host,
                    Scheme::Https,
                    layout::CONTROLLER_MANAGER_PORT,
                    "/healthz",
                )
                .await
            }
            Component::Scheduler => {
                http::get(host, Scheme::Https, layout::SCHEDULER_PORT, "/healthz").await
            }
        }
    }

    async fn runs(&self, component: Component) -> bool {
        let port = match component {
            Component::Runtime | Component::CriO | Component::Balancer => {
                return self.check(component).await.is_ok();
            }
            Component::Etcd => layout::ETCD_METRICS_PORT,
            Component::Kubelet => layout::KUBELET_HEALTH_PORT,
            Component::ApiServer => layout::API_PORT,
            Component::ControllerManager => layout::CONTROLLER_MANAGER_PORT,
            Component::Scheduler => layout::SCHEDULER_PORT,
            Component::KubeVip => layout::KUBE_VIP_METRICS_PORT,
        };
        self.host.dial(http::LOOPBACK, port).await.is_ok()
    }

    pub async fn state(&self, components: &[Component]) -> State {
        let healthy = || async {
            self.faults(components)
                .await
                .into_values()
                .next()
                .map_or(Ok(()), Err)
        };
        if healthy().await.is_ok() {
            State::Healthy
        } else if !futures::future::join_all(
            components.iter().map(|component| self.runs(*component)),
        )
        .await
        .contains(&true)
        {
            State::Down
        } else if wait::until(PASSING_FAULT, healthy).await.is_ok() {
            State::Healthy
        } else {
            State::Struggling
        }
    }

    /// The kubelet and kube-vip answer their health checks before they have started the parts that may reject a setting.
    async fn stays_healthy(&self, component: Component) -> Result<(), String> {
        self.check(component).await?;
        if matches!(component, Component::Kubelet | Component::KubeVip) {
            let life = self.life(component).await;
            sleep(KUBELET_TRIAL).await;
            self.check(component).await?;
            if self.life(component).await != life {
                return Err("it has restarted".to_owned());
            }
        }
        Ok(())
    }

    async fn life(&self, component: Component) -> Option<String> {
        let output = self
            .host
            .run(&ssh::User::Root, &component.life())
            .await
            .ok()?;
        Some(output.text()).filter(|life| !life.trim().is_empty())
    }

    /// Waits until all of `components` work. Gives up early on one that keeps crashing.
    pub async fn wait(&self, components: &[Component], limit: Duration) -> Result<(), Failure> {
        self.wait_for(components, limit, |component| self.check(component))
            .await
    }

    /// [`Self::wait`] after a change, on whose result other hosts will be changed too.
    pub async fn prove(&self, components: &[Component], limit: Duration) -> Result<(), Failure> {
        let nudges = components
            .iter()
            .filter(|pod| !pod.is_unit())
            .map(|pod| async {
                if self.check(*pod).await.is_err() {
                    let _ = nudge::nudge(self.api, self.name, *pod).await;
                }
            });
        let nudging = async {
            futures::future::join_all(nudges).await;
            std::future::pending().await
        };
        let proving = self.wait_for(components, limit, |component| self.stays_healthy(component));
        tokio::select! {
            proven = proving => proven,
            never = Box::pin(nudging) => never,
        }
    }

    async fn wait_for<F>(
        &self,
        components: &[Component],
        limit: Duration,
        check: impl Fn(Component) -> F,
    ) -> Result<(), Failure>
    where
        F: Future<Output = Result<(), String>>,
    {
        for component in components {
            let reason = tokio::select! {
                result = wait::until(limit, || check(*component)) => match result {
                    Ok(()) => continue,
                    Err(reason) => format!("is not healthy after {}: {reason}", humantime::format_duration(limit)),
                },
                () = self.crash_loop(*component) => "keeps crashing".to_owned(),
            };
            let log = self.host.run(&ssh::User::Root, &component.log()).await;
            let failure = Failure::new(format!("{component} {reason}"))
                .in_task(format!("wait for {component}"));
            return Err(failure.with_output(log.map(|log| log.text()).unwrap_or_default()));
        }
        Ok(())
    }

    /// Returns once `component` has been seen to start again and again.
    async fn crash_loop(&self, component: Component) {
        let mut lives = BTreeSet::new();
        while lives.len() < CRASH_LOOP {
            sleep(CRASH_CHECK_PAUSE).await;
            lives.extend(self.life(component).await);
        }
    }

    /// Each of `components` that does not work, with the reason.
    pub async fn faults(&self, components: &[Component]) -> BTreeMap<&'static str, String> {
        let checks = components.iter().map(|component| async {
            Some((component.name(), self.check(*component).await.err()?))
        });
        futures::future::join_all(checks)
            .await
            .into_iter()
            .flatten()
            .collect()
    }
}
