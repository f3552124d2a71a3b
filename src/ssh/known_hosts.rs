//! Decides whether a host's key is trusted, from OpenSSH's known_hosts files.

use std::fs::{DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::UNIX_EPOCH;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use encoding_rs::UTF_8;
use russh::keys::ssh_key::public::KeyData;
use russh::keys::{Algorithm, Certificate, HashAlg, PublicKey, PublicKeyOrCertificate};

use super::config::Resolved;
use super::error::UnknownKey;
use super::pattern::list_matches;
use super::{Error, ErrorKind, HostKeys, random, revoked};
use crate::base::lock;
use crate::base::problem::Location;
use crate::base::shell::quote;

/// Held from reading to appending, so that two connections cannot both record a first key.
static APPENDING: Mutex<()> = Mutex::new(());

#[derive(Clone, Copy, PartialEq)]
enum Marker {
    None,
    Ca,
    Revoked,
}

struct Entry {
    marker: Marker,
    /// `None` for a key that cannot be read: the host is still not new.
    key: Option<KeyData>,
    location: Location,
}

/// What the files say about one host.
pub(crate) struct KnownHosts {
    host: Resolved,
    /// `host`, `[host]:port` or the alias.
    name: String,
    entries: Vec<Entry>,
    /// With `CheckHostIP`: what they say about its address.
    by_address: Option<Box<KnownHosts>>,
}

impl UnknownKey {
    /// What it would be recorded under.
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn fingerprint(&self) -> String {
        describe(self.key.key_data())
    }

    /// Whether recording one would record the other.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        (&self.name, &self.file, &self.key) == (&other.name, &other.file, &other.key)
    }

    /// Fails if the host has got another key on record meanwhile.
    pub(crate) fn record(&self) -> Result<(), Error> {
        KnownHosts::add(&self.resolved, &self.file, &self.key)
    }
}

impl KnownHosts {
    pub(crate) fn read(host: &Resolved) -> Self {
        let alias = host.host_key_alias.clone();
        let name = alias.unwrap_or_else(|| with_port(&host.host_name, host.port));
        Self::read_as(host, name)
    }

    pub(crate) fn reached_at(mut self, address: Option<IpAddr>) -> Self {
        if let Some(address) = address.filter(|_| self.host.restrictions.checks_host_ip) {
            let name = with_port(&address.to_string(), self.host.port);
            self.by_address = Some(Box::new(Self::read_as(&self.host, name)));
        }
        self
    }

    fn read_as(host: &Resolved, name: String) -> Self {
        let mut entries = Vec::new();
        for file in host.known_hosts.iter().chain(&host.system_known_hosts) {
            let bytes = std::fs::read(file).unwrap_or_default();
            // Never UTF-16, since new keys are appended in UTF-8.
            let text = UTF_8.decode_with_bom_removal(&bytes).0;
            let lines = text.lines().zip(1..);
            entries.extend(lines.filter_map(|(line, number)| entry(line, &name, file, number)));
        }
        Self {
            host: host.clone(),
            name,
            entries,
            by_address: None,
        }
    }

    fn marked(&self, marker: Marker) -> impl Iterator<Item = &Entry> {
        self.entries
            .iter()
            .filter(move |entry| entry.marker == marker)
    }

    fn find(&self, marker: Marker, key: &KeyData) -> Option<&Entry> {
        self.marked(marker)
            .find(|entry| entry.key.as_ref() == Some(key))
    }

    /// Whether any key that the host offers would be refused as unknown.
    pub(crate) fn refuses_as_new(&self) -> bool {
        self.host.host_keys == HostKeys::Strict
            && self.marked(Marker::None).next().is_none()
            && !self.has_ca()
    }

    pub(crate) fn has_ca(&self) -> bool {
        self.marked(Marker::Ca).next().is_some()
    }

    pub(crate) fn has_key_for(&self, algorithm: &Algorithm) -> bool {
        let mut keys = self
            .marked(Marker::None)
            .filter_map(|entry| entry.key.as_ref());
        keys.any(|key| is_of(key, algorithm))
    }

    pub(crate) fn verify(&self, offered: &PublicKeyOrCertificate) -> Result<(), Error> {
        let public = offered.public_key();
        let key = public.key_data();
        let (name, restrictions) = (&self.name, &self.host.restrictions);
        if let Some(place) = self.revocation(key, offered.certificate())? {
            let key = describe(key);
            let error = ssh_error!(
                RevokedHostKey,
                "the host key of {name} ({key}) is revoked at {place}"
            );
            return Err(error.help("give the host a new key"));
        }
        if let Some(fault) = restrictions.size_fault(key) {
            let error = ssh_error!(Config, "the host key of {name} {fault}");
            return Err(error.help("give the host a new key"));
        }
        let fault = offered
            .certificate()
            .map(|cert| self.certificate_fault(cert));
        if fault == Some(None) {
            return Ok(());
        }
        let mut plain = restrictions.algorithms.host_keys.iter();
        if let Some(Some(fault)) = fault
            && !plain.any(|algorithm| is_of(key, algorithm))
        {
            return Err(ssh_error!(
                UnknownHostKey,
                "the host certificate of {name} {fault}, and HostKeyAlgorithms does not allow its key alone"
            ));
        }
        if let Some(address) = &self.by_address
            && address.has_key_for(&key.algorithm())
        {
            address.is_known(key)?;
        }
        if self.is_known(key)? {
            return Ok(());
        }
        if self.host.host_keys == HostKeys::Strict {
            return Err(self.unknown(&public, fault.flatten()));
        }
        let file = self.host.known_hosts.first();
        match file.map(|file| Self::add(&self.host, file, &public)) {
            Some(Err(error)) if error.kind == ErrorKind::Local => tracing::warn!("{error}"),
            Some(added) => added?,
            None => {}
        }
        Ok(())
    }

    /// Where the key, its certificate or that one's CA is revoked, if anywhere.
    fn revocation(
        &self,
        key: &KeyData,
        certificate: Option<&Certificate>,
    ) -> Result<Option<String>, Error> {
        let involved = [Some(key), certificate.map(Certificate::signature_key)];
        for known in std::iter::once(self).chain(self.by_address.as_deref()) {
            let mut keys = involved.into_iter().flatten();
            if let Some(entry) = keys.find_map(|key| known.find(Marker::Revoked, key)) {
                return Ok(Some(entry.location.to_string()));
            }
        }
        for file in &self.host.revoked_host_keys {
            let place = file.display().to_string();
            let bytes = std::fs::read(file).map_err(|error| error.to_string());
            match bytes.and_then(|bytes| revoked::revokes(&bytes, key, certificate)) {
                Ok(false) => {}
                Ok(true) => return Ok(Some(place)),
                Err(why) => {
                    let error = ssh_error!(Config, "cannot read RevokedHostKeys {place}: {why}");
                    return Err(error.help("as with ssh, no host is trusted until it can be read"));
                }
            }
        }
        Ok(None)
    }

    fn add(host: &Resolved, file: &Path, key: &PublicKey) -> Result<(), Error> {
        let _appending = lock(&APPENDING);
        let known = Self::read(host);
        if !known.is_known(key.key_data())? {
            let failed =
                |error| ssh_error!(Local, "cannot add a key to {}: {error}", file.display());
            known.append(file, key).map_err(failed)?;
            let key = describe(key.key_data());
            tracing::info!("accepted the new key of {}: {key}", known.name);
        }
        Ok(())
    }

    /// An error means that the host is known by another key.
    fn is_known(&self, key: &KeyData) -> Result<bool, Error> {
        if self.find(Marker::None, key).is_some() {
            return Ok(true);
        }
        let other_type = |e: &&Entry| {
            e.key
                .as_ref()
                .is_none_or(|k| k.algorithm() != key.algorithm())
        };
        if let Some(entry) = self.marked(Marker::None).min_by_key(other_type) {
            return Err(self.changed(key, entry));
        }
        // Like ssh, trust on any port a key that is recorded without one.
        if self.host.host_key_alias.is_some() || self.host.port == 22 {
            return Ok(false);
        }
        let bare = Self::read_as(&self.host, self.host.host_name.clone());
        Ok(bare.find(Marker::None, key).is_some() && bare.find(Marker::Revoked, key).is_none())
    }

    fn certificate_fault(&self, certificate: &Certificate) -> Option<&'static str> {
        let ca = certificate.signature_key();
        let alias = self.host.host_key_alias.as_ref();
        let principal = alias.unwrap_or(&self.host.host_name);
        let principals = certificate.valid_principals().iter().map(String::as_str);
        let now = UNIX_EPOCH.elapsed().unwrap_or_default();
        let trusted = [&ca.fingerprint(HashAlg::Sha256)];
        let signature = certificate.signature().algorithm();
        let allowed = &self.host.restrictions.algorithms.ca_signatures;
        if self.find(Marker::Ca, ca).is_none() {
            Some("is signed by an unknown CA")
        } else if !allowed.allows(signature.as_str()) {
            Some("has a signature that CASignatureAlgorithms does not allow")
        } else if !certificate.cert_type().is_host() || !certificate.critical_options().is_empty() {
            Some("is not a plain host certificate")
        } else if !list_matches(principals, principal) {
            Some("is for other names")
        } else if certificate.validate_at(now.as_secs(), trusted).is_err() {
            Some("has expired, is not valid yet or has a bad signature")
        } else {
            None
        }
    }

    fn unknown(&self, key: &PublicKey, certificate_fault: Option<&str>) -> Error {
        let file = self.host.known_hosts.first();
        let mut message = format!(
            "the host key of {} is unknown: {} is not in {}",
            self.name,
            describe(key.key_data()),
            file.map_or("any known_hosts file".into(), |file| file.to_string_lossy()),
        );
        message.extend(certificate_fault.map(|fault| format!(", and its certificate {fault}")));
        let may_ask = self.refuses_as_new() && !self.host.restrictions.is_batch;
        let unknown_key = file.filter(|_| may_ask).map(|file| {
            Arc::new(UnknownKey {
                file: file.clone(),
                name: self.name.clone(),
                resolved: self.host.clone(),
                key: key.clone(),
            })
        });
        let how = match unknown_key {
            Some(_) => "run this on a terminal, which offers to record it",
            None => "connect once with ssh",
        };
        let help = format!(
            "check the fingerprint and {how}, or set `ssh: {{host_keys: accept-new}}` to trust hosts on first use"
        );
        Error {
            unknown_key,
            ..Error::new(ErrorKind::UnknownHostKey, message).help(help)
        }
    }

    fn changed(&self, key: &KeyData, entry: &Entry) -> Error {
        let message = format!(
            "the host key of {} has changed: it offers {}, but {} holds {}",
            self.name,
            describe(key),
            entry.location,
            entry
                .key
                .as_ref()
                .map_or("a key that cannot be read".into(), describe),
        );
        Error::new(ErrorKind::ChangedHostKey, message).help(format!(
            "someone may be intercepting the connection; if the host was reinstalled, run: \
             ssh-keygen -f {} -R {}",
            quote(&entry.location.file.to_string_lossy()),
            quote(&self.name),
        ))
    }

    fn append(&self, file: &Path, key: &PublicKey) -> io::Result<()> {
        let mut name = self.name.clone();
        // Hashed, a name with a wildcard or a space stays one literal name.
        let special = |c: char| c.is_whitespace() || "*?!,#|@".contains(c);
        if self.host.hash_known_hosts || name.contains(special) {
            let salt = random::<20>().map_err(io::Error::other)?;
            name = format!("|1|{}|{}", BASE64.encode(salt), hashed(&salt, &name));
        }
        if let Some(folder) = file.parent() {
            DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(folder)?;
        }
        let last = std::fs::read(file).unwrap_or_default().pop();
        let start = if last.is_none_or(|byte| byte == b'\n') {
            ""
        } else {
            "\n"
        };
        let key = key.to_openssh().map_err(io::Error::other)?;
        // One write in append mode, which other processes cannot split.
        let mut file = OpenOptions::new()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(file)?;
        file.write_all(format!("{start}{name} {}\n", key.trim_end()).as_bytes())
    }
}

fn with_port(name: &str, port: u16) -> String {
    match port {
        22 => name.to_owned(),
        port => format!("[{name}]:{port}"),
    }
}

fn is_of(key: &KeyData, algorithm: &Algorithm) -> bool {
    key.algorithm() == *algorithm || key.is_rsa() && algorithm.clone().is_rsa()
}

fn entry(line: &str, name: &str, file: &Path, number: usize) -> Option<Entry> {
    let mut words = line.split_whitespace();
    let (marker, hosts) = match words.next()? {
        "@cert-authority" => (Marker::Ca, words.next()?),
        "@revoked" => (Marker::Revoked, words.next()?),
        other if other.starts_with(['#', '@']) => return None,
        hosts => (Marker::None, hosts),
    };
    let applies = match hosts
        .strip_prefix("|1|")
        .and_then(|rest| rest.split_once('|'))
    {
        Some((salt, hash)) => hashed(&BASE64.decode(salt).ok()?, name) == hash,
        None => list_matches(hosts.to_lowercase().split(','), &name.to_lowercase()),
    };
    let (kind, blob) = (words.next()?, words.next()?);
    applies.then(|| Entry {
        marker,
        key: PublicKey::from_openssh(&format!("{kind} {blob}"))
            .ok()
            .map(KeyData::from),
        location: Location::new(file, number),
    })
}

fn hashed(salt: &[u8], name: &str) -> String {
    let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, salt);
    BASE64.encode(hmac::sign(&key, name.as_bytes()))
}

fn describe(key: &KeyData) -> String {
    format!("{} {}", key.algorithm(), key.fingerprint(HashAlg::Sha256))
}
