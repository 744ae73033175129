use std::time::{Duration, Instant};

/// How long any wait may take. Generous, since only a failing test reaches it.
pub const DEADLINE: Duration = Duration::from_secs(90);

/// Polls for what announces no change, until `look` finds it. Panics at the [`DEADLINE`].
pub async fn eventually<T>(description: &str, look: impl AsyncFnMut() -> Option<T>) -> T {
    poll(DEADLINE, look).await.unwrap_or_else(|| panic!("waited {DEADLINE:?} in vain until {description}"))
}

pub(crate) async fn poll<T>(limit: Duration, mut look: impl AsyncFnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    while start.elapsed() < limit {
        if let Some(found) = look().await {
            return Some(found);
        }
        tokio::time::sleep((start.elapsed() / 4).clamp(Duration::from_millis(5), Duration::from_millis(200))).await;
    }
    None
}
