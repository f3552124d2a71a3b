//! `cluster.lock`: what was chosen or first seen once, and holds from then on.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use semver::Version;
use serde_json::Value;

use crate::base::problem::{Location, Problem};
use crate::base::yaml::{self, Node};

/// Format 1 holds only `kubernetes`, and 2 no `images`. The oldest that suffices is written.
const NEWEST_FORMAT: u64 = 3;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Pins {
    pub kubernetes: Option<Version>,
    /// The SHA-256 of each file, by its upstream address.
    pub downloads: BTreeMap<String, String>,
    /// By the chart as it was asked for: its place, its name and its range of versions.
    pub charts: BTreeMap<String, ChartPin>,
    /// The SHA-256 of each image's manifest, by [`image_key`].
    pub images: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ChartPin {
    pub version: String,
    pub url: String,
    pub sha256: String,
}

impl Pins {
    /// A file that does not exist pins nothing. Also gives the line of `kubernetes`.
    pub(crate) fn read(file: &Path) -> Result<(Self, Location), Problem> {
        let whole = Location::new(file, 0);
        if matches!(file.try_exists(), Ok(false)) {
            return Ok((Self::default(), whole));
        }
        let read = || {
            let yaml::Document { root, duplicates } = yaml::Document::load(file)?;
            if let Some(duplicate) = duplicates.into_iter().next() {
                return Err(duplicate);
            }
            let at = root.get("kubernetes").map_or(&whole, |node| &node.location);
            Ok((Self::parse(&root)?, at.clone()))
        };
        read().map_err(|problem: Problem| {
            let remove = "remove the file to pin everything afresh";
            let help = match &problem.help {
                Some(help) => format!("{help}; or {remove}"),
                None => remove.to_owned(),
            };
            problem.help(help)
        })
    }

    fn parse(root: &Node) -> Result<Self, Problem> {
        let at = known_format(root, "the lock file", NEWEST_FORMAT)?;
        if root.entries().count() == 1 {
            return Err(Problem::at(at, "the lock file pins nothing"));
        }
        let mut pins = Self::default();
        for (key, at, node) in root.entries() {
            match key {
                "format" => {}
                "kubernetes" => pins.kubernetes = Some(expect(node, VERSION, version)?),
                "downloads" => pins.downloads = each(node, |sum| expect(sum, SHA256, sha256))?,
                "images" => pins.images = each(node, |sum| expect(sum, SHA256, sha256))?,
                "charts" => pins.charts = each(node, chart)?,
                _ => {
                    let cause = format!("unknown key `{}` in the lock file", key.escape_debug());
                    return Err(Problem::at(at, cause));
                }
            }
        }
        Ok(pins)
    }

    /// Changes the file as it is now, keeping every other pin. Says whether that changed it.
    pub(crate) fn update(file: &Path, change: impl FnOnce(&mut Self)) -> io::Result<bool> {
        // The file itself is replaced, so its folder is what two runs lock.
        let folder = file.parent().filter(|dir| !dir.as_os_str().is_empty());
        let guard = File::open(folder.unwrap_or(Path::new(".")))?;
        // NFS cannot lock a folder. The file is still replaced whole.
        let _ = guard.lock();
        // What cannot be read may be a newer provision's, or a merge conflict: not ours to overwrite.
        let (before, _) = Self::read(file).map_err(|why| io::Error::other(why.to_string()))?;
        let mut after = before.clone();
        change(&mut after);
        if after == before {
            return Ok(false);
        }
        let new = file.with_added_extension(format!("{}.new", std::process::id()));
        let written = File::create(&new).and_then(|mut output| {
            output.write_all(after.text().as_bytes())?;
            output.sync_all()?;
            fs::rename(&new, file)
        });
        if written.is_err() {
            let _ = fs::remove_file(&new);
        }
        written.map(|()| true)
    }

    fn text(&self) -> String {
        let quoted = |text: &str| Value::from(text).to_string();
        let format = match self.downloads.is_empty() && self.charts.is_empty() {
            _ if !self.images.is_empty() => NEWEST_FORMAT,
            true => 1,
            false => 2,
        };
        let mut lines = vec![
            "# Written by provision. Commit it, so that everyone installs the same files.".into(),
            format!("format: {format}"),
        ];
        lines.extend((self.kubernetes.iter()).map(|version| format!("kubernetes: {version}")));
        for (section, sums) in [("downloads:", &self.downloads), ("images:", &self.images)] {
            lines.extend((!sums.is_empty()).then(|| section.into()));
            for (key, sha256) in sums {
                lines.push(format!("  {}: {}", quoted(key), quoted(sha256)));
            }
        }
        lines.extend((!self.charts.is_empty()).then(|| "charts:".into()));
        for (asked, pin) in &self.charts {
            lines.push(format!("  {}:", quoted(asked)));
            lines.push(format!("    version: {}", quoted(&pin.version)));
            lines.push(format!("    url: {}", quoted(&pin.url)));
            lines.push(format!("    sha256: {}", quoted(&pin.sha256)));
        }
        lines.join("\n") + "\n"
    }
}

pub(crate) fn image_key(image: &str, arch: &str) -> String {
    format!("{image} {arch}")
}

const SHA256: &str = "a SHA-256 checksum";
const VERSION: &str = "a version such as 1.34.3";

/// Where the file states its format, if that is one from 1 to `newest`.
pub(super) fn known_format<'a>(
    root: &'a Node,
    what: &str,
    newest: u64,
) -> Result<&'a Location, Problem> {
    let format = root.get("format");
    let at = &format.unwrap_or(root).location;
    let (cause, help) = match format.and_then(Node::as_text).map(str::parse::<u64>) {
        Some(Ok(newer)) if newer > newest => (
            format!("has format {newer}, and this provision reads format {newest}"),
            "use a newer provision".into(),
        ),
        Some(Ok(1..)) => return Ok(at),
        _ => (
            "does not state a known format".into(),
            format!("it starts with `format: {newest}`"),
        ),
    };
    Err(problem!(at, "{what} {cause}").help(help))
}

/// `1.34.3`, with or without a leading `v`.
pub(super) fn version(text: &str) -> Option<Version> {
    text.strip_prefix('v').unwrap_or(text).parse().ok()
}

/// 64 hex digits, in lower case.
pub(crate) fn sha256(text: &str) -> Option<String> {
    (text.len() == 64 && text.bytes().all(|b| b.is_ascii_hexdigit())).then(|| text.to_lowercase())
}

fn expect<T>(node: &Node, what: &str, read: impl Fn(&str) -> Option<T>) -> Result<T, Problem> {
    let value = node.as_text().and_then(read);
    value.ok_or_else(|| problem!(&node.location, "expected {what}"))
}

fn each<T>(
    node: &Node,
    read: impl Fn(&Node) -> Result<T, Problem>,
) -> Result<BTreeMap<String, T>, Problem> {
    if node.as_map().is_none() && !node.is_null() {
        return Err(Problem::at(&node.location, "expected a map"));
    }
    let entries = node.entries();
    (entries.map(|(key, _, value)| Ok((key.to_owned(), read(value)?)))).collect()
}

fn chart(node: &Node) -> Result<ChartPin, Problem> {
    let field = |key: &str| {
        let missing = || problem!(&node.location, "a chart's pin has no `{key}`");
        node.get(key).ok_or_else(missing)
    };
    let text = |text: &str| Some(text.to_owned());
    Ok(ChartPin {
        version: expect(field("version")?, "a version", text)?,
        url: expect(field("url")?, "an address", text)?,
        sha256: expect(field("sha256")?, SHA256, sha256)?,
    })
}
