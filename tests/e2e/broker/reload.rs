use std::fs;

use countersign_client::rpc;
use countersign_client::v1::{self, Cause, Reason, State};
use countersign_tests::{Broker, Calls, Run, eventually};

use super::{assert_refused, denying, reason};

#[tokio::test]
async fn a_policy_that_is_applied_is_not_undone_by_the_file_as_it_was_before() {
    let broker = Broker::start("").await;
    let first = broker.agent().ask("ls").await.policy_generation;
    // Long, so that the file is still being loaded when the next one comes.
    let rules = (0..20_000).map(|number| format!("[[rule]]\nrun = ['p{number} x']\nverdict = 'deny'\n"));
    let rules = rules.collect::<Vec<_>>();
    for step in 1..=5 {
        let text = format!("# {step}\n{}", if step % 2 == 1 { rules.concat() } else { denying("ls") });
        let applied = broker.admin().admin().apply_policy(v1::ApplyPolicyRequest { text }).await.unwrap();
        assert_eq!(applied.into_inner().generation, first + step);
    }
}

#[tokio::test]
async fn an_edit_takes_effect_and_a_bad_one_leaves_the_last_good_policy() {
    let mut broker = Broker::start("").await;
    let (agent, file) = (broker.agent(), broker.home().join("policy.toml"));
    let before = agent.ask("touch a").await.policy_generation;
    assert_eq!(agent.ask("ls").await.policy_generation, before, "also of what rules alone allow");

    fs::write(&file, denying("ls")).unwrap();
    let refused =
        eventually("the edit", async || Some(agent.ask("ls").await).filter(|ls| ls.state() == State::Refused)).await;
    assert_eq!(refused.policy_generation, before + 1);

    fs::write(&file, denying("pwd") + "[[rule]]\nname = \"broken\"\nrun = [\"ls\"]\nverdict = \"alow\"\n").unwrap();
    broker.process.says("the last good policy stays").await;
    assert!(broker.logs().contains("policy.toml:9"), "{}", broker.logs());
    assert_refused(&agent.ask("ls").await, Cause::Rule);
    assert_eq!(agent.ask("pwd").await.state(), State::Allowed);

    broker.kill().await;
    broker.serve().finish().await.exits(78).says("alow");
}

#[tokio::test]
async fn an_applied_policy_is_validated_first_and_survives_a_restart() {
    let mut broker = Broker::start("").await;
    let bad = v1::ApplyPolicyRequest { text: "mode = \"of\"".into() };
    assert_eq!(reason(rpc!(broker.admin(), admin.apply_policy, bad).await), Reason::Invalid);

    broker.apply_policy(&denying("ls")).await;
    broker.crash_and_restart().await;
    let active = rpc!(broker.admin(), admin.get_policy, v1::GetPolicyRequest::default()).await.unwrap();
    assert_eq!((active.text, active.generation), (denying("ls"), 2));
}

#[tokio::test]
async fn an_emptied_or_lost_file_drops_no_denial() {
    let mut broker = Broker::start(&denying("ls")).await;
    let file = broker.home().join("policy.toml");
    fs::write(&file, "").unwrap();
    broker.process.says("is empty").await;

    fs::remove_file(&file).unwrap();
    broker.crash_and_restart().await;
    assert_refused(&broker.agent().ask("ls").await, Cause::Rule);
    assert_eq!(fs::read_to_string(file).unwrap(), denying("ls"));
}

#[tokio::test]
async fn an_apply_that_a_crash_cut_short_counts_only_if_it_was_committed() {
    let (earlier, applied) = (denying("touch"), denying("mkdir"));
    for is_committed in [false, true] {
        let mut broker = Broker::start(&earlier).await;
        if is_committed {
            broker.apply_policy(&applied).await;
        }
        broker.kill().await;
        let (file, draft) = (broker.home().join("policy.toml"), broker.home().join("policy.toml.applying"));
        assert!(!draft.exists());
        std::fs::write(&file, &earlier).unwrap();
        std::fs::write(&draft, &applied).unwrap();

        broker.revive().await;
        let (in_force, denied) = if is_committed { (&applied, "mkdir a") } else { (&earlier, "touch a") };
        assert_refused(&broker.agent().ask(denied).await, Cause::Rule);
        assert_eq!((&std::fs::read_to_string(file).unwrap(), draft.exists()), (in_force, false));
    }
}
