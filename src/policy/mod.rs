//! The policy, as plain data.
