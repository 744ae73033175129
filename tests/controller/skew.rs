//! This controller with agents of the released version, and with agents that change version under it.

use std::path::{Path, PathBuf};

use nodegate_rig::{Agent, Snapshot, released_agent};
use serde_json::{Value, json};

use crate::support::{Fleet, Member, NODEGATE, UP, close_one_and_hold_one, most_closed};

const CONTINUOUS: &str = "mode = 'continuous'";
const BUDGET: &str = "mode = 'continuous'\nmax_closed = 1";

fn released() -> Option<PathBuf> {
    released_agent().inspect_err(|error| nodegate_skip::skip(&format!("{error:#}"))).ok()
}

/// Stops the node's agent if it has one, and waits until the new one has written.
async fn run_agent(fleet: &Fleet, member: &mut Member, binary: &Path, config: &str) {
    if let Some(agent) = &mut member.agent {
        agent.stop().await;
    }
    let key = format!("nodegate/state-{}", fleet.name);
    let writer = |node: &Snapshot| node.annotation(&key).map(|text| text.parse::<Value>().unwrap()["writer"].take());
    let before = writer(&member.get().await);
    member.agent = Some(Agent::new(binary, config).on(&member.node, &member.host).started());
    member.watcher.wait_for("the new process writes", |node| writer(node) != before).await;
}

async fn two_failing_nodes(fleet: &Fleet, binary: &Path, config: &str) -> Vec<Member> {
    let mut members = Vec::new();
    for _ in 0..2 {
        let mut member = fleet.add_node(|node| node).await;
        member.set_up(true);
        run_agent(fleet, &mut member, binary, config).await;
        member.wait_until_open().await;
        members.push(member);
    }
    close_one_and_hold_one(&members).await;
    members
}

#[tokio::test]
async fn the_budget_holds_while_reporting_agents_are_upgraded_and_rolled_back() {
    let Some(released) = released() else { return };
    let fleet = Fleet::new().await;
    let (old, new) = (fleet.config("off", CONTINUOUS), fleet.config("off", BUDGET));
    let _controller = fleet.leader(&new).await;
    let mut members = two_failing_nodes(&fleet, &released, &old).await;
    let before = [members[0].get().await, members[1].get().await];

    for (binary, config) in [(Path::new(NODEGATE), &new), (&released, &old)] {
        for member in &mut members {
            run_agent(&fleet, member, binary, config).await;
            fleet.renewals(1).await;
        }
    }
    let verdict =
        |node: &Snapshot| json!([node.taints(), node.status(UP), node.condition(UP).unwrap()["lastTransitionTime"]]);
    for (member, before) in members.iter().zip(&before) {
        for later in member.history_since(before).await {
            assert_eq!(verdict(&later), verdict(before));
        }
    }
    members[0].set_up(true);
    members[1].wait_until_closed().await;
    assert_eq!(most_closed(&members).await, 1);
}

#[tokio::test]
async fn an_enforcing_agent_that_is_rolled_back_leaves_the_budget() {
    let Some(released) = released() else { return };
    let fleet = Fleet::new().await;
    let (old, new) = (fleet.config("enforce", CONTINUOUS), fleet.config("enforce", BUDGET));
    let _controller = fleet.leader(&new).await;
    let mut members = two_failing_nodes(&fleet, NODEGATE.as_ref(), &new).await;
    let closed = members[0].get().await;

    for member in &mut members {
        run_agent(&fleet, member, &released, &old).await;
    }
    let unheld = members[1].wait_until_closed().await;
    fleet.renewals(2).await;
    // The controller doesn't contest either taint.
    for (member, since) in members.iter().zip([&closed, &unheld]) {
        assert!(member.history_since(since).await.iter().all(|node| node.has_taint(&fleet.taint)));
        member.set_up(true);
        member.wait_until_open().await;
    }
}
