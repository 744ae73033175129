//! The table of kinds. Adding one is one file and one row.

pub mod cloud_provider;
pub mod cni;
pub mod csi;
pub mod file;
pub mod socket;

use crate::KindEntry;

pub static KINDS: &[KindEntry] = &[
    // One row a line, by name.
    KindEntry::of::<cloud_provider::CloudProvider>(),
    KindEntry::of::<cni::Cni>(),
    KindEntry::of::<csi::Csi>(),
    KindEntry::of::<file::File>(),
    KindEntry::of::<socket::Socket>(),
];

pub fn find(name: &str) -> Option<&'static KindEntry> {
    KINDS.iter().find(|kind| kind.name == name)
}
