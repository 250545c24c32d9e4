//! The `lamella` program.

fn main() -> std::process::ExitCode {
    lamella::main()
}
