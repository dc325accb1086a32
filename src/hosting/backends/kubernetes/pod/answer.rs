//! One link, in the pod: runs `playground hosted remote`, and carries its streams.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Child;
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use rustix::termios::{Winsize, tcsetwinsize};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use crate::child::shell_status;
use crate::hosting::ambient::Program;
use crate::hosting::backends::kubernetes::frames::{self, Frame, OpenRequest, Size};
use crate::hosting::backends::kubernetes::keys::PodStream;
use crate::hosting::backends::kubernetes::process::THIS_PROGRAM;
use crate::sandbox::open_terminal;

/// While input waits for a program that doesn't read, only a write shows that the caller has gone.
const HEARTBEAT: Duration = Duration::from_secs(15);
/// Longer than `hosted remote` gives a worker, so that it is still there to kill one.
const GRACE: Duration = Duration::from_secs(4);

pub(super) async fn answer(mut link: PodStream, state: PathBuf) -> io::Result<()> {
    frames::greet(&mut link).await?;
    // A link that only holds the pod up ends here.
    let (frames::OPEN, open_request) = frames::receive(&mut link).await? else {
        return Err(io::Error::other("the first frame is no request"));
    };
    let (output, mut queued) = mpsc::channel(frames::QUEUED);
    let (mut child, input) = start(serde_json::from_slice(&open_request)?, &state, output)?;
    let (from_caller, mut to_caller) = tokio::io::split(link);
    let carried = tokio::select! {
        carried = pass_out(&mut queued, &mut to_caller) => carried,
        Err(error) = pass_in(from_caller, input, Pid::from_child(&child)) => Err(error),
    };
    drop(queued);
    let status = reap(&mut child).await?;
    carried?;
    frames::send(&mut to_caller, (frames::EXIT, vec![status])).await
}

/// The way to a program's stdin, and its terminal if it has one.
struct ChildInput {
    bytes: mpsc::Sender<Vec<u8>>,
    terminal: Option<OwnedFd>,
}

fn start(
    open_request: OpenRequest,
    state: &Path,
    output: mpsc::Sender<Frame>,
) -> io::Result<(Child, ChildInput)> {
    let pump = |stream: OwnedFd, kind| {
        let output = output.clone();
        thread::Builder::new().spawn(move || frames::pump(File::from(stream), kind, &output))
    };
    let mut program = Program::new(THIS_PROGRAM).args(["hosted", "remote", "--state"]);
    program = program.args([state]).args(["--", &open_request.request]);
    let (stdin, terminal, its_own): (OwnedFd, _, [OwnedFd; 3]) = match open_request.terminal {
        Some(wanted) => {
            program = program.envs(wanted.kind.map(|kind| ("TERM", kind)));
            let [ours, its] = open_terminal()?;
            resize(&ours, wanted.size)?;
            pump(ours.try_clone()?, frames::STDOUT)?;
            (ours.try_clone()?, Some(ours), [its.try_clone()?, its.try_clone()?, its])
        }
        None => {
            let (stdin, stdout, stderr) = (io::pipe()?, io::pipe()?, io::pipe()?);
            pump(stdout.0.into(), frames::STDOUT)?;
            pump(stderr.0.into(), frames::STDERR)?;
            (stdin.1.into(), None, [stdin.0.into(), stdout.1.into(), stderr.1.into()])
        }
    };
    let (bytes, mut queued) = mpsc::channel::<Vec<u8>>(frames::QUEUED);
    thread::Builder::new().spawn(move || {
        let mut stdin = File::from(stdin);
        std::iter::from_fn(|| queued.blocking_recv()).try_for_each(|it| stdin.write_all(&it))
    })?;
    let [stdin, stdout, stderr] = its_own.map(Into::into);
    Ok((program.spawn(stdin, stdout, stderr)?, ChildInput { bytes, terminal }))
}

fn resize(terminal: &OwnedFd, (ws_row, ws_col): Size) -> io::Result<()> {
    Ok(tcsetwinsize(terminal, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 })?)
}

/// Until the program has closed its output.
async fn pass_out(
    queued: &mut mpsc::Receiver<Frame>,
    to_caller: &mut (impl AsyncWrite + Unpin),
) -> io::Result<()> {
    let nothing = || Some((frames::STDOUT, Vec::new()));
    while let Some(frame) = timeout(HEARTBEAT, queued.recv()).await.unwrap_or_else(|_| nothing()) {
        frames::send(to_caller, frame).await?;
    }
    Ok(())
}

/// Until the link fails.
async fn pass_in(
    mut from_caller: impl AsyncRead + Unpin,
    input: ChildInput,
    pid: Pid,
) -> io::Result<()> {
    let mut stdin = Some(input.bytes);
    loop {
        match (frames::receive(&mut from_caller).await?, &stdin, &input.terminal) {
            // What the program no longer reads is dropped, as a pipe would drop it.
            ((frames::STDIN, bytes), Some(stdin), _) => drop(stdin.send(bytes).await),
            ((frames::END_OF_INPUT, _), ..) => stdin = None,
            ((frames::RESIZE, size), _, Some(terminal)) => {
                resize(terminal, serde_json::from_slice(&size)?)?;
                // It is not the program's controlling terminal, so the kernel sends nothing.
                kill_process(pid, Signal::WINCH)?;
            }
            _ => return Err(io::Error::other("the caller sent a frame that has no meaning")),
        }
    }
}

/// Gives the program's status, as a shell would. Its input has ended, which is enough for most.
async fn reap(child: &mut Child) -> io::Result<u8> {
    let since = Instant::now();
    let mut signals = [(GRACE, Signal::HUP), (2 * GRACE, Signal::KILL)].into_iter().peekable();
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(shell_status(status));
        }
        if let Some((_, signal)) = signals.next_if(|(due, _)| since.elapsed() >= *due) {
            kill_process(Pid::from_child(child), signal)?;
        }
        sleep(Duration::from_millis(10)).await;
    }
}
