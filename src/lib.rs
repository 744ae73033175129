//! The nodegate agent and its commands. Data flows one way: host and API server → probes → engine → API server.

#![cfg_attr(not(test), deny(clippy::unwrap_used))]

pub mod cli;
pub mod cluster;
pub mod config;
pub mod engine;
pub mod node;
pub mod observe;
pub mod reaper;
pub mod state;
pub mod tolerations;
