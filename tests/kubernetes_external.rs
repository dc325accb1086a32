//! The `kubernetes` backend against a real etcd, kube-apiserver and kube-controller-manager on
//! loopback, under the shipped manifests. No real pod runs: see `cluster/node.rs`.
#![allow(clippy::disallowed_methods, clippy::disallowed_types, clippy::unwrap_used)]

mod harness;
mod support;
mod tenant_suite;

mod kubernetes_external {
    pub mod backend;
    pub mod cluster;
    pub mod failures;
    pub mod link;
    pub mod manifests;
    pub mod measure;
    pub mod objects;
}

use kubernetes_external::backend;
