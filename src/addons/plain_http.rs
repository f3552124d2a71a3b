//! Finds, with no network, the `http://` sources of an addon that a download would refuse.

use super::helm;
use crate::artifacts::download::{Downloads, is_exposed};
use crate::base::problem::{Problem, Problems};
use crate::config::ChartSource;
use crate::config::addon::{Addon, Source};

pub(crate) fn check(addon: &Addon, downloads: &Downloads) -> Problems {
    // A lock that cannot be read is reported where it is loaded.
    let is_pinned = |url: &str| downloads.pinned_download(url) != Ok(None);
    let mut problems = Problems::default();
    for source in &addon.sources {
        let (url, has_checksum) = match source {
            Source::Upstream { url, sha256 } if is_exposed(url) => {
                (url, sha256.is_some() || is_pinned(url))
            }
            Source::Chart(chart) => match &chart.source {
                ChartSource::Archive(url) if is_exposed(url) => {
                    (url, chart.sha256.is_some() || is_pinned(url))
                }
                ChartSource::Repository { url, name } if is_exposed(url) => {
                    let asked = chart.version.as_ref().unwrap_or(&addon.version);
                    let pin =
                        downloads.pinned_chart(&helm::pin_key(&format!("{url}/{name}"), asked));
                    (url, chart.sha256.is_some() || !matches!(pin, Ok(None)))
                }
                _ => continue,
            },
            _ => continue,
        };
        let checked = downloads.settings().check_plain_http(url, has_checksum);
        problems.0.extend(checked.err().map(|problem| Problem {
            location: addon.location.clone(),
            ..problem
        }));
    }
    problems
}
