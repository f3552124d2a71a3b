//! Regular expressions as Python's `re` reads them, with look-around and back-references.

mod deadline;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use fancy_regex::{Expr, Regex, RegexBuilder};

const LONGEST_PATTERN: usize = 64 << 10;
const LARGEST_RESULT: usize = 32 << 20;
/// The engine keeps every group's place for each state of the pattern.
const MAX_GROUPS: usize = 200;
/// One pass cannot be interrupted, and at worst takes a step for each byte of the text and each
/// position in the pattern. So a wide pattern is not given a long text.
const WIDE: usize = 256;
const MAX_STEPS: usize = 1 << 29;
/// The engine does not tell how much text it has gone through, so its work is measured in time.
const MAX_TIME: Duration = Duration::from_secs(3);

/// Every method fails, rather than hangs, once all searches together have used up their time.
#[derive(Debug)]
pub(crate) struct Pattern {
    regex: Arc<Regex>,
    width: usize,
    nanoseconds_left: AtomicU64,
}

/// One match. Group 0 is the whole of it.
pub(crate) struct Found<'a> {
    text: &'a str,
    pattern: &'a Regex,
    spans: Vec<Option<(usize, usize)>>,
}

impl Pattern {
    /// Flags are written in the pattern: `(?i)`, `(?m)`, `(?s)`.
    pub(crate) fn new(pattern: &str) -> Result<Self, String> {
        if pattern.len() > LONGEST_PATTERN {
            return Err("the regular expression is too long".to_owned());
        }
        let built = RegexBuilder::new(&translate(pattern)).build();
        let explain = |error| format!("`{pattern}` is not a regular expression: {error}");
        let regex = built.map_err(explain)?;
        if regex.captures_len() > MAX_GROUPS + 1 {
            return Err(format!(
                "the regular expression has more than the limit of {MAX_GROUPS} groups"
            ));
        }
        Ok(Self {
            width: width(&Expr::parse_tree(regex.as_str()).map_err(explain)?.expr),
            regex: regex.into(),
            nanoseconds_left: nanoseconds(MAX_TIME).into(),
        })
    }

    /// The same pattern, with `time` for its searches.
    pub(crate) fn within(&self, time: Duration) -> Self {
        Self {
            regex: self.regex.clone(),
            width: self.width,
            nanoseconds_left: nanoseconds(time.min(MAX_TIME)).into(),
        }
    }

    /// As `re.search`.
    pub(crate) fn search<'a>(&'a self, text: &'a str) -> Result<Option<Found<'a>>, String> {
        self.search_from(text, 0)
    }

    pub(crate) fn is_match(&self, text: &str) -> Result<bool, String> {
        Ok(self.search(text)?.is_some())
    }

    fn search_from<'a>(&'a self, text: &'a str, at: usize) -> Result<Option<Found<'a>>, String> {
        let gave_up = |cause: String| format!("the regular expression gave up: {cause}");
        if self.width > WIDE && self.width.saturating_mul(text.len()) > MAX_STEPS {
            let most = MAX_STEPS / self.width;
            return Err(gave_up(format!(
                "at its length, with repeats written out, the limit on the text is {most} bytes"
            )));
        }
        let (began, left) = (
            Instant::now(),
            self.nanoseconds_left.load(Ordering::Relaxed),
        );
        let found = deadline::search(&self.regex, text, at, began + Duration::from_nanos(left));
        let left = left.saturating_sub(nanoseconds(began.elapsed()));
        self.nanoseconds_left.store(left, Ordering::Relaxed);
        let most = MAX_TIME.as_secs();
        let late = || gave_up(format!("its searches take more than the limit of {most} s"));
        let found = found.ok_or_else(late)?;
        let found = found.map_err(|error| gave_up(error.to_string()))?;
        Ok(found.map(|spans| Found {
            text,
            pattern: &self.regex,
            spans,
        }))
    }

    /// As `re.finditer`: an empty match may follow another match directly.
    pub(crate) fn find_all<'a>(
        &'a self,
        text: &'a str,
    ) -> impl Iterator<Item = Result<Found<'a>, String>> {
        let mut next = Some(0);
        std::iter::from_fn(move || {
            let found = self.search_from(text, next.take()?).transpose()?;
            if let Ok(found) = &found {
                let (start, end) = found.span();
                let following = text.get(end..).and_then(|rest| rest.chars().next());
                next = match start == end {
                    true => following.map(|c| end + c.len_utf8()),
                    false => Some(end),
                };
            }
            Some(found)
        })
    }

    /// As `re.subn`: the new text and the number of replacements. A `count` of 0 replaces all.
    pub(crate) fn replace(
        &self,
        text: &str,
        with: &str,
        count: usize,
    ) -> Result<(String, usize), String> {
        let (mut result, mut copied, mut made) = (String::new(), 0, 0);
        let most = if count == 0 { usize::MAX } else { count };
        for found in self.find_all(text).take(most) {
            let found = found?;
            // A group that is empty adds nothing to the result, and still takes its time.
            if with.len().saturating_mul(made) > 4 * LARGEST_RESULT {
                return Err("the result of the replacement is too large".to_owned());
            }
            let (start, end) = found.span();
            result.push_str(text.get(copied..start).unwrap_or_default());
            found.expand_into(with, &mut result)?;
            (copied, made) = (end, made + 1);
        }
        result.push_str(text.get(copied..).unwrap_or_default());
        Ok((result, made))
    }

    /// As `re.escape`.
    pub(crate) fn escape(text: &str) -> String {
        let is_special = |c| "()[]{}?*+-|^$\\.&~# \t\n\r\x0b\x0c".contains(c);
        let escaped = |c| is_special(c).then_some('\\').into_iter().chain([c]);
        text.chars().flat_map(escaped).collect()
    }
}

impl<'a> Found<'a> {
    /// The first byte of the match, and the one after its last.
    pub(crate) fn span(&self) -> (usize, usize) {
        self.spans.first().copied().flatten().unwrap_or_default()
    }

    /// The number of groups, without group 0.
    pub(crate) fn groups(&self) -> usize {
        self.spans.len().saturating_sub(1)
    }

    pub(crate) fn group(&self, number: usize) -> Option<&'a str> {
        let (start, end) = (*self.spans.get(number)?)?;
        self.text.get(start..end)
    }

    /// A group by its name or number: `None` if it took no part, an error if there is none.
    pub(crate) fn named(&self, name: &str) -> Result<Option<&'a str>, String> {
        let by_name = || self.pattern.capture_names().position(|n| n == Some(name));
        match name.parse().ok().or_else(by_name) {
            Some(number) if number < self.spans.len() => Ok(self.group(number)),
            _ => Err(format!("the regular expression has no group `{name}`")),
        }
    }

    /// Fills in a replacement as for `re.sub`: `\1`, `\g<name>`, `\n`.
    pub(crate) fn expand(&self, replacement: &str) -> Result<String, String> {
        let mut text = String::new();
        self.expand_into(replacement, &mut text).map(|()| text)
    }

    fn expand_into(&self, replacement: &str, text: &mut String) -> Result<(), String> {
        let mut rest = replacement.chars().peekable();
        while let Some(c) = rest.next() {
            match (c == '\\').then(|| rest.next()) {
                None => text.push(c),
                Some(None) => return Err("the replacement ends in a backslash".to_owned()),
                Some(Some('g')) => {
                    let name: String = rest.by_ref().skip(1).take_while(|c| *c != '>').collect();
                    text.push_str(self.named(&name)?.unwrap_or_default());
                }
                Some(Some('0')) => {
                    let digits =
                        (0..2).filter_map(|_| rest.next_if(|c| c.is_digit(8))?.to_digit(8));
                    text.extend(char::from_u32(digits.fold(0, |sum, digit| sum * 8 + digit)));
                }
                Some(Some(digit @ '1'..='9')) => {
                    let second = rest.next_if(char::is_ascii_digit);
                    let number: String = std::iter::once(digit).chain(second).collect();
                    text.push_str(self.named(&number)?.unwrap_or_default());
                }
                Some(Some(c)) => match "abfnrtv\\".find(c) {
                    Some(at) => text.extend("\x07\x08\x0c\n\r\t\x0b\\".chars().nth(at)),
                    None if c.is_ascii_alphabetic() => {
                        return Err(format!("the replacement has the unknown escape `\\{c}`"));
                    }
                    None => text.extend(['\\', c]),
                },
            }
            if text.len() > LARGEST_RESULT {
                return Err("the result of the replacement is too large".to_owned());
            }
        }
        Ok(())
    }
}

fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// The length of the longest way through the pattern, with counted repeats written out.
fn width(expr: &Expr) -> usize {
    let parts = expr.children_iter().map(width);
    match expr {
        Expr::Alt(_) => parts.max().unwrap_or(1),
        Expr::Repeat { child, lo, hi, .. } => {
            width(child).saturating_mul(*if *hi == usize::MAX { lo.max(&1) } else { hi })
        }
        Expr::Literal { val, .. } => val.len(),
        _ => parts.fold(0, usize::saturating_add).max(1),
    }
}

/// Rewrites what Python and Rust read differently.
fn translate(pattern: &str) -> String {
    let mut flags = pattern.split("(?").skip(1);
    let is_multiline = flags.any(|rest| {
        let mut letters = rest.chars().take_while(char::is_ascii_lowercase);
        letters.any(|flag| flag == 'm')
    });
    let (mut out, mut rest) = (String::new(), pattern.chars().peekable());
    let mut in_class = false;
    let literal = |out: &mut String, c: char| out.push_str(&format!("\\x{{{:x}}}", u32::from(c)));
    while let Some(c) = rest.next() {
        match c {
            '\\' => match rest.next() {
                Some('Z') => out.push_str(r"\z"),
                Some('b') if in_class => literal(&mut out, '\x08'),
                Some('0') => {
                    let digits =
                        (0..2).filter_map(|_| rest.next_if(|c| c.is_digit(8))?.to_digit(8));
                    let code = digits.fold(0, |sum, digit| sum * 8 + digit);
                    literal(&mut out, char::from_u32(code).unwrap_or_default());
                }
                Some(c) if !c.is_ascii_alphanumeric() => literal(&mut out, c),
                next => out.extend(std::iter::once('\\').chain(next)),
            },
            '[' | '&' | '~' if in_class => literal(&mut out, c),
            '-' if in_class && out.ends_with('-') => literal(&mut out, c),
            '[' => {
                in_class = true;
                out.push('[');
                out.extend(rest.next_if_eq(&'^'));
                if let Some(c) = rest.next_if_eq(&']') {
                    literal(&mut out, c);
                }
            }
            ']' if in_class => {
                in_class = false;
                out.push(']');
            }
            // Python's `$` also matches before a last newline.
            '$' if !in_class && !is_multiline => out.push_str(r"(?=\n?\z)"),
            '{' if !in_class => {
                let ahead = rest.clone().take(24);
                let bounds: String = ahead
                    .take_while(|c| c.is_ascii_digit() || *c == ',')
                    .collect();
                if bounds.is_empty() || rest.clone().nth(bounds.len()) != Some('}') {
                    literal(&mut out, c);
                } else {
                    out.push_str(if bounds.starts_with(',') { "{0" } else { "{" });
                }
            }
            c => out.push(c),
        }
    }
    out
}
