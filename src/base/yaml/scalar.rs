//! Types scalars by YAML 1.1, as Ansible does: `no` is false, `0644` is 420, `1e3` is text.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Number, Value, json};

use super::Scalar;

/// The only key of the map that stands for a `!vault` value.
pub(crate) const VAULT_KEY: &str = "__ansible_vault";
/// The only key of the map that stands for an `!unsafe` value.
pub(crate) const UNSAFE_KEY: &str = "__ansible_unsafe";

impl Scalar {
    pub(super) fn is_null(&self) -> bool {
        match self.tag.as_deref() {
            None => self.plain && matches!(&*self.text, "" | "~" | "null" | "Null" | "NULL"),
            Some(tag) => tag == "!!null",
        }
    }

    pub(super) fn to_value(&self) -> Value {
        let text = self.text.as_str();
        let typed = match self.tag.as_deref() {
            _ if self.is_null() => Some(Value::Null),
            Some("!vault" | "!vault-encrypted") => Some(json!({ VAULT_KEY: text })),
            Some("!unsafe") => Some(json!({ UNSAFE_KEY: text })),
            Some("!!bool") => boolean(&text.to_lowercase()),
            Some("!!int") => integer(text),
            Some("!!float") => text.parse().ok().and_then(finite),
            None if self.plain => boolean(text)
                .or_else(|| integer(text))
                .or_else(|| float(text))
                .or_else(|| timestamp(text)),
            _ => None,
        };
        typed.unwrap_or_else(|| text.into())
    }
}

fn boolean(text: &str) -> Option<Value> {
    match text {
        "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => Some(true.into()),
        "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
            Some(false.into())
        }
        _ => None,
    }
}

fn split_sign(text: &str) -> (i8, &str) {
    match text.strip_prefix('-') {
        Some(rest) => (-1, rest),
        None => (1, text.strip_prefix('+').unwrap_or(text)),
    }
}

fn digits(text: &str, radix: u32) -> Option<i128> {
    let valid = text.chars().all(|c| c == '_' || c.is_digit(radix));
    valid.then(|| i128::from_str_radix(&text.replace('_', ""), radix).ok())?
}

/// Decimal, or base 60 where it has colons.
fn whole(text: &str) -> Option<i128> {
    let mut parts = text.split(':');
    let first = parts.next().filter(|first| !first.starts_with('_'))?;
    parts.try_fold(digits(first, 10)?, |sum, part| {
        let next = digits(part, 10).filter(|n| *n < 60 && part.len() <= 2 && !part.contains('_'));
        sum.checked_mul(60)?.checked_add(next?)
    })
}

/// Integers past 64 bits stay text, which keeps their digits.
fn integer(text: &str) -> Option<Value> {
    let (sign, rest) = split_sign(text);
    let size = if let Some(bits) = rest.strip_prefix("0b") {
        digits(bits, 2)
    } else if let Some(hex) = rest.strip_prefix("0x") {
        digits(hex, 16)
    } else if rest.starts_with('0') {
        digits(rest, 8)
    } else {
        whole(rest)
    };
    Number::from_i128(size? * i128::from(sign)).map(Value::Number)
}

/// `.inf` and `.nan` stay text: JSON values cannot hold them.
fn float(text: &str) -> Option<Value> {
    let (sign, rest) = split_sign(text);
    let (before, after) = rest.split_once('.')?;
    let (fraction, exponent) = match after.split_once(['e', 'E']) {
        Some((fraction, power)) if power.starts_with(['+', '-']) && !before.contains(':') => {
            (fraction, power)
        }
        Some(_) => return None,
        None => (after, "0"),
    };
    let before = match before {
        "" if text.starts_with('.') && fraction.starts_with(|c: char| c.is_ascii_digit()) => 0,
        _ => whole(before)?,
    };
    if !fraction.chars().all(|c| c == '_' || c.is_ascii_digit()) {
        return None;
    }
    let fraction = fraction.replace('_', "");
    let size: f64 = format!("{before}.{fraction}0e{exponent}").parse().ok()?;
    finite(size * f64::from(sign))
}

/// A date with a time stays text, in the ISO 8601 spelling that Ansible prints.
fn timestamp(text: &str) -> Option<Value> {
    static SHAPE: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(concat!(
            r"(?-u)^(\d{4})-(\d\d?)-(\d\d?)(?:[Tt]|[ \t]+)(\d\d?):(\d\d:\d\d)(?:\.(\d*))?",
            r"(?:[ \t]*(?:Z|([-+])(\d\d?)(?::(\d\d))?))?$",
        ))
        .ok()
    });
    let parts = SHAPE.as_ref()?.captures(text)?;
    let [year, month, day, hour, rest, fraction, sign, hours, minutes] =
        std::array::from_fn(|index| parts.get(index + 1).map_or("", |part| part.as_str()));
    let mut iso = format!("{year}-{month:0>2}-{day:0>2}T{hour:0>2}:{rest}");
    if fraction.contains(|digit| digit != '0') {
        iso += &format!(".{fraction:0<6.6}");
    }
    if !sign.is_empty() {
        iso += &format!("{sign}{hours:0>2}:{minutes:0>2}");
    } else if text.ends_with('Z') {
        iso += "+00:00";
    }
    Some(iso.into())
}

fn finite(number: f64) -> Option<Value> {
    Number::from_f64(number).map(Value::Number)
}
