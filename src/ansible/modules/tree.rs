//! Probes of many files at once.

use std::collections::HashMap;

use super::observed::Stat;
use super::probe::{STAT_FIELDS, stat_of};
use super::{Observed, Query, Stop};
use crate::base::shell::Script;
use crate::sh;

/// Everything that can be seen below `folder`. With `follows`, links to folders are entered.
pub(crate) fn under(folder: &str, depth: Option<u64>, follows: bool) -> Query {
    Query::script(&sh!(
        "[ ! -d {folder} ] || find {links} {folder} -mindepth 1 {depth} -exec stat --printf {fields} -- {{}} + \
         || command -v find >/dev/null",
        links = if follows { "-L" } else { "-H" },
        folder = folder,
        depth = depth.map_or(Script::default(), |depth| sh!("-maxdepth {}", depth)),
        fields = STAT_FIELDS,
    ))
}

/// Those of `paths` that exist.
pub(crate) fn each(paths: &[&str]) -> Query {
    Query::script(&sh!(
        r"printf '%s\0' {} | xargs -0 stat --printf {} -- || :",
        Script::words(paths),
        STAT_FIELDS
    ))
}

/// The answer to [`under`] or [`each`], sorted by path.
pub(crate) fn read(query: Query, host: &Observed) -> Result<Vec<(String, Stat)>, Stop> {
    let text = host.output(query)?;
    let fields: Vec<&str> = text.split('\0').collect();
    let entry = |record: &[&str; 8]| Some((record[0].to_owned(), stat_of(record)?));
    let mut found: Vec<_> = fields.as_chunks::<8>().0.iter().filter_map(entry).collect();
    found.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(found)
}

/// The checksums of those of `paths` that are files.
pub(crate) fn checksums(
    algorithm: &str,
    paths: &[&str],
    host: &Observed,
) -> Result<HashMap<String, String>, Stop> {
    if paths.is_empty() {
        return Ok(HashMap::new());
    }
    let text = host.output(Query::script(&sh!(
        r"printf '%s\0' {} | xargs -0 {} -z -- || :",
        Script::words(paths),
        format!("{algorithm}sum")
    )))?;
    let records = text
        .split('\0')
        .filter_map(|record| record.split_once("  "));
    Ok(records
        .map(|(sum, path)| (path.to_owned(), sum.to_owned()))
        .collect())
}
