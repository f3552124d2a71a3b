//! Logging in to a real sshd, and trusting its key.

use std::fs;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use futures::future::join_all;
use provision::ssh::{Connector, Error, ErrorKind, HostKeys, Settings, Target};

use crate::ssh::until;
use crate::sshd::{Sshd, keygen};

pub(crate) async fn log_in(settings: Settings, target: Target) -> Result<(), Error> {
    Connector::new(settings).host(target).connect().await
}

pub(crate) fn with_key(sshd: &Sshd, key: &str) -> Target {
    Target {
        keys: vec![sshd.path(key)],
        ..sshd.target()
    }
}

pub(crate) fn authorise(sshd: &Sshd, key: &str) {
    fs::copy(
        sshd.path(&format!("{key}.pub")),
        sshd.path("authorized_keys"),
    )
    .unwrap();
}

pub(crate) fn sign(dir: &Path, key: &str, args: &[&str]) {
    let mut command = Command::new("ssh-keygen");
    command
        .current_dir(dir)
        .args(["-q", "-s", "ca", "-I", "test"])
        .args(args)
        .arg(key);
    assert!(command.status().unwrap().success());
}

/// A real ssh-agent, on a socket in the sshd's folder.
pub(crate) struct Agent(Child, pub Settings);

impl Agent {
    pub(crate) async fn holding(sshd: &Sshd, keys: &[&str]) -> Agent {
        let socket = sshd.path("agent");
        let mut command = Command::new("ssh-agent");
        let process = command
            .arg("-Da")
            .arg(&socket)
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let agent = Agent(
            process,
            Settings {
                agent: Some(socket.clone()),
                ..sshd.settings()
            },
        );
        until(|| std::os::unix::net::UnixStream::connect(&socket).is_ok()).await;
        let mut add = Command::new("ssh-add");
        add.arg("-q")
            .env("SSH_AUTH_SOCK", &socket)
            .args(keys.iter().map(|key| sshd.path(key)));
        assert!(add.status().unwrap().success());
        agent
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[tokio::test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
async fn default_keys_are_found_and_a_refusal_names_what_was_tried() {
    let sshd = Sshd::start();
    fs::create_dir(sshd.path(".ssh")).unwrap();
    let windows = fs::read_to_string(sshd.path("key"))
        .unwrap()
        .replace('\n', "\r\n");
    fs::write(sshd.path(".ssh/id_ed25519"), format!("\u{feff}{windows}")).unwrap();
    log_in(
        sshd.settings(),
        Target {
            keys: vec![],
            ..sshd.target()
        },
    )
    .await
    .unwrap();

    let keys = ["host_key", "absent", "sshd_config"]
        .map(|key| sshd.path(key))
        .to_vec();
    let error = log_in(
        sshd.settings(),
        Target {
            keys,
            ..sshd.target()
        },
    )
    .await
    .unwrap_err();
    assert_eq!(error.kind, ErrorKind::Authentication);
    for part in [
        "host_key was rejected",
        "absent cannot be used: No such file",
        "sshd_config cannot be used",
        "allows publickey",
    ] {
        assert!(error.message.contains(part), "{error}");
    }
}

#[tokio::test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
async fn rsa_keys_and_certificates_work_from_files_and_from_the_agent() {
    let sshd = Sshd::with("TrustedUserCAKeys DIR/ca.pub", |dir| {
        keygen(&dir.join("ca"), &[])
    });
    let user = provision::ssh::config::resolve(&sshd.target(), &sshd.settings())
        .unwrap()
        .user;
    let none = || Target {
        keys: vec![],
        ..sshd.target()
    };
    keygen(&sshd.path("rsa"), &["-t", "rsa", "-b", "2048"]);
    for key in ["rsa", "key"] {
        authorise(&sshd, key);
        log_in(sshd.settings(), with_key(&sshd, key)).await.unwrap();
        let agent = Agent::holding(&sshd, &[key]).await;
        log_in(agent.1.clone(), none()).await.unwrap();

        authorise(&sshd, "host_key");
        sign(&sshd.path(""), key, &["-n", &user]);
        log_in(sshd.settings(), with_key(&sshd, key)).await.unwrap();
        // The certificate is a file and its key is in the agent.
        let args = vec![format!("-oCertificateFile=~/{key}-cert.pub")];
        log_in(agent.1.clone(), Target { args, ..none() })
            .await
            .unwrap();
        assert!(log_in(agent.1.clone(), none()).await.is_err());
        drop(agent);
        fs::remove_file(sshd.path("agent")).unwrap();
        let agent = Agent::holding(&sshd, &[key]).await;
        log_in(agent.1.clone(), none()).await.unwrap();
        fs::remove_file(sshd.path("agent")).unwrap();
    }
}

#[tokio::test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
async fn a_full_agent_does_not_use_up_max_auth_tries() {
    let sshd = Sshd::with("MaxAuthTries 2", |_| {});
    let keys = ["a", "b", "c", "d", "key"];
    keys[..4]
        .iter()
        .for_each(|key| keygen(&sshd.path(key), &[]));
    let agent = Agent::holding(&sshd, &keys).await;
    log_in(agent.1.clone(), with_key(&sshd, "key.pub"))
        .await
        .unwrap();
    assert!(!sshd.log().contains("Too many"));

    let args = vec!["-oIdentitiesOnly=yes".into()];
    let only = log_in(
        agent.1.clone(),
        Target {
            args,
            ..with_key(&sshd, "a")
        },
    )
    .await;
    assert_eq!(only.unwrap_err().kind, ErrorKind::Authentication);

    log_in(agent.1.clone(), with_key(&sshd, "a")).await.unwrap();
    assert!(sshd.log().contains("Too many"));
}

#[tokio::test]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
async fn known_hosts_decides() {
    use ErrorKind::{ChangedHostKey, RevokedHostKey, UnknownHostKey};
    let config = "HostKey DIR/rsa\nHostKey DIR/host_key\nHostCertificate DIR/host_key-cert.pub";
    let sshd = Sshd::with(config, |dir| {
        keygen(&dir.join("rsa"), &["-t", "rsa", "-b", "2048"]);
        keygen(&dir.join("ca"), &[]);
        sign(dir, "host_key", &["-h", "-n", "127.0.0.1"]);
    });
    let write = |text: &str| {
        let mut text = text.replace("<host>", &format!("[127.0.0.1]:{}", sshd.port));
        for key in ["host_key", "key", "rsa", "ca"] {
            let public = fs::read_to_string(sshd.path(&format!("{key}.pub"))).unwrap();
            text = text.replace(&format!("<{key}>"), public.trim());
        }
        fs::write(sshd.path("known_hosts"), text).unwrap();
    };
    for (text, alias, expected) in [
        ("junk\r\nother,<host> <host_key>\r\n", "", None),
        ("<host> <rsa>", "", None),
        ("127.0.0.1 <host_key>", "", None),
        ("[127.0.*]:* <host_key>", "", None),
        ("<host> <key>\n<host> <host_key>", "", None),
        ("named <host_key>", "named", None),
        ("@cert-authority * <ca>", "", None),
        ("@cert-authority * <ca>", "misnamed", Some(UnknownHostKey)),
        ("@cert-authority * <key>", "", Some(UnknownHostKey)),
        ("@cert-authority * <key>\n<host> <host_key>", "", None),
        (
            "@cert-authority * <ca>\n@revoked * <ca>",
            "",
            Some(RevokedHostKey),
        ),
        (
            "<host> <host_key>\n@revoked * <host_key>",
            "",
            Some(RevokedHostKey),
        ),
        ("[*,!<host> <host_key>", "", Some(UnknownHostKey)),
        ("[127.0.0.1]:1 <host_key>", "", Some(UnknownHostKey)),
        ("<host> <key>", "", Some(ChangedHostKey)),
    ] {
        write(text);
        let args = Vec::from_iter((!alias.is_empty()).then(|| format!("-oHostKeyAlias={alias}")));
        let found = log_in(
            sshd.settings(),
            Target {
                args,
                ..sshd.target()
            },
        )
        .await
        .err();
        assert_eq!(
            found.as_ref().map(|error| error.kind),
            expected,
            "{text}: {found:?}"
        );
    }

    write("# first\n<host> <key>\n");
    let hash = Command::new("ssh-keygen")
        .arg("-Hf")
        .arg(sshd.path("known_hosts"))
        .output();
    assert!(hash.unwrap().status.success());
    let lenient = Target {
        host_keys: Some(HostKeys::AcceptNew),
        ..sshd.target()
    };
    let changed = log_in(sshd.settings(), lenient).await.unwrap_err();
    let shown = Command::new("ssh-keygen")
        .arg("-lf")
        .arg(sshd.path("host_key.pub"))
        .output();
    let shown = String::from_utf8(shown.unwrap().stdout).unwrap();
    assert!(
        changed.message.contains(shown.split(' ').nth(1).unwrap()),
        "{changed}"
    );
    assert!(changed.message.contains("known_hosts:2"), "{changed}");
    assert!(changed.help.unwrap().contains("ssh-keygen -f"));
}

#[tokio::test(flavor = "multi_thread")]
#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]
async fn many_hosts_at_once_pass_max_startups_and_record_each_key_once() {
    let sshd = Sshd::with("MaxStartups 2", |_| {});
    let file = sshd.path("new_hosts");
    fs::write(&file, "# no final newline").unwrap();
    let connector = Connector::new(sshd.settings());
    let connect = |i: usize| {
        let host = connector.host(Target {
            args: vec![
                format!("-oHostKeyAlias=h{}", i / 2),
                format!("-oHashKnownHosts={}", i < 6),
            ],
            known_hosts: Some(file.clone()),
            host_keys: Some(HostKeys::AcceptNew),
            ..sshd.target()
        });
        tokio::spawn(async move { host.connect().await })
    };
    for connected in join_all((0..12).map(connect)).await {
        connected.unwrap().unwrap();
    }
    assert_eq!(fs::read_to_string(&file).unwrap().lines().count(), 7);
    for i in 0..6 {
        let found = Command::new("ssh-keygen")
            .args(["-F", &format!("h{i}"), "-f"])
            .arg(&file)
            .output();
        assert!(found.unwrap().status.success(), "h{i}");
    }
}
