//! The keys that all control planes share: the cluster's three authorities, its token key,
//! and the key of its Secrets.

use rcgen::{KeyPair, PKCS_RSA_SHA256, RsaKeySize};

use super::encryption::{self, Phase};
use super::{Authority, Pair};
use crate::event::Failure;
use crate::held::{Held, Wanted};
use crate::layout;
use crate::secret::Secret;

#[derive(Clone, Debug)]
pub struct Trust {
    pub kubernetes: Authority,
    pub front_proxy: Authority,
    pub etcd: Authority,
    /// Signs service account tokens.
    pub token_key: Secret,
    /// Encrypts Secrets. Once made it stays, since backups may need it.
    pub encryption_key: Option<Secret>,
}

/// The one authority that `hosts` hold under `stem`. A damaged copy counts as none.
fn find_authority(hosts: &[(&str, &Held)], stem: &str) -> Result<Option<Authority>, Failure> {
    let path = layout::pki(&format!("{stem}.crt"));
    let whole = hosts
        .iter()
        .filter_map(|(name, held)| Some((*name, pair(held, stem).filter(Pair::matches)?)));
    let found = agreed(&path, whole)?;
    match hosts.iter().find(|(_, held)| held.get(&path).is_some()) {
        Some((name, _)) if found.is_none() => Err(lost(&format!(
            "{name} holds {path}, but no host holds its key"
        ))),
        _ => Ok(found.map(Authority)),
    }
}

fn find_encryption_key(hosts: &[(&str, &Held)]) -> Result<Option<Secret>, Failure> {
    let path = layout::pki(encryption::KEY_FILE);
    let whole = hosts
        .iter()
        .filter_map(|(name, held)| Some((*name, encryption::read_key(held.get(&path)?)?)));
    let found = agreed(&path, whole)?;
    let config = Phase::WritesEncrypted.path();
    match hosts.iter().find(|(_, held)| held.get(&config).is_some()) {
        Some((name, _)) if found.is_none() => Err(Failure::new(format!(
            "{name} holds {config}, but no host holds {path}"
        ))
        .with_help("write the value of `secret` in the first file to the second")),
        _ => Ok(found),
    }
}

fn agreed<'a, T: PartialEq>(
    path: &str,
    mut copies: impl Iterator<Item = (&'a str, T)>,
) -> Result<Option<T>, Failure> {
    let Some((first_host, first)) = copies.next() else {
        return Ok(None);
    };
    match copies.find(|(_, copy)| *copy != first) {
        Some((other, _)) => Err(Failure::new(format!(
            "{first_host} and {other} hold different copies of {path}"
        ))
        .with_help("move the wrong copy aside, and the next run puts the right one in its place")),
        None => Ok(Some(first)),
    }
}

fn lost(message: &str) -> Failure {
    Failure::new(message).with_help("bring back a control plane that holds the cluster's keys")
}

pub(super) fn pair(held: &Held, stem: &str) -> Option<Pair> {
    Some(Pair {
        certificate: held.get(&layout::pki(&format!("{stem}.crt")))?.to_owned(),
        key: Secret::new(held.get(&layout::pki(&format!("{stem}.key")))?),
    })
}

impl Trust {
    /// Reads the keys from `hosts`. Those that no host holds are made only if `may_create`.
    pub fn gather(hosts: &[(&str, &Held)], may_create: bool) -> Result<Self, Failure> {
        let absent = |file: &str| {
            lost(&format!(
                "no host that answered holds {}",
                layout::pki(file)
            ))
        };
        let authority = |stem: &str, name: &str| match find_authority(hosts, stem)? {
            Some(found) => Ok(found),
            None if may_create => Authority::create(name),
            None => Err(absent(&format!("{stem}.key"))),
        };
        let path = layout::pki("sa.key");
        let token_keys = hosts.iter().filter_map(|(name, held)| {
            let text = held
                .get(&path)
                .filter(|text| KeyPair::from_pem(text).is_ok())?;
            Some((*name, Secret::new(text)))
        });
        Ok(Self {
            kubernetes: authority("ca", "kubernetes")?,
            front_proxy: authority("front-proxy-ca", "front-proxy-ca")?,
            etcd: authority("etcd/ca", "etcd-ca")?,
            token_key: match agreed(&path, token_keys)? {
                Some(found) => found,
                // RSA, since outside verifiers of these tokens often accept nothing else.
                None if may_create => {
                    let key = KeyPair::generate_rsa_for(&PKCS_RSA_SHA256, RsaKeySize::_2048)?;
                    Secret::new(key.serialize_pem())
                }
                None => return Err(absent("sa.key")),
            },
            encryption_key: find_encryption_key(hosts)?,
        })
    }

    /// Makes the key of Secrets if there is none. The caller must go on to share [`Self::files`].
    pub fn ensure_encryption_key(&mut self) -> Result<(), Failure> {
        if self.encryption_key.is_none() {
            self.encryption_key = Some(encryption::new_key()?);
        }
        Ok(())
    }

    /// The shared keys that a host holds: all on a control plane, etcd's alone on an etcd host.
    ///
    /// Each key comes before its certificate, so that no crash leaves a certificate alone.
    pub fn files(&self, control_plane: bool) -> Result<Vec<Wanted>, Failure> {
        let of = |stem: &str, Authority(pair): &Authority| {
            [
                Wanted::private(layout::pki(&format!("{stem}.key")), pair.key.expose()),
                Wanted::public(layout::pki(&format!("{stem}.crt")), &pair.certificate),
            ]
        };
        let mut files = Vec::from(of("etcd/ca", &self.etcd));
        if control_plane {
            let public = KeyPair::from_pem(self.token_key.expose())?.public_key_pem();
            files.extend(of("ca", &self.kubernetes));
            files.extend(of("front-proxy-ca", &self.front_proxy));
            files.push(Wanted::private(
                layout::pki("sa.key"),
                self.token_key.expose(),
            ));
            files.push(Wanted::public(layout::pki("sa.pub"), public));
            files.extend(self.encryption_key.iter().flat_map(encryption::files));
        }
        Ok(files)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holding(files: &[Wanted]) -> Held {
        files.iter().collect()
    }

    #[test]
    fn keys_on_any_host_are_kept_and_never_replaced() {
        let made = Trust::gather(&[], true).unwrap();
        let files = made.files(true).unwrap();
        let (blank, full) = (Held::default(), holding(&files));
        let read = Trust::gather(&[("a", &blank), ("b", &full)], true).unwrap();
        assert_eq!(
            (read.kubernetes, read.token_key),
            (made.kubernetes, made.token_key)
        );

        let other = holding(&Trust::gather(&[], true).unwrap().files(true).unwrap());
        let split = Trust::gather(&[("a", &other), ("b", &full)], true).unwrap_err();
        assert!(split.message.contains("a and b hold different copies"));

        let public: Vec<_> = files
            .into_iter()
            .filter(|file| file.path.ends_with(".crt"))
            .collect();
        let keyless = Trust::gather(&[("a", &holding(&public))], true).unwrap_err();
        assert!(keyless.message.contains("no host holds its key"));
        assert!(Trust::gather(&[("a", &blank)], false).is_err());
    }

    #[test]
    fn an_etcd_host_holds_only_the_etcd_authority() {
        let files = Trust::gather(&[], true).unwrap().files(false).unwrap();
        let paths: Vec<_> = files.iter().map(|file| file.path.as_str()).collect();
        assert_eq!(
            paths,
            [
                "/etc/kubernetes/pki/etcd/ca.key",
                "/etc/kubernetes/pki/etcd/ca.crt"
            ]
        );
    }
}
