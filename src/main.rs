use std::process::ExitCode;

fn main() -> ExitCode {
    nodegate::cli::main()
}
