//! Filters that lay text out in lines.

use minijinja::Value;

use super::Table;
use crate::ansible::template::args::Args;
use crate::ansible::template::print::{self, append, repeat};
use crate::ansible::template::value::{R, invalid, ok, string};
use crate::ansible::template::{budget, strings};

pub(crate) const FILTERS: Table = &[
    ("indent", indent),
    ("truncate", truncate),
    ("wordwrap", wordwrap),
    ("comment", comment),
];

fn indent(value: &Value, args: Args) -> R {
    let [width, first, blank] = args.bind(["width", "first", "blank"])?;
    let margin = match width.given().and_then(Value::as_str) {
        Some(margin) => margin.to_owned(),
        None => repeat(" ", width.size_or(4)?)?,
    };
    let (text, mut out) = (print::text(value)? + "\n", String::new());
    for (index, line) in strings::lines(&text, false)?.into_iter().enumerate() {
        let is_indented = if index == 0 {
            first.flag()
        } else {
            blank.flag() || !line.is_empty()
        };
        append(&mut out, if index == 0 { "" } else { "\n" })?;
        append(&mut out, if is_indented { &margin } else { "" })?;
        append(&mut out, line)?;
    }
    ok(out)
}

fn truncate(value: &Value, args: Args) -> R {
    let [length, cuts_words, end, leeway] = args.bind(["length", "killwords", "end", "leeway"])?;
    let (text, length, end) = (string(value)?, length.size_or(255)?, end.text_or("...")?);
    let room = length.checked_sub(end.chars().count());
    let room = room.ok_or_else(|| invalid("the length leaves no room for the end"))?;
    if text.chars().count() <= length.saturating_add(leeway.size_or(5)?) {
        return ok(text);
    }
    let kept: String = text.chars().take(room).collect();
    let whole_words = kept.rsplit_once(' ').filter(|_| !cuts_words.flag());
    ok([whole_words.map_or(kept.as_str(), |(words, _)| words), &end].concat())
}

fn wordwrap(value: &Value, args: Args) -> R {
    let [width, breaks_words, newline, at_hyphens] = args.bind([
        "width",
        "break_long_words",
        "wrapstring",
        "break_on_hyphens",
    ])?;
    let width = Some(width.size_or(79)?).filter(|width| *width > 0);
    let width = width.ok_or_else(|| invalid("the width must be above zero"))?;
    let mut lines = Vec::new();
    for paragraph in strings::lines(string(value)?, false)? {
        let characters: Vec<char> = paragraph.chars().collect();
        let pieces = pieces(&characters, at_hyphens.flag_or(true));
        let wrapped = wrap(
            pieces,
            width,
            breaks_words.flag_or(true),
            at_hyphens.flag_or(true),
        )?;
        lines.extend(wrapped.is_empty().then(|| Value::from("")));
        lines.extend(wrapped);
    }
    ok(print::join(&lines, &newline.text_or("\n")?)?)
}

/// Words, runs of spaces and the parts of hyphenated words.
fn pieces(text: &[char], at_hyphens: bool) -> Vec<&[char]> {
    let mut pieces = Vec::new();
    for mut run in text.chunk_by(|a, b| a.is_ascii_whitespace() == b.is_ascii_whitespace()) {
        let is_joint = |five: &[char]| matches!(five, [a, b, '-', c, d] if [a, b, c, d].iter().all(|c| c.is_alphabetic()));
        while let Some(at) = run.windows(5).position(is_joint).filter(|_| at_hyphens) {
            let (part, rest) = run.split_at(at + 3);
            pieces.push(part);
            run = rest;
        }
        pieces.push(run);
    }
    pieces
}

fn wrap(
    mut pieces: Vec<&[char]>,
    width: usize,
    breaks_words: bool,
    at_hyphens: bool,
) -> R<Vec<Value>> {
    let is_space = |piece: &mut &[char]| piece.first().is_none_or(char::is_ascii_whitespace);
    let mut lines = Vec::new();
    pieces.reverse();
    while !pieces.is_empty() {
        budget::spend(0)?;
        if !lines.is_empty() {
            pieces.pop_if(is_space);
        }
        let (mut line, mut room) = (Vec::new(), width);
        while let Some(piece) = pieces.pop_if(|piece| piece.len() <= room) {
            room -= piece.len();
            line.push(piece);
        }
        if let Some(long) =
            pieces.pop_if(|piece| piece.len() > width && (breaks_words || line.is_empty()))
        {
            let hyphen = long
                .iter()
                .take(room)
                .rposition(|c| *c == '-')
                .filter(|at| at_hyphens && *at > 0);
            let end = if breaks_words {
                hyphen.map_or(room, |at| at + 1)
            } else {
                long.len()
            };
            let (part, rest) = long.split_at(end);
            line.push(part);
            pieces.extend(Some(rest).filter(|rest| !rest.is_empty()));
        }
        line.pop_if(is_space);
        if !line.is_empty() {
            lines.push(String::from_iter(line.concat()).into());
        }
    }
    Ok(lines)
}

fn comment(value: &Value, mut args: Args) -> R {
    let [newline, decoration] = ["newline", "decoration"].map(|name| args.take(name));
    let [beginning, end] = ["beginning", "end"].map(|name| args.take(name));
    let [prefix, prefixes] = ["prefix", "prefix_count"].map(|name| args.take(name));
    let [postfix, postfixes] = ["postfix", "postfix_count"].map(|name| args.take(name));
    let [style] = args.bind(["style"])?;
    let (opening, mark, closing) = match style.text_or("plain")?.as_str() {
        "plain" => ("", "# ", ""),
        "erlang" => ("", "% ", ""),
        "c" => ("", "// ", ""),
        "cblock" => ("/*", " * ", " */"),
        "xml" => ("<!--", " - ", "-->"),
        _ => return Err(invalid("the style must be plain, erlang, c, cblock or xml")),
    };
    let (newline, mark) = (newline.text_or("\n")?, decoration.text_or(mark)?);
    let bare = mark.trim_end();
    let line = |text: String| {
        if text.is_empty() || text == newline {
            text
        } else {
            text + &newline
        }
    };
    let mut out = line(beginning.text_or(opening)?)
        + &repeat(&line(prefix.text_or(bare)?), prefixes.size_or(1)?)?;
    let next_line = format!("{newline}{mark}");
    let marked = strings::replace_each(string(value)?.to_owned(), &[(&newline, &next_line)])?;
    out += &format!("{mark}{marked}")
        .replace(&format!("{mark}{newline}"), &format!("{bare}{newline}"));
    out += &repeat(
        &format!("{newline}{}", postfix.text_or(bare)?),
        postfixes.size_or(1)?,
    )?;
    match end.text_or(closing)?.as_str() {
        "" => ok(out),
        end => ok(out + &newline + end),
    }
}
