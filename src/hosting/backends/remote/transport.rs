//! One request to a remote host. Its reply is untrusted: bounded, and stripped of control codes.

use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Stdio};
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::deadline::Deadline;
use super::wire::{RemoteOperation, RemoteRequest, read_reply};
use crate::child::one_line;
use crate::hosting::ambient::Program;
use crate::hosting::tenants::{HostingError, TenantDir};

/// How long the remote host may take to reply. Removing a big tenant is its longest step.
const REPLY_TIMEOUT: Duration = Duration::from_secs(100);
/// How long it may take to accept what we send, of which a pile is the largest.
const SEND_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// How long a program that has closed its output has to say why.
const STDERR_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_QUOTED: u64 = 4096;

/// The way to reach one remote host.
pub(crate) trait Transport {
    /// A program whose stdio leads to `playground hosted remote REQUEST` there. `request` holds
    /// only letters, digits, `-` and `_`, and starts with a letter.
    fn program(&self, request: &str, terminal: bool) -> Program;

    /// Keeps our tenants apart from those of others who use the same machine.
    fn controller_id(&self) -> &str;

    /// Keeps the tenant apart from earlier ones of its name, unless the transport itself does.
    fn id_of(&self, dir: &TenantDir) -> Result<Option<String>, HostingError>;

    /// For messages.
    fn label(&self) -> String;
}

/// The argument of `playground hosted remote` that asks for `order` on this tenant.
pub(super) fn request_word(
    transport: &dyn Transport,
    dir: &TenantDir,
    operation: RemoteOperation,
) -> Result<String, HostingError> {
    Ok(RemoteRequest::word(transport.controller_id(), &dir.name, transport.id_of(dir)?, &operation))
}

pub(super) struct RemoteCall {
    label: String,
    stream: BufReader<Deadline>,
    /// The transport's program and its stderr, for as long as they are this call's to end.
    program: Option<(Child, UnixStream)>,
}

impl RemoteCall {
    pub(super) fn start(
        transport: &dyn Transport,
        dir: &TenantDir,
        operation: RemoteOperation,
    ) -> Result<Self, HostingError> {
        let request = request_word(transport, dir, operation)?;
        let start = || {
            let ((stream, stdio), (stderr, its_stderr)) =
                (UnixStream::pair()?, UnixStream::pair()?);
            let stream_of = |socket| Stdio::from(OwnedFd::from(socket));
            let program = transport.program(&request, false);
            let child = program.spawn(
                stream_of(stdio.try_clone()?),
                stream_of(stdio),
                stream_of(its_stderr),
            )?;
            let stream = BufReader::new(Deadline::new(stream, REPLY_TIMEOUT));
            io::Result::Ok(Self {
                label: transport.label(),
                stream,
                program: Some((child, stderr)),
            })
        };
        start().map_err(|cause| HostingError::Unreachable {
            place: transport.label(),
            cause: cause.to_string(),
        })
    }

    pub(super) fn send(&mut self, mut bytes: impl Read) -> Result<(), HostingError> {
        self.stream.get_mut().restart(SEND_TIMEOUT);
        let sent = io::copy(&mut bytes, self.stream.get_mut());
        sent.map(drop).map_err(|cause| self.broken(&cause))
    }

    pub(super) fn reply<T: DeserializeOwned>(&mut self) -> Result<T, HostingError> {
        let reply =
            read_reply(self.input_within(REPLY_TIMEOUT)).map_err(|cause| self.broken(&cause))?;
        reply.map_err(|cause| HostingError::Remote {
            place: self.label.clone(),
            cause: one_line(&cause),
        })
    }

    pub(super) fn input_within(&mut self, time: Duration) -> impl BufRead {
        self.stream.get_mut().restart(time);
        &mut self.stream
    }

    /// The program goes on until either end closes the link.
    pub(super) fn into_link(mut self) -> Result<UnixStream, HostingError> {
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

    /// The program's own message, such as ssh's "Connection refused", says more than ours.
    pub(super) fn broken(&self, cause: &io::Error) -> HostingError {
        let mut stderr_text = Vec::new();
        if let Some((_, stderr)) = &self.program
            && let Ok(stderr) = stderr.try_clone()
        {
            let _ = Deadline::new(stderr, STDERR_TIMEOUT)
                .take(MAX_QUOTED)
                .read_to_end(&mut stderr_text);
        }
        let stderr_text = one_line(&String::from_utf8_lossy(&stderr_text));
        let cause = if stderr_text.is_empty() { cause.to_string() } else { stderr_text };
        HostingError::Unreachable { place: self.label.clone(), cause }
    }
}

impl Drop for RemoteCall {
    fn drop(&mut self) {
        if let Some((child, _)) = &mut self.program {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
