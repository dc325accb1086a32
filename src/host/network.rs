//! What the egress proxy takes from the host.
