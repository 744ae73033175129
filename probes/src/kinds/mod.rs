//! The table of kinds. Adding one is one file and one row.

pub mod cloud_provider;
pub mod cni;
pub mod csi;
pub mod exec;
pub mod file;
pub mod kmsg;
pub mod link;
pub mod mount;
pub mod process;
pub mod socket;
pub mod systemd;

use crate::KindEntry;

pub static KINDS: &[KindEntry] = &[
    // One row a line, by name.
    KindEntry::of::<cloud_provider::CloudProvider>(),
    KindEntry::of::<cni::Cni>(),
    KindEntry::of::<csi::Csi>(),
    KindEntry::of::<exec::Exec>(),
    KindEntry::of::<file::File>(),
    KindEntry::of::<kmsg::Kmsg>(),
    KindEntry::of::<link::Link>(),
    KindEntry::of::<mount::Mount>(),
    KindEntry::of::<process::Process>(),
    KindEntry::of::<socket::Socket>(),
    KindEntry::of::<systemd::Systemd>(),
];

pub fn find(name: &str) -> Option<&'static KindEntry> {
    KINDS.iter().find(|kind| kind.name == name)
}
