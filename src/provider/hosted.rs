//! A provider that serves a tenant on a Unix socket.
