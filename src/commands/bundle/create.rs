//! `bundle create`: decides what a cluster needs, gathers it, and writes it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use semver::Version;

pub(crate) use super::route::Start;
use super::{Callbacks, route};
use crate::artifacts::download::registry::Name;
use crate::artifacts::download::{Downloads, Fetched};
use crate::artifacts::release::{self, Arch, Catalogue, Release};
use crate::artifacts::{Bundle, Contents, Destination, Images, Packing};
use crate::base::event::Failure;
use crate::base::hash;
use crate::base::problem::{Problem, Problems};
use crate::config::Cluster;
use crate::steps::project;
use crate::steps::project::source::Upstream;

pub(crate) struct Request {
    pub out: PathBuf,
    /// A bundle, or the word `upstream`.
    pub source: Option<PathBuf>,
    pub archs: Vec<Arch>,
    pub from: Option<Start>,
    pub images: Vec<Name>,
    pub skipped: Vec<glob::Pattern>,
}

/// What to bundle, as far as that is known without the network.
pub(crate) struct BundleSpec {
    pub cluster: Cluster,
    pub request: Request,
    pub source: Option<Bundle>,
    pub target: Release,
    pub downloads: Downloads,
    pub catalogue: Catalogue,
    /// The binary in each of upstream's archives, by address.
    pub helms: tokio::sync::Mutex<BTreeMap<String, Fetched>>,
    releases: Vec<Release>,
    destination: Destination,
    /// For the user.
    origin: String,
}

/// The bundle while its contents are gathered.
pub(crate) struct Draft<'a> {
    pub spec: &'a BundleSpec,
    pub ui: Callbacks<'a>,
    pub packing: Packing,
    pub contents: Contents,
    pub images: Images,
}

pub(crate) struct Created {
    pub releases: Vec<Version>,
    pub archs: Vec<Arch>,
    pub images: usize,
    pub downloads: usize,
    pub bytes: u64,
}

fn is_same(path: &Path, other: &Path) -> bool {
    matches!((path.canonicalize(), other.canonicalize()), (Ok(path), Ok(other)) if path == other)
}

/// `None` stands for upstream.
fn source_of(cluster: &Cluster, request: &Request) -> Result<Option<PathBuf>, Problem> {
    match &request.source {
        Some(word) if word.as_os_str() == "upstream" => Ok(None),
        Some(path) if is_same(path, &request.out) => {
            Err(Problem::new("--source and --out name the same bundle"))
        }
        Some(path) => Ok(Some(path.clone())),
        None => {
            let named = cluster.artifacts.bundle.clone();
            Ok(named.filter(|path| path.exists() && !is_same(path, &request.out)))
        }
    }
}

impl BundleSpec {
    pub(crate) fn new(mut cluster: Cluster, mut request: Request) -> Result<Self, Problems> {
        // That registry is yet to be loaded from this bundle.
        cluster.image_registry = None;
        let settings = cluster.artifacts.downloads.clone();
        let destination = Destination::new(&request.out)?;
        let mut catalogue = project::catalogue(&cluster)?;
        let path = source_of(&cluster, &request)?;
        let open = |path: &PathBuf| project::bundle::open(path, &settings);
        let mut source = path.as_ref().map(open).transpose()?;
        if let Some(source) = &mut source {
            source.mark(&catalogue)?;
        }
        let mut upstream = Upstream::new(&cluster);
        let (target, available) = match &source {
            Some(source) => {
                let mut target = project::chosen(&cluster, source, &catalogue)?;
                target.components.remove(project::bundle::ADDON_IMAGES);
                (target, source.releases())
            }
            None => {
                let start = request.from.iter().flat_map(|from| &from.exact);
                start.for_each(|version| catalogue.admit(version));
                let target = upstream.choose(&cluster, &mut catalogue)?;
                (target, upstream.releases.as_slice())
            }
        };
        let releases = route::releases(available, request.from.as_ref(), &target)?;
        let releases = Vec::from_iter(releases.into_iter().cloned());
        request.archs = match (request.archs.is_empty(), &source) {
            (false, _) => BTreeSet::from_iter(request.archs).into_iter().collect(),
            (true, None) => vec![Arch::Amd64],
            (true, Some(_)) => {
                (Arch::ALL.into_iter().filter(|arch| target.supports(*arch))).collect()
            }
        };
        let mut problems = Problems::default();
        for release in releases.iter().filter(|_| source.is_some()) {
            for arch in request.archs.iter().filter(|a| !release.supports(**a)) {
                let message = format!("release {} has no files for {arch}", release.version);
                let help = "leave that --arch out, or add `--source upstream`";
                problems.push(Problem::at(&release.location, message).help(help));
            }
        }
        let mut bundled_files = source.as_ref().and_then(Bundle::bundled_files);
        if let Some(files) = &mut bundled_files {
            files.is_only_source = false;
        }
        problems.or(Self {
            downloads: Downloads::new(settings, project::lock_file(&cluster))
                .with_bundled_files(bundled_files),
            origin: path.map_or("upstream".to_owned(), |path| path.display().to_string()),
            cluster,
            catalogue,
            helms: Default::default(),
            request,
            source,
            target,
            releases,
            destination,
        })
    }

    pub(crate) async fn create(&self, ui: Callbacks<'_>) -> Result<Created, Failure> {
        let mut draft = Draft {
            spec: self,
            ui,
            packing: Packing::default(),
            contents: Contents::default(),
            images: Images::new(),
        };
        // A run that is cut off then goes on with the same files, which the cache holds.
        self.downloads.keep_pins()?;
        for release in &self.releases {
            (ui.note)(format!(
                "Kubernetes {} from {}",
                release.version, self.origin
            ));
            Box::pin(draft.add_release(release)).await?;
        }
        Box::pin(draft.add_addons()).await?;
        draft.contents.packages = super::list::packages(&self.cluster);
        let out = self.request.out.display();
        (ui.progress)(format!("writing {out}"));
        let written = (draft.seal()).and_then(|()| self.destination.write(&draft.packing));
        let bytes = written.map_err(|error| failure!("cannot write {out}: {error}"))?;
        if self.cluster.kubernetes.version.patch.is_none() {
            let file = project::lock_file(&self.cluster);
            let failed = |error| failure!("cannot write {}: {error}", file.display());
            release::pin(&file, &self.target).map_err(failed)?;
        }
        Ok(Created {
            releases: draft.contents.releases.into_keys().collect(),
            archs: self.request.archs.clone(),
            images: draft.images.len(),
            downloads: draft.contents.downloads.len(),
            bytes,
        })
    }
}

impl Draft<'_> {
    /// Adds the files that describe the others.
    fn seal(&mut self) -> std::io::Result<()> {
        self.add_layout()?;
        self.contents.downloads.sort();
        self.contents.downloads.dedup();
        let text = self.contents.text();
        let marker = format!("format: 1\ncontents: \"{}\"\n", hash::sha256(&text));
        self.packing.bytes(Contents::FILE, text);
        self.packing.bytes("bundle.yaml", marker);
        Ok(())
    }
}
