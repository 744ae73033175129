//! `cargo xtask test`.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use nodegate_rig::{ControlPlane, Process, SHARED_VARIABLE, Signal};

use crate::cargo::cargo;

#[derive(clap::Args)]
pub struct Args {
    /// Passed on to `cargo nextest run` or, without nextest, to `cargo test`: a filter, say
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<String>,
}

pub async fn run(Args { args }: Args) -> Result<()> {
    let nextest = cargo().args(["nextest", "--version"]).output().is_ok_and(|output| output.status.success());
    // Always the whole workspace: a package alone gets other features, and so a second build of the dependencies.
    let tests = |subcommand: &[&str], more: &[&str]| {
        let mut command = cargo();
        command.args(subcommand).args(["--workspace", "--locked"]).args(more);
        command
    };
    let runner: &[&str] = if nextest { &["nextest", "run"] } else { &["test"] };

    // Now, so that no test's time goes on a download.
    for name in ["kube-scheduler", "kube-controller-manager", "kubectl"] {
        nodegate_rig::program(name)?;
    }
    eprintln!("Starting etcd and kube-apiserver for the tests to share");
    let plane = ControlPlane::start_for_sharing().await?;
    let skips = plane.folder().join("skips");

    let user_chose = args.iter().any(|arg| arg.ends_with("fail-fast") || arg.starts_with("--max-fail"));
    let mut runs = vec![tests(runner, if user_chose { &[] } else { &["--no-fail-fast"] })];
    runs[0].args(&args);
    if nextest && args.is_empty() {
        runs.push(tests(&["test"], &["--doc"]));
    }
    let mut passed = true;
    for mut command in runs {
        command.env(SHARED_VARIABLE, plane.folder()).env(nodegate_skip::LOG_VARIABLE, &skips);
        passed = passed && succeeds(command)?;
    }

    if let Ok(skipped) = fs::read_to_string(&skips) {
        eprint!("\nThese tests are counted as passed, but did not run:\n{skipped}");
    }
    ensure!(passed, "tests failed");
    Ok(())
}

fn succeeds(command: Command) -> Result<bool> {
    Ok(Process::spawn_with_last_signal(command, Signal::TERM)?.wait().success())
}
