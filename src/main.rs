//! The `playground` binary.

fn main() -> std::process::ExitCode {
    playground::main()
}
