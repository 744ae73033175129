//! Gives the control plane cores of its own, as it has in a real cluster.

use std::fs;

use anyhow::{Context, Result, ensure};
use nodegate_rig::ControlPlane;
use rustix::io::Errno;
use rustix::thread::{CpuSet, Pid, sched_getaffinity, sched_setaffinity};

/// While this exists, the API server and etcd run on half of the cores, and this process and its clients on the rest.
pub struct Split {
    all: CpuSet,
}

impl Split {
    pub fn new(plane: &ControlPlane, clients: &[u32]) -> Result<Self> {
        let all = sched_getaffinity(None)?;
        let cores: Vec<_> = (0..CpuSet::MAX_CPU).filter(|core| all.is_set(*core)).collect();
        ensure!(cores.len() >= 2, "one core can't be split: add --shared-cores");
        let (for_servers, for_clients) = cores.split_at(cores.len() / 2);
        let servers = [plane.api_server_pid().context("the API server runs")?, plane.etcd_pid()];
        let clients = [clients, &[std::process::id()]].concat();
        for (pids, cores) in [(&servers[..], for_servers), (&clients[..], for_clients)] {
            let mut set = CpuSet::new();
            cores.iter().for_each(|core| set.set(*core));
            pids.iter().try_for_each(|pid| confine(*pid, &set))?;
        }
        Ok(Self { all })
    }
}

impl Drop for Split {
    fn drop(&mut self) {
        // The next control plane inherits this process's cores.
        confine(std::process::id(), &self.all).expect("a process may return to its own cores");
    }
}

/// Each thread has its own set, which the threads that it starts inherit.
fn confine(pid: u32, cores: &CpuSet) -> Result<()> {
    for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
        let id = Pid::from_raw(thread?.file_name().to_string_lossy().parse()?);
        match sched_setaffinity(id, cores) {
            Ok(()) | Err(Errno::SRCH) => {}
            Err(error) => return Err(error).with_context(|| format!("can't choose the cores of process {pid}")),
        }
    }
    Ok(())
}
