//! Indents the lines that YAML 1.2 finds too far left and Ansible accepts: those inside
//! brackets or quotes, such as a closing `]` in the first column. Their indentation carries
//! no meaning, and line numbers do not move.

use std::ops::RangeInclusive;

use saphyr_parser::ScanError;

const WIDEST_PADDING: usize = 200;

/// The mended text and the last line changed, if `error` is of that kind.
pub(super) fn indent(text: &str, error: &ScanError) -> Option<(String, usize)> {
    let (line, column) = (error.marker().line(), error.marker().col());
    let lines = match error.info() {
        "invalid indentation" | "invalid indentation in flow construct" => line..=line,
        "invalid indentation in quoted scalar" => quoted_lines(text, line, column)?,
        _ => return None,
    };
    let lead = |line: &str| line.chars().take_while(|c| " -?:".contains(*c)).count();
    let above = text.lines().take(lines.start().saturating_sub(1));
    let padding = " ".repeat(WIDEST_PADDING.min(above.map(lead).max()? + 1));
    let mut mended = String::new();
    for (line, number) in text.split_inclusive('\n').zip(1..) {
        if lines.contains(&number) {
            mended.push_str(&padding);
        }
        mended.push_str(line);
        if mended.len() > super::MAX_FILE_BYTES {
            return None;
        }
    }
    Some((mended, *lines.end()))
}

/// The lines after the first of the quoted text that opens at this place.
fn quoted_lines(text: &str, first: usize, column: usize) -> Option<RangeInclusive<usize>> {
    let lines = text
        .split_inclusive('\n')
        .zip(1..)
        .skip(first.checked_sub(1)?);
    let mut chars = lines
        .flat_map(|(line, number)| line.chars().map(move |c| (c, number)))
        .skip(column)
        .peekable();
    let (quote, _) = chars.next()?;
    loop {
        let (next, number) = chars.next()?;
        let escapes = match quote {
            '"' => next == '\\',
            _ => next == quote && chars.peek().is_some_and(|(after, _)| *after == quote),
        };
        if escapes {
            chars.next();
        } else if next == quote {
            return Some(first + 1..=number);
        }
    }
}
