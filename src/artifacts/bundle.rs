//! A folder of releases with their files and images. `docs/bundles.md` describes the layout.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{fs, io};

use futures::future::join_all;
use tokio::sync::OnceCell;

use super::Contents;
use super::blob::Blob;
use super::download::BundledFiles;
use super::download::registry::Name;
use super::oci::{BLOBS, Manifest};
use super::release::{Catalogue, File, Image, Release, document};
use crate::base::problem::{Problem, Problems};
use crate::base::yaml::reader::Findings;
use crate::base::{hash, lock, yaml};

type Verdict = Arc<OnceCell<Result<(), Problem>>>;

#[derive(Debug)]
pub struct Bundle {
    /// With links resolved.
    root: PathBuf,
    releases: Vec<Release>,
    /// Only in one that `bundle create` made.
    contents: Option<Contents>,
    /// The images of `contents`, each with the addons that name it.
    pub(super) loadable: Vec<(BTreeSet<String>, Image)>,
    /// By path and checksum. Many hosts ask about one blob at once, and it is hashed once.
    verdicts: Mutex<HashMap<(PathBuf, String), Verdict>>,
}

impl Bundle {
    /// Reads every release. Their files are left to `check` and `verify`.
    pub fn open(folder: &Path) -> Result<Bundle, Problems> {
        let not_a_bundle = |cause: String| {
            problem!("{} is not a bundle: {cause}", folder.display())
                .help("name the folder that holds bundle.yaml and releases/")
        };
        let root = folder
            .canonicalize()
            .map_err(|e| not_a_bundle(e.to_string()))?;
        let marker = folder.join("bundle.yaml");
        if matches!(marker.try_exists(), Ok(false)) || !root.is_dir() {
            return Err(not_a_bundle("it has no bundle.yaml".to_owned()).into());
        }
        let findings = Findings::default();
        let (marker, keys) = (yaml::load(&marker)?, ["format", "contents"]);
        let Some(fields) = document(&marker, "the bundle", &keys, &findings) else {
            return Err(findings.finish().0);
        };
        let sum = |node: &yaml::Node| super::pins::sha256(node.as_text()?);
        let contents = (fields.optional("contents", "a SHA-256 checksum", sum))
            .map(|sum| Contents::read(&root, sum, &marker.location))
            .transpose()?;
        let (mut problems, _) = findings.finish();
        let files = release_files(&folder.join("releases"))
            .map_err(|error| not_a_bundle(format!("releases/: {error}")))?;
        if files.is_empty() {
            return Err(not_a_bundle("releases/ holds no .yaml file".to_owned()).into());
        }
        let mut releases = BTreeMap::<_, Release>::new();
        for file in files {
            let Some(release) = problems.take(Release::load(&file)) else {
                continue;
            };
            let (version, at) = (release.version.clone(), release.location.clone());
            if let Some(first) = releases.insert(version.clone(), release) {
                let twice = problem!(&at, "the release {version} is in {} too", first.location);
                problems.push(twice.help("remove one of them"));
            }
        }
        problems.or(Bundle {
            loadable: (contents.iter().flat_map(|list| list.loadable(&root))).collect(),
            contents,
            root,
            releases: releases.into_values().collect(),
            verdicts: Mutex::default(),
        })
    }

    /// Gives the releases the marks that `catalogue` has for them.
    pub(crate) fn mark(&mut self, catalogue: &Catalogue) -> Result<(), Problems> {
        let mut problems = Problems::default();
        for release in &mut self.releases {
            problems.take(catalogue.mark(release));
        }
        problems.or(())
    }

    /// Leaves each release only the runtime's components that are `used`.
    pub(crate) fn keep_runtime(&mut self, used: &[&str]) {
        (self.releases.iter_mut()).for_each(|release| release.keep_runtime(used));
    }

    /// Oldest first.
    pub fn releases(&self) -> &[Release] {
        &self.releases
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.root
    }

    pub(crate) fn contents(&self) -> Option<&Contents> {
        self.contents.as_ref()
    }

    /// The addons' downloads, as a run's only source of them.
    pub(crate) fn bundled_files(&self) -> Option<BundledFiles> {
        Some(BundledFiles {
            bundle: self.root.clone(),
            files: self.contents()?.downloads.clone(),
            is_only_source: true,
            has_pins: true,
        })
    }

    /// Whether it was gathered for the addons.
    pub(crate) fn has_image(&self, name: &Name) -> bool {
        let name = name.on_a_node();
        self.loadable.iter().any(|(_, image)| image.name == name)
    }

    /// All of `release` and of the addons is present and of the right size. Reads only manifests.
    pub(crate) fn check(&self, release: &Release) -> Result<(), Problems> {
        let components = release.components.values();
        let files: Vec<&File> = components.clone().flat_map(|c| &c.files).collect();
        let mut images: Vec<&Image> = components.flat_map(|c| &c.images).collect();
        images.extend(self.loadable.iter().map(|(_, image)| image));
        let mut problems = Problems::default();
        let mut blobs = self.blobs(&files, &images, &mut problems);
        blobs.extend(self.download_blobs());
        for blob in blobs {
            problems.take(self.check_blob(&blob));
        }
        problems.or(())
    }

    /// Hashes whatever of these has not been hashed since the bundle was opened.
    pub async fn verify(&self, files: &[&File], images: &[&Image]) -> Result<(), Problems> {
        let mut problems = Problems::default();
        let blobs = self.blobs(files, images, &mut problems);
        for verdict in join_all(blobs.iter().map(|blob| self.verify_blob(blob))).await {
            problems.take(verdict);
        }
        problems.or(())
    }

    pub(super) fn file(&self, file: &File) -> Blob {
        Blob {
            path: self.root.join(&file.path),
            sha256: file.sha256.clone(),
            size: file.size,
            what: format!("the file {}", file.name),
            location: file.location.clone(),
        }
    }

    pub(super) fn manifest(&self, image: &Image) -> Result<Manifest, Problem> {
        Manifest::among(&self.root.join(BLOBS), image)
    }

    /// Each once, however many images share it.
    fn blobs(&self, files: &[&File], images: &[&Image], problems: &mut Problems) -> Vec<Blob> {
        let mut blobs: Vec<Blob> = files.iter().map(|file| self.file(file)).collect();
        for manifest in images
            .iter()
            .filter_map(|i| problems.take(self.manifest(i)))
        {
            blobs.extend(manifest.blobs().cloned());
        }
        blobs.sort_by(|a, b| (&a.path, &a.sha256, a.size).cmp(&(&b.path, &b.sha256, b.size)));
        blobs.dedup_by(|a, b| (&a.path, &a.sha256, a.size) == (&b.path, &b.sha256, b.size));
        blobs
    }

    pub(super) fn check_blob(&self, blob: &Blob) -> Result<(), Problem> {
        let real = blob.path.canonicalize().map_err(|e| blob.unreadable(&e))?;
        if !real.starts_with(&self.root) {
            let real = real.display();
            let problem = blob.fault(&format!("leaves the bundle, by a link to {real}"));
            return Err(problem.help("put the file itself in the bundle"));
        }
        match (blob.size_on_disk()?, blob.size) {
            (size, due) if size == due => Ok(()),
            (size, due) => Err(blob.fault(&format!("is damaged: it has {size} bytes, not {due}"))),
        }
    }

    pub(super) async fn verify_blob(&self, blob: &Blob) -> Result<(), Problem> {
        self.check_blob(blob)?;
        let key = (blob.path.clone(), blob.sha256.clone());
        let verdict = lock(&self.verdicts).entry(key).or_default().clone();
        let hash = || async {
            let copy = blob.clone();
            let task = tokio::task::spawn_blocking(move || copy.verify());
            task.await.map_err(|error| blob.unreadable(&error.into()))?
        };
        verdict.get_or_init(hash).await.clone()
    }
}

impl Blob {
    pub(crate) fn fault(&self, fault: &str) -> Problem {
        let message = format!("{} {fault} ({})", self.what, self.path.display());
        Problem::at(&self.location, message).help(format!(
            "copy or build the bundle again; the SHA-256 checksum must be {}",
            self.sha256
        ))
    }

    pub(crate) fn unreadable(&self, error: &io::Error) -> Problem {
        match error.kind() {
            io::ErrorKind::NotFound => self.fault("is missing from the bundle"),
            _ => self.fault(&format!("cannot be read: {error}")),
        }
    }

    pub(crate) fn size_on_disk(&self) -> Result<u64, Problem> {
        match fs::metadata(&self.path) {
            Ok(metadata) if metadata.is_file() => Ok(metadata.len()),
            Ok(_) => Err(self.fault("is not a regular file")),
            Err(error) => Err(self.unreadable(&error)),
        }
    }

    /// Its bytes, if they are the promised ones.
    pub(crate) fn read(&self) -> Result<Vec<u8>, Problem> {
        let bytes = fs::read(&self.path).map_err(|error| self.unreadable(&error))?;
        self.compare(&hash::sha256(&bytes)).map(|()| bytes)
    }

    pub(crate) fn verify(&self) -> Result<(), Problem> {
        let found = fs::File::open(&self.path).and_then(hash::sha256_of);
        self.compare(&found.map_err(|error| self.unreadable(&error))?)
    }

    fn compare(&self, found: &str) -> Result<(), Problem> {
        match found == self.sha256 {
            true => Ok(()),
            false => Err(self.fault(&format!("is damaged: its checksum is {found}"))),
        }
    }
}

/// Hidden files are left out: editors and macOS leave them beside the real ones.
fn release_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let (entry_name, path) = entry.map(|entry| (entry.file_name(), entry.path()))?;
        let is_yaml = path
            .extension()
            .is_some_and(|end| end == "yaml" || end == "yml");
        if is_yaml && !entry_name.as_encoded_bytes().starts_with(b".") {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}
