//! A provider that serves whoever connects to its socket, until it has been idle for long enough.

use std::io;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{HangUp, Provider, Running};

/// A gateway holds one, but one that drops without a word stays until sshd notices.
const MOST_LINKS: usize = 256;
/// How often a provider with no link looks whether its jobs have ended.
const LOOK_EVERY: Duration = Duration::from_secs(30);

impl Running {
    /// Serves until `stop` fires, or until `idle` has passed with no link and no running job.
    pub(crate) async fn serve_links(
        &self,
        listener: std::os::unix::net::UnixListener,
        idle: Duration,
        stop: &CancellationToken,
    ) -> io::Result<()> {
        listener.set_nonblocking(true)?;
        let listener = UnixListener::from_std(listener)?;
        let mut links = JoinSet::new();
        let mut last_busy = Instant::now();
        loop {
            tokio::select! {
                accepted = listener.accept(), if links.len() < MOST_LINKS => match accepted {
                    Ok((link, _)) => drop(links.spawn(serve_link(self.provider.clone(), link, stop.clone()))),
                    // Most likely out of descriptors, which is no reason to end the jobs.
                    Err(error) => {
                        tracing::warn!("can't accept a link: {error}");
                        sleep(Duration::from_secs(1)).await;
                    }
                },
                Some(_) = links.join_next() => last_busy = Instant::now(),
                () = sleep(idle.min(LOOK_EVERY)), if links.is_empty() => {
                    if self.has_running_job() {
                        last_busy = Instant::now();
                    } else if last_busy.elapsed() >= idle {
                        break;
                    }
                }
                () = stop.cancelled() => break,
            }
        }
        drop(listener);
        while links.join_next().await.is_some() {}
        Ok(())
    }
}

async fn serve_link(provider: Provider, mut link: UnixStream, stop: CancellationToken) {
    // The supervisor hands the link on only after this byte, so no call is ever sent to a
    // provider that was about to stop.
    if link.write_all(b"\n").await.is_err() {
        return;
    }
    let (input, output) = link.into_split();
    if let Err(error) = provider.serve(input, output, HangUp::LetsCallsFinish, &stop).await {
        tracing::debug!("{error}");
    }
}
