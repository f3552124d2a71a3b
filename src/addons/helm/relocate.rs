//! Makes a chart name other images.
//!
//! A post-renderer would miss hooks, and Helm 4 takes only plugins as such. So each template becomes
//! a partial, and a new template in its place includes it and replaces the images.

use std::collections::BTreeMap;
use std::io;

use serde_json::Value;

use crate::addons::images;
use crate::artifacts::chart::Package;

pub(super) const DEEPEST_SUBCHART: usize = 16;

/// Each image of `objects` that is not in `registry`, and its name there.
pub(super) fn moves<'a>(
    objects: impl IntoIterator<Item = &'a Value>,
    registry: Option<&str>,
) -> BTreeMap<String, String> {
    let named = objects.into_iter().flat_map(images::named_by);
    let moved = named.map(|image| (image.clone(), images::relocate(&image, registry)));
    moved
        .filter(|(from, to)| from != to && !from.is_empty())
        .collect()
}

pub(super) fn apply(package: &Package, moves: &BTreeMap<String, String>) -> io::Result<Package> {
    let quoted = |text: String| Value::from(text).to_string();
    let replacement = |(from, to): (&String, &String)| {
        let from = regex::escape(from);
        let pattern = format!(r#"(\bimage["']?:\s*(?:[>|]-\s+)?["']?){from}(["'\s,}}]|$)"#);
        let (pattern, to) = (quoted(pattern), quoted(format!("${{1}}{to}${{2}}")));
        format!("{{{{- $text = regexReplaceAll {pattern} $text {to} }}}}\n")
    };
    wrap(
        package,
        &String::from_iter(moves.iter().map(replacement)),
        0,
    )
}

fn wrap(package: &Package, replacements: &str, depth: usize) -> io::Result<Package> {
    let mut wrapped = Package::default();
    for (path, content) in &package.0 {
        let relative = within_chart(path);
        let name = path.rsplit('/').next().unwrap_or(path);
        let is_used = !name.starts_with(['_', '.']) && !name.ends_with("NOTES.txt");
        if is_packed_chart(path) && depth < DEEPEST_SUBCHART {
            let inner = wrap(
                &Package::from_archive(&content[..])?,
                replacements,
                depth + 1,
            )?;
            wrapped.0.insert(path.clone(), inner.archive()?);
        } else if let Some(template) = relative
            .strip_prefix("templates")
            .filter(|rest| rest.starts_with('/'))
            && is_used
        {
            let partial = |path: &str| {
                format!(
                    "{}_{name}.original",
                    path.strip_suffix(name).unwrap_or_default()
                )
            };
            let source = Value::from(partial(template));
            let text = format!(
                "{{{{- $text := include (print .Template.BasePath {source}) . }}}}\n\
                 {replacements}{{{{- $text -}}}}"
            );
            wrapped.0.insert(partial(path), content.clone());
            wrapped.0.insert(path.clone(), text.into_bytes());
        } else {
            wrapped.0.insert(path.clone(), content.clone());
        }
    }
    Ok(wrapped)
}

pub(super) fn is_packed_chart(path: &str) -> bool {
    let name = within_chart(path).strip_prefix("charts/");
    name.is_some_and(|name| name.ends_with(".tgz") && !name.starts_with(['_', '.']))
}

/// `path` from the folder of the chart, or unpacked subchart, that holds it.
pub(super) fn within_chart(mut path: &str) -> &str {
    while let Some((_, inside)) =
        (path.strip_prefix("charts/")).and_then(|rest| rest.split_once('/'))
    {
        path = inside;
    }
    path
}
