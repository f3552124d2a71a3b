//! A chart's files in memory, from a folder or an archive.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read};
use std::ops::ControlFlow;
use std::path::{Component, Path};

use aws_lc_rs::digest::{Context, SHA256};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use glob::{MatchOptions, Pattern};
use serde::Deserialize;

use crate::base::{untar, yaml};

/// Helm's own limit on an unpacked chart.
const MOST_BYTES: u64 = 100 << 20;
const DEEPEST: usize = 32;

/// By path from the chart's own folder.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Package(pub BTreeMap<String, Vec<u8>>);

#[derive(Debug, Deserialize)]
pub(crate) struct Metadata {
    pub name: String,
    pub version: String,
}

fn invalid(cause: impl Into<String>) -> io::Error {
    io::Error::other(cause.into())
}

fn decode(content: &[u8], name: &str) -> io::Result<String> {
    yaml::decode(content, Path::new(name)).map_err(|problem| invalid(problem.to_string()))
}

/// A line of `.helmignore`.
struct Rule {
    pattern: Pattern,
    is_negated: bool,
    only_folders: bool,
    is_of_path: bool,
}

impl Rule {
    fn parse(line: &str) -> io::Result<Self> {
        let positive = line.strip_prefix('!').unwrap_or(line);
        let rule = positive.strip_suffix('/').unwrap_or(positive);
        let pattern = Pattern::new(&rule.trim_start_matches('/').replace("[^", "[!"));
        Ok(Self {
            pattern: (pattern.ok().filter(|_| !rule.contains("**")))
                .ok_or_else(|| invalid(format!(".helmignore: helm cannot read `{line}`")))?,
            is_negated: positive != line,
            only_folders: rule != positive,
            is_of_path: rule.contains('/'),
        })
    }

    /// Unlike git's, a negated rule leaves out whatever it does not match.
    fn ignores(&self, path: &str, is_folder: bool) -> bool {
        let options = MatchOptions {
            require_literal_separator: true,
            ..MatchOptions::new()
        };
        let subject = match self.is_of_path {
            true => path,
            false => path.rsplit('/').next().unwrap_or(path),
        };
        let matches = self.pattern.matches_with(subject, options);
        (matches && (is_folder || !self.only_folders)) != self.is_negated
    }
}

impl Package {
    /// A folder, or an archive.
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        let package = match path.is_dir() {
            true => Self::from_folder(path)?,
            false => Self::from_archive(fs::File::open(path)?)?,
        };
        package.metadata()?;
        Ok(package)
    }

    fn from_folder(root: &Path) -> io::Result<Self> {
        let ignored = match fs::read(root.join(".helmignore")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            other => other?,
        };
        let ignored = decode(&ignored, ".helmignore")?;
        let lines = ignored.lines().map(str::trim);
        let lines = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
        let rules: io::Result<Vec<_>> = lines.chain(["templates/.?*"]).map(Rule::parse).collect();
        let (rules, mut package, mut room) = (rules?, Self::default(), MOST_BYTES);
        let mut folders = vec![String::new()];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(root.join(&folder))? {
                let entry = entry?;
                let name = format!("{folder}{}", entry.file_name().to_string_lossy());
                let (path, named) = (entry.path(), |error| invalid(format!("{name}: {error}")));
                if rules.iter().any(|rule| rule.ignores(&name, path.is_dir())) {
                    continue;
                }
                let kind = fs::metadata(&path).map_err(named)?;
                if kind.is_file() {
                    let content = fs::File::open(&path).and_then(|file| take(file, &mut room));
                    package.0.insert(name.clone(), content.map_err(named)?);
                } else if kind.is_dir() && name.matches('/').count() < DEEPEST {
                    folders.push(format!("{name}/"));
                } else {
                    return Err(invalid(format!(
                        "{name} is no plain file, or a loop of links"
                    )));
                }
            }
        }
        Ok(package)
    }

    pub(crate) fn from_archive(archive: impl Read) -> io::Result<Self> {
        let unpacked = GzDecoder::new(archive).take(2 * MOST_BYTES);
        let (mut package, mut room) = (Self::default(), MOST_BYTES);
        let mut add = |entry: &mut untar::Entry<_>| {
            let path = entry.path()?.into_owned();
            let parts = path.components().filter(|part| *part != Component::CurDir);
            let parts = parts.map(|part| match part {
                Component::Normal(name) => Ok(name.to_string_lossy()),
                _ => Err(invalid(format!("{} is outside the chart", path.display()))),
            });
            let parts = parts.collect::<io::Result<Vec<_>>>()?;
            if let [_, inside @ ..] = &parts[..]
                && !inside.is_empty()
            {
                package.0.insert(inside.join("/"), take(entry, &mut room)?);
            }
            Ok(())
        };
        let refusal = untar::each(unpacked, |entry| {
            let is_file = entry.header().entry_type().is_file();
            Ok(match is_file.then(|| add(entry)) {
                Some(Err(error)) => ControlFlow::Break(error),
                _ => ControlFlow::Continue(()),
            })
        });
        let broken = |error| invalid(format!("not a chart's archive: {error}"));
        refusal.map_err(broken)?.map_or(Ok(package), Err)
    }

    pub(crate) fn metadata(&self) -> io::Result<Metadata> {
        let text = self.0.get("Chart.yaml");
        let text = text.ok_or_else(|| invalid("it has no Chart.yaml"))?;
        serde_yaml::from_str(&decode(text, "Chart.yaml")?)
            .map_err(|error| invalid(format!("Chart.yaml: {error}")))
    }

    /// Of names and contents alone, so that packing it anew changes nothing.
    pub(crate) fn digest(&self) -> String {
        let mut context = Context::new(&SHA256);
        for (name, content) in &self.0 {
            context.update(format!("{name}\0{}\0", content.len()).as_bytes());
            context.update(content);
        }
        hex::encode(context.finish())
    }

    pub(crate) fn archive(&self) -> io::Result<Vec<u8>> {
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        for (name, content) in &self.0 {
            let mut header = tar::Header::new_gnu();
            header.set_size(content.len() as u64);
            header.set_mode(0o644);
            header.set_entry_type(tar::EntryType::Regular);
            archive.append_data(&mut header, format!("chart/{name}"), &content[..])?;
        }
        archive.into_inner()?.finish()
    }
}

fn take(file: impl Read, room: &mut u64) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    let count = file.take(*room + 1).read_to_end(&mut content)?;
    *room = (room.checked_sub(count as u64))
        .ok_or_else(|| invalid("the chart is larger than 100 MiB, which is helm's limit"))?;
    Ok(content)
}
