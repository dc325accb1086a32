//! One command or terminal, from its start to its end.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;

use futures_util::future::join_all;
use rustix::process::Signal;
use rustix::termios::{Winsize, tcsetwinsize};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::net::unix::pipe::Sender;
use tokio::sync::Mutex;
use tokio::task::spawn_local;
use tokio_util::sync::CancellationToken;

use super::call::Call;
use super::error::{ApiError, Code};
use super::output::{LINGER, Listeners, Output};
use super::wire::{Binary, Events, Timing};
use crate::sandbox::init::monitor::{self, Monitored};
use crate::sandbox::posix::processes;
use crate::sandbox::protocol::CallNote;
use crate::sandbox::rpc::polled_socket;
use crate::sandbox::{Launch, Program, Stream};

/// A monitor reports a death by signal as this plus the signal's number.
const BY_SIGNAL: i32 = 128;
const DEFAULT_SIZE: (u16, u16) = (24, 80);

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct StartRequest {
    process: Config,
    pty: Option<Terminal>,
    tag: Option<String>,
    /// Older clients leave it out, and expect one.
    stdin: Option<bool>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Config {
    cmd: String,
    args: Vec<String>,
    envs: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cwd: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Terminal {
    size: Option<Size>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Size {
    rows: u16,
    cols: u16,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Input {
    Stdin(Binary),
    Pty(Binary),
}

pub(super) struct Process {
    pub(super) tag: Option<String>,
    config: Config,
    monitored: Monitored,
    terminal: Option<OwnedFd>,
    /// Locked for a whole write, so that two don't mix.
    input: Mutex<Option<Sender>>,
    listeners: Listeners,
    /// The last signal that a client has sent it.
    signal: Cell<Option<Signal>>,
}

/// What [`Process::follow`] reads.
pub(super) struct Ends {
    outputs: Vec<Output>,
    status: UnixStream,
}

impl StartRequest {
    /// For the audit log: the script that a shell is given, or else all the words.
    fn text(&self) -> String {
        let Config { cmd, args, .. } = &self.process;
        match &args[..] {
            [login, flag, script] if cmd == "/bin/bash" && login == "-l" && flag == "-c" => {
                script.clone()
            }
            _ => [std::slice::from_ref(cmd), args].concat().join(" "),
        }
    }

    fn to_launch(&self, call: &Call) -> Result<Launch, ApiError> {
        let Config { cmd, args, envs, cwd } = &self.process;
        let mut words = args.iter().chain([cmd]).chain(envs.keys()).chain(envs.values());
        if cmd.is_empty() || words.any(|it| it.contains('\0')) {
            return Err(ApiError::invalid("a command needs a program, and may hold no NUL"));
        } else if envs.keys().any(|name| name.is_empty() || name.contains('=')) {
            return Err(ApiError::invalid("a variable's name is empty, or has `=` in it"));
        }
        let directory = match cwd.as_deref().filter(|it| !it.is_empty()).map(|it| call.path(it)) {
            Some(path) if path.metadata().is_ok_and(|it| it.is_dir()) => path.0,
            Some(path) => {
                let path = path.0.display();
                return Err(ApiError::invalid(format!("cwd {path} does not exist as a folder")));
            }
            None => call.defaults.directory.clone(),
        };
        Ok(Launch {
            program: Program::Shell(args.clone()),
            environment: call.terms.variables.clone().into_iter().chain(envs.clone()).collect(),
            directory,
            streams: match (&self.pty, self.stdin) {
                (Some(_), _) => [Stream::Terminal, Stream::Terminal, Stream::Same],
                (None, Some(false)) => [Stream::Null, Stream::Pipe, Stream::Pipe],
                (None, _) => [Stream::Pipe; 3],
            },
            size: self.pty.as_ref().map_or(DEFAULT_SIZE, Terminal::size),
            disk_is_full: call.terms.disk_is_full,
        })
    }
}

impl Terminal {
    fn size(&self) -> (u16, u16) {
        self.size.as_ref().map_or(DEFAULT_SIZE, |size| (size.rows, size.cols))
    }
}

impl Process {
    pub(super) async fn start(
        call: &Call,
        request: StartRequest,
    ) -> Result<(Self, Ends), ApiError> {
        let launch = request.to_launch(call)?;
        let failed = |cause| ApiError::of("start the command", &cause);
        call.note_command(&request.text()).await.map_err(failed)?;
        Self::launch(call, request, &launch).map_err(failed)
    }

    fn launch(call: &Call, request: StartRequest, launch: &Launch) -> io::Result<(Self, Ends)> {
        let StartRequest { process: config, pty, tag, .. } = request;
        let words = (config.cmd.as_ref(), config.args.iter().map(OsString::from).collect());
        let (monitored, ends) =
            monitor::launch(&words, &call.defaults.environment, None, launch, &[])?;
        let mut ends = ends.into_iter();
        let status = polled_socket(ends.next_back().ok_or(io::ErrorKind::InvalidData)?)?;
        let input = if launch.streams[0] == Stream::Null { None } else { ends.next() };
        let terminal = input.as_ref().filter(|_| pty.is_some()).map(OwnedFd::try_clone);
        let terminal = terminal.transpose()?;
        let input = input.map(|end| {
            rustix::io::ioctl_fionbio(&end, true)?;
            Sender::from_owned_fd_unchecked(end)
        });
        let names: &[_] = if pty.is_some() { &["pty"] } else { &["stdout", "stderr"] };
        let outputs = names.iter().zip(ends).map(|(name, end)| Output::new(name, end));
        let ends = Ends { outputs: outputs.collect::<Result<_, _>>()?, status };
        let (input, (listeners, signal)) = (Mutex::new(input.transpose()?), Default::default());
        Ok((Self { tag, config, monitored, terminal, input, listeners, signal }, ends))
    }

    pub(super) fn pid(&self) -> i32 {
        self.monitored.program.pid.as_raw_pid()
    }

    pub(super) fn describe(&self) -> Value {
        json!({ "pid": self.pid(), "tag": self.tag, "config": self.config })
    }

    pub(super) fn listen(&self) -> Events {
        self.listeners.add(json!({ "start": { "pid": self.pid() } }))
    }

    /// Carries its output, and ends it at its deadline. `on_exit` runs before anybody hears of that.
    pub(super) async fn follow(&self, call: &Call, ends: Ends, timing: Timing, on_exit: impl Fn()) {
        let (Ends { outputs, mut status }, is_over) = (ends, CancellationToken::new());
        let (exit, drained) = (Cell::new(Value::Null), CancellationToken::new());
        let pumping = async {
            join_all(outputs.iter().map(|it| it.pump(&self.listeners, &is_over))).await;
            drained.cancel();
        };
        let waiting = async {
            let (code, cut_short) = self.wait(call, &mut status, timing).await;
            on_exit();
            let timed_out = cut_short.as_ref().is_some_and(|it| it.code == Code::DeadlineExceeded);
            let _ = call.note(&CallNote::Exit { code, timed_out }).await;
            exit.set(self.end_event(code, cut_short));
            let _ = tokio::time::timeout(LINGER, drained.cancelled()).await;
            is_over.cancel();
        };
        tokio::join!(pumping, waiting);
        self.listeners.send(exit.take()).await;
        self.listeners.close();
        outputs.into_iter().for_each(|output| drop(spawn_local(output.discard())));
    }

    /// Its status as a shell would give it, and why it was ended, if it was.
    async fn wait(
        &self,
        call: &Call,
        status: &mut UnixStream,
        timing: Timing,
    ) -> (i32, Option<ApiError>) {
        let (killed, mut report) = (BY_SIGNAL + Signal::KILL.as_raw(), [0; 2]);
        let reason = tokio::select! {
            biased;
            read = status.read(&mut report) => {
                return (if matches!(read, Ok(2)) { report[1].into() } else { killed }, None);
            }
            reason = timing.until_deadline() => reason,
            reason = call.until_disk_is_full() => reason,
        };
        self.signal(Signal::KILL);
        (killed, Some(reason))
    }

    fn end_event(&self, code: i32, cut_short: Option<ApiError>) -> Value {
        let signal = self.signal.get().filter(|signal| code == BY_SIGNAL + signal.as_raw());
        let status = match signal {
            Some(Signal::KILL) => "signal: killed".to_owned(),
            Some(_) => "signal: terminated".to_owned(),
            None => format!("exit status {code}"),
        };
        let error = cut_short.map(|it| it.to_string()).or((code != 0).then(|| status.clone()));
        let (code, exited) = if signal.is_some() { (-1, false) } else { (code, true) };
        json!({ "end": { "exitCode": code, "exited": exited, "status": status, "error": error } })
    }

    /// It reaches all that the command has started.
    pub(super) fn signal(&self, signal: Signal) {
        self.signal.set(Some(signal));
        match signal {
            Signal::KILL => processes::kill(|| self.monitored.tops()),
            _ => processes::signal(&processes::trees(self.monitored.tops()), signal),
        }
    }

    /// Returns once the command has room for all of it.
    pub(super) async fn write(&self, input: Input) -> Result<(), ApiError> {
        let bytes = match (input, &self.terminal) {
            (Input::Stdin(bytes), None) | (Input::Pty(bytes), Some(_)) => bytes.0,
            (Input::Stdin(_), Some(_)) => return Err(cant("it is a terminal; send input as pty")),
            (Input::Pty(_), None) => return Err(cant("it has no terminal; send input as stdin")),
        };
        let mut input = self.input.lock().await;
        let closed = || cant("its stdin is closed; start it with stdin enabled to write there");
        input.as_mut().ok_or_else(closed)?.write_all(&bytes).await.map_err(|_| closed())
    }

    pub(super) async fn close_input(&self) -> Result<(), ApiError> {
        if self.terminal.is_some() {
            return Err(cant("it is a terminal; send Ctrl-D to end its input"));
        }
        *self.input.lock().await = None;
        Ok(())
    }

    pub(super) fn resize(&self, to: &Terminal) -> Result<(), ApiError> {
        let terminal = self.terminal.as_ref().ok_or_else(|| cant("it has no terminal"))?;
        let (ws_row, ws_col) = to.size();
        tcsetwinsize(terminal, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 })
            .map_err(|cause| ApiError::of("resize the terminal", &cause.into()))
    }
}

fn cant(why: &str) -> ApiError {
    ApiError::new(Code::FailedPrecondition, format!("the command can't take that: {why}"))
}
