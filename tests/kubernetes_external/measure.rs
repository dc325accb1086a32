//! The figures of docs/scaling.md. Run it alone: it reads the API server's own counters.

use std::fmt::Display;
use std::fs;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::cluster::{CLUSTER, text};
use super::objects::CLAIMS;
use crate::harness::{Hosting, NEW};
use crate::support::eventually;

const CREATED: usize = 100;
const FILLER_CLAIMS: usize = 5000;
const FILLER_JOBS: usize = 300;
const FILLER_PODS: usize = 2000;

/// The sum of a metric's series that `wanted` picks.
fn metric(name: &str, wanted: impl Fn(&str) -> bool) -> f64 {
    let all = CLUSTER.admin.get("/metrics").unwrap();
    let is_named = |line: &&str| line.split(['{', ' ']).next() == Some(name);
    let series = text(&all).lines().filter(is_named).filter(|line| wanted(line));
    series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

/// Prints what each of `count` steps cost the control plane.
fn cost_of(what: &str, count: usize, step: impl FnMut(usize)) {
    let sample = || {
        // This collects the garbage first.
        CLUSTER.admin.get("/debug/pprof/heap?gc=1");
        [
            "go_memstats_heap_alloc_bytes",
            "apiserver_storage_size_bytes",
            "process_cpu_seconds_total",
        ]
        .map(|name| metric(name, |_| true))
    };
    let before = sample();
    (0..count).for_each(step);
    let after = sample();
    let [heap, stored, cpu] = [0, 1, 2].map(|it| (after[it] - before[it]) / count as f64);
    let (heap, stored, cpu) = (heap / 1024.0, stored / 1024.0, cpu * 1000.0);
    println!("{what}: {heap:.1} KiB of heap, {stored:.1} KiB in etcd, {cpu:.1} ms of CPU");
}

fn timed(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

fn median(count: usize, sample: impl FnMut(usize) -> Duration) -> Duration {
    let mut samples: Vec<_> = (0..count).map(sample).collect();
    samples.sort();
    samples[count / 2]
}

fn only_child(parent: u32) -> u32 {
    let threads = fs::read_dir(format!("/proc/{parent}/task")).unwrap();
    let lists = threads.filter_map(|it| fs::read_to_string(it.ok()?.path().join("children")).ok());
    lists.collect::<String>().trim().parse().unwrap()
}

fn print_memory(what: &str, pid: impl Display) {
    let totals = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap();
    let own = totals.lines().find_map(|line| line.strip_prefix("Pss_Anon:")).unwrap();
    println!("{what}: {}", own.trim());
}

/// The object as it was first sent, under another name.
fn copy(object: &Value, name: String) -> Value {
    let own = &object["metadata"];
    let metadata =
        json!({ "name": name, "annotations": own["annotations"], "labels": { "filler": name } });
    json!({ "metadata": metadata, "spec": object["spec"] })
}

#[test]
#[ignore = "a measurement"]
fn what_tenants_cost() {
    let hosting = Hosting::new();
    let (token, gateway) = (hosting.create("a", "limits.idle = '1s'"), hosting.serve(&[]));
    let caller = gateway.caller(&token, NEW);
    let call = || drop(caller.call("list_allowed_directories", json!({})).ok());
    let asleep = || eventually("it sleeps", || hosting.has_nothing_awake());

    let is_write = |line: &str| {
        ["POST", "PUT", "PATCH", "DELETE"]
            .iter()
            .any(|verb| line.contains(&format!("verb=\"{verb}")))
            && !line.contains("leases")
    };
    let before = metric("apiserver_request_total", is_write);
    let waking = median(5, |_| (timed(call), asleep()).0);
    let writes = (metric("apiserver_request_total", is_write) - before) / 5.0;
    println!("the first call after sleep: {waking:.0?}; {writes:.0} writes from sleep to sleep");

    hosting.write_policy("a", "");
    call();
    println!("a call on an open link: {:.1?}", median(101, |_| timed(call)));
    print_memory("hosted pod-link", only_child(only_child(gateway.child.id())));
    print_memory("hosted pod", CLUSTER.node.process_of(&hosting.object("pods", "a")).unwrap());
    let unlinked = || eventually("the link closes", || gateway.metric("links") == 0);
    println!("a call after a pause: {:.0?}", median(5, |_| (unlinked(), timed(call)).1));

    let (claim, job) = (hosting.object(CLAIMS, "a"), hosting.object("jobs", "a"));
    let create = |n| timed(|| drop(hosting.create_plain(&format!("t{n}"))));
    println!("user create: {:.0?}", median(CREATED, create));
    let listing = timed(|| drop(hosting.run(&["user", "list"]))) / CREATED as u32;
    println!("user list, for each tenant: {listing:.1?}");

    let filler = CLUSTER.new_namespace();
    let add =
        |kind, object| CLUSTER.admin.send("POST", &super::cluster::path(&filler, kind), &object);
    cost_of("a claim", FILLER_CLAIMS, |n| drop(add(CLAIMS, copy(&claim, format!("c{n}")))));

    // The stand-in node runs no pod that lacks a tenant's labels.
    let mut job = copy(&job, String::new());
    job["spec"]["template"]["metadata"] = json!({});
    job["spec"]["selector"] = Value::Null;
    let pods = |selector: &str| {
        let url = format!("pods?resourceVersion=0&{selector}");
        CLUSTER.admin.list(&super::cluster::path(&filler, &url)).len()
    };
    let last = format!("labelSelector=job-name=j{}", FILLER_JOBS - 1);
    let start = Instant::now();
    cost_of("a job with its pod and Secret", FILLER_JOBS, |n| {
        add("jobs", copy(&job, format!("j{n}")));
        let keys = hosting.object("secrets", "a")["data"].take();
        add("secrets", json!({ "metadata": { "name": format!("s{n}") }, "data": keys }));
        if n == FILLER_JOBS - 1 {
            eventually("every job has its pod", || pods(&last) == 1);
            let rate = FILLER_JOBS as f64 / start.elapsed().as_secs_f64();
            println!("the job controller starts {rate:.1} pods a second");
        }
    });

    let look_up = |among| {
        let time = median(51, |_| timed(|| assert_eq!(pods(&last), 1)));
        println!("finding a job's pod among {among}: {time:.1?}");
    };
    look_up(FILLER_JOBS);
    let pod = &job["spec"]["template"];
    (0..FILLER_PODS).for_each(|n| drop(add("pods", copy(pod, format!("p{n}")))));
    look_up(FILLER_JOBS + FILLER_PODS);
}
