//! The services and static pods that a host runs for the cluster.

use std::fmt;

use crate::base::shell::Script;
use crate::config::RuntimeLayout;
use crate::sh;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Component {
    /// containerd.
    Runtime,
    SecondContainerd,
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
    pub(crate) const CONTROL_PLANE: [Self; 3] =
        [Self::ApiServer, Self::ControllerManager, Self::Scheduler];

    pub(crate) fn of_runtime(runtime: RuntimeLayout) -> Self {
        match runtime {
            RuntimeLayout::Containerd => Self::Runtime,
            RuntimeLayout::SecondContainerd => Self::SecondContainerd,
            RuntimeLayout::CriO => Self::CriO,
        }
    }

    /// The name of its unit or static pod.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Runtime => "containerd",
            Self::SecondContainerd => RuntimeLayout::SecondContainerd.unit(),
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

    pub(crate) fn is_unit(self) -> bool {
        matches!(
            self,
            Self::Runtime | Self::SecondContainerd | Self::CriO | Self::Etcd | Self::Kubelet
        )
    }

    /// Prints something that differs each time that the process is started.
    pub(super) fn instance(self) -> Script {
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

    pub(crate) fn log(self) -> Script {
        let journal = |unit: Self| {
            sh!(
                "journalctl --no-pager --quiet --output cat --lines 200 --unit {}",
                unit
            )
        };
        match self.is_unit() {
            true => journal(self),
            // A process that has just started has said nothing yet. Of a pod that never started,
            // only its kubelet knows.
            false => sh!(
                r#"for file in $({} | head -n 2); do [ ! -s "$file" ] || break; done
if [ -s "${{file:-}}" ]; then tail -n 200 "$file" | cut -d ' ' -f 4-; else {}; fi"#,
                self.log_files(),
                journal(Self::Kubelet),
            ),
        }
    }
}
