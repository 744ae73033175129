use std::process::ExitCode;

use serde_json::json;

use super::flags::AgentFlags;
use super::{BAD_USAGE, output};
use crate::config::{self, Config};

/// Check the configuration
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    flags: AgentFlags,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let Args { flags } = &args;
    let loaded = match config::load(flags.config.path(), &flags.overrides()) {
        Err(error) if flags.output.is_json() => {
            output::json(&json!({ "valid": false, "errors": error.mistakes(), "warnings": [] }))?;
            return Ok(ExitCode::from(BAD_USAGE));
        }
        loaded => loaded?,
    };
    let Config { probes, gates, hash, .. } = &loaded.config;
    let probes: Vec<_> = probes.iter().filter(|probe| !probe.inline).map(|probe| &probe.name).collect();
    let gates: Vec<_> = gates.iter().map(|gate| &gate.name).collect();
    if flags.output.is_json() {
        let warnings = &loaded.warnings;
        output::json(
            &json!({ "valid": true, "errors": [], "warnings": warnings, "probes": probes, "gates": gates, "hash": hash }),
        )?;
    } else {
        loaded.warnings.iter().for_each(output::warning);
        let path = output::harmless(&flags.config.path().to_string_lossy());
        output::line(format_args!(
            "{path} is valid: {} and {}",
            count(probes.len(), "probe"),
            count(gates.len(), "gate")
        ))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn count(count: usize, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}
