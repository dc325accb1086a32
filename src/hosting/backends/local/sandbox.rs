//! The files of a sandbox on this host.

use crate::hosting::tenants::{HostingError, TenantConfig};

pub(super) fn create(
    tenant: &TenantConfig,
    from: Option<&TenantConfig>,
) -> Result<(), HostingError> {
    let TenantConfig { dir, record, .. } = tenant;
    if let Some(origin) = record.sandbox.as_ref().filter(|it| it.template.as_str() != "base") {
        return Err(HostingError::UnknownTemplate(origin.template.clone()));
    }
    if from.is_some() {
        return Err(tenant.did_not_start(std::io::ErrorKind::Unsupported.into()));
    }
    dir.create_owned_dirs(record.uid)
}
