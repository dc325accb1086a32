//! Which of the host's paths are fit to be mounted in a view.

use std::io;
use std::path::Path;

use super::layout::{Layout, Source};
use crate::confine::{Access, ConfineError, Fix, Step};

/// No call can be filtered, so a session can set the setuid bit, and a view's own `nosuid` holds
/// only inside. What is shown at another path than its own lies in the state, which is private.
pub(crate) fn refuse_setuid(
    layout: &Layout,
    is_nosuid: impl Fn(&Path) -> io::Result<bool>,
) -> Result<(), ConfineError> {
    for (at, source) in &layout.0 {
        let path = at.display();
        let step = format!("let the shell write to {path}");
        if *source == Source::Host(at.clone(), Access::Write) && !is_nosuid(at).step(&step)? {
            let cause = format!(
                "a setuid program that it left there would work outside. Set setuid=off on the \
                 ZFS dataset, or run `mount -t nullfs -o nosuid {path} {path}`"
            );
            return Err(ConfineError::new(step, cause, Fix::None));
        }
    }
    Ok(())
}
