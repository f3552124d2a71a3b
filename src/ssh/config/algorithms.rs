//! The algorithms that are offered to a host: ours, less those that its options leave out.

use russh::keys::Algorithm;
use russh::{Preferred, cipher, kex, mac};

use super::options::Options;
use crate::base::problem::Problem;
use crate::ssh::pattern::list_matches;

/// GCM first: processors accelerate it at both ends.
const CIPHERS: [&str; 6] = [
    "aes128-gcm@openssh.com",
    "aes256-gcm@openssh.com",
    "chacha20-poly1305@openssh.com",
    "aes128-ctr",
    "aes192-ctr",
    "aes256-ctr",
];
/// Not among russh's defaults, but all that some hosts in FIPS mode offer.
const NIST_KEY_EXCHANGES: [&str; 3] = [
    "ecdh-sha2-nistp256",
    "ecdh-sha2-nistp384",
    "ecdh-sha2-nistp521",
];
/// These stand in the list of key exchanges, but announce features.
const EXTENSIONS: [kex::Name; 2] = [
    kex::EXTENSION_SUPPORT_AS_CLIENT,
    kex::EXTENSION_OPENSSH_STRICT_KEX_AS_CLIENT,
];

/// The value of an option such as `Ciphers`: patterns, after `+`, `-`, `^` or no sign.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct List(String);

impl List {
    fn read(options: &Options, keyword: &str) -> Result<Self, Problem> {
        Ok(Self(options.value(keyword)?.unwrap_or("+").to_owned()))
    }

    pub(crate) fn allows(&self, name: &str) -> bool {
        match self.0.strip_prefix('-') {
            Some(removed) => !list_matches(removed.split(','), name),
            None => self.0.starts_with(['+', '^']) || list_matches(self.0.split(','), name),
        }
    }

    /// Those of `ours` that are allowed, in the list's order.
    fn choose<T: Clone>(&self, ours: &[T], name: impl Fn(&T) -> String) -> Vec<T> {
        let mut chosen = ours.to_vec();
        chosen.retain(|item| self.allows(&name(item)));
        if !self.0.starts_with(['+', '-']) {
            chosen.sort_by_key(|item| {
                let mut patterns = self.0.trim_start_matches('^').split(',');
                let place = patterns.position(|pattern| list_matches([pattern], &name(item)));
                place.unwrap_or(usize::MAX)
            });
        }
        chosen
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Algorithms {
    pub kex: Vec<kex::Name>,
    pub ciphers: Vec<cipher::Name>,
    pub macs: Vec<mac::Name>,
    pub host_keys: Vec<Algorithm>,
    pub host_certificates: Vec<Algorithm>,
    /// For the signature on a host's certificate.
    pub ca_signatures: List,
    /// For the user's keys and certificates.
    pub user_keys: List,
}

impl Algorithms {
    pub(super) fn read(options: &Options) -> Result<Self, Problem> {
        let defaults = Preferred::default();
        let list = |keyword: &str| List::read(options, keyword);

        let ours = key_exchanges(&defaults);
        let mut kex = list("kexalgorithms")?.choose(&ours, name_of);
        some_left(options, "kexalgorithms", kex.len(), &ours)?;
        kex.extend(EXTENSIONS);

        let ours = CIPHERS.into_iter();
        let ours = Vec::from_iter(ours.filter_map(|name| cipher::Name::try_from(name).ok()));
        let mut ciphers = list("ciphers")?.choose(&ours, name_of);
        some_left(options, "ciphers", ciphers.len(), &ours)?;

        let macs = list("macs")?.choose(&defaults.mac[..], name_of);
        if macs.is_empty() {
            // The other ciphers use no MAC.
            ciphers.retain(|name| !name_of(name).ends_with("-ctr"));
            some_left(options, "macs", ciphers.len(), &defaults.mac[..])?;
        }

        let mut ours = defaults.key.to_vec();
        ours.retain(|key| *key != Algorithm::Rsa { hash: None });
        let allowed = list("hostkeyalgorithms")?;
        let host_keys = allowed.choose(&ours, name_of);
        let host_certificates = allowed.choose(&ours, Algorithm::to_certificate_type);
        let left = host_keys.len() + host_certificates.len();
        some_left(options, "hostkeyalgorithms", left, &ours)?;

        Ok(Self {
            kex,
            ciphers,
            macs,
            host_keys,
            host_certificates,
            ca_signatures: list("casignaturealgorithms")?,
            user_keys: list("pubkeyacceptedalgorithms")?,
        })
    }
}

fn name_of<T: AsRef<str>>(algorithm: &T) -> String {
    algorithm.as_ref().to_owned()
}

fn key_exchanges(defaults: &Preferred) -> Vec<kex::Name> {
    let mut exchanges = defaults.kex.to_vec();
    exchanges.retain(|name| {
        let name = name_of(name);
        !name.starts_with("ext-info-") && !name.starts_with("kex-strict-")
    });
    // Second, ahead of the finite-field groups, which cost far more.
    let after_curve = exchanges
        .iter()
        .position(|name| *name == kex::CURVE25519_PRE_RFC_8731);
    let place = after_curve.map_or(0, |index| index + 1);
    let nist = NIST_KEY_EXCHANGES
        .into_iter()
        .filter_map(|name| kex::Name::try_from(name).ok());
    exchanges.splice(place..place, nist);
    exchanges
}

fn some_left<T: AsRef<str>>(
    options: &Options,
    keyword: &str,
    left: usize,
    ours: &[T],
) -> Result<(), Problem> {
    let Some(line) = options.first(keyword).filter(|_| left == 0) else {
        return Ok(());
    };
    let ours = Vec::from_iter(ours.iter().map(name_of)).join(", ");
    let problem = line.problem("it leaves no algorithm that provision has");
    Err(problem.help(format!("allow one of {ours}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_follow_openssh_but_add_nothing() {
        for (list, chosen) in [
            ("+", "a1 a2 b"),
            ("+weak", "a1 a2 b"),
            ("b,weak,a*", "b a1 a2"),
            ("-a*", "b"),
            ("-a*,!a2", "a2 b"),
            ("^b", "b a1 a2"),
            ("weak", ""),
        ] {
            let found = List(list.into()).choose(&["a1", "a2", "b"], name_of);
            assert_eq!(found.join(" "), chosen, "{list}");
        }
    }
}
