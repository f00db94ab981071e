use std::net::TcpListener;
use std::os::unix::net::UnixListener;

use countersign_client::v1::{Scope, State};
use countersign_client::{Action, Ask, rpc, v1};
use countersign_tests::{Calls, Laptop, Run, eventually};
use rustix::process::Signal;

use super::{confined, laptop, verdict};

pub async fn apply(laptop: &Laptop, more: &str) {
    let text = format!("preset = 'confined'\n{more}");
    rpc!(laptop.admin(), admin.apply_policy, v1::ApplyPolicyRequest { text }).await.unwrap();
}

#[tokio::test]
async fn a_script_needs_no_card_inside_and_one_to_run_outside() {
    let (laptop, server) = (laptop().await, TcpListener::bind("127.0.0.1:0").unwrap());
    laptop.write_probe(&server);
    laptop.cli(&["run", "--", "sh", "probe.sh"]).await.exits(0);
    assert_eq!((laptop.read("shop/report").as_str(), laptop.cards().await.len()), ("ran ", 0));
    assert!(laptop.admin().events().await.iter().any(|event| event.rules == ["preset:confined"]));

    let mut outside =
        laptop.command("countersign").args(["run", "--context", "cli", "--unconfined", "--", "sh", "probe.sh"]).start();
    let card = laptop.admin().request(&laptop.next_card().await.id).await.unwrap();
    assert!(card.card.unwrap().findings.contains(&"it runs outside the sandbox".to_owned()));
    laptop.admin().approve(&card.id, Scope::Always).await;
    outside.finish().await.exits(0);
    assert_eq!(laptop.read("shop/report"), "ran key env token outside hook server ");

    // The grant is for running outside when that is asked for.
    laptop.cli(&["run", "--context", "cli", "--", "sh", "probe.sh"]).await.exits(0);
    assert_eq!(laptop.read("shop/report"), "ran ");
}

#[tokio::test]
async fn only_what_plainly_needs_the_outside_or_a_person_is_not_confined() {
    let laptop = laptop().await;
    apply(&laptop, "[[rule]]\nrun = './deploy.sh'\nverdict = 'ask'\n[[rule]]\nrun = './wipe.sh'\nverdict = 'deny'")
        .await;
    let mut wrong = Vec::new();
    for (expected, commands) in [
        (
            "allow (confined)",
            &[
                "python3 fix.py",
                "python3 -c 'print(1)' | tail",
                "cargo test",
                "npm run deploy",
                "unknown-tool --all",
                "git status",
                "cat $FILE",
                "(( x++ ))",
                "./server & curl localhost:8000/health",
                "cd web && node a.js > /tmp/a.log",
            ][..],
        ),
        ("allow", &["ls src", "cat ~/notes.txt", "cd src", "git add -A && git commit -m x", "gh pr view 7"]),
        (
            "ask",
            &[
                "git push",
                "curl https://example.com/",
                "curl localhost:8000",
                "docker run x",
                "kubectl apply -f x",
                "npm install",
                "cargo test && git commit -am x",
                "cat .env | python3 a.py",
                "rm -rf src; python3 a.py",
                "rm -rf $DIR",
                "git reset --hard",
                "python3 a.py > ~/out",
                "python3 a.py > CLAUDE.md",
                "cat ~/notes.txt | python3 a.py",
                "cd ~ && python3 a.py",
                "./deploy.sh",
                "sudo python3 a.py",
                "countersign confine --spec '{}' -- ls",
            ],
        ),
        ("deny", &["./wipe.sh", "python3 a.py; rm -rf ~", "countersign init --remove --yes"]),
    ] {
        for command in commands {
            let found = verdict(&laptop, command).await;
            wrong.extend((found != expected).then(|| format!("{command}: {found}")));
        }
    }
    assert_eq!(wrong, [""; 0]);
}

#[tokio::test]
async fn secrets_and_sockets_stay_out() {
    let laptop = laptop().await;
    apply(&laptop, "[[rule]]\nread = 'customers'\nverdict = 'deny'\n[[rule]]\nwrite = './ledger.csv'\nverdict = 'ask'")
        .await;
    for name in ["web/config/.env.production", "customers/2026.csv", "deploy/site.key", "ledger.csv", "../notes.txt"] {
        laptop.write(&format!("shop/{name}"), "canary");
    }
    laptop.write("shop/src/credentials/provider.ts", "source");
    laptop.write("shop/testdata/sample.pem", "sample");
    laptop.write(".gitconfig", "[user]\nname = Ana\n[github]\ntoken = canary-token\n");
    laptop
        .command("git")
        .args(["remote", "add", "origin", "https://ana:canary@example.com/shop"])
        .finish()
        .await
        .exits(0);
    std::fs::create_dir(laptop.path("shop/target")).unwrap();
    let _listeners =
        ["shop/app.sock", "shop/target/app.sock"].map(|name| UnixListener::bind(laptop.path(name)).unwrap());

    laptop.write(
        "shop/script.sh",
        "grep -rl canary . ~ --exclude=script.sh; env; git config user.name; cat src/credentials/* testdata/*
        find . -exec test -S {} ';' -print; echo >>ledger.csv; mv web moved; mv deploy/site.key site; echo done",
    );
    let mut run = laptop.command("countersign");
    run.envs([
        ("GITHUB_TOKEN", "canary"),
        ("CACHE", "redis://ana:canary@localhost"),
        ("COUNTERSIGN_SESSION", "canary"),
        ("STAGE", "test"),
    ]);
    let ran = run
        .args(["run", "--", "bash", "script.sh"])
        .finish()
        .await
        .exits(0)
        .says("Ana\nsourcesampledone")
        .says("STAGE=test");
    let found =
        Vec::from_iter(ran.stdout.lines().filter(|line| line.starts_with(['.', '/']) || line.contains("canary")));
    assert_eq!(found, ["./ledger.csv".to_owned(), laptop.path("shop/ledger.csv").display().to_string()]);
    assert!(
        laptop.read("shop/ledger.csv") == "canary"
            && laptop.path("shop/web").exists()
            && [laptop.read("shop/deploy/site.key"), laptop.read("shop/site")] == ["canary", ""]
    );
}

#[tokio::test]
async fn it_has_pipes_statuses_signals_and_a_scratch_folder() {
    let laptop = laptop().await;
    laptop.write("shop/script.sh", "tr a-z A-Z; exit 7");
    let piped = laptop.command("countersign").args(["run", "--", "bash", "script.sh"]).fed("text").finish().await;
    assert_eq!(piped.exits(7).says("countersign run --unconfined --").stdout, "TEXT");
    laptop.cli(&["run", "--", "no-such-program"]).await.exits(127);

    laptop.write("shop/script.sh", "trap 'echo stopped; exit 9' TERM; echo ready; while :; do sleep 0.05; done");
    let mut waiting = laptop.command("countersign").args(["run", "--", "bash", "script.sh"]).start();
    waiting.says("ready").await;
    waiting.signal(Signal::TERM);
    waiting.finish().await.exits(9).says("stopped");

    let [own, other] = [(); 2].map(|()| tempfile::NamedTempFile::new_in("/tmp").unwrap());
    let named = format!("/tmp/countersign-test{}", own.path().file_name().unwrap().display());
    std::fs::write(&named, "in ").unwrap();
    laptop.write(
        "shop/script.sh",
        &format!(
            "cat $1 >$1.new; echo out >>$1.new; mv $1.new $1; echo kept >/tmp/kept; test ! -e {}",
            other.path().display()
        ),
    );
    laptop.cli(&["run", "--", "bash", "script.sh", &named]).await.exits(0);
    assert_eq!(std::fs::read_to_string(&named).unwrap(), "in out\n");
    std::fs::remove_file(named).unwrap();
    confined(&laptop, "cat /tmp/kept").await.says("kept");
}

#[tokio::test]
async fn a_command_asks_where_no_sandbox_can_be_set_up() {
    let laptop = laptop().await;
    confined(&laptop, "true").await.exits(0);
    laptop.script("bin/bwrap", "echo 'No permissions to create a new namespace' >&2; exit 1").await;
    // Another PATH, so that the last trial does not count.
    let path = format!("{}:/usr/bin", laptop.path("bin").display());
    laptop.write("shop/Makefile", "test:\n\ttouch ran");
    laptop.command("countersign").env("PATH", &path).args(["run", "--", "make", "test"]).finish().await.exits(77);
    laptop.command("countersign").env("PATH", &path).arg("doctor").finish().await.says("user namespaces");
    confined(&laptop, "touch ran").await.exits(1);
    assert!(!laptop.path("shop/ran").exists());
}

#[tokio::test]
async fn an_asker_with_no_sandbox_is_judged_as_under_coding() {
    let laptop = laptop().await;
    let token = laptop.read(".local/share/countersign/agent.token");
    let agent = laptop.admin().with_token(token.trim()).unwrap();
    let ask = |command: &str| {
        Ask::new(Action::shell(command).in_project(laptop.path("shop")).in_directory(laptop.path("shop")))
    };
    assert!(agent.gate(ask("cargo test")).await.unwrap().request().confinement.is_none());
    assert_eq!(agent.gate(ask("python3 fix.py")).await.unwrap_err().request().unwrap().state(), State::Refused);
}

#[tokio::test]
async fn a_scheduled_job_runs_confined() {
    let (laptop, server) = (laptop().await, TcpListener::bind("127.0.0.1:0").unwrap());
    laptop.write_probe(&server);
    let job = "schedule = '* * * * * *'\ndirectory = 'shop'\ncommand = 'sh probe.sh; cp report last'";
    laptop.write("jobs.toml", &format!("[jobs.inside]\n{job}\n[jobs.outside]\n{job}\nunconfined = true"));
    let create = v1::CreateTokenRequest { name: "cron".into(), role: v1::Role::Cron.into(), ..Default::default() };
    let token = rpc!(laptop.admin(), admin.create_token, create).await.unwrap().secret;
    let mut runner = laptop
        .command("countersign")
        .env("COUNTERSIGN_TOKEN", token)
        .args(["cron", "run", "--jobs", "../jobs.toml"])
        .start();
    assert_eq!(
        eventually("a run", async || Some(laptop.read("shop/last")).filter(|report| !report.is_empty())).await,
        "ran "
    );
    runner.says("blocked").await;
    runner.signal(Signal::TERM);
    runner.finish().await;
}
