//! Checkpoints of the roots, and the way back to them.
