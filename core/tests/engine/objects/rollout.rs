//! Shadow, steps, halt and return.

use nodegate_core::model::{Amount, Channel, ConditionStatus};
use nodegate_core::state::SampleState;

use super::*;
use crate::cluster::NO_AGENT;

#[test]
fn a_right_gate_rests_at_each_step_and_reaches_every_node_without_tainting_one() {
    with_each_agent(|agent| {
        let mut cluster = fleet(30, agent);
        let from = cluster.api.events.len();
        apply(&mut cluster, &continuous("right"));
        for (count, expected) in [(0, Phase::Shadow), (1, Phase::Stepping), (3, Phase::Stepping), (30, Phase::Stepping)]
        {
            cluster.wait(seconds(55));
            assert_eq!((updated(&cluster).len(), phase(&cluster)), (count, expected));
            assert_eq!(cluster.nodes_where(|node| node.condition("nodegate/p").is_some()), updated(&cluster));
            cluster.wait(seconds(6));
        }
        let status = cluster.object("team");
        assert_eq!((status.phase, status.nodes.selected, status.nodes.open), (Phase::RolledOut, 30, 30));
        assert!(!has_ever(&cluster, from, |node| !node.taints.is_empty()));
        assert_eq!(reasons(&cluster), ["ShadowStarted", "StepStarted", "StepStarted", "StepStarted", "RolledOut"]);

        cluster.wait(seconds(10));
        let at_rest = (cluster.objects.requests, cluster.controller_writes());
        cluster.wait(seconds(900));
        cluster.restart_controller();
        cluster.wait(seconds(900));
        assert_eq!((cluster.objects.requests, cluster.controller_writes()), at_rest);
        cluster.report("n7", "right", false);
        cluster.wait(seconds(5));
        assert_eq!((cluster.tainted("g"), cluster.object("team").nodes.closed), (vec!["n7"], 1));
        assert_eq!(cluster.object("team").samples[0].node, "n7");
    });
}

#[test]
fn a_wrong_gate_halts_in_shadow_whatever_its_mode_and_the_nodes_age() {
    for (mode, age) in [("continuous", 0), ("every-boot", 0), ("every-boot", 700), ("bootstrap-only", 700)] {
        with_each_agent(|agent| {
            let mut cluster = fleet(5, agent);
            cluster.wait(seconds(age));
            let from = cluster.api.events.len();
            apply(&mut cluster, &object("wrong", &format!("mode = '{mode}'\ncondition = 'nodegate/g'")));
            cluster.wait(ROLLOUT);
            let status = cluster.object("team");
            assert_eq!((status.phase, &*status.conditions[2].reason), (Phase::Halted, "FailedInShadow"));
            assert_eq!(status.samples[0].state, SampleState::Failed);
            assert!(status.samples[0].reason.starts_with("gate g waits for probe p (Down)"), "{:?}", status.samples);
            assert!(!has_ever(&cluster, from, |node| !node.taints.is_empty() || node.conditions.len() > 2));
            assert_eq!(cluster.ledger().taints.len(), 1);
        });
    }
}

#[test]
fn a_change_that_goes_wrong_in_a_step_goes_back_and_is_tried_again_only_on_request() {
    with_each_agent(|agent| {
        let mut cluster = fleet(30, agent);
        roll_out(&mut cluster, &continuous("right"));
        let stable = cluster.object("team").revision.clone();
        apply(&mut cluster, &continuous("better"));
        cluster.wait(seconds(130));
        let canary = updated(&cluster)[0].to_owned();
        cluster.report(&canary, "better", false);
        cluster.wait(seconds(1));
        assert_eq!((phase(&cluster), &*cluster.object("team").conditions[2].reason), (Phase::Halted, "FailedInStep"));
        assert_eq!(cluster.tainted("g"), NONE);
        assert_eq!(cluster.nodes_where(|node| record(node).unwrap().revision.as_ref() == Some(&stable)).len(), 30);

        cluster.report(&canary, "better", true);
        cluster.restart_controller();
        cluster.wait(ROLLOUT);
        assert_eq!(phase(&cluster), Phase::Halted);
        cluster.retry("team");
        cluster.wait(ROLLOUT);
        assert_eq!((phase(&cluster), updated(&cluster).len()), (Phase::RolledOut, 30));
    });
}

#[test]
fn the_tolerance_is_rounded_down_and_a_failing_node_is_in_no_early_step() {
    for (count, failing, expected) in [(19, 1, Phase::Halted), (20, 1, Phase::RolledOut), (39, 2, Phase::Halted)] {
        let mut cluster = fleet(count, ENFORCING);
        (0..failing).for_each(|index| cluster.report(&format!("n{index}"), "right", false));
        apply(&mut cluster, &continuous("right"));
        cluster.wait(seconds(170));
        assert_eq!(cluster.tainted("g"), NONE);
        cluster.wait(ROLLOUT);
        assert_eq!(
            (phase(&cluster), cluster.tainted("g").len()),
            (expected, usize::from(expected == Phase::RolledOut))
        );
    }
}

#[test]
fn nodes_that_were_broken_already_halt_nothing() {
    with_each_agent(|agent| {
        let mut cluster = fleet(6, agent);
        roll_out(&mut cluster, &continuous("right"));
        for (node, probe) in [("n0", "base"), ("n1", "right"), ("n2", "right")] {
            cluster.report(node, probe, false);
            cluster.report(node, "better", false);
        }
        cluster.bypass("n2", "g");
        roll_out(&mut cluster, &continuous("better"));
        assert_eq!(cluster.tainted("g"), ["n0", "n1"]);
    });
}

#[test]
fn a_boot_time_check_that_fails_as_its_predecessor_does_is_excused_unless_it_would_close_the_node() {
    for (next, expected) in [(object("better", ""), Phase::RolledOut), (continuous("better"), Phase::Halted)] {
        let mut cluster = fleet(3, ENFORCING);
        roll_out(&mut cluster, &object("right", ""));
        ["right", "better"].iter().for_each(|probe| cluster.report("n0", probe, false));
        apply(&mut cluster, &next);
        cluster.wait(ROLLOUT);
        assert_eq!((phase(&cluster), cluster.tainted("g")), (expected, vec![]));
    }
}

#[test]
fn a_fix_reaches_a_fleet_that_its_predecessor_has_closed() {
    with_each_agent(|agent| {
        let mut cluster = fleet(4, agent);
        roll_out(&mut cluster, &continuous("right"));
        cluster.report_all("right", false);
        assert_eq!(cluster.tainted("g").len(), 4);
        roll_out(&mut cluster, &continuous("better"));
        assert_eq!(cluster.tainted("g"), NONE);
    });
}

#[test]
fn silent_agents_block_nothing_even_where_one_was_picked_for_a_step() {
    let mut cluster = fleet(6, ENFORCING);
    cluster.kill_agent("n0");
    apply(&mut cluster, &continuous("right"));
    cluster.wait(seconds(30));
    (1..5).for_each(|index| cluster.kill_agent(&format!("n{index}")));
    cluster.wait(ROLLOUT);
    assert_eq!((phase(&cluster), updated(&cluster)), (Phase::RolledOut, vec!["n5"]));
}

#[test]
fn two_wrong_changes_in_force_on_one_node_dont_excuse_each_other() {
    let mut cluster = fleet(1, ENFORCING);
    apply(&mut cluster, &continuous("right"));
    let other = continuous("right").replace("probe.p", "probe.q").replace("'p'", "'q'").replace("gate.g", "gate.h");
    cluster.apply("other", &other, &RolloutPolicy::default());
    cluster.wait(seconds(70));
    cluster.report("n0", "right", false);
    cluster.wait(seconds(1));
    assert_eq!((phase(&cluster), cluster.object("other").phase), (Phase::Halted, Phase::Halted));
    assert_eq!(cluster.taints("n0"), NONE);
}

#[test]
fn a_node_that_reboots_in_a_step_has_the_pause_to_come_up() {
    for (delay, expected) in [(50, Phase::RolledOut), (70, Phase::Halted)] {
        let mut cluster = fleet(1, ENFORCING);
        apply(&mut cluster, &object("right", ""));
        cluster.wait(seconds(65));
        cluster.reboot("n0");
        cluster.report("n0", "base", true);
        cluster.report("n0", "right", false);
        cluster.wait(seconds(delay));
        cluster.report("n0", "right", true);
        cluster.wait(ROLLOUT);
        assert_eq!(phase(&cluster), expected);
    }
}

#[test]
fn a_dry_run_or_a_deletion_frees_every_node_at_once() {
    let dry_run = |path| continuous(path) + "dry_run = true";
    for next in [Some(dry_run("right")), Some(dry_run("wrong")), None] {
        with_each_agent(|agent| {
            let mut cluster = fleet(4, agent);
            roll_out(&mut cluster, &continuous("right"));
            cluster.report_all("right", false);
            let (sent, controller) = (cluster.sent.len(), cluster.controllers[0].id);
            cluster.host("n0").agent.as_mut().unwrap().notices.clear();
            match &next {
                Some(next) => apply(&mut cluster, next),
                None => cluster.delete_object("team"),
            }
            assert_eq!(cluster.tainted("g"), NONE);
            if agent == ENFORCING && next == Some(dry_run("right")) {
                assert_eq!(cluster.sent[sent..].iter().filter(|it| !it.is_from_controller()).count(), 4);
                assert!(
                    cluster.hosts["n0"].agent.as_ref().unwrap().notices.iter().all(|it| it.channel == Channel::Log)
                );
                assert_eq!(cluster.controllers[0].id, controller, "the Nodes were listed again");
            }
            cluster.wait(ROLLOUT);
            assert_eq!(cluster.nodes_where(|node| node.condition("nodegate/p").is_some()).is_empty(), next.is_none());
            assert!(
                next.is_none() || (phase(&cluster), cluster.object("team").nodes.would_close) == (Phase::RolledOut, 4)
            );
        });
    }
}

#[test]
fn the_end_of_a_dry_run_must_prove_itself_even_as_a_return_to_the_stable_revision() {
    for path in ["right", "better"] {
        let mut cluster = fleet(3, ENFORCING);
        roll_out(&mut cluster, &continuous("right"));
        apply(&mut cluster, &(continuous(path) + "dry_run = true"));
        cluster.report_all("right", false);
        let from = cluster.api.events.len();
        apply(&mut cluster, &continuous("right"));
        cluster.wait(ROLLOUT);
        assert_eq!(phase(&cluster), Phase::Halted);
        assert!(!has_ever(&cluster, from, |node| !node.taints.is_empty()));
    }
}

#[test]
fn a_probe_that_no_gate_requires_proves_itself_too() {
    for (path, expected) in [("right", Phase::RolledOut), ("wrong", Phase::Halted)] {
        let mut cluster = fleet(2, ENFORCING);
        apply(&mut cluster, &format!("probe.p = {{ kind = 'file', path = '{path}' }}"));
        cluster.wait(ROLLOUT);
        assert_eq!(phase(&cluster), expected);
        assert_eq!(has_ever(&cluster, 0, |node| node.condition("nodegate/p").is_some()), path == "right");
    }
}

#[test]
fn an_objects_budget_holds_across_its_revisions() {
    with_each_agent(|agent| {
        let mut cluster = fleet(10, agent);
        roll_out(&mut cluster, &(continuous("right") + "max_closed = '2'"));
        let policy =
            RolloutPolicy { steps: vec![Amount::Percent(50)], tolerance: Amount::ALL, ..RolloutPolicy::default() };
        cluster.apply("team", &(continuous("better") + "max_closed = '4'"), &policy);
        cluster.wait(seconds(70));
        assert_eq!(updated(&cluster).len(), 5);
        ["right", "better"].iter().for_each(|probe| cluster.report_all(probe, false));
        cluster.wait(seconds(5));
        let counts = cluster.object("team").nodes;
        assert_eq!((cluster.tainted("g").len(), counts.closed, counts.held), (2, 2, 8));
        cluster.wait(ROLLOUT);
        assert_eq!(cluster.tainted("g").len(), 4);
    });
}

#[test]
fn the_controller_tries_a_gate_of_conditions_on_nodes_with_no_agent() {
    let mut cluster = Cluster::running("objects = true", 4, NO_AGENT);
    (0..4).for_each(|index| cluster.set_condition(&format!("n{index}"), "Cni", ConditionStatus::True));
    let gate = |condition| format!("[gate.g]\nrequire = [{{ condition = '{condition}' }}]\nmode = 'continuous'");
    apply(&mut cluster, &gate("Typo"));
    cluster.wait(ROLLOUT);
    assert_eq!(phase(&cluster), Phase::Halted);
    apply(&mut cluster, &gate("Cni"));
    cluster.wait(seconds(70));
    assert_eq!(cluster.nodes_where(|node| cluster.record(&node.name).is_some()).len(), 1);
    cluster.wait(ROLLOUT);
    assert_eq!((phase(&cluster), cluster.object("team").nodes.updated), (Phase::RolledOut, 4));
    assert!(!has_ever(&cluster, 0, |node| !node.taints.is_empty()));
    cluster.set_condition("n1", "Cni", ConditionStatus::False);
    assert_eq!(cluster.tainted("g"), ["n1"]);
}

#[test]
fn a_gate_with_a_probe_closes_no_node_that_has_no_agent() {
    let mut cluster = Cluster::running("objects = true", 1, NO_AGENT);
    cluster.register("other", REPORTING, &[], &[], Duration::ZERO);
    start(&mut cluster, "other");
    roll_out(&mut cluster, &continuous("right"));
    cluster.reboot("n0");
    assert!(!has_ever(&cluster, 0, |node| !node.taints.is_empty()));
}

#[test]
fn a_restart_of_the_controller_or_an_agent_at_any_point_changes_only_how_long_it_takes() {
    for (at, restarts_agents) in (0..250).step_by(31).flat_map(|at| [(at, false), (at, true)]) {
        let mut cluster = fleet(3, ENFORCING);
        let from = cluster.api.events.len();
        apply(&mut cluster, &continuous("right"));
        cluster.wait(seconds(at));
        let before: Vec<String> = updated(&cluster).into_iter().map(Into::into).collect();
        match restarts_agents {
            true => ["n0", "n1", "n2"].iter().for_each(|name| cluster.restart_agent(name)),
            false => cluster.restart_controller(),
        }
        assert_eq!(updated(&cluster), before);
        cluster.wait(ROLLOUT);
        assert_eq!((phase(&cluster), updated(&cluster).len()), (Phase::RolledOut, 3));
        assert!(!has_ever(&cluster, from, |node| !node.taints.is_empty()));
    }
}
