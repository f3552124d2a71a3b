//! What applying an addon works with.

use std::time::Duration;

use crate::artifacts::download::Downloads;
use crate::artifacts::release::Arch;
use crate::base::event::Mode;
use crate::cluster::api::Api;
use crate::ssh;

#[derive(Clone)]
pub struct Context<'a> {
    pub api: &'a Api,
    pub downloads: &'a Downloads,
    pub mode: Mode,
    /// Whether the CRDs, namespaces and volumes that a policy lists may go: after a yes, or in a plan.
    pub may_destroy: bool,
    /// The longest wait, unless the addon's policy names one.
    pub timeout: Duration,
    /// `artifacts.image_registry`, for [`super::images`].
    pub registry: Option<&'a str>,
    /// Those that answer over SSH.
    pub control_planes: Vec<ControlPlane<'a>>,
    pub helm: super::helm_binary::Supply<'a>,
}

impl Context<'_> {
    pub(crate) fn progress(&self, text: String) {
        self.helm.step.progress(text);
    }
}

#[derive(Clone, Copy)]
pub struct ControlPlane<'a> {
    pub name: &'a str,
    pub host: &'a ssh::Host,
    pub(crate) arch: Arch,
}
