//! Reads the log while others write it, and checks its chain.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};

use blake3::Hash;
use cap_std::fs::Dir;
use rustix::fs::OFlags;

use super::segments::{self, Rotation};
use crate::audit::chain::{Fault, Head, LONGEST_LINE, SealedRecord};

pub(crate) struct Line {
    segment: u64,
    number: u64,
    /// Without its newline.
    pub(crate) bytes: Vec<u8>,
}

impl Line {
    pub(crate) fn location(&self) -> String {
        format!("{}:{}", segments::name(self.segment), self.number)
    }
}

/// Every whole line of the log, oldest first.
pub(crate) struct Lines {
    /// All opened at the start, so that rotation takes none away.
    segments: VecDeque<(u64, BufReader<File>)>,
    number: u64,
    /// The log ends in part of a record: it is being written, or its writer was killed.
    torn: bool,
}

impl Lines {
    pub(crate) fn open(dir: &Dir) -> io::Result<Self> {
        let mut segments = VecDeque::new();
        for number in segments::list(dir)? {
            match segments::open(dir, &segments::name(number), OFlags::RDONLY) {
                Ok(file) => segments.push_back((number, BufReader::new(file))),
                // It was rotated away since the listing, so the listing lacks a newer one.
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Self::open(dir),
                Err(error) => return Err(error),
            }
        }
        Ok(Self { segments, number: 0, torn: false })
    }

    fn read(&mut self) -> io::Result<Option<Line>> {
        while let Some((segment, reader)) = self.segments.front_mut() {
            let (segment, mut bytes) = (*segment, Vec::new());
            let length = reader.take(LONGEST_LINE as u64).read_until(b'\n', &mut bytes)?;
            if length == 0 {
                self.segments.pop_front();
                self.number = 0;
                continue;
            }
            let is_whole = bytes.pop_if(|last| *last == b'\n').is_some();
            if !is_whole && length < LONGEST_LINE && self.segments.len() == 1 {
                self.torn = true;
                self.segments.clear();
                break;
            }
            self.number += 1;
            let number = self.number;
            return Ok(Some(Line { segment, number, bytes }));
        }
        Ok(None)
    }
}

impl Iterator for Lines {
    type Item = io::Result<Line>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// Records `first` to `head` are as they were written. Older ones were rotated away.
    Intact { first: u64, head: Head, torn: bool, holds_kept: bool },
    /// Record `seq` is the first that can't be trusted.
    Broken { seq: u64, location: String, fault: Fault },
}

/// Checks the whole chain, and looks in it for the hash `kept` from an earlier check.
pub(crate) fn verify(dir: &Dir, kept: Option<Hash>) -> io::Result<Verdict> {
    verify_rotated(dir, kept, Rotation::STANDARD)
}

pub(super) fn verify_rotated(
    dir: &Dir,
    kept: Option<Hash>,
    rotation: Rotation,
) -> io::Result<Verdict> {
    let mut lines = Lines::open(dir)?;
    // Rotation removes nothing from a log that has fewer segments than it keeps.
    let first = match lines.segments.front() {
        Some((oldest, _)) if lines.segments.len() >= rotation.keep => *oldest,
        _ => 1,
    };
    let mut head = (first == 1).then_some(Head::EMPTY);
    let mut holds_kept = false;
    while let Some(line) = lines.read()? {
        let seq = head.map_or(first, |head| head.seq.saturating_add(1));
        match SealedRecord::parse(&line.bytes).and_then(|record| record.check(seq, head)) {
            Ok(next) => {
                holds_kept |= kept == Some(next.hash);
                head = Some(next);
            }
            Err(fault) => {
                let location = line.location();
                return Ok(Verdict::Broken { seq, location, fault });
            }
        }
    }
    Ok(Verdict::Intact { first, head: head.unwrap_or(Head::EMPTY), torn: lines.torn, holds_kept })
}
