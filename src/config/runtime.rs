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

    /// On a host that has no containerd of its own.
    pub(crate) fn usual_layout(self) -> RuntimeLayout {
        match self {
            Self::Containerd => RuntimeLayout::Containerd,
            Self::CriO => RuntimeLayout::CriO,
        }
    }
}

/// Where the runtime lives on one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RuntimeLayout {
    Containerd,
    /// Beside the host's own containerd, such as Docker's, with which it shares no name.
    SecondContainerd,
    CriO,
}

impl RuntimeLayout {
    pub(crate) fn unit(self) -> &'static str {
        match self {
            Self::Containerd => "containerd",
            Self::SecondContainerd => "provision-containerd",
            Self::CriO => "crio",
        }
    }

    pub(crate) fn socket(self) -> &'static str {
        match self {
            Self::Containerd => layout::RUNTIME_SOCKET,
            Self::SecondContainerd => "/run/provision-containerd/containerd.sock",
            Self::CriO => layout::CRI_O_SOCKET,
        }
    }

    pub(crate) fn endpoint(self) -> String {
        format!("unix://{}", self.socket())
    }

    /// The folder of the links to its binaries.
    pub(crate) fn links(self) -> &'static str {
        match self {
            Self::Containerd | Self::CriO => "/usr/local/bin",
            Self::SecondContainerd => "/opt/provision/containerd",
        }
    }

    pub(crate) fn settings(self) -> &'static str {
        match self {
            Self::Containerd => "/etc/containerd/config.toml",
            Self::SecondContainerd => "/etc/provision/containerd.toml",
            Self::CriO => layout::CRI_O_SETTINGS,
        }
    }

    /// Holds the user's further settings.
    pub(crate) fn drop_ins(self) -> &'static str {
        match self {
            Self::Containerd => "/etc/containerd/conf.d",
            Self::SecondContainerd => "/etc/provision/containerd.d",
            Self::CriO => "/etc/crio/crio.conf.d",
        }
    }

    /// Holds a folder for each registry.
    pub(crate) fn registries(self) -> &'static str {
        match self {
            Self::Containerd => "/etc/containerd/certs.d",
            Self::SecondContainerd => "/etc/provision/certs.d",
            Self::CriO => layout::CRI_O_CAS,
        }
    }

    /// Holds its images and containers, without `runtime.data_dir`.
    pub(crate) const fn data(self) -> &'static str {
        match self {
            Self::Containerd => "/var/lib/containerd",
            Self::SecondContainerd => "/var/lib/containers/provision-containerd",
            Self::CriO => "/var/lib/containers/cri-o",
        }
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

    /// Those, and what is installed if the release has it.
    pub(crate) fn runtime_components_with_client(&self) -> Vec<&'static str> {
        vec![self.runtime.name(), self.oci_runtime.name(), "crictl"]
    }
}
