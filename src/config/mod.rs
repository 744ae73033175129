//! Files in, one validated value out.

mod listen;
mod model;

use std::net::SocketAddr;

pub use listen::Listen;
pub use model::*;

/// What flags and the environment put in place of the files' keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Overrides {
    pub taints: Option<Enforcement>,
    pub listen: Option<Option<SocketAddr>>,
}
