//! Key formats, passphrases, and the algorithms that hardened hosts insist on.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::future::join_all;
use provision::ssh::{Connector, Prompt, Settings, Target};

use crate::ssh::run;
use crate::ssh_login::{Agent, authorise, log_in, with_key};
use crate::sshd::{Sshd, keygen};

const PASSPHRASE: &str = "open sesame";

/// Settings whose operator gives `answers` in turn, and how many were asked for.
fn answering(sshd: &Sshd, answers: &'static [&str]) -> (Settings, Arc<AtomicUsize>) {
    let asked = Arc::new(AtomicUsize::new(0));
    let count = asked.clone();
    let prompt = Prompt::new(move |_| Ok(answers[count.fetch_add(1, Ordering::SeqCst)].into()));
    (
        Settings {
            prompt,
            ..sshd.settings()
        },
        asked,
    )
}

#[tokio::test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
async fn every_usual_key_format_works() {
    let sshd = Sshd::start();
    for (kind, bits, format, passphrase) in [
        ("ecdsa", "256", "RFC4716", ""),
        ("ecdsa", "384", "PEM", ""),
        ("ecdsa", "521", "PKCS8", ""),
        ("ecdsa", "256", "PKCS8", PASSPHRASE),
        ("rsa", "1024", "PEM", ""),
        ("rsa", "1024", "PEM", PASSPHRASE),
        ("rsa", "1024", "PKCS8", ""),
    ] {
        let name = format!("{kind}-{bits}-{format}-{passphrase}");
        keygen(
            &sshd.path(&name),
            &["-t", kind, "-b", bits, "-m", format, "-N", passphrase],
        );
        authorise(&sshd, &name);
        fs::remove_file(sshd.path(&format!("{name}.pub"))).unwrap();
        let (settings, _) = answering(&sshd, &[PASSPHRASE]);
        log_in(settings, with_key(&sshd, &name)).await.expect(&name);
    }
}

#[tokio::test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
async fn a_passphrase_is_asked_for_once_and_only_when_needed() {
    let sshd = Sshd::start();
    fs::copy(sshd.path("key"), sshd.path("locked")).unwrap();
    let mut lock = std::process::Command::new("ssh-keygen");
    lock.args(["-p", "-a", "1", "-N", PASSPHRASE, "-f"])
        .arg(sshd.path("locked"));
    assert!(lock.output().unwrap().status.success());
    keygen(&sshd.path("unwanted"), &["-a", "1", "-N", PASSPHRASE]);
    let target = Target {
        keys: vec![sshd.path("unwanted"), sshd.path("locked")],
        ..sshd.target()
    };

    let (settings, asked) = answering(&sshd, &["a typing slip", PASSPHRASE]);
    let connector = Connector::new(settings);
    let hosts = [(); 3].map(|()| connector.host(target.clone()));
    join_all(hosts.iter().map(|host| run(host, "true"))).await;
    assert_eq!(asked.load(Ordering::SeqCst), 2);

    let error = log_in(sshd.settings(), target.clone()).await.unwrap_err();
    assert!(
        error
            .message
            .contains("no terminal to ask on: load it with ssh-add"),
        "{error}"
    );

    let agent = Agent::holding(&sshd, &["key"]).await;
    log_in(agent.1.clone(), target).await.unwrap();
}

#[tokio::test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
async fn hosts_with_few_algorithms_are_reached() {
    for config in [
        "Ciphers aes128-gcm@openssh.com\nKexAlgorithms ecdh-sha2-nistp256",
        "Ciphers aes256-ctr\nMACs hmac-sha2-256\nKexAlgorithms diffie-hellman-group14-sha256",
    ] {
        let config = format!("{config}\nHostKey DIR/ecdsa");
        let sshd = Sshd::with(&config, |dir| keygen(&dir.join("ecdsa"), &["-t", "ecdsa"]));
        let key = fs::read_to_string(sshd.path("ecdsa.pub")).unwrap();
        fs::write(sshd.path("known_hosts"), format!("* {key}")).unwrap();
        assert_eq!(run(&sshd.host(), "echo in").await.text(), "in\n");
    }
}
