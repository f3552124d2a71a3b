//! Ranges of chart versions, as helm's `--version` spells them.

use semver::{Version, VersionReq};

use crate::base::problem::Problem;

/// Alternatives, of which one must hold.
#[derive(Clone, Debug)]
pub(crate) struct Range(Vec<VersionReq>);

/// Charts often have a `v`, and sometimes fewer than three numbers.
fn version(text: &str) -> Option<Version> {
    let bare = text.strip_prefix('v').unwrap_or(text);
    let mut padded = ["", ".0", ".0.0"].into_iter();
    padded.find_map(|zeros| format!("{bare}{zeros}").parse().ok())
}

/// The semver crate wants commas, and reads a bare version as a caret's.
fn requirement(text: &str) -> Option<VersionReq> {
    let spelled = match text.split_once(" - ") {
        Some((least, most)) => format!(">={least} <={most}"),
        None => text.replace("~>", "~"),
    };
    let (mut comparisons, mut operator) = (Vec::new(), String::new());
    for word in spelled.split([' ', ',']) {
        let number = word.trim_start_matches(['<', '>', '=', '~', '^']);
        operator.push_str(word.strip_suffix(number)?);
        if number.is_empty() {
            continue;
        }
        let parts = number.strip_prefix('v').unwrap_or(number).split('.');
        let fixed = Vec::from_iter(parts.take_while(|part| !matches!(*part, "x" | "X" | "*")));
        comparisons.push(match std::mem::take(&mut operator).as_str() {
            _ if fixed.is_empty() => ">=0".to_owned(),
            "" => format!("={}", fixed.join(".")),
            operator => format!("{operator}{}", fixed.join(".")),
        });
    }
    (comparisons.join(",").parse().ok()).filter(|_| operator.is_empty())
}

impl Range {
    /// With no text, every version but pre-releases.
    pub(crate) fn parse(text: &str) -> Result<Self, Problem> {
        let text = if text.is_empty() { "*" } else { text };
        let alternatives: Option<_> = text.split("||").map(requirement).collect();
        alternatives.map(Self).ok_or_else(|| {
            let shown = text.escape_debug().to_string();
            problem!("`{shown:.80}` is not a chart's version or a range")
                .help("write 1.2.3, 1.2.x, ^1.2 or \">=1.2 <2\"")
        })
    }

    pub(crate) fn admits(&self, text: &str) -> bool {
        version(text).is_some_and(|parsed| self.0.iter().any(|range| range.matches(&parsed)))
    }

    /// What `asked` means among `offered`: that very text, or else the newest that it admits.
    pub(crate) fn choose<'a>(asked: &str, offered: &[&'a str]) -> Result<&'a str, Problem> {
        if let Some(same) = offered.iter().find(|text| **text == asked) {
            return Ok(same);
        }
        let range = Self::parse(asked)?;
        let mut sorted = offered.to_vec();
        sorted.sort_by_key(|text| std::cmp::Reverse(version(text)));
        let newest = sorted.iter().copied().find(|text| range.admits(text));
        newest.ok_or_else(|| {
            let newest = Vec::from_iter(sorted.iter().copied().take(5)).join(", ");
            let cause = match asked {
                "" => "there is no stable version".to_owned(),
                _ => format!("there is no version {asked}"),
            };
            Problem::new(cause).help(format!("the newest are: {newest}"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_version_in_range_is_chosen() {
        let offered = [
            "0.9.0",
            "1.2.3",
            "1.2.10",
            "v1.3.0",
            "2.0.0",
            "2.1.0-rc.1",
            "1.2.3+b",
            "latest",
        ];
        for (asked, chosen) in [
            ("", Some("2.0.0")),
            ("*", Some("2.0.0")),
            ("1.2.3", Some("1.2.3")),
            ("1.2.3+b", Some("1.2.3+b")),
            ("1.3.0", Some("v1.3.0")),
            ("v2.0.0", Some("2.0.0")),
            ("1.2", Some("1.2.10")),
            ("1.x", Some("v1.3.0")),
            ("~1.2.3", Some("1.2.10")),
            ("^1.2", Some("v1.3.0")),
            (">= 1.0, < 1.3", Some("1.2.10")),
            (">=1.0 <1.3", Some("1.2.10")),
            ("0.1 - 1.2", Some("1.2.10")),
            ("0.9 || 7", Some("0.9.0")),
            ("2.1.0-rc.1", Some("2.1.0-rc.1")),
            ("1.2.4", None),
            (">=", None),
            ("newest", None),
        ] {
            assert_eq!(Range::choose(asked, &offered).ok(), chosen, "{asked}");
        }
    }
}
