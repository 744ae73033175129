//! The rig keeps its promises: every other test trusts them.

mod cluster;
