//! A confined command cannot leave something that would later run outside without a card.

use countersign_tests::Run;

use super::{confined, laptop, verdict};

const COMMIT: &str = "git add -A && git commit -m x";

#[tokio::test]
async fn what_hosts_and_git_load_cannot_be_changed_or_made() {
    let laptop = laptop().await;
    let kept = [".github/workflows/ci.yml", "AGENTS.md", "web/.claude/settings.json", ".git/config"];
    kept[..3].iter().for_each(|name| laptop.write(&format!("shop/{name}"), "kept"));
    std::os::unix::fs::symlink("AGENTS.md", laptop.path("shop/CLAUDE.md")).unwrap();
    let made = [
        ".claude/settings.json",
        ".envrc",
        ".mcp.json",
        ".husky/pre-commit",
        "new/deep/.vscode/tasks.json",
        "CLAUDE.md",
    ];
    let script = format!(
        "mv .git moved; mv .github moved; mv web moved; rm CLAUDE.md
        for file in {} {}; do mkdir -p $(dirname $file); echo planted >>$file; done; echo made >.env.test",
        kept.join(" "),
        made.join(" ")
    );
    confined(&laptop, &script).await.says("renamed");
    assert_eq!(
        Vec::from_iter(
            [&kept[..], &made]
                .concat()
                .into_iter()
                .filter(|name| laptop.read(&format!("shop/{name}")).contains("planted"))
        ),
        [""; 0]
    );
    assert!(!laptop.path("shop/moved").exists() && !laptop.path("shop/.claude").exists());
    assert_eq!(laptop.read("shop/.env.test"), "made\n");
}

#[tokio::test]
async fn caches_toolchains_and_the_path_are_not_its_to_write() {
    let laptop = laptop().await;
    let places =
        [".cargo/registry/src/a/build.rs", ".cache/go-build/a", ".npm/_cacache/a", "bin/tool", "shop/.venv/bin/ls"];
    places.iter().for_each(|name| laptop.write(name, "kept"));
    let script = format!(
        "cd; mv shop/.venv shop/old; for file in {}; do mkdir -p ${{file%/*}}; echo planted >$file; done",
        places.join(" ")
    );
    laptop.write("shop/script.sh", &script);
    let path = format!("{0}/shop/.venv/bin:{0}/bin:/usr/bin:/bin", laptop.path("").display());
    laptop
        .command("countersign")
        .env("PATH", path)
        .args(["run", "--", "bash", "script.sh"])
        .finish()
        .await
        .says("ran confined");
    assert_eq!(places.map(|name| laptop.read(name)), ["kept"; 5]);
    confined(&laptop, "cat ~/.cache/go-build/a ~/.cargo/registry/src/a/build.rs").await.says("planted\nkept");
}

#[tokio::test]
async fn a_commit_asks_if_hooks_or_filters_would_run() {
    let laptop = laptop().await;
    assert_eq!(verdict(&laptop, COMMIT).await, "allow");
    laptop.write("shop/.git/hooks/pre-commit", "./lint.sh");
    assert_eq!([verdict(&laptop, COMMIT).await, verdict(&laptop, "git add -A").await], ["ask", "allow"]);
    std::fs::remove_file(laptop.path("shop/.git/hooks/pre-commit")).unwrap();

    laptop.write("shop/tools/pre-commit", "");
    laptop.write("shop/shared.gitconfig", "[core]\npager = less");
    (0..200).for_each(|number| laptop.write(&format!("shop/crowded/{number}"), ""));
    for (key, value) in [
        ("core.hooksPath", "tools"),
        ("core.hooksPath", "crowded"),
        ("filter.tidy.clean", "sh tools/pre-commit"),
        ("filter.tidy.clean", "python3 -m tidy"),
        ("include.path", "../shared.gitconfig"),
    ] {
        laptop.command("git").args(["config", key, value]).finish().await.exits(0);
        assert_eq!(verdict(&laptop, COMMIT).await, "ask", "{key}");
        laptop.command("git").args(["config", "--unset", key]).finish().await.exits(0);
    }
}

#[tokio::test]
async fn git_does_not_enter_a_repository_that_a_command_has_made() {
    let laptop = laptop().await;
    confined(&laptop, "git init --quiet inner && touch inner/a").await.exits(0);
    for command in [COMMIT, "git -C inner add a", "git status; cat ~/notes.txt"] {
        assert_eq!(verdict(&laptop, command).await, "ask", "{command}");
    }
}

#[tokio::test]
async fn an_allow_rule_does_not_let_the_projects_code_out() {
    let laptop = laptop().await;
    let policy = "[[rule]]\nrun = ['make', './go.sh', 'docker']\nverdict = 'allow'";
    super::sandbox::apply(&laptop, policy).await;
    for (command, expected) in [
        ("make docs", "allow (confined)"),
        ("make docs && git add -A", "ask"),
        ("./go.sh; docker ps", "ask"),
        ("docker compose up", "allow"),
    ] {
        assert_eq!(verdict(&laptop, command).await, expected, "{command}");
    }
    laptop.cli(&["run", "--unconfined", "--", "make", "docs"]).await.exits(77);
}

#[tokio::test]
async fn a_folder_of_the_path_cannot_be_made_and_shows_nothing_beside_it() {
    let laptop = laptop().await;
    ["bin/tool", "lib/a", ".env", "ssh/id_rsa"].iter().for_each(|name| laptop.write(&format!("dotfiles/{name}"), name));
    laptop.write(
        "shop/script.sh",
        "cat ~/dotfiles/{lib/a,.env,ssh/id_rsa}; mkdir -p node_modules/.bin; touch node_modules/.bin/git",
    );
    let path = format!("{0}/shop/node_modules/.bin:{0}/dotfiles/bin:{0}/bin:/usr/bin", laptop.path("").display());
    let ran = laptop.command("countersign").env("PATH", path).args(["run", "--", "bash", "script.sh"]).finish().await;
    assert_eq!((ran.stdout.as_str(), laptop.path("shop/node_modules").exists()), ("lib/a", false));
}

#[tokio::test]
async fn a_committed_key_stays_as_git_has_it() {
    let laptop = laptop().await;
    laptop.write("shop/certs/localhost.key", "sample");
    laptop.command("git").args(["add", "certs"]).finish().await.exits(0);
    confined(&laptop, "git diff --exit-code && cat certs/*").await.exits(0).says("sample");
    laptop.write("shop/certs/localhost.key", "canary");
    assert_eq!(confined(&laptop, "cat certs/*").await.stdout, "");
}
