//! Making a host a Ready node.

use std::sync::Arc;

use futures::TryFutureExt;
use k8s_openapi::api::core::v1::Node;
use serde_json::json;
use tokio::sync::OnceCell;

use super::context::{self, ClusterContext, HostContext};
use crate::base::event::{Change, Failure, Outcome};
use crate::cluster::health::Component;
use crate::cluster::kubeadm::token::{self, Token};
use crate::cluster::kubeadm::{self};
use crate::cluster::network::plugin;
use crate::cluster::node::{self, Declared};
use crate::cluster::pki::kubeconfig;
use crate::cluster::{api, drain};
use crate::config::{Plugin, addresses};
use crate::sh;

/// A kubelet writes its Node every few seconds at most, so a patch loses few races in a row.
const PATCH_ATTEMPTS: usize = 10;

/// The one token with which a run joins its workers, made when the first needs it.
pub(crate) type SharedToken = Arc<OnceCell<Token>>;

pub(crate) async fn worker(ctx: HostContext, token: SharedToken) -> Result<(), Failure> {
    let (member, state, cluster) = (&ctx.member, &ctx.state, ctx.cluster());
    let joining = async {
        if kubeadm::has_joined(&member.host).await? {
            return Ok(());
        }
        if !addresses::balances_locally(cluster) {
            Box::pin(super::kube_vip::await_address(&ctx, &[member])).await?;
        }
        Box::pin(node::check_admission(&state.api, &member.record.name)).await?;
        let token = token
            .get_or_try_init(|| async { Token::generate() })
            .await?;
        let credentials = json!({"token": token.activate(&state.api).await?.expose()});
        let server = kubeconfig::Server::new(
            &cluster.name,
            &format!("https://{}", addresses::api_endpoint(cluster)),
        );
        let discovery = kubeconfig::render(
            &[server],
            state.trust.kubernetes.certificate(),
            "joining",
            credentials,
        );
        // A wiped host leaves its Node behind, and kubeadm refuses to join under a name in use.
        // A killed run may have claimed the host since, and a restore makes the Node Ready again.
        let name = &member.record.name;
        let in_use = (node::get(&state.api, name).await?).is_some_and(|node| node::is_ready(&node));
        if in_use || member.survey.identity.is_none() {
            state.api.delete(&node::path(name)).await?;
        }
        kubeadm::join(
            ctx.runtime(),
            &member.host,
            &member.record,
            &Declared::of(&member.machine, None).taints,
            &discovery,
        )
        .await?;
        state
            .health(member)
            .wait(&[Component::Kubelet], ctx.timeout())
            .await
    };
    let changes =
        Vec::from_iter((!member.survey.joined()).then(|| Change::new("run kubeadm join")));
    ctx.change("join the cluster", changes, joining).await
}

pub(crate) async fn delete_tokens(ctx: ClusterContext, token: SharedToken) -> Result<(), Failure> {
    let (api, current, task) = (&ctx.state.api, token.get(), "delete join tokens");
    // With the API down nothing can be deleted, and another step has said so. Tokens expire.
    if (ctx.is_plan() && ctx.state.founding)
        || (current.is_none() && api.any_ready().await.is_err())
    {
        return Ok(());
    }
    let in_task = |failure: Failure| failure.in_task(task);
    let ours = token::ours(api).await.map_err(in_task)?;
    let deleting = ctx.unless_plan(token::delete(api, &ours));
    deleting.await.map_err(in_task)?;
    let names = token::names(&ours, &[token::DESCRIPTION]);
    let left = names
        .iter()
        .filter(|name| current.is_none_or(|current| current.name() != **name));
    let changes = left.map(|name| Change::new(format!("delete {name}, which an earlier run left")));
    ctx.step.task(task, Outcome::of(changes));
    Ok(())
}

/// Gives the Node its labels, taints and pod CIDR, and waits until it is Ready.
pub(crate) async fn node(ctx: HostContext) -> Result<(), Failure> {
    let (member, api, task) = (&ctx.member, &ctx.state.api, "label and taint the node");
    let (path, declared) = (
        node::path(&member.record.name),
        Declared {
            pod_cidr6: member.record.ipv6.map(|ipv6| ipv6.pod_block),
            ..Declared::of(&member.machine, member.record.pod_block)
        },
    );
    let (on_new_node, _) = declared.patch(&Node::default());
    if context::plan_is_blind(&ctx, task, on_new_node.clone()).await {
        return Ok(());
    }
    let mut found = api.get_as::<Node>(&path).await?;
    // A kubelet registers only when it starts.
    if found.is_none() && member.survey.joined() && !ctx.state.founding {
        let (change, script) = (
            Change::new("restart the kubelet"),
            sh!("systemctl restart kubelet"),
        );
        ctx.change_by("register the node again", vec![change], script)
            .await?;
    }
    if ctx.is_plan() {
        let changes = (found.as_ref()).map_or(on_new_node, |node| declared.patch(node).0);
        ctx.step.task(task, Outcome::of(changes));
        match found.as_ref().map(node::ready) {
            Some(Err(why)) => ctx.step.warn(format!("the node is not Ready: {why}")),
            Some(Ok(())) => drop(ctx.run.ready_nodes().insert(member.record.name.clone())),
            None => {}
        }
        return Box::pin(lift_cordon(&ctx, &found.unwrap_or_default())).await;
    }

    let not_ready = |why: String| {
        failure!("the node is not Ready: {why}")
            .with_help("see `journalctl -u kubelet` on the host")
    };
    let watch = async |what: &str, check: fn(&Node) -> Result<(), String>| {
        let seen = api.watch_as(&path, ctx.timeout(), check);
        ctx.waiting(what, seen.map_err(not_ready)).await
    };
    if found.is_none() && !ctx.state.founding {
        Box::pin(node::check_admission(api, &member.record.name)).await?;
    }
    let mut attempts = 1..PATCH_ATTEMPTS;
    let (changes, node) = loop {
        let node = match found.take() {
            Some(node) => node,
            None => watch("the node to register", |_| Ok(())).await?,
        };
        let (changes, patch) = declared.patch(&node);
        if changes.is_empty() {
            break (changes, node);
        }
        match api.merge(&path, &patch).await {
            Err(error) if error.is(409) && attempts.next().is_some() => {}
            Err(error) => return Err(Failure::from(error).in_task(task)),
            Ok(patched) => break (changes, api::parse(&patched)?),
        }
    };
    ctx.step.task(task, Outcome::of(changes));
    // Any other network is an addon, and `verify` waits for what it does to the node.
    let ready = match ctx.cluster().network.plugin {
        Plugin::Bridge => node::ready,
        _ => plugin::ready_for_network,
    };
    if ready(&node).is_err() {
        watch("the node to be Ready", ready).await?;
    }
    Box::pin(lift_cordon(&ctx, &node)).await?;
    ctx.run.ready_nodes().insert(member.record.name.clone());
    Ok(())
}

async fn lift_cordon(ctx: &HostContext, node: &Node) -> Result<(), Failure> {
    if drain::our_cordon(node).is_none() {
        return Ok(());
    }
    let lifting = drain::uncordon(&ctx.state.api, &ctx.member.record.name).map_ok(drop);
    let change = Change::new("lift the cordon that an earlier run left");
    ctx.change("uncordon the node", vec![change], lifting).await
}
