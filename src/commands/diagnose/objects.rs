//! What the API says: of Nodes, workloads, pods and webhooks.

use std::collections::BTreeSet;

use futures::future::join_all;
use k8s_openapi::api::core::v1::Node;
use serde_json::Value;

use super::finding::{Check, Content, Finding, Notes};
use super::{Context, pods, scrub, webhooks};
use crate::cluster::api::{self, Api, condition, escape, items, text};
use crate::cluster::{drain, node, rollout};
use crate::config::Network;
use crate::host::membership::Membership;

const NODES: &str = "/api/v1/nodes";
const PODS: &str = "/api/v1/pods";
const DEPLOYMENTS: &str = "/apis/apps/v1/deployments";
const API_SERVICES: &str = "/apis/apiregistration.k8s.io/v1/apiservices";
const MUTATING: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";
const VALIDATING: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
const ONLY_ARCHIVED: [&str; 7] = [
    "/api/v1/events",
    "/api/v1/services",
    "/api/v1/persistentvolumeclaims",
    "/apis/apps/v1/daemonsets",
    "/apis/apps/v1/statefulsets",
    "/apis/policy/v1/poddisruptionbudgets",
    "/apis/networking.k8s.io/v1/networkpolicies",
];
/// Read only so that the archive can mask their values.
const SECRETS: &str = "/api/v1/secrets";

/// Gives each object to `take`, page by page. It does not wait for a failing server to recover.
async fn each(api: &Api, path: &str, mut take: impl FnMut(&Value)) -> Result<(), String> {
    let kind = kind_at(path);
    let mut next = String::new();
    loop {
        let page = api.get_once(&format!("{path}?limit=500{next}")).await;
        let page = page.map_err(|error| format!("{kind}: {error}"))?;
        let page: Value =
            serde_json::from_str(&page).map_err(|error| format!("{kind}: {error}"))?;
        items(&page, "/items").iter().for_each(&mut take);
        match text(&page, "/metadata/continue") {
            "" => return Ok(()),
            token => next = format!("&continue={}", escape(token)),
        }
    }
}

fn kind_at(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The objects that are `wanted`, if all could be read, and the archive's file of all.
async fn list(
    api: &Api,
    path: &str,
    gathers: bool,
    wanted: fn(&Value) -> bool,
) -> (Option<Vec<Value>>, Notes) {
    let (mut kept, mut all, mut notes) = (Vec::new(), Vec::new(), Notes::default());
    let listed = each(api, path, |object| {
        kept.extend(wanted(object).then(|| object.clone()));
        all.extend(gathers.then(|| scrub::object(object, false, &mut notes.secrets)));
    });
    let listed = listed.await;
    if gathers {
        let file = format!("objects/{}.json", kind_at(path));
        notes.files.push((file, Content::Json(Value::Array(all))));
    }
    let kept = listed.is_ok().then_some(kept);
    notes.unchecked.extend(listed.err());
    (kept, notes)
}

fn holds(object: &Value, kind: &str, status: &str) -> Option<String> {
    let found = condition(object, kind).filter(|it| text(it, "/status") == status)?;
    Some(format!(
        "{}: {}",
        text(found, "/reason"),
        text(found, "/message")
    ))
}

/// `reason` is what we cordoned the Node for, if we did.
fn of_cordon(name: &str, reason: Option<&str>) -> Finding {
    let command = match reason {
        None => {
            let help = format!("run `kubectl uncordon {name}` once it is to take pods again");
            return Finding::new(Check::Node, "its Node is cordoned", help).warning();
        }
        Some("maintenance") => "`provision node patch` or `provision node reboot`",
        Some("upgrade") => "`provision upgrade`",
        Some("remove") => "`provision node remove`",
        Some(_) => "`provision apply`",
    };
    let message = format!("{command} has cordoned its Node, and has not finished");
    Finding::new(Check::Unfinished, message, "run the same command again")
}

fn of_node(object: &Value) -> Vec<Finding> {
    let (name, mut found) = (text(object, "/metadata/name"), Vec::new());
    let describe = format!("see `kubectl describe node {name}`");
    for (kind, check) in [
        ("DiskPressure", Check::Disk),
        ("MemoryPressure", Check::Memory),
        ("PIDPressure", Check::Node),
        ("NetworkUnavailable", Check::Network),
    ] {
        if let Some(why) = holds(object, kind, "True") {
            found.push(
                Finding::new(check, format!("its Node has {kind}"), &describe).showing([why]),
            );
        }
    }
    if let Ok(typed) = api::parse::<Node>(object) {
        if let Err(why) = node::ready(&typed) {
            let help = "mend any cause above; then see `journalctl -u kubelet`";
            found.push(Finding::new(Check::Node, "its Node is not Ready", help).showing([why]));
        }
        if node::is_cordoned(&typed) {
            found.push(of_cordon(name, drain::our_cordon(&typed)));
        }
    }
    found.into_iter().map(|finding| finding.on(name)).collect()
}

fn of_nodes(nodes: &[Value], membership: &Membership) -> Vec<Finding> {
    let mut found = Vec::from_iter(nodes.iter().flat_map(of_node));
    let names = BTreeSet::from_iter(nodes.iter().map(|it| text(it, "/metadata/name")));
    for member in membership.nodes() {
        if !names.contains(member.name.as_str()) && !membership.removed.contains(&member.name) {
            let help =
                "mend any cause above; then run `systemctl restart kubelet` and `provision apply`";
            found.push(Finding::new(Check::Node, "it has no Node", help).on(&member.name));
        }
    }
    let versions = nodes
        .iter()
        .map(|it| text(it, "/status/nodeInfo/kubeletVersion"));
    let versions = Vec::from_iter(BTreeSet::from_iter(versions.filter(|it| !it.is_empty())));
    if versions.len() > 1 {
        let message = format!("the kubelets' versions differ: {}", versions.join(", "));
        found.push(Finding::new(Check::Unfinished, message, "run `provision upgrade`").warning());
    }
    found
}

fn of_deployment(deployment: &Value) -> Option<Finding> {
    let why = holds(deployment, "ReplicaFailure", "True")?;
    let [namespace, name] =
        ["/metadata/namespace", "/metadata/name"].map(|at| text(deployment, at));
    let message = format!("the Deployment {namespace}/{name} cannot create its pods");
    let help = "mend the webhook, quota or policy that refuses them";
    Some(Finding::new(Check::Workload, message, help).showing([why]))
}

fn of_api_service(service: &Value) -> Option<Finding> {
    let (why, name) = (
        holds(service, "Available", "False")?,
        text(service, "/metadata/name"),
    );
    let help = format!("bring its server back, or run `kubectl delete apiservice {name}`");
    let message = format!("the APIService {name} is not available");
    Some(Finding::new(Check::Webhook, message, help).showing([why]))
}

/// kube-proxy and CoreDNS.
async fn of_built_in(api: &Api, network: &Network) -> Notes {
    let mut notes = Notes::default();
    for workload in rollout::BUILT_IN
        .iter()
        .filter(|it| it.is_installed(network))
    {
        let why = match api.get_once(&workload.path()).await {
            Ok(found) => {
                rollout::rolled_out(&serde_json::from_str(&found).unwrap_or_default(), 0).err()
            }
            Err(error) if error.is(404) => Some("it is not installed".to_owned()),
            Err(error) => {
                notes.unchecked.push(format!("{}: {error}", workload.name));
                None
            }
        };
        let help = "mend any cause above; then run `provision apply`";
        let found = |why| Finding::new(Check::Workload, format!("{}: {why}", workload.name), help);
        notes.findings.extend(why.map(found));
    }
    notes
}

async fn for_archive(api: &Api) -> Notes {
    let lists = ONLY_ARCHIVED.into_iter();
    let mut notes = Notes::default();
    for (_, part) in join_all(lists.map(|path| list(api, path, true, |_| false))).await {
        notes.add(part);
    }
    let read = each(api, SECRETS, |secret| {
        notes.secrets.extend(scrub::values_of(secret))
    })
    .await;
    let unmasked = |why| format!("{why}; so the archive's logs were not searched for their values");
    notes.unchecked.extend(read.err().map(unmasked));
    notes
}

pub(super) async fn look(ctx: Context<'_>) -> Notes {
    let mut notes = Notes::default();
    let Some(state) = ctx.state else {
        return notes;
    };
    let (api, gathers, cluster) = (&state.api, ctx.gathers, &ctx.project.cluster);
    let server = match api.any_ready().await {
        Ok(server) => server,
        Err(why) => {
            let found = Finding::new(
                Check::Api,
                "no API server is ready",
                "mend the causes above",
            );
            notes.findings.push(found.showing([why]));
            let what = "Nodes, pods, workloads and webhooks: no API server is ready";
            notes.unchecked.push(what.to_owned());
            if gathers {
                let what = "Secrets: so the archive's logs were not searched for their values";
                notes.unchecked.push(what.to_owned());
            }
            return notes;
        }
    };
    let (nodes, troubled, deployments, services, mutating, validating, built_in) = tokio::join!(
        list(api, NODES, gathers, |_| true),
        list(api, PODS, gathers, pods::is_troubled),
        list(api, DEPLOYMENTS, gathers, |it| of_deployment(it).is_some()),
        list(api, API_SERVICES, gathers, |it| of_api_service(it)
            .is_some()),
        list(api, MUTATING, gathers, |_| true),
        list(api, VALIDATING, gathers, |_| true),
        of_built_in(api, &cluster.network),
    );
    notes.add(built_in);
    let has_nodes = nodes.0.is_some();
    let lists = [nodes, troubled, deployments, services, mutating, validating];
    let [nodes, troubled, deployments, services, mutating, validating] =
        lists.map(|(objects, part)| {
            notes.add(part);
            objects.unwrap_or_default()
        });
    if has_nodes {
        notes.findings.extend(of_nodes(&nodes, &state.membership));
    }
    notes
        .findings
        .extend(deployments.iter().filter_map(of_deployment));
    notes
        .findings
        .extend(services.iter().filter_map(of_api_service));
    let of_webhooks = async {
        let host = &state.present.get(server)?.host;
        let all = [
            ("mutating", mutating.as_slice()),
            ("validating", validating.as_slice()),
        ];
        Some(webhooks::look(api, host, all, cluster.proxy.is_some()).await)
    };
    let (of_pods, of_webhooks) = tokio::join!(pods::look(api, &troubled), of_webhooks);
    notes.findings.extend(of_pods);
    notes.add(of_webhooks.unwrap_or_default());
    if gathers {
        notes.add(for_archive(api).await);
    }
    notes
}
