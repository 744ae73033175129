//! Someone at a terminal, with a kubeconfig.

use std::path::PathBuf;
use std::process::Command;

use nodegate_rig::{Cluster, Identity};
use regex_lite::Regex;
use serde_json::{Value, json};

use crate::support::NODEGATE;

pub struct Operator {
    pub kubeconfig: PathBuf,
}

#[derive(Debug)]
pub struct Answer {
    pub code: i32,
    pub text: String,
    pub errors: String,
}

impl Operator {
    pub fn admin(cluster: &Cluster) -> Self {
        Self::with(cluster, &Identity::admin())
    }

    pub fn with(cluster: &Cluster, identity: &Identity) -> Self {
        Self { kubeconfig: cluster.kubeconfig(identity) }
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(NODEGATE);
        command.args(args).env_clear().env("KUBECONFIG", &self.kubeconfig);
        command
    }

    pub fn run(&self, args: &[&str]) -> Answer {
        Answer::of(&mut self.command(args))
    }
}

impl Answer {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [text, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code().unwrap(), text, errors }
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// The exit status and the text, without the paragraphs that contain one of `dropped`, and with ages, boot IDs and
    /// the random ends of names redacted.
    pub fn redacted(&self, dropped: &[&str]) -> String {
        let kept = self.text.split("\n\n").filter(|paragraph| !dropped.iter().any(|text| paragraph.contains(text)));
        let text = format!("exit status {}\n{}{}", self.code, kept.collect::<Vec<_>>().join("\n\n"), self.errors);
        let redactions =
            [(r"\b[0-9a-f]{8}-[0-9a-f-]{27}\b", "BOOT"), (r"-[0-9a-f]{10}\b", ""), (r"\b(\d+[smhd]){1,2}\b", "AGE")];
        redactions.iter().fold(text, |text, (pattern, by)| Regex::new(pattern).unwrap().replace_all(&text, *by).into())
    }
}

/// The time so many seconds ago, as the API server writes it.
pub fn ago(seconds: i64) -> String {
    format!("{:.0}", jiff::Timestamp::now() - jiff::SignedDuration::from_secs(seconds))
}

/// Does what a kubelet does every 10 s.
pub async fn renew_lease(cluster: &Cluster, node: &str, seconds_ago: i64) {
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": node, "namespace": "kube-node-lease"},
        "spec": {"holderIdentity": node, "renewTime": ago(seconds_ago).replace('Z', ".000000Z")},
    });
    cluster.api().apply(&lease).await.unwrap();
}
