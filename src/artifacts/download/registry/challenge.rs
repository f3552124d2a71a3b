//! A registry's `WWW-Authenticate` header.

use std::collections::BTreeMap;

use reqwest::Url;

pub(super) struct Challenge {
    pub is_bearer: bool,
    parameters: BTreeMap<String, String>,
}

impl Challenge {
    pub(crate) fn parse(header: &str) -> Self {
        let (scheme, mut rest) = header.trim().split_once(' ').unwrap_or((header, ""));
        let mut parameters = BTreeMap::new();
        while let Some((name, after)) = rest.split_once('=') {
            // A quoted scope holds commas.
            let (value, next) = match after.strip_prefix('"') {
                Some(quoted) => quoted.split_once('"').unwrap_or((quoted, "")),
                None => after.split_once(',').unwrap_or((after, "")),
            };
            let name = name.trim_matches([' ', ',']).to_ascii_lowercase();
            parameters.entry(name).or_insert_with(|| value.to_owned());
            rest = next;
        }
        Self {
            is_bearer: scheme.eq_ignore_ascii_case("bearer"),
            parameters,
        }
    }

    /// `scope` counts where the challenge names none.
    pub(crate) fn token_url(&self, scope: &str) -> Option<Url> {
        let mut url = Url::parse(self.parameters.get("realm")?).ok()?;
        let scopes = self.parameters.get("scope").map_or(scope, String::as_str);
        let service = self.parameters.get("service");
        url.query_pairs_mut()
            .extend_pairs(service.map(|name| ("service", name)))
            .extend_pairs(scopes.split(' ').map(|name| ("scope", name)));
        Some(url)
    }
}
