//! Tenants' folders.
