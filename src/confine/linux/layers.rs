//! Each outer layer, shown to hold alone.

thread_local! {
    /// Thread-local, so that only the launcher forked from this thread inherits it.
    pub(super) static KERNEL_POLICY_IS_OFF: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}
