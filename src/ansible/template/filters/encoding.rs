//! Hashes, Base64 and URLs.

use aws_lc_rs::digest;
use base64::Engine as _;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD, URL_SAFE};
use encoding_rs::UTF_16LE;
use minijinja::Value;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use super::Table;
use crate::ansible::template::args::{Arg, Args};
use crate::ansible::template::bytes::{to_bytes, to_text};
use crate::ansible::template::methods::pairs;
use crate::ansible::template::print::{append, text};
use crate::ansible::template::value::{R, dict, get, invalid, ok};

pub(crate) const FILTERS: Table = &[
    ("hash", |value, args| {
        let [algorithm] = args.bind(["hashtype"])?;
        ok(hash(value, &algorithm.text_or("sha1")?)?)
    }),
    ("checksum sha1", |value, args| {
        args.none(hash(value, "sha1")?)
    }),
    ("md5", |value, args| args.none(hash(value, "md5")?)),
    ("b64encode", |value, args| {
        let [encoding, is_for_url] = args.bind(["encoding", "urlsafe"])?;
        let bytes = match is_utf16(&encoding)? {
            true => text(value)?
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect(),
            false => bytes_of(value)?,
        };
        ok(if is_for_url.flag() {
            URL_SAFE.encode(bytes)
        } else {
            STANDARD.encode(bytes)
        })
    }),
    ("b64decode", b64decode),
    ("to_uuid", to_uuid),
    ("urlencode", urlencode),
    ("urldecode", |value, args| {
        let spaced = text(value)?.replace('+', " ");
        args.none(percent_decode_str(&spaced).decode_utf8_lossy())
    }),
    ("urlsplit", split_url),
];

fn bytes_of(value: &Value) -> R<Vec<u8>> {
    Ok(to_bytes(&text(value)?).into_owned())
}

fn hash(value: &Value, algorithm: &str) -> R<String> {
    let bytes = bytes_of(value)?;
    let algorithm = match algorithm.to_lowercase().as_str() {
        "md5" => return Ok(hex::encode(md5::compute(bytes).0)),
        "sha1" => &digest::SHA1_FOR_LEGACY_USE_ONLY,
        "sha224" => &digest::SHA224,
        "sha256" => &digest::SHA256,
        "sha384" => &digest::SHA384,
        "sha512" => &digest::SHA512,
        "sha3_256" => &digest::SHA3_256,
        "sha3_384" => &digest::SHA3_384,
        "sha3_512" => &digest::SHA3_512,
        other => {
            return Err(invalid!(
                "there is no hash `{other}`: use md5, sha1, sha256 or sha512"
            ));
        }
    };
    Ok(hex::encode(digest::digest(algorithm, &bytes)))
}

fn is_utf16(encoding: &Arg) -> R<bool> {
    match encoding
        .text_or("utf8")?
        .to_lowercase()
        .replace(['-', '_'], "")
        .as_str()
    {
        "utf8" | "ascii" => Ok(false),
        "utf16le" => Ok(true),
        _ => Err(invalid("the encoding must be utf-8 or utf-16-le")),
    }
}

fn urlencode(value: &Value, args: Args) -> R {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'-')
        .remove(b'.')
        .remove(b'_')
        .remove(b'~');
    let encode = |value: &Value| R::Ok(percent_encode(&bytes_of(value)?, ESCAPED).to_string());
    if value.as_object().is_none() {
        return args.none(encode(value)?.replace("%2F", "/"));
    }
    let mut query = String::new();
    for (name, value) in pairs(Args::new(vec![value.clone()]))? {
        let joint = if query.is_empty() { "" } else { "&" };
        let pair = format!("{joint}{}={}", encode(&name)?, encode(&value)?);
        append(&mut query, &pair.replace("%20", "+"))?;
    }
    args.none(query)
}

fn b64decode(value: &Value, args: Args) -> R {
    let [encoding, is_for_url] = args.bind(["encoding", "urlsafe"])?;
    let mut text = text(value)?;
    if is_for_url.flag() {
        text = text.replace('-', "+").replace('_', "/");
    }
    text.retain(|c| c.is_ascii_alphanumeric() || c == '+' || c == '/');
    let bytes = STANDARD_NO_PAD.decode(text).map_err(invalid)?;
    let whole_units = bytes.as_chunks::<2>().0.as_flattened();
    ok(match is_utf16(&encoding)? {
        true => UTF_16LE.decode_without_bom_handling(whole_units).0,
        false => to_text(&bytes).into(),
    })
}

/// A UUID of version 5, by default in Ansible's namespace.
fn to_uuid(value: &Value, args: Args) -> R {
    let [namespace] = args.bind(["namespace"])?;
    let namespace = namespace.text_or("361E6D51-FAEC-444A-9079-341386DA8E2E")?;
    let mut named = vec![0; 16];
    hex::decode_to_slice(namespace.replace('-', ""), &mut named)
        .map_err(|_| invalid("the namespace is not a UUID"))?;
    named.extend(bytes_of(value)?);
    let hashed = digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, &named);
    let mut bytes: [u8; 16] = hashed.as_ref().first_chunk().copied().unwrap_or_default();
    (bytes[6], bytes[8]) = (bytes[6] & 0x0f | 0x50, bytes[8] & 0x3f | 0x80);
    let groups = [0..4, 4..6, 6..8, 8..10, 10..16].map(|group| hex::encode(&bytes[group]));
    ok(groups.join("-"))
}

fn split_url(value: &Value, args: Args) -> R {
    let [wanted] = args.bind(["query"])?;
    let url = text(value)?;
    let (rest, fragment) = url.split_once('#').unwrap_or((&url, ""));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let is_scheme = |word: &str| {
        word.starts_with(char::is_alphabetic)
            && word
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c))
    };
    let (scheme, rest) = rest
        .split_once(':')
        .filter(|(word, _)| is_scheme(word))
        .unwrap_or(("", rest));
    let (location, path) = rest.strip_prefix("//").map_or(("", rest), |rest| {
        rest.split_at(rest.find('/').unwrap_or(rest.len()))
    });
    let userinfo = location.rsplit_once('@').map(|(userinfo, _)| userinfo);
    let user = userinfo.and_then(|userinfo| userinfo.split(':').next());
    let password = userinfo.and_then(|userinfo| Some(userinfo.split_once(':')?.1));
    let address = location.rsplit('@').next().unwrap_or_default();
    let (host, port) = address
        .rsplit_once(':')
        .filter(|(_, port)| !port.contains(']'))
        .unwrap_or((address, ""));
    let port = (!port.is_empty()).then(|| port.parse::<u16>()).transpose();
    let port = port.map_err(|_| invalid("the port is not a number up to 65535"))?;
    let host = Some(host.trim_matches(['[', ']']).to_lowercase()).filter(|host| !host.is_empty());
    let parts = dict([
        ("fragment", fragment.into()),
        ("hostname", host.into()),
        ("netloc", location.into()),
        ("password", password.into()),
        ("path", path.into()),
        ("port", port.into()),
        ("query", query.into()),
        ("scheme", scheme.to_lowercase().into()),
        ("username", user.into()),
    ]);
    match wanted.given().filter(|name| name.is_true()) {
        Some(name) => get(&parts, name)?.ok_or_else(|| invalid!("a URL has no `{name}`")),
        None => Ok(parts),
    }
}
