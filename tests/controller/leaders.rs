//! One replica leads at a time, and a change of leader shows on no Node.

use std::net::TcpListener;

use nodegate_rig::{Controller, Fault, FaultProxy, Request};

use crate::support::{Fleet, Member, OTHER, close_one_and_hold_one, most_closed, wait_for_metric};

fn node_writes(controller: &Controller) -> Vec<Request> {
    let is_node_write = |request: &Request| request.is_write() && ["nodes", "events"].contains(&&*request.resource);
    controller.requests().into_iter().filter(is_node_write).collect()
}

/// One node that is closed, one that is held and one that works.
async fn a_full_budget(fleet: &Fleet, config: &str) -> Vec<Member> {
    let members = fleet.add_working_nodes(config, &["a"; 3]).await;
    close_one_and_hold_one(&members).await;
    members
}

#[tokio::test]
async fn a_follower_takes_over_from_a_killed_leader_and_keeps_the_cap() {
    let fleet = Fleet::new().await;
    let config = fleet.config("enforce", "mode = 'continuous'\nmax_closed = 1");
    let mut leader = fleet.leader(&config).await;
    let follower = fleet.replica(&config).started();
    follower.wait_until_ready().await;
    let members = a_full_budget(&fleet, &config).await;
    assert_eq!(follower.metric("nodegate_controller_leader").await, Some(0.0));
    assert_eq!(follower.metric(r#"nodegate_controller_held_nodes{gate="g",pool=""}"#).await, None);
    assert!(!follower.requests().iter().any(Request::is_write));

    leader.kill();
    let time =
        |lease: &serde_json::Value, key| lease["spec"][key].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    let last = fleet.lease().await;
    members[2].set_up(false);
    members[2].wait_until_held().await;
    let lease = fleet.lease().await;
    // Each replica knows the server's time only to the second.
    assert!(time(&lease, "acquireTime").duration_since(time(&last, "renewTime")).as_secs() >= 13, "{last} {lease}");
    assert_eq!(lease["spec"]["leaseTransitions"], 1);

    members[0].set_up(true);
    members[1].wait_until_closed().await;
    assert_eq!(most_closed(&members).await, 1);
}

#[tokio::test]
async fn a_restart_releases_the_lease_and_writes_to_no_node() {
    let fleet = Fleet::new().await;
    let config = fleet.config("off", "mode = 'continuous'\nmax_closed = 1\nrepair_after = '1h'");
    let mut first = fleet.leader(&config).await;
    let _members = a_full_budget(&fleet, &config).await;
    wait_for_metric(&first, "pending_writes", 0.0).await;
    assert!(first.stop().await.success());
    assert_eq!(fleet.lease().await["spec"]["holderIdentity"], "");
    let ledger = fleet.cluster.api().get(&fleet.namespace.ledger_path()).await.unwrap();

    let second = fleet.leader(&config).await;
    fleet.renewals(2).await;
    assert_eq!(second.status().await["pools"][0]["held"], 1);
    assert!(!node_writes(&first).is_empty());
    assert!(node_writes(&second).is_empty(), "{:#?}", node_writes(&second));
    assert_eq!(fleet.cluster.api().get(&fleet.namespace.ledger_path()).await.unwrap(), ledger);
}

#[tokio::test]
async fn a_leader_that_cannot_renew_stops_writing_and_leads_again_later() {
    let fleet = Fleet::new().await;
    let proxy = FaultProxy::start(&fleet.cluster);
    let controller = fleet.replica(&fleet.agentless_config("")).via(proxy.address()).started();
    let member = fleet.add_node(|node| node).await;
    controller.wait_until_leading().await;
    let is_renewal = |request: &nodegate_rig::Exchange| request.is_write() && request.path().contains("/leases");

    // The next renewal conflicts with this one, which is no reason to step down.
    proxy.inject_times(1, Fault::LoseAnswer, is_renewal).wait_for_hits(1).await;
    fleet.renewals(2).await;
    assert!(!controller.log().contains("has lost"));

    let refusals = proxy.inject(Fault::Status(503), is_renewal);
    controller.wait_for_log("has lost").await;
    wait_for_metric(&controller, "leader", 0.0).await;
    let passing = member.set_condition(OTHER, "True").await;
    refusals.wait_for_hits(refusals.hits() + 2).await;
    assert_eq!(member.get().await.version(), passing.version());
    refusals.release().await;
    member.wait_until_open().await;
}

#[tokio::test]
async fn a_replica_whose_port_is_taken_leaves_the_lease_to_one_that_can_be_scraped() {
    let fleet = Fleet::new().await;
    let config = fleet.agentless_config("");
    let mut first = fleet.leader(&config).await;
    let unseen = fleet.replica(&config);
    let squatter = TcpListener::bind(unseen.address()).unwrap();
    let unseen = unseen.started();
    unseen.wait_for_log("can't listen on").await;
    unseen.wait_for_log("following").await;

    first.stop().await;
    first.start();
    first.wait_until_leading().await;
    drop(squatter);
    unseen.wait_until_ready().await;
    assert!(!unseen.requests().iter().any(Request::is_write));
}
