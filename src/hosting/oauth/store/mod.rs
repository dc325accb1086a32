//! What OAuth keeps: registered clients, and the grants that tenants have made to them.

mod clients;
mod grants;
#[cfg(test)]
mod tests;

pub(crate) use clients::OAuthClient;
pub(crate) use grants::{ACCESS_SECONDS, Consent, Proof, TokenExchange};
