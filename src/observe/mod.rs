//! The agent's read-only HTTP endpoints. Nothing is kept here: each answer is made from a fresh [`Snapshot`].

mod connections;
pub mod metrics;
mod routes;
mod server;

pub use server::serve;
use tokio::sync::{mpsc, oneshot};

use crate::engine::Status;

/// How a request reaches the agent's loop, which answers on the sender that it is handed.
pub type Ask = mpsc::Sender<oneshot::Sender<Snapshot>>;

/// What the agent knows at one instant.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Snapshot {
    pub status: Status,
    pub api_requests: Vec<ApiCount>,
}

/// How many requests of one kind the API server has been sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ApiCount {
    pub verb: &'static str,
    pub resource: &'static str,
    /// The HTTP status, or 0 for no answer.
    pub code: u16,
    pub count: u64,
}

#[cfg(test)]
pub(crate) mod example;
