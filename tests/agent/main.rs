//! The built binary against a real API server, one module a behaviour.

mod api_identities;
mod api_writes;
mod bad_config;
mod check;
mod combinations;
mod early_start;
mod freshness;
mod gates;
mod live_evidence;
mod only_its_own;
mod pods;
mod presets;
mod quiet;
mod reloads;
mod reporter;
mod resources;
mod restarts;
mod rivals;
mod rollouts;
mod support;
mod wake_ups;
