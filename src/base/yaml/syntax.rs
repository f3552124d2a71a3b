//! Turns the parser's errors into advice. The line itself is never shown: it may hold a password.

use std::path::Path;

use saphyr_parser::ScanError;

use super::build::too_deep;
use crate::base::problem::{Location, Problem};

pub(super) const QUOTE_TEMPLATES: &str = r#"quote a value that starts with `{{`: "{{ name }}""#;

pub(super) fn explain(error: &ScanError, text: &str, file: &Path) -> Problem {
    let number = error.marker().line().clamp(1, text.lines().count().max(1));
    let line = text.lines().nth(number - 1).unwrap_or_default();
    let origin = Location::new(file, number);
    let cause = error.info();
    if cause.contains("recursion limit") {
        return too_deep(&origin);
    }
    let tabbed = |line: &str| {
        let mut indent = line.chars().take_while(|c| c.is_whitespace());
        indent.any(|c| c == '\t') && !line.trim().is_empty()
    };
    // The parser may blame the line before the tab.
    let mut nearby = text.lines().zip(1..).skip(number - 1).take(2);
    if let Some((_, number)) = nearby.find(|(line, _)| tabbed(line)) {
        return Problem::at(&Location::new(file, number), "a tab is used to indent")
            .help("YAML is indented with spaces only: replace the tab");
    }
    // Text pasted from a web page. The parser may blame the line before or after.
    let mut nearby = text.lines().zip(1..).skip(number.saturating_sub(2)).take(3);
    if let Some((_, number)) = nearby.find(|(line, _)| line.contains('\u{a0}')) {
        let origin = Location::new(file, number);
        return Problem::at(&origin, "this line holds a no-break space (U+00A0)")
            .help("type its spaces again");
    }
    let help = if text.starts_with("```") || line.starts_with("```") {
        "remove the Markdown code fence"
    } else if ["<<<<<<<", "=======", ">>>>>>>"]
        .iter()
        .any(|mark| line.starts_with(mark))
    {
        "finish resolving the merge conflict"
    } else if line.contains(": {{") || line.contains("- {{") {
        QUOTE_TEMPLATES
    } else if cause.contains("unknown anchor") {
        "define `&name` above its first use, and quote a value that starts with `*`"
    } else if cause.contains("escape") {
        "put text with backslashes in single quotes"
    } else if cause.contains("quoted scalar") {
        "check that each quote on or above this line is closed"
    } else if cause.starts_with("invalid indentation") {
        "indent what is inside brackets, and check that each `[` and `{` above is closed"
    } else if cause.contains("flow") {
        "check the commas, and that each `[` and `{` on or above this line is closed"
    } else if cause.contains("mapping values are not allowed") {
        "check the indentation and the `:` of the line above, and quote a value that holds `: `"
    } else if cause.contains("unexpected character") {
        "quote a value that starts with `@`, `%` or a backquote"
    } else {
        "write `key: value`, and line each key up with its siblings"
    };
    problem!(&origin, "not valid YAML: {cause}").help(help)
}
