//! Editing the control plane's manifests in place, so that no other setting comes in with the edit.

use std::collections::BTreeMap;

use serde_json::json;

use super::certificates::Certificates;
use super::context::HostContext;
use super::rolling::RoleChange;
use crate::base::event::Failure;
use crate::cluster::health::Component;
use crate::config::layout;
use crate::host::member_lists;
use crate::sh;
use crate::ssh::User;

/// By component. One that the host lacks is left out.
pub(crate) type Manifests = BTreeMap<&'static str, String>;

pub(crate) async fn read(ctx: &HostContext) -> Result<Manifests, Failure> {
    let pods = Component::CONTROL_PLANE.map(Component::name);
    let reads = pods.map(|pod| sh!("cat {}/{}.yaml", layout::MANIFESTS, pod));
    let found = ctx.member.host.probe(&User::Root, &reads).await?;
    let found = pods.into_iter().zip(found);
    let found = found.filter(|(_, output)| output.success());
    Ok(found.map(|(pod, output)| (pod, output.text())).collect())
}

/// Restarts, in the host's turn, each pod whose manifest differs.
pub(crate) async fn write(
    ctx: &HostContext,
    manifests: Manifests,
    certificates: Certificates,
    comes_up: bool,
) -> Result<(), Failure> {
    let change = RoleChange {
        role: "control_plane",
        variables: json!({
            "manifests": manifests,
            "api_server": {"folder": layout::API_SERVER_FILES, "files": {}, "unused": []},
        }),
        components: &Component::CONTROL_PLANE,
        comes_up,
        certificates,
    };
    ctx.converge(change).await.map(drop)
}

/// Tells a control plane's API server which etcd members there are.
pub(crate) async fn etcd_servers(ctx: HostContext) -> Result<(), Failure> {
    if !ctx.member.record.control_plane {
        return Ok(());
    }
    let mut manifests = read(&ctx).await?;
    let Some(manifest) = manifests.get_mut(Component::ApiServer.name()) else {
        return Ok(());
    };
    let edited = member_lists::api_server(manifest, &ctx.state.membership);
    let differs = edited != *manifest;
    *manifest = edited;
    // The upgrade may need the files that it has kept, to roll back.
    if ctx.member.survey.installed.mark.is_some() {
        if differs {
            ctx.step
                .warn("an upgrade is under way here, so the API server keeps its list of etcd members until `provision upgrade` has ended");
        }
        return Ok(());
    }
    // Also if nothing differs, since a killed run may have left the restart unproven.
    write(&ctx, manifests, Certificates::default(), differs).await
}
