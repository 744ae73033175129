//! Everything that talks to Kubernetes: [`Api`] for commands, and [`Link`] for the agent.

mod access;
mod api;
mod backoff;
mod counters;
mod error;
mod event;
mod follow;
mod link;
mod plugin;
mod rules;
mod session;
mod transport;
mod watch;
pub mod wire;
mod workloads;
mod write;

pub use access::{Access, Role};
pub use api::{Api, Listing, NODES, Patch, by_name, node_path, with_query};
pub use counters::RequestCount;
pub use error::{Error, ErrorKind};
pub use event::warn_once;
pub use follow::{Follower, Update};
pub use link::{CSI_NODES, Link, LinkOptions, Wanted, pods_path};
pub use rules::Rule;
pub use watch::{Watch, WatchEvent};
pub use workloads::Workload;
pub use write::insist;
