//! The release file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{self, Path, PathBuf};

use super::fields::{a_map, component_version, digest_hex, document, sha256, version};
use super::{Arch, Component, File, Image, Marks, REQUIRED_IMAGES, Release};
use crate::base::problem::{Problem, Problems, closest};
use crate::base::yaml::reader::{Findings, Reader};
use crate::base::yaml::{self, Node};

impl Release {
    pub(crate) fn load(file: &Path) -> Result<Release, Problems> {
        Self::parse(&yaml::read_text(file)?, file)
    }

    /// Accepts only a release that is complete for at least one architecture.
    pub(crate) fn parse(text: &str, file: &Path) -> Result<Release, Problems> {
        let root = yaml::parse(text, file)?;
        Findings::gather(|findings| release(&root, findings))
    }
}

fn release(root: &Node, findings: &Findings) -> Option<Release> {
    let keys = [&["format", "version", "components"][..], &Marks::KEYS].concat();
    let fields = document(root, "the release", &keys, findings)?;
    let version = fields.text("version", "a version such as 1.34.3", version);
    let marks = Marks::read(&fields);
    let listed = fields.required("components", "a map from names to components", a_map)?;
    let mut components = BTreeMap::new();
    for (name, _, node) in listed.entries() {
        components.extend(component(name, node, findings).map(|found| (name.to_owned(), found)));
    }
    require_components(listed, findings);
    let release = Release {
        version: version?,
        components,
        marks,
        location: root.get("version")?.location.clone(),
    };
    // An entry that failed to parse would be reported again as absent.
    if !findings.has_errors() {
        require_an_architecture(&release, findings);
    }
    Some(release)
}

fn require_components(listed: &Node, findings: &Findings) {
    let with_files = super::required_files(|name| listed.get(name).is_some());
    let with_files = with_files.into_iter().map(|(name, _)| name);
    let required: Vec<&str> = with_files.chain(REQUIRED_IMAGES).collect();
    for name in required.iter().filter(|name| listed.get(name).is_none()) {
        let others = listed.entries().map(|(other, ..)| other);
        let help = match closest(name, others.filter(|other| !required.contains(other))) {
            Some(other) => format!("is `{other}` a misspelling of it?"),
            None => "add it under `components`".to_owned(),
        };
        let message = format!("the release lacks the component {name}");
        findings.error(Problem::at(&listed.location, message).help(help));
    }
}

fn require_an_architecture(release: &Release, findings: &Findings) {
    let gaps = Arch::ALL.map(|arch| (arch, release.lacks(arch)));
    if let Some((arch, lacking)) = gaps.iter().min_by_key(|(_, lacking)| lacking.len()) {
        for what in lacking {
            let problem = problem!(&release.location, "the release lacks {what} for {arch}");
            findings.error(problem.help("add it to that component"));
        }
    }
}

fn component(name: &str, node: &Node, findings: &Findings) -> Option<Component> {
    let what = format!("the component {name}");
    let fields = Reader::of(node, &what, &["version", "files", "images"], findings)?;
    let version = fields.text("version", "a version such as 2.1.9", component_version);
    let files = fields.list("files").iter();
    let files: Vec<File> = files.filter_map(|node| file(node, findings)).collect();
    let images = fields.list("images").iter();
    let images: Vec<Image> = images.filter_map(|node| image(node, findings)).collect();

    let mut seen = BTreeSet::new();
    let file_keys = files
        .iter()
        .map(|f| (format!("file {} for {}", f.name, f.arch), &f.location));
    let image_keys = images
        .iter()
        .map(|i| (format!("image for {}", i.arch), &i.location));
    for (key, at) in file_keys.chain(image_keys) {
        if let Some(key) = seen.replace(key) {
            findings.error(problem!(at, "{what} has a second {key}").help("remove one of them"));
        }
    }
    Some(Component {
        version: version?,
        files,
        images,
    })
}

fn file(node: &Node, findings: &Findings) -> Option<File> {
    let keys = ["name", "arch", "path", "size", "sha256"];
    let fields = Reader::of(node, "a file", &keys, findings)?;
    let expected = "a file name of letters, digits and . _ -";
    let name = fields.text("name", expected, file_name);
    let arch = fields.text("arch", "amd64 or arm64", Arch::named);
    let expected = "a relative path that stays inside the bundle";
    let path = fields.text("path", expected, inner_path);
    let size = fields.text("size", "a number of bytes", |text| text.parse().ok());
    let sha256 = fields.text("sha256", "64 hex digits, as sha256sum prints", sha256);
    Some(File {
        name: name?,
        arch: arch?,
        sha256: sha256?,
        size: size?,
        path: path?,
        origin: None,
        location: node.location.clone(),
    })
}

fn image(node: &Node, findings: &Findings) -> Option<Image> {
    let fields = Reader::of(node, "an image", &["name", "arch", "digest"], findings)?;
    let expected = "registry, repository and tag, such as docker.io/library/haproxy:3.0.11";
    let name = fields.text("name", expected, reference);
    let arch = fields.text("arch", "amd64 or arm64", Arch::named);
    let digest = fields.text("digest", "sha256: and 64 hex digits", digest_hex);
    Some(Image {
        name: name?,
        arch: arch?,
        digest: format!("sha256:{}", digest?),
        location: node.location.clone(),
    })
}

/// Starts with a letter or digit, and holds only those and `punctuation`.
fn is_word(text: &str, punctuation: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn file_name(text: &str) -> Option<String> {
    is_word(text, "._-").then(|| text.to_owned())
}

fn inner_path(text: &str) -> Option<PathBuf> {
    let inward = |part| matches!(part, path::Component::Normal(_) | path::Component::CurDir);
    (!text.is_empty() && Path::new(text).components().all(inward)).then(|| text.into())
}

/// The kubelet asks for images by their full name, so one imported under a short name is not found.
fn reference(text: &str) -> Option<String> {
    let (registry, rest) = text.split_once('/')?;
    let (repository, tag) = rest.split_once(':')?;
    let full = (registry.contains(['.', ':']) || registry == "localhost")
        && (registry != "docker.io" || repository.contains('/'));
    let plain = is_word(registry, ".:-") && is_word(repository, "._/-") && is_word(tag, "._-");
    (full && plain).then(|| text.to_owned())
}
