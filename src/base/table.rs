//! Plain text in aligned columns.

use std::fmt;

/// The rows, two spaces apart, with no newline after the last.
pub(crate) fn render<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<[String; N]> = rows.into_iter().collect();
    let mut widths = [0; N];
    for row in &rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().max(*width);
        }
    }
    let line = |row: &[String; N]| {
        let cells = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// A list under a heading, wrapped to the width of a terminal. Nothing if it is empty.
pub(crate) fn write_notes(
    f: &mut fmt::Formatter<'_>,
    heading: &str,
    notes: &[String],
) -> fmt::Result {
    const WIDTH: usize = 80;
    if !notes.is_empty() {
        write!(f, "\n\n{heading}:")?;
    }
    for note in notes {
        let mut line = " ".to_owned();
        for word in note.split_whitespace() {
            if !line.trim().is_empty() && line.chars().count() + 1 + word.chars().count() > WIDTH {
                write!(f, "\n{}", std::mem::replace(&mut line, "   ".to_owned()))?;
            }
            line.extend([" ", word]);
        }
        write!(f, "\n{line}")?;
    }
    Ok(())
}

pub(crate) fn mebibytes(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}
