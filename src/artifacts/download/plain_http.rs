//! Plain HTTP carries no credentials, and nothing that is used without a checksum.

use std::net::IpAddr;

use reqwest::Url;

use super::{Settings, shown};
use crate::base::problem::Problem;

/// Whether others can read and change what travels to `url`: there is no TLS, and it leaves the machine.
pub(crate) fn is_exposed(url: &str) -> bool {
    Url::parse(url).is_ok_and(|url| {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let is_loopback = host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
        url.scheme() == "http" && !is_loopback && host != "localhost"
    })
}

/// For a place that credentials are about to be sent to.
pub(crate) fn refuse_credentials(url: &str) -> Result<(), Problem> {
    match is_exposed(url) {
        true => Err(
            problem!("credentials would go to {} over plain HTTP", shown(url)).help(
                "use HTTPS, with `ca_file` for a private CA; or a tunnel that ends at 127.0.0.1",
            ),
        ),
        false => Ok(()),
    }
}

pub(super) fn has_credentials(url: &str) -> bool {
    Url::parse(url).is_ok_and(|url| !url.username().is_empty() || url.password().is_some())
}

/// Why a redirect is not followed, if it is not.
pub(crate) fn redirect_fault(from: &Url, to: &Url) -> Option<&'static str> {
    if from.scheme() == "https" && to.scheme() != "https" {
        return Some("it redirects from HTTPS to plain HTTP");
    }
    let leaves = is_exposed(to.as_str()) && !is_exposed(from.as_str());
    leaves.then_some("it redirects to plain HTTP on another machine")
}

impl Settings {
    /// Whether `upstream` may be fetched, from its mirror if it has one.
    pub(crate) fn check_plain_http(
        &self,
        upstream: &str,
        has_checksum: bool,
    ) -> Result<(), Problem> {
        let url = self.mirrored(upstream);
        if has_credentials(&url) {
            refuse_credentials(&url)?;
        }
        if has_checksum || !is_exposed(&url) {
            return Ok(());
        }
        let problem = problem!(
            "{} would come over plain HTTP with no checksum",
            shown(&url)
        );
        Err(problem.help(
            "use HTTPS, or give the checksum: `sha256` beside an addon's `url` or `chart`, \
             `checksums` in artifacts.catalogue, or an entry in cluster.lock",
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_http_that_leaves_the_machine_is_restricted() {
        let settings = Settings {
            mirrors: vec![
                ("https://down.invalid".into(), "http://m.invalid".into()),
                ("http://up.invalid".into(), "https://m.invalid".into()),
            ],
            ..Settings::default()
        };
        for (url, has_checksum, fault) in [
            ("https://me:pw@a.invalid/f", false, ""),
            ("http://me:pw@127.0.0.2:80/f", false, ""),
            ("http://[::1]/f", false, ""),
            ("http://localhost/f", false, ""),
            ("http://up.invalid/f", false, ""),
            ("http://a.invalid/f", true, ""),
            ("https://down.invalid/f", true, ""),
            ("https://down.invalid/f", false, "no checksum"),
            ("HTTP://a.invalid/f", false, "no checksum"),
            ("http://localhost.invalid/f", false, "no checksum"),
            ("http://127.0.0.1@a.invalid/f", true, "credentials"),
            ("http://me:hunter2@a.invalid/f", true, "credentials"),
        ] {
            let found = settings.check_plain_http(url, has_checksum).err();
            let found = found.map(|problem| problem.message).unwrap_or_default();
            let fits = found.contains(fault) && found.is_empty() == fault.is_empty();
            assert!(fits && !found.contains("hunter2"), "{url}: {found}");
        }
    }

    #[test]
    fn a_redirect_never_leads_to_less_protection() {
        for (from, to, is_followed) in [
            ("https://a.invalid", "https://b.invalid", true),
            ("https://a.invalid", "http://127.0.0.1", false),
            ("http://127.0.0.1", "http://localhost:81", true),
            ("http://127.0.0.1", "http://a.invalid", false),
            ("http://a.invalid", "http://b.invalid", true),
        ] {
            let fault = redirect_fault(&from.parse().unwrap(), &to.parse().unwrap());
            assert_eq!(fault.is_none(), is_followed, "{from} to {to}");
        }
    }
}
