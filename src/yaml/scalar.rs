//! Types scalars by YAML 1.1, as Ansible does: `no` is false, `0644` is 420, `1e3` is text.

use serde_json::{Number, Value, json};

use super::Scalar;

/// The only key of the map that stands for a `!vault` value.
pub const VAULT_KEY: &str = "__ansible_vault";
/// The only key of the map that stands for an `!unsafe` value.
pub const UNSAFE_KEY: &str = "__ansible_unsafe";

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
                .or_else(|| float(text)),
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

fn finite(number: f64) -> Option<Value> {
    Number::from_f64(number).map(Value::Number)
}
