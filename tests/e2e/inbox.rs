//! The inbox over plain HTTP. `tests/peers/browser` drives it in Chromium.

use countersign_client::rpc;
use countersign_client::v1::{self, EventKind, Reason, Role, Scope, State};
use countersign_tests::{Broker, Calls, Run, Setup, Terminal, countersign, eventually};
use reqwest::header::{COOKIE, HeaderMap};

pub const PAGES: [&str; 11] = [
    "/",
    "/review",
    "/conversation?agent=local&session=s",
    "/history",
    "/history?q=touch&state=claimed",
    "/grants",
    "/cron",
    "/cron/runs",
    "/overview",
    "/overview?range=month",
    "/freeze",
];

pub fn http() -> reqwest::ClientBuilder {
    #[expect(deprecated, reason = "ring is the one provider that is built in")]
    let _installed_already = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none())
}

pub struct Browser {
    http: reqwest::Client,
    url: String,
    pub cookie: String,
    /// The start of a signed-in page's address.
    pub base: String,
}

#[derive(Debug)]
pub struct Page {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Browser {
    pub fn new(broker: &Broker) -> Self {
        Self::at(broker.url())
    }

    fn at(url: String) -> Self {
        Self { http: http().build().unwrap(), url, cookie: String::new(), base: String::new() }
    }

    pub async fn signed_in(broker: &Broker, token: &str) -> Self {
        let mut browser = Self::new(broker);
        assert_eq!(browser.sign_in("token", token).await.status, 303);
        browser
    }

    async fn sign_in(&mut self, field: &str, secret: &str) -> Page {
        let page = self.send(self.form("/signin", &[(field, secret)]).header("origin", &self.url)).await;
        self.keep(&page);
        page
    }

    /// Takes up the cookie that a page sets, and the key of the address that it leads to.
    pub fn keep(&mut self, page: &Page) {
        let cookie = page.headers.get("set-cookie").and_then(|cookie| cookie.to_str().unwrap().split(';').next());
        self.cookie = cookie.unwrap_or_default().into();
        let key = page.location().strip_prefix("/s/").and_then(|rest| rest.split('/').next());
        self.base = key.map(|key| format!("/s/{key}")).unwrap_or_default();
    }

    /// The secret of its sign-in, which the inbox sends as a token.
    pub fn secret(&self) -> String {
        self.cookie.split_once('=').unwrap().1.to_owned() + self.base.trim_start_matches("/s/")
    }

    pub async fn get(&self, path: &str) -> Page {
        self.send(self.http.get(format!("{}{}{path}", self.url, self.base))).await
    }

    async fn csrf(&self) -> String {
        between(&self.get("/").await.text, "name=\"csrf\" value=\"", '"')
    }

    pub async fn post(&self, path: &str, fields: &[(&str, &str)]) -> Page {
        self.send(self.form(path, &[fields, &[("csrf", &self.csrf().await)]].concat())).await
    }

    fn form(&self, path: &str, fields: &[(&str, &str)]) -> reqwest::RequestBuilder {
        self.http.post(format!("{}{}{path}", self.url, self.base)).form(fields)
    }

    async fn send(&self, request: reqwest::RequestBuilder) -> Page {
        let response = request.header(COOKIE, &self.cookie).send().await.unwrap();
        Page {
            status: response.status().into(),
            headers: response.headers().clone(),
            text: response.text().await.unwrap(),
        }
    }
}

impl Page {
    pub fn location(&self) -> &str {
        self.headers.get("location").map_or("", |location| location.to_str().unwrap())
    }
}

pub fn between(text: &str, start: &str, end: char) -> String {
    text.split_once(start).unwrap_or_else(|| panic!("{start} is not in {text}")).1.split(end).next().unwrap().into()
}

const APPROVE: &[(&str, &str)] = &[("decision", "approve"), ("scope", "once")];

#[tokio::test]
async fn the_link_that_serve_prints_outlasts_previews_and_works_once() {
    let mut broker = Broker::start("").await;
    assert!(!broker.logs().contains("code="), "a log is no place for it");
    broker.kill().await;
    let mut terminal = Terminal::start(&mut broker.serve());
    terminal.shows("countersign watch").await;
    let code = between(&terminal.screen(), "/signin?code=", '\r');
    let mut browser = Browser::new(&broker);
    assert_eq!(browser.get("/").await.status, 401);
    for _ in 0..3 {
        let preview = browser.get(&format!("/signin?code={code}")).await;
        assert!(preview.status == 200 && !preview.headers.contains_key("set-cookie"));
    }
    let as_token = rpc!(broker.client(&code), approvals.who_am_i, v1::WhoAmIRequest {}).await;
    assert_eq!(as_token.unwrap_err().reason(), Some(Reason::WrongRole));

    let cookie = browser.sign_in("code", &code).await.headers["set-cookie"].to_str().unwrap().to_owned();
    assert!(cookie.contains("HttpOnly") && cookie.contains("SameSite=Lax"), "{cookie}");
    terminal.kill().await;
    broker.revive().await;
    browser.http = http().build().unwrap();
    assert!(browser.get("/").await.text.contains("Nothing is waiting"));
    assert!(Browser::new(&broker).sign_in("code", &code).await.text.contains("has been used"));
    assert!(
        broker.admin().events().await.iter().any(|event| event.kind() == EventKind::SignedIn && event.actor == "admin")
    );
}

#[tokio::test]
async fn a_sign_in_ends_with_its_token_or_on_signing_out_and_is_no_token_itself() {
    let broker = Broker::start("").await;
    let token = broker.new_token("ana", Role::Admin).await;
    let link = broker.cli_as(&token, &["login", "--web"]).finish().await.exits(0).stdout;
    assert!(link.starts_with(&broker.url()));
    let (mut first, second) = (Browser::new(&broker), Browser::signed_in(&broker, &token).await);
    first.sign_in("code", &between(&link, "code=", '\n')).await;

    let secret = &first.secret();
    for command in [&["token", "create", "more", "--role", "admin"][..], &["login", "--web"], &["backup", "copy"]] {
        broker.cli_as(secret, command).finish().await.exits(77).says("not a browser's sign-in");
    }
    assert_eq!(first.post("/signout", &[]).await.status, 303);
    assert_eq!((first.get("/").await.status, second.get("/").await.status), (401, 200));
    broker.admin_cli(&["token", "revoke", "ana"]).finish().await.exits(0);
    assert_eq!(second.get("/").await.status, 401);

    broker.cli_as(&broker.agent_token(), &["login", "--web"]).finish().await.exits(77);
    broker.cli(&["login", "--web"]).finish().await.exits(78).says("only at a terminal");
    assert_eq!(first.sign_in("token", &broker.agent_token()).await.status, 401);
}

#[tokio::test]
async fn only_a_post_from_the_inbox_s_own_form_changes_anything() {
    let broker = Broker::start("").await;
    let (admin, id) = (broker.admin(), broker.agent().hold("touch a").await);
    let browser = Browser::signed_in(&broker, &broker.admin_token()).await;
    let others = Browser::signed_in(&broker, &broker.admin_token()).await.csrf().await;
    let (vote, csrf, before) = (format!("/requests/{id}/vote"), browser.csrf().await, admin.events().await);

    for path in PAGES.into_iter().chain([format!("/requests/{id}").as_str()]) {
        let page = browser.get(path).await;
        assert_eq!(page.status, 200, "{page:?}");
        assert!(page.headers["content-security-policy"].to_str().unwrap().starts_with("default-src 'none'"));
        assert_eq!(Browser::new(&broker).get(path).await.status, 401);
    }
    // A refused edit is shown again at the vote's address, so that one can be reloaded.
    for (path, status) in [(&*vote, 200), ("/unfreeze", 405), ("/signout", 405), (&format!("/grants/{id}/revoke"), 405)]
    {
        assert_eq!(browser.get(&format!("{path}?decision=approve&scope=once&csrf={csrf}")).await.status, status);
    }
    for path in [&vote, "/freeze", "/unfreeze", "/signout", &format!("/grants/{id}/revoke")] {
        for (csrf, site) in [("", "same-origin"), (&others, "same-origin"), (&csrf, "same-site"), (&csrf, "cross-site")]
        {
            let form = browser.form(path, &[APPROVE, &[("csrf", csrf)]].concat()).header("sec-fetch-site", site);
            assert_eq!(browser.send(form).await.status, 403, "{path} {site}");
        }
    }
    for unclear in [&[("decision", "approve")][..], &[("decision", "yes"), ("scope", "once")], &[]] {
        assert_eq!(browser.post(&vote, unclear).await.status, 400);
    }
    assert_eq!(admin.events().await, before);

    assert_eq!(browser.post(&vote, APPROVE).await.status, 303);
    let request = admin.request(&id).await.unwrap();
    assert_eq!((request.state(), &*request.votes[0].identity.as_ref().unwrap().platform), (State::Approved, "inbox"));
}

#[tokio::test]
async fn an_auditor_only_reads_and_a_person_does_what_policy_lets_them() {
    let broker = Broker::start("viewers = ['ben']").await;
    let (agent, admin) = (broker.agent(), broker.admin());
    let (granted, id) = (agent.hold("touch a").await, agent.hold("touch b").await);
    admin.approve(&granted, Scope::Always).await;
    let (vote, revoke) = (format!("/requests/{id}/vote"), format!("/grants/{granted}/revoke"));

    let auditor = Browser::signed_in(&broker, &broker.new_token("eve", Role::Auditor).await).await;
    for path in PAGES.into_iter().chain([format!("/requests/{id}").as_str()]) {
        let page = auditor.get(path).await;
        assert_eq!((page.status, page.text.matches("method=\"post\"").count()), (200, 1), "only signing out: {page:?}");
    }
    for path in [&vote, &revoke, "/freeze", "/unfreeze"] {
        assert_eq!(auditor.post(path, &[APPROVE, &[("id", "1"), ("agent", "*")]].concat()).await.status, 403);
    }

    let unlisted = Browser::signed_in(&broker, &broker.new_token("ben", Role::Person).await).await;
    assert!(!unlisted.get(&format!("/requests/{id}")).await.text.contains("Approve once"));
    assert_eq!(unlisted.post(&vote, APPROVE).await.status, 403);
    assert_eq!(admin.request(&id).await.unwrap().state(), State::Pending);
    assert_eq!(unlisted.post(&revoke, &[]).await.status, 303);
    assert_eq!(admin.grants(Default::default()).await.unwrap(), []);
    assert_eq!(unlisted.post("/freeze", &[("everything", "true")]).await.status, 403);
    assert_eq!(unlisted.post("/freeze", &[("reason", "incident"), ("agent", "*")]).await.status, 303);
    assert_eq!(unlisted.post("/unfreeze", &[("id", "1")]).await.status, 403);
    assert!(auditor.get("/freeze").await.text.contains("incident"));
}

#[tokio::test]
async fn history_is_searched_and_the_overview_counts_it() {
    let broker = Broker::start("[[rule]]\nname = \"touching\"\nrun = [\"touch\"]\nverdict = \"ask\"").await;
    let (agent, admin) = (broker.agent(), broker.admin());
    let mut ids = Vec::new();
    for number in 0..55 {
        ids.push(agent.hold(&format!("touch file-{number}.txt")).await);
    }
    admin.approve(&ids[1], Scope::Once).await;
    admin.deny(&ids[2], "").await;
    let browser = Browser::signed_in(&broker, &broker.admin_token()).await;
    let rows = async |path: &str| browser.get(path).await.text.matches("class=\"row\"").count();

    assert_eq!(rows("/history").await, 50);
    assert_eq!(rows("/history?q=FILE-5+local").await, 6);
    assert_eq!(rows("/history?q=admin+touch").await, 2);
    assert_eq!(rows("/history?state=denied").await, 1);
    assert_eq!(rows(&format!("/history?q={}", ids[1])).await, 2);
    assert_eq!((rows("/").await, rows("/?q=file-54").await), (53, 1));
    assert_eq!(browser.get("/requests/nonsense").await.status, 404);

    let overview = rpc!(admin, operations.get_overview, v1::GetOverviewRequest::default()).await.unwrap();
    let answers = overview.periods.iter().fold((0, 0), |sum, period| (sum.0 + period.approved, sum.1 + period.denied));
    assert_eq!((overview.periods.len(), answers), (24, (1, 1)));
    assert_eq!(overview.answer_times.iter().map(|bucket| bucket.count).sum::<u64>(), 2);
    assert!(overview.rules.contains(&v1::RuleCount { rule: "touching".into(), count: 55 }), "{overview:?}");
}

#[tokio::test]
async fn over_tls_the_cookie_is_secure_and_a_server_s_log_gets_no_link() {
    let certified = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (certificate, key) = (certified.cert.pem(), certified.signing_key.serialize_pem());
    let page = std::fs::read_to_string(countersign_tests::repository().join("docs/reference/inbox.md")).unwrap();
    let settings = between(&page, "```toml\n", '`') + "[tls]\ncert_file = \"server.pem\"\nkey_file = \"server.key\"";
    let files = &[("server.pem", certificate.as_str()), ("server.key", &key)];
    let broker = Broker::with(Setup { settings: &settings, files, ..Setup::default() }).await;
    assert!(broker.logs().contains("countersign login --web") && !broker.logs().contains("code="));

    let mut login = broker.admin_cli(&["login", "--web", "--ca-file"]);
    let link = login.arg(broker.home().join("server.pem")).finish().await.exits(0).stdout;
    let trusted = reqwest::Certificate::from_pem(certificate.as_bytes()).unwrap();
    let mut browser = Browser { http: http().tls_certs_only([trusted]).build().unwrap(), ..Browser::new(&broker) };
    let signed_in =
        browser.sign_in("code", &between(&link, "https://countersign.example.com/signin?code=", '\n')).await;
    let cookie = signed_in.headers["set-cookie"].to_str().unwrap();
    assert!(cookie.starts_with("__Host-") && cookie.contains("Secure"), "{cookie}");
    assert_eq!(browser.get("/").await.status, 200);
}

#[tokio::test]
async fn the_demo_can_be_answered_in_its_inbox() {
    let mut demo = Terminal::start(countersign("/nowhere".as_ref()).arg("demo"));
    demo.shows("uit? ").await;
    let link = between(&demo.screen(), "inbox too: ", '\n');
    let (url, code) = link.trim().split_once("/signin?code=").unwrap();
    let mut browser = Browser::at(url.into());
    browser.sign_in("code", code).await;
    let request = browser.get("/next").await.location().replace(&browser.base, "");
    browser.post(&format!("{request}/vote"), APPROVE).await;
    demo.shows("It ran").await;
    assert_eq!(demo.exit_code().await, Some(0));
}

#[tokio::test]
async fn a_page_lifts_only_the_freeze_that_it_showed() {
    let broker = Broker::start("").await;
    let browser = Browser::signed_in(&broker, &broker.admin_token()).await;
    let shown = async |reason| {
        assert_eq!(browser.post("/freeze", &[("reason", reason), ("everything", "true")]).await.status, 303);
        between(&browser.get("/freeze").await.text, "name=\"id\" value=\"", '"')
    };
    let (earlier, later) = (shown("a drill").await, shown("a leaked key").await);
    assert!(browser.post("/unfreeze", &[("id", &earlier)]).await.text.contains("newer freeze"));
    let page = browser.get("/freeze").await.text;
    assert!(page.contains("a drill") && page.contains("a leaked key"));
    assert_eq!(browser.post("/unfreeze", &[("id", &later)]).await.status, 303);
    assert_eq!(broker.agent().ask("ls").await.state(), State::Allowed);
}

#[tokio::test]
async fn a_person_withdraws_an_approval_that_is_not_yet_spent() {
    let broker = Broker::start("viewers = ['ana']").await;
    let (id, ana) = (broker.agent().hold("touch a").await, broker.new_token("ana", Role::Person).await);
    broker.admin().approve(&id, Scope::Once).await;
    let (browser, page) = (Browser::signed_in(&broker, &ana).await, format!("/requests/{id}"));
    assert!(browser.get(&page).await.text.contains("Withdraw the approval"));
    assert_eq!(browser.post(&format!("{page}/withdraw"), &[]).await.status, 303);
    assert!(browser.get(&page).await.text.contains("Withdrawn by ana"));
}

#[tokio::test]
async fn an_approval_that_expires_is_counted_once() {
    let broker = Broker::start("claim_within = '1s'").await;
    let (admin, id) = (broker.admin(), broker.agent().hold("touch a").await);
    admin.approve(&id, Scope::Once).await;
    eventually("its expiry", async || admin.request(&id).await.unwrap().end_time).await;
    let periods = rpc!(admin, operations.get_overview, v1::GetOverviewRequest::default()).await.unwrap().periods;
    assert_eq!(periods.iter().map(|period| period.approved + period.expired).sum::<u64>(), 1);
}

#[tokio::test]
async fn a_wider_grant_is_offered_listed_and_counted() {
    let broker = Broker::start("").await;
    let (browser, id) =
        (Browser::signed_in(&broker, &broker.admin_token()).await, broker.agent().hold("gh pr create -t a").await);
    assert!(browser.get(&format!("/requests/{id}")).await.text.contains("Always allow `gh pr create …`"));
    browser
        .post(&format!("/requests/{id}/vote"), &[("decision", "approve"), ("scope", "always"), ("similar", "true")])
        .await;
    assert_eq!(broker.agent().ask("gh pr create -t b").await.state(), State::Allowed);
    for page in ["/grants", "/overview"] {
        assert!(browser.get(page).await.text.contains("gh pr create"), "{page}");
    }
}

#[tokio::test]
async fn the_cookie_alone_reads_and_changes_nothing() {
    let broker = Broker::start("").await;
    let (browser, id) =
        (Browser::signed_in(&broker, &broker.admin_token()).await, broker.agent().hold("touch a").await);
    let csrf = browser.csrf().await;
    for base in ["", "/s/000000000000000000000000", "/s/x"] {
        let thief = Browser { cookie: browser.cookie.clone(), base: base.into(), ..Browser::new(&broker) };
        for path in PAGES.into_iter().chain(["/live", "/next"]) {
            let page = thief.get(path).await;
            assert!(page.status == 401 && !format!("{page:?}").contains(&browser.base), "{path}");
        }
        let vote = thief.form(&format!("/requests/{id}/vote"), &[APPROVE, &[("csrf", &csrf)]].concat());
        assert_eq!(thief.send(vote).await.status, 401);
    }
    broker.cli_as(browser.cookie.split_once('=').unwrap().1, &["approve", &id]).finish().await.exits(78);
    assert_eq!(Browser { base: browser.base.clone(), ..Browser::new(&broker) }.get("/").await.status, 401);
}

#[tokio::test]
async fn a_mistyped_address_gets_a_page() {
    let broker = Broker::start("").await;
    let browser = Browser::signed_in(&broker, &broker.admin_token()).await;
    for (path, status) in [("/histroy", 404), ("/history/x", 400), ("/history/999", 404), ("/history?since=soon", 400)]
    {
        let page = browser.get(path).await;
        assert!(page.status == status && page.text.contains("Back to the inbox"), "{path}: {page:?}");
    }
    assert!(Browser::new(&broker).get("/nothing/here").await.text.contains("no such page"));
}

#[tokio::test]
async fn several_are_answered_at_once_but_not_one_that_has_changed() {
    let broker = Broker::start("").await;
    let (agent, admin) = (broker.agent(), broker.admin());
    let ids = [agent.hold("touch a").await, agent.hold("touch b").await, agent.hold("touch c\ntouch d").await];
    let browser = Browser::signed_in(&broker, &broker.admin_token()).await;
    assert!(browser.get("/review").await.text.contains("touch d"));
    admin.deny(&ids[1], "").await;

    let ticks = ids.each_ref().map(|id| format!("request.{id}"));
    assert_eq!(browser.post("/review", &[(&ticks[0], "0")]).await.status, 400);
    let page = browser.post("/review", &[("decision", "approve"), (&ticks[0], "0"), (&ticks[1], "0")]).await.text;
    assert!(page.contains("You approved this.") && page.contains("Too late"), "{page}");
    let states = [State::Approved, State::Denied, State::Pending];
    for (id, state) in ids.iter().zip(states) {
        assert_eq!(admin.request(id).await.unwrap().state(), state);
    }
    assert_eq!(admin.grants(Default::default()).await.unwrap(), []);
}

#[tokio::test]
async fn grants_shows_yolos_and_tells_a_dormant_grant_from_a_live_one() {
    let settings = "retention = '1s'";
    let broker = Broker::with(Setup { policy: "approvers = ['admin', 'ana']", settings, ..Setup::default() }).await;
    let (agent, ana) = (broker.agent(), broker.new_client("ana", Role::Person).await);
    let id = agent.hold("touch hers").await;
    ana.approve(&id, Scope::Always).await;
    assert!(agent.claim(&id, &countersign_tests::shell("touch hers")).await.is_ok());
    broker.admin_cli(&["session", "yolo", "night", "--agent", "local"]).finish().await.exits(0);
    let browser = Browser::signed_in(&broker, &broker.admin_token()).await;
    let page = async |query: &str| browser.get(&format!("/grants?q={query}")).await.text;
    assert!(page("").await.contains("night") && !page("").await.contains("dormant"));
    assert!(page("ANA+hers").await.contains("touch hers") && !page("ana").await.contains("night"));

    broker.apply_policy("").await;
    assert!(page("hers").await.contains("It allows nothing now"));
    assert_eq!(agent.ask("touch hers").await.state(), State::Pending);
    eventually("retention", async || (!page("").await.contains(&format!("requests/{id}"))).then_some(())).await;

    assert_eq!(browser.post("/yolo/end", &[("agent", "local"), ("session", "night")]).await.status, 303);
    assert!(!page("").await.contains("night"));
    broker.cli_as(&browser.secret(), &["session", "yolo", "night", "--agent", "local"]).finish().await.exits(77);
}
