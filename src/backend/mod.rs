//! How a tenant's provider is provisioned, started and reached.
