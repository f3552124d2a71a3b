//! Downloading and rendering the addons, once for a run.

use std::sync::Arc;

use futures::future::join_all;

use super::pass::{self as step, context, facts};
use super::{Addons, Loaded};
use crate::addons::{Claims, Faults, Part, Rendered, helm, offline};
use crate::base::event::{Failure, Mode};
use crate::config::addon::{Addon, Start};
use crate::steps::builder::{Builder, Steps, with};
use crate::steps::context::ClusterContext;

impl Addons {
    /// Finds a dead mirror or a stray patch while no host has been changed. Gives the step that
    /// changes must wait for.
    pub(crate) fn add_sources(self: &Arc<Self>, steps: &mut Builder, after: Steps) -> Steps {
        if self.outlines.is_empty() {
            return after;
        }
        let fetch = with(self, |ctx, addons| async move {
            step::interruptible(&ctx, "fetch the addons", addons.fetch_all(&ctx)).await
        });
        steps.on_cluster("addon-sources", fetch, [after])
    }

    async fn fetch_all(&self, ctx: &ClusterContext) -> Result<(), Faults> {
        let (mut fetches, mut faults) = (Vec::new(), Faults::default());
        for start in [Start::WithApi, Start::WithNodes] {
            if !self.is_out_of_reach(ctx, start) {
                for addon in self.group(start) {
                    fetches.push(self.fetch(ctx, addon));
                }
            }
        }
        for fetched in join_all(fetches).await {
            faults.take(fetched);
        }
        faults.or(())
    }

    async fn fetch(&self, ctx: &ClusterContext, addon: &Addon) -> Result<(), Faults> {
        let (rendered, _) = self.rendered(ctx, &addon.name).await?;
        let context = context(ctx, Mode::Plan);
        let placed = |failure: Failure| match &addon.location {
            Some(location) => failure.at(location),
            None => failure,
        };
        for part in &rendered.parts {
            let Part::Chart(chart) = part else { continue };
            let package = Box::pin(helm::package(&context, &rendered.addon, chart)).await;
            package.map_err(placed)?;
            // A cluster whose releases are current needs no helm.
            if let Some(plane) = context
                .control_planes
                .first()
                .filter(|_| ctx.state.founding)
            {
                let binary = Box::pin(context.helm.binary(plane.arch)).await;
                let binary = binary.map_err(placed)?;
                Box::pin(context.helm.local(&binary)).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn loaded(&self, ctx: &ClusterContext) -> &Loaded {
        let load = || async {
            let (facts, downloads) = (&facts(ctx), ctx.run.project.downloads());
            let declared = Vec::from_iter(ctx.cluster().enabled_addons());
            let mut loads = Vec::new();
            for entry in &declared {
                loads.push(async move {
                    let addon = entry.addon(facts).map_err(Failure::from)?;
                    let rendered = Rendered::load(addon, facts, downloads).await?;
                    offline::fit(rendered, facts, ctx.run.project.bundle())
                });
            }
            let mut loaded = Loaded::default();
            for (entry, result) in declared.iter().zip(join_all(loads).await) {
                let mut result = result
                    .and_then(|rendered| Ok(loaded.claims.add(&rendered).map(|()| rendered)?));
                if let Err(faults) = &mut result {
                    loaded.claims.add_unread(&entry.name);
                    for fault in &mut faults.0 {
                        *fault = fault.clone().at(&entry.location);
                    }
                }
                loaded.addons.insert(entry.name.clone(), result);
            }
            loaded
        };
        self.loaded.get_or_init(load).await
    }

    pub(crate) async fn rendered(
        &self,
        ctx: &ClusterContext,
        name: &str,
    ) -> Result<(&Rendered, &Claims), Faults> {
        let loaded = self.loaded(ctx).await;
        let found = loaded.addons.get(name);
        let found = found.ok_or_else(|| failure!("there is no addon {name}"))?;
        Ok((found.as_ref().map_err(Faults::clone)?, &loaded.claims))
    }
}
