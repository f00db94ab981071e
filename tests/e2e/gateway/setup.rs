//! From nothing to the first approval, and the settings.

use std::fmt::Display;
use std::os::unix::fs::PermissionsExt;

use countersign_tests::{Broker, Calls, Port, Run, Setup, countersign, eventually, repository, soon};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::fake::{Fake, Kind, ROOM, SECRET};
use super::on_every_platform;
use super::stage::{ANA, STRANGER, keeps_its_secrets};

on_every_platform!(setup_leads_to_the_first_approval, setup_saves_nothing_for_a_wrong_token);

async fn setup_leads_to_the_first_approval(kind: Kind) {
    let fake = Fake::start(kind).await;
    let broker = Broker::with(Setup { env: &[("NO_PROXY", "*")], ..Setup::default() }).await;
    let policy = || std::fs::read_to_string(broker.home().join("policy.toml")).unwrap();
    let (before, typed) =
        (policy(), kind.credentials().iter().map(|(_, value)| format!("{value}\r\n")).collect::<String>());
    let mut setup = broker
        .cli(&["setup", &kind.name(), "--api-url", &fake.url(), "--json"])
        .env("NO_PROXY", "*")
        .fed(typed)
        .start();
    let code = eventually("a code", async || {
        // A line is written in pieces, so only a whole one counts.
        setup
            .stderr()
            .split_inclusive('\n')
            .find_map(|line| line.strip_prefix("    ")?.strip_suffix('\n'))
            .map(str::to_owned)
    })
    .await;
    fake.say(STRANGER, "/start 00000", None).await;
    fake.say(ANA, &format!("/start {code}"), None).await;

    let done = setup.finish().await.exits(0).says("a bot of its own");
    assert_eq!([&done.json()["account"], &done.json()["target"]], [&kind.account(ANA), &kind.target(ROOM)]);
    assert!(before.lines().filter(|line| line.starts_with('#')).all(|comment| policy().contains(comment)));
    assert!(policy().ends_with(&format!("[people.admin]\n{} = [{:?}]\n", kind.name(), kind.account(ANA))));
    assert!(!std::fs::read_to_string(broker.home().join("gateway.toml")).unwrap().contains(SECRET));
    let secret_file = broker.home().join(format!("{}.{}", kind.name(), kind.credentials().last().unwrap().0));
    assert_eq!(secret_file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    keeps_its_secrets(&setup);

    // The running broker takes up the new policy and starts its own gateway.
    eventually("both to be in force", async || {
        (broker.logs().contains("the gateway is running") && broker.logs().matches("policy in force").count() == 2)
            .then_some(())
    })
    .await;
    let test_card = fake.card("test card").await;
    fake.click(ANA, &test_card, "Allow once").await;
    fake.closed(&test_card, "Policy knows you as: admin").await;

    let mut run = broker.cli(&["run", "--context", "cli", "--", "touch", "done.txt"]).start();
    let card = fake.card(&broker.next_pending().await.id).await;
    fake.click(ANA, &card, "Allow once").await;
    run.finish().await.exits(0);
    assert!(broker.workspace().join("done.txt").exists());
    fake.closed(&card, "approved by admin").await;

    // A second setup with a new token changes only the file's time.
    let starts = || broker.logs().matches("the gateway is running").count();
    let (starts_before, settings) = (starts(), std::fs::File::open(broker.home().join("gateway.toml")).unwrap());
    settings.set_modified(std::time::SystemTime::now()).unwrap();
    eventually("a fresh start", async || (starts() > starts_before).then_some(())).await;

    std::fs::write(broker.home().join("gateway.toml"), "[slak]").unwrap();
    eventually("a complaint", async || broker.logs().contains("keeps its last good settings").then_some(())).await;
    fake.card(&broker.agent().hold("rm a").await).await;
    keeps_its_secrets(&broker.process);
}

async fn setup_saves_nothing_for_a_wrong_token(kind: Kind) {
    let (fake, home) = (Fake::start(kind).await, tempfile::tempdir().unwrap());
    let mut setup = countersign(home.path());
    setup
        .args(["setup", &kind.name(), "--api-url", &fake.url()])
        .env("NO_PROXY", "*")
        .fed("wrong-s3cr3t\nwrong-s3cr3t\n");
    assert!(!setup.finish().await.exits(78).says("the platform refuses").stderr.contains(SECRET));
    assert_eq!(home.path().read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn bad_settings_are_named_and_never_quoted() {
    let (broker, nobody) = (Broker::start("").await, Port::reserve());
    let gateway = async || broker.admin_cli(&["gateway"]).finish().await;
    gateway().await.exits(78).says("countersign setup");
    std::fs::write(broker.home().join("token"), "s3cr3t").unwrap();
    for (settings, complaint) in [
        ("", "add one of [slack]"),
        ("takeover = \"0s\"", "`takeover` must be"),
        ("inbox_url = \"example.com\"", "starts with https://"),
        ("[telegram]\nbot_token = \"s3cr3t\"", "line 3: unknown field `bot_token`"),
        ("[telegram]\nbot_token_file = \"s3cr3t\"", "cannot read `telegram.bot_token_file`"),
        ("telegram = \"s3cr3t\"", "not a string"),
        ("[discord]", "$COUNTERSIGN_DISCORD_BOT_TOKEN"),
        ("[slack]\nbot_token_file = \"token\"", "slack.app_token_file"),
        ("[webhooks.pager]\nurl = \"http://127.0.0.1:1/\"\nsecret_file = \"token\"", "in base64"),
        ("\u{feff}[telegram]\r\nbot_token_file = \"token\"\r\n", "--role gateway"),
    ] {
        std::fs::write(broker.home().join("gateway.toml"), on_loopback(settings, &nobody)).unwrap();
        assert!(!gateway().await.exits(78).says(complaint).stderr.contains(SECRET));
    }
}

#[tokio::test]
async fn a_busy_port_stops_serve_at_the_start_and_later_leaves_the_gateway_as_it_was() {
    let (busy, free, nobody) = (std::net::TcpListener::bind("127.0.0.1:0").unwrap(), Port::reserve(), Port::reserve());
    let settings = |port: &dyn Display| format!("listen = \"{port}\"\n[webhooks.pager]\nurl = \"http://{nobody}/\"");
    let (on_busy, on_free) = (settings(&busy.local_addr().unwrap()), settings(&free));
    let env = [("COUNTERSIGN_WEBHOOKS_PAGER_SECRET", &*"A".repeat(32))];
    let launch = |text| Broker::launch(Setup { files: &[("gateway.toml", text)], env: &env, ..Setup::default() });
    launch(&on_busy).process.finish().await.exits(78).says("the gateway cannot listen on");

    let mut broker = launch(&on_free).listening().await;
    broker.process.says("the gateway is running").await;
    std::fs::write(broker.home().join("gateway.toml"), &on_busy).unwrap();
    broker.process.says("keeps its last good settings: the gateway cannot listen on").await;
    std::fs::write(broker.home().join("gateway.toml"), &on_free).unwrap();
    let starts = || broker.logs().matches("the gateway is running").count();
    eventually("a fresh start on the same port", async || (starts() >= 2).then_some(())).await;
    let mut call = TcpStream::connect(free.to_string()).await.unwrap();
    call.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").await.unwrap();
    let mut answer = String::new();
    soon(call.read_to_string(&mut answer)).await.unwrap();
    assert!(answer.ends_with("ok\n"), "{answer}");
}

#[tokio::test]
async fn the_examples_in_the_docs_load() {
    let (broker, nobody, mut loaded) = (Broker::start("").await, Port::reserve(), 0);
    for page in ["chat", "slack", "telegram", "feishu", "discord", "webhooks"] {
        let page = std::fs::read_to_string(repository().join(format!("docs/reference/{page}.md"))).unwrap();
        for example in page.split("```toml\n").skip(1).map(|rest| rest.split_once("```").unwrap().0) {
            loaded += 1;
            if example.starts_with("# policy.toml") {
                broker.apply_policy(example).await;
                continue;
            }
            let home = tempfile::tempdir().unwrap();
            for file in example.lines().filter_map(|line| line.split_once("_file = \"")?.1.split('"').next()) {
                std::fs::write(home.path().join(file), "A".repeat(32)).unwrap();
            }
            let settings = on_loopback(&example.replace("127.0.0.1:7745", "127.0.0.1:0"), &nobody);
            std::fs::write(home.path().join("gateway.toml"), settings).unwrap();
            let mut gateway = countersign(home.path());
            gateway.arg("gateway").env("COUNTERSIGN_URL", format!("http://{nobody}")).env("COUNTERSIGN_TOKEN", "none");
            gateway.start().says("A gateway between").await;
        }
    }
    assert!(loaded >= 8);
}

/// So that no settings in these tests lead to a real platform.
fn on_loopback(settings: &str, port: &Port) -> String {
    let mut settings = settings.replace("https://", &format!("http://{port}/"));
    for table in ["[slack]", "[telegram]", "[feishu]", "[discord]"] {
        settings = settings.replace(table, &format!("{table}\napi_url = \"http://{port}\""));
    }
    settings
}
