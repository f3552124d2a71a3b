//! How a single value is quoted and folded.

use std::sync::LazyLock;

use minijinja::Value;
use regex::Regex;

use super::{Place, Writer};
use crate::ansible::template::value::{R, View, view};
use crate::ansible::template::{budget, convert, print};

/// What YAML 1.1 reads as something other than text.
static TYPED: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(concat!(
        r"(?-u)^(?:|~|<<|=|null|Null|NULL|yes|Yes|YES|no|No|NO|true|True|TRUE|false|False|FALSE|on|On|ON|off|Off|OFF",
        r"|[-+]?(?:0b[01_]+|0[0-7_]*|0x[0-9a-fA-F_]+|[1-9][\d_]*(?::[0-5]?\d)*)",
        r"|(?:[-+]?\d[\d_]*\.[\d_]*|\.\d[\d_]*)(?:[eE][-+]\d+)?|[-+]?\d[\d_]*(?::[0-5]?\d)+\.[\d_]*",
        r"|[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)|\d{4}-\d\d-\d\d",
        r"|\d{4}-\d\d?-\d\d?(?:[Tt]|[ \t]+)\d\d?:\d\d:\d\d(?:\.\d*)?(?:[ \t]*(?:Z|[-+]\d\d?(?::\d\d)?))?)$",
    ))
    .ok()
});

pub(crate) fn is_break(c: char) -> bool {
    matches!(c, '\n' | '\r' | '\u{85}' | '\u{2028}' | '\u{2029}')
}

fn is_printable(c: char) -> bool {
    matches!(c, '\n' | ' '..='~' | '\u{a0}'..='\u{fffd}') && c != '\u{feff}'
}

fn may_be_bare(text: &str, in_brackets: bool) -> bool {
    let has_indicator = text.starts_with(|c| "#,[]{}&*!|>'\"%@` ".contains(c))
        || ["---", "...", "- ", "? "]
            .iter()
            .any(|start| text.starts_with(start))
        || matches!(text, "-" | "?")
        || text.ends_with([':', ' '])
        || text.contains(": ")
        || text.contains(" #")
        || (in_brackets && text.contains(|c| ",?[]{}:".contains(c)));
    !has_indicator
        && !text.contains(is_break)
        && !TYPED.as_ref().is_none_or(|typed| typed.is_match(text))
}

impl Writer {
    pub(super) fn scalar(&mut self, value: &Value, at: Place) -> R<()> {
        let bare = match view(value)? {
            View::Text(text) => {
                return budget::spend(text.len() * 4).and_then(|()| self.text(text, at));
            }
            View::Float(number) => match print::float(number) {
                text if !number.is_finite() => text.replace("inf", ".inf").replace("nan", ".nan"),
                text if text.contains('.') => text,
                text => text.replace('e', ".0e"),
            },
            _ => convert::key_text(value)?,
        };
        self.mark(&bare, true);
        Ok(())
    }

    fn text(&mut self, text: &str, at: Place) -> R<()> {
        let characters: Vec<char> = text.chars().collect();
        let touches = |pair: &[char]| pair.contains(&' ') && pair.iter().any(|c| is_break(*c));
        let quote = if !text.chars().all(is_printable) || characters.windows(2).any(touches) {
            "\""
        } else if may_be_bare(text, at.in_brackets) {
            ""
        } else {
            "'"
        };
        let indent = at.indent.unwrap_or(0) + self.step;
        let mut before = None;
        self.mark(quote, true);
        for (index, &c) in characters.iter().enumerate() {
            budget::text_fits(self.out.len())?;
            let (previous, next) = (before.replace(c), characters.get(index + 1));
            let is_inner_space = c == ' ' && previous.is_some_and(|c| c != ' ') && next.is_some();
            let folds = is_inner_space && !at.is_short_key && self.column > self.width;
            if quote == "'" && previous.is_some_and(is_break) && !is_break(c) {
                self.margin(indent);
            }
            match (quote, c) {
                ("\"", _) if folds => {
                    self.margin(indent);
                    if next == Some(&' ') {
                        self.mark("\\", false);
                    }
                }
                _ if folds && next != Some(&' ') => self.margin(indent),
                ("\"", c) if !is_printable(c) || is_break(c) || c == '"' || c == '\\' => {
                    self.mark(&escape(c), false)
                }
                ("'", '\'') => self.mark("''", false),
                (_, c) if is_break(c) => {
                    // One line break alone would be read as a space.
                    if c == '\n' && !previous.is_some_and(is_break) {
                        self.put('\n');
                    }
                    self.put(c);
                    (self.column, self.is_spaced, self.is_margin) = (0, true, true);
                }
                _ => self.mark(c.encode_utf8(&mut [0; 4]), false),
            }
        }
        if quote == "'" && before.is_some_and(is_break) {
            self.margin(indent);
        }
        self.mark(quote, false);
        Ok(())
    }
}

fn escape(c: char) -> String {
    let mut named = "\0\x07\x08\t\n\x0b\x0c\r\x1b\"\\\u{85}\u{2028}\u{2029}"
        .chars()
        .zip("0abtnvfre\"\\NLP".chars());
    match (named.find(|(meant, _)| *meant == c), u32::from(c)) {
        (Some((_, letter)), _) => format!("\\{letter}"),
        (None, code @ ..0x100) => format!("\\x{code:02X}"),
        (None, code @ ..0x10000) => format!("\\u{code:04X}"),
        (None, code) => format!("\\U{code:08X}"),
    }
}
