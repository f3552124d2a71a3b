//! Makes the kubelet start a changed static pod sooner.
//!
//! A kubelet that finds the old pod still stopping looks at the new one again only after 10 to
//! 15 s, or when the mirror pod changes. So the mirror pod is annotated until it is replaced.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use serde_json::json;
use tokio::time::sleep;

use super::Component;
use crate::cluster::api::{Api, Error};
use crate::cluster::objects::Meta;

const ANNOTATION: &str = "provision/nudge";
const PAUSE: Duration = Duration::from_millis(400);
/// By then the kubelet has looked again by itself.
const MOST_TOUCHES: u32 = 35;

/// Only saves time, so nothing depends on its success.
pub(super) async fn touch(api: &Api, node: &str, pod: Component) -> Result<(), Error> {
    let path = format!("/api/v1/namespaces/kube-system/pods/{pod}-{node}");
    let Some(mirror) = api.get_as::<Pod>(&path).await? else {
        return Ok(());
    };
    // With the uid, a patch of the new pod's mirror is refused.
    let uid = mirror.uid();
    for count in 0..MOST_TOUCHES {
        let marked = json!({"uid": uid, "annotations": {ANNOTATION: count.to_string()}});
        api.merge(&path, &json!({"metadata": marked})).await?;
        sleep(PAUSE).await;
    }
    Ok(())
}
