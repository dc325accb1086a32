//! Shell sessions and their jobs.
