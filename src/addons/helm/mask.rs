//! Keeps values that came from Secrets or from Vault out of a diff, in whatever object a chart puts them.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::values::leaves;
use crate::base::secret::MASK;

/// Anything shorter is masked only as a whole word.
const SHORTEST_INSIDE: usize = 6;
const EARLIER: &str = "******** (earlier)";

/// Each text, longest first, with what stands for it.
#[derive(Default)]
pub(super) struct Mask(Vec<(String, &'static str)>);

impl Mask {
    /// `secrets` are today's. `earlier` are the values of revisions that had secrets too, where any
    /// that is gone from `config` may have been one.
    pub(crate) fn new(
        secrets: &BTreeSet<(String, String)>,
        earlier: &[&Value],
        config: &Value,
    ) -> Self {
        let present = leaves(config);
        let gone = earlier.iter().flat_map(|values| leaves(values));
        let is_open = |pointer: &String| {
            let has =
                |all: &BTreeSet<(String, String)>| all.iter().any(|(path, _)| path == pointer);
            has(&present) && !has(secrets)
        };
        let gone = gone.filter(|(pointer, _)| !is_open(pointer));
        let texts = (gone.map(|(_, text)| (text, EARLIER)))
            .chain(secrets.iter().map(|(_, text)| (text.clone(), MASK)));
        let mut forms = BTreeMap::new();
        for (text, mask) in texts {
            // Charts indent, quote and encode what they are given.
            let quoted = Value::from(text.as_str()).to_string();
            let whole = [
                quoted.trim_matches('"').to_owned(),
                BASE64_STANDARD.encode(&text),
            ];
            let lines = text.lines().map(|line| line.trim().to_owned());
            forms.extend(lines.chain(whole).map(|form| (form, mask)));
        }
        forms.remove("");
        let mut forms = Vec::from_iter(forms);
        forms.sort_by_key(|(form, _)| std::cmp::Reverse(form.len()));
        Self(forms)
    }

    pub(crate) fn text(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for (secret, mask) in &self.0 {
            let (mut masked, mut from) = (String::new(), 0);
            for (at, _) in text.match_indices(secret.as_str()) {
                let (before, after) = (text.get(..at), text.get(at + secret.len()..));
                let is_in_word = before.is_some_and(|side| side.ends_with(char::is_alphanumeric))
                    || after.is_some_and(|side| side.starts_with(char::is_alphanumeric));
                if secret.len() >= SHORTEST_INSIDE || !is_in_word {
                    masked.extend([text.get(from..at).unwrap_or_default(), mask]);
                    from = at + secret.len();
                }
            }
            text = masked + text.get(from..).unwrap_or_default();
        }
        text
    }

    /// Masks all but the fields that say which object this is.
    pub(crate) fn object(&self, object: &mut Value) {
        let fields = object.as_object_mut().into_iter().flatten();
        let fields = fields.filter(|(key, _)| !matches!(key.as_str(), "apiVersion" | "kind"));
        let mut open = Vec::from_iter(fields.map(|(_, field)| field));
        while let Some(value) = open.pop() {
            match value {
                Value::Object(map) => open.extend(map.values_mut()),
                Value::Array(items) => open.extend(items),
                Value::String(text) => *text = self.text(text),
                Value::Number(number) => {
                    let text = number.to_string();
                    if let Some((_, mask)) = self.0.iter().find(|(form, _)| *form == text) {
                        *value = (*mask).into();
                    }
                }
                Value::Bool(_) | Value::Null => {}
            }
        }
    }
}
