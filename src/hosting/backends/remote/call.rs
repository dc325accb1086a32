//! One request to a far side, from the near one. All that comes back is bounded, and is text.

use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Stdio};
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::Route;
use super::deadline::Deadline;
use super::wire::{Order, Request, read_reply};
use crate::hosting::backends::BackendError;
use crate::hosting::tenants::{Folder, one_line};

/// How long the far side may take to reply. Removing a big tenant is its longest step.
const PATIENCE: Duration = Duration::from_secs(100);
/// How long it may take to accept what we send, of which a pile is the largest.
const SENDING: Duration = Duration::from_secs(30 * 60);
/// How long a program that has closed its output has to say why.
const LAST_WORDS: Duration = Duration::from_secs(2);
const MOST_QUOTED: u64 = 4096;

pub(super) struct Call {
    label: String,
    stream: BufReader<Deadline>,
    /// The route's program and its stderr, for as long as they are this call's to end.
    program: Option<(Child, UnixStream)>,
}

impl Call {
    pub(super) fn start(
        route: &dyn Route,
        folder: &Folder,
        order: Order,
    ) -> Result<Self, BackendError> {
        let request = Request::word(route, folder, order)?;
        let start = || {
            let ((stream, stdio), (stderr, its_stderr)) =
                (UnixStream::pair()?, UnixStream::pair()?);
            let stream_of = |socket| Stdio::from(OwnedFd::from(socket));
            let program = route.program(&request, false);
            let child = program.spawn(
                stream_of(stdio.try_clone()?),
                stream_of(stdio),
                stream_of(its_stderr),
            )?;
            let stream = BufReader::new(Deadline::new(stream, PATIENCE));
            io::Result::Ok(Self { label: route.label(), stream, program: Some((child, stderr)) })
        };
        start().map_err(|cause| BackendError::Unreachable {
            place: route.label(),
            cause: cause.to_string(),
        })
    }

    pub(super) fn send(&mut self, mut bytes: impl Read) -> Result<(), BackendError> {
        self.stream.get_mut().restart(SENDING);
        let sent = io::copy(&mut bytes, self.stream.get_mut());
        sent.map(drop).map_err(|cause| self.broken(&cause))
    }

    pub(super) fn reply<T: DeserializeOwned>(&mut self) -> Result<T, BackendError> {
        let reply = read_reply(self.input_within(PATIENCE)).map_err(|cause| self.broken(&cause))?;
        reply.map_err(|cause| BackendError::Far {
            place: self.label.clone(),
            cause: one_line(&cause),
        })
    }

    pub(super) fn input_within(&mut self, time: Duration) -> impl BufRead {
        self.stream.get_mut().restart(time);
        &mut self.stream
    }

    /// The program goes on until either end closes the link.
    pub(super) fn into_link(mut self) -> Result<UnixStream, BackendError> {
        let mut keep = || {
            let link = self.stream.get_ref().socket.try_clone()?;
            link.set_read_timeout(None)?;
            link.set_write_timeout(None)?;
            if let Some((mut child, mut stderr)) = self.program.take() {
                std::thread::Builder::new()
                    .spawn(move || (io::copy(&mut stderr, &mut io::sink()), child.wait()))?;
            }
            Ok(link)
        };
        keep().map_err(|cause| self.broken(&cause))
    }

    /// The program's own account, such as ssh's "Connection refused", says more than ours.
    pub(super) fn broken(&self, cause: &io::Error) -> BackendError {
        let mut said = Vec::new();
        if let Some((_, stderr)) = &self.program
            && let Ok(stderr) = stderr.try_clone()
        {
            let _ = Deadline::new(stderr, LAST_WORDS).take(MOST_QUOTED).read_to_end(&mut said);
        }
        let said = one_line(&String::from_utf8_lossy(&said));
        let cause = if said.is_empty() { cause.to_string() } else { said };
        BackendError::Unreachable { place: self.label.clone(), cause }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if let Some((child, _)) = &mut self.program {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
