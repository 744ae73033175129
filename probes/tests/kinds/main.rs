//! Each kind against a real counterpart.

mod attempts;
mod file;
mod socket;
mod support;
