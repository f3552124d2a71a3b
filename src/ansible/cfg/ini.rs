//! The dialect of Python's `configparser`, with `;` as the only inline comment.

use std::collections::HashMap;
use std::path::Path;

use crate::base::problem::{Location, Problem, Problems};

/// Values by section and key.
pub(super) type Entries = HashMap<(String, String), (String, Location)>;

pub(super) fn parse(text: &str, file: &Path) -> Result<Entries, Problems> {
    let (mut entries, mut problems) = (Entries::new(), Problems::default());
    let mut section: Option<&str> = None;
    // The entry that a line indented deeper than this continues.
    let mut open: Option<((String, String), usize)> = None;
    for (whole, number) in text.lines().zip(1..) {
        let (line, origin) = (without_comment(whole).trim(), Location::new(file, number));
        let indent = whole.len() - whole.trim_start().len();
        if line.is_empty() || line.starts_with(['#', ';']) {
            continue;
        }
        if let Some((name, _)) = open.as_ref().filter(|(_, depth)| indent > *depth)
            && let Some((value, _)) = entries.get_mut(name)
        {
            value.extend(["\n", line]);
        } else if let Some((name, _)) = line.strip_prefix('[').and_then(|l| l.rsplit_once(']')) {
            (section, open) = (Some(name), None);
        } else if let (Some(section), Some((key, value))) = (section, line.split_once(['=', ':'])) {
            let key = key.trim().to_lowercase();
            let name = (section.to_owned(), key.clone());
            let entry = (value.trim().to_owned(), origin.clone());
            if let Some((_, first)) = entries.insert(name.clone(), entry) {
                let cause = format!("`{key}` is also set on line {}", first.line);
                problems.push(Problem::at(&origin, cause).help("keep one of the two"));
            }
            open = Some((name, indent));
        } else {
            let problem = Problem::at(&origin, "expected `name = value` under a section");
            problems.push(problem.help("most settings belong under [defaults]"));
        }
    }
    problems.or(entries)
}

fn without_comment(line: &str) -> &str {
    let mut starts = line.match_indices(';').filter_map(|(at, _)| line.get(..at));
    (starts.find(|before| before.ends_with(char::is_whitespace))).unwrap_or(line)
}
