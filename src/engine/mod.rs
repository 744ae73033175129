//! Decides what the Node should look like.

mod messages;
mod status;

pub use messages::*;
pub use status::*;
