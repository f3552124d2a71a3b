//! The built-in addon `network.policy`: the enforcer's DaemonSet, the refusal, or nothing.

use std::time::Duration;

use serde_json::json;

use super::decision::Found;
use crate::addons::{Claims, Faults, Record, Rendered, Report};
use crate::artifacts::release::rules::ENFORCER;
use crate::base::event::Failure;
use crate::base::wait;
use crate::cluster::network::policy::{self, Handling, Hindrance};
use crate::cluster::{node, rollout};
use crate::config::addon::NETWORK_POLICY;
use crate::config::{addresses, layout};
use crate::steps::addons::pass;
use crate::steps::context::ClusterContext;
use crate::steps::variables;

/// An API server reads its admission policies anew every second.
const ADMISSION_LIMIT: Duration = Duration::from_secs(30);

fn enforcer(image: &str, version: String, api: (String, u16)) -> Result<Rendered, Faults> {
    let scope = variables::data([json!({
        "image": image,
        "queue": layout::ENFORCER_QUEUE,
        "metrics_port": layout::ENFORCER_METRICS_PORT,
        "api_host": api.0,
        "api_port": api.1.to_string(),
    })]);
    let template = "network-policy-enforcer.yaml.j2";
    pass::embedded(NETWORK_POLICY, template, version, &scope)
}

fn refusal(why: &Hindrance) -> Result<Rendered, Faults> {
    let scope = variables::data([json!({"message": why.refusal()})]);
    let template = "network-policy-refusal.yaml.j2";
    pass::embedded(NETWORK_POLICY, template, String::new(), &scope)
}

pub(super) async fn converge(
    ctx: &ClusterContext,
    found: &Found,
    wanted: Handling,
) -> Result<(), Failure> {
    match (wanted, &found.hindrance) {
        (Handling::Ignored, _) => {
            if let Some(record) = &found.record {
                remove(ctx, record).await?;
            }
        }
        (Handling::Refused, Some(why)) => {
            pass::apply_rendered(ctx, NETWORK_POLICY, refusal(why)).await?;
        }
        _ => {
            let release = ctx.release()?;
            let image = (release.component(ENFORCER).and_then(|it| it.images.first()))
                .ok_or_else(|| failure!("the release has no image of {ENFORCER}"))?;
            let version = variables::version(release, ENFORCER);
            let rendered = enforcer(&image.name, version, addresses::api_address(ctx.cluster()));
            pass::apply_rendered(ctx, NETWORK_POLICY, rendered).await?;
        }
    }
    if ctx.is_plan() || !pass::has_changes(ctx, NETWORK_POLICY) {
        return Ok(());
    }
    match (found.now, wanted) {
        (Handling::Refused, _) | (_, Handling::Refused) => {
            let admission = await_admission(ctx, wanted == Handling::Refused);
            ctx.waiting("the API server's admission", admission).await
        }
        (Handling::Enforced, Handling::Enforced) => {
            ctx.waiting("the enforcer", await_rollout(ctx)).await
        }
        _ => Ok(()),
    }
}

async fn remove(ctx: &ClusterContext, record: &Record) -> Result<(), Failure> {
    let task = format!("remove {NETWORK_POLICY}");
    let (context, claims) = (pass::context(ctx, ctx.mode()), Claims::default());
    let (engine, mut report) = (pass::pass(&context, &claims), Report::default());
    let removing = engine.remove(record, record.policy(), &mut report);
    let end = pass::interruptible(ctx, &task, removing).await;
    pass::tell(ctx, NETWORK_POLICY, &task, &report, end)
}

/// The addons that follow may bring policies.
async fn await_admission(ctx: &ClusterContext, refuses: bool) -> Result<(), Failure> {
    let path = "/apis/networking.k8s.io/v1/namespaces/kube-system/networkpolicies";
    let trial = json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy",
        "metadata": {"generateName": "provision-trial-"}, "spec": {"podSelector": {}},
    });
    let follows = || async {
        let tried = ctx.state.api.create(path, &trial, true).await;
        let is_refused = tried.is_err_and(|error| error.to_string().contains(policy::NAME));
        match (is_refused, refuses) {
            (false, true) => Err("the API server does not refuse NetworkPolicies; is its admission plugin ValidatingAdmissionPolicy disabled?".to_owned()),
            (true, false) => Err("the API server still refuses NetworkPolicies".to_owned()),
            _ => Ok(()),
        }
    };
    if let Err(why) = wait::until(ADMISSION_LIMIT, follows).await {
        ctx.step.warn(why);
    }
    Ok(())
}

async fn await_rollout(ctx: &ClusterContext) -> Result<(), Failure> {
    let api = &ctx.state.api;
    // A pod on a node that is down can hold the rollout up for good.
    if !node::list(api).await?.iter().all(node::is_ready) {
        return Ok(());
    }
    let check = |workload: &_| rollout::rolled_out(workload, 0);
    match api
        .watch_until(policy::DAEMON_SET, ctx.timeout(), check)
        .await
    {
        Ok(_) => Ok(()),
        Err(why) => {
            let pods = rollout::explain(api, policy::NAME).await;
            Err(failure!("{ENFORCER} has not rolled out: {why}").with_output(pods))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::api::{items, text};

    #[test]
    fn the_templates_make_what_the_code_looks_for() {
        let why = Hindrance::NoQueue("node1".into());
        let api = ("2001:db8::1".to_owned(), 443);
        let both = [enforcer("a/b:v1", String::new(), api), refusal(&why)].map(Result::unwrap);
        let objects = Vec::from_iter(both.iter().flat_map(|rendered| rendered.objects()));
        assert!(objects.iter().all(|it| it.id().name == policy::NAME));
        let body = |kind| &objects.iter().find(|it| it.id().is(kind)).unwrap().body;

        let message = text(
            body("ValidatingAdmissionPolicy"),
            "/spec/validations/0/message",
        );
        assert_eq!(message, why.refusal());
        let container = &body("DaemonSet")["spec"]["template"]["spec"]["containers"][0];
        let queue = json!(format!("--nfqueue-id={}", layout::ENFORCER_QUEUE));
        assert!(items(container, "/command").contains(&queue), "{container}");
        assert_eq!(container["env"][1]["value"], "2001:db8::1");
        assert_eq!(container["env"][2]["value"], "443");
    }
}
