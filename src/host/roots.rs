//! Chooses the root directories and opens each once.
