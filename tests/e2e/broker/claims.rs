use countersign_client::v1::{self, Cause, Reason, Role, Scope, State};
use countersign_client::{Client, Error, RefusalKind, rpc};
use countersign_tests::{Broker, Calls, eventually, shell};
use futures_util::future::join_all;

use super::{assert_refused, denying, reason, state};

async fn claim(agent: &Client, id: &str, command: &str, attempt: usize) -> Result<v1::ClaimResponse, Error> {
    let claim = v1::ClaimRequest {
        id: id.into(),
        action: Some(shell(command).to_wire()),
        attempt: format!("{attempt:032}"),
        ..Default::default()
    };
    rpc!(agent, approvals.claim, claim).await
}

async fn approved(broker: &Broker, command: &str) -> String {
    let id = broker.agent().hold(command).await;
    broker.admin().approve(&id, Scope::Once).await;
    id
}

#[tokio::test]
async fn sixty_four_racing_claims_have_one_winner_who_alone_can_repeat() {
    let mut broker = Broker::start("").await;
    let id = approved(&broker, "touch a").await;
    let agents: Vec<_> = (0..64).map(|_| broker.agent()).collect();
    let race = async || {
        let answers =
            join_all(agents.iter().enumerate().map(|(attempt, agent)| claim(agent, &id, "touch a", attempt))).await;
        assert!(
            answers
                .iter()
                .filter_map(|answer| answer.as_ref().err())
                .all(|error| error.reason() == Some(Reason::Spent))
        );
        answers.iter().enumerate().filter(|(_, answer)| answer.is_ok()).map(|(attempt, _)| attempt).collect::<Vec<_>>()
    };

    let winners = race().await;
    assert_eq!(winners.len(), 1);
    broker.crash_and_restart().await;
    assert_eq!(race().await, winners);
}

#[tokio::test]
async fn once_leaves_nothing_behind() {
    let broker = Broker::start("").await;
    let agent = broker.agent();
    let id = approved(&broker, "rm -r out").await;
    assert!(claim(&agent, &id, "rm -r out", 1).await.unwrap().permitted);

    assert_ne!(agent.hold("rm -r out").await, id);
    assert_eq!(broker.admin().grants(Default::default()).await.unwrap(), []);
}

#[tokio::test]
async fn an_approval_covers_its_own_action_and_agent_only() {
    let broker = Broker::start("").await;
    let agent = broker.agent();
    let id = agent.hold("touch a").await;
    assert_eq!(reason(claim(&agent, &id, "touch a", 1).await), Reason::NotApproved);
    broker.admin().approve(&id, Scope::Once).await;

    for other in [shell("touch b"), shell("touch a").in_directory("/nowhere/else"), shell("touch a").at_site("there")] {
        let refusal = agent.claim(&id, &other).await.unwrap_err();
        assert_eq!(refusal.error().unwrap().reason(), Some(Reason::ActionChanged));
    }
    assert_eq!(
        reason(claim(&broker.new_client("other", Role::Agent).await, &id, "touch a", 1).await),
        Reason::NotFound
    );
    assert!(claim(&agent, &id, "touch a", 1).await.is_ok());
}

#[tokio::test]
async fn a_claim_is_judged_again() {
    let broker = Broker::start("").await;
    let (agent, admin) = (broker.agent(), broker.admin());
    let refusal = async |id: &str, command| agent.claim(id, &shell(command)).await.unwrap_err();
    let ids = [approved(&broker, "touch a").await, approved(&broker, "mkdir b").await];

    broker.apply_policy(&denying("touch")).await;
    let denied = refusal(&ids[0], "touch a").await;
    assert_eq!(denied.kind(), RefusalKind::Refused(Cause::Rule));
    assert!(denied.to_string().contains("Not here."), "{denied}");

    rpc!(admin, admin.freeze, v1::FreezeRequest::default()).await.unwrap();
    assert_eq!(refusal(&ids[1], "mkdir b").await.kind(), RefusalKind::Refused(Cause::Frozen));
    rpc!(admin, admin.unfreeze, v1::UnfreezeRequest::default()).await.unwrap();
    assert_refused(&agent.request(&ids[1]).await.unwrap(), Cause::Frozen);

    let id = approved(&broker, "mkdir c").await;
    broker.apply_policy("approvers = [\"admin\", \"ana\"]\nquorum = 2").await;
    assert_eq!(refusal(&id, "mkdir c").await.kind(), RefusalKind::Refused(Cause::Rule));
}

#[tokio::test]
async fn an_approval_that_nobody_claims_expires() {
    let broker = Broker::start("claim_within = \"1s\"").await;
    let agent = broker.agent();
    let id = approved(&broker, "touch a").await;
    eventually("expiry", async || (state(&agent, &id).await == State::Expired).then_some(())).await;
    assert_eq!(agent.claim(&id, &shell("touch a")).await.unwrap_err().kind(), RefusalKind::Expired);
}

#[tokio::test]
async fn a_key_names_one_request_and_one_action() {
    let mut broker = Broker::start("").await;
    let submit = async |agent: Client, command| {
        agent
            .try_submit(&shell(command), |submit| (submit.session, submit.idempotency_key) = ("".into(), "k1".into()))
            .await
    };
    let first = submit(broker.agent(), "touch a").await.unwrap().request.unwrap();
    broker.crash_and_restart().await;

    assert_eq!(submit(broker.agent(), "touch a").await.unwrap().request.unwrap(), first);
    assert_eq!(reason(submit(broker.agent(), "touch b").await), Reason::KeyReused);
    assert_eq!(reason(submit(broker.agent(), "ls").await), Reason::KeyReused);
    let other = broker.new_client("other", Role::Agent).await;
    assert_ne!(submit(other, "touch a").await.unwrap().request.unwrap().id, first.id);
}

#[tokio::test]
async fn asking_again_rejoins_only_in_the_same_named_session() {
    let broker = Broker::start("").await;
    let agent = broker.agent();
    let in_session = async |session: &str| {
        agent.try_submit(&shell("touch a"), |submit| submit.session = session.into()).await.unwrap().request.unwrap().id
    };
    let id = in_session("one").await;
    assert_eq!(in_session("one").await, id);
    assert_ne!(in_session("two").await, id);
    assert_ne!(in_session("").await, in_session("").await);

    broker.admin().approve(&id, Scope::Once).await;
    assert_eq!(in_session("one").await, id);
}

#[tokio::test]
async fn only_the_claimant_reports_and_the_first_report_stands() {
    let broker = Broker::start("").await;
    let agent = broker.agent();
    let id = approved(&broker, "touch a").await;
    let report = async |attempt: usize, succeeded| {
        let outcome = Some(v1::Outcome { succeeded, exit_code: None, detail: "as it went".into() });
        rpc!(agent, approvals.report, v1::ReportRequest { id: id.clone(), outcome, attempt: format!("{attempt:032}") })
            .await
    };
    assert_eq!(reason(report(1, true).await), Reason::Conflict);
    claim(&agent, &id, "touch a", 1).await.unwrap();
    assert_eq!(reason(report(2, true).await), Reason::Conflict);

    report(1, false).await.unwrap();
    assert_eq!(reason(claim(&agent, &id, "touch a", 1).await), Reason::Spent);
    let outcome = report(1, true).await.unwrap().request.unwrap().outcome.unwrap();
    assert_eq!((outcome.succeeded, &*outcome.detail), (false, "as it went"));
}
