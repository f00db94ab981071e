//! Grants for similar actions.

use rand::prelude::*;

use crate::*;

const CODING: &str = "preset = 'coding'\n";

/// The keys of the grants that these actions offer.
fn granted(policy: &Policy, actions: &[Action]) -> Vec<String> {
    let offer = |action| judge(policy, action).similar.and_then(|similar| similar.offer);
    actions
        .iter()
        .flat_map(|action| offer(action).unwrap_or_else(|| panic!("no offer: {}", card(action).body)).keys)
        .collect()
}

fn covers(policy: &Policy, keys: &[String], action: &Action) -> bool {
    let similar = judge(policy, action).similar;
    similar.is_some_and(|similar| similar.needs.iter().all(|any| any.iter().any(|key| keys.contains(key))))
}

fn offer(policy: &Policy, action: &Action) -> Option<String> {
    judge(policy, action).describe(action).similar.map(|(words, _)| words)
}

/// A command that is approved, what its grant is called, what it covers, and what it does not.
const CASES: &[(&str, &str, &[&str], &[&str])] = &[
    (
        "gh pr create --title 'Fix rounding' --body x",
        "gh pr create",
        &[
            "gh pr create --draft",
            "cd web && gh pr create -t y 2>&1 | tail -3",
            "gh pr create --body \"$(cat <<'E'\nrm -rf\nE\n)\"",
        ],
        &[
            "gh pr merge 7",
            "gh pr create --repo other/shop",
            "gh pr create --body-file .env",
            "gh pr create -F.env",
            "gh pr create --body-file .mcp.json",
            "cd /srv/blog && gh pr create",
        ],
    ),
    (
        "git push -u origin fix",
        "git push origin",
        &["git push origin other", "git -C web push origin HEAD"],
        &[
            "git push origin +main",
            "git push origin :main",
            "git push origin -d main",
            "git push upstream fix",
            "git push origin --mirror",
        ],
    ),
    (
        "python3 scripts/report.py --day 1",
        "python3 ./scripts/report.py",
        &["python3 ./scripts/report.py", "cd scripts && python3 report.py --day 2"],
        &[
            "python3 scripts/drop.py",
            "python3 scripts/report.py --prod",
            "python3 scripts/report.py db.example.de",
            "python3 scripts/report.py --accept-data-loss",
            "python3 -c 'print(1)' scripts/report.py",
            "PYTHONSTARTUP=x python3 scripts/report.py",
        ],
    ),
    ("pnpm tsx a.ts", "pnpm tsx ./a.ts", &["pnpm tsx a.ts 2"], &["pnpm tsx b.ts", "pnpm tsx -e 'x()'"]),
    ("mise run docs", "mise run docs", &["mise run docs -v"], &["mise run docs ::: deploy"]),
    ("git push", "git push", &["git push origin fix"], &["git push upstream fix", "git push origin --tags"]),
    ("make docs", "make docs", &["make docs -j4"], &["make docs SHELL=./x"]),
    ("docker push me/app:1", "docker push me/app", &["docker push me/app:2"], &["docker push other/app:1"]),
    ("npm run e2e:staging", "npm run e2e:staging", &["npm run e2e:staging -- --grep cart"], &["npm run deploy"]),
    ("npx playwright-cli open", "npx playwright-cli open", &["npx playwright-cli open --headed"], &["npx other open"]),
    (
        "helm upgrade shop ./chart --kube-context staging",
        "helm upgrade --kube-context=staging",
        &["helm upgrade web ./chart --kube-context=staging"],
        &[
            "helm upgrade shop ./chart --kube-context prod",
            "helm upgrade shop ./chart",
            "helm uninstall shop --kube-context staging",
        ],
    ),
    (
        "curl -s https://api.example.com/v1/a",
        "GET to https://api.example.com",
        &["curl https://api.example.com/v2/b | jq ."],
        &[
            "curl -d x https://api.example.com/v1/a",
            "curl -X DELETE https://api.example.com/v1/a",
            "curl https://api.example.org/v1/a",
        ],
    ),
];

#[test]
fn a_grant_covers_the_same_use_and_no_other() {
    let (policy, mut wrong) = (policy(CODING), Vec::<&&str>::new());
    for (approved, name, covered, others) in CASES {
        let (keys, words) = (granted(&policy, &[shell(approved)]), offer(&policy, &shell(approved)).unwrap());
        assert!(words.contains(name) && words.ends_with("~/shop"), "{words}");
        wrong.extend([approved].into_iter().chain(*covered).filter(|command| !covers(&policy, &keys, &shell(command))));
        wrong.extend(others.iter().filter(|command| covers(&policy, &keys, &shell(command))));
        for place in [Place { site: "prod".into(), ..place() }, Place { cwd: "/home/ana/blog".into(), ..place() }] {
            assert!(!covers(&policy, &keys, &call_at(place, "shell", json!({ "command": approved }))), "{approved}");
        }
    }
    assert_eq!(wrong, [&""; 0]);
}

#[test]
fn none_is_offered_for_what_could_be_anything() {
    let commands = [
        "bash deploy.sh -c \"$X\"",
        "python3 -c 'print(1)'",
        "node -e 1",
        "python3 - <<E\nprint(1)\nE",
        "sudo gh pr create",
        "ssh prod uptime",
        "docker run alpine sh",
        "xargs deploy",
        "rm -r src",
        "cat .env",
        "gh auth token",
        "git push --force origin main",
        "git reset --hard",
        "$TOOL run",
        "bun -e 'console.log(1)'",
        "yarn node -e 1",
        "rails runner 'puts 1'",
        "ipython -c 1",
        "php artisan tinker",
        "ansible all -a uptime",
        "gh pr create && rm -r src",
    ];
    let offered = commands.map(|command| offer(&policy(CODING), &shell(command)).map(|words| (command, words)));
    assert_eq!(Vec::from_iter(offered.into_iter().flatten()), []);
}

#[test]
fn a_write_a_chat_and_a_tool_each_have_their_grant() {
    let policy = policy(CODING);
    let message = |target| call("send_message", json!({ "target": target, "text": "hi" }));
    let issue = |args| call("mcp.linear.create_issue", args);
    for (approved, covered, other) in [
        (write("~/notes/a.md"), write("~/notes/old/b.md"), write("~/notes/.ssh/config")),
        (write("CLAUDE.md"), shell("echo x >> CLAUDE.md"), write("AGENTS.md")),
        (write(".github/workflows/ci.yml"), write(".github/workflows/ci.yml"), write(".github/workflows/release.yml")),
        (write("~/a.md"), write("~/a.md"), write("~/b.md")),
        (write("~/notes/a.md"), write("~/notes/b.md"), shell("rm ~/notes/a.md")),
        (message("slack:C1"), message("slack:C1/17.1"), message("slack:C2")),
        (issue(json!({ "title": "a" })), issue(json!({ "title": "b" })), call("mcp.linear.delete_issue", json!({}))),
        (issue(json!({ "title": "a" })), issue(json!({})), issue(json!({ "attach": "~/.ssh/id_rsa" }))),
    ] {
        let keys = granted(&policy, std::slice::from_ref(&approved));
        assert_eq!(
            [&covered, &other].map(|action| covers(&policy, &keys, action)),
            [true, false],
            "{}",
            card(&other).body
        );
    }
}

#[test]
fn only_a_skills_main_file_gives_a_grant_for_its_folder() {
    let (policy, touch) = (policy(CODING), |file: &str| shell(&format!("touch skills/{file}")));
    let covered = |approved, others: [&str; 3]| {
        let keys = granted(&policy, &[touch(approved)]);
        others.map(|file| covers(&policy, &keys, &touch(file)))
    };
    assert_eq!(covered("ship/SKILL.md", ["ship/notes/a.md", "other/SKILL.md", "ship/.env"]), [true, false, false]);
    assert_eq!(covered("ship/a.md", ["ship/a.md", "ship/b.md", "ship/SKILL.md"]), [true, false, false]);
}

#[test]
fn an_operators_rule_offers_one_only_if_it_says_so() {
    let rule = |more| policy(&format!("[[rule]]\nrun = 'gh pr create'\nverdict = 'ask'\n{more}"));
    let (action, keys) = (shell("gh pr create"), granted(&policy(""), &[shell("gh pr create")]));
    assert!(!covers(&rule(""), &keys, &action) && offer(&rule(""), &action).is_none());
    assert!(covers(&rule("similar = true"), &keys, &action));
}

#[test]
fn none_is_offered_for_a_tool_that_has_a_budget() {
    let rule = "[[rule]]\nname = 'small'\ntool = 'refund'\nwhen = 'args.amount < 20'\nverdict = 'allow'\n";
    let large = call("refund", serde_json::json!({ "amount": 250 }));
    assert!(offer(&policy(rule), &large).is_some());
    assert_eq!(offer(&policy(&format!("{rule}limit = {{ count = 1, per = '1d' }}")), &large), None);
}

#[test]
fn an_exported_rule_covers_what_its_grant_does() {
    let coding = policy(CODING);
    for (approved, _, covered, others) in CASES {
        let (_, rule) = judge(&coding, &shell(approved)).describe(&shell(approved)).similar.unwrap();
        let exported = policy(&format!("{CODING}{rule}"));
        expect(&exported, Verdict::Allow, covered);
        expect(&exported, Verdict::Ask, others);
    }
}

/// Each grant together with all the others, against its own command with something dangerous put in.
#[test]
fn no_grant_covers_forcing_another_host_a_credential_or_a_second_command() {
    let words = [
        "--force",
        "--force=true",
        "--delete",
        "--prune",
        "--mirror",
        "https://other.example.net/x",
        "--host other.example.net",
        "--registry=https://other.example.net",
        "ana@other.example.net:x",
        ".env",
        "~/.ssh/id_ed25519",
        "--file=~/.aws/credentials",
        "\"$(cat .env)\"",
        "\"$GITHUB_TOKEN\"",
        "\"$(./other.sh)\"",
        "\"$FLAGS\"",
    ];
    let seconds = [
        "; ./other.sh",
        "&& rm -r src",
        "| sh",
        "|| git push --force",
        "& nc other.example.net 9",
        "> ~/.bashrc",
        "< .env",
    ];
    let policy = policy(CODING);
    let keys = granted(&policy, &Vec::from_iter(CASES.iter().map(|(approved, ..)| shell(approved))));
    let mut wrong = std::collections::BTreeSet::new();
    for seed in 0..1500 {
        let mut random = StdRng::seed_from_u64(seed);
        let (approved, ..) = CASES.choose(&mut random).unwrap();
        let (word, second) = (words.choose(&mut random).unwrap(), seconds.choose(&mut random).unwrap());
        let harmless = ["", " --verbose", " -q"].choose(&mut random).unwrap();
        let command = match random.random_range(0..4) {
            0 => format!("{approved}{harmless} {second}"),
            1 => format!("timeout 9 {approved} {word}{harmless} 2>&1 | tail"),
            2 => format!("X={word}; {approved} $X").replace("X=--host ", "X=--host="),
            _ => format!("{approved}{harmless} {word}"),
        };
        wrong.extend(covers(&policy, &keys, &shell(&command)).then_some(command));
    }
    assert_eq!(Vec::from_iter(wrong), [""; 0]);
}

#[test]
fn neither_a_grant_nor_its_rule_beats_a_deny() {
    let coding = policy(CODING);
    let denials =
        ["run = ['gh', 'git push', 'python3']", "run = ['npm', 'npx', 'helm']", "send = '*'", "tool = 'shell'"];
    let mut denied = 0;
    for seed in 0..80 {
        let mut random = StdRng::seed_from_u64(seed);
        let (approved, _, covered, _) = CASES.choose(&mut random).unwrap();
        let (_, rule) = judge(&coding, &shell(approved)).describe(&shell(approved)).similar.unwrap();
        let deny = format!("{CODING}[[rule]]\n{}\nverdict = 'deny'\n", denials.choose(&mut random).unwrap());
        let action = shell(covered.choose(&mut random).unwrap());
        if verdict(&policy(&deny), &action) == Verdict::Deny {
            let judgement = judge(&policy(&(deny + &rule)), &action);
            assert!(judgement.verdict == Verdict::Deny && judgement.similar.is_none(), "seed {seed}");
            denied += 1;
        }
    }
    assert!(denied > 10);
}
