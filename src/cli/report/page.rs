//! Text on its way to a person. Everything passes [`clean`] here, before it is cut or coloured.

use std::time::Duration;

use console::{Style, measure_text_width};

use crate::base::secret::redact;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tone {
    Plain,
    Strong,
    Faint,
    Good,
    Notice,
    Bad,
}

impl Tone {
    fn style(self) -> Style {
        let style = Style::new().force_styling(true);
        match self {
            Self::Plain => style,
            Self::Strong => style.bold(),
            Self::Faint => style.dim(),
            Self::Good => style.green(),
            Self::Notice => style.yellow(),
            Self::Bad => style.red(),
        }
    }
}

/// Masks secrets, and spells out whatever could control a terminal. Newlines and tabs stay.
pub(crate) fn clean(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in redact(text).chars() {
        if is_unsafe(c) && c != '\n' && c != '\t' {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}

/// Control characters, and the marks that reorder bidirectional text.
pub(crate) fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Lines of text, built up and then written at once.
#[derive(Clone, Debug)]
pub(crate) struct Page {
    text: String,
    colour: bool,
    width: usize,
}

impl Page {
    pub(crate) fn new(colour: bool, width: usize) -> Self {
        let text = String::new();
        Self {
            text,
            colour,
            width,
        }
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    /// One line. Further lines within a span are indented, so that none can pose as ours.
    pub(crate) fn line(&mut self, spans: &[(Tone, &str)]) {
        for (tone, text) in spans {
            self.put(*tone, &clean(text).replace('\n', "\n    "));
        }
        self.text.push('\n');
    }

    /// Exactly one row of the screen, with the last column left free.
    pub(crate) fn row(&mut self, spans: &[(Tone, &str)]) {
        let mut room = self.width.saturating_sub(1);
        for (tone, text) in spans {
            let text = clean(text).replace(['\n', '\t'], " ");
            let tail = if room > 3 { "..." } else { "" };
            let text = match measure_text_width(&text) {
                width if width <= room => text,
                _ => console::truncate_str(&text, room, tail).into_owned(),
            };
            room = room.saturating_sub(measure_text_width(&text));
            self.put(*tone, &text);
        }
        self.text.push('\n');
    }

    /// Prose after `lead`, folded at spaces and continued under its own first word.
    pub(crate) fn prose(&mut self, lead: (Tone, &str), tone: Tone, text: &str) {
        let indent = " ".repeat(measure_text_width(lead.1));
        let room = self.width.saturating_sub(indent.len()).max(20);
        let text = clean(text);
        self.put(lead.0, &clean(lead.1));
        let lines = text.lines().flat_map(|line| fold(line, room));
        for (number, line) in lines.enumerate() {
            if number > 0 {
                self.text.push('\n');
                self.text
                    .push_str(if line.is_empty() { "" } else { &indent });
            }
            self.put(tone, &line);
        }
        self.text.push('\n');
    }

    pub(crate) fn diff(&mut self, indent: &str, diff: &str) {
        for line in clean(diff).lines() {
            let tone = match line.chars().next() {
                Some('+') if !line.starts_with("+++") => Tone::Good,
                Some('-') if !line.starts_with("---") => Tone::Bad,
                Some(' ') => Tone::Plain,
                _ => Tone::Faint,
            };
            self.text.push_str(indent);
            self.put(tone, line);
            self.text.push('\n');
        }
    }

    /// Ends a paragraph, if one is open.
    pub(crate) fn gap(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    fn put(&mut self, tone: Tone, text: &str) {
        if self.colour && !text.is_empty() {
            self.text += &tone.style().apply_to(text).to_string();
        } else {
            self.text += text;
        }
    }
}

pub(super) fn fold(line: &str, room: usize) -> Vec<String> {
    let (mut lines, mut current, mut used) = (Vec::new(), String::new(), 0);
    for word in line.split_inclusive(' ') {
        if used > 0 && used + measure_text_width(word.trim_end()) > room {
            lines.push(current.trim_end().to_owned());
            current.clear();
            used = 0;
        }
        current += word;
        used += measure_text_width(word);
    }
    lines.push(current);
    lines
}

pub(crate) fn duration(time: Duration) -> String {
    match time.as_secs() {
        0..60 => format!("{:.1}s", time.as_secs_f64()),
        seconds @ 60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

/// "1 host", "2 hosts".
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The first `most` of `names`, and how many more there are.
pub(crate) fn some_of(names: &[&str], most: usize) -> String {
    match names.split_at_checked(most) {
        Some((first, rest @ [_, _, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
