use std::process::ExitCode;

fn main() -> ExitCode {
    nodegate_probes::child::main();
    nodegate::reaper::become_init_if_pid_1();
    nodegate::cli::main()
}
