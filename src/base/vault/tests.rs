use proptest::prelude::*;

use super::{Envelope, Keyring};
use crate::base::yaml::tests::{cases, mutations};

// Both were written by ansible-vault.
const PLAIN: &str = include_str!("../../../tests/fixtures/vault/sesame");
const LABELLED: &str = include_str!("../../../tests/fixtures/vault/prod.yml");

fn keyring(passwords: &[(&str, &str)], labels_must_match: bool) -> Keyring {
    Keyring {
        passwords: Vec::from_iter(
            passwords
                .iter()
                .map(|(l, p)| (l.to_string(), p.as_bytes().into())),
        ),
        labels_must_match,
        revealed: Default::default(),
    }
}

#[test]
fn any_password_is_tried_unless_labels_must_match() {
    let passwords = [("default", "correct horse"), ("dev", "battery staple")];
    let (loose, strict) = (keyring(&passwords, false), keyring(&passwords, true));
    for text in [
        PLAIN.into(),
        PLAIN.replace('\n', "\r\n"),
        format!("\u{feff}{}", PLAIN.trim()),
    ] {
        assert_eq!(strict.open(&text).unwrap(), b"open sesame");
    }
    assert!(
        loose
            .open(LABELLED)
            .unwrap()
            .starts_with(b"ansible_user: deployer\n")
    );
    assert!(
        strict
            .open(LABELLED)
            .unwrap_err()
            .to_string()
            .contains("--vault-id prod@")
    );
}

#[test]
fn each_fault_has_its_own_message() {
    let right = keyring(&[("default", "correct horse")], false);
    let shortened = PLAIN.trim().rsplit_once('\n').unwrap().0;
    for (keyring, text, cause) in [
        (&keyring(&[], false), PLAIN, "no password was given"),
        (&right, LABELLED, "no password given opens it"),
        (&right, shortened, "damaged"),
        (&right, &PLAIN.replace('\n', " "), "damaged"),
        (
            &right,
            &PLAIN.replace("1.1;AES256", "1.0;AES"),
            "1.1 and 1.2",
        ),
    ] {
        let found = keyring.open(text).unwrap_err().to_string();
        assert!(found.contains(cause), "{found}");
    }
}

proptest! {
    #![proptest_config(cases(100))]

    #[test]
    fn altered_text_never_opens_as_something_else(text in mutations(PLAIN)) {
        let opened = Envelope::parse(&text).ok().and_then(|sealed| sealed.open(b"correct horse"));
        prop_assert!(opened.is_none_or(|plain| plain == b"open sesame"));
    }
}
