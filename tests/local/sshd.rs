//! A real sshd on a loopback port, with its own keys and configuration in a temporary folder.
//!
//! Scripts run on this machine as the current user, so they must touch only temporary folders.
//! Mark tests that use it `#[cfg_attr(not(has_sshd), ignore = "needs /usr/sbin/sshd")]`.

use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use provision::ssh::{Connector, Host, HostKeys, Prompt, Settings, Target};
use tempfile::TempDir;

pub struct Sshd {
    folder: TempDir,
    process: Child,
    pub port: u16,
}

/// Makes the key pair `path` and `path.pub`: ed25519 with no passphrase unless `args` differ.
pub fn keygen(path: &Path, args: &[&str]) {
    let mut command = Command::new("ssh-keygen");
    command
        .args(["-q", "-t", "ed25519", "-N", "", "-f"])
        .arg(path)
        .args(args);
    assert!(command.status().unwrap().success());
}

impl Sshd {
    pub fn start() -> Sshd {
        Self::with("", |_| {})
    }

    /// `config` overrides the defaults, with `DIR` for the folder; `prepare` fills that first.
    pub fn with(config: &str, prepare: impl FnOnce(&Path)) -> Sshd {
        let folder = tempfile::tempdir().unwrap();
        let dir = folder.path();
        keygen(&dir.join("host_key"), &[]);
        keygen(&dir.join("key"), &[]);
        fs::copy(dir.join("key.pub"), dir.join("authorized_keys")).unwrap();
        fs::write(dir.join("ssh_config"), "").unwrap();
        prepare(dir);
        // As root, sshd insists on this folder, which only its service would create.
        let _ = fs::create_dir("/run/sshd");
        let config = format!(
            "{config}\nHostKey DIR/host_key\nAuthorizedKeysFile DIR/authorized_keys\n\
             ListenAddress 127.0.0.1\nPidFile none\nStrictModes no\nUsePAM no\nPermitUserRC no\n\
             PasswordAuthentication no\nKbdInteractiveAuthentication no\nSetEnv HOME=DIR\n"
        );
        fs::write(
            dir.join("sshd_config"),
            config.replace("DIR", dir.to_str().unwrap()),
        )
        .unwrap();
        // Another test may take the port between our look and sshd's bind.
        for _ in 0..5 {
            let port = TcpListener::bind("127.0.0.1:0")
                .unwrap()
                .local_addr()
                .unwrap()
                .port();
            if let Some(process) = listen(dir, port) {
                let key = fs::read_to_string(dir.join("host_key.pub")).unwrap();
                fs::write(dir.join("known_hosts"), format!("[127.0.0.1]:{port} {key}")).unwrap();
                return Sshd {
                    folder,
                    process,
                    port,
                };
            }
        }
        panic!(
            "sshd did not start: {}",
            fs::read_to_string(dir.join("log")).unwrap()
        );
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap()
    }

    /// Settings that use nothing of the current user's: no configuration, agent or terminal.
    pub fn settings(&self) -> Settings {
        Settings {
            config_file: Some(self.path("ssh_config")),
            home: Some(self.folder.path().to_owned()),
            agent: None,
            prompt: Prompt::new(|_| Err(std::io::Error::other("no terminal"))),
            ..Settings::default()
        }
    }

    pub fn target(&self) -> Target {
        Target {
            name: "local".into(),
            address: "127.0.0.1".into(),
            port: Some(self.port),
            keys: vec![self.path("key")],
            known_hosts: Some(self.path("known_hosts")),
            host_keys: Some(HostKeys::Strict),
            ..Target::default()
        }
    }

    pub fn host(&self) -> Host {
        Connector::new(self.settings()).host(self.target())
    }
}

fn listen(dir: &Path, port: u16) -> Option<Child> {
    let mut process = Command::new("/usr/sbin/sshd")
        .args(["-D", "-p", &port.to_string(), "-f"])
        .arg(dir.join("sshd_config"))
        .arg("-E")
        .arg(dir.join("log"))
        .stdin(Stdio::null())
        // If the tests abort, it must not hold their output open.
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    while process.try_wait().unwrap().is_none() {
        let log = fs::read_to_string(dir.join("log")).unwrap_or_default();
        if log.contains(&format!("Server listening on 127.0.0.1 port {port}")) {
            return Some(process);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    None
}

impl Drop for Sshd {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
