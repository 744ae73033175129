//! One watch request, from its start to its end.

use std::marker::PhantomData;
use std::time::Duration;

use futures_util::StreamExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};

use super::api::Call;
use super::error::Status;
use super::transport::Body;
use super::{Api, Error, with_query};

/// Well above the largest object that etcd stores.
const LINE_LIMIT: usize = 16 << 20;
/// How long after its `timeoutSeconds` a watch that the server hasn't ended is taken for dead.
const GRACE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq)]
pub enum WatchEvent<T> {
    /// Added or modified.
    Put(T),
    Deleted(T),
}

pub struct Watch<T> {
    api: Api,
    body: Body,
    lines: Lines,
    deadline: Instant,
    version: String,
    of: PhantomData<fn() -> T>,
}

#[derive(Deserialize)]
struct Line<T> {
    r#type: String,
    object: T,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Versioned {
    metadata: Version,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Version {
    resource_version: String,
}

impl Api {
    /// The changes to a collection after `version`, for some minutes. [`super::Follower`] goes on for ever.
    pub async fn watch<T: DeserializeOwned>(&self, path: &str, version: &str) -> Result<Watch<T>, Error> {
        // Without pings, only a watch that fails to end shows that the connection is dead.
        let seconds = if self.session().transport.has_pings() { fastrand::u64(300..600) } else { 30 };
        let span = seconds.to_string();
        let query =
            [("watch", "1"), ("allowWatchBookmarks", "true"), ("resourceVersion", version), ("timeoutSeconds", &span)];
        let body = self.call(&Call::read("watch", &with_query(path, &query))).await?;
        let deadline = Instant::now() + Duration::from_secs(seconds) + GRACE;
        Ok(Watch {
            api: self.clone(),
            body,
            lines: Lines::default(),
            deadline,
            version: version.into(),
            of: PhantomData,
        })
    }
}

impl<T: DeserializeOwned> Watch<T> {
    /// Where the next watch goes on from.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// `None` when the server has ended the watch. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Option<WatchEvent<T>>, Error> {
        loop {
            while let Some(line) = self.lines.next() {
                if let Some(event) = self.read(&line)? {
                    return Ok(Some(event));
                }
            }
            let chunk = timeout_at(self.deadline, self.body.next()).await;
            let broken = |why| self.api.session().transport.unreachable(format_args!("a watch broke: {why}"));
            match chunk.map_err(|_| broken("it fell silent".into()))? {
                None => return Ok(None),
                Some(Err(why)) => return Err(broken(why)),
                Some(Ok(chunk)) => self.lines.push(&chunk)?,
            }
        }
    }

    fn read(&mut self, line: &[u8]) -> Result<Option<WatchEvent<T>>, Error> {
        let head = parse::<Versioned>(line)?;
        let event = match head.r#type.as_str() {
            "ADDED" | "MODIFIED" => Some(WatchEvent::Put(parse(line)?.object)),
            "DELETED" => Some(WatchEvent::Deleted(parse(line)?.object)),
            "BOOKMARK" => None,
            "ERROR" => return Err(parse::<Status>(line)?.object.into_error(None)),
            other => return Err(Error::garbled(format_args!("a watch event of type {other:?}"))),
        };
        self.version = head.object.metadata.resource_version;
        Ok(event)
    }
}

fn parse<T: DeserializeOwned>(line: &[u8]) -> Result<Line<T>, Error> {
    serde_json::from_slice(line).map_err(Error::garbled)
}

/// Cuts a stream into lines, and holds no memory between them.
#[derive(Default)]
struct Lines {
    whole: std::collections::VecDeque<Vec<u8>>,
    partial: Vec<u8>,
}

impl Lines {
    fn push(&mut self, bytes: &[u8]) -> Result<(), Error> {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.partial.extend_from_slice(piece);
            if self.partial.len() > LINE_LIMIT {
                return Err(Error::garbled("a watch event has no end"));
            }
            if piece.ends_with(b"\n") {
                self.whole.push_back(std::mem::take(&mut self.partial));
            }
        }
        Ok(())
    }

    fn next(&mut self) -> Option<Vec<u8>> {
        self.whole.pop_front()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn lines_are_the_same_wherever_the_stream_is_cut(text in "[ab\n]{0,40}", size in 1usize..9) {
            let mut lines = Lines::default();
            text.as_bytes().chunks(size).try_for_each(|chunk| lines.push(chunk)).unwrap();
            let expected: Vec<_> = text.split_inclusive('\n').filter(|line| line.ends_with('\n')).map(Vec::from).collect();
            prop_assert_eq!(std::iter::from_fn(|| lines.next()).collect::<Vec<_>>(), expected);
        }
    }

    #[test]
    fn an_endless_line_is_an_error() {
        assert!(Lines::default().push(&vec![b'x'; LINE_LIMIT + 1]).is_err());
    }
}
