//! The host's systemd, over D-Bus.

mod bus;
mod shutdown;

pub(crate) use bus::{Bus, Signals, Unreachable};
pub use shutdown::{is_shutting_down, watch_shutdown};
