//! Password hashes for `/etc/shadow`.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};

use super::Table;
use super::random::{Random, little_endian};
use crate::ansible::template::value::{R, invalid, ok};
use crate::ansible::template::{budget, print};
use crate::base::hash::sha256;
use crate::base::lock;

const ALPHABET: &str = "./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

pub(crate) const FILTERS: Table = &[("password_hash", |value, args| {
    let [scheme, salt, salt_size, rounds, _] =
        args.bind(["hashtype", "salt", "salt_size", "rounds", "ident"])?;
    let scheme = scheme.text_or("sha512")?;
    let salt = match salt.given().filter(|salt| salt.is_true()) {
        Some(salt) => print::text(salt)?,
        None => new_salt(&scheme, salt_size.size_or(0)?)?,
    };
    ok(hash(
        &print::text(value)?,
        &scheme,
        &salt,
        rounds.size_or(0)?,
    )?)
})];

fn longest_salt(scheme: &str) -> usize {
    if scheme.starts_with("md5") { 8 } else { 16 }
}

/// A `size` of 0 gives the longest that the scheme takes.
pub(crate) fn new_salt(scheme: &str, size: usize) -> R<String> {
    Random::System.text(
        ALPHABET,
        if size == 0 {
            longest_salt(scheme)
        } else {
            size
        },
    )
}

/// With 0 `rounds`, it takes as many as Ansible does.
pub(crate) fn hash(password: &str, scheme: &str, salt: &str, rounds: usize) -> R<String> {
    // A hash takes a noticeable time, and every host asks for the same one.
    static KNOWN: LazyLock<Mutex<HashMap<String, String>>> = LazyLock::new(Mutex::default);
    if salt.len() > longest_salt(scheme) || !salt.chars().all(|c| ALPHABET.contains(c)) {
        return Err(invalid!(
            "a salt is at most {} letters, digits, dots and slashes",
            longest_salt(scheme)
        ));
    }
    if password.len() > 4096 {
        return Err(invalid("the password is longer than 4096 bytes"));
    }
    let asked = sha256(format!("{scheme} {salt} {rounds} {password}"));
    if let Some(known) = lock(&KNOWN).get(&asked) {
        return Ok(known.clone());
    }
    let rounds_or = |usual| if rounds == 0 { usual } else { rounds };
    let made = match scheme.trim_end_matches("_crypt") {
        "md5" => budget::spend(1 << 18).map(|()| {
            format!(
                "$1${salt}${}",
                md5_crypt(password.as_bytes(), salt.as_bytes())
            )
        })?,
        "sha256" => sha_crypt(5, password, salt, rounds_or(535_000))?,
        "sha512" => sha_crypt(6, password, salt, rounds_or(656_000))?,
        _ => {
            return Err(invalid!(
                "there is no scheme `{scheme}`: use sha512, sha256 or md5"
            ));
        }
    };
    lock(&KNOWN).insert(asked, made.clone());
    Ok(made)
}

fn sha_crypt(id: u8, password: &str, salt: &str, rounds: usize) -> R<String> {
    budget::spend(rounds.saturating_mul(8 + password.len() / 4))?;
    let params = u32::try_from(rounds)
        .ok()
        .and_then(|rounds| sha_crypt::Params::new(rounds).ok());
    let params = params.ok_or_else(|| invalid("there must be at least 1000 rounds"))?;
    let digest = match id {
        5 => sha_crypt::sha256_crypt(password.as_bytes(), salt.as_bytes(), params).to_vec(),
        _ => sha_crypt::sha512_crypt(password.as_bytes(), salt.as_bytes(), params).to_vec(),
    };
    // The format takes one byte from each third of the digest, in an order that rotates.
    let third = digest.len() / 3;
    let group = |index: usize| {
        let mut places = [index + 2 * third, index + third, index];
        places.rotate_left(if id == 5 { index % 3 } else { 3 - index % 3 });
        places
    };
    let encoded = encode(
        &digest,
        (0..third).flat_map(group).chain(third * 3..digest.len()),
    );
    let rounds = if rounds == 5000 {
        String::new()
    } else {
        format!("rounds={rounds}$")
    };
    Ok(format!("${id}${rounds}{salt}${encoded}"))
}

fn md5_crypt(password: &[u8], salt: &[u8]) -> String {
    let md5 = |parts: &[&[u8]]| md5::compute(parts.concat()).0;
    let mut filler: Vec<u8> = md5(&[password, salt, password])
        .into_iter()
        .cycle()
        .take(password.len())
        .collect();
    let bits = std::iter::successors(Some(password.len()), |bits| Some(bits >> 1))
        .take_while(|bits| *bits > 0);
    filler.extend(bits.map(|bits| {
        password
            .first()
            .copied()
            .filter(|_| bits & 1 == 0)
            .unwrap_or(0)
    }));
    let mut digest = md5(&[password, b"$1$", salt, &filler]);
    for round in 0..1000 {
        let (first, last) = if round % 2 == 1 {
            (password, &digest[..])
        } else {
            (&digest[..], password)
        };
        let unless = |divisor: i32, part| if round % divisor == 0 { &[][..] } else { part };
        digest = md5(&[first, unless(3, salt), unless(7, password), last]);
    }
    encode(
        &digest,
        [12, 6, 0, 13, 7, 1, 14, 8, 2, 15, 9, 3, 5, 10, 4, 11].into_iter(),
    )
}

/// Base64 as crypt has it: the lowest bits first.
fn encode(digest: &[u8], order: impl Iterator<Item = usize>) -> String {
    let bytes: Vec<u8> = order.filter_map(|at| digest.get(at).copied()).collect();
    let letters = |group: &[u8]| {
        let bits = little_endian(group) as usize;
        (0..=group.len()).filter_map(move |index| ALPHABET.chars().nth((bits >> (6 * index)) & 63))
    };
    bytes.chunks(3).flat_map(letters).collect()
}
