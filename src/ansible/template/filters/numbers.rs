//! Filters on numbers and sizes.

use minijinja::Value;

use super::Table;
use crate::ansible::template::args::{Arg, Args};
use crate::ansible::template::value::{R, View, expected, int, invalid, ok, view};
use crate::ansible::template::{operators, print};

pub(crate) const FILTERS: Table = &[
    ("int", |value, args| {
        let [default, base] = args.bind(["default", "base"])?;
        let whole = match view(value)? {
            View::Text(text) => parse_int(text, base.int_or(10)?),
            other => other.int(),
        };
        let truncated = read_float(value)?
            .filter(|number| number.abs() < 1e38)
            .map(|number| number as i128);
        Ok(whole.or(truncated).map_or_else(|| default.or(0), int))
    }),
    ("float", |value, args| {
        let [default] = args.bind(["default"])?;
        Ok(read_float(value)?.map_or_else(|| default.or(0.0), Value::from))
    }),
    ("abs", |value, args| match view(value)? {
        View::Int(..0) => args.none(operators::apply("-", &0.into(), value)?),
        View::Int(_) => args.none(value),
        _ => args.none(number(value)?.abs()),
    }),
    ("round", round),
    ("log", |value, args| {
        let [base] = args.bind(["base"])?;
        match number_or(&base, std::f64::consts::E)? {
            10.0 => real(number(value)?.log10()),
            base => real(number(value)?.ln() / base.ln()),
        }
    }),
    ("pow", |value, args| {
        let [power] = args.bind(["y"])?;
        real(number(value)?.powf(number(power.value()?)?))
    }),
    ("root", |value, args| {
        let [base] = args.bind(["base"])?;
        real(number(value)?.powf(1.0 / number_or(&base, 2.0)?))
    }),
    ("human_readable", human_readable),
    ("human_to_bytes", human_to_bytes),
    ("filesizeformat", file_size),
];

fn number(value: &Value) -> R<f64> {
    view(value)?
        .float()
        .ok_or_else(|| expected("a number", value))
}

fn number_or(arg: &Arg, default: f64) -> R<f64> {
    arg.given().map_or(Ok(default), number)
}

fn real(result: f64) -> R {
    if result.is_finite() {
        ok(result)
    } else {
        Err(invalid("the result is not a number"))
    }
}

pub(crate) fn read_float(value: &Value) -> R<Option<f64>> {
    Ok(match view(value)? {
        View::Text(text) => plain_digits(text).parse().ok(),
        other => other.float(),
    })
}

/// Python allows spaces around a number, and one underscore between its digits.
fn plain_digits(text: &str) -> String {
    let text = text.trim();
    let is_misplaced = text.starts_with('_') || text.ends_with('_') || text.contains("__");
    if is_misplaced {
        String::new()
    } else {
        text.replace('_', "")
    }
}

fn parse_int(text: &str, base: i128) -> Option<i128> {
    let text = plain_digits(text).to_lowercase();
    let (sign, digits) = text.split_at(usize::from(text.starts_with(['+', '-'])));
    let mut prefixes = [("0x", 16), ("0o", 8), ("0b", 2)]
        .into_iter()
        .filter(|(_, radix)| base == 0 || base == *radix);
    let prefixed = prefixes.find_map(|(prefix, radix)| Some((digits.strip_prefix(prefix)?, radix)));
    let (digits, radix) = prefixed.unwrap_or((digits, if base == 0 { 10 } else { base }));
    let radix = u32::try_from(radix)
        .ok()
        .filter(|radix| (2..=36).contains(radix))?;
    i128::from_str_radix(&[sign, digits].concat(), radix).ok()
}

fn round(value: &Value, args: Args) -> R {
    let [precision, method] = args.bind(["precision", "method"])?;
    let (size, digits) = (number(value)?, precision.int_or(0)?.clamp(-300, 300) as i32);
    let scale = 10_f64.powi(digits.abs());
    let scaled = |round: fn(f64) -> f64| {
        if digits < 0 {
            round(size / scale) * scale
        } else {
            round(size * scale) / scale
        }
    };
    match (
        method.text_or("common")?.as_str(),
        view(value)?.int(),
        usize::try_from(digits),
    ) {
        ("common", Some(whole), Ok(_)) => Ok(int(whole)),
        ("common", Some(_), Err(_)) => Ok(int(scaled(f64::round_ties_even) as i128)),
        // Printing rounds the exact value, as Python does; scaling would round twice.
        ("common", None, Ok(digits)) => ok(format!("{size:.digits$}").parse().unwrap_or(size)),
        ("common", None, Err(_)) => ok(scaled(f64::round_ties_even)),
        ("ceil", ..) => ok(scaled(f64::ceil) + 0.0),
        ("floor", ..) => ok(scaled(f64::floor)),
        _ => Err(invalid("the method must be common, ceil or floor")),
    }
}

const UNITS: [(char, &str); 9] = [
    ('B', ""),
    ('K', "kilo"),
    ('M', "mega"),
    ('G', "giga"),
    ('T', "tera"),
    ('P', "peta"),
    ('E', "exa"),
    ('Z', "zeta"),
    ('Y', "yotta"),
];

fn units() -> impl DoubleEndedIterator<Item = (char, &'static str, f64)> {
    UNITS
        .into_iter()
        .enumerate()
        .map(|(power, (letter, word))| (letter, word, 1024_f64.powi(power as i32)))
}

fn human_readable(value: &Value, args: Args) -> R {
    let [is_bits, unit] = args.bind(["isbits", "unit"])?;
    let (size, wanted) = (
        number(value)?,
        unit.maybe_text()?.map(|unit| unit.to_uppercase()),
    );
    let word = if is_bits.flag() { "bits" } else { "Bytes" };
    let fits = |(letter, _, scale): &(char, &str, f64)| {
        wanted
            .as_ref()
            .map_or(size >= *scale, |unit| *unit == letter.to_string())
    };
    ok(match units().rfind(fits) {
        None | Some(('B', ..)) => format!("{size:.2} {word}"),
        Some((letter, _, scale)) => format!("{:.2} {letter}{word:.1}", size / scale),
    })
}

fn human_to_bytes(value: &Value, args: Args) -> R {
    let [default_unit, is_bits] = args.bind(["default_unit", "isbits"])?;
    let text = print::text(value)?;
    let unreadable = || invalid!("`{text}` is not a size");
    let (digits, unit) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(text.len()),
    );
    let size: f64 = digits.parse().map_err(|_| unreadable())?;
    let unit = if unit.trim().is_empty() {
        default_unit.text_or("B")?
    } else {
        unit.trim().to_owned()
    };
    let (short, long) = if is_bits.flag() {
        ('b', "bit")
    } else {
        ('B', "byte")
    };
    let is_named = |(letter, word, _): &(char, &str, f64)| {
        unit.to_uppercase() == letter.to_string()
            || unit == format!("{letter}{short}")
            || unit.to_lowercase() == format!("{word}{long}")
    };
    let (.., scale) = units().find(is_named).ok_or_else(unreadable)?;
    Ok(int((size * scale).round_ties_even() as i128))
}

fn file_size(value: &Value, args: Args) -> R {
    let [is_binary] = args.bind(["binary"])?;
    let size = read_float(value)?.ok_or_else(|| expected("a number", value))?;
    let base: f64 = if is_binary.flag() { 1024.0 } else { 1000.0 };
    let reached = "KMGTPEZY"
        .chars()
        .zip(1..)
        .take_while(|(_, power)| size >= base.powi(*power))
        .last();
    ok(
        match reached.map(|(letter, power)| (letter, size / base.powi(power))) {
            None if size == 1.0 => "1 Byte".to_owned(),
            None => format!("{} Bytes", size.trunc()),
            Some((letter, size)) if is_binary.flag() => format!("{size:.1} {letter}iB"),
            Some(('K', size)) => format!("{size:.1} kB"),
            Some((letter, size)) => format!("{size:.1} {letter}B"),
        },
    )
}
