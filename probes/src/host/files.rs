//! The host's files as a check sees them: each path is watched before it is looked at, so no change is missed.

use std::ffi::OsString;
use std::fs::Metadata;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use super::inotify::Interest;
use super::{Host, OFlags, PathWatch, walk};

/// Its methods can block.
#[derive(Clone, Debug)]
pub struct Files {
    host: Host,
    watch: PathWatch,
}

impl Files {
    pub fn new(host: Host, watch: PathWatch) -> Self {
        Self { host, watch }
    }

    /// The same files, unwatched.
    pub fn host(&self) -> &Host {
        &self.host
    }

    /// A handle that names the file and gives no access to it.
    pub fn locate(&self, path: &Path) -> io::Result<OwnedFd> {
        self.watch_path(path);
        self.host.open_path(path, OFlags::PATH)
    }

    pub fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        self.watch_path(path);
        self.host.metadata(path)
    }

    /// The first `limit` bytes of a file.
    pub fn read(&self, path: &Path, limit: u64) -> io::Result<Vec<u8>> {
        self.watch_inside(path, Interest::Content);
        self.host.read(path, limit)
    }

    /// The names in a folder, in byte order.
    pub fn list(&self, path: &Path) -> io::Result<Vec<OsString>> {
        self.watch_inside(path, Interest::AnyEntry);
        self.host.list(path)
    }

    fn watch_inside(&self, path: &Path, interest: Interest) {
        if let Some(found) = self.watch_path(path) {
            self.watch.add(found.as_fd(), interest);
        }
    }

    /// Watches each name on the way, so a folder or a link that is made or replaced is noticed too.
    fn watch_path(&self, path: &Path) -> Option<OwnedFd> {
        // The kernel announces no changes in these.
        if self.host.is_own() && (path.starts_with("/proc") || path.starts_with("/sys")) {
            return None;
        }
        walk::resolve(self.host.root_fd(), path, |folder, name| self.watch.add(folder, Interest::Entry(name.into())))
            .ok()
    }
}
