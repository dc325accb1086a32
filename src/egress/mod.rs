//! The proxy that is a session's only way to the network.
