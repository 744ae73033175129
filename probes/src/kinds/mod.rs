//! The table of kinds. Adding one is one file and one row.

pub mod file;
pub mod socket;

use crate::KindEntry;

pub static KINDS: &[KindEntry] = &[
    // One row a line, by name.
    KindEntry::of::<file::File>(),
    KindEntry::of::<socket::Socket>(),
];

pub fn find(name: &str) -> Option<&'static KindEntry> {
    KINDS.iter().find(|kind| kind.name == name)
}
