//! `cargo xtask`: the project's own commands.

mod cargo;
mod demo;
mod package;
mod test;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Show a pod waiting for a new node's cloud controller, network and storage
    Demo(demo::Args),
    /// Build a .deb, an .rpm, a tarball and an OCI image
    Package(package::Args),
    /// Run all tests, against a real API server
    Test(test::Args),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Demo(args) => demo::run(args).await,
        Task::Package(args) => package::run(args),
        Task::Test(args) => test::run(args).await,
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
