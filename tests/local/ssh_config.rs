//! Our reading of ssh's configuration, against `ssh -G`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use provision::ssh::config::{Resolved, Route, resolve};
use provision::ssh::{HostKeys, Settings, Target};

const CONFIG: &str = r#"
# A comment
IgnoreUnknown UseKeychain
UseKeychain yes
Host web* !web2
    HostName %h.Example.org
    User=deploy
    IdentityFile "/keys/with space"
    Include DIR/conf.d/*.conf
host db?   cache
	PORT = 2200 # trailing
    ProxyJump ops@gate:2022,[::1]:23
    StrictHostKeyChecking accept-new
Host cache
    Port 1
    ProxyCommand never
    IdentityFile /keys/cache
Match host *.example.org !user root
    ConnectTimeout 1m30s
    HostKeyAlias Shared
Match originalhost web2,db2
    UserKnownHostsFile /known/%h-%p-%r /known/%n%%
    IdentitiesOnly yes
Match final host web1.example.org
    HashKnownHosts yes
Match all
    User fallback
    IdentityFile /keys/all
"#;

fn ours(dir: &Path, alias: &str, args: &[&str]) -> Result<Resolved, String> {
    let target = Target {
        address: alias.into(),
        args: args.iter().map(|arg| arg.to_string()).collect(),
        ..Target::default()
    };
    let settings = Settings {
        config_file: Some(dir.join("config")),
        home: Some(dir.into()),
        ..Settings::default()
    };
    resolve(&target, &settings).map_err(|problem| problem.to_string())
}

fn hops(jump: &Target) -> String {
    let before = jump
        .jump
        .as_ref()
        .map(|earlier| hops(earlier) + ",")
        .unwrap_or_default();
    let user = jump
        .user
        .as_ref()
        .map(|user| format!("{user}@"))
        .unwrap_or_default();
    let port = jump.port.map(|port| format!(":{port}")).unwrap_or_default();
    format!("{before}{user}{}{port}", jump.address)
}

#[test]
#[cfg_attr(not(has_sshd), ignore = "needs OpenSSH")]
fn hosts_resolve_as_with_ssh() {
    let folder = tempfile::tempdir().unwrap();
    let dir = folder.path();
    fs::write(
        dir.join("config"),
        CONFIG.replace("DIR", dir.to_str().unwrap()),
    )
    .unwrap();
    fs::create_dir(dir.join("conf.d")).unwrap();
    fs::write(
        dir.join("conf.d/a.conf"),
        "Port 2201\r\nHost nothing\r\nUser no",
    )
    .unwrap();
    fs::write(
        dir.join("conf.d/b.conf"),
        "Port 2202\nIdentityFile /keys/b\n",
    )
    .unwrap();
    let key = dir.join("config").display().to_string();
    let arguments: [&[&str]; 4] = [
        &[],
        &["-l", "root", "-p2", "-Ci", &key],
        &["-o", "User=o", "-oStrictHostKeyChecking yes", "-J", "other"],
        &[
            "-4",
            "-o",
            "ProxyCommand=nc gate 22",
            "-o",
            "HostName=x.example.org",
        ],
    ];
    for alias in ["web1", "web2", "db1", "db2", "cache", "10.0.0.1", "Web3"] {
        for args in arguments {
            let mut ssh = Command::new("ssh");
            let shown = ssh
                .args(["-G", "-F"])
                .arg(dir.join("config"))
                .args(args)
                .arg(alias)
                .output()
                .unwrap();
            assert!(shown.status.success(), "{shown:?}");
            let shown = String::from_utf8(shown.stdout).unwrap();
            let same = |keyword: &str, ours: String| {
                let values: Vec<&str> = shown
                    .lines()
                    .filter_map(|l| l.strip_prefix(keyword)?.strip_prefix(' '))
                    .collect();
                assert_eq!(
                    ours,
                    values.join(" ").replace(['[', ']'], ""),
                    "{keyword} of {alias} {args:?}"
                );
            };
            let paths = |paths: &[PathBuf]| {
                paths
                    .iter()
                    .map(|p| p.to_str().unwrap())
                    .collect::<Vec<_>>()
                    .join(" ")
            };
            let yes_or_no = |flag| if flag { "yes" } else { "no" }.to_owned();
            let host = ours(dir, alias, args).unwrap();
            same("hostname", host.host_name);
            same("user", host.user);
            same("port", host.port.to_string());
            same("identityfile", paths(&host.keys));
            same("identitiesonly", yes_or_no(host.identities_only));
            same("hashknownhosts", yes_or_no(host.hash_known_hosts));
            same("hostkeyalias", host.host_key_alias.unwrap_or_default());
            same(
                "connecttimeout",
                host.connect_timeout
                    .as_secs()
                    .to_string()
                    .replace("10", "none"),
            );
            assert_eq!(
                host.host_keys == HostKeys::AcceptNew,
                shown.contains("checking accept-new")
            );
            // ssh takes `~` from the user database, not from $HOME.
            if !host.known_hosts[0].starts_with(dir) {
                same("userknownhostsfile", paths(&host.known_hosts));
            }
            let (jump, command) = match host.route {
                Route::Direct => Default::default(),
                Route::Jump(jump) => (hops(&jump), String::new()),
                Route::Command(command) => (String::new(), command),
            };
            same("proxyjump", jump);
            same("proxycommand", command);
        }
    }
}

#[test]
fn the_users_file_is_found_in_home_and_the_target_wins() {
    let home = tempfile::tempdir().unwrap();
    let ssh = home.path().join(".ssh");
    fs::create_dir(&ssh).unwrap();
    fs::write(
        ssh.join("config"),
        "\u{feff}Include more\nNoSuchKeyword x\nUser file\n",
    )
    .unwrap();
    fs::write(
        ssh.join("more"),
        "Port 7\nIdentityFile ~/%r\nProxyCommand nc %h %p",
    )
    .unwrap();
    let settings = Settings {
        home: Some(home.path().into()),
        ..Settings::default()
    };
    let target = Target {
        address: "a".into(),
        user: Some("given".into()),
        args: vec!["-larg".into()],
        ..Target::default()
    };
    let host = resolve(&target, &settings).unwrap();
    assert_eq!(host.keys[0], home.path().join("given"));
    assert_eq!(host.route, Route::Command("nc a 7".into()));
}

#[test]
fn faults_are_named_with_their_place() {
    let folder = tempfile::tempdir().unwrap();
    for (config, alias, args, expected) in [
        (
            "\nPort many",
            "a",
            &[][..],
            "config:2: SSH option `port many`",
        ),
        (
            "User \"open",
            "a",
            &[],
            "config:1: SSH option `user \"open`: the value is missing",
        ),
        ("IdentityFile %z", "a", &[], "`%z` is not a known token"),
        ("Include ~/config", "a", &[], "nested too deeply"),
        ("ProxyJump gate", "a", &[], "form a loop"),
        ("ProxyJump gate:x", "a", &[], "is not [user@]host[:port]"),
        (
            "ProxyCommand nc %h %p",
            "a$(b)",
            &[],
            "is not safe to put in for %h",
        ),
        (
            "\nKexAlgorithms diffie-hellman-group1-sha1",
            "a",
            &[],
            "config:2: SSH option `kexalgorithms diffie-hellman-group1-sha1`: it leaves no algorithm",
        ),
        ("HostKeyAlgorithms ssh-dss", "a", &[], "leaves no algorithm"),
        ("", "a", &["-c", "3des-cbc"], "leaves no algorithm"),
        (
            "Ciphers aes128-ctr",
            "a",
            &["-mhmac-md5"],
            "`macs hmac-md5`",
        ),
        (
            "PreferredAuthentications hostbased",
            "a",
            &[],
            "no way to log in",
        ),
        (
            "PubkeyAuthentication no\nBatchMode yes",
            "a",
            &[],
            "no way to log in",
        ),
        ("RekeyLimit 1G soon", "a", &[], "is not valid"),
        ("RequiredRSASize big", "a", &[], "is not valid"),
        ("RefuseConnection retired", "a", &[], "forbids connecting"),
        ("KnownHostsCommand /bin/keys", "a", &[], "is not supported"),
        ("", "a", &["-B", "eth1"], "is not supported"),
        (
            "CanonicalizeHostname yes\nCanonicalDomains example.org",
            "a",
            &[],
            "config:2: SSH option `canonicaldomains",
        ),
        (
            "Match exec true\nUser u\nCiphers +aes128-cbc\nRevokedHostKeys /r",
            "a",
            &[],
            "config:4: SSH option `revokedhostkeys /r`: its `Match`",
        ),
        (
            "Match exec true\nStrictHostKeyChecking no\nStrictHostKeyChecking yes",
            "a",
            &[],
            "config:3: SSH option `stricthostkeychecking yes`: its `Match`",
        ),
        (
            "Match exec true\nIdentitiesOnly no\nIdentitiesOnly yes",
            "a",
            &[],
            "config:3: SSH option `identitiesonly yes`: its `Match`",
        ),
        (
            "Match exec true\nIdentityAgent /a\nIdentityAgent none",
            "a",
            &[],
            "config:3: SSH option `identityagent none`: its `Match`",
        ),
        ("", "a", &["-oRevokedHostKey=/r"], "there is no such option"),
        ("", "a", &["-o"], "`-o` needs a value"),
        ("", "a", &["stray"], "`stray` is not an option"),
        ("", "a", &["-F", "~/absent"], "absent: cannot read"),
    ] {
        fs::write(folder.path().join("config"), config).unwrap();
        let error = ours(folder.path(), alias, args).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}
