//! `playground hosted pod-link`: what ssh is to the `ssh` backend. Its stdio leads to the pod.

use std::io::{self, Write};
use std::process::ExitCode;
use std::thread;

use rustix::stdio::stdin;
use rustix::termios::{OptionalActions, tcgetattr, tcgetwinsize, tcsetattr};
use tokio::io::AsyncRead;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use super::error::KubernetesError;
use super::frames::{self, Frame, OpenRequest, Size, TerminalRequest};
use super::keys::PodAccess;
use super::process::runtime;

/// It holds a key, which in an argument every user could read.
pub(super) const ACCESS_VARIABLE: &str = "PLAYGROUND_POD_TICKET";

/// Gives the status of the program in the pod.
pub(crate) fn relay(request: String, on_terminal: bool) -> Result<ExitCode, KubernetesError> {
    let usual = on_terminal.then(|| tcgetattr(stdin())).transpose().map_err(io::Error::from)?;
    let set = |mode| tcsetattr(stdin(), OptionalActions::Drain, mode).map_err(io::Error::from);
    let mut raw = usual.clone();
    if let Some(raw) = &mut raw {
        raw.make_raw();
        set(raw)?;
    }
    let terminal =
        on_terminal.then(|| TerminalRequest { kind: std::env::var("TERM").ok(), size: size() });
    let status = runtime().and_then(|it| it.block_on(exchange(OpenRequest { request, terminal })));
    usual.as_ref().map(set).transpose()?;
    Ok(status?.into())
}

async fn exchange(open_request: OpenRequest) -> io::Result<u8> {
    let access = std::env::var(ACCESS_VARIABLE).map_err(io::Error::other)?;
    let link = serde_json::from_str::<PodAccess>(&access)?.dial().await?;
    let (from_pod, mut to_pod) = tokio::io::split(link);
    frames::send(&mut to_pod, (frames::OPEN, serde_json::to_vec(&open_request)?)).await?;

    let (input, mut queued) = mpsc::channel(frames::QUEUED);
    if open_request.terminal.is_some() {
        tokio::spawn(follow_size(input.clone()));
    }
    thread::Builder::new().spawn(move || {
        frames::pump(io::stdin(), frames::STDIN, &input);
        input.blocking_send((frames::END_OF_INPUT, Vec::new()))
    })?;
    tokio::spawn(async move {
        while let Some(frame) = queued.recv().await {
            frames::send(&mut to_pod, frame).await?;
        }
        io::Result::Ok(())
    });
    pass_back(from_pod).await
}

/// Its writes block only this thread, so input goes on while output waits.
async fn pass_back(mut from_pod: impl AsyncRead + Unpin) -> io::Result<u8> {
    loop {
        match frames::receive(&mut from_pod).await? {
            (frames::STDOUT, bytes) => {
                io::stdout().write_all(&bytes)?;
                io::stdout().flush()?;
            }
            (frames::STDERR, bytes) => io::stderr().write_all(&bytes)?,
            (frames::EXIT, status) if status.len() == 1 => return Ok(status[0]),
            _ => return Err(io::Error::other("the pod sent a frame that has no meaning")),
        }
    }
}

async fn follow_size(input: mpsc::Sender<Frame>) -> io::Result<()> {
    let mut changes = signal(SignalKind::window_change())?;
    while changes.recv().await.is_some() {
        let frame = (frames::RESIZE, serde_json::to_vec(&size())?);
        input.send(frame).await.map_err(io::Error::other)?;
    }
    Ok(())
}

fn size() -> Size {
    tcgetwinsize(stdin()).map_or((24, 80), |size| (size.ws_row, size.ws_col))
}
