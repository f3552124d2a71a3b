//! What applying an addon works with.

use std::time::Duration;

use crate::api::Api;
use crate::download::Downloads;
use crate::event::Mode;
use crate::release::Arch;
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
    pub helm: super::helm::Supply<'a>,
}

#[derive(Clone, Copy)]
pub struct ControlPlane<'a> {
    pub name: &'a str,
    pub host: &'a ssh::Host,
    pub arch: Arch,
}
