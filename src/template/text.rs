//! Ansible's filters on text and single values.

use std::path::Path;

use aws_lc_rs::digest;
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use minijinja::value::{Kwargs, Rest};
use minijinja::{Environment, Error, Value};
use regex::{Captures, Regex, RegexBuilder};

use super::convert::{boolean, invalid, text_of, to_jinja, to_json};
use super::emit;

pub(super) fn register(env: &mut Environment) {
    env.add_filter("bool", |value: &Value| -> Result<bool, Error> {
        Ok(boolean(&to_json(value)?).unwrap_or(false))
    });
    env.add_filter("quote", |value: &Value| {
        Ok::<_, Error>(quote(&text(value)?))
    });
    env.add_filter("systemd_quote", |value: &Value, options: Kwargs| {
        let is_command = options.get::<Option<bool>>("exec")?.unwrap_or(true);
        options.assert_all_used()?;
        let word = systemd_quote(&text(value)?);
        Ok::<_, Error>(if is_command {
            word
        } else {
            word.replace("$$", "$")
        })
    });
    env.add_filter("to_json", |v: &Value, options: Kwargs| {
        json(v, &options, false)
    });
    env.add_filter("to_nice_json", |v: &Value, options: Kwargs| {
        json(v, &options, true)
    });
    env.add_filter("to_yaml", |v: &Value, options: Kwargs| {
        yaml(v, &options, false)
    });
    env.add_filter("to_nice_yaml", |v: &Value, options: Kwargs| {
        yaml(v, &options, true)
    });
    env.add_filter("from_json", |text: String| {
        let parsed = serde_json::from_str(&text).map(|value| to_jinja(&value));
        parsed.map_err(|error| invalid(format!("from_json: {error}")))
    });
    env.add_filter("from_yaml", |text: String| {
        let parsed = crate::yaml::parse(&text, Path::new("from_yaml"));
        parsed
            .map(|node| to_jinja(&node.to_value()))
            .map_err(invalid)
    });
    env.add_filter("b64encode", |text: String| BASE64.encode(text));
    env.add_filter("b64decode", |text: String| {
        let decoded = BASE64.decode(text.split_whitespace().collect::<String>());
        let bytes = decoded.map_err(|error| invalid(format!("b64decode: {error}")))?;
        Ok::<_, Error>(String::from_utf8_lossy(&bytes).into_owned())
    });
    env.add_filter("hash", hash);
    env.add_filter("checksum", |text: String| hash(text, None));
    env.add_filter("basename", |path: String| {
        path.rsplit('/').next().unwrap_or_default().to_owned()
    });
    env.add_filter("dirname", |path: String| {
        let folder = path.trim_end_matches(|c| c != '/');
        match folder.trim_end_matches('/') {
            "" => folder.to_owned(),
            trimmed => trimmed.to_owned(),
        }
    });
    env.add_filter("regex_escape", |text: String| regex::escape(&text));
    env.add_filter("regex_replace", regex_replace);
    env.add_filter("regex_search", regex_search);
    env.add_filter("regex_findall", regex_findall);
    env.add_filter("ternary", ternary);
    env.add_filter(
        "mandatory",
        |value: &Value, message: Option<String>| match (value.is_undefined(), message) {
            (false, _) => Ok(value.clone()),
            (true, Some(message)) => Err(invalid(message)),
            (true, None) => Err(minijinja::ErrorKind::UndefinedError.into()),
        },
    );
}

fn text(value: &Value) -> Result<String, Error> {
    Ok(text_of(&to_json(value)?))
}

/// As Python's `shlex.quote`.
fn quote(text: &str) -> String {
    let is_safe = |c: char| c.is_ascii_alphanumeric() || "_@%+=:,./-".contains(c);
    if !text.is_empty() && text.chars().all(is_safe) {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', r#"'"'"'"#))
}

/// `text` as one word of an `Exec` line, free of specifiers and variables.
pub fn systemd_quote(text: &str) -> String {
    let is_safe = |c: char| c.is_ascii_alphanumeric() || "_=:,./-".contains(c);
    if !text.is_empty() && text.chars().all(is_safe) {
        return text.to_owned();
    }
    let escape = |c: char| match c {
        '%' | '$' => format!("{c}{c}"),
        '"' | '\\' => format!("\\{c}"),
        c if c.is_ascii_control() => format!("\\x{:02x}", u32::from(c)),
        c => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

/// The SHA-256 of `bytes`, as `sha256sum` prints it.
pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest::digest(&digest::SHA256, bytes))
}

fn hash(text: String, algorithm: Option<&str>) -> Result<String, Error> {
    let algorithm = match algorithm.unwrap_or("sha1") {
        "sha1" => &digest::SHA1_FOR_LEGACY_USE_ONLY,
        "sha256" => &digest::SHA256,
        "sha384" => &digest::SHA384,
        "sha512" => &digest::SHA512,
        other => {
            return Err(invalid(format!(
                "no hash `{other}`: use sha1, sha256 or sha512"
            )));
        }
    };
    Ok(hex::encode(digest::digest(algorithm, text.as_bytes())))
}

/// The value to emit, and its `indent`.
fn layout(
    value: &Value,
    options: &Kwargs,
    sorted: bool,
) -> Result<(serde_json::Value, Option<usize>), Error> {
    let mut value = to_json(value)?;
    if options.get::<Option<bool>>("sort_keys")?.unwrap_or(sorted) {
        value.sort_all_objects();
    }
    let indent = options.get::<Option<usize>>("indent")?;
    // Lines are never folded, so any width is kept to.
    options.get::<Option<Value>>("width")?;
    options.assert_all_used()?;
    Ok((value, indent.map(|width| width.min(9))))
}

fn json(value: &Value, options: &Kwargs, nice: bool) -> Result<String, Error> {
    let (value, indent) = layout(value, options, nice)?;
    Ok(emit::json(&value, indent.or(nice.then_some(4))))
}

fn yaml(value: &Value, options: &Kwargs, nice: bool) -> Result<String, Error> {
    let (value, indent) = layout(value, options, true)?;
    let indent = indent.unwrap_or(if nice { 4 } else { 2 }).max(2);
    Ok(emit::yaml(&value, indent, !nice) + "\n")
}

fn ternary(value: &Value, yes: &Value, no: &Value, none: Rest<Value>) -> Result<Value, Error> {
    Ok(match (to_json(value)?.is_null(), none.first()) {
        (true, Some(none)) => none.clone(),
        _ if value.is_true() => yes.clone(),
        _ => no.clone(),
    })
}

pub(super) fn pattern(pattern: &str, options: &Kwargs) -> Result<Regex, Error> {
    let flag = |name| Ok::<_, Error>(options.get::<Option<bool>>(name)?.unwrap_or(false));
    let regex = RegexBuilder::new(pattern)
        .case_insensitive(flag("ignorecase")?)
        .multi_line(flag("multiline")?)
        .build();
    options.assert_all_used()?;
    regex.map_err(invalid)
}

fn regex_replace(
    text: String,
    regex: &str,
    replacement: Option<String>,
    options: Kwargs,
) -> Result<String, Error> {
    let count = options.get::<Option<usize>>("count")?.unwrap_or(0);
    let replacement = replacement.unwrap_or_default();
    let replace = |found: &Captures| expand(&replacement, found);
    let regex = pattern(regex, &options)?;
    Ok(regex.replacen(&text, count, replace).into_owned())
}

/// Fills in a replacement written as for Python's `re.sub`: `\1`, `\g<name>`, `\n`.
pub fn expand(replacement: &str, found: &Captures) -> String {
    let (mut text, mut characters) = (String::new(), replacement.chars().peekable());
    while let Some(c) = characters.next() {
        if c != '\\' {
            text.push(c);
            continue;
        }
        let group: String = match characters.next() {
            Some('g') => characters
                .by_ref()
                .skip(1)
                .take_while(|c| *c != '>')
                .collect(),
            Some(digit @ '0'..='9') => {
                let second = characters.next_if(char::is_ascii_digit);
                std::iter::once(digit).chain(second).collect()
            }
            other => {
                match other {
                    Some('n') => text.push('\n'),
                    Some('t') => text.push('\t'),
                    Some('\\') | None => text.push('\\'),
                    Some(c) => text.extend(['\\', c]),
                }
                continue;
            }
        };
        let group = group.parse().map_or(found.name(&group), |n| found.get(n));
        text.push_str(group.map_or("", |group| group.as_str()));
    }
    text
}

fn regex_search(
    text: String,
    arguments: Rest<minijinja::value::ValueOrKwargs>,
) -> Result<Value, Error> {
    let arguments: Vec<Value> = arguments.0.into_iter().map(Value::from).collect();
    let (regex, groups, options): (&str, &[Value], Kwargs) =
        minijinja::value::from_args(&arguments)?;
    let group = |found: &Captures, name: &Value| expand(&name.to_string(), found);
    Ok(match pattern(regex, &options)?.captures(&text) {
        None => ().into(),
        Some(found) if groups.is_empty() => found.get_match().as_str().into(),
        Some(found) => groups.iter().map(|name| group(&found, name)).collect(),
    })
}

fn regex_findall(text: String, regex: &str, options: Kwargs) -> Result<Value, Error> {
    let one = |found: Captures| -> Value {
        let mut groups = found.iter().map(|group| group.map_or("", |m| m.as_str()));
        match found.len() {
            1 | 2 => groups.by_ref().last().unwrap_or_default().into(),
            _ => groups.skip(1).collect(),
        }
    };
    Ok(pattern(regex, &options)?
        .captures_iter(&text)
        .map(one)
        .collect())
}
