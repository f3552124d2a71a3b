//! SSH options that restrict, against a real sshd.

use std::fs;
use std::process::Command;

use provision::ssh::{Connector, Error, ErrorKind, HostKeys, Target};

use crate::ssh::run;
use crate::ssh_login::{authorise, log_in, sign, with_key};
use crate::sshd::{Sshd, keygen};

/// `options` are separated by spaces.
fn restricted(target: Target, options: &str) -> Target {
    let options = options.split_whitespace();
    Target {
        args: options.map(|option| format!("-o{option}")).collect(),
        ..target
    }
}

async fn refusal(sshd: &Sshd, target: Target, options: &str) -> Option<Error> {
    let target = restricted(target, options);
    log_in(sshd.settings(), target).await.err()
}

/// Each case is options and a part of the error, which is empty if the login works.
async fn expect(sshd: &Sshd, target: Target, cases: &[(&str, &str)]) {
    for (options, expected) in cases {
        let error = refusal(sshd, target.clone(), options).await;
        let message = error.map(|error| error.message).unwrap_or_default();
        assert!(
            message.contains(expected) && message.is_empty() == expected.is_empty(),
            "{options}: {message}"
        );
    }
}

fn public(sshd: &Sshd, key: &str) -> String {
    fs::read_to_string(sshd.path(&format!("{key}.pub"))).unwrap()
}

#[tokio::test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
async fn only_what_the_options_allow_is_offered() {
    let config = "KexAlgorithms ecdh-sha2-nistp256\nCiphers aes256-ctr\nMACs hmac-sha2-256";
    let sshd = Sshd::with(config, |_| {});
    let cases = [
        (
            "KexAlgorithms=ecdh-* Ciphers=^aes128-ctr MACs=+hmac-md5",
            "",
        ),
        ("KexAlgorithms=curve25519-sha256", "No common Kex"),
        ("KexAlgorithms=-ecdh-*", "No common Kex"),
        ("Ciphers=aes128-ctr", "No common Cipher"),
        ("MACs=-hmac-sha2-256", "No common Mac"),
        ("HostKeyAlgorithms=rsa-sha2-512", "No common Key"),
        ("AddressFamily=inet6", "no address that AddressFamily"),
        ("AddressFamily=inet BindAddress=127.0.0.1", ""),
        ("PubkeyAcceptedKeyTypes=-ssh-ed25519", "does not allow"),
        ("PubkeyAuthentication=no", "forbid keys"),
        ("PreferredAuthentications=password", "forbid keys"),
        ("PreferredAuthentications=password,publickey", ""),
    ];
    expect(&sshd, sshd.target(), &cases).await;
}

#[tokio::test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
async fn keys_are_exchanged_again_at_the_limit() {
    let sshd = Sshd::with("LogLevel DEBUG1", |_| {});
    let target = restricted(sshd.target(), "RekeyLimit=128K MACs=umac-128@openssh.com");
    let host = Connector::new(sshd.settings()).host(target);
    for _ in 0..3 {
        let output = run(&host, "head -c 500000 /dev/zero").await;
        assert_eq!(output.stdout.len(), 500_000);
    }
    let log = sshd.log();
    assert!(
        log.matches("SSH2_MSG_KEXINIT received").count() > 1,
        "{log}"
    );
}

#[tokio::test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
async fn rsa_keys_must_have_the_required_size_and_hash() {
    let config = "HostKey DIR/rsa\nPubkeyAcceptedAlgorithms rsa-sha2-256,rsa-sha2-512";
    let sshd = Sshd::with(config, |dir| {
        keygen(&dir.join("rsa"), &["-t", "rsa", "-b", "2048"])
    });
    authorise(&sshd, "rsa");
    let (rsa, other) = (public(&sshd, "rsa"), public(&sshd, "host_key"));
    fs::write(sshd.path("known_hosts"), format!("* {rsa}* {other}")).unwrap();
    let cases = [
        ("RequiredRSASize=2048 HostKeyAlgorithms=rsa-*", ""),
        (
            "RequiredRSASize=3072 HostKeyAlgorithms=rsa-*",
            "the host key of",
        ),
        ("RequiredRSASize=3072", "rsa has 2048 bits"),
        ("PubkeyAcceptedAlgorithms=rsa-sha2-256", ""),
        ("PubkeyAcceptedAlgorithms=-rsa-sha2-*", "does not allow"),
    ];
    expect(&sshd, with_key(&sshd, "rsa"), &cases).await;
}

/// A host whose certificate has the serial 1030 and the ID `test`, and whose CA alone is known.
fn certified() -> Sshd {
    let sshd = Sshd::with("HostCertificate DIR/host_key-cert.pub", |dir| {
        keygen(&dir.join("ca"), &[]);
        sign(dir, "host_key", &["-h", "-n", "127.0.0.1", "-z", "1030"]);
    });
    let line = format!("@cert-authority * {}", public(&sshd, "ca"));
    fs::write(sshd.path("known_hosts"), line).unwrap();
    sshd
}

#[tokio::test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
async fn revoked_host_keys_are_refused_from_a_list_and_from_a_krl() {
    let sshd = certified();
    let [host, ca, other] = ["host_key", "ca", "key"].map(|key| public(&sshd, key));
    let option = "RevokedHostKeys=~/revoked";
    let kind = async |target: Target| refusal(&sshd, target, option).await.map(|e| e.kind);
    let revoked = Some(ErrorKind::RevokedHostKey);
    assert_eq!(kind(sshd.target()).await, Some(ErrorKind::Config));
    for (list, expected) in [
        (format!("# none\n\n{other}"), None),
        (format!("{other}{host}"), revoked),
        (ca.clone(), revoked),
        (public(&sshd, "host_key-cert"), revoked),
        ("junk".to_owned(), Some(ErrorKind::Config)),
        ("SSHKRL\n\0\0".to_owned(), Some(ErrorKind::Config)),
    ] {
        fs::write(sshd.path("revoked"), &list).unwrap();
        assert_eq!(kind(sshd.target()).await, expected, "{list}");
    }
    // Serials that lie close together are stored as a bitmap.
    let every_other = |first: u32| -> String {
        let serials = (first..1100).step_by(2);
        serials.map(|n| format!("serial: {n}\n")).collect()
    };
    for (specification, expected) in [
        (format!("key: {other}serial: 1-1029\nid: other"), None),
        (format!("key: {host}"), revoked),
        (format!("sha1: {host}"), revoked),
        (format!("sha256: {ca}"), revoked),
        ("serial: 1030".to_owned(), revoked),
        ("serial: 1-100000".to_owned(), revoked),
        (every_other(1000), revoked),
        (every_other(1001), None),
        ("id: test".to_owned(), revoked),
    ] {
        fs::write(sshd.path("specification"), &specification).unwrap();
        let mut make = Command::new("ssh-keygen");
        make.current_dir(sshd.path("")).args([
            "-qk",
            "-f",
            "revoked",
            "-s",
            "ca.pub",
            "specification",
        ]);
        assert!(make.status().unwrap().success());
        let lenient = Target {
            host_keys: Some(HostKeys::AcceptNew),
            ..sshd.target()
        };
        assert_eq!(kind(lenient).await, expected, "{specification}");
    }
}

#[tokio::test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
async fn certificates_and_addresses_are_checked_as_the_options_say() {
    let sshd = certified();
    let only_certificates = "HostKeyAlgorithms=*-cert-v01@openssh.com";
    let cases = [
        (only_certificates, ""),
        (
            "CASignatureAlgorithms=rsa-sha2-512",
            "CASignatureAlgorithms",
        ),
    ];
    expect(&sshd, sshd.target(), &cases).await;

    let (host, other) = (public(&sshd, "host_key"), public(&sshd, "key"));
    let known = format!("named {host}[127.0.0.1]:{} {other}", sshd.port);
    fs::write(sshd.path("known_hosts"), known).unwrap();
    let cases = [
        ("HostKeyAlias=named", ""),
        ("HostKeyAlias=named CheckHostIP=yes", "has changed"),
        (only_certificates, "does not allow its key alone"),
    ];
    expect(&sshd, sshd.target(), &cases).await;
}
