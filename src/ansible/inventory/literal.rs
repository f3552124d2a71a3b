//! Types an INI value as Ansible does: a Python literal if it is one, and text otherwise.

use serde_json::{Number, Value};

use super::Vars;
use crate::base::yaml::MAX_DEPTH;

pub(super) fn evaluate(text: &str) -> Value {
    Reader { rest: text }.whole().unwrap_or_else(|| text.into())
}

struct Reader<'a> {
    rest: &'a str,
}

impl Reader<'_> {
    fn whole(&mut self) -> Option<Value> {
        let first = self.value(0)?;
        let value = match self.eat(",") {
            true => self.items(vec![first], "", 0)?,
            false => first,
        };
        self.closes("").then_some(value)
    }

    fn eat(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start_matches([' ', '\t']);
        self.eat_here(token)
    }

    fn eat_here(&mut self, token: &str) -> bool {
        let after = self.rest.strip_prefix(token);
        after.map(|after| self.rest = after).is_some()
    }

    fn next(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        let next = chars.next();
        self.rest = chars.as_str();
        next
    }

    /// An empty `bracket` is the end of the line, or a comment.
    fn closes(&mut self, bracket: &str) -> bool {
        let found = self.eat(bracket);
        found && (!bracket.is_empty() || self.rest.is_empty() || self.rest.starts_with('#'))
    }

    fn value(&mut self, depth: usize) -> Option<Value> {
        if depth > MAX_DEPTH {
            None
        } else if self.eat("[") {
            self.items(Vec::new(), "]", depth)
        } else if self.eat("(") {
            self.parenthesised(depth)
        } else if self.eat("{") {
            self.braced(depth)
        } else if self.eat("True") {
            Some(true.into())
        } else if self.eat("False") {
            Some(false.into())
        } else if self.eat("None") {
            Some(Value::Null)
        } else if self.at_string() {
            let mut text = String::new();
            while self.at_string() {
                self.string(&mut text)?;
            }
            Some(text.into())
        } else {
            self.number()
        }
    }

    /// The rest of a list, from just after its opening bracket or a comma.
    fn items(&mut self, mut items: Vec<Value>, close: &str, depth: usize) -> Option<Value> {
        while !self.closes(close) {
            items.push(self.value(depth + 1)?);
            if !self.eat(",") {
                return self.closes(close).then_some(items.into());
            }
        }
        Some(items.into())
    }

    fn parenthesised(&mut self, depth: usize) -> Option<Value> {
        if self.eat(")") {
            return Some(Value::Array(Vec::new()));
        }
        let first = self.value(depth + 1)?;
        match self.eat(",") {
            true => self.items(vec![first], ")", depth),
            false => self.eat(")").then_some(first),
        }
    }

    /// A dict, or a set, which becomes a list.
    fn braced(&mut self, depth: usize) -> Option<Value> {
        let mut map = Vars::new();
        while !self.eat("}") {
            let key = self.value(depth + 1)?;
            if key.is_array() || key.is_object() {
                return None;
            }
            if !self.eat(":") {
                let is_set = map.is_empty() && (self.eat(",") || self.rest.starts_with('}'));
                return is_set.then(|| self.items(vec![key], "}", depth))?;
            }
            let key = key.as_str().map_or_else(|| key.to_string(), String::from);
            map.insert(key, self.value(depth + 1)?);
            if !self.eat(",") {
                return self.eat("}").then_some(map.into());
            }
        }
        Some(map.into())
    }

    fn at_string(&mut self) -> bool {
        self.eat("");
        let after_prefix = self.rest.strip_prefix(['r', 'R', 'u', 'U', 'b', 'B']);
        after_prefix.unwrap_or(self.rest).starts_with(['"', '\''])
    }

    fn string(&mut self, text: &mut String) -> Option<()> {
        let is_raw = self.rest.starts_with(['r', 'R']);
        self.rest = self.rest.trim_start_matches(char::is_alphabetic);
        let mut quotes = ["\"\"\"", "'''", "\"", "'"].into_iter();
        let quote = quotes.find(|quote| self.eat_here(quote))?;
        while !self.eat_here(quote) {
            match self.next()? {
                '\\' if is_raw => text.extend(['\\', self.next()?]),
                '\\' => self.escape(text)?,
                other => text.push(other),
            }
        }
        Some(())
    }

    fn escape(&mut self, text: &mut String) -> Option<()> {
        let octal = self.rest.chars().take(3).take_while(|c| c.is_digit(8));
        let meant = match octal.count() {
            0 => match self.next()? {
                'a' => '\x07',
                'b' => '\x08',
                'f' => '\x0c',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'v' => '\x0b',
                'x' => self.code_point(2, 16)?,
                'u' => self.code_point(4, 16)?,
                'U' => self.code_point(8, 16)?,
                same @ ('\\' | '\'' | '"') => same,
                other => {
                    text.push('\\');
                    other
                }
            },
            length => self.code_point(length, 8)?,
        };
        text.push(meant);
        Some(())
    }

    fn code_point(&mut self, length: usize, radix: u32) -> Option<char> {
        let (digits, rest) = self.rest.split_at_checked(length)?;
        self.rest = rest;
        char::from_u32(u32::from_str_radix(digits, radix).ok()?)
    }

    fn number(&mut self) -> Option<Value> {
        let is_negative = !self.eat("+") && self.eat("-");
        self.eat("");
        let mut previous = ' ';
        let end = self.rest.find(|c: char| {
            let signs_exponent = matches!((previous, c), ('e' | 'E', '+' | '-'));
            previous = c;
            !(c.is_ascii_alphanumeric() || c == '_' || c == '.' || signs_exponent)
        });
        let (word, rest) = self.rest.split_at_checked(end.unwrap_or(self.rest.len()))?;
        self.rest = rest;
        let word = word.to_ascii_lowercase();
        let (radix, body) = match word.split_at_checked(2) {
            Some(("0x", body)) => (16, body),
            Some(("0o", body)) => (8, body),
            Some(("0b", body)) => (2, body),
            _ => (10, word.as_str()),
        };
        let is_digit = |c: char| c.is_digit(radix);
        let underscores_fit = word.split('_').zip(word.split('_').skip(1)).all(|(a, b)| {
            (a.ends_with(is_digit) || (radix != 10 && a.len() == 2)) && b.starts_with(is_digit)
        });
        let body = body.replace('_', "");
        if !underscores_fit || !body.starts_with(|c| is_digit(c) || c == '.') {
            return None;
        }
        let number = if body.chars().all(is_digit) {
            let size = i128::from_str_radix(&body, radix).ok()?;
            if radix == 10 && size != 0 && body.starts_with('0') {
                return None;
            }
            Number::from_i128(if is_negative { -size } else { size })
        } else {
            let size: f64 = body.parse().ok().filter(|_| radix == 10)?;
            Number::from_f64(if is_negative { -size } else { size })
        };
        number.map(Value::Number)
    }
}
