use std::fs;
use std::path::PathBuf;

use cap_std::fs::Dir;
use rustix::fs::{FlockOperation, flock};

use super::Verdict;
use super::reader::{Lines, verify_rotated};
use super::segments::{self, Rotation};
use super::writer::Writer;
use crate::audit::chain::Fault;
use crate::audit::log::Sink;
use crate::audit::{Event, Record};

/// About four records a segment.
const SMALL: Rotation = Rotation { size: 1024, keep: 3 };

struct Fixture {
    folder: tempfile::TempDir,
    rotation: Rotation,
}

impl Fixture {
    fn new(rotation: Rotation) -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { folder, rotation }
    }

    fn dir(&self) -> Dir {
        Dir::open_ambient_dir(self.folder.path(), cap_std::ambient_authority()).unwrap()
    }

    fn writer(&self) -> Writer {
        Writer::open(self.dir(), self.rotation).unwrap()
    }

    fn segment(&self, first: u64) -> PathBuf {
        self.folder.path().join(segments::name(first))
    }

    fn verdict(&self) -> Verdict {
        verify_rotated(&self.dir(), None, self.rotation).unwrap()
    }

    #[track_caller]
    fn intact(&self) -> (u64, u64) {
        match self.verdict() {
            Verdict::Intact { first, head, .. } => (first, head.seq),
            other => panic!("{other:?}"),
        }
    }

    fn last(&self) -> Record {
        let line = Lines::open(&self.dir()).unwrap().last().unwrap().unwrap();
        Record::parse(&line.bytes).unwrap()
    }
}

fn call(writer: &Writer, times: usize, paths: &[&str]) {
    let event = Event::Call { tool: "read_file", paths, dry_run: false, ok: true, micros: 1 };
    (0..times).for_each(|_| writer.append(Default::default(), &event));
}

#[test]
fn writers_at_once_make_one_chain_across_rotations() {
    let log = Fixture::new(Rotation { size: 16 * 1024, keep: 3 });
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| call(&log.writer(), 200, &["a"]));
        }
    });
    let (first, last) = log.intact();
    assert!(first > 1);
    assert_eq!(last, 800);
    assert_eq!(segments::list(&log.dir()).unwrap().len(), 3);
}

#[test]
fn a_segment_that_rotation_did_not_remove_is_missed() {
    let log = Fixture::new(SMALL);
    call(&log.writer(), 30, &[]);
    let (first, _) = log.intact();
    fs::remove_file(log.segment(first)).unwrap();
    assert!(matches!(log.verdict(), Verdict::Broken { fault: Fault::OutOfPlace { .. }, .. }));
}

#[test]
fn a_kill_at_any_byte_leaves_a_log_that_reads_and_goes_on() {
    let log = Fixture::new(Rotation::STANDARD);
    call(&log.writer(), 2, &[]);
    let whole = fs::read(log.segment(1)).unwrap();
    for length in 0..=whole.len() {
        let written = &whole[..length];
        fs::write(log.segment(1), written).unwrap();
        let records = memchr::memchr_iter(b'\n', written).count() as u64;
        assert_eq!(log.intact(), (1, records));
        call(&log.writer(), 1, &[]);
        let notices = u64::from(written.last().is_some_and(|last| *last != b'\n'));
        assert_eq!(log.intact(), (1, records + notices + 1));
    }
}

#[test]
fn a_kill_between_segments_leaves_a_log_that_goes_on() {
    let log = Fixture::new(SMALL);
    let writer = log.writer();
    while fs::metadata(log.segment(1)).map_or(0, |file| file.len()) < SMALL.size {
        call(&writer, 1, &[]);
    }
    let (_, last) = log.intact();
    fs::write(log.segment(last + 1), "").unwrap();
    call(&log.writer(), 1, &[]);
    assert_eq!(log.intact(), (1, last + 1));
}

#[test]
fn every_changed_byte_is_found_in_its_record() {
    let log = Fixture::new(Rotation::STANDARD);
    call(&log.writer(), 2, &["a"]);
    let whole = fs::read(log.segment(1)).unwrap();
    // Without its last newline, a log is one whose writer was killed.
    for offset in 0..whole.len() - 1 {
        let mut changed = whole.clone();
        changed[offset] ^= 0x20;
        fs::write(log.segment(1), changed).unwrap();
        let record = 1 + memchr::memchr_iter(b'\n', &whole[..offset]).count() as u64;
        assert!(matches!(log.verdict(), Verdict::Broken { seq, .. } if seq == record), "{offset}");
    }
}

#[test]
fn the_largest_event_fits_a_line() {
    let log = Fixture::new(Rotation::STANDARD);
    let path = "\u{1}".repeat(5000);
    call(&log.writer(), 1, &[path.as_str(); 100]);
    assert!(log.last().mentions("[68 more]") && log.last().mentions("[3976 more bytes]"));
    call(&log.writer(), 1, &[]);
    assert_eq!(log.intact(), (1, 2));
}

#[test]
fn records_wait_while_the_log_is_unwritable_and_an_overflow_is_recorded() {
    let log = Fixture::new(Rotation::STANDARD);
    let writer = log.writer();
    fs::create_dir(log.segment(1)).unwrap();
    call(&writer, 1029, &[]);
    fs::remove_dir(log.segment(1)).unwrap();
    call(&writer, 1, &[]);
    assert_eq!(log.intact(), (1, 1025));
    assert_eq!(log.last().text("subject"), Some("6 records"));
}

#[test]
fn a_suspended_holder_of_the_lock_stops_nobody() {
    let log = Fixture::new(Rotation::STANDARD);
    let writer = log.writer();
    let holder = fs::File::open(log.folder.path().join("lock")).unwrap();
    flock(&holder, FlockOperation::LockExclusive).unwrap();
    call(&writer, 3, &[]);
    assert_eq!(log.intact(), (1, 0));
    flock(&holder, FlockOperation::Unlock).unwrap();
    call(&writer, 1, &[]);
    assert_eq!(log.intact(), (1, 4));
}
