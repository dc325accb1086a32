//! The demo's fixture and its tour.
