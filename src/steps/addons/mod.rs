//! The addons' steps. All of a group are tried before any is written; then each is applied as soon
//! as those that it needs are ready; last, those that have left the file are removed.

mod coredns;
pub(crate) mod pass;
mod removal;
mod sources;
pub(crate) mod versions;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};

use futures::future::join_all;
use tokio::sync::OnceCell;

use self::pass::{self as step, context};
use super::builder::{Builder, Steps, apply_only, with};
use super::context::{ClusterContext, is_blind};
use super::project::lock_file;
use crate::addons::{self, Claims, Faults, Pass, Rendered, Report, Upstream, needs, plain_http};
use crate::artifacts::download::Downloads;
use crate::base::event::{Change, Failure, Mode, Outcome};
use crate::base::lock;
use crate::base::problem::Problems;
use crate::config::addon::{Addon, NETWORK_POLICY, Start};
use crate::config::entry::Facts;
use crate::config::{Cluster, ProxyMode};

/// The addons of one run.
pub(crate) struct Addons {
    /// As the files alone tell them, for their order.
    outlines: Vec<Addon>,
    loaded: OnceCell<Loaded>,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Loaded {
    addons: BTreeMap<String, Result<Rendered, Faults>>,
    claims: Claims,
    /// Of the entries whose version changes.
    moves: BTreeMap<String, Change>,
}

#[derive(Default)]
struct Progress {
    /// Each addon's latest.
    reports: BTreeMap<String, Report>,
    /// Those with changes, or that need one with changes.
    moving: BTreeSet<String>,
}

/// Renders all that needs no download.
fn outlines(cluster: &Cluster) -> Result<Vec<Addon>, Problems> {
    let (facts, mut problems) = (Facts::offline(cluster), Problems::default());
    let built = cluster
        .enabled_addons()
        .map(|declared| declared.addon(&facts));
    let addons = Vec::from_iter(built.filter_map(|addon| problems.take(addon)));
    let further = cluster
        .addons
        .iter()
        .flat_map(|one| one.faults.iter().skip(1));
    problems.0.extend(further.cloned());
    if problems.is_empty() {
        problems.take(needs::check(&addons));
    }
    let downloads = Downloads::new(cluster.artifacts.downloads.clone(), lock_file(cluster));
    // A bundle may bring the file and its checksum.
    for addon in addons.iter().filter(|_| cluster.artifacts.bundle.is_none()) {
        problems.0.extend(plain_http::check(addon, &downloads).0);
    }
    problems.take(coredns::check(cluster));
    let mut claims = Claims::default();
    for addon in &addons {
        let rendered = Rendered::with(addon.clone(), &facts, &Upstream::new());
        problems.take(rendered.and_then(|rendered| claims.add(&rendered)));
    }
    problems.or(addons)
}

impl Addons {
    pub(crate) fn new(cluster: &Cluster) -> Result<Arc<Self>, Problems> {
        Ok(Arc::new(Self {
            outlines: outlines(cluster)?,
            loaded: OnceCell::new(),
            progress: Mutex::default(),
        }))
    }

    fn group(&self, start: Start) -> impl Iterator<Item = &Addon> {
        self.outlines
            .iter()
            .filter(move |addon| addon.start == start)
    }

    /// Adds the addons that nodes need, after `api`. They are waited for once `nodes` has ended.
    pub(crate) fn add_early(
        self: &Arc<Self>,
        steps: &mut Builder,
        api: Steps,
        nodes: Steps,
    ) -> Vec<Steps> {
        let applied = self.add_group(steps, Start::WithApi, "network-check", api);
        let mut last = Vec::new();
        if steps.run.project.cluster.network.proxy.mode == ProxyMode::None {
            let remove = with(self, |ctx, addons| async move {
                addons.remove_proxy(&ctx).await
            });
            let needs = Vec::from_iter(applied.values().copied().chain([api]));
            last.push(steps.on_cluster("proxy-removal", remove, needs));
        }
        for (name, earlier) in applied {
            let (addons, title) = (self.clone(), format!("addon {name} ready"));
            let settle =
                apply_only(|ctx: ClusterContext| async move { addons.settle(&ctx, &name).await });
            last.push(steps.on_cluster(&title, settle, [earlier, nodes.ended()]));
        }
        last
    }

    /// Adds the other addons, and then the removal of those that the file no longer has.
    /// Gives that last step.
    pub(crate) fn add_late(self: &Arc<Self>, steps: &mut Builder, after: Steps) -> Steps {
        let applied = self.add_group(steps, Start::WithNodes, "addon-check", after);
        let remove = with(self, |ctx, addons| async move {
            let removed = Box::pin(addons.remove_others(&ctx)).await;
            step::show_table(&ctx);
            removed
        });
        // What a failed addon was to replace stays.
        let needs = Vec::from_iter(applied.into_values().chain([after]));
        steps.on_cluster("addon-removal", remove, needs)
    }

    fn add_group(
        self: &Arc<Self>,
        steps: &mut Builder,
        start: Start,
        check: &str,
        after: Steps,
    ) -> BTreeMap<String, Steps> {
        let mut added = BTreeMap::new();
        if self.group(start).next().is_none() {
            return added;
        }
        let addons = self.clone();
        let try_all = move |ctx: ClusterContext| async move {
            Box::pin(addons.check(&ctx, start, false)).await?;
            match start {
                Start::WithNodes => ctx.unless_plan(addons.unhook_others(&ctx)).await,
                Start::WithApi => Ok(()),
            }
        };
        let checked = steps.on_cluster(check, try_all, [after]);
        for addon in self.group(start) {
            let (addons, name, addon) = (self.clone(), &addon.name, addon.clone());
            let apply = |ctx| async move { addons.apply(&ctx, &addon).await };
            let applied = steps.on_cluster(&format!("addon {name}"), apply, [checked]);
            added.insert(name.clone(), applied);
        }
        let step_of = |name: &String| added.get(name).copied().unwrap_or_default();
        for addon in self.group(start) {
            steps.order(
                step_of(&addon.name),
                &Vec::from_iter(addon.needs.iter().map(step_of)),
            );
        }
        added
    }

    fn progress(&self) -> MutexGuard<'_, Progress> {
        lock(&self.progress)
    }

    /// Addons belong to no host. A `node` command leaves them as they are.
    fn is_left_out(&self, ctx: &ClusterContext, start: Start) -> bool {
        let has_no_node =
            !ctx.is_plan() && !ctx.run.is_upgrade() && ctx.run.ready_nodes().is_empty();
        self.is_out_of_reach(ctx, start) || (start == Start::WithNodes && has_no_node)
    }

    /// The part of [`Self::is_left_out`] that is known before any change.
    fn is_out_of_reach(&self, ctx: &ClusterContext, start: Start) -> bool {
        let (run, state) = (&ctx.run, &ctx.state);
        let is_limited = run.request.is_some()
            || (run.options.limit.is_some() && (run.is_limited() || run.is_upgrade()));
        state.between_versions
            || match start {
                Start::WithApi => is_limited && !state.founding,
                Start::WithNodes => is_limited,
            }
    }

    /// In a plan, the CNI plugin is yet to be applied too, and so is `network.policy`.
    fn is_behind(&self, ctx: &ClusterContext, addon: &Addon) -> bool {
        let moving = &self.progress().moving;
        let mut early = self.group(Start::WithApi).map(|early| &early.name);
        addon.needs.iter().any(|need| moving.contains(need))
            || (ctx.is_plan() && step::has_changes(ctx, NETWORK_POLICY))
            || (ctx.is_plan()
                && addon.start == Start::WithNodes
                && early.any(|name| moving.contains(name)))
    }

    async fn try_one(
        &self,
        ctx: &ClusterContext,
        addon: &Addon,
        is_ahead: bool,
    ) -> Result<(), Faults> {
        let is_behind = is_ahead || self.is_behind(ctx, addon);
        let mut report = Report::default();
        let tried = async {
            let (rendered, claims) = self.rendered(ctx, &addon.name).await?;
            if is_blind(ctx).await {
                return Ok(());
            }
            let context = &context(ctx, Mode::Plan);
            Pass {
                context,
                claims,
                is_behind,
            }
            .converge(rendered, &mut report)
            .await
        };
        let tried: Result<(), Faults> = Box::pin(tried).await;
        if !is_ahead {
            let mut progress = self.progress();
            if is_behind || tried.is_err() || !report.is_current() {
                progress.moving.insert(addon.name.clone());
            }
            progress.reports.insert(addon.name.clone(), report);
        }
        tried
    }

    /// The server's dry run of a whole group. With `is_ahead`, the cluster is yet to be upgraded.
    pub(crate) async fn check(
        &self,
        ctx: &ClusterContext,
        start: Start,
        is_ahead: bool,
    ) -> Result<(), Failure> {
        // An upgrade that was killed while it moved the only API server must be able to go on.
        if self.is_left_out(ctx, start)
            || self.group(start).next().is_none()
            || (is_ahead && ctx.state.api.any_ready().await.is_err())
        {
            return Ok(());
        }
        let group = Vec::from_iter(self.group(start).cloned());
        let checking = async {
            let mut faults = Faults::default();
            let (waves, _) = needs::waves(&group, Addon::name_and_needs);
            for wave in waves {
                let tries =
                    Vec::from_iter(wave.iter().map(|addon| self.try_one(ctx, addon, is_ahead)));
                for tried in join_all(tries).await {
                    faults.take(tried);
                }
            }
            faults.or(())
        };
        step::interruptible(ctx, "check the addons", checking).await
    }

    async fn apply(&self, ctx: &ClusterContext, addon: &Addon) -> Result<(), Failure> {
        let (name, task) = (&addon.name, format!("apply {}", addon.name));
        if self.is_left_out(ctx, addon.start) {
            ctx.step.task(task, Outcome::Skipped);
            return Ok(());
        }
        ctx.run.pools.refuse_if_halted()?;
        let rendered = self.rendered(ctx, name).await;
        let (rendered, claims) = rendered.map_err(|faults| step::fail(ctx, &task, faults))?;
        if is_blind(ctx).await {
            let releases = rendered.releases().into_iter();
            let charts = releases.map(|chart| {
                Change::new(format!(
                    "install release {}/{}",
                    chart.namespace, chart.name
                ))
            });
            let changes = Vec::from_iter(rendered.objects().map(addons::creation).chain(charts));
            step::plan_blindly(ctx, name, changes).await;
            return Ok(());
        }
        let mut report = self.progress().reports.remove(name).unwrap_or_default();
        let mut applied = Ok(());
        if !ctx.is_plan() && self.progress().moving.contains(name) {
            let (context, is_behind) = (&context(ctx, Mode::Apply), self.is_behind(ctx, addon));
            let pass = Pass {
                context,
                claims,
                is_behind,
            };
            report = Report::default();
            applied = step::interruptible(ctx, &task, pass.converge(rendered, &mut report)).await;
        }
        if !report.changes.is_empty()
            && let Some(moved) = self.loaded(ctx).await.moves.get(name)
        {
            report.changes.insert(0, moved.clone());
        }
        step::tell(ctx, name, &task, &report, applied)?;
        self.progress().reports.insert(name.clone(), report);
        match addon.start {
            Start::WithApi => Ok(()),
            Start::WithNodes => ctx.unless_plan(self.settle(ctx, name)).await,
        }
    }

    async fn settle(&self, ctx: &ClusterContext, name: &str) -> Result<(), Failure> {
        let Some(report) = self.progress().reports.remove(name) else {
            return Ok(());
        };
        let task = format!("wait for {name}");
        let waiting = async {
            let (rendered, claims) = self.rendered(ctx, name).await?;
            if rendered.addon.policy.wait {
                let context = context(ctx, Mode::Apply);
                let pass = step::pass(&context, claims);
                let outcome = tokio::select! {
                    settled = Box::pin(pass.settle(rendered, &report)) => settled.map(|()| Outcome::Ok)?,
                    () = Box::pin(super::cloud::holds_up(ctx, name, &report)) => Outcome::Skipped,
                };
                ctx.step
                    .task(format!("check that {name} is ready"), outcome);
            }
            Ok(())
        };
        step::interruptible(ctx, &task, waiting).await
    }
}
