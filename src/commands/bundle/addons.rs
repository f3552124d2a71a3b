//! Gathers the addons' manifests, charts, binaries and images.

use serde_json::Value;
use tempfile::TempPath;

use super::create::Draft;
use crate::addons::catalogue::{kube_vip, tools};
use crate::addons::{Faults, Part, Rendered, helm, offline, release_name};
use crate::artifacts::download::registry::Name;
use crate::artifacts::download::{BundledFile, Source};
use crate::base::event::Failure;
use crate::base::problem::Problem;
use crate::config::addon::Addon;
use crate::config::entry::Facts;

const SKIP_HELP: &str = "--skip-image leaves out an image that the nodes pull for themselves";

fn as_one(Faults(mut faults): Faults) -> Failure {
    let first = faults.drain(..faults.len().min(1)).next();
    let first = first.unwrap_or_else(|| Failure::new("the addon cannot be rendered"));
    let others = Vec::from_iter(faults.iter().map(|fault| fault.message.as_str()));
    match others.is_empty() {
        true => first,
        false => first.with_output(others.join("\n")),
    }
}

impl Draft<'_> {
    pub(crate) async fn add_addons(&mut self) -> Result<(), Failure> {
        let (spec, mut helm) = (self.spec, None);
        let (cluster, facts) = (&spec.cluster, Facts::offline(&spec.cluster));
        for name in &spec.request.images {
            self.add_image(name, None).await?;
        }
        let mut addons = Vec::from_iter(kube_vip::outline(&facts));
        for declared in cluster.enabled_addons() {
            self.contents.addons.insert(declared.name.clone());
            addons.push(declared.addon(&facts)?);
        }
        for addon in addons.into_iter().filter(|addon| !addon.sources.is_empty()) {
            (self.ui.note)(format!("addon {}", addon.name));
            let location = addon.location.clone();
            let added = Box::pin(self.add_addon(addon, &facts, &mut helm)).await;
            added.map_err(|failure| location.iter().fold(failure, Failure::at))?;
        }
        if let Some((_, krew)) = cluster.entry::<tools::Krew>() {
            for arch in &spec.request.archs {
                self.add_download(&tools::krew_archive(&krew.version, *arch).0)
                    .await?;
            }
        }
        Ok(())
    }

    async fn add_addon(
        &mut self,
        addon: Addon,
        facts: &Facts<'_>,
        binary: &mut Option<TempPath>,
    ) -> Result<(), Failure> {
        let (spec, progress) = (self.spec, self.ui.progress);
        for source in &addon.sources {
            if let crate::config::addon::Source::Upstream { url, sha256 } = source.clone() {
                self.add_download(&Source { url, sha256 }).await?;
            }
        }
        let rendered = Rendered::load(addon, facts, &spec.downloads)
            .await
            .map_err(as_one)?;
        let addon = &rendered.addon;
        let mut objects = Vec::from_iter(rendered.objects().map(|object| object.body.clone()));
        for part in &rendered.parts {
            let Part::Chart(chart) = part else { continue };
            let (package, shelved) =
                helm::fetch_for_bundle(&spec.downloads, addon, chart, progress).await?;
            if let Some(shelved) = shelved {
                self.shelve(shelved).await?;
            }
            let binary = match binary {
                Some(binary) => binary,
                None => binary.insert(spec.local_helm(progress).await?),
            };
            let made = helm::preview(binary, addon, chart, &package, &spec.target.version);
            let made = match made.await {
                Err(failure) if chart.reads_the_cluster() => {
                    let message =
                        format!("{} without its values from the cluster", failure.message);
                    (self.ui.warn)(Problem::new(message).help("add its images with --image"));
                    Vec::new()
                }
                made => made?,
            };
            for image in made.iter().flat_map(offline::always_pulled) {
                let release = release_name::release_name(addon, chart);
                (self.ui.warn)(Problem::new(offline::pull_warning(&release, &image)));
            }
            objects.extend(made);
        }
        self.add_images_of(&objects, &addon.name).await
    }

    async fn add_images_of(&mut self, objects: &[Value], addon: &str) -> Result<(), Failure> {
        for image in objects.iter().flat_map(offline::pulled) {
            // Such as a placeholder that a webhook replaces.
            let Ok(name) = Name::parse(&image) else {
                (self.ui.warn)(problem!("{image:?} of {addon} is not an image's name"));
                continue;
            };
            (self.add_image(&name, Some(addon)).await).map_err(|mut failure| {
                let others = failure.help.take().map(|help| format!("{help}; "));
                failure.with_help(others.unwrap_or_default() + SKIP_HELP)
            })?;
        }
        for image in objects.iter().flat_map(offline::hinted) {
            if let Ok(name) = Name::parse(&image)
                && let Err(failure) = self.add_image(&name, Some(addon)).await
            {
                let message = format!("{addon} may need an image that is left out: {failure}");
                (self.ui.warn)(Problem::new(message));
            }
        }
        Ok(())
    }

    async fn add_download(&mut self, source: &Source) -> Result<(), Failure> {
        let (downloads, progress) = (&self.spec.downloads, self.ui.progress);
        let file = downloads.fetch_showing(source, progress).await?;
        self.shelve(BundledFile::new(&source.url, &file)).await
    }

    async fn shelve(&mut self, shelved: BundledFile) -> Result<(), Failure> {
        let file = self.spec.downloads.cached(&shelved.sha256).await?;
        let file = file.ok_or_else(|| failure!("{} has left the cache", shelved.url))?;
        self.packing
            .copy(shelved.path(), file.path, &shelved.sha256);
        self.contents.downloads.push(shelved);
        Ok(())
    }
}
