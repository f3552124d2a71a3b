//! The user's own programs, run on this machine: executable inventories and password scripts.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

const MAX_OUTPUT_BYTES: u64 = 256 << 20;

/// Some file systems mark every file executable, so the content has to agree.
pub(crate) fn is_program(file: &Path) -> bool {
    let executable =
        |meta: std::fs::Metadata| meta.is_file() && meta.permissions().mode() & 0o111 != 0;
    let mut start = [0; 4];
    file.metadata().is_ok_and(executable)
        && File::open(file).is_ok_and(|mut open| open.read_exact(&mut start).is_ok())
        && matches!(
            start,
            // A script, or an ELF or Mach-O binary.
            [b'#', b'!', ..]
                | [0x7f, b'E', b'L', b'F']
                | [0xcf, 0xfa, 0xed, 0xfe]
                | [0xca, 0xfe, 0xba, 0xbe]
        )
}

/// What one of the system's own tools prints, such as `uname -n`. Linux and macOS both have them.
pub(crate) fn printed_by(tool: &str, arguments: &[&str]) -> Option<String> {
    let output = Command::new(tool).args(arguments).output().ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    output.status.success().then(|| text.trim().to_owned())
}

/// Who runs this process, as `USER@MACHINE`. It is their own word.
pub(crate) fn operator() -> String {
    let printed = |tool, flag| printed_by(tool, &[flag]).unwrap_or_else(|| "unknown".to_owned());
    let user = ["SUDO_USER", "USER", "LOGNAME"]
        .into_iter()
        .find_map(|name| std::env::var(name).ok().filter(|user| !user.is_empty()));
    let user = user.unwrap_or_else(|| printed("id", "-un"));
    format!("{user}@{}", printed("uname", "-n")).replace(char::is_control, " ")
}

/// The `./` keeps a bare file name from being looked up in PATH.
pub(crate) fn command(file: &Path) -> Command {
    Command::new(Path::new(".").join(file))
}

/// Runs `command` with no input. `None` if it was killed for taking longer than `limit`.
pub(crate) fn output_within(command: &mut Command, limit: Duration) -> io::Result<Option<Output>> {
    let started = Instant::now();
    let left = || limit.saturating_sub(started.elapsed());
    let mut child = (command.stdin(Stdio::null()))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let (stdout, stderr) = (drain(child.stdout.take()), drain(child.stderr.take()));
    if let (Ok(stdout), Ok(stderr)) = (stdout.recv_timeout(left()), stderr.recv_timeout(left())) {
        while !left().is_zero() {
            if let Some(status) = child.try_wait()? {
                return Ok(Some(Output {
                    status,
                    stdout,
                    stderr,
                }));
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
    child.kill()?;
    child.wait().map(|_| None)
}

fn drain(pipe: Option<impl Read + Send + 'static>) -> Receiver<Vec<u8>> {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        let mut bytes = Vec::new();
        if let Some(pipe) = pipe {
            // Output that is cut short does not parse, which the caller reports.
            let _ = pipe.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes);
        }
        let _ = sender.send(bytes);
    });
    receiver
}
