//! What a run prints about the pools: their figures, or the history of a failure.

use super::Pools;
use super::model::{AGENT_RECORD, CONTROLLER_RECORD, GATE};
use crate::chaos::annotation::record;
use crate::chaos::timeline::log_tail;

impl Pools {
    pub fn print_figures(&self) {
        println!("\nThe pools and their controller:");
        self.journal.print_counts();
        println!("{:>7}  faults in all\n", self.journal.counts.values().sum::<usize>());
        let requests: Vec<_> = self.replicas.iter().flat_map(|replica| replica.proxy.requests()).collect();
        println!("{:>7}  requests of the replicas", requests.len());
        let spoilt = requests.iter().filter(|request| request.fault.is_some()).count();
        println!("{spoilt:>7}  of them failed or held by the proxy");
        println!("{:>7}  versions of the Nodes, all judged", self.judge.versions);
        println!("{:>7}  closings within the budget", self.judge.closings);
        println!("{:>7}  holds", self.judge.holds);
        self.journal.print_rounds();
    }

    /// The failed round: what was done, the replicas' writes and the Nodes' changes, in order.
    pub fn history(&self) -> String {
        let (mut writes, mut logs) = (Vec::new(), String::new());
        for (index, replica) in self.replicas.iter().enumerate() {
            for request in replica.proxy.requests().iter().filter(|it| it.is_write()) {
                let path = request.path();
                if !path.contains("/leases") && !path.ends_with("/events") {
                    let (body, fault) = (request.json(), request.fault.map(|it| format!("{it:?}")).unwrap_or_default());
                    let ledger = body["data"]["ledger.json"].as_str();
                    let target = ledger.unwrap_or(path.trim_start_matches("/api/v1/nodes/"));
                    writes
                        .push((request.at, format!("    replica {index} writes {target}: {:?} {fault}", request.code)));
                }
            }
            logs += &log_tail(&format!("replica {index}"), &replica.process.log());
        }
        let history = self.journal.history(writes, |node| {
            let taints: Vec<_> = node.taints().iter().filter_map(|taint| taint["key"].as_str()).collect();
            let (agent, controller) = (record(node, AGENT_RECORD), record(node, CONTROLLER_RECORD));
            let (state, details) = (&agent["gates"][GATE]["state"], &agent["gate_details"][GATE]);
            format!("{taints:?} agent: {state} {details} controller: {controller}")
        });
        history + &logs
    }
}
