//! Finding credentials, and reading them into one self-contained value. All of it can block.

mod kubeconfig;

use std::env;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::{AuthInfo, Cluster, Kubeconfig};
use nodegate_probes::host::is_absent;
use nodegate_probes::{Host, text};

use super::{Error, ErrorKind};

const FILE_LIMIT: u64 = 16 << 20;
const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const KUBELET_KUBECONFIGS: [&str; 4] = [
    // kubeadm
    "/etc/kubernetes/kubelet.conf",
    // EKS, GKE and AKS
    "/var/lib/kubelet/kubeconfig",
    "/var/lib/rancher/k3s/agent/kubelet.kubeconfig",
    "/var/lib/rancher/rke2/agent/kubelet.kubeconfig",
];

/// Where to look for the cluster.
#[derive(Clone, Debug)]
pub struct Access {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub host: Host,
    pub role: Role,
    /// Act as `system:node:NAME`.
    pub impersonate_node: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Never uses `~/.kube/config`, which on a node is often an administrator's.
    Agent,
    User,
}

/// What the process's environment says about the cluster.
#[derive(Clone, Debug, Default)]
pub(super) struct Environment {
    kubeconfigs: Vec<PathBuf>,
    /// The API server's host and port, as a pod is told them.
    service: Option<(String, String)>,
    service_account: PathBuf,
    home: Option<PathBuf>,
}

impl Environment {
    pub fn read() -> Self {
        let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let list = env::var_os("KUBECONFIG").unwrap_or_default();
        let port = variable("KUBERNETES_SERVICE_PORT").unwrap_or_else(|| "443".into());
        Self {
            kubeconfigs: env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()).collect(),
            service: variable("KUBERNETES_SERVICE_HOST").map(|host| (host, port)),
            service_account: SERVICE_ACCOUNT.into(),
            home: variable("HOME").map(Into::into),
        }
    }
}

/// Where credentials are. Once they have been read from it, no other is used.
#[derive(Clone, Debug)]
pub(super) enum Source {
    /// Merged as kubectl does: the first to name a thing wins, and a missing file is passed over.
    Files(Vec<File>),
    ServiceAccount {
        server: String,
        folder: PathBuf,
    },
    Text(Arc<str>),
}

/// A file, on the host or in the process's own file system. The paths inside a kubeconfig are on the same side.
#[derive(Clone, Debug)]
pub(super) struct File {
    path: PathBuf,
    host: Option<Host>,
}

/// One context's cluster and user, with the content of every file that they name.
#[derive(Clone, Debug, Default)]
pub(super) struct Credentials {
    pub cluster: Cluster,
    pub user: AuthInfo,
}

impl Access {
    pub(super) fn find(&self, environment: &Environment) -> Result<Source, Error> {
        if let Some(path) = &self.kubeconfig {
            return Ok(Source::Files(vec![self.named(path)]));
        }
        if !environment.kubeconfigs.is_empty() {
            return Ok(Source::Files(environment.kubeconfigs.iter().map(|path| self.named(path)).collect()));
        }
        let folder = environment.service_account.clone();
        if let Some((host, port)) = &environment.service
            && self.context.is_none()
            && File::own(folder.join("token")).exists()
        {
            let host = if host.contains(':') && !host.starts_with('[') { format!("[{host}]") } else { host.clone() };
            return Ok(Source::ServiceAccount { server: format!("https://{host}:{port}"), folder });
        }
        let home = environment.home.as_ref().filter(|_| self.role == Role::User);
        let kubelets = KUBELET_KUBECONFIGS.map(|path| File { path: path.into(), host: Some(self.host.clone()) });
        let found =
            home.map(|home| File::own(home.join(".kube/config"))).into_iter().chain(kubelets).find(File::exists);
        found.map(|file| Source::Files(vec![file])).ok_or_else(|| {
            let own = if self.role == Role::User { "no ~/.kube/config, " } else { "" };
            let message = format!(
                "found no credentials for a cluster: no KUBECONFIG, no service account, {own}and no kubelet's \
                 kubeconfig in {}: name one with --kubeconfig",
                KUBELET_KUBECONFIGS.join(", ")
            );
            Error::new(ErrorKind::NoCredentials, message)
        })
    }

    /// A file that is named through the host's root is the host's.
    fn named(&self, path: &Path) -> File {
        match path.strip_prefix(self.host.root()) {
            Ok(inside) if !self.host.is_own() => {
                File { path: Path::new("/").join(inside), host: Some(self.host.clone()) }
            }
            _ => File::own(path.into()),
        }
    }
}

impl File {
    fn own(path: PathBuf) -> Self {
        Self { path, host: None }
    }

    /// One that may not be looked at counts, so that the error says so.
    fn exists(&self) -> bool {
        let found = self.host.as_ref().map_or_else(|| self.path.metadata(), |host| host.metadata(&self.path));
        !found.is_err_and(|error| is_absent(&error))
    }

    fn beside(&self, path: &str) -> Self {
        Self { path: self.path.parent().unwrap_or(Path::new("")).join(path), host: self.host.clone() }
    }

    /// Its path in the process's own file system.
    fn seen_from_here(&self) -> PathBuf {
        match &self.host {
            Some(host) => host.root().join(self.path.strip_prefix("/").unwrap_or(&self.path)),
            None => self.path.clone(),
        }
    }

    fn read(&self) -> Result<Vec<u8>, Error> {
        let read = || -> io::Result<Vec<u8>> {
            if let Some(host) = &self.host {
                return host.read(&self.path, FILE_LIMIT);
            }
            let mut bytes = Vec::new();
            std::fs::File::open(&self.path)?.take(FILE_LIMIT).read_to_end(&mut bytes)?;
            Ok(bytes)
        };
        read().map_err(|error| {
            let kind = if is_absent(&error) { ErrorKind::NoCredentials } else { ErrorKind::BadCredentials };
            Error::new(kind, format!("can't read {}: {}", self.seen_from_here().display(), text::error(&error)))
        })
    }
}

impl std::fmt::Display for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Files(files) => {
                let names: Vec<_> = files.iter().map(|file| file.seen_from_here().display().to_string()).collect();
                f.write_str(&names.join(":"))
            }
            Self::ServiceAccount { .. } => f.write_str("the pod's service account"),
            Self::Text(_) => f.write_str("the given kubeconfig"),
        }
    }
}

impl Source {
    pub fn read(&self, context: Option<&str>) -> Result<Credentials, Error> {
        match self {
            Self::Files(files) => {
                let any = files.iter().any(File::exists);
                let present = files.iter().filter(|file| !any || file.exists());
                let parsed =
                    present.map(|file| Ok((file.clone(), self.parse(&String::from_utf8_lossy(&file.read()?))?)));
                self.choose(&parsed.collect::<Result<Vec<_>, Error>>()?, context)
            }
            Self::Text(text) => self.choose(&[(File::own(PathBuf::new()), self.parse(text)?)], context),
            Self::ServiceAccount { server, folder } => {
                let (server, certificate_authority) = (Some(server.clone()), Some("ca.crt".into()));
                let cluster = Cluster { server, certificate_authority, ..Cluster::default() };
                let user = AuthInfo { token_file: Some("token".into()), ..AuthInfo::default() };
                let file = File::own(folder.join("token"));
                Ok(Credentials { cluster: inline_cluster(cluster, &file)?, user: inline_user(user, &file)? })
            }
        }
    }

    pub fn unusable(&self, why: impl std::fmt::Display) -> Error {
        Error::new(ErrorKind::BadCredentials, format!("can't use {self}: {why}"))
    }

    fn parse(&self, text: &str) -> Result<Kubeconfig, Error> {
        kubeconfig::parse(text).map_err(|line| {
            let line = line.map(|line| format!(" (see line {line})")).unwrap_or_default();
            self.unusable(format_args!("it is not a valid kubeconfig{line}"))
        })
    }

    fn choose(&self, files: &[(File, Kubeconfig)], context: Option<&str>) -> Result<Credentials, Error> {
        let current = files.iter().find_map(|(_, config)| config.current_context.as_deref().filter(|n| !n.is_empty()));
        let name = context.or(current).ok_or_else(|| self.unusable("it has no current context: pass --context"))?;
        let missing = |what: &str, name: &str| self.unusable(format_args!("it has no {what} {name:?}"));
        let context = files.iter().flat_map(|(_, config)| &config.contexts).find(|context| context.name == name);
        let context = context.and_then(|named| named.context.as_ref()).ok_or_else(|| missing("context", name))?;

        let cluster = files.iter().find_map(|(file, config)| {
            Some((config.clusters.iter().find(|cluster| cluster.name == context.cluster)?.cluster.clone()?, file))
        });
        let (cluster, file) = cluster.ok_or_else(|| missing("cluster", &context.cluster))?;
        let cluster = inline_cluster(cluster, file)?;
        let Some(name) = context.user.as_deref().filter(|name| !name.is_empty()) else {
            return Ok(Credentials { cluster, user: AuthInfo::default() });
        };
        let user = files.iter().find_map(|(file, config)| {
            Some((config.auth_infos.iter().find(|user| user.name == name)?.auth_info.clone().unwrap_or_default(), file))
        });
        let (user, file) = user.ok_or_else(|| missing("user", name))?;
        Ok(Credentials { cluster, user: inline_user(user, file)? })
    }
}

/// Takes the path, and returns that file's content unless the kubeconfig has it already.
fn content(path: &mut Option<String>, has_data: bool, kubeconfig: &File) -> Result<Option<Vec<u8>>, Error> {
    path.take().filter(|path| !has_data && !path.is_empty()).map(|path| kubeconfig.beside(&path).read()).transpose()
}

fn inline_cluster(mut cluster: Cluster, file: &File) -> Result<Cluster, Error> {
    if let Some(pem) = content(&mut cluster.certificate_authority, cluster.certificate_authority_data.is_some(), file)?
    {
        cluster.certificate_authority_data = Some(BASE64_STANDARD.encode(pem));
    }
    Ok(cluster)
}

fn inline_user(mut user: AuthInfo, file: &File) -> Result<AuthInfo, Error> {
    if let Some(pem) = content(&mut user.client_certificate, user.client_certificate_data.is_some(), file)? {
        user.client_certificate_data = Some(BASE64_STANDARD.encode(pem));
    }
    if let Some(pem) = content(&mut user.client_key, user.client_key_data.is_some(), file)? {
        user.client_key_data = Some(BASE64_STANDARD.encode(pem).into());
    }
    // As in kubectl, the file beats a token beside it, since the file is what gets renewed.
    if let Some(token) = content(&mut user.token_file, false, file)? {
        user.token = Some(String::from_utf8_lossy(token.trim_ascii()).into_owned().into());
    }
    if let Some(command) = user.exec.as_mut().and_then(|exec| exec.command.as_mut()).filter(|name| name.contains('/')) {
        *command = file.beside(command).seen_from_here().to_string_lossy().into_owned();
    }
    Ok(user)
}

#[cfg(test)]
mod tests;
