//! Files in, one validated value out.

mod model;

pub use model::*;
