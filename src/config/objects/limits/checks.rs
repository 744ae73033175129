//! Holds one check's own keys to the lists, by what its kind says that each of them names.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};

use nodegate_probes::internal::{Confinement, KeyUse, PathRules, address_in, use_of_key};
use nodegate_probes::kinds::exec::Exec;
use nodegate_probes::values::HostPath;
use nodegate_probes::{Check, kinds, presets};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::Refused;
use super::lists::{Entry, Lists, goes_up};
use crate::internal::config::preset;

const FILES_ONLY: &str = "no list in [objects] lets a NodeGate set this: put the probe in the host's own files";

/// Returns the check as it may run. `keys` are the kind's own, with those of a preset filled in.
pub fn confine(check: &Check, keys: &DeTable, lists: &Lists) -> Result<Check, Vec<Refused>> {
    let listed_paths = || lists.paths.iter().map(|prefix| &*prefix.0);
    let (mut check, mut refused) = (check.clone(), Vec::new());
    let (mut paths, mut connects) = (Vec::<PathBuf>::new(), false);
    for (key, value) in keys {
        let (key, texts) = (key.get_ref().as_ref(), texts_in(value.get_ref()));
        match (use_of_key(check.kind().name, key), texts) {
            (Some(KeyUse::Plain), _) => {}
            (Some(KeyUse::Url), _) if keys.contains_key("socket") => {}
            (Some(KeyUse::Path), Some(texts)) => {
                let rules = PathRules::new(listed_paths(), Vec::new());
                refused.extend(texts.iter().filter_map(|path| judge_path(key, path, &rules)));
                paths.extend(texts.iter().map(Into::into));
            }
            (Some(key_use @ (KeyUse::Address | KeyUse::Url | KeyUse::DnsServer)), Some(texts)) => {
                refused.extend(texts.iter().filter_map(|text| judge_address(key, key_use, text, lists)));
                connects = true;
            }
            (Some(KeyUse::Command), Some(words)) => match listed_command(&words, lists) {
                Ok(command) => {
                    let exec = Exec { command, env: Default::default(), on_host: false };
                    check = Check::new(exec).with_policy(check.policy().clone());
                }
                Err(why) => refused.push(Refused::new(key, why)),
            },
            _ => refused.push(Refused::new(key, FILES_ONLY)),
        }
    }
    if !refused.is_empty() {
        return Err(refused);
    }
    // A check gets only the lists that it needs, so that a change to another one doesn't restart it.
    let paths = if paths.is_empty() { PathRules::default() } else { PathRules::new(listed_paths(), paths) };
    let addresses = if connects { lists.addresses.clone() } else { Vec::new() };
    Ok(check.confined_to(Confinement { paths: paths.into(), addresses }))
}

/// The text of a string, or the texts of a list of strings.
fn texts_in<'a>(value: &'a DeValue) -> Option<Vec<&'a str>> {
    match value {
        DeValue::Array(items) => items.iter().map(|item| item.get_ref().as_str()).collect(),
        other => other.as_str().map(|text| vec![text]),
    }
}

fn judge_path(key: &str, path: &str, rules: &PathRules) -> Option<Refused> {
    if goes_up(Path::new(path)) {
        return Some(Refused::new(
            key,
            format!("{path} has `..`: write it without, under one of `paths` in [objects]"),
        ));
    }
    let entry = || HostPath::try_from(path.to_owned()).and_then(TryInto::try_into).ok().map(Entry::Path);
    (!rules.allows(Path::new(path))).then(|| Refused::unlisted(key, path, "paths", entry()))
}

/// What a name or a variable stands for is judged when the probe connects.
fn judge_address(key: &str, key_use: KeyUse, text: &str, lists: &Lists) -> Option<Refused> {
    let Some(address) = address_in(key_use, text) else {
        // The text isn't quoted, since a URL may hold a password.
        return Some(Refused::unlisted(key, "this address", "addresses", None));
    };
    let is_listed =
        |ip: IpAddr| lists.addresses.iter().any(|network| network.contains(SocketAddr::new(ip, address.port), None));
    let may_be_listed = match address.host.parse() {
        Ok(ip) => is_listed(ip),
        Err(_) if address.host.eq_ignore_ascii_case("localhost") => {
            is_listed(Ipv4Addr::LOCALHOST.into()) || is_listed(Ipv6Addr::LOCALHOST.into())
        }
        Err(_) => lists.addresses.iter().any(|network| network.has_port(address.port)),
    };
    let entry = || address.to_string().try_into().ok().map(Entry::Address);
    (!may_be_listed).then(|| Refused::unlisted(key, &address, "addresses", entry()))
}

fn listed_command(words: &[&str], lists: &Lists) -> Result<Vec<String>, String> {
    let [name] = words else {
        return Err("a NodeGate can't give a command arguments: list it with them in `commands` in [objects], and \
                    write only its name here"
            .into());
    };
    let command = lists.commands.get(*name).ok_or_else(|| {
        format!("`commands` in [objects] has none named {name:?}: list it there, and write its name here")
    })?;
    Ok(command.0.clone())
}

/// A check in a preset, as it ships.
pub struct Shipped {
    pub check: Check,
    /// The condition that the preset names for it.
    pub condition: Option<String>,
}

/// The presets' checks of one kind. Every agent does this for every change of an object, so it parses no other preset.
pub fn shipped(kind: &str) -> Vec<Shipped> {
    let (mut all, mention) = (Vec::new(), format!("kind = \"{kind}\""));
    for mut keys in presets::PRESETS.iter().filter(|preset| preset.toml.contains(&mention)).map(preset::keys_of) {
        for part in preset::parts(&mut keys) {
            let Some(kind) = preset::kind_in(part).filter(|it| *it == kind).and_then(kinds::find) else { continue };
            let condition = part.get("condition").and_then(|value| value.get_ref().as_str()).map(Into::into);
            let own = part.iter().filter(|(key, _)| use_of_key(kind.name, key.get_ref()).is_some());
            let own = own.map(|(key, value)| (key.clone(), value.clone())).collect();
            let check = (kind.parse)(Spanned::new(0..0, DeValue::Table(own)).into());
            all.extend(check.map(|check| Shipped { check, condition }));
        }
    }
    all
}
