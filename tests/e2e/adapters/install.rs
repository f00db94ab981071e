use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;

use countersign_tests::{Broker, Finished, Run, countersign};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use super::hook::{denial, is_allowed, shell};

/// Each host's settings file, and the list in it that holds the hook.
const HOSTS: [(&str, &str, &str); 3] = [
    ("claude", ".claude/settings.json", "PreToolUse"),
    ("gemini", ".gemini/settings.json", "BeforeTool"),
    ("cursor", ".cursor/hooks.json", "preToolUse"),
];

struct User {
    home: TempDir,
    countersign_home: PathBuf,
}

impl User {
    fn new() -> Self {
        Self {
            home: tempfile::Builder::new().prefix("it's mine").tempdir().unwrap(),
            countersign_home: "/nowhere".into(),
        }
    }

    async fn install(&self, args: &[&str]) -> Finished {
        let mut command = countersign(&self.countersign_home);
        for name in ["CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "HERMES_HOME"] {
            command.env_remove(name);
        }
        command.env("HOME", self.home.path()).current_dir(&self.home).arg("install").args(args).finish().await
    }

    fn path(&self, file: &str) -> PathBuf {
        self.home.path().join(file)
    }

    fn write(&self, file: &str, text: impl ToString) {
        std::fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        std::fs::write(self.path(file), text.to_string()).unwrap();
    }

    fn read(&self, file: &str) -> String {
        std::fs::read_to_string(self.path(file)).unwrap()
    }

    fn json(&self, file: &str) -> Value {
        serde_json::from_str(&self.read(file)).unwrap()
    }
}

#[tokio::test]
async fn it_keeps_what_is_there_is_repeatable_and_can_be_undone() {
    for (host, file, event) in HOSTS {
        let user = User::new();
        let own = json!({ "matcher": "Bash", "hooks": [{ "type": "command", "command": "lint" }] });
        let original = format!(
            "{:#}\n",
            json!({ "version": 1, "zebra": "secret", "hooks": { event: [own], "Stop": [] }, "a": 1 })
        );
        user.write(file, &original);

        let preview = user.install(&[host, "--dry-run"]).await.exits(0).says("Would update").says("hook ");
        assert!(user.read(file) == original && !preview.stdout.contains("secret"));
        user.install(&[host]).await.exits(0).says("Updated");
        user.install(&[host]).await.exits(0).says("Already installed");
        user.write(file, user.read(file).replace("/countersign hook", "/renamed hook"));
        let changed = user.install(&[host, "--wait", "2m", "--json"]).await.exits(0).json();
        assert_eq!(changed["changes"][0]["action"], "update");

        let entries = user.json(file)["hooks"][event].take();
        assert!(entries[0] == own && entries[2].is_null(), "{entries}");
        let hook = entries[1].pointer("/hooks/0").unwrap_or(&entries[1]);
        assert_eq!(hook["timeout"], if host == "gemini" { i32::MAX } else { 150 });
        assert!(hook["onFailure"] == "block" || hook["failClosed"] == true || host == "gemini");
        assert!(!user.path(".gemini/policies").exists(), "Gemini would follow it where it runs no hook");

        user.install(&[host, "--remove"]).await.exits(0);
        assert_eq!(user.read(file), original);
        user.install(&[host, "--remove"]).await.exits(0).says("Nothing to remove");
    }
}

#[tokio::test]
async fn the_installed_command_finds_the_broker_and_denies_without_the_binary() {
    let broker = Broker::start("mode = 'off'").await;
    let user = User { countersign_home: broker.home(), ..User::new() };
    for (host, file, event) in HOSTS {
        user.install(&[host]).await.exits(0).says("Created");
        let entry = user.json(file)["hooks"][event][0].take();
        let line = entry.pointer("/hooks/0").unwrap_or(&entry)["command"].as_str().unwrap();
        let run = async |line: &str, input: String| {
            let mut sh = Command::new("/bin/sh");
            sh.args(["-c", line]).env_clear().env("PATH", "/usr/bin:/bin").fed(input).finish().await
        };
        is_allowed(host, run(line, shell(host, "touch a").to_string()).await);
        denial(host, &run(line, String::new()).await);
        run(&line.replace("/countersign ", "/gone "), String::new()).await.exits(2).says("not permitted");
    }
}

#[tokio::test]
async fn a_file_as_it_was_saved_keeps_its_link_mode_and_line_breaks() {
    let user = User::new();
    user.write("dotfiles/claude.json", "\u{feff}{\r\n\t\"model\": \"x\"\r\n}\r\n");
    std::fs::set_permissions(user.path("dotfiles/claude.json"), PermissionsExt::from_mode(0o640)).unwrap();
    std::fs::create_dir(user.path(".claude")).unwrap();
    symlink(user.path("dotfiles/claude.json"), user.path(".claude/settings.json")).unwrap();
    user.install(&["Claude"]).await.exits(0);
    assert!(user.read("dotfiles/claude.json").starts_with("{\r\n\t\"model\": \"x\",\r\n\t\"hooks\""));
    assert_eq!(user.path(".claude/settings.json").metadata().unwrap().permissions().mode() & 0o777, 0o640);
}

#[tokio::test]
async fn settings_that_it_cannot_use_are_left_alone() {
    let cases = [
        ("claude", ".claude/settings.json", "{ // mine\n}", "line 1"),
        ("claude", ".claude/settings.json", r#"{"hooks": []}"#, "`hooks`"),
        ("claude", ".claude/settings.json", r#"{"disableAllHooks": true}"#, "disableAllHooks"),
        ("gemini", ".gemini/settings.json", r#"{"hooksConfig": {"enabled": false}}"#, "hooksConfig.enabled"),
        ("codex", ".codex/config.toml", "features.hooks = false", "features.hooks"),
        ("codex", ".codex/config.toml", "model = ", "config.toml"),
        ("hermes", ".hermes/config.yaml", "plugins: [", "YAML"),
        ("hermes", ".hermes/config.yaml", "plugins: all", "by hand"),
    ];
    for (host, file, text, complaint) in cases {
        let user = User::new();
        user.write(file, text);
        user.install(&[host]).await.exits(78).says(complaint);
        assert_eq!(user.read(file), text);
        assert_eq!(user.path(file).parent().unwrap().read_dir().unwrap().count(), 1);
    }
}

#[tokio::test]
async fn a_hook_that_was_disabled_in_gemini_is_enabled_again() {
    const FILE: &str = ".gemini/settings.json";
    let user = User::new();
    user.install(&["gemini"]).await.exits(0);
    let mut settings = user.json(FILE);
    settings["hooksConfig"] = json!({ "disabled": ["lint", "countersign"] });
    user.write(FILE, settings);
    user.install(&["gemini"]).await.exits(0).says("Updated").says("gemini --yolo");
    assert_eq!(user.json(FILE)["hooksConfig"], json!({ "disabled": ["lint"] }));
}

#[tokio::test]
async fn hermess_plugin_is_enabled_and_comments_stay() {
    const FILE: &str = ".hermes/config.yaml";
    let forms = [
        "",
        "plugins:\n",
        "plugins: {}\n",
        "plugins:\n  enabled: []\n",
        "plugins:\n  enabled:\n",
        "plugins:\n  enabled: [notes]\n  hook_callback_timeout: 30\n",
        "plugins:\n  enabled:\n  - notes\n  disabled:\n  - countersign\n",
        "plugins:\n  disabled: [old, countersign]\n  enabled:\n    - notes  # why\n",
    ];
    for form in forms {
        let user = User::new();
        user.write(FILE, format!("# mine\nmodel: x  # why\n\n{form}approvals:\n  mode: off\n"));
        let installed = user.install(&["hermes"]).await;
        assert_eq!(installed.code, Some(0), "{form}: {installed:#?}");
        let text = user.read(FILE);
        assert!(
            text.starts_with("# mine\nmodel: x  # why\n\n") && text.contains("approvals:\n  mode: off\n"),
            "{text}"
        );
        assert!(text.matches("countersign").count() == 1 && text.contains("600"), "{text}");
        user.install(&["hermes"]).await.exits(0).says("Already installed");

        user.install(&["hermes", "--remove"]).await.exits(0);
        let text = user.read(FILE);
        assert!(!text.contains("countersign") && text.contains("notes") == form.contains("notes"), "{text}");
    }
    let user = User::new();
    user.install(&["hermes"]).await.exits(0);
    assert_eq!(user.read(FILE), "plugins:\n  enabled: [countersign]\n  hook_callback_timeout: 600\n");
}

#[tokio::test]
async fn hermess_settings_keep_their_layout() {
    const FILE: &str = ".hermes/config.yaml";
    // As found, after installing, and after removing. `TIMEOUT` stands for the setting's name.
    let cases = [
        [
            "model: é😀\nplugins:  # none yet\nz: 1",
            "model: é😀\nplugins:  # none yet\n  enabled: [countersign]\n  TIMEOUT: 600\nz: 1",
            "model: é😀\nplugins:  # none yet\n  enabled: []\n  TIMEOUT: 600\nz: 1",
        ],
        [
            "plugins: null # off\n",
            "plugins: # off\n  enabled: [countersign]\n  TIMEOUT: 600\n",
            "plugins: # off\n  enabled: []\n  TIMEOUT: 600\n",
        ],
        ["plugins:", "plugins:\n  enabled: [countersign]\n  TIMEOUT: 600", "plugins:\n  enabled: []\n  TIMEOUT: 600"],
        [
            "\u{feff}plugins:\r\n    enabled:\r\n        - 'a'  # why\r\n\r\n# next\r\nz: 1\r\n",
            "plugins:\r\n    enabled:\r\n        - 'a'  # why\r\n        - countersign\r\n    TIMEOUT: 600\r\n\r\n# next\r\nz: 1\r\n",
            "plugins:\r\n    enabled:\r\n        - 'a'  # why\r\n    TIMEOUT: 600\r\n\r\n# next\r\nz: 1\r\n",
        ],
        [
            "plugins:\n  TIMEOUT: 30  # slow\n  enabled: ~\n  disabled:  # why\n  - \"countersign\"\n  - countersign\n",
            "plugins:\n  TIMEOUT: 600  # slow\n  enabled: [countersign]\n  disabled: []  # why\n",
            "plugins:\n  TIMEOUT: 600  # slow\n  enabled: []\n  disabled: []  # why\n",
        ],
        [
            "plugins: {enabled: [\"a\" ], disabled: [countersign, b]}  # flow\n",
            "plugins: {enabled: [\"a\", countersign ], disabled: [b], TIMEOUT: 600}  # flow\n",
            "plugins: {enabled: [\"a\" ], disabled: [b], TIMEOUT: 600}  # flow\n",
        ],
        [
            "plugins:\n  disabled: [\n    countersign,\n    b,  # why\n  ]\n  enabled:  # soon\n  TIMEOUT: 0\n",
            "plugins:\n  disabled: [\n    b,  # why\n  ]\n  enabled: [countersign]  # soon\n  TIMEOUT: 0\n",
            "plugins:\n  disabled: [\n    b,  # why\n  ]\n  enabled: []  # soon\n  TIMEOUT: 0\n",
        ],
        [
            "---\nx:\n  plugins: 1\n\"plugins\":\n  enabled: []\n  notes:\n    text: |\n      enabled: no\n\nz: 1\n",
            "---\nx:\n  plugins: 1\n\"plugins\":\n  enabled: [countersign]\n  notes:\n    text: |\n      enabled: no\n  TIMEOUT: 600\n\nz: 1\n",
            "---\nx:\n  plugins: 1\n\"plugins\":\n  enabled: []\n  notes:\n    text: |\n      enabled: no\n  TIMEOUT: 600\n\nz: 1\n",
        ],
    ];
    for case in cases {
        let [found, installed, removed] = case.map(|text| text.replace("TIMEOUT", "hook_callback_timeout"));
        let user = User::new();
        user.write(FILE, &found);
        let finished = user.install(&["hermes"]).await;
        assert_eq!(user.read(FILE), installed, "{finished:#?}");
        user.install(&["hermes", "--remove"]).await.exits(0);
        assert_eq!(user.read(FILE), removed);
    }
}

#[tokio::test]
async fn hermess_settings_are_left_alone_if_an_edit_would_change_more() {
    let forms = [
        "plugins:\n  enabled: &shared [notes]\nother: *shared\n",
        "shared: &shared {enabled: [notes], more: 1}\nplugins: *shared\n",
        "plugins:\n  enabled: notes\n",
        "{model: x}\n",
    ];
    for form in forms {
        let user = User::new();
        user.write(".hermes/config.yaml", form);
        user.install(&["hermes"]).await.exits(78).says("by hand");
        assert_eq!(user.read(".hermes/config.yaml"), form);
    }
}

#[tokio::test]
async fn the_shim_hands_other_commands_on_and_replaces_no_real_codex() {
    let user = User::new();
    user.install(&["codex", "--shim", "bin", "--program", "echo"]).await.exits(0);
    let run = Command::new(user.path("bin/codex")).args(["exec", "--json", "a  b"]).finish().await;
    assert_eq!(run.exits(0).stdout, "exec --json a  b\n");
    Command::new(user.path("bin/codex")).arg("app-server").finish().await.exits(78).says("no token");
    user.install(&["codex", "--shim", "other", "--program", "bin/codex"]).await.exits(78).says("no codex");
    user.install(&["codex", "--shim", "bin", "--remove"]).await.exits(0).says("Deleted");

    user.write("bin/codex", "#!/bin/sh\n");
    user.install(&["codex", "--shim", "bin", "--program", "echo"]).await.exits(78).says("not a shim");
    user.install(&["codex", "--shim", "bin", "--remove"]).await.exits(78);
    assert_eq!(user.read("bin/codex"), "#!/bin/sh\n");
}
