//! The keys that all control planes share: the cluster's three CAs, its token key,
//! and the key of its Secrets.

use rcgen::KeyPair;

use super::encryption::{self, Phase};
use super::{Part, Rotation};
use crate::base::event::Failure;
use crate::base::secret::Secret;
use crate::base::x509::{Ca, Details, KeyType, Pair, pem};
use crate::config::{UsersCa, layout};
use crate::host::files::{DesiredFile, HostFiles};

/// The certificate of `ca.key` alone, since the controller manager signs with no bundle.
pub(crate) const SIGNER_FILE: &str = "ca-signer.crt";

#[derive(Clone, Debug)]
pub(crate) struct Trust {
    pub kubernetes: Ca,
    pub front_proxy: Ca,
    pub etcd: Ca,
    /// Signs service account tokens.
    pub token_key: Secret,
    /// Encrypts Secrets. Once made it stays, since backups may need it.
    pub encryption_key: Option<Secret>,
    pub rotation: Rotation,
}

/// The one CA that `hosts` hold as `part`. A damaged or dropped copy counts as none.
fn find_ca(
    hosts: &[(&str, &HostFiles)],
    part: Part,
    rotation: &Rotation,
) -> Result<Option<Ca>, Failure> {
    let (path, dropped) = (part.path("crt"), rotation.dropped());
    let whole = hosts.iter().filter_map(|(name, files)| {
        let Pair { certificate, key } = pair(files, part.stem())?;
        let trusted = pem::certificates(&certificate).filter(|cert| !dropped.contains(cert));
        let certificate = trusted.collect();
        Some((
            *name,
            Some(Pair { certificate, key }).filter(Pair::matches)?,
        ))
    });
    let found = agreed(&path, whole)?;
    match hosts.iter().find(|(_, files)| files.get(&path).is_some()) {
        Some((name, _)) if found.is_none() => Err(lost(&format!(
            "{name} holds {path}, but no host holds its key"
        ))),
        _ => Ok(found.map(Ca)),
    }
}

fn find_encryption_key(
    hosts: &[(&str, &HostFiles)],
    rotation: &Rotation,
) -> Result<Option<Secret>, Failure> {
    let path = layout::pki(encryption::KEY_FILE);
    let whole = hosts
        .iter()
        .filter_map(|(name, files)| Some((*name, encryption::read_key(files.get(&path)?)?)))
        .filter(|(_, key)| !rotation.is_earlier_secrets_key(key.expose()));
    let found = agreed(&path, whole)?;
    let config = Phase::WritesEncrypted.path();
    match hosts.iter().find(|(_, files)| files.get(&config).is_some()) {
        Some((name, _)) if found.is_none() => {
            Err(failure!("{name} holds {config}, but no host holds {path}")
                .with_help("write the value of `secret` in the first file to the second"))
        }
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
        Some((other, _)) => Err(failure!(
            "{first_host} and {other} hold different copies of {path}"
        )
        .with_help("move the wrong copy aside, and the next run puts the right one in its place")),
        None => Ok(Some(first)),
    }
}

fn lost(message: &str) -> Failure {
    Failure::new(message).with_help("bring back a control plane that holds the cluster's keys; if all are lost, use `provision etcd restore`")
}

pub(super) fn pair(files: &HostFiles, stem: &str) -> Option<Pair> {
    Some(Pair {
        certificate: files.get(&layout::pki(&format!("{stem}.crt")))?.to_owned(),
        key: Secret::new(files.get(&layout::pki(&format!("{stem}.key")))?),
    })
}

/// The key comes before its certificate, so that no crash leaves a certificate alone.
pub(super) fn pair_files(stem: &str, pair: &Pair, reason: Option<String>) -> [DesiredFile; 2] {
    [
        DesiredFile::private(layout::pki(&format!("{stem}.key")), pair.key.expose()),
        DesiredFile::public(layout::pki(&format!("{stem}.crt")), &pair.certificate).because(reason),
    ]
}

pub(super) fn public_key(key: &str) -> Result<String, Failure> {
    Ok(KeyPair::from_pem(key)?.public_key_pem())
}

fn recorded(rotation: &Rotation, part: Part) -> Option<Ca> {
    let now = rotation.current(part)?;
    Some(Ca(Pair {
        certificate: now.public,
        key: Secret::new(now.key),
    }))
}

fn recorded_key(rotation: &Rotation, part: Part) -> Option<Secret> {
    Some(Secret::new(rotation.current(part)?.key))
}

fn find_token_key(
    hosts: &[(&str, &HostFiles)],
    rotation: &Rotation,
) -> Result<Option<Secret>, Failure> {
    let (path, dropped) = (layout::pki("sa.key"), rotation.dropped());
    let is_live = |key: &&str| public_key(key).is_ok_and(|public| !dropped.contains(&public));
    let whole = hosts
        .iter()
        .filter_map(|(name, files)| Some((*name, Secret::new(files.get(&path).filter(is_live)?))));
    agreed(&path, whole)
}

impl Trust {
    /// [`Self::gather_with`] the default keys.
    #[cfg(test)]
    pub(crate) fn gather(hosts: &[(&str, &HostFiles)], may_create: bool) -> Result<Self, Failure> {
        Self::gather_with(hosts, may_create, KeyType::default(), None)
    }

    /// Reads the keys from `hosts`. Those that no host holds are made only if `may_create`.
    pub(crate) fn gather_with(
        hosts: &[(&str, &HostFiles)],
        may_create: bool,
        key_type: KeyType,
        users_ca: Option<&UsersCa>,
    ) -> Result<Self, Failure> {
        let rotation = Rotation::newest(hosts.iter().map(|(_, files)| *files))?;
        let absent =
            |part: Part| lost(&format!("no host that answered holds {}", part.path("key")));
        let ca = |part: Part, name: &str| {
            if let Some(rotating) = recorded(&rotation, part) {
                return Ok(rotating);
            }
            match (find_ca(hosts, part, &rotation)?, users_ca) {
                (Some(found), _) => Ok(found),
                _ if !may_create => Err(absent(part)),
                (None, Some(users_ca)) if part == Part::Kubernetes => users_ca.ca(),
                _ => Ca::create_with(name, key_type),
            }
        };
        let key = |part, find: fn(&[(&str, &HostFiles)], &Rotation) -> _| {
            recorded_key(&rotation, part)
                .map_or_else(|| find(hosts, &rotation), |key| Ok(Some(key)))
        };
        Ok(Self {
            kubernetes: ca(Part::Kubernetes, "kubernetes")?,
            front_proxy: ca(Part::FrontProxy, "front-proxy-ca")?,
            etcd: ca(Part::Etcd, "etcd-ca")?,
            token_key: match key(Part::ServiceAccount, find_token_key)? {
                Some(found) => found,
                // RSA, since outside verifiers of these tokens often accept nothing else.
                None if may_create => KeyType::Rsa2048.generate()?,
                None => return Err(absent(Part::ServiceAccount)),
            },
            encryption_key: key(Part::Secrets, find_encryption_key)?,
            rotation,
        })
    }

    /// Takes the keys that a later record calls for.
    pub(crate) fn follow(&mut self, rotation: Rotation) {
        for (part, ca) in [
            (Part::Kubernetes, &mut self.kubernetes),
            (Part::Etcd, &mut self.etcd),
            (Part::FrontProxy, &mut self.front_proxy),
        ] {
            *ca = recorded(&rotation, part).unwrap_or_else(|| ca.clone());
        }
        if let Some(key) = recorded_key(&rotation, Part::ServiceAccount) {
            self.token_key = key;
        }
        self.encryption_key = recorded_key(&rotation, Part::Secrets).or(self.encryption_key.take());
        self.rotation = rotation;
    }

    /// A sentence for each CA that ends within `margin`. No renewal helps with that.
    pub(crate) fn expiring_cas(&self, margin: std::time::Duration) -> impl Iterator<Item = String> {
        let now = time::OffsetDateTime::now_utc();
        Part::CAS.into_iter().filter_map(move |part| {
            let end = Details::read(self.ca(part).certificate())?.not_after;
            let (name, date) = (part.name(), end.date());
            (end - now <= margin).then(|| {
                format!("the {name} CA expires on {date}; `provision certs rotate-ca` replaces it")
            })
        })
    }

    /// The Kubernetes CA, unless `part` is one of the other two.
    pub(crate) fn ca(&self, part: Part) -> &Ca {
        match part {
            Part::Etcd => &self.etcd,
            Part::FrontProxy => &self.front_proxy,
            _ => &self.kubernetes,
        }
    }

    /// What a server of the Kubernetes CA sends after its own certificate. OpenSSL follows
    /// only the first issuer that fits, and clients of the old CA must keep working.
    pub(super) fn chain(&self) -> String {
        self.rotation.bridge().to_owned() + &self.kubernetes.as_intermediate().unwrap_or_default()
    }

    /// The place of the key that writes Secrets among all that the cluster has had, from 1.
    pub(crate) fn encryption_key_number(&self) -> Option<usize> {
        let writer = self.encryption_key.as_ref()?.expose();
        let keys = self.rotation.secrets_keys(writer);
        Some(keys.iter().position(|key| *key == writer)? + 1)
    }

    /// Makes the encryption key for Secrets if there is none. The caller must go on to share [`Self::files`].
    pub(crate) fn ensure_encryption_key(&mut self) -> Result<(), Failure> {
        if self.encryption_key.is_none() {
            self.encryption_key = Some(encryption::new_key()?);
        }
        Ok(())
    }

    /// The shared keys that a host holds: all on a control plane, etcd's alone on an etcd host.
    pub(crate) fn files(&self, control_plane: bool) -> Result<Vec<DesiredFile>, Failure> {
        let of = |part: Part| pair_files(part.stem(), &self.ca(part).0, None);
        let mut files = Vec::from_iter(self.rotation.file().filter(|_| control_plane));
        files.extend(of(Part::Etcd));
        if control_plane {
            let public = match self.rotation.current(Part::ServiceAccount) {
                Some(rotating) => rotating.public,
                None => public_key(self.token_key.expose())?,
            };
            files.extend(of(Part::Kubernetes));
            let signer = pem::first(self.kubernetes.certificate());
            files.push(DesiredFile::public(layout::pki(SIGNER_FILE), signer));
            files.extend(of(Part::FrontProxy));
            files.push(DesiredFile::private(
                layout::pki("sa.key"),
                self.token_key.expose(),
            ));
            files.push(DesiredFile::public(layout::pki("sa.pub"), public));
            files.extend(
                self.encryption_key.iter().flat_map(|key| {
                    encryption::files(key, &self.rotation.secrets_keys(key.expose()))
                }),
            );
        }
        Ok(files)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_on_any_host_are_kept_and_never_replaced() {
        let made = Trust::gather(&[], true).unwrap();
        let files = made.files(true).unwrap();
        let (blank, full) = (HostFiles::default(), HostFiles::from_iter(&files));
        let read = Trust::gather(&[("a", &blank), ("b", &full)], true).unwrap();
        assert_eq!(
            (read.kubernetes, read.token_key),
            (made.kubernetes, made.token_key)
        );

        let other = HostFiles::from_iter(&Trust::gather(&[], true).unwrap().files(true).unwrap());
        let split = Trust::gather(&[("a", &other), ("b", &full)], true).unwrap_err();
        assert!(split.message.contains("a and b hold different copies"));

        let public: Vec<_> = files
            .into_iter()
            .filter(|file| file.path.ends_with(".crt"))
            .collect();
        let keyless = Trust::gather(&[("a", &HostFiles::from_iter(&public))], true).unwrap_err();
        assert!(keyless.message.contains("no host holds its key"));
        assert!(Trust::gather(&[("a", &blank)], false).is_err());
    }

    #[test]
    fn an_etcd_host_holds_only_the_etcd_ca() {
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
