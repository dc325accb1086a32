//! The HTTP front of hosting: authentication, admission and routing.
