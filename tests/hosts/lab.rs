//! Drives `tests/lab/hosts`. Hosts are numbered from 1, like their names: `node1`, `node2`, ...

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use provision::ssh::{Connector, Host, HostKeys, Settings, Target};

/// What a cloud's network drops: addresses that it did not hand out.
pub(crate) const FOREIGN_ADDRESSES: [&str; 2] =
    ["ip saddr != 10.77.0.0/24", "ip daddr != 10.77.0.0/24"];

/// Running hosts, removed on drop. With `LAB_KEEP=1`, those of a failed test stay for a look.
pub struct Lab {
    name: String,
    dir: PathBuf,
    addresses: Vec<String>,
    /// Held throughout, so that two runs of one test take turns.
    _turn: File,
}

impl Lab {
    /// Boots `hosts` blank hosts, after removing what a killed run left under this name.
    pub fn up(name: &str, hosts: usize) -> Lab {
        Self::up_routed(name, hosts, &[])
    }

    /// Like `up`, with the `routed` hosts on a second subnet, one router away from the others.
    pub fn up_routed(name: &str, hosts: usize, routed: &[usize]) -> Lab {
        Self::boot(name, hosts, routed, &[("LAB_DISK", "blank")])
    }

    /// Like `up`, with Python and a few packages to install on each host.
    pub fn up_roomy(name: &str, hosts: usize) -> Lab {
        Self::boot(name, hosts, &[], &[("LAB_DISK", "roomy")])
    }

    /// Like `up_roomy`, with uutils and sudo-rs in place of GNU coreutils and sudo.
    pub fn up_with_uutils(name: &str, hosts: usize) -> Lab {
        let lab = Self::boot(name, hosts, &[], &[("LAB_DISK", "uutils")]);
        lab.sh(
            1,
            "realpath /usr/bin/ls | grep -vx /usr/bin/ls && sudo --version 2>&1 | grep sudo-rs",
        );
        lab
    }

    /// Like `up_routed`, with firewalls, network daemons, AppArmor's parser and dnf on each host, all off.
    pub fn up_equipped(name: &str, hosts: usize, routed: &[usize]) -> Lab {
        Self::boot(name, hosts, routed, &[("LAB_DISK", "equipped")])
    }

    /// Like `up`, with the packages of Debian's Docker in /srv/docker on each host.
    pub fn up_with_docker(name: &str, hosts: usize) -> Lab {
        Self::boot(name, hosts, &[], &[("LAB_DISK", "docker")])
    }

    /// Like `up`, with curl and the system's authorities on each host.
    pub fn up_with_curl(name: &str, hosts: usize) -> Lab {
        Self::boot(name, hosts, &[], &[("LAB_DISK", "curl")])
    }

    /// Like `up`, but virtual machines whatever `LAB_BACKEND` says.
    pub fn up_vms(name: &str, hosts: usize) -> Lab {
        let settings = [("LAB_DISK", "blank"), ("LAB_BACKEND", "qemu")];
        Self::boot(name, hosts, &[], &settings)
    }

    fn boot(name: &str, hosts: usize, routed: &[usize], settings: &[(&str, &str)]) -> Lab {
        succeed(script("hosts").envs(settings.to_vec()).arg("image"));
        let dir = PathBuf::from(succeed(script("hosts").env("LAB_NAME", name).arg("dir")));
        fs::create_dir_all(dir.parent().unwrap()).unwrap();
        let turn = File::create(dir.with_extension("turn")).unwrap();
        turn.lock().unwrap();
        let mut lab = Lab {
            name: name.to_owned(),
            dir,
            addresses: Vec::new(),
            _turn: turn,
        };
        succeed(lab.hosts().arg("down"));
        let mut up = lab.hosts();
        up.envs(settings.to_vec()).args(["up", &hosts.to_string()]);
        if !routed.is_empty() {
            let numbers: Vec<String> = routed.iter().map(usize::to_string).collect();
            up.args(["--routed", &numbers.join(",")]);
        }
        succeed(&mut up);
        lab.addresses = (1..=hosts).map(|i| lab.act("address", i)).collect();
        lab
    }

    /// The shared bundle of Kubernetes 1.34.3. Copy it before changing it.
    pub fn bundle() -> PathBuf {
        static BUNDLE: OnceLock<PathBuf> = OnceLock::new();
        BUNDLE.get_or_init(|| Self::bundle_with(&[])).clone()
    }

    /// A shared bundle built with these arguments, such as `["--containerd", "1.7", "1.34.3"]`.
    pub fn bundle_with(arguments: &[&str]) -> PathBuf {
        succeed(script("hosts").arg("bundle-dir").args(arguments)).into()
    }

    pub fn kubectl_path(&self) -> PathBuf {
        Self::bundle().join("files/kubectl/1.34.3/amd64/kubectl")
    }

    /// A folder that goes with the lab, where a test may put its own files.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The private key of `ops`, who has passwordless sudo on every host.
    pub fn key(&self) -> PathBuf {
        self.dir.join("key")
    }

    pub fn known_hosts(&self) -> PathBuf {
        self.dir.join("known_hosts")
    }

    pub fn address(&self, i: usize) -> String {
        self.addresses[i - 1].clone()
    }

    /// `program`, to be run on the operator's side of the lab's network.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(self.enter_network()).arg("--").arg(program);
        command
    }

    /// One of this machine's programs, to be run with a host's addresses and routes.
    pub fn command_in_network_of(&self, i: usize, program: impl AsRef<OsStr>) -> Command {
        let backend = fs::read_to_string(self.dir.join("backend")).unwrap();
        assert_ne!(
            backend.trim(),
            "qemu",
            "a virtual machine's network cannot be entered"
        );
        let operator = fs::read_link(self.dir.join("operator.net")).unwrap();
        let mut command = Command::new("nsenter");
        let network = format!("--net={}.node{i}", operator.display());
        command.arg(network).arg("--").arg(program);
        command
    }

    /// How the library reaches a host from outside the operator's namespace.
    pub fn target(&self, i: usize) -> Target {
        let enter = self.enter_network();
        let proxy = format!("ProxyCommand=nsenter {enter} socat -b 262144 - TCP:%h:%p,nodelay");
        Target {
            name: format!("node{i}"),
            address: self.address(i),
            user: Some("ops".to_owned()),
            keys: vec![self.key()],
            known_hosts: Some(self.known_hosts()),
            host_keys: Some(HostKeys::Strict),
            args: vec!["-o".to_owned(), proxy],
            ..Target::default()
        }
    }

    /// A new connection, which ignores the user's own SSH configuration.
    pub fn host(&self, i: usize) -> Host {
        let settings = Settings {
            config_file: Some("/dev/null".into()),
            ..Settings::default()
        };
        Connector::new(settings).host(self.target(i))
    }

    /// Runs `script` as root under `sh -e`, not through SSH, and returns its trimmed output.
    #[track_caller]
    pub fn sh(&self, i: usize, script: &str) -> String {
        checked(&format!("on node{i}: {script}"), self.sh_output(i, script))
    }

    /// Like `sh`, but `None` where the script fails or the host is off.
    pub fn try_sh(&self, i: usize, script: &str) -> Option<String> {
        let output = self.sh_output(i, script);
        output.status.success().then(|| trimmed(&output.stdout))
    }

    pub fn sh_output(&self, i: usize, script: &str) -> Output {
        // On standard input, so that a search of the host's command lines does not find it.
        let mut input = tempfile::tempfile().unwrap();
        input.write_all(script.as_bytes()).unwrap();
        input.rewind().unwrap();
        let run = r#"script=$(cat); exec </dev/null; eval "$script""#;
        self.exec(i, &["sh", "-ec", run])
            .stdin(input)
            .output()
            .unwrap()
    }

    /// A command to be run on a host as root, not through its SSH service.
    pub fn exec(&self, i: usize, words: &[&str]) -> Command {
        let mut command = self.hosts();
        command.args(["exec", &i.to_string()]).args(words);
        command
    }

    pub fn power_off(&self, i: usize) {
        self.act("off", i);
    }

    /// Returns once the host accepts logins.
    pub fn power_on(&self, i: usize) {
        self.act("on", i);
    }

    /// Starts the host again on a blank disk, with the same address and host key.
    pub fn wipe(&self, i: usize) {
        self.act("wipe", i);
    }

    pub fn cut_link(&self, i: usize) {
        self.act("cut", i);
    }

    pub fn restore_link(&self, i: usize) {
        self.act("restore", i);
    }

    /// Makes the lab's bridges drop the frames between hosts that match one of these nftables
    /// expressions, and no others. No host can see the filter.
    pub fn drop_between_hosts(&self, matches: &[&str]) {
        let rules = String::from_iter(matches.iter().map(|each| format!("{each} drop; ")));
        let hook = "type filter hook forward priority 0";
        let table = format!(
            "add table bridge lab; flush table bridge lab; table bridge lab {{ chain forward {{ {hook}; {rules} }}; }}"
        );
        let mut nft = self.command("chroot");
        succeed(
            nft.arg(self.dir.join("blank"))
                .args(["/usr/sbin/nft", &table]),
        );
    }

    /// Gives the host `eth1` on a second network, and returns its address there.
    pub fn add_network(&self, i: usize) -> String {
        self.act("attach", i);
        format!("10.78.0.{}", 10 + i)
    }

    /// Imports `docker.io/library/busybox:lab` into the host's running containerd.
    pub fn load_test_image(&self, i: usize) {
        self.act("test-image", i);
    }

    fn enter_network(&self) -> String {
        format!("--net={}", self.dir.join("operator.net").display())
    }

    fn hosts(&self) -> Command {
        let mut command = script("hosts");
        command.env("LAB_NAME", &self.name);
        command
    }

    fn act(&self, verb: &str, i: usize) -> String {
        succeed(self.hosts().args([verb, &i.to_string()]))
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            succeed(self.hosts().arg("down"));
        } else if std::env::var_os("LAB_KEEP").is_some() {
            eprintln!(
                "kept; to remove: LAB_NAME={} tests/lab/hosts down",
                self.name
            );
        } else {
            // A second panic would abort, and hide the first.
            let _ = self.hosts().arg("down").status();
        }
    }
}

/// Asks until `probe` has an answer, and fails the test after `timeout`.
#[track_caller]
pub(crate) fn eventually<T>(
    what: &str,
    timeout: Duration,
    mut probe: impl FnMut() -> Option<T>,
) -> T {
    let deadline = Instant::now() + timeout;
    loop {
        if let Some(answer) = probe() {
            return answer;
        }
        assert!(Instant::now() < deadline, "not within {timeout:?}: {what}");
        std::thread::sleep(Duration::from_millis(250));
    }
}

/// One of the scripts in `tests/lab`.
pub(crate) fn script(name: &str) -> Command {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/lab");
    let mut command = Command::new(folder.join(name));
    command.stdin(Stdio::null());
    command
}

/// The trimmed output of a command that must succeed.
#[track_caller]
pub(crate) fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    checked(&format!("{command:?}"), output)
}

#[track_caller]
fn checked(what: &str, output: Output) -> String {
    let (stdout, stderr) = (trimmed(&output.stdout), trimmed(&output.stderr));
    let status = output.status;
    assert!(status.success(), "{what}\n{status}\n{stdout}\n{stderr}");
    stdout
}

fn trimmed(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim().to_owned()
}
