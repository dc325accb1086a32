//! `playground mcp --backend`.

use std::process::ExitCode;

use super::operator::Operator;
use super::placement::PlacementFlags;
use crate::cli::Common;
use crate::hosting::stdio;
use crate::hosting::tenants::TenantName;

#[derive(clap::Args)]
pub(in crate::cli) struct TenantFlags {
    /// With --backend: the tenant to serve, which is made on first use
    #[arg(
        long,
        value_name = "NAME",
        default_value = "default",
        requires = "backend",
        help_heading = "Backend"
    )]
    tenant: TenantName,

    #[command(flatten)]
    placement: PlacementFlags,
}

impl TenantFlags {
    pub(in crate::cli) fn has_backend(&self) -> bool {
        self.placement.backend.is_some()
    }

    pub(in crate::cli) fn serve(self, common: &Common) -> anyhow::Result<ExitCode> {
        let tenants = Operator::open(common)?.tenants;
        let placement = self.placement.resolve(&tenants.hosting, &self.tenant)?;
        stdio::serve(tenants, &self.tenant, placement, common.tenant_policy()?.as_deref())?;
        Ok(ExitCode::SUCCESS)
    }
}
