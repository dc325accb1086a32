//! What travels on a link: one request, and then the streams of the program that answers it.

use std::io::{self, Read};

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;

/// The pod's first byte. In TLS 1.3 only this tells the caller that its certificate was taken.
const VERSION: u8 = 1;
/// More than the longest argument that a program can have.
const LARGEST: u32 = 256 << 10;
const CHUNK: usize = 64 << 10;
/// How many frames wait for a slow reader before their writer does.
pub(super) const QUEUED: usize = 4;

/// To the pod: JSON, of an [`OpenRequest`] and of a size; bytes; nothing.
pub(super) const OPEN: u8 = b'O';
pub(super) const RESIZE: u8 = b'W';
pub(super) const STDIN: u8 = b'0';
pub(super) const END_OF_INPUT: u8 = b'D';
/// From the pod: bytes, twice; the status, as one byte.
pub(super) const STDOUT: u8 = b'1';
pub(super) const STDERR: u8 = b'2';
pub(super) const EXIT: u8 = b'X';

/// Its kind, and its contents. The two are sent with a 32-bit length between them.
pub(super) type Frame = (u8, Vec<u8>);

#[derive(Serialize, Deserialize)]
pub(super) struct OpenRequest {
    /// For `playground hosted remote`.
    pub(super) request: String,
    pub(super) terminal: Option<TerminalRequest>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct TerminalRequest {
    /// `$TERM`
    pub(super) kind: Option<String>,
    pub(super) size: Size,
}

/// Rows, and columns.
pub(super) type Size = (u16, u16);

pub(super) async fn greet(link: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
    link.write_u8(VERSION).await?;
    link.flush().await
}

pub(super) async fn await_greeting(link: &mut (impl AsyncRead + Unpin)) -> io::Result<()> {
    match link.read_u8().await? {
        VERSION => Ok(()),
        _ => Err(io::Error::other("it speaks another version; give both sides the same image")),
    }
}

pub(super) async fn send(link: &mut (impl AsyncWrite + Unpin), frame: Frame) -> io::Result<()> {
    let (kind, contents) = frame;
    let length = u32::try_from(contents.len()).map_err(io::Error::other)?;
    link.write_all(&[&[kind][..], &length.to_be_bytes(), &contents].concat()).await?;
    link.flush().await
}

pub(super) async fn receive(link: &mut (impl AsyncRead + Unpin)) -> io::Result<Frame> {
    let (kind, length) = (link.read_u8().await?, link.read_u32().await?);
    if length > LARGEST {
        return Err(io::Error::other("a frame is too long"));
    }
    let mut contents = vec![0; length as usize];
    link.read_exact(&mut contents).await?;
    Ok((kind, contents))
}

/// Blocks while it turns a stream into frames, until either has ended.
pub(super) fn pump(mut stream: impl Read, kind: u8, frames: &mpsc::Sender<Frame>) {
    let mut buffer = vec![0; CHUNK];
    while let Ok(length @ 1..) = stream.read(&mut buffer) {
        if frames.blocking_send((kind, buffer[..length].to_vec())).is_err() {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_frame_of_version_1_is_read_whole_or_refused() {
        let mut sent = Vec::new();
        send(&mut sent, (STDOUT, b"hi".to_vec())).await.unwrap();
        assert_eq!(sent, b"1\0\0\0\x02hi");
        assert_eq!(receive(&mut &sent[..]).await.unwrap(), (STDOUT, b"hi".to_vec()));
        assert!(receive(&mut &sent[..6]).await.is_err());
        let endless = receive(&mut &b"1\xff\xff\xff\xff"[..]).await;
        assert_eq!(endless.unwrap_err().to_string(), "a frame is too long");
    }
}
