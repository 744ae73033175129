//! The built binary's commands that need no cluster.

mod examples;
mod support;
mod usage;
