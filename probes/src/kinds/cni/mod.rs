mod network;

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

pub use network::{Network, NetworkError, Plugin};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::host::Files;
use crate::values::HostPath;
use crate::{Context, KeyProblem, Kind, Outcome, Reason};

const READY: Reason = Reason::pass("CNIReady", "The configuration is valid and installed, and `socket` listens.");
const NO_CONFIG: Reason = Reason::fail("NoConfig", "`conf_dir` holds no `.conf`, `.conflist` or `.json` file.");
const INVALID_CONFIG: Reason = Reason::fail("InvalidConfig", "The file that wins is invalid or can't be read.");
const WRONG_PLUGIN: Reason = Reason::fail("WrongPlugin", "The file that wins doesn't use `plugin`.");
const PLUGIN_MISSING: Reason = Reason::fail("PluginMissing", "A plugin has no executable file in `bin_dirs`.");
const NOT_LISTENING: Reason = Reason::fail("NotListening", "`socket` is missing or refuses connections.");

/// Passes when the network configuration that the container runtime would choose is valid and its plugins are
/// installed. As in containerd, the first `.conf`, `.conflist` or `.json` in byte order wins, even if it is invalid.
/// Files outlive the network's daemon and a reboot, so set `socket` too, or use the network's preset. Woken by
/// inotify and by the listener's exit.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cni {
    /// The folder in which the runtime looks for the configuration.
    #[serde(default = "usual_conf_dir")]
    pub conf_dir: HostPath,
    /// The folders in which the runtime looks for plugins. The IPAM plugin of a reference plugin or of Calico must be
    /// there too.
    #[serde(default = "usual_bin_dirs")]
    pub bin_dirs: Vec<HostPath>,
    /// A plugin `type` that the file must use, such as `cilium-cni`.
    pub plugin: Option<String>,
    /// The Unix socket of the network's daemon, which must accept a connection.
    pub socket: Option<HostPath>,
}

pub fn usual_conf_dir() -> HostPath {
    HostPath::fixed("/etc/cni/net.d")
}

pub fn usual_bin_dirs() -> Vec<HostPath> {
    vec![HostPath::fixed("/opt/cni/bin")]
}

impl Kind for Cni {
    const NAME: &'static str = "cni";
    const REASONS: &'static [Reason] = &[READY, NO_CONFIG, INVALID_CONFIG, WRONG_PLUGIN, PLUGIN_MISSING, NOT_LISTENING];

    fn subject(&self) -> String {
        match &self.socket {
            Some(socket) => format!("{} or {socket}", self.conf_dir),
            None => self.conf_dir.to_string(),
        }
    }

    fn problems(&self) -> Vec<KeyProblem> {
        let mut problems = Vec::new();
        if self.bin_dirs.is_empty() {
            let help = "list the runtime's folders, or remove the key for /opt/cni/bin";
            problems.push(KeyProblem::new(Some("bin_dirs"), "no plugin can be found in no folder", help));
        }
        if self.plugin.as_ref().is_some_and(|plugin| plugin.is_empty() || plugin.contains('/')) {
            let help = "write its `type` from the network's configuration, as in \"cilium-cni\"";
            problems.push(KeyProblem::new(Some("plugin"), "this is not a plugin's name", help));
        }
        problems
    }

    async fn check(&self, cx: &Context) -> Outcome {
        let keys = self.clone();
        let network = match cx.files(move |files| keys.installed_network(files)).await {
            Ok(network) => network,
            Err(outcome) => return outcome,
        };
        let found =
            format!("{} is valid and has its plugins ({})", network.file.display(), network.programs().join(", "));
        let Some(socket) = &self.socket else { return READY.because(found) };
        match cx.connect_unix(socket, &NOT_LISTENING, "is the network's pod running on this node?").await {
            Ok(_) => READY.because(format!("{found}, and {socket} accepts connections")),
            Err(outcome) => outcome,
        }
    }
}

impl Cni {
    fn installed_network(&self, files: &Files) -> Result<Network, Outcome> {
        let network = Network::load(files, &self.conf_dir).map_err(|error| match error {
            NetworkError::NoConfig => NO_CONFIG.because(format!(
                "{} holds no network configuration: is the network's pod running on this node, and does it tolerate \
                 the node's taints?",
                self.conf_dir
            )),
            NetworkError::Unreadable(path, error) => Outcome::from_io(&INVALID_CONFIG, &path, &error),
            NetworkError::Invalid(file, why) => INVALID_CONFIG
                .because(format!("the runtime can't load {} ({why}): repair or remove it", file.display())),
        })?;
        let file = network.file.display();
        if let Some(plugin) = self.plugin.as_ref().filter(|plugin| !network.uses(plugin)) {
            return Err(WRONG_PLUGIN.because(format!(
                "{file} comes first and uses {}, not {plugin}: remove it if it is left from another network",
                network.programs().join(", ")
            )));
        }
        for program in network.programs() {
            match self.locate(files, program)? {
                Some((_, true)) => {}
                Some((path, false)) => {
                    let path = path.display();
                    return Err(
                        PLUGIN_MISSING.because(format!("{file} needs {path}, which is not executable: chmod it"))
                    );
                }
                None => {
                    let folders: Vec<_> = self.bin_dirs.iter().map(HostPath::to_string).collect();
                    return Err(PLUGIN_MISSING.because(format!(
                        "{file} needs the plugin {program}, which is not in {}: install it, or set `bin_dirs` to the \
                         runtime's folders",
                        folders.join(" or ")
                    )));
                }
            }
        }
        Ok(network)
    }

    /// The file that the runtime would run, and whether it can. The runtime takes the first, executable or not.
    fn locate(&self, files: &Files, program: &str) -> Result<Option<(PathBuf, bool)>, Outcome> {
        for path in self.bin_dirs.iter().map(|folder| folder.join(program)) {
            match files.metadata(&path) {
                Ok(file) if file.is_file() => return Ok(Some((path, file.permissions().mode() & 0o111 != 0))),
                Ok(_) => {}
                Err(error) => Outcome::from_own_error(path.display(), &error).map_or(Ok(()), Err)?,
            }
        }
        Ok(None)
    }
}
