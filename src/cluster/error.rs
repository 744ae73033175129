//! Why a request failed, in kinds that callers act on and words that an operator can.

use std::time::Duration;

use http::StatusCode;
use nodegate_probes::text;
use serde::Deserialize;

/// No `Retry-After` keeps the agent away for longer.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    /// One clean line.
    pub message: String,
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// There is no kubeconfig or service account yet.
    NoCredentials,
    /// There is one, and it can't be used.
    BadCredentials,
    /// No connection, or no answer.
    Unreachable,
    /// The server's certificate can't be verified.
    Untrusted,
    Unauthorized,
    Forbidden,
    /// No such object, or no such kind of object.
    NotFound,
    /// A precondition didn't hold.
    Conflict,
    /// The `resourceVersion` is too old.
    Expired,
    /// 429 or 5xx.
    Unavailable,
    /// Validation or admission said no.
    Refused,
    /// The answer is not what an API server would send.
    Garbled,
}

/// The body of a failure.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Status {
    pub code: u16,
    pub message: String,
    details: Details,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Details {
    causes: Vec<Cause>,
    retry_after_seconds: Option<u64>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Cause {
    field: String,
}

impl Status {
    /// A lost race shares its code with validation and admission. The server gives no detail of a failed `test`.
    fn is_lost_race(&self) -> bool {
        self.details.causes.iter().any(|cause| cause.field == "metadata.uid")
            || self.message.starts_with("the server rejected our request")
    }

    /// A webhook chooses its own code.
    fn is_denial(&self) -> bool {
        self.message.starts_with("admission webhook") && self.message.contains("denied the request")
    }

    pub fn into_error(self, retry_after: Option<u64>) -> Error {
        let (code, said) = (self.code, &self.message);
        let kind = match code {
            403 => ErrorKind::Forbidden,
            _ if self.is_denial() => ErrorKind::Refused,
            401 => ErrorKind::Unauthorized,
            404 => ErrorKind::NotFound,
            409 => ErrorKind::Conflict,
            410 => ErrorKind::Expired,
            422 if self.is_lost_race() => ErrorKind::Conflict,
            408 | 429 | 500.. => ErrorKind::Unavailable,
            400.. => ErrorKind::Refused,
            _ => ErrorKind::Garbled,
        };
        let name = StatusCode::from_u16(code).map_or_else(|_| code.to_string(), |status| status.to_string());
        let message = match kind {
            _ if said.is_empty() => format!("the API server answered {name}"),
            ErrorKind::Unavailable | ErrorKind::Garbled => format!("the API server answered {name}: {said}"),
            _ => said.clone(),
        };
        let seconds = retry_after.or(self.details.retry_after_seconds);
        let retry_after = seconds.map(|seconds| Duration::from_secs(seconds).min(LONGEST_RETRY_AFTER));
        Error { retry_after, ..Error::new(kind, message) }
    }
}

impl Error {
    pub(super) fn new(kind: ErrorKind, message: impl AsRef<str>) -> Self {
        Self { kind, message: text::message(message.as_ref()), retry_after: None }
    }

    pub(super) fn garbled(cause: impl std::fmt::Display) -> Self {
        Self::new(
            ErrorKind::Garbled,
            format!("the answer is not an API server's ({cause}): check the server's address"),
        )
    }

    pub fn is_not_found(&self) -> bool {
        self.kind == ErrorKind::NotFound
    }

    pub fn is_forbidden(&self) -> bool {
        self.kind == ErrorKind::Forbidden
    }

    pub fn is_unreachable(&self) -> bool {
        matches!(self.kind, ErrorKind::Unreachable | ErrorKind::Untrusted)
    }

    /// Whether the NodeRestriction admission plugin kept a kubelet's credentials from changing taints.
    pub fn is_node_restriction(&self) -> bool {
        self.is_forbidden() && self.message.contains("is not allowed to modify taints")
    }
}

/// The innermost cause, which is the only one that says anything.
pub(super) fn root_cause(mut error: &(dyn std::error::Error + 'static)) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.downcast_ref().map_or_else(|| error.to_string(), text::error)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(code: u16, message: &str, retry_after: Option<u64>) -> Error {
        Status { code, message: message.into(), ..Status::default() }.into_error(retry_after)
    }

    #[test]
    fn a_webhooks_denial_is_a_refusal_whatever_its_code() {
        for code in [400, 404, 409, 422, 500] {
            assert_eq!(error(code, "admission webhook \"w\" denied the request: no", None).kind, ErrorKind::Refused);
        }
    }

    #[test]
    fn the_servers_words_are_made_safe_and_its_patience_is_bounded() {
        let error = error(429, "a\n\u{1b}b", Some(u64::MAX));
        assert_eq!(error.message, "the API server answered 429 Too Many Requests: a b");
        assert_eq!(error.retry_after, Some(LONGEST_RETRY_AFTER));
    }
}
