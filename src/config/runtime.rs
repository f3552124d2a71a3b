//! `runtime.name` and `runtime.oci`.

use serde::Serialize;

use super::layout;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Runtime {
    Containerd,
    CriO,
}

/// What the runtime starts containers with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OciRuntime {
    Runc,
    Crun,
}

impl Runtime {
    /// In `cluster.yaml`, and among a release's components.
    pub fn name(self) -> &'static str {
        match self {
            Self::Containerd => "containerd",
            Self::CriO => "cri-o",
        }
    }

    /// The name of its binary, and of its systemd unit.
    pub(crate) fn unit(self) -> &'static str {
        match self {
            Self::Containerd => "containerd",
            Self::CriO => "crio",
        }
    }

    pub(crate) fn socket(self) -> &'static str {
        match self {
            Self::Containerd => layout::RUNTIME_SOCKET,
            Self::CriO => layout::CRI_O_SOCKET,
        }
    }

    pub(crate) fn endpoint(self) -> String {
        format!("unix://{}", self.socket())
    }
}

impl OciRuntime {
    /// In `cluster.yaml`, among a release's components, and as a binary.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Runc => "runc",
            Self::Crun => "crun",
        }
    }
}

impl super::Cluster {
    /// The components of a release that run this cluster's containers.
    pub(crate) fn runtime_components(&self) -> Vec<&'static str> {
        let client = (self.runtime == Runtime::CriO).then_some("crictl");
        let chosen = [self.runtime.name(), self.oci_runtime.name()];
        chosen.into_iter().chain(client).collect()
    }
}
