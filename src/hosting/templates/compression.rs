//! Reads a stream that may be compressed. Its first bytes say how: media types are often wrong.

use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::MultiGzDecoder;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

const BUFFER: usize = 128 << 10;

#[derive(Clone, Copy)]
pub(super) enum Compression {
    Gzip,
    Zstd,
}

impl Compression {
    pub(super) fn of(start: &[u8]) -> Option<Self> {
        match start {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => Some(Self::Zstd),
            _ => None,
        }
    }
}

pub(super) fn first_bytes(stream: impl Read) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    stream.take(4).read_to_end(&mut start).map(|_| start)
}

pub(super) fn decompress<'a>(mut stream: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let start = first_bytes(&mut stream)?;
    let compression = Compression::of(&start);
    let source = BufReader::with_capacity(BUFFER, io::Cursor::new(start).chain(stream));
    Ok(match compression {
        Some(Compression::Gzip) => Box::new(MultiGzDecoder::new(source)),
        Some(Compression::Zstd) => {
            Box::new(ZstdFrames { source, frame: FrameDecoder::new(), is_in_frame: false })
        }
        None => Box::new(source),
    })
}

/// The crate's own reader ends with the first frame, and a `zstd:chunked` layer has one a file.
struct ZstdFrames<R> {
    source: R,
    frame: FrameDecoder,
    is_in_frame: bool,
}

impl<R: BufRead> Read for ZstdFrames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self { source, frame, is_in_frame } = self;
        loop {
            if !*is_in_frame {
                if source.fill_buf()?.is_empty() {
                    return Ok(0);
                }
                match frame.reset(&mut *source) {
                    Err(FrameDecoderError::ReadFrameHeaderError(
                        ReadFrameHeaderError::SkipFrame { length, .. },
                    )) => skip(source, length.into())?,
                    began => *is_in_frame = began.map(|()| true).map_err(io::Error::other)?,
                }
            } else if frame.can_collect() > 0 {
                return frame.read(buffer);
            } else if frame.is_finished() {
                *is_in_frame = false;
            } else {
                let one = BlockDecodingStrategy::UptoBlocks(1);
                frame.decode_blocks(&mut *source, one).map_err(io::Error::other)?;
            }
        }
    }
}

/// A stream that is cut here would otherwise pass for a whole one.
fn skip(source: &mut impl Read, length: u64) -> io::Result<()> {
    if io::copy(&mut source.take(length), &mut io::sink())? < length {
        return Err(io::Error::other("the zstd stream ends in the middle of a frame"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use ruzstd::encoding::{CompressionLevel, compress_to_vec};

    use super::*;

    #[test]
    fn a_stream_that_is_cut_inside_any_frame_is_an_error() {
        let text = &b"some text"[..];
        let mut gzip = Vec::new();
        flate2::read::GzEncoder::new(text, Default::default()).read_to_end(&mut gzip).unwrap();
        let zstd = compress_to_vec(text, CompressionLevel::Fastest);
        let skippable = b"\x50\x2a\x4d\x18\x03\0\0\0abc".to_vec();
        let read = |stream: &[u8]| io::read_to_string(decompress(stream)?);
        for (first, last, texts) in [(&gzip, &gzip, 2), (&zstd, &zstd, 2), (&zstd, &skippable, 1)] {
            let whole = [&first[..], last].concat();
            assert_eq!(read(&whole).unwrap().as_bytes(), text.repeat(texts));
            for end in first.len() + 1..whole.len() {
                assert!(read(&whole[..end]).is_err(), "{:x?}", &whole[..end]);
            }
        }
    }
}
