//! Cgroups for a node, which are the one thing of it that doesn't end with its namespaces.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};

const ROOT: &str = "/sys/fs/cgroup";

/// `read` returns when the pipe closes. A cgroup can't be removed until its last process has died.
const JANITOR: &str = r#"trap '' INT TERM HUP; read -r _
for cgroup; do
  for _ in $(seq 600); do
    [ -d "$cgroup" ] || break
    find "$cgroup" -depth -type d -delete || sleep 0.1
  done
done"#;

/// A new cgroup in each hierarchy, removed with all beneath it even if no destructor runs.
pub(super) struct Cgroups {
    folders: Vec<PathBuf>,
    janitor: Child,
}

impl Cgroups {
    pub(super) fn create(name: &str) -> Result<Self> {
        let folders: Vec<_> = parents()?.iter().map(|parent| parent.join(name)).collect();
        let janitor = Command::new("/bin/sh")
            .args(["-c", JANITOR, "janitor"])
            .args(&folders)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        for folder in &folders {
            fs::create_dir(folder).with_context(|| format!("can't create the cgroup {}", folder.display()))?;
            // A new version 1 cpuset has no CPUs and no memory, and so takes no process.
            for file in ["cpuset.cpus", "cpuset.mems"] {
                if let Ok(inherited) = fs::read(folder.with_file_name(file)) {
                    fs::write(folder.join(file), inherited)?;
                }
            }
        }
        Ok(Self { folders, janitor })
    }

    pub(super) fn folders(&self) -> &[PathBuf] {
        &self.folders
    }

    /// A command that joins the cgroups, then becomes the program that its further arguments name.
    pub(super) fn joined(&self) -> Command {
        let script = r#"set -e; while [ "$1" != -- ]; do echo $$ >"$1/cgroup.procs"; shift; done; shift; exec "$@""#;
        let mut command = Command::new("/bin/sh");
        command.args(["-c", script, "join"]).args(&self.folders).arg("--");
        command
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        // Closes the pipe first.
        let _ = self.janitor.wait();
    }
}

/// This process's own cgroups, so that their limits hold. In version 2 those can have no working children.
fn parents() -> Result<Vec<PathBuf>> {
    let root = Path::new(ROOT);
    if root.join("cgroup.controllers").exists() {
        return Ok(vec![root.into()]);
    }
    let own = fs::read_to_string("/proc/self/cgroup")?;
    let hierarchies = own.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let folders = hierarchies.map(|(controllers, path)| {
        let name = if controllers.is_empty() { "unified" } else { controllers.trim_start_matches("name=") };
        root.join(name).join(path.trim_start_matches('/'))
    });
    Ok(folders.filter(|folder| folder.exists()).collect())
}
