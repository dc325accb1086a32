//! Holds limits without a cgroup, by sampling the sessions' processes several times a second.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use rustix::param::{clock_ticks_per_second, page_size};
use rustix::process::{Pid, Signal, kill_process};

use crate::sandbox::LimitHits;
use crate::sandbox::posix::processes::{self, ProcessStat};

const INTERVAL: Duration = Duration::from_millis(200);
/// Near the memory limit, samples come this often at most.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(20);
/// Bytes a second: more than one thread can fault in without huge pages.
const FASTEST_GROWTH: f64 = (4_u64 << 30) as f64;
const LONGEST_STOP: Duration = Duration::from_secs(2);

pub(super) struct Supervision {
    pub(super) memory: Option<u64>,
    pub(super) processes: Option<u64>,
    cpus: Option<f64>,
    pub(super) hits: LimitHits,
    last_sample: Instant,
    next_sample: Instant,
    cpu_ticks: u64,
    /// Seconds of processor time used beyond the allowance.
    cpu_excess: f64,
    stopped: Vec<ProcessStat>,
}

impl Supervision {
    pub(super) fn new(memory: Option<u64>, processes: Option<u64>, cpus: Option<f64>) -> Self {
        let now = Instant::now();
        Self {
            memory,
            processes,
            cpus,
            hits: LimitHits::default(),
            last_sample: now,
            next_sample: now,
            cpu_ticks: 0,
            cpu_excess: 0.0,
            stopped: Vec::new(),
        }
    }

    pub(super) fn sample(&mut self, sessions: &[Pid], is_live: bool) -> Option<Duration> {
        let has_limits = self.memory.is_some() || self.processes.is_some() || self.cpus.is_some();
        // A shell that was stopped as its command ended still has to be continued.
        if !has_limits || (!is_live && self.stopped.is_empty()) {
            return None;
        }
        let started = Instant::now();
        if started >= self.next_sample {
            processes::signal(&std::mem::take(&mut self.stopped), Signal::CONT);
            let all =
                processes::trees(sessions.iter().flat_map(|it| processes::children(*it)).collect());
            let time_to_fill = self.hold_memory(&all);
            let threads: u64 = all.iter().map(|it| it.threads).sum();
            // The rlimit does the refusing; this only notices.
            let is_full =
                self.processes.is_some_and(|limit| threads + sessions.len() as u64 >= limit);
            self.hits.processes += u64::from(is_full);
            // However many processes there are, extra samples take a tenth of a core at most.
            let interval =
                time_to_fill.max(started.elapsed() * 10).clamp(SHORTEST_INTERVAL, INTERVAL);
            let pause = self.hold_cpu(all).unwrap_or(interval);
            self.next_sample = Instant::now() + pause;
        }
        Some(self.next_sample.saturating_duration_since(Instant::now()))
    }

    /// Ends the largest processes until the rest fit, as the kernel would. Says how soon they
    /// could pass the limit.
    fn hold_memory(&mut self, all: &[ProcessStat]) -> Duration {
        let Some(limit) = self.memory else { return INTERVAL };
        let time_to_fill = |used| Duration::from_secs_f64((limit - used) as f64 / FASTEST_GROWTH);
        let resident = |stat: &ProcessStat| stat.resident_pages * page_size() as u64;
        let at_most: u64 = all.iter().map(resident).sum();
        if at_most <= limit {
            return time_to_fill(at_most);
        }
        // Resident sizes count shared pages many times. The exact size is slower to get.
        let size =
            |stat: &ProcessStat| (own_share(stat.pid).unwrap_or_else(|| resident(stat)), stat.pid);
        let mut sizes: Vec<_> = all.iter().map(size).collect();
        sizes.sort_unstable_by_key(|(size, _)| *size);
        let mut total: u64 = sizes.iter().map(|(size, _)| size).sum();
        while total > limit
            && let Some((size, pid)) = sizes.pop()
        {
            let _ = kill_process(pid, Signal::KILL);
            self.hits.memory += 1;
            total -= size;
        }
        time_to_fill(total)
    }

    /// Stops everything if there is an excess, and says for how long, to make up for it.
    fn hold_cpu(&mut self, all: Vec<ProcessStat>) -> Option<Duration> {
        let cpus = self.cpus?;
        let ticks: u64 = all.iter().map(|it| it.cpu_ticks).sum();
        let used = ticks.saturating_sub(self.cpu_ticks) as f64 / clock_ticks_per_second() as f64;
        self.cpu_excess =
            (self.cpu_excess + used - cpus * self.last_sample.elapsed().as_secs_f64()).max(0.0);
        (self.cpu_ticks, self.last_sample) = (ticks, Instant::now());
        if self.cpu_excess < 0.02 {
            return None;
        }
        processes::signal(&all, Signal::STOP);
        self.stopped = all;
        let stop = Duration::try_from_secs_f64(self.cpu_excess / cpus);
        Some(stop.map_or(LONGEST_STOP, |it| it.min(LONGEST_STOP)))
    }
}

/// A process's share of the memory that the kernel can't just drop, in bytes.
#[expect(clippy::disallowed_methods, reason = "it reads /proc")]
pub(in crate::sandbox::linux) fn own_share(pid: Pid) -> Option<u64> {
    let sum = |file: &str, keys: [&str; 2]| -> Option<u64> {
        let text = fs::read_to_string(format!("/proc/{pid}/{file}")).ok()?;
        let kibibytes = |key: &str| -> Option<u64> {
            let value = text.lines().find_map(|it| it.strip_prefix(key))?;
            value.split_whitespace().next()?.parse().ok()
        };
        Some(keys.into_iter().map(kibibytes).sum::<Option<u64>>()? * 1024)
    };
    // A job's monitor isn't dumpable, so only its status is readable. That counts shared pages whole.
    sum("smaps_rollup", ["Pss_Anon:", "Pss_Shmem:"])
        .or_else(|| sum("status", ["RssAnon:", "RssShmem:"]))
}

#[expect(clippy::disallowed_methods, reason = "it reads /proc")]
pub(super) fn threads_of(uid: u32) -> u64 {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let threads = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        (entry.metadata().ok()?.uid() == uid).then(|| processes::stat(pid))?.map(|it| it.threads)
    };
    entries.filter_map(threads).sum()
}
