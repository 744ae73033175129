//! Each kind against a real counterpart.

mod attempts;
mod cloud_provider;
mod cni;
mod csi;
mod file;
mod grpc;
mod http;
mod https;
mod pod;
mod presets;
mod resource;
mod socket;
mod support;
mod tcp;
mod web;
