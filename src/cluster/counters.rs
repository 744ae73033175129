//! How many requests were sent, for `/metrics`.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestCount {
    /// `get`, `list`, `watch`, `patch` or `create`.
    pub verb: &'static str,
    /// As RBAC names it: `nodes/status`.
    pub resource: String,
    /// The HTTP status, or 0 where there was no answer.
    pub code: u16,
    pub count: u64,
}

#[derive(Debug, Default)]
pub struct Counters(Mutex<BTreeMap<(&'static str, String, u16), u64>>);

impl Counters {
    pub fn add(&self, verb: &'static str, path: &str, code: u16) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner).entry((verb, resource(path), code)).or_default() += 1;
    }

    pub fn read(&self) -> Vec<RequestCount> {
        let counts = self.0.lock().unwrap_or_else(PoisonError::into_inner).clone();
        counts.into_iter().map(|((verb, resource, code), count)| RequestCount { verb, resource, code, count }).collect()
    }
}

fn resource(path: &str) -> String {
    let parts: Vec<_> = path.split('?').next().unwrap_or(path).split('/').collect();
    let (["", "api", _, rest @ ..] | ["", "apis", _, _, rest @ ..] | rest) = parts.as_slice();
    match rest {
        ["namespaces", _, resource, _, part, ..] => format!("{resource}/{part}"),
        ["namespaces", _, resource, ..] => (*resource).into(),
        [resource, _, part, ..] => format!("{resource}/{part}"),
        [resource, ..] => (*resource).into(),
        [] => String::new(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_name_ends_up_in_a_label() {
        for (path, resource) in [
            ("/api/v1/nodes?fieldSelector=a/b", "nodes"),
            ("/api/v1/nodes/n/status?dryRun=All", "nodes/status"),
            ("/api/v1/namespaces/default/events", "events"),
            ("/apis/storage.k8s.io/v1/csinodes/n", "csinodes"),
        ] {
            assert_eq!(super::resource(path), resource);
        }
    }

    proptest::proptest! {
        #[test]
        fn no_name_or_query_changes_the_label(name in "[a-z.-]{1,12}", query: String) {
            assert_eq!(super::resource(&format!("/api/v1/nodes/{name}/status?{query}")), "nodes/status");
        }
    }
}
