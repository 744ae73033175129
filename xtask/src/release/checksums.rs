//! `SHA256SUMS` and its signature.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use nodegate_package::{command, sha256};
use nodegate_rig::program;

use super::file_name;

pub const FILE: &str = "SHA256SUMS";
pub const SIGNATURE: &str = "SHA256SUMS.sigstore.json";

/// Removes an earlier release's, so that neither outlives the files that it vouches for.
pub fn remove(folder: &Path) -> Result<()> {
    for file in [SIGNATURE, FILE].map(|name| folder.join(name)) {
        match fs::remove_file(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            outcome => outcome.with_context(|| format!("can't remove {}", file.display()))?,
        }
    }
    Ok(())
}

pub fn write(files: &[PathBuf], folder: &Path) -> Result<PathBuf> {
    let mut files = files.to_vec();
    files.sort();
    let lines = files.iter().map(|file| Ok(format!("{}  {}\n", sha256(&fs::read(file)?), file_name(file))));
    fs::write(folder.join(FILE), lines.collect::<Result<String>>()?)?;
    Ok(folder.join(FILE))
}

pub fn check_key(key: &str) -> Result<()> {
    cosign(&["public-key", "--key", key]).with_context(|| format!("can't use the key {key}: check COSIGN_PASSWORD"))
}

/// Signs with the key alone. By default cosign would publish the signature in a transparency log.
pub fn sign(key: &str, folder: &Path) -> Result<PathBuf> {
    let [file, signature] = [FILE, SIGNATURE].map(|name| folder.join(name).display().to_string());
    let offline = ["--use-signing-config=false", "--tlog-upload=false"];
    cosign(&[&["sign-blob", "--key", key, "--bundle", &signature], &offline[..], &[&file]].concat())?;
    // cosign makes it private, but it is served beside the checksums.
    fs::set_permissions(&signature, fs::metadata(&file)?.permissions())?;
    Ok(signature.into())
}

/// Runs cosign, which may ask for a password.
fn cosign(args: &[&str]) -> Result<()> {
    let status = command(program("cosign")?).args(args).stdin(Stdio::inherit()).stdout(Stdio::null()).status()?;
    ensure!(status.success(), "cosign failed ({status})");
    Ok(())
}
