//! What the gateway takes from the host.
