//! The host's systemd, over D-Bus.

mod bus;
mod shutdown;
mod wire;

pub(crate) use bus::{Bus, MANAGER, Signal, Unreachable};
pub use shutdown::{is_shutting_down, watch_shutdown};
pub(crate) use wire::Arguments;
