//! The built binary against a real API server, one module a behaviour.

mod api_identities;
mod api_writes;
mod combinations;
mod pods;
mod presets;
mod reloads;
mod reporter;
mod resources;
mod support;
