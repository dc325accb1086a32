//! What hosting needs of the kernel.
