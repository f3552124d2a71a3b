//! kube-proxy and cluster DNS, and the proof that they and the pod network carry traffic.

use std::ops::Bound;
use std::time::Duration;

use crate::addon::{self, Object, rollout};
use crate::event::{Change, Failure, Outcome};
use crate::network::proof;
use crate::wait;
use crate::workflow::run::{Site, Stage};
use crate::workflow::variables;

/// Every node is Ready by then, so traffic that has not passed in this time is being dropped.
const PROOF_LIMIT: Duration = Duration::from_secs(60);

/// Whether this is a plan with no API to ask. If so, reports what can be said about `task`.
pub async fn plan_is_blind(stage: &Stage, task: &str, on_new_cluster: Vec<Change>) -> bool {
    if !stage.is_plan() {
        return false;
    }
    let outcome = match stage.view.founding {
        true => Outcome::of(on_new_cluster),
        false => match stage
            .run
            .api_answers
            .get_or_init(|| async { stage.view.api.any_ready().await.is_ok() })
            .await
        {
            true => return false,
            false => Outcome::Unknown("no API server is ready".to_owned()),
        },
    };
    stage.step.task(task, outcome);
    true
}

pub async fn addon(stage: &Stage, name: &str) -> Result<(), Failure> {
    let task = format!("apply {name}");
    let objects = addon::render(name, &variables::for_manifests(stage)?)?;
    if stage.run.is_limited() {
        stage.step.task(task, Outcome::Skipped);
    } else if !plan_is_blind(stage, &task, objects.iter().map(Object::creation).collect()).await {
        let changes = addon::converge(&stage.view.api, &objects, stage.mode()).await;
        stage.step.task(
            &task,
            Outcome::of(changes.map_err(|failure| failure.in_task(&task))?),
        );
    }
    Ok(())
}

pub async fn addons(stage: Stage) -> Result<(), Failure> {
    futures::try_join!(addon(&stage, "kube-proxy"), addon(&stage, "coredns")).map(drop)
}

pub async fn rollouts(stage: Stage) -> Result<(), Failure> {
    if stage.is_plan() {
        return Ok(());
    }
    let api = &stage.view.api;
    let excused = stage
        .view
        .roster
        .nodes()
        .count()
        .saturating_sub(stage.run.ready_nodes().len()) as u64;
    for workload in rollout::BUILT_IN {
        let (name, app, path) = (workload.name, workload.app, workload.path());
        let rolled_out = async {
            match api
                .watch_until(&path, stage.timeout(), |workload| {
                    rollout::rolled_out(workload, excused)
                })
                .await
            {
                Ok(_) => Ok(()),
                Err(why) => Err(Failure::new(format!("{name} has not rolled out: {why}"))
                    .with_output(rollout::explain(api, app).await)),
            }
        };
        stage.waiting(name, rolled_out).await?;
        stage
            .step
            .task(format!("check that {name} has rolled out"), Outcome::Ok);
    }
    Ok(())
}

/// Each node tries the next one's pods, so that the checks form a ring, and then cluster DNS.
pub async fn verify(site: Site) -> Result<(), Failure> {
    if site.is_plan() {
        return Ok(());
    }
    let (here, limit) = (&site.here, PROOF_LIMIT.min(site.timeout()));
    let next = {
        let ready = site.run.ready_nodes();
        let mut ring = ready
            .range::<str, _>((Bound::Excluded(here.member.name.as_str()), Bound::Unbounded))
            .chain(ready.iter());
        ring.find(|name| **name != here.member.name)
            .and_then(|name| site.view.present.get(name))
    };
    if let Some((name, block)) =
        next.and_then(|next| Some((&next.member.name, next.member.pod_block?)))
    {
        let dropped = |why: String| {
            Failure::new(format!("pod traffic from this node does not reach {name} ({block}): {why}"))
                .with_help("clouds drop routed pod traffic: set network.encapsulation to vxlan, and let UDP port 4789 pass between nodes")
        };
        let passes = wait::until(limit, || proof::reaches_block(&here.host, block));
        site.waiting("pod traffic to pass", async {
            passes.await.map_err(dropped)
        })
        .await?;
    }
    let silent = |why: String| {
        Failure::new(format!("cluster DNS does not answer on this node: {why}"))
            .with_help("see the log of kube-proxy's pod on this node")
    };
    let answers = wait::until(limit, || {
        proof::resolves(&here.host, &site.cluster().network)
    });
    site.waiting("cluster DNS to answer", async {
        answers.await.map_err(silent)
    })
    .await?;
    site.step.task("check pod traffic and DNS", Outcome::Ok);
    Ok(())
}
