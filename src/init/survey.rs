//! What a host has, read from its files.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use nodegate_probes::host::{Files, Inotify, is_absent};
use nodegate_probes::kinds::cni::{Network, NetworkError};
use nodegate_probes::kinds::nvidia::gpus_on_bus;
use nodegate_probes::{Host, text};

pub const USUAL_CONF_DIR: &str = "/etc/cni/net.d";
pub const USUAL_BIN_DIR: &str = "/opt/cni/bin";
pub const USUAL_KUBELET_DIR: &str = "/var/lib/kubelet";

/// A distribution's own folder comes first: where it has a file, the usual one is not what the runtime reads.
const CONF_DIRS: &[&str] =
    &["/var/lib/rancher/k3s/agent/etc/cni/net.d", "/var/snap/microk8s/current/args/cni-network", USUAL_CONF_DIR];
const BIN_DIRS: &[&str] = &[
    USUAL_BIN_DIR,
    "/home/kubernetes/bin",
    "/var/lib/rancher/k3s/data/cni",
    "/var/lib/rancher/k3s/data/current/bin",
    "/var/snap/microk8s/current/opt/cni/bin",
    "/var/lib/cni/bin",
    "/usr/libexec/cni",
    "/usr/lib/cni",
];
const KUBELET_DIRS: &[&str] = &[USUAL_KUBELET_DIR, "/var/lib/k0s/kubelet", "/var/snap/microk8s/common/var/lib/kubelet"];
/// For a host whose processes can't be seen.
const KUBELET_FLAG_FILES: &[&str] = &[
    "/var/lib/kubelet/kubeadm-flags.env",
    "/etc/default/kubelet",
    "/etc/sysconfig/kubelet",
    "/etc/eks/kubelet/environment",
];
const READ_LIMIT: u64 = 64 << 10;

#[derive(Default)]
pub struct Survey {
    pub cni: Option<Cni>,
    pub csi: Vec<Csi>,
    /// Where the kubelet's flag for one was seen.
    pub cloud_controller: Option<String>,
    pub gpus: usize,
    /// What couldn't be looked at.
    pub warnings: Vec<String>,
}

pub struct Cni {
    pub network: Network,
    pub conf_dir: &'static str,
    pub bin_dirs: Vec<&'static str>,
}

pub struct Csi {
    pub driver: String,
    pub kubelet_dir: &'static str,
}

impl Survey {
    /// It blocks, and must be called inside a runtime.
    pub fn of(host: &Host) -> Self {
        let mut survey = Self::default();
        survey.cni = survey.find_cni(host);
        survey.csi = survey.find_csi(host);
        survey.cloud_controller = running_kubelet_flag(host).or_else(|| survey.stored_kubelet_flag(host));
        survey.gpus = survey.read("the PCI bus", gpus_on_bus(host)).map_or(0, |gpus| gpus.addresses.len());
        if survey.cni.is_none() && survey.csi.is_empty() && survey.warnings.is_empty() {
            let root = host.root().display();
            survey
                .warnings
                .push(format!("{root} doesn't look like a working node: run this on one, or set --host-root"));
        }
        survey
    }

    fn read<T>(&mut self, what: &str, read: io::Result<T>) -> Option<T> {
        if let Some(error) = read.as_ref().err().filter(|error| !is_absent(error)) {
            let advice = if error.kind() == io::ErrorKind::PermissionDenied { ": run this as root" } else { "" };
            self.warnings
                .push(format!("can't read {what} ({}), so something may be missing{advice}", text::error(error)));
        }
        read.ok()
    }

    fn find_cni(&mut self, host: &Host) -> Option<Cni> {
        let files = Files::new(host.clone(), Inotify::default().watch());
        let (conf_dir, network) =
            CONF_DIRS.iter().find_map(|&folder| match Network::load(&files, Path::new(folder)) {
                Ok(network) => Some((folder, network)),
                Err(NetworkError::NoConfig) => None,
                Err(NetworkError::Unreadable(path, error)) => self.read(&path.to_string_lossy(), Err(error)),
                Err(NetworkError::Invalid(file, why)) => {
                    self.warnings.push(text::message(&format!("the runtime can't load {}: {why}", file.display())));
                    None
                }
            })?;
        let mut bin_dirs = Vec::new();
        for program in network.programs() {
            let holds = |folder: &&str| host.metadata(&Path::new(folder).join(program)).is_ok();
            let folder = bin_dirs.iter().chain(BIN_DIRS).copied().find(holds);
            match folder {
                Some(folder) if !bin_dirs.contains(&folder) => bin_dirs.push(folder),
                Some(_) => {}
                None => self
                    .warnings
                    .push(text::message(&format!("the plugin {program} is in no usual folder: set `bin_dirs`"))),
            }
        }
        if bin_dirs.is_empty() {
            bin_dirs.push(USUAL_BIN_DIR);
        }
        Some(Cni { network, conf_dir, bin_dirs })
    }

    fn find_csi(&mut self, host: &Host) -> Vec<Csi> {
        let mut found: Vec<Csi> = Vec::new();
        for &kubelet_dir in KUBELET_DIRS {
            let registry = format!("{kubelet_dir}/plugins_registry");
            let sockets = self.read(&registry, host.list(Path::new(&registry))).unwrap_or_default();
            for driver in sockets.iter().filter_map(driver_name) {
                // Drivers of dynamic resources register in the same folder.
                let is_dra = host.metadata(Path::new(&format!("{kubelet_dir}/plugins/{driver}/dra.sock"))).is_ok();
                if !is_dra && !found.iter().any(|csi| csi.driver == driver) {
                    found.push(Csi { driver: driver.into(), kubelet_dir });
                }
            }
        }
        found
    }

    fn stored_kubelet_flag(&mut self, host: &Host) -> Option<String> {
        let has_flag = |file: &&&str| {
            let bytes = self.read(file, host.read(Path::new(file), READ_LIMIT)).unwrap_or_default();
            String::from_utf8_lossy(&bytes).lines().any(|line| !line.trim_start().starts_with('#') && is_external(line))
        };
        KUBELET_FLAG_FILES.iter().find(has_flag).map(|file| format!("in {file}"))
    }
}

fn driver_name(socket: &OsString) -> Option<&str> {
    let is_valid = |name: &&str| {
        (1..=63).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
    };
    socket.to_str()?.strip_suffix("-reg.sock").filter(is_valid)
}

fn running_kubelet_flag(host: &Host) -> Option<String> {
    let processes = host.list(Path::new("/proc")).ok()?;
    let has_flag = |process: &OsString| {
        let bytes = host.read(&Path::new("/proc").join(process).join("cmdline"), READ_LIMIT).unwrap_or_default();
        let line = String::from_utf8_lossy(&bytes);
        line.split('\0').next().is_some_and(|program| program.rsplit('/').next() == Some("kubelet"))
            && is_external(&line)
    };
    processes.iter().any(has_flag).then(|| "on its command line".into())
}

fn is_external(flags: &str) -> bool {
    let words: Vec<_> = flags.split(['\0', ' ', '\t', '=', '"', '\'']).filter(|word| !word.is_empty()).collect();
    words.windows(2).any(|pair| pair == ["--cloud-provider", "external"])
}

#[cfg(test)]
mod tests {
    proptest::proptest! {
        #[test]
        fn the_flag_is_found_among_any_others(others in "[-a-zé=\0 ]{0,20}", between in "[= \0]\"?", value in "external|aws") {
            let flags = format!("{others} --cloud-provider{between}{value} {others}");
            assert_eq!(super::is_external(&flags), value == "external");
        }
    }
}
