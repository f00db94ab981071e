//! Budgets on rules that allow.

use countersign_client::v1::{Cause, Context, Role, Scope, State};
use countersign_client::{Ask, Client};
use countersign_tests::{Broker, Calls, FakeClock, Run, Setup, eventually, refund, tool};
use futures_util::future::join_all;
use serde_json::json;

use super::assert_refused;

fn limited(limit: &str) -> String {
    format!("[[rule]]\nname = 'small'\ntool = 'refund'\nverdict = 'allow'\nlimit = {{ {limit} }}")
}

async fn passes(agent: &Client, amount: &str) -> bool {
    match agent.gate(Ask::new(refund(amount))).await {
        Ok(_) => true,
        Err(refusal) => {
            assert_refused(refusal.request().unwrap_or_else(|| panic!("{refusal:?}")), Cause::Unattended);
            false
        }
    }
}

#[tokio::test]
async fn sixty_four_racing_callers_spend_all_of_a_budget_and_no_more() {
    for (limit, expected) in
        [("count = 50, per = '1d'", 50), ("count = 50, sum = 'args.amount', max = 2.3, per = '1d'", 23)]
    {
        let mut broker = Broker::start(&limited(limit)).await;
        let tokens = [broker.agent_token(), broker.new_token("other", Role::Agent).await];
        let racers = tokens.iter().cycle().take(64).map(async |token| passes(&broker.client(token), "0.1").await);
        assert_eq!(join_all(racers).await.into_iter().filter(|passed| *passed).count(), expected);
        broker.crash_and_restart().await;
        assert!(!passes(&broker.agent(), "0.1").await);
    }
}

#[tokio::test]
async fn a_spent_budget_asks_and_says_so_and_an_approval_frees_nothing() {
    let policy = limited("sum = 'args.amount', max = 500, per = '1d'");
    let broker = Broker::start(&policy).await;
    let agent = broker.agent();
    assert!(passes(&agent, "\"499.99\"").await);
    let held = agent.ask_for(&refund("0.02")).await;
    assert_eq!((held.state(), Vec::from_iter(held.scopes())), (State::Pending, vec![Scope::Once]));
    let says = "The budget is spent: this would pass its limit of a total amount of 500 in 1 day.";
    broker.admin_cli(&["show", &held.id]).finish().await.says(says);
    broker.admin().approve(&held.id, Scope::Once).await;
    drop(agent.claim(&held.id, &refund("0.02")).await.unwrap());

    broker.apply_policy(&format!("timeout = '1h'\n{policy}")).await;
    for amount in ["-100", "-0.01", "null", "\"ten\"", "[1]", "1e40", "1e-30", "0.010000000000000001"] {
        assert!(!passes(&agent, amount).await, "{amount}");
    }
    let missing = agent.try_submit(&tool("refund", &json!({})), |submit| submit.set_context(Context::Cron)).await;
    assert_refused(&missing.unwrap().request.unwrap(), Cause::Unattended);
    assert!(passes(&agent, "1e-2").await && !passes(&agent, "0.000001").await);
}

#[tokio::test]
async fn a_bypass_does_not_pass_a_spent_budget() {
    let broker = Broker::start(&format!("mode = 'off'\n{}", limited("count = 1, per = '1d'"))).await;
    assert!(passes(&broker.agent(), "1").await && !passes(&broker.agent(), "1").await);
}

#[tokio::test]
async fn a_budget_comes_back_as_time_passes() {
    let broker = Broker::start(&limited("count = 1, per = '1s'")).await;
    assert!(passes(&broker.agent(), "1").await);
    eventually("room in the budget", async || passes(&broker.agent(), "1").await.then_some(())).await;
}

#[tokio::test]
async fn without_a_cluster_a_clock_that_leaps_frees_nothing() {
    let (clock, policy) = (FakeClock::ahead_by(0), limited("count = 1, per = '1h'"));
    let broker = Broker::with(Setup { policy: &policy, env: &clock.env(), ..Setup::default() }).await;
    assert!(passes(&broker.agent(), "1").await);
    for seconds in [7200, -7200, 0] {
        clock.set(seconds);
        assert!(!passes(&broker.agent(), "1").await);
    }
}
