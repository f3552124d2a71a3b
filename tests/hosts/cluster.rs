//! A cluster in the lab: its files, the real binary, and kubectl as the outside witness.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::lab::{Lab, eventually};

pub const PATIENCE: Duration = Duration::from_secs(300);

/// Which hosts are in which group, by number. With no `etcd`, the control planes run it.
#[derive(Clone, Default)]
pub struct Shape {
    pub control_planes: Vec<usize>,
    pub workers: Vec<usize>,
    pub etcd: Vec<usize>,
    /// Text added to a host's line in the inventory.
    pub variables: Vec<(usize, String)>,
}

impl Shape {
    pub fn new(control_planes: &[usize], workers: &[usize]) -> Shape {
        Shape {
            control_planes: control_planes.to_vec(),
            workers: workers.to_vec(),
            ..Shape::default()
        }
    }

    pub fn with(mut self, host: usize, variables: &str) -> Shape {
        self.variables.push((host, variables.to_owned()));
        self
    }
}

pub struct Cluster {
    pub lab: Lab,
}

/// A finished run of `provision`.
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    pub took: Duration,
}

impl Ran {
    pub fn of(command: &mut Command) -> Ran {
        let start = Instant::now();
        let output = command.output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Ran {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
            took: start.elapsed(),
        }
    }

    pub fn text(&self) -> String {
        format!("{}\n{}", self.stderr, self.stdout)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Ran {
        assert_eq!(self.code, Some(code), "{}", self.text());
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Ran {
        let unwrapped = self.text().split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(
            unwrapped.contains(words),
            "no {words:?} in:\n{}",
            self.text()
        );
        self
    }

    /// The last line of a run with `--output json`.
    pub fn summary(&self) -> Value {
        serde_json::from_str(self.stdout.lines().last().unwrap()).unwrap()
    }
}

impl Cluster {
    /// Boots blank hosts and describes a cluster on them. Installs nothing.
    pub fn blank(name: &str, hosts: usize, shape: &Shape) -> Cluster {
        Cluster::on(Lab::up(name, hosts), shape)
    }

    pub fn on(lab: Lab, shape: &Shape) -> Cluster {
        let cluster = Cluster { lab };
        fs::create_dir_all(cluster.path("")).unwrap();
        cluster.reshape(shape);
        cluster.configure(json!({}));
        cluster
    }

    /// A path beside cluster.yaml.
    pub fn path(&self, name: &str) -> PathBuf {
        self.lab.dir().join("project").join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    pub fn reshape(&self, shape: &Shape) {
        let line = |i: &usize| {
            let own = shape.variables.iter().filter(|(host, _)| host == i);
            let variables: String = own.map(|(_, text)| format!(" {text}")).collect();
            format!("node{i} ansible_host={}{variables}\n", self.lab.address(*i))
        };
        let groups = [
            ("kube_control_plane", &shape.control_planes),
            ("kube_node", &shape.workers),
            ("etcd", &shape.etcd),
        ];
        let sections = groups.iter().filter(|(_, hosts)| !hosts.is_empty());
        let text: String = sections
            .map(|(group, hosts)| {
                format!("[{group}]\n{}", hosts.iter().map(line).collect::<String>())
            })
            .collect();
        self.write("hosts.ini", &text);
    }

    /// Writes cluster.yaml: the lab's settings, with `settings` merged over them.
    pub fn configure(&self, settings: Value) {
        fn merge(base: &mut Value, over: Value) {
            match over {
                Value::Object(over) => over
                    .into_iter()
                    .for_each(|(key, value)| merge(&mut base[key], value)),
                over => *base = over,
            }
        }
        let mut file = json!({
            "apiVersion": "provision/v1",
            "name": "lab",
            "kubernetes": {"version": "1.34.3"},
            "inventory": "hosts.ini",
            "ssh": {"user": "ops", "key": self.lab.key(), "known_hosts": self.lab.known_hosts()},
        });
        match std::env::var("LAB_ARTIFACTS").as_deref() {
            Ok("upstream") => {}
            Ok("bundle") | Err(_) => file["artifacts"] = json!({"bundle": Lab::bundle()}),
            Ok(other) => panic!("LAB_ARTIFACTS is bundle or upstream, not {other}"),
        }
        if let Ok(plugin) = std::env::var("LAB_NETWORK") {
            file["network"] = json!({"plugin": plugin});
        }
        merge(&mut file, settings);
        self.write(
            "cluster.yaml",
            &provision::ansible::template::to_yaml(&file),
        );
    }

    /// `provision`, on the operator's side, beside cluster.yaml, with a home of its own.
    pub fn command(&self, arguments: &[&str]) -> Command {
        self.command_of(env!("CARGO_BIN_EXE_provision"), arguments)
    }

    pub fn command_of(&self, binary: &str, arguments: &[&str]) -> Command {
        let mut command = self.lab.command(binary);
        command
            .args(arguments)
            .current_dir(self.path(""))
            .stdin(Stdio::null());
        command
            .env("HOME", self.path("home"))
            .env_remove("XDG_STATE_HOME")
            .env_remove("SSH_AUTH_SOCK");
        command
    }

    pub fn provision(&self, arguments: &[&str]) -> Ran {
        Ran::of(&mut self.command(arguments))
    }

    /// Applies, which must succeed, and fetches a kubeconfig.
    #[track_caller]
    pub fn install(&self) -> Ran {
        let ran = self.provision(&["cluster.yaml"]).exits(0);
        self.fetch_kubeconfig();
        ran
    }

    /// For an install that itself runs the test image on node1, which can take it only once containerd runs.
    pub fn install_with_test_image(&self) {
        std::thread::scope(|scope| {
            scope.spawn(|| {
                eventually("containerd runs", PATIENCE, || {
                    self.lab.try_sh(1, "ctr --connect-timeout 1s version")
                });
                self.lab.load_test_image(1);
            });
            self.install();
        });
    }

    #[track_caller]
    pub fn fetch_kubeconfig(&self) {
        self.write(
            "admin.conf",
            &self.provision(&["kubeconfig"]).exits(0).stdout,
        );
    }

    /// Applies, and demands that nothing was left to change.
    #[track_caller]
    pub fn assert_converged(&self) -> Ran {
        let ran = self.provision(&["apply", "--output", "json"]).exits(0);
        assert_eq!(ran.summary()["changed"], 0, "{}", ran.text());
        ran
    }

    pub fn kubectl_output(&self, arguments: &[&str], input: &str) -> Output {
        let mut command = self.lab.command(self.lab.kubectl_path());
        command
            .env("KUBECONFIG", self.path("admin.conf"))
            .env("HOME", self.path("home"));
        command.arg("--request-timeout=20s").args(arguments);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        child
            .stdin
            .take()
            .unwrap()
            .write_all(input.as_bytes())
            .unwrap();
        child.wait_with_output().unwrap()
    }

    pub fn try_kubectl(&self, arguments: &[&str]) -> Option<String> {
        let output = self.kubectl_output(arguments, "");
        output
            .status
            .success()
            .then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> String {
        let output = self.kubectl_output(arguments, "");
        assert!(
            output.status.success(),
            "kubectl {arguments:?}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8_lossy(&output.stdout).trim().to_owned()
    }

    /// `kubectl get ARGUMENTS -o json`.
    #[track_caller]
    pub fn get(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.kubectl(&[&["get", "-o", "json"], arguments].concat())).unwrap()
    }

    /// `kubectl apply`, again if need be: a new namespace has no service account at first.
    #[track_caller]
    pub fn create(&self, object: &Value) {
        let applied = || {
            self.kubectl_output(&["apply", "-f", "-"], &object.to_string())
                .status
                .success()
                .then_some(())
        };
        eventually(&format!("kubectl applies {object}"), PATIENCE, applied);
    }

    pub fn ready_nodes(&self) -> Vec<String> {
        let listing = self
            .try_kubectl(&["get", "nodes", "--no-headers"])
            .unwrap_or_default();
        let ready = listing
            .lines()
            .filter(|line| line.split_whitespace().nth(1) == Some("Ready"));
        ready
            .map(|line| line.split(' ').next().unwrap().to_owned())
            .collect()
    }

    /// Runs the pod `web-I` on each of `hosts`, behind the Service `web`. Each answers with its name.
    pub fn deploy_web(&self, hosts: &[usize]) {
        for i in hosts {
            self.lab.load_test_image(*i);
            self.create(&json!({
                "apiVersion": "v1", "kind": "Pod",
                "metadata": {"name": format!("web-{i}"), "labels": {"app": "web"}},
                "spec": {"nodeName": format!("node{i}"), "terminationGracePeriodSeconds": 0, "containers": [{
                    "name": "web", "image": "docker.io/library/busybox:lab", "imagePullPolicy": "Never",
                    "command": ["sh", "-c", "mkdir -p /www; hostname >/www/index.html; exec httpd -f -p 8080 -h /www"],
                }]},
            }));
        }
        self.create(&json!({
            "apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"},
            "spec": {"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": 8080}]},
        }));
    }

    /// Waits until the first of the pods on `hosts` has heard from all, by the Service's DNS name.
    #[track_caller]
    pub fn assert_web_answers(&self, hosts: &[usize]) {
        let ask = "for i in 1 2 3 4 5 6 7 8; do timeout 3 wget -qO- http://web.default.svc.cluster.local || exit; done";
        eventually("every pod answers through the Service", PATIENCE, || {
            let answers =
                self.try_kubectl(&["exec", &format!("web-{}", hosts[0]), "--", "sh", "-c", ask])?;
            hosts
                .iter()
                .all(|i| answers.contains(&format!("web-{i}")))
                .then_some(())
        });
    }

    /// The id and start time of each of the cluster's own processes on a host.
    pub fn processes(&self, i: usize) -> String {
        let names = "containerd,etcd,kubelet,kube-apiserver,kube-controller,kube-scheduler,kube-proxy,coredns,haproxy";
        self.lab.sh(
            i,
            &format!("ps -C {names} -o comm=,pid=,lstart= --sort comm,pid || true"),
        )
    }

    /// Every path that provision may write on a host, with its size, mode and times.
    pub fn disk(&self, i: usize) -> String {
        let roots =
            "/etc /opt /usr/local /root /home /tmp /var/tmp /var/lib/provision /run/provision";
        self.lab.sh(
            i,
            &format!("find {roots} -printf '%p %s %m %T@ %C@\\n' 2>/dev/null | sort"),
        )
    }
}
