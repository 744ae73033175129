//! The kinds that look at the host itself, against real processes, mounts, links and a real systemd.

mod binary;
mod exec;
mod flannel;
mod fuse;
mod kmsg;
mod link;
mod machine;
mod mount;
mod nvidia;
mod process;
mod shutdown;
mod support;
mod systemd;
