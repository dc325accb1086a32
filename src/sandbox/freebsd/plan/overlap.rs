//! Two views must not lie so that one's sessions can move a folder out of the other's mounts.
//!
//! A process that stayed in that folder would climb, by `..`, to the whole of its filesystem.

use std::path::Path;

use super::names::{Creator, VIEWS};
use crate::sandbox::{Access, Fix, SandboxError};

/// A nullfs mount, as the mount table has it.
pub(crate) struct Alias<'a> {
    pub(crate) at: &'a Path,
    pub(crate) from: &'a Path,
    pub(crate) access: Access,
}

/// Call it once our own mounts are in the table, so that of two that start at once, neither misses
/// the other. No folder can leave a source that `is_a_filesystem`.
pub(crate) fn refuse(
    own: Creator,
    aliases: &[Alias],
    is_a_filesystem: impl Fn(&Path) -> bool,
) -> Result<(), SandboxError> {
    // A pin's source is relative, and that of a view inside a tenant's is no path of the host's.
    let of_the_host = aliases.iter().filter(|it| it.from.is_absolute()).filter_map(|alias| {
        let (creator, inside) = Creator::of(alias.at)?;
        (!inside.starts_with(VIEWS)).then_some((creator, alias))
    });
    let (ours, others): (Vec<_>, Vec<_>) = of_the_host.partition(|(creator, _)| *creator == own);
    let can_empty = |outer: &Alias, inner: &Alias| {
        outer.access == Access::Write
            && inner.from != outer.from
            && inner.from.starts_with(outer.from)
            && !is_a_filesystem(inner.from)
    };
    for (_, our) in ours {
        let clash = others.iter().find(|(_, their)| can_empty(our, their) || can_empty(their, our));
        if let Some((Creator(process), _)) = clash {
            let cause = format!(
                "playground process {process} has a folder above or below it, and FreeBSD can't \
                 hold the inner one while the outer is writable. End that process, or give both \
                 the same folder"
            );
            return Err(SandboxError::new(
                format!("show {}", our.from.display()),
                cause,
                Fix::None,
            ));
        }
    }
    Ok(())
}
