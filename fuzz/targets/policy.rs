//! The policy parser: no panic, and what it accepts can be written out and read again.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &str| playground::fuzzing::policy(input));
