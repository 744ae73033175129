//! Finds and reads the network configuration by the rules of containerd and libcni.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType};
use serde_json::{Map, Value};

use crate::host::{Files, is_absent};

const READ_LIMIT: u64 = 1 << 20;

/// The plugins that run `ipam.type` from the host. Others serve it inside their daemon, as Antrea and Azure's do.
const RUN_THEIR_IPAM: &[&str] =
    &["bridge", "calico", "dummy", "host-device", "ipvlan", "macvlan", "ptp", "tap", "vlan"];

/// The network that the container runtime would attach pods to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Network {
    /// The host path of the file that wins.
    pub file: PathBuf,
    /// In the order in which they run. Never empty.
    pub plugins: Vec<Plugin>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plugin {
    /// Its `type`, which is the name of its program.
    pub program: String,
    /// The IPAM program that it runs from the host.
    pub ipam: Option<String>,
}

#[derive(Debug)]
pub enum NetworkError {
    /// The folder is missing or holds no configuration.
    NoConfig,
    Unreadable(PathBuf, io::Error),
    /// The file, and what is wrong with it.
    Invalid(PathBuf, String),
}

impl Network {
    /// Reads the first `.conf`, `.conflist` or `.json` in `conf_dir`. If that is invalid, no later file is tried.
    pub fn load(files: &Files, conf_dir: &Path) -> Result<Self, NetworkError> {
        let candidates = files_ending_in(files, conf_dir, &[".conf", ".conflist", ".json"])?;
        let file = candidates.into_iter().next().ok_or(NetworkError::NoConfig)?;
        if !file.as_os_str().as_bytes().ends_with(b".conflist") {
            return Ok(Self { plugins: vec![read(files, &file, parse_plugin)?], file });
        }
        let List { mut plugins, more_in } = read(files, &file, parse_list)?;
        if let Some(folder) = more_in {
            for part in files_ending_in(files, &conf_dir.join(folder.trim_start_matches('/')), &[".conf"])? {
                plugins.push(read(files, &part, parse_plugin)?);
            }
        }
        if plugins.is_empty() {
            return Err(NetworkError::Invalid(file, "it lists no `plugins`".into()));
        }
        Ok(Self { file, plugins })
    }

    pub fn uses(&self, program: &str) -> bool {
        self.plugins.iter().any(|plugin| plugin.program == program)
    }

    /// Every program that must be installed on the host, each once.
    pub fn programs(&self) -> Vec<&str> {
        let mut programs = Vec::new();
        for program in self.plugins.iter().flat_map(|plugin| [Some(&plugin.program), plugin.ipam.as_ref()]).flatten() {
            if !programs.contains(&program.as_str()) {
                programs.push(program.as_str());
            }
        }
        programs
    }
}

fn files_ending_in(files: &Files, folder: &Path, endings: &[&str]) -> Result<Vec<PathBuf>, NetworkError> {
    let (names, handle) = match files.list(folder).and_then(|names| Ok((names, files.locate(folder)?))) {
        Ok(listed) => listed,
        Err(error) if is_absent(&error) => return Ok(Vec::new()),
        Err(error) => return Err(NetworkError::Unreadable(folder.into(), error)),
    };
    let has_ending = |name: &OsString| endings.iter().any(|ending| name.as_bytes().ends_with(ending.as_bytes()));
    // The runtime follows no link when it chooses, so a dangling one wins and then fails.
    let is_folder = |name: &OsString| {
        rustix::fs::statat(&handle, name, AtFlags::SYMLINK_NOFOLLOW)
            .is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::Directory)
    };
    Ok(names.iter().filter(|name| has_ending(name) && !is_folder(name)).map(|name| folder.join(name)).collect())
}

fn read<T>(files: &Files, file: &Path, parse: fn(&Value) -> Result<T, String>) -> Result<T, NetworkError> {
    let bytes = files.read(file, READ_LIMIT).map_err(|error| NetworkError::Unreadable(file.into(), error))?;
    // Go reads bytes that aren't UTF-8 the same way.
    let parsed = match serde_json::from_str(&String::from_utf8_lossy(&bytes)) {
        Ok(json) => parse(&json),
        Err(_) if bytes.trim_ascii().is_empty() => Err("it is empty".into()),
        Err(error) => Err(format!("it is not JSON: {error}")),
    };
    parsed.map_err(|why| NetworkError::Invalid(file.into(), why))
}

struct List {
    plugins: Vec<Plugin>,
    /// The folder beside the file from which more plugins are appended.
    more_in: Option<String>,
}

fn parse_list(json: &Value) -> Result<List, String> {
    let list = json.as_object().ok_or("it is not a JSON object")?;
    let name = string(list, "name")?.ok_or("it has no `name`")?;
    string(list, "cniVersion")?;
    let only_inlined = match list.get("loadOnlyInlinedPlugins") {
        None => false,
        Some(Value::Bool(only)) => *only,
        Some(Value::String(word)) if word.eq_ignore_ascii_case("true") => true,
        Some(Value::String(word)) if word.eq_ignore_ascii_case("false") => false,
        Some(_) => return Err("its `loadOnlyInlinedPlugins` is neither true nor false".into()),
    };
    let plugins = match list.get("plugins") {
        None => Vec::new(),
        Some(Value::Array(plugins)) if !plugins.is_empty() => (plugins.iter().zip(1..))
            .map(|(plugin, number)| parse_plugin(plugin).map_err(|why| format!("plugin {number}: {why}")))
            .collect::<Result<_, _>>()?,
        Some(_) => return Err("its `plugins` is empty or not a list".into()),
    };
    Ok(List { plugins, more_in: (!only_inlined).then(|| name.into()) })
}

fn parse_plugin(json: &Value) -> Result<Plugin, String> {
    let plugin = json.as_object().ok_or("it is not a JSON object")?;
    let program = match string(plugin, "type")? {
        Some(program) if !program.is_empty() => program,
        _ if plugin.contains_key("plugins") => return Err("it has `plugins`, which only a .conflist may".into()),
        _ => return Err("it has no `type`".into()),
    };
    let ipam = json.pointer("/ipam/type").and_then(Value::as_str);
    let ipam = ipam.filter(|ipam| !ipam.is_empty() && RUN_THEIR_IPAM.contains(&program));
    if let Some(path) = [Some(program), ipam].into_iter().flatten().find(|name| name.contains('/')) {
        return Err(format!("its `type` {path:?} is a path, not a program's name"));
    }
    Ok(Plugin { program: program.into(), ipam: ipam.map(Into::into) })
}

fn string<'a>(object: &'a Map<String, Value>, key: &str) -> Result<Option<&'a str>, String> {
    object.get(key).map(|value| value.as_str().ok_or_else(|| format!("its `{key}` is not a string"))).transpose()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn json() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![
            Just(Value::Null),
            any::<bool>().prop_map(Value::from),
            "|bridge|true|\\.\\./x|host-local".prop_map(Value::from)
        ];
        leaf.prop_recursive(4, 24, 4, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
                prop::collection::vec(("name|type|plugins|ipam|loadOnlyInlinedPlugins", inner), 0..4)
                    .prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #[test]
        fn whatever_is_accepted_names_only_plain_programs(json in json()) {
            let listed = parse_list(&json).into_iter().flat_map(|list| list.plugins);
            let network = Network { file: PathBuf::new(), plugins: listed.chain(parse_plugin(&json)).collect() };
            for program in network.programs() {
                prop_assert!(!program.is_empty() && !program.contains('/'));
            }
        }
    }
}
