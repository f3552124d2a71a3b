//! Scripts that stop etcd or the control plane, and fail unless it has stopped.

use crate::base::shell::Script;
use crate::config::layout;
use crate::sh;

fn stopping(calls: Script) -> Script {
    sh!("{}\n{}", Script::code(include_str!("stop.sh")), calls)
}

/// With the kubelet off, nothing starts the static pods again. Other pods keep running.
/// They keep nothing on disk, so three seconds of grace are enough.
pub(crate) fn control_plane() -> Script {
    stopping(sh!(
        "keep_off kubelet && end_control_plane 3 && closed {}",
        layout::API_PORT
    ))
}

/// Lets the API server finish its requests. The next kubelet starts the pods again.
pub(crate) fn control_plane_gracefully() -> Script {
    stopping(sh!(
        "systemctl stop kubelet && end_control_plane 60 && closed {}",
        layout::API_PORT
    ))
}

/// Removes the manifests. The kubelet gets time to end the pods, since a second signal would cut
/// the API server's requests short.
pub(crate) fn control_plane_for_good() -> Script {
    stopping(sh!(
        r#"rm -f {} || exit
for _ in $(seq 225); do [ -n "$(control_plane_processes)" ] || break; sleep 0.2; done
end_control_plane 5 && closed {}"#,
        Script::words(layout::CONTROL_PLANE_MANIFESTS),
        layout::API_PORT
    ))
}

/// Runs `script` only once etcd has stopped: a member that ran on would write into data that is moved.
pub(crate) fn etcd_then(script: Script) -> Script {
    stopping(sh!(
        "keep_off etcd && closed {} && closed {} || exit\n{}",
        layout::ETCD_CLIENT_PORT,
        layout::ETCD_PEER_PORT,
        script
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every command that would look at this machine, or act on it, is a shell function.
    fn run(stand_ins: &str, script: Script) -> (bool, String) {
        let script = format!(
            "kill() {{ :; }}; sleep() {{ :; }}; sync() {{ :; }}; cut() {{ read -r line; echo $line; }}; {stand_ins}\n{}",
            script.as_str()
        );
        let ran = std::process::Command::new("sh")
            .args(["-c", &script])
            .output()
            .unwrap();
        (
            ran.status.success(),
            String::from_utf8([ran.stdout, ran.stderr].concat()).unwrap(),
        )
    }

    #[test]
    fn what_runs_on_is_never_called_stopped() {
        let (running, gone) = (
            "systemctl() { :; }; grep() { echo 7; }",
            "systemctl() { :; }; grep() { false; }",
        );
        assert_eq!(run(gone, control_plane_gracefully()), (true, String::new()));
        let (stopped, output) = run(running, control_plane_gracefully());
        assert!(!stopped && output.contains("does not stop"), "{output}");
        assert_eq!(
            run(gone, etcd_then(sh!("echo moved"))),
            (true, "moved\n".to_owned())
        );
        let (stopped, output) = run(running, etcd_then(sh!("echo moved")));
        assert!(!stopped && !output.contains("moved"), "{output}");
    }
}
