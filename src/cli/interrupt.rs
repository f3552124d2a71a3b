//! Ctrl-C and SIGTERM: the first stops gently, the second at once.

use std::io;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Exit;
use super::report::terminal;
use crate::base::event::Failure;

/// After the second signal, the time that the closing report has before the process ends anyway.
const GRACE: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, Default)]
pub(crate) struct Interrupts {
    pub first: CancellationToken,
    pub second: CancellationToken,
}

impl Interrupts {
    pub(crate) fn listen(&self) -> io::Result<()> {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let Self { first, second } = self.clone();
        tokio::spawn(async move {
            for token in [first, second] {
                tokio::select! {
                    _ = interrupt.recv() => token.cancel(),
                    _ = terminate.recv() => token.cancel(),
                }
            }
            sleep(GRACE).await;
            // Clearing the screen blocks on a terminal that takes no output.
            let _ = timeout(GRACE, spawn_blocking(terminal::restore)).await;
            std::process::exit(Exit::Failed as i32);
        });
        Ok(())
    }

    /// For work that only reads, and so can be dropped at the first Ctrl-C.
    pub(crate) async fn unless_interrupted<T>(
        &self,
        work: impl Future<Output = T>,
    ) -> Result<T, Failure> {
        let result = self.first.run_until_cancelled(work).await;
        result.ok_or_else(|| Failure::new("interrupted"))
    }
}
