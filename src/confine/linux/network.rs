//! A session's way to the egress proxy.
