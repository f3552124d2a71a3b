//! Limits on who may use a release. A release file and the user's catalogue spell them alike.

use semver::{Version, VersionReq};

use super::Arch;
use crate::base::problem::Location;
use crate::base::yaml::Node;
use crate::base::yaml::reader::Reader;

/// A limit, and the line that set it.
type Mark<T> = Option<(T, Location)>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Marks {
    deactivated: Mark<Deactivated>,
    os: Mark<Vec<String>>,
    arch: Mark<Vec<Arch>>,
    provision: Mark<VersionReq>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Deactivated {
    No,
    Yes,
    Because(String),
}

impl Marks {
    pub(crate) const KEYS: [&str; 4] = ["deactivated", "os", "arch", "provision"];

    pub(super) fn read(fields: &Reader) -> Self {
        Self {
            deactivated: fields.optional(
                "deactivated",
                "true, false, or the reason",
                placed(deactivated),
            ),
            os: fields.optional(
                "os",
                "IDs from /etc/os-release in lower case, such as [debian, rhel]",
                placed(|node| one_or_more(node, os_id)),
            ),
            arch: fields.optional(
                "arch",
                "amd64, arm64 or a list of those",
                placed(|node| one_or_more(node, Arch::named)),
            ),
            provision: fields.optional(
                "provision",
                "versions of provision, such as \">=0.1, <0.3\"",
                placed(|node| node.as_text()?.parse().ok()),
            ),
        }
    }

    /// Each mark that `over` has replaces this one's.
    pub(super) fn overlay(&mut self, over: &Self) {
        let over = over.clone();
        self.deactivated = over.deactivated.or(self.deactivated.take());
        self.os = over.os.or(self.os.take());
        self.arch = over.arch.or(self.arch.take());
        self.provision = over.provision.or(self.provision.take());
    }

    /// Why nobody may newly install `release` or move to it.
    pub(crate) fn withdrawn(&self, release: &Version) -> Option<String> {
        match &self.deactivated {
            Some((Deactivated::Yes, at)) => {
                return Some(format!("release {release} is deactivated ({at})"));
            }
            Some((Deactivated::Because(why), at)) => {
                return Some(format!("release {release} is deactivated: {why} ({at})"));
            }
            Some((Deactivated::No, _)) | None => {}
        }
        let (wanted, at) = self.provision.as_ref()?;
        let running = super::rules::plain(&env!("CARGO_PKG_VERSION").parse().ok()?);
        (!wanted.matches(&running))
            .then(|| format!("release {release} is for provision {wanted}, not {running} ({at})"))
    }

    /// Why `release` is not for a host with this `uname -m`, and this `ID` and `ID_LIKE`.
    pub(crate) fn objections(
        &self,
        release: &Version,
        machine: &str,
        os: &[String],
    ) -> Vec<String> {
        let only = |allowed: Vec<String>, actual: &str, at| {
            let allowed = allowed.join(" or ");
            format!("release {release} is only for {allowed}, not {actual} ({at})")
        };
        let mut objections = Vec::new();
        if let Some((allowed, at)) = &self.os
            && !os.iter().any(|id| allowed.contains(id))
        {
            let actual = os.first().map_or("an unknown system", String::as_str);
            objections.push(only(allowed.clone(), actual, at));
        }
        let arch = Arch::from_uname(machine);
        if let Some((allowed, at)) = &self.arch
            && !arch.is_some_and(|arch| allowed.contains(&arch))
        {
            let actual = arch.map_or(machine.to_owned(), |arch| arch.to_string());
            objections.push(only(
                allowed.iter().map(Arch::to_string).collect(),
                &actual,
                at,
            ));
        }
        objections
    }
}

fn placed<T>(read: impl Fn(&Node) -> Option<T>) -> impl Fn(&Node) -> Mark<T> {
    move |node| {
        let value = read(node).filter(|_| !node.is_null())?;
        Some((value, node.location.clone()))
    }
}

fn deactivated(node: &Node) -> Option<Deactivated> {
    let text = node.as_text()?.trim();
    match text.to_lowercase().as_str() {
        "" => None,
        "false" | "no" | "off" => Some(Deactivated::No),
        "true" | "yes" | "on" => Some(Deactivated::Yes),
        _ => Some(Deactivated::Because(text.to_owned())),
    }
}

/// An empty list would shut out every host, or be taken to allow all.
fn one_or_more<T>(node: &Node, read: impl Fn(&str) -> Option<T>) -> Option<Vec<T>> {
    let items = node.as_seq().unwrap_or(std::slice::from_ref(node));
    let values: Option<Vec<T>> = items.iter().map(|item| read(item.as_text()?)).collect();
    values.filter(|values| !values.is_empty())
}

fn os_id(text: &str) -> Option<String> {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "._-".contains(c);
    (!text.is_empty() && text.chars().all(allowed)).then(|| text.to_owned())
}
