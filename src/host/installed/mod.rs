//! Which binaries and images a host has in place, and which it really runs.

use std::collections::BTreeMap;

use semver::Version;
use serde::{Deserialize, Serialize};

use super::files::DesiredFile;
use crate::artifacts::release::{Arch, Release, STAGING_FOLDER};
use crate::artifacts::with_ctr;
use crate::base::event::Failure;
use crate::base::shell::Script;
use crate::config::{RuntimeLayout, layout};
use crate::{sh, ssh};

const MARK_FORMAT: u32 = 1;

/// The components that run as systemd units, each from the file and in the unit of its [`program`].
pub(crate) const UNITS: [&str; 4] = ["etcd", "containerd", "cri-o", "kubelet"];

pub(crate) fn program(component: &str) -> &str {
    match component {
        "cri-o" => "crio",
        other => other,
    }
}

/// What an upgrade moves in one go on one host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Part {
    Etcd,
    ApiServer,
    /// The controller manager and the scheduler.
    Controllers,
    /// The runtime and the kubelet.
    Node,
}

impl std::fmt::Display for Part {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "API server",
            Self::Controllers => "controllers",
            Self::Node => "node",
        })
    }
}

/// On a host from before a part's move until its end, so that a killed move is never taken for done.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mark {
    format: u32,
    pub part: Part,
    pub to: Version,
    /// Each unit's version before the move, in case the new binary cannot say its own.
    pub from: BTreeMap<String, Version>,
}

impl Mark {
    pub(crate) fn new(part: Part, to: Version, from: BTreeMap<String, Version>) -> Self {
        let format = MARK_FORMAT;
        Self {
            format,
            part,
            to,
            from,
        }
    }

    pub(crate) fn file(&self) -> DesiredFile {
        let text = serde_json::to_string(self).unwrap_or_default();
        DesiredFile::public(layout::UPGRADE_MARK, text + "\n")
    }

    fn parse(text: &str) -> Result<Self, Failure> {
        let mark = serde_json::from_str::<Self>(text).ok();
        let known = mark.filter(|mark| mark.format == MARK_FORMAT);
        known.ok_or_else(|| {
            let path = layout::UPGRADE_MARK;
            failure!("{path} is damaged, or in a newer format")
                .with_help("finish the upgrade with the release of provision that began it")
        })
    }
}

/// What is in place. The survey reads it, so it runs no binary.
#[derive(Clone, Debug, Default)]
pub(crate) struct Installed {
    /// The staged file that each of our links leads to, or that a copy was made of, by file name.
    pub links: BTreeMap<String, String>,
    /// The staged CNI plugins whose copies are in place.
    pub copied: Vec<String>,
    /// The CNI binaries that the network addon has put in place itself. They stay.
    pub replaced: Vec<String>,
    /// The image in each control plane manifest, by component.
    pub images: BTreeMap<String, String>,
    /// The pause image that the runtime is told to use.
    pub sandbox: Option<String>,
    pub balancer: Option<String>,
    pub mark: Option<Mark>,
}

impl Installed {
    pub(crate) fn probe() -> Script {
        sh!(
            "manifests={} mark={}\n{}",
            layout::MANIFESTS,
            layout::UPGRADE_MARK,
            Script::code(concat!(
                include_str!("../copies.sh"),
                include_str!("installed.sh")
            ))
        )
    }

    pub(crate) async fn take(host: &ssh::Host) -> Result<Self, Failure> {
        let output = host.run(&ssh::User::Root, &Self::probe()).await?;
        Self::parse(&output.checked("reading what is installed")?.text())
    }

    pub(crate) fn parse(output: &str) -> Result<Self, Failure> {
        let mut found = Self::default();
        for (key, value) in output.lines().filter_map(|line| line.split_once(' ')) {
            match key {
                "link" | "copy" if value.starts_with(STAGING_FOLDER) => {
                    let name = value.rsplit('/').next().unwrap_or_default();
                    found.links.insert(name.to_owned(), value.to_owned());
                    found
                        .copied
                        .extend((key == "copy").then(|| value.to_owned()));
                }
                "image" => {
                    let (pod, image) = value.split_once(' ').unwrap_or_default();
                    found.images.insert(pod.to_owned(), image.to_owned());
                }
                "replaced" => found.replaced.push(value.to_owned()),
                "sandbox" => found.sandbox = Some(value.trim_matches('"').to_owned()),
                "balancer" => found.balancer = Some(value.trim_matches('"').to_owned()),
                "mark" => found.mark = Some(Mark::parse(value)?),
                _ => {}
            }
        }
        Ok(found)
    }

    /// Whether every file of `component` is linked.
    pub(crate) fn links_to(&self, release: &Release, component: &str, arch: Arch) -> bool {
        let mut files = release.files(component, arch);
        files.all(|file| {
            self.links.get(&file.name) == Some(&file.staged_path())
                || self.is_replaced(component, &file.name)
        })
    }

    pub(crate) fn is_replaced(&self, component: &str, file: &str) -> bool {
        component == "cni-plugins" && self.replaced.iter().any(|name| name == file)
    }

    pub(crate) fn image_version(&self, component: &str) -> Option<Version> {
        tag_version(self.images.get(component)?)
    }

    pub(crate) fn moving_to(&self, part: Part) -> Option<&Version> {
        let mark = self.mark.as_ref().filter(|mark| mark.part == part);
        mark.map(|mark| &mark.to)
    }
}

/// A tag cannot hold `+`, so kubeadm writes a build's as `_`.
pub(crate) fn tag_version(image: &str) -> Option<Version> {
    let (_, tag) = image.rsplit_once(':')?;
    Version::parse(&tag.trim_start_matches('v').replace('_', "+")).ok()
}

/// The first three numbers in what a binary says of itself, such as `v1.7.24~ds1`.
pub fn stated_version(text: &str) -> Option<Version> {
    let mut words = text.split(|c: char| !c.is_ascii_digit() && c != '.');
    words.find_map(|word| {
        let mut numbers = word.split('.').map(|number| number.parse().ok());
        Some(Version::new(
            numbers.next()??,
            numbers.next()??,
            numbers.next()??,
        ))
    })
}

/// One of the [`UNITS`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Unit {
    /// The file that its process was started from, if it runs.
    pub running: Option<String>,
    /// What that file says, or else the linked one.
    pub version: Option<Version>,
}

/// Asks each unit's binary that the host has.
pub(crate) async fn units(host: &ssh::Host) -> Result<BTreeMap<String, Unit>, Failure> {
    let script = sh!(
        r#"other=crio
[ ! -f {cri_o} ] || other=containerd
for unit in {units}; do
  [ "$unit" != "$other" ] || continue
  program=/usr/local/bin/$unit service=$unit
  [ ! -d {links} ] || [ "$unit" != containerd ] || program={links}/$unit service={second}
  [ -e "$program" ] || continue
  process=/proc/$(systemctl show --value -p MainPID "$service")
  if running=$(readlink "$process/exe"); then
    case $running in */"$unit") program=$running ;; esac
  fi
  echo "$unit|$running|$(timeout 20 "$program" --version 2>/dev/null </dev/null | head -n 1)"
done"#,
        cri_o = layout::CRI_O_SETTINGS,
        units = Script::words(UNITS.map(program)),
        links = RuntimeLayout::SecondContainerd.links(),
        second = RuntimeLayout::SecondContainerd.unit(),
    );
    let output = host.run(&ssh::User::Root, &script).await?;
    let text = output.checked("asking for versions")?.text();
    let unit = |line: &str| {
        let (name, rest) = line.split_once('|')?;
        let (running, stated) = rest.split_once('|')?;
        let unit = Unit {
            running: Some(running.to_owned()).filter(|path| !path.is_empty()),
            version: stated_version(stated),
        };
        let component = UNITS.into_iter().find(|known| program(known) == name)?;
        Some((component.to_owned(), unit))
    };
    Ok(text.lines().filter_map(unit).collect())
}

/// A running container of one of the cluster's own pods.
pub(crate) struct Container {
    pub component: String,
    pub image: String,
    pub digest: String,
}

impl Container {
    pub(crate) fn tag(&self) -> &str {
        let tag = self.image.rsplit(':').next().unwrap_or_default();
        tag.trim_start_matches('v')
    }
}

/// Asks the runtime itself, since the API's view of a static pod can lag.
pub(crate) async fn containers(host: &ssh::Host) -> Result<Vec<Container>, Failure> {
    let script = sh!(
        "if [ -f {} ]; then\n{}\nelse\n{}\nfi",
        layout::CRI_O_SETTINGS,
        Script::code(include_str!("cri_o.sh")),
        with_ctr(Script::code(include_str!("containers.sh")))
    );
    let output = host.run(&ssh::User::Root, &script).await?;
    let text = output.checked("listing the running containers")?.text();
    let container = |line: &str| {
        let mut words = line.split(' ').map(str::to_owned);
        Some(Container {
            component: words.next()?,
            image: words.next()?,
            digest: words.next().unwrap_or_default(),
        })
    };
    Ok(text.lines().filter_map(container).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_read_as_binaries_and_tags_spell_them() {
        for (text, version) in [
            ("Kubernetes v1.34.3", Some("1.34.3")),
            ("etcd Version: 3.5.16", Some("3.5.16")),
            (
                "containerd github.com/containerd/containerd/v2 v2.1.9 0a1b",
                Some("2.1.9"),
            ),
            ("containerd://1.7.24~ds1", Some("1.7.24")),
            ("cri-o://1.34.11", Some("1.34.11")),
            ("exec format error", None),
        ] {
            let found = stated_version(text).map(|found| found.to_string());
            assert_eq!(found.as_deref(), version);
        }
        let built = tag_version("mirror.example:5000/kube-apiserver:v1.34.3_acme.2");
        assert_eq!(built, Version::parse("1.34.3+acme.2").ok());
    }

    #[test]
    fn a_mark_of_format_1_opens_and_a_newer_one_is_refused() {
        let output = r#"link /opt/provision/bin/0123/kubelet
link /opt/other/kubectl
mark {"format":1,"part":"api-server","to":"1.34.3","from":{"etcd":"3.5.16"}}"#;
        let found = Installed::parse(output).unwrap();
        assert_eq!(Vec::from_iter(found.links.keys()), ["kubelet"]);
        let from = [("etcd".to_owned(), Version::new(3, 5, 16))];
        assert_eq!(
            found.mark,
            Some(Mark::new(
                Part::ApiServer,
                Version::new(1, 34, 3),
                from.into()
            ))
        );
        assert!(Installed::parse(&output.replace(":1,", ":2,")).is_err());
    }
}
