//! What a run prints about the NodeGate: its figures, or the history of a failure.

use serde_json::Value;

use super::Objects;
use super::model::{AGENT_RECORD, NAME};
use crate::chaos::annotation::record;
use crate::chaos::timeline::log_tail;

impl Objects {
    pub fn print_figures(&self) {
        println!("\nThe NodeGate and its controller:");
        self.journal.print_counts();
        println!("{:>7}  versions of the Nodes, all judged", self.judge.versions);
        self.journal.print_rounds();
    }

    /// The failed round: what was done, what was published and the Nodes' changes, in order.
    pub fn history(&self) -> String {
        let mut writes = Vec::new();
        for request in self.proxy.requests().iter().filter(|it| it.is_write()) {
            let Some(Ok(publication)) = request.json()["data"]["objects.json"].as_str().map(str::parse::<Value>) else {
                continue;
            };
            let (object, outcome) = (&publication["objects"][NAME], (request.code, request.fault));
            let (stable, candidate) = (&object["stable"]["id"], &object["candidate"]);
            let (id, stage, halt) = (&candidate["revision"]["id"], &candidate["stage"], &object["halt"]);
            writes.push((request.at, format!("    publishes {stable}, then {id} {stage}, halt {halt}: {outcome:?}")));
        }
        let history = self.journal.history(writes, |node| {
            let (agent, state) = (record(node, AGENT_RECORD), format!("{node:?}"));
            let (_version, state) = state.split_once(' ').unwrap_or_default();
            format!("{state} gate: {} objects: {}", agent["gates"][NAME]["state"], agent["objects"])
        });
        history + &log_tail("the controller", &self.controller.log())
    }
}
