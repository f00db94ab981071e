use countersign_tests::Run;

use super::{ADMIN, Installed, declared};

const AGENT: &str = "cst_the-agent-of-these-tests-has-this-token";
const LS: &[&str] = &["run", "--", "ls"];

#[tokio::test]
async fn settings_outside_the_home_name_files_beside_them_and_nothing_else_is_made() {
    let tokens = declared("admin", "Admin", ADMIN) + &declared("web", "agent", AGENT);
    let settings = format!("\u{feff}key_file = \"key\"\npolicy_file = \"rules.toml\"\n{tokens}site = \"prod\"\n");
    let installed = Installed::new(&settings.replace('\n', "\r\n"));
    installed.write("key", &"5a".repeat(32));
    installed
        .write("rules.toml", "[[rule]]\nname = \"no\"\nrun = [\"pwd\"]\nwhen = 'site == \"prod\"'\nverdict = \"deny\"");
    let mut broker = installed.start().await;

    installed.cli_as(AGENT, LS).finish().await.exits(0);
    installed.cli_as(AGENT, &["run", "--", "pwd"]).finish().await.exits(77);
    let tokens = installed.cli_as(ADMIN, &["token", "list", "--json"]).finish().await.exits(0).json();
    assert_eq!(tokens.as_array().unwrap().len(), 2);
    let home = std::fs::read_dir(installed.folder.path().join("home")).unwrap();
    let mut made: Vec<_> = home.map(|entry| entry.unwrap().file_name()).collect();
    made.sort();
    assert_eq!(made, ["broker.url", "data"]);

    broker.kill().await;
    let mut backup = installed.command(&["backup", "--offline", "copy"]);
    backup.env("COUNTERSIGN_CONFIG", "etc/countersign.toml").finish().await.exits(0);
}

#[tokio::test]
async fn a_token_is_revoked_by_saying_so_and_never_by_its_absence() {
    let (admin, agent) = (declared("admin", "admin", ADMIN), declared("web", "agent", AGENT));
    let installed = Installed::new("");
    let revoked = format!("{agent}revoked = true\n");
    for (listed, works) in [(agent.as_str(), true), ("", true), (&revoked, false), (&agent, false)] {
        installed.write("countersign.toml", &format!("{admin}{listed}"));
        let mut broker = installed.start().await;
        let asked = installed.cli_as(AGENT, LS).finish().await;
        assert_eq!((asked.code == Some(0), asked.stderr.contains("revoked")), (works, !works), "{listed}");
        broker.kill().await;
    }
}

#[tokio::test]
async fn a_known_token_cannot_be_given_another_role() {
    let installed = Installed::new(&declared("ana", "admin", ADMIN));
    installed.start().await.kill().await;
    installed.write("countersign.toml", &declared("ana", "auditor", ADMIN));
    installed.serve().finish().await.exits(78).says("another name, role or site");
}

#[tokio::test]
async fn mistakes_stop_the_start_and_are_named() {
    let accounts = |rest: &str| format!("[service_accounts]\nissuer = \"https://a.test\"\naudience = \"b\"\n{rest}");
    let oidc = "[oidc]\nissuer = 'http://127.0.0.1'\nclient_id = 'a'\n";
    for (settings, complaint) in [
        (declared("ana", "root", ADMIN), "`role` is agent"),
        (declared("Ana B", "admin", ADMIN), "`name` must match"),
        (declared("ana", "admin", ""), "empty text"),
        (declared("ana", "admin", ADMIN).replace("sha256 = \"", "sha256 = \"00"), "64 hexadecimal digits"),
        (declared("ana", "admin", ADMIN) + "revoke = true", "unknown field"),
        (declared("ana", "admin", ADMIN) + &declared("ben", "agent", ADMIN), "the same `sha256`"),
        (accounts("jwks_file = 'a'\njwks_url = 'b'"), "one of jwks_file and jwks_url"),
        (accounts("jwks_url = 'ftp://127.0.0.1'"), "an https URL"),
        (oidc.into(), "needs `public_url`"),
        (oidc.replace("http:", "ftp:"), "an https URL"),
        (format!("public_url = 'http://127.0.0.1'\n{oidc}client_secret_file = 'absent'"), "absent"),
        (accounts("jwks_file = \"countersign.toml\""), "not a JWKS"),
        (accounts("jwks_file = \"keys.json\"").replace("\"b\"", "\"https://a.test\""), "must not be the issuer"),
    ] {
        Installed::new(&settings).serve().finish().await.exits(78).says(complaint);
    }
    Installed::new("").command(&["serve", "--config", "absent.toml"]).finish().await.exits(78).says("absent.toml");
}

#[tokio::test]
async fn a_declared_token_that_the_backup_does_not_know_is_suspended_after_a_restore() {
    let (admin, agent) = (declared("admin", "admin", ADMIN), declared("web", "agent", AGENT));
    let installed = Installed::new(&admin);
    let mut broker = installed.start().await;
    installed.cli_as(ADMIN, &["backup", "copy"]).finish().await.exits(0);
    broker.kill().await;
    let home = installed.folder.path().join("home");
    std::fs::remove_dir_all(home.join("data")).unwrap();
    installed.command(&["restore", "copy"]).finish().await.exits(0);

    installed.write("countersign.toml", &format!("{admin}{agent}"));
    let mut broker = installed.start().await;
    let new_admin = std::fs::read_to_string(home.join("admin.token")).unwrap();
    installed.cli_as(&new_admin, &["unfreeze"]).finish().await.exits(0);
    installed.cli_as(AGENT, LS).finish().await.says("this token is suspended");
    broker.kill().await;

    let later = "cst_a-token-that-is-declared-once-all-is-over";
    installed.write("countersign.toml", &declared("shop", "agent", later));
    let _broker = installed.start().await;
    installed.cli_as(later, LS).finish().await.exits(0);
}
