//! A release may hold several container runtimes, and a cluster runs one.

use super::{Arch, Release};
use crate::base::problem::{Location, Problem};

pub(super) type Files = (&'static str, &'static [&'static str]);

/// Each usual component, with those that a release may have in its place.
const ALTERNATIVES: [(&str, &[Files]); 2] = [
    (
        "containerd",
        &[
            ("cri-o", &["crio", "conmon", "pinns"]),
            ("crictl", &["crictl"]),
        ],
    ),
    ("runc", &[("crun", &["crun"])]),
];

/// The components of which a cluster has only some.
pub(crate) const RUNTIMES: [&str; 5] = ["containerd", "runc", "cri-o", "crictl", "crun"];

/// What a release must have for `usual`, given which components it `has`.
pub(super) fn required(usual: Files, has: impl Fn(&str) -> bool) -> Vec<Files> {
    let replaces = |(name, others): &(&str, &[Files])| {
        *name == usual.0 && !has(name) && others.first().is_some_and(|(other, _)| has(other))
    };
    let found = ALTERNATIVES.into_iter().find(replaces);
    found.map_or(vec![usual], |(_, others)| others.to_vec())
}

impl Release {
    /// Drops the [`RUNTIMES`] that are not among `used`.
    pub(crate) fn keep_runtime(&mut self, used: &[&str]) {
        let stays = |name: &str| !RUNTIMES.contains(&name) || used.contains(&name);
        self.components.retain(|name, _| stays(name));
    }

    /// The component that the kubelet talks to.
    pub(crate) fn runtime(&self) -> &'static str {
        match self.component("containerd").is_none() && self.component("cri-o").is_some() {
            true => "cri-o",
            false => "containerd",
        }
    }

    /// After [`Self::keep_runtime`]: whether all of `used`, which was asked for at `key`, is left.
    pub(crate) fn check_runtime(&self, used: &[&str], key: &Location) -> Result<(), Problem> {
        let absent = used.iter().filter(|name| self.component(name).is_none());
        let mut lacking = Vec::from_iter(absent.map(|name| format!("the component {name}")));
        if lacking.is_empty() {
            let gaps = Arch::ALL.into_iter().map(|arch| self.lacks(arch));
            lacking = gaps.min_by_key(Vec::len).unwrap_or_default();
        }
        if lacking.is_empty() {
            return Ok(());
        }
        let message = format!("release {} lacks {}", self.version, lacking.join(" and "));
        Err(Problem::at(key, message)
            .help("make the bundle for this runtime, with `provision bundle create`"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::artifacts::release::tests::{parse, text};

    const CRI_O: [&str; 3] = ["cri-o", "crictl", "crun"];

    /// The usual release, with components written as `name=file,file`.
    fn with(more: &str) -> Release {
        let mut text = text("1.34.3");
        for (name, files) in more.split(' ').filter_map(|pair| pair.split_once('=')) {
            text += &format!("  {name}:\n    version: 1.34.0\n    files:\n");
            for file in files.split(',') {
                let sum = "a".repeat(64);
                text += &format!(
                    "      - {{name: {file}, arch: amd64, path: {file}, size: 1, sha256: {sum}}}\n"
                );
            }
        }
        parse(&text).unwrap()
    }

    #[test]
    fn a_release_serves_the_runtimes_that_it_has_whole() {
        let all = "cri-o=crio,conmon,pinns crictl=crictl crun=crun";
        #[rustfmt::skip]
        let rows: [(&str, &[&str], Result<&str, &str>); 7] = [
            ("", &["containerd", "runc"], Ok("containerd")),
            (all, &["containerd", "crun"], Ok("containerd")),
            (all, &CRI_O, Ok("cri-o")),
            ("cri-o=crio", &["containerd", "runc"], Ok("containerd")),
            ("", &["containerd", "crun"], Err("lacks the component crun")),
            ("crun=crun", &CRI_O, Err("lacks the component cri-o and the component crictl")),
            ("cri-o=crio,pinns crictl=crictl crun=crun", &CRI_O, Err("lacks the file conmon of cri-o")),
        ];
        for (more, used, wanted) in rows {
            let mut release = with(more);
            release.keep_runtime(used);
            let checked = release.check_runtime(used, &release.location);
            let found = checked
                .map(|()| release.runtime())
                .map_err(|error| error.message);
            assert_eq!(found, wanted.map_err(|end| format!("release 1.34.3 {end}")));
            assert_eq!(release.supports(Arch::Amd64), wanted.is_ok());
        }
    }

    #[test]
    fn a_release_file_may_have_crun_in_place_of_runc() {
        let text = text("1.34.3").replace("  runc:", "  crun:");
        assert!(parse(&text).is_err());
        parse(&text.replace("name: runc,", "name: crun,")).unwrap();
    }
}
