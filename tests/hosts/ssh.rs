//! SSH against hosts with sudo, passwords, odd login shells and hardening.

use std::process::{Command, Stdio};
use std::time::Instant;

use futures::future::join_all;
use provision::base::secret::Secret;
use provision::sh;
use provision::ssh::{Connector, ErrorKind, Host, Settings, Target, User};
use tokio::io::{AsyncReadExt, repeat, sink};

use crate::lab::{Lab, succeed};

const PASSWORD: &str = "it's $ecret ü";

fn connect(target: Target) -> Host {
    let settings = Settings {
        config_file: Some("none".into()),
        agent: None,
        ..Settings::default()
    };
    Connector::new(settings).host(target)
}

fn with_sudo_password(lab: &Lab, password: &str) -> Host {
    connect(Target {
        become_password: Some(Secret::new(password)),
        ..lab.target(1)
    })
}

fn set_password(lab: &Lab) {
    lab.sh(1, sh!("echo ops:{} | chpasswd", PASSWORD).as_str());
}

fn write(lab: &Lab, path: &str, text: &str) {
    lab.sh(1, sh!("printf '%s\\n' {} >{}", text, path).as_str());
}

fn configure_sshd(lab: &Lab, text: &str) {
    write(lab, "/etc/ssh/sshd_config.d/test.conf", text);
    lab.sh(1, "systemctl reset-failed ssh; systemctl restart ssh");
}

/// Scripts and binary streams come back exactly, as each kind of user.
async fn works(host: &Host, case: &str) {
    let bytes: Vec<u8> = (0..=255).cycle().take(3 << 20).collect();
    let nobody = User::Named("nobody".into());
    for (user, expected) in [
        (User::Login, "ops /home/ops C 0022 /\n"),
        (User::Root, "root /root C 0022 /\n"),
        (nobody, "nobody /nonexistent C 0022 /\n"),
    ] {
        let script = sh!("echo $(id -un) $HOME $LC_ALL $(umask) $PWD $LANG $NOISE; : &");
        let reply = host.run(&user, &script).await.expect(case);
        assert_eq!(
            (&*reply.text(), &*reply.stderr),
            (expected, &[][..]),
            "{case}"
        );
        let echoed = host
            .run_with_input(&user, &sh!("cat"), &bytes)
            .await
            .expect(case);
        assert!(echoed.stdout == bytes, "{case}");
    }
}

#[tokio::test]
#[ignore = "needs the lab: run make test"]
async fn sudo_works_whatever_sudoers_says() {
    let lab = Lab::up("ssh-sudo", 1);
    set_password(&lab);
    for defaults in [
        "!use_pty",
        "use_pty",
        "requiretty",
        "lecture=always,timestamp_timeout=0,umask=077",
        "requiretty,log_output,pwfeedback",
    ] {
        for tag in ["NOPASSWD", "PASSWD"] {
            let rules = format!("Defaults {defaults}\nops ALL=(ALL) {tag}:ALL");
            write(&lab, "/etc/sudoers.d/ops", &rules);
            works(&with_sudo_password(&lab, PASSWORD), &rules).await;
        }
    }

    write(&lab, "/etc/sudoers.d/ops", "ops ALL=(ALL) ALL");
    let script = sh!("true");
    let error = connect(lab.target(1))
        .run(&User::Root, &script)
        .await
        .unwrap_err();
    assert!(error.help.as_ref().unwrap().contains("-K"), "{error:?}");

    let host = with_sudo_password(&lab, "not the password");
    for reply in join_all((0..5).map(|_| host.run(&User::Root, &script))).await {
        assert_eq!(reply.unwrap_err().message, "sudo rejected the password");
    }
    assert_eq!(
        lab.sh(
            1,
            "journalctl --sync; journalctl | grep -c 'sudo:auth.*authentication failure'"
        ),
        "1"
    );

    let host = with_sudo_password(&lab, PASSWORD);
    let search = sh!("grep -l 'ecret ü' /proc/[0-9]*/environ; ps axww");
    let seen = host.run(&User::Root, &search).await.unwrap().text();
    assert!(
        seen.contains("sudo") && !seen.contains("ecret") && !seen.contains("environ"),
        "{seen}"
    );

    write(&lab, "/etc/sudoers.d/ops", "");
    let error = with_sudo_password(&lab, PASSWORD)
        .run(&User::Root, &script)
        .await
        .unwrap_err();
    assert!(error.message.contains("not in the sudoers"), "{error}");

    lab.sh(
        1,
        "rm /usr/bin/sudo; cp -r /home/ops/.ssh /root/; chown -R root /root/.ssh",
    );
    let error = connect(lab.target(1))
        .run(&User::Root, &script)
        .await
        .unwrap_err();
    assert!(
        error.help.as_ref().unwrap().contains("install sudo"),
        "{error:?}"
    );
    let root = connect(Target {
        user: Some("root".into()),
        ..lab.target(1)
    });
    assert_eq!(
        root.run(&User::Root, &sh!("id -u")).await.unwrap().text(),
        "0\n"
    );
}

#[tokio::test]
#[ignore = "needs the lab: run make test"]
async fn passwords_work_by_either_method_and_as_a_second_factor() {
    let lab = Lab::up("ssh-password", 1);
    set_password(&lab);
    for (methods, keys) in [
        ("password", vec![]),
        ("keyboard-interactive", vec![]),
        ("publickey,keyboard-interactive", vec![lab.key()]),
        ("password,publickey", vec![lab.key()]),
    ] {
        configure_sshd(
            &lab,
            &format!("KbdInteractiveAuthentication yes\nAuthenticationMethods {methods}"),
        );
        let with = |password| {
            connect(Target {
                password: Some(Secret::new(password)),
                keys: keys.clone(),
                ..lab.target(1)
            })
        };
        with(PASSWORD).connect().await.expect(methods);
        let error = with("not the password").connect().await.unwrap_err();
        assert_eq!(error.kind, ErrorKind::Authentication, "{error}");
        assert!(
            error.message.contains("the password was rejected"),
            "{error}"
        );
    }
}

/// Copies Debian's tcsh, fish, zsh and nc to the host, which has no package mirror.
async fn install_tools(lab: &Lab) {
    let fetch = r#". tests/lab/lib/common.sh; dir=$CACHE/debian/trixie-login-shells
        cached "$dir" bootstrap trixie extract tcsh,fish,zsh,netcat-openbsd; echo "$dir""#;
    let tree = succeed(
        Command::new("bash")
            .args(["-c", fetch])
            .current_dir(env!("CARGO_MANIFEST_DIR")),
    );
    let pack = "tar -c usr/bin/tcsh usr/bin/fish usr/bin/zsh usr/bin/nc.openbsd usr/lib/*-linux-gnu usr/share/fish";
    let mut tar = tokio::process::Command::new("sh");
    let mut tar = tar
        .args(["-c", pack])
        .current_dir(tree)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (host, unpack) = (
        connect(lab.target(1)),
        sh!("tar -x --skip-old-files && ldconfig"),
    );
    let unpacked = host
        .stream(&User::Root, &unpack, tar.stdout.take().unwrap(), sink())
        .await;
    unpacked.unwrap().checked("tar").unwrap();
    assert!(tar.wait().await.unwrap().success());
}

#[tokio::test]
#[ignore = "needs the lab: run make test"]
async fn login_shells_and_hardening_change_nothing() {
    let lab = Lab::up("ssh-hardened", 1);
    install_tools(&lab).await;
    lab.sh(
        1,
        r#"cd /home/ops; mkdir -p .config/fish; chown -R ops .config
        noise='printf hello; sh -c "printf oops >&2"; umask 077'
        echo "$noise; export NOISE=1 LANG=zh_CN.UTF-8 LC_ALL=zh_CN.UTF-8 PATH=/nowhere" |
            tee .bashrc .zshenv >.config/fish/config.fish
        echo "$noise; setenv NOISE 1" >.cshrc
        echo 'Authorised use only' >/etc/issue.net
        for dir in /tmp /var/tmp /dev/shm; do mount -t tmpfs -o ro,noexec none $dir; done
        sed -i '/^Subsystem/d' /etc/ssh/sshd_config"#,
    );
    configure_sshd(
        &lab,
        "Banner /etc/issue.net\nMaxSessions 1\nDisableForwarding yes\nPermitTTY no",
    );
    for shell in ["tcsh", "fish", "zsh", "bash"] {
        lab.sh(1, &format!("usermod --shell /usr/bin/{shell} ops"));
        works(&connect(lab.target(1)), shell).await;
    }
    // As on the Red Hat family.
    lab.sh(1, "ln -sf bash /usr/bin/sh");
    works(&connect(lab.target(1)), "bash as sh").await;
    lab.sh(
        1,
        "ln -sf dash /usr/bin/sh; usermod --shell /bin/sh ops; ln -s nc.openbsd /usr/bin/nc",
    );

    let host = connect(lab.target(1));
    for relay in ["bash", "perl", "nc"] {
        let mut greeting = [0; 8];
        let mut sshd = host.dial("127.0.0.1", 22).await.expect(relay);
        sshd.read_exact(&mut greeting).await.unwrap();
        assert_eq!(&greeting, b"SSH-2.0-");
        let closed = host.dial("127.0.0.1", 1).await.unwrap_err();
        assert!(closed.is_refused(), "{relay}: {closed}");
        lab.sh(1, &format!("mv /usr/bin/{relay} /usr/bin/{relay}.away"));
    }
    let error = host.dial("127.0.0.1", 22).await.unwrap_err();
    assert!(error.message.contains("no bash, perl or nc"), "{error}");

    lab.sh(1, "usermod --shell /usr/sbin/nologin ops");
    let error = connect(lab.target(1))
        .run(&User::Root, &sh!("true"))
        .await
        .unwrap_err();
    assert!(error.message.contains("not available"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the lab: run make e2e"]
async fn e2e_a_gibibyte_arrives_whole_and_a_power_cut_is_survived() {
    let lab = Lab::up("ssh-upload", 1);
    let host = connect(lab.target(1));
    // Past 1 GiB, where the keys are exchanged again.
    let source = "seq 1 130000000";
    let mut numbers = tokio::process::Command::new("sh");
    let mut numbers = numbers
        .args(["-c", source])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut received = Vec::new();
    let sum = sh!("cksum");
    host.stream(
        &User::Root,
        &sum,
        numbers.stdout.take().unwrap(),
        &mut received,
    )
    .await
    .unwrap();
    assert!(numbers.wait().await.unwrap().success());
    let sent = succeed(Command::new("sh").args(["-c", &format!("{source} | cksum")]));
    assert_eq!(String::from_utf8(received).unwrap().trim(), sent);
    assert!(sent.split(' ').nth(1).unwrap().parse::<u64>().unwrap() > 1 << 30);

    let discard = sh!("cat >/dev/null");
    let start = Instant::now();
    host.stream(&User::Root, &discard, repeat(0).take(256 << 20), sink())
        .await
        .unwrap();
    println!("256 MiB: {:?}", start.elapsed());
    let start = Instant::now();
    host.batch(&User::Root, &vec![sh!("test -e /etc/hosts"); 50])
        .await
        .unwrap();
    println!("a batch of 50: {:?}", start.elapsed());

    let mut session = host.session(&User::Root, &sh!("cat")).await.unwrap();
    lab.power_off(1);
    assert_eq!(session.read_line().await.unwrap_err().kind, ErrorKind::Lost);
    lab.power_on(1);
    assert!(host.probe(&User::Root, &[sh!("true")]).await.unwrap()[0].success());
}
