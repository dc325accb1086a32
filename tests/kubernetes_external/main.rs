//! The `kubernetes` backend against a real etcd, kube-apiserver and kube-controller-manager on
//! loopback, under the shipped manifests. No real pod runs: see `cluster/node.rs`.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, clippy::unwrap_used)]

#[path = "../gateway/harness/mod.rs"]
mod harness;
#[path = "../tenants/suite/mod.rs"]
mod suite;
#[path = "../support/mod.rs"]
mod support;

mod backend;
mod cluster;
mod failures;
mod link;
mod manifests;
mod measure;
mod objects;
