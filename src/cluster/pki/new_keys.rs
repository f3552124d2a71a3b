//! Making the keys that a rotation brings in.

use std::collections::{BTreeMap, BTreeSet};

use time::OffsetDateTime;

use super::rotation::{KeyChange, KeyMaterial};
use super::trust::public_key;
use super::{Part, Rotation, Stage, Trust, encryption};
use crate::base::event::Failure;
use crate::base::hash;
use crate::base::secret::Secret;
use crate::base::x509::{Ca, Details, KeyType, pem};
use crate::config::Certificates;

impl From<&Ca> for KeyMaterial {
    fn from(Ca(pair): &Ca) -> Self {
        Self {
            public: pair.certificate.clone(),
            key: pair.key.expose().to_owned(),
        }
    }
}

impl Trust {
    fn new_ca(&self, part: Part, settings: &Certificates) -> Result<Ca, Failure> {
        match &settings.ca {
            Some(given) if part == Part::Kubernetes => {
                match self.kubernetes.trusts(&given.certificate) {
                    true => Err(Failure::new("certificates.ca names the CA that is in use")
                        .with_help("name the new CA there, or leave `kubernetes` out with --only")),
                    false => given.ca(),
                }
            }
            // A name of its own, since some clients pick a certificate's issuer by name alone.
            _ => {
                let name = format!("{}-ca-{}", part.name(), hash::random_name(6)?);
                Ca::create_with(&name, settings.key_type)
            }
        }
    }

    /// The first record of a rotation of `parts`.
    pub(crate) fn begin_rotation(
        &self,
        parts: &BTreeSet<Part>,
        settings: &Certificates,
    ) -> Result<Rotation, Failure> {
        let (mut changes, mut bridge, mut expired_cas) =
            (BTreeMap::new(), String::new(), Vec::new());
        for &part in parts {
            let (old, new) = match part {
                Part::Secrets => {
                    let old = self.encryption_key.as_ref().ok_or_else(|| {
                        Failure::new("this cluster has no key for Secrets to rotate")
                            .with_help("set kubernetes.encrypt_secrets and apply, which makes one")
                    })?;
                    let material = |key: &Secret| KeyMaterial {
                        public: String::new(),
                        key: key.expose().to_owned(),
                    };
                    (material(old), material(&encryption::new_key()?))
                }
                Part::ServiceAccount => {
                    let material = |key: &str| {
                        public_key(key).map(|public| KeyMaterial {
                            public,
                            key: key.to_owned(),
                        })
                    };
                    let new = KeyType::Rsa2048.generate()?;
                    (material(self.token_key.expose())?, material(new.expose())?)
                }
                _ => {
                    let (old, new) = (self.ca(part), self.new_ca(part, settings)?);
                    if part == Part::Kubernetes {
                        bridge = old.cross_sign(&new)?;
                    }
                    // Nothing works under an expired CA, so there is no service to keep up.
                    let expired = Details::read(&pem::first(old.certificate()))
                        .is_some_and(|found| found.not_after < OffsetDateTime::now_utc());
                    if expired && part != Part::FrontProxy {
                        expired_cas.push(part.name());
                    }
                    (old.into(), (&new).into())
                }
            };
            changes.insert(part, KeyChange { old, new });
        }
        let stage = match expired_cas.len() {
            0 => Stage::Trust,
            count if count == parts.len() => Stage::Drop,
            // What still works must go through every stage.
            _ => {
                let expired_cas = expired_cas.join(",");
                return Err(
                    failure!("a CA has expired: {expired_cas}").with_help(format!(
                        "rotate it alone first, with `--only {expired_cas}`"
                    )),
                );
            }
        };
        Ok(self.rotation.begin(changes, bridge, stage))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::base::x509::Profile;
    use crate::host::files::{DesiredFile, HostFiles};

    const DAY: Duration = Duration::from_secs(86_400);

    fn settings() -> Certificates {
        Certificates {
            validity: DAY * 30,
            renew_before: DAY,
            key_type: KeyType::default(),
            auto_renew: true,
            ca: None,
        }
    }

    fn texts(trust: &Trust) -> Vec<String> {
        let files = trust.files(true).unwrap();
        files.into_iter().map(|file| file.text).collect()
    }

    #[test]
    fn a_kill_between_any_two_writes_leaves_the_recorded_stage() {
        let mut trust = Trust::gather(&[], true).unwrap();
        trust.ensure_encryption_key().unwrap();
        let (first, backup) = (trust.clone(), trust.files(true).unwrap());
        let backup = HostFiles::from_iter(&backup);
        let mut signers = Vec::new();
        for stage in [Stage::Trust, Stage::Reissue, Stage::Drop, Stage::Done] {
            let before = trust.files(true).unwrap();
            trust.follow(match stage {
                Stage::Trust => trust
                    .begin_rotation(&Part::ALL.into(), &settings())
                    .unwrap(),
                _ => trust.rotation.at(stage),
            });
            let after = trust.files(true).unwrap();
            for written in 1..=after.len() {
                let torn: HostFiles = before.iter().chain(after.iter().take(written)).collect();
                let hosts = [
                    ("a", &HostFiles::from_iter(&before)),
                    ("b", &torn),
                    ("c", &backup),
                ];
                let read = Trust::gather(&hosts, false).unwrap();
                assert!(texts(&read) == texts(&trust), "{stage:?} {written}");
            }
            let leaf = trust.etcd.issue(&Profile::client("a", None), None, DAY);
            signers.push((
                first.etcd.signed(&leaf.unwrap().certificate),
                trust.etcd.trusts(first.etcd.certificate()),
                trust.encryption_key == first.encryption_key,
            ));
        }
        let (old, both, new) = (
            (true, true, true),
            (false, true, false),
            (false, false, false),
        );
        assert_eq!(signers, [old, both, new, new]);

        let kept = texts(&trust).concat();
        assert!(!trust.rotation.file().unwrap().text.contains("PRIVATE KEY"));
        assert!(!kept.contains(first.token_key.expose()));
        let old_key = first.encryption_key.unwrap();
        let config = trust.files(true).unwrap().pop().unwrap().text;
        assert!(config.find("key2") < config.find("key1") && config.contains(old_key.expose()));
    }

    #[test]
    fn format_1_opens() {
        let record = r#"{"format":1,"serial":2,"stage":"reissue","bridge":"b","retired":["r"],
            "earlier_secrets_keys":[],"parts":{"front-proxy":{"old":{"public":"o","key":"k"},
            "new":{"public":"n","key":"l"}}}}"#;
        let files = HostFiles::from_iter(&[DesiredFile::private(
            crate::config::layout::ROTATION,
            record,
        )]);
        let rotation = Rotation::newest([&files]).unwrap();
        assert_eq!(rotation.current(Part::FrontProxy).unwrap().public, "no");
    }
}
