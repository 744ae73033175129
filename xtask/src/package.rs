//! `cargo xtask package`.

use std::fs;
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use nodegate_package::Release;
use serde_json::Value;

use crate::cargo::{cargo, workspace_root};

#[derive(clap::Args)]
pub struct Args {
    /// What to build [default: all]
    formats: Vec<Format>,
    /// Package this binary, and build none
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Where the packages go [default: target/dist]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// Needs dpkg-deb
    Deb,
    /// Needs rpmbuild
    Rpm,
    Tarball,
    /// An OCI archive
    Image,
}

pub fn run(args: Args) -> Result<()> {
    let release = Release::new(&args.binary.map_or_else(build, Ok)?)?;
    let folder = args.out.unwrap_or_else(|| workspace_root().join("target/dist"));
    fs::create_dir_all(&folder).with_context(|| format!("can't create {}", folder.display()))?;
    eprintln!("nodegate {} needs glibc {} or newer", release.version, release.oldest_glibc()?);
    for format in if args.formats.is_empty() { Format::value_variants() } else { &args.formats } {
        let file = match format {
            Format::Deb => release.deb(&folder),
            Format::Rpm => release.rpm(&folder),
            Format::Tarball => release.tarball(&folder),
            Format::Image => release.image(&folder),
        };
        println!("{}", file?.display());
    }
    Ok(())
}

/// Builds the release binary, and asks cargo where it is.
fn build() -> Result<PathBuf> {
    let flags = ["build", "--release", "--locked", "--bin", "nodegate", "--message-format=json-render-diagnostics"];
    let built = cargo().args(flags).stderr(Stdio::inherit()).output().context("can't run cargo")?;
    ensure!(built.status.success(), "nodegate can't be built");
    let messages = serde_json::Deserializer::from_slice(&built.stdout).into_iter::<Value>();
    let mut executables =
        messages.map_while(Result::ok).filter_map(|message| message["executable"].as_str().map(Into::into));
    executables.next().context("cargo named no binary")
}
