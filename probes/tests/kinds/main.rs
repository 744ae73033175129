//! Each kind against a real counterpart.

mod attempts;
mod cloud_provider;
mod cni;
mod csi;
mod file;
mod socket;
mod support;
