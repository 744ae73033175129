//! The built binary's commands that need no cluster.

mod support;
mod usage;
