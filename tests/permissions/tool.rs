//! A tool, compiled by `tests/permissions.rs` against the real `root`, once for each way to resolve.

use std::io::Read;
use std::path::Path;

use crate::root::{Kind, Lookup, PathError, Root};

fn tool(root: &Root, path: &Path) -> Result<(), PathError> {
    #[cfg(writing)]
    let place = root.resolve_for_writing(path, Lookup::Target, Kind::File)?;
    #[cfg(not(writing))]
    let place = root.resolve(path, Lookup::Target)?;

    let (mut file, metadata) = place.open_file()?;
    _ = file.read(&mut [0]);

    let mut options = cap_std::fs::OpenOptions::new();
    _ = place.remove(Kind::File); // E0599
    _ = place.parent_dir(); // E0599
    _ = place.open_with(options.write(true)); // E0599
    _ = place.open_as_folder(); // E0599
    let _: &crate::root::Writable = &place; // E0308

    // Nor does anything that reading hands out lead to a descriptor.
    #[cfg(not(writing))]
    {
        _ = place.parent().dir(); // E0599
        _ = place.parent().handle(); // E0624
        _ = place.parent().reopen(); // E0624
        _ = place.parent().open_file_with(place.name(), &mut options); // E0624
        _ = std::io::Write::write(&mut file, b""); // E0277
        _ = std::os::fd::AsFd::as_fd(&file); // E0277
        _ = file.set_permissions(metadata.permissions()); // E0599
        _ = file.0; // E0616
    }
    Ok(())
}
