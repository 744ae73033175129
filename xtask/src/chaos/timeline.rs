//! The text of a failed round's history.

use std::time::Instant;

const MAX_LINES: usize = 400;

/// The lines in order, each with its seconds since `start`.
pub fn timeline(start: Instant, mut lines: Vec<(Instant, String)>) -> String {
    lines.sort_by_key(|(at, _)| *at);
    let seconds = |at: &Instant| at.saturating_duration_since(start).as_secs_f64();
    lines.iter().take(MAX_LINES).map(|(at, line)| format!("{:8.3}s {line}\n", seconds(at))).collect()
}

pub fn log_tail(whose: &str, log: &str) -> String {
    let lines: Vec<_> = log.lines().collect();
    format!("\nThe log of {whose} ends:\n{}\n", lines[lines.len().saturating_sub(30)..].join("\n"))
}
