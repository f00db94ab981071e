//! A clock that is wrong for a while, under libfaketime.

use std::time::{Duration, SystemTime};

use countersign_client::time::{system_time, time_until};
use countersign_client::v1::{self, EventKind, Role, Scope, SlotState, State};
use countersign_client::{Client, rpc};
use countersign_tests::{Broker, Calls, FakeClock, Run, SESSION, Setup, eventually};

use super::{assert_diagnosed, diagnosis, metric};

const HOUR: i64 = 3600;
const YEAR: i64 = 8760 * HOUR;
const POLICY: &str = "claim_within = '2s'\n[agents.cron]\nmode = 'off'";

async fn start(clock: &FakeClock, settings: &str) -> Broker {
    Broker::with(Setup { policy: POLICY, settings, env: &clock.env(), ..Setup::default() }).await
}

async fn token_for(broker: &Broker, lifetime: Duration) -> Client {
    let (name, role, lifetime) = ("brief".into(), Role::Agent.into(), Some(lifetime.into()));
    let create = v1::CreateTokenRequest { name, role, lifetime, ..Default::default() };
    broker.client(&rpc!(broker.admin(), admin.create_token, create).await.unwrap().secret)
}

async fn works(client: &Client) -> bool {
    rpc!(client, approvals.who_am_i, v1::WhoAmIRequest {}).await.is_ok()
}

/// Starts a yolo, an approval and a token of two seconds each, and answers a wait for all to end.
async fn brief_terms(broker: &Broker, command: &str) -> impl Future<Output = ()> + use<> {
    let (agent, admin, token) = (broker.agent(), broker.admin(), token_for(broker, Duration::from_secs(2)).await);
    let id = agent.hold(command).await;
    admin.approve(&id, Scope::Once).await;
    let duration = Some(Duration::from_secs(2).into());
    rpc!(admin, admin.set_yolo, v1::SetYoloRequest { agent: "local".into(), session: SESSION.into(), duration })
        .await
        .unwrap();
    async move {
        eventually("the token's end", async || (!works(&token).await).then_some(())).await;
        eventually("the approval's end", async || agent.request(&id).await.unwrap().end_time).await;
        eventually("the yolo's end", async || (agent.ask("touch free").await.state() == State::Pending).then_some(()))
            .await;
    }
}

#[tokio::test]
async fn after_a_wrong_clock_nothing_outlives_its_term_or_is_erased_early() {
    for (error, is_restarted) in [(YEAR, true), (YEAR, false), (2 * HOUR, true), (-2 * HOUR, false), (-YEAR, true)] {
        let clock = FakeClock::ahead_by(0);
        let mut broker = start(&clock, "retention = '1h'").await;
        let (admin, lasting) = (broker.admin(), token_for(&broker, Duration::from_hours(1)).await);
        let trail = admin.events().await;
        let set_clock = async |broker: &mut Broker, to| {
            if is_restarted {
                broker.kill().await;
            }
            clock.set(to);
            if is_restarted {
                broker.revive().await;
            }
        };
        set_clock(&mut broker, error).await;
        let made_meanwhile = brief_terms(&broker, "touch meanwhile").await;
        set_clock(&mut broker, 0).await;
        made_meanwhile.await;
        brief_terms(&broker, "touch afterwards").await.await;

        assert!(works(&lasting).await, "{error}");
        assert!(admin.events().await.starts_with(&trail), "{error}");
        let next = broker.agent().ask("touch next").await;
        assert!(system_time(next.create_time.unwrap()).unwrap().elapsed().is_ok_and(|age| age.as_secs() < 60));
        assert!((800..=901).contains(&time_until(next.deadline.unwrap()).as_secs()));
        assert_diagnosed(&broker, "clock", "warning", if error > 0 { "set back" } else { "set ahead" }).await;
        assert!(metric(&broker, "countersign_clock_jumps_total", "").await >= 1.0);
        broker.admin_cli(&["audit", "verify"]).finish().await.exits(0);
    }
}

#[tokio::test]
async fn a_month_away_ends_what_was_open_and_is_no_fault() {
    let clock = FakeClock::ahead_by(0);
    let mut broker = start(&clock, "").await;
    let (id, token) = (broker.agent().hold("touch a").await, token_for(&broker, Duration::from_hours(24)).await);
    broker.stop().await;
    clock.set(30 * 24 * HOUR);
    broker.revive().await;
    eventually("the expiry", async || broker.agent().request(&id).await.unwrap().end_time).await;
    assert!(!works(&token).await);
    assert_eq!(diagnosis(&broker, "clock").await, []);
    assert!(broker.admin().events().await.iter().all(|event| event.kind() != EventKind::ClockJumped));
}

#[tokio::test]
async fn jobs_go_on_by_themselves_once_the_clock_is_corrected() {
    // The second is short enough for the slots that were given up to be the very next ones.
    for error in [YEAR, 600] {
        let clock = FakeClock::ahead_by(0);
        let broker = start(&clock, "").await;
        let jobs = "[jobs.tick]\nschedule = '* * * * * *'\ncommand = 'true'\ndirectory = '.'\nstart_deadline = '5s'";
        std::fs::write(broker.workspace().join("jobs.toml"), jobs).unwrap();
        let mut runner =
            broker.cli_as(&broker.new_token("cron", Role::Cron).await, &["cron", "run", "--jobs", "jobs.toml"]);
        let _runner = runner.env("COUNTERSIGN_URL", broker.url()).envs(clock.env()).start();

        let admin = broker.admin();
        for ahead in [0, error, 0] {
            clock.set(ahead);
            let since = SystemTime::now() + Duration::from_secs(ahead.unsigned_abs());
            let is_new = |slot: &v1::Slot| {
                let scheduled = system_time(slot.name.as_ref().unwrap().schedule_time.unwrap()).unwrap();
                slot.state() == SlotState::Succeeded
                    && scheduled.duration_since(since).is_ok_and(|after| after.as_secs() < 100)
            };
            eventually(format!("a run with the clock at {ahead}"), async || {
                let mut list = v1::ListSlotsRequest { page_size: 1000, ..Default::default() };
                loop {
                    let page = rpc!(admin, workers.list_slots, list.clone()).await.unwrap();
                    if page.slots.iter().any(is_new) || page.next_page_token.is_empty() {
                        return page.slots.into_iter().find(is_new);
                    }
                    list.page_token = page.next_page_token;
                }
            })
            .await;
        }
    }
}
