//! The rig keeps its promises: every other test trusts them.

mod cluster;
mod control_plane;
mod faults;
mod processes;
mod sockets;
mod whole_node;
