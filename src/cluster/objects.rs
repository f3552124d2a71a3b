//! Reading typed objects, in which nearly every field is optional. What is absent reads as empty.

use k8s_openapi::Metadata;
use k8s_openapi::api::core::v1::{ContainerState, ContainerStatus, Pod, PodCondition};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

pub(crate) fn or_empty(field: &Option<String>) -> &str {
    field.as_deref().unwrap_or_default()
}

/// The list that `field` picks from a spec or a status.
pub(crate) fn list_in<P, T>(part: &Option<P>, field: fn(&P) -> &Option<Vec<T>>) -> &[T] {
    let list = part.as_ref().and_then(|part| field(part).as_deref());
    list.unwrap_or_default()
}

/// The string that `field` picks from a spec or a status.
pub(crate) fn text_in<P>(part: &Option<P>, field: fn(&P) -> &Option<String>) -> &str {
    part.as_ref().map_or("", |part| or_empty(field(part)))
}

pub(crate) trait Meta: Metadata<Ty = ObjectMeta> {
    fn name(&self) -> &str {
        or_empty(&self.metadata().name)
    }

    fn namespace(&self) -> &str {
        or_empty(&self.metadata().namespace)
    }

    fn uid(&self) -> &str {
        or_empty(&self.metadata().uid)
    }

    fn label(&self, key: &str) -> Option<&str> {
        Some(self.metadata().labels.as_ref()?.get(key)?)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        Some(self.metadata().annotations.as_ref()?.get(key)?)
    }

    fn is_terminating(&self) -> bool {
        self.metadata().deletion_timestamp.is_some()
    }
}

impl<T: Metadata<Ty = ObjectMeta>> Meta for T {}

pub(crate) trait PodExt {
    fn node(&self) -> &str;
    fn phase(&self) -> &str;
    fn condition(&self, kind: &str) -> Option<&PodCondition>;
    /// Of its first container.
    fn image(&self) -> &str;
    /// Without those of init containers.
    fn statuses(&self) -> &[ContainerStatus];

    /// Of its first container.
    fn state(&self) -> Option<&ContainerState> {
        self.statuses().first()?.state.as_ref()
    }

    /// The reason and the message, if its first container waits.
    fn waiting(&self) -> [&str; 2] {
        let state = self.state().and_then(|state| state.waiting.as_ref());
        state.map_or([""; 2], |it| [&it.reason, &it.message].map(or_empty))
    }

    /// The reason and the message, if its first container has ended.
    fn terminated(&self) -> [&str; 2] {
        let state = self.state().and_then(|state| state.terminated.as_ref());
        state.map_or([""; 2], |it| [&it.reason, &it.message].map(or_empty))
    }

    /// The scheduler's objection.
    fn unscheduled(&self) -> &str {
        (self.condition("PodScheduled")).map_or("", |scheduled| or_empty(&scheduled.message))
    }

    fn is_ready(&self) -> bool {
        (self.condition("Ready")).is_some_and(|ready| ready.status == "True")
    }

    fn has_ended(&self) -> bool {
        matches!(self.phase(), "Succeeded" | "Failed")
    }
}

impl PodExt for Pod {
    fn node(&self) -> &str {
        text_in(&self.spec, |spec| &spec.node_name)
    }

    fn phase(&self) -> &str {
        text_in(&self.status, |status| &status.phase)
    }

    fn condition(&self, kind: &str) -> Option<&PodCondition> {
        let mut all = list_in(&self.status, |status| &status.conditions).iter();
        all.find(|condition| condition.type_ == kind)
    }

    fn image(&self) -> &str {
        let first = self.spec.as_ref().and_then(|spec| spec.containers.first());
        first.map_or("", |container| or_empty(&container.image))
    }

    fn statuses(&self) -> &[ContainerStatus] {
        list_in(&self.status, |status| &status.container_statuses)
    }
}
