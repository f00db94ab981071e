use countersign_client::v1::Scope;
use countersign_tests::{Calls, Laptop, Run, Terminal, eventually};

use super::verdict;

const POLICY: &str = ".local/share/countersign/policy.toml";
const SETTINGS: &str = "{\n  \"permissions\": {\n    \"deny\": [\n      \"Bash(terraform:*)\"\n    ]\n  }\n}\n";

#[tokio::test]
async fn it_shows_its_changes_makes_them_once_and_undoes_them() {
    let laptop = Laptop::with(&[]);
    laptop.write(".claude/settings.json", SETTINGS);
    laptop.script("bin/claude", "echo '2.1.358 (Claude Code)'").await;
    laptop.cli(&["init"]).await.exits(75).says("preset = \"confined\"").says("hook claude").says("--yes");
    assert_eq!([laptop.read(POLICY), laptop.read(".claude/settings.json")], ["", SETTINGS]);

    let mut terminal = Terminal::start(laptop.command("countersign").arg("init"));
    terminal.shows("[y/N]").await;
    terminal.enter("y");
    terminal.shows("/signin?code=").await;
    assert_eq!(terminal.exit_code().await, Some(0));
    assert!(laptop.read(".claude/settings.json").contains("--confine"));
    assert_eq!(
        [verdict(&laptop, "terraform plan").await, verdict(&laptop, "python3 a.py").await],
        ["deny", "allow (confined)"]
    );
    laptop.cli(&["doctor"]).await.exits(0).says("installed for claude");

    let again = laptop.cli(&["init", "--json"]).await.exits(0).json();
    assert!(again["changes"] == serde_json::json!([]) && again["inbox"].is_null(), "{again}");
    let [card] = &laptop.admin().pending().await.unwrap()[..] else { panic!("one test card") };
    assert_eq!(again["test_card"], card.id);

    laptop.script("bin/claude", "echo '2.1.72 (Claude Code)'").await;
    laptop.cli(&["doctor"]).await.exits(1).says("older than");
    laptop.cli(&["init", "--yes", "--observe"]).await.exits(0).says("no test card");
    assert!(!laptop.read(".claude/settings.json").contains("--confine") && laptop.read(POLICY).contains("terraform"));

    laptop.cli(&["init", "--remove", "--yes"]).await.exits(0);
    assert_eq!(laptop.read(".claude/settings.json"), SETTINGS);
    laptop.cli(&["service", "status"]).await.exits(69).says("not running");
}

#[tokio::test]
async fn without_a_sandbox_it_picks_coding_and_without_a_manager_it_says_what_to_do() {
    let laptop = Laptop::with(&[]);
    laptop.script("bin/bwrap", "exit 1").await;
    laptop.cli(&["service", "install"]).await.exits(78).says("countersign serve");
    laptop.cli(&["init", "--yes"]).await.exits(0).says("until this machine restarts").says("No agent was found");
    assert!(laptop.read(POLICY).contains("preset = \"coding\""));
}

/// No user manager runs where the tests do, so a script stands in for it, and starts what the unit says.
#[tokio::test]
async fn the_service_is_a_unit_of_the_users_systemd() {
    let laptop = Laptop::with(&[]);
    let manager = r#"echo "$*" >>~/calls; unit=~/.config/systemd/user/countersign.service
        case $2 in restart) eval "exec env $(sed -n 's/^Environment=//p' $unit) $(sed -n 's/^ExecStart=//p' $unit)" >/dev/null 2>&1 &
            echo $! >~/pid;; disable) kill $(cat ~/pid);; esac"#;
    laptop.script("bin/systemctl", manager).await;
    laptop.cli(&["service", "install"]).await.exits(0).says("countersign.service").says("The broker answers");
    laptop.cli(&["service", "status"]).await.exits(0);
    laptop.cli(&["service", "remove"]).await.exits(0).says("No service is installed");
    assert!(
        laptop.read("calls").contains("--user enable countersign.service")
            && laptop.read("calls").contains("disable --now")
    );
}

/// Scripts stand in for the desktop. This one clicks the notification.
#[tokio::test]
async fn a_card_raises_a_notification_that_opens_it() {
    let laptop = Laptop::with(&[]);
    laptop.script("bin/notify-send", r#"printf '%s\n' "$@" >>~/shown; echo default"#).await;
    laptop.script("bin/xdg-open", "echo $1 >>~/opened").await;
    laptop.cli(&["init", "--yes"]).await.exits(0);
    let mut asking = laptop
        .command("countersign")
        .args(["ask", "--context", "cli", "--tool", "post", "--args", r#"{"text": "<b>"}"#])
        .start();
    let id = laptop.next_card().await.id;
    eventually("the request to be opened", async || {
        laptop.read("opened").contains(&format!("/requests/{id}")).then_some(())
    })
    .await;
    assert!(laptop.read("shown").contains("&lt;b>"));
    laptop.admin().approve(&id, Scope::Once).await;
    asking.finish().await.exits(0);
}
