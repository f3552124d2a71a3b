//! Downloading and rendering the addons, once for a run.

use std::sync::Arc;

use futures::future::join_all;

use super::pass::{self as step, context, facts};
use super::{Addons, Loaded, versions};
use crate::addons::versions::{Installed, choose, lacking_held};
use crate::addons::{Claims, Faults, Part, Rendered, helm, offline};
use crate::base::event::{Change, Failure, Mode};
use crate::config::Declared;
use crate::config::addon::{Addon, Source, Start};
use crate::config::entry::Facts;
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
        if !versions::can_be_known(ctx).await {
            return Ok(());
        }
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
            let (mut facts, mut loaded) = (facts(ctx), Loaded::default());
            let declared = Vec::from_iter(ctx.cluster().enabled_addons());
            let installed = versions::installed(ctx).await;
            let found =
                |entry: &Declared| installed.as_ref().ok().and_then(|all| all.get(&entry.name));
            for entry in declared.iter().filter(|entry| entry.is_entry) {
                let version = choose(entry, found(entry), ctx.run.is_upgrade());
                facts.versions.insert(entry.name.clone(), version);
            }
            let (facts, mut loads) = (&facts, Vec::new());
            for entry in &declared {
                let unknown = installed.as_ref().err().filter(|_| entry.is_entry);
                let found = found(entry);
                loads.push(async move {
                    match unknown {
                        Some(failure) => Err(Faults::from(failure.clone())),
                        None => Box::pin(load_one(ctx, entry, facts, found)).await,
                    }
                });
            }
            for (entry, result) in declared.iter().zip(join_all(loads).await) {
                let result = result.map(|(rendered, moved)| {
                    loaded
                        .moves
                        .extend(moved.map(|change| (entry.name.clone(), change)));
                    rendered
                });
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

/// The addon, and the change of its version if there is one.
async fn load_one(
    ctx: &ClusterContext,
    declared: &Declared,
    facts: &Facts<'_>,
    installed: Option<&Installed>,
) -> Result<(Rendered, Option<Change>), Faults> {
    let (project, name) = (&ctx.run.project, &declared.name);
    let addon = declared.addon(facts).map_err(Failure::from)?;
    let (mut version, mut moved) = (addon.version.clone(), None);
    let chart = addon.sources.iter().find_map(|source| match source {
        Source::Chart(chart) => Some(chart),
        _ => None,
    });
    let is_held = version != declared.version;
    let explained = |faults: Faults| match is_held {
        true => lacking_held(faults, declared, facts.version_of(declared)),
        false => faults,
    };
    if let Some(installed) = installed {
        // A chart's version may be a range.
        if let Some(chart) = chart.filter(|_| is_held || semver::Version::parse(&version).is_err())
        {
            let package = helm::package(&context(ctx, Mode::Plan), &addon, chart).await;
            let package = package.map_err(|failure| explained(failure.into()))?;
            version = package.metadata().map_or(version, |chart| chart.version);
        }
        installed.check(declared, &version).map_err(Failure::from)?;
        let from = installed
            .version
            .as_ref()
            .filter(|from| from.to_string() != version);
        moved = from.map(|from| Change::new(format!("move {name} from {from} to {version}")));
    }
    let rendered = Rendered::load(addon, facts, project.downloads()).await;
    let rendered = rendered.and_then(|rendered| offline::fit(rendered, facts, project.bundle()));
    Ok((rendered.map_err(explained)?, moved))
}
