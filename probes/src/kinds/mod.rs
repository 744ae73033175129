//! The table of kinds. Adding one is one file and one row.

pub mod cloud_provider;
pub mod cni;
pub mod csi;
pub mod exec;
pub mod file;
pub mod grpc;
pub mod http;
pub mod kmsg;
pub mod link;
pub mod mount;
pub mod nvidia;
pub mod pod;
pub mod process;
pub mod resource;
pub mod socket;
pub mod systemd;
pub mod tcp;

use crate::KindEntry;

pub static KINDS: &[KindEntry] = &[
    // One row a line, by name.
    KindEntry::of::<cloud_provider::CloudProvider>(),
    KindEntry::of::<cni::Cni>(),
    KindEntry::of::<csi::Csi>(),
    KindEntry::of::<exec::Exec>(),
    KindEntry::of::<file::File>(),
    KindEntry::of::<grpc::Grpc>(),
    KindEntry::of::<http::Http>(),
    KindEntry::of::<kmsg::Kmsg>(),
    KindEntry::of::<link::Link>(),
    KindEntry::of::<mount::Mount>(),
    KindEntry::of::<nvidia::Nvidia>(),
    KindEntry::of::<pod::Pod>(),
    KindEntry::of::<process::Process>(),
    KindEntry::of::<resource::Resource>(),
    KindEntry::of::<socket::Socket>(),
    KindEntry::of::<systemd::Systemd>(),
    KindEntry::of::<tcp::Tcp>(),
];

pub fn find(name: &str) -> Option<&'static KindEntry> {
    KINDS.iter().find(|kind| kind.name == name)
}
