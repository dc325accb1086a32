//! The `kubernetes` backend, against a real kube-apiserver and etcd on loopback.
