//! What a family of processes holds, from /proc.

use std::collections::HashMap;
use std::fs;
use std::iter::successors;

/// Processes with all their descendants. Looking into a confined one takes root.
pub struct Family(Vec<u32>);

const NEEDS_ROOT: &str = "looking into a confined process takes root";

impl Family {
    pub fn of(ancestors: &[u32]) -> Self {
        let pids = fs::read_dir("/proc")
            .unwrap()
            .filter_map(|it| it.ok()?.file_name().to_str()?.parse().ok());
        let parents: HashMap<u32, u32> =
            pids.filter_map(|pid| Some((pid, field(pid, "status", "PPid:")? as u32))).collect();
        let is_ours = |pid: &u32| {
            successors(Some(pid), |it| parents.get(it)).any(|it| ancestors.contains(it))
        };
        Self(parents.keys().copied().filter(is_ours).collect())
    }

    pub fn processes(&self) -> f64 {
        self.0.len() as f64
    }

    /// Proportional set size, in bytes.
    pub fn pss(&self) -> f64 {
        self.bytes("smaps_rollup", "Pss:")
    }

    /// The part of [`Self::pss`] that no other instance shares.
    pub fn anonymous(&self) -> f64 {
        self.bytes("smaps_rollup", "Pss_Anon:")
    }

    /// The sum of each process's highest resident size, in bytes.
    pub fn peak(&self) -> f64 {
        self.bytes("status", "VmHWM:")
    }

    pub fn descriptors(&self) -> f64 {
        let count = |pid| fs::read_dir(format!("/proc/{pid}/fd")).expect(NEEDS_ROOT).count();
        self.0.iter().map(count).sum::<usize>() as f64
    }

    /// In all their mount namespaces, the host's included.
    pub fn mounts(&self) -> f64 {
        let table = |pid| {
            let namespace = fs::read_link(format!("/proc/{pid}/ns/mnt")).expect(NEEDS_ROOT);
            (
                namespace,
                fs::read_to_string(format!("/proc/{pid}/mountinfo")).unwrap().lines().count(),
            )
        };
        self.0.iter().map(table).collect::<HashMap<_, _>>().values().sum::<usize>() as f64
    }

    fn bytes(&self, file: &str, name: &str) -> f64 {
        self.0.iter().map(|pid| field(*pid, file, name).expect(NEEDS_ROOT)).sum::<u64>() as f64
            * 1024.0
    }
}

fn field(pid: u32, file: &str, name: &str) -> Option<u64> {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).ok()?;
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}
