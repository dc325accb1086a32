//! Has the linker put the code that a start runs in one place. See link/record.py.

use std::env::var;

fn main() {
    println!("cargo::rerun-if-changed=link/start.ld");
    let is = |name: &str, value: &str| var(name).is_ok_and(|it| it == value);
    // A linker that the user chose, such as mold, may not read linker scripts.
    let flags = var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    let has_own_linker = var("RUSTC_LINKER").is_ok() || flags.contains("link");
    let is_recorded = is("CARGO_CFG_TARGET_OS", "linux") && is("CARGO_CFG_TARGET_ARCH", "x86_64");
    // The names are those of the release profile. Unoptimised code has so many more that matching
    // them takes the linker minutes.
    if is("OPT_LEVEL", "s") && is_recorded && !has_own_linker {
        let folder = var("CARGO_MANIFEST_DIR").unwrap_or_default();
        println!("cargo::rustc-link-arg-bins=-T{folder}/link/start.ld");
    }
}
