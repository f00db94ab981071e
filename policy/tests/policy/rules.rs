use countersign_policy::Bypass;
use countersign_policy::Verdict::{Allow, Ask, Deny};

use crate::*;

fn rule(matcher: &str, verdict: &str) -> String {
    format!("[[rule]]\n{matcher}\nverdict = '{verdict}'\n")
}

#[test]
fn a_denied_command_is_found_however_it_is_dressed() {
    let policy = policy(&(rule("run = 'git push'", "deny") + &rule("run = 'git'", "allow")));
    expect(
        &policy,
        Deny,
        &[
            "cd app && git push -f",
            "LANG=C git push",
            "git -C app push",
            "git --git-dir x -c a=b push",
            "/usr/bin/git push",
            "./git push",
            "sudo -E git push",
            "v=push; git $v",
            "echo a | xargs git push",
            "git 'pu'sh",
            "find . -exec git push \\;",
        ],
    );
    expect(&policy, Allow, &["git log --grep push", "git commit -m push", "git --no-pager log push", "echo git push"]);
    expect(&policy, Ask, &["git $VERB", "git -C $DIR status", "git pu?h", "$GIT push"]);
}

#[test]
fn flags_of_a_restriction_match_anywhere() {
    let policy =
        policy(&rule("run = ['git push --force', 'rm -rf', 'helm uninstall -n prod', 'cat notes.txt']", "deny"));
    expect(
        &policy,
        Deny,
        &[
            "git push origin main --force",
            "git push --forc",
            "rm -f x -r",
            "rm -vfr x",
            "helm -n prod uninstall web",
            "helm uninstall web -nprod",
            "cat a notes.txt",
        ],
    );
    expect(
        &policy,
        Ask,
        &["git push", "git push --force-with-lease", "rm -r x", "rm -- -x", "helm uninstall -n dev web"],
    );
}

#[test]
fn an_allow_rule_covers_its_program_and_nothing_around_it() {
    let runs = "run = ['echo', 'npm test', './deploy.sh', 'rm build/*', 'bash', 'sudo', 'find', 'sudo systemctl restart web', 'kubectl apply']";
    let policy = policy(&rule(runs, "allow"));
    expect(
        &policy,
        Allow,
        &[
            "npm test -- -x",
            "API_TOKEN=$API_TOKEN ./deploy.sh prod",
            "bash deploy.sh",
            "cd /tmp && ~/shop/deploy.sh",
            "rm build/a.o",
            "sudo systemctl restart web",
            "kubectl -n shop apply -f a.yaml",
            "timeout 9 npm test",
        ],
    );
    expect(
        &policy,
        Ask,
        &[
            "echo x > app.toml",
            "npm testing",
            "npm publish test",
            "./npm test",
            "cd /tmp && ./deploy.sh",
            "deploy.sh",
            "PATH=. npm test",
            "npm test; rm x",
            "npm test $(rm x)",
            "rm build/../src/a.rs",
            "bash -c 'rm x'",
            "sudo rm x",
            "find . -exec rm {} +",
            "kubectl --server=x apply",
            "rm build/$X",
        ],
    );
}

#[test]
fn an_exact_rule_takes_no_further_arguments() {
    let policy = policy(&rule("run = 'npm run deploy'\nexact = true", "allow"));
    expect(&policy, Allow, &["npm run 'deploy'"]);
    expect(&policy, Ask, &["npm run deploy --prod"]);
}

#[test]
fn path_rules_hold_even_for_an_allowed_program() {
    let text = rule("run = ['sed', 'cat']", "allow")
        + &rule("write = '/etc'\nread = 'secrets/**'\nexcept = 'README.md'", "deny");
    let policy = policy(&text);
    expect(
        &policy,
        Deny,
        &["sed -i s/a/b/ /etc/hosts", "cat web/secrets/a", "ls secrets", "cat SECRETS/*", "cd /; rm -r etc"],
    );
    expect(&policy, Ask, &["cat .env", "grep -r x .", "cat sec*/a", "cat $F", "sed -i s/a/b/ /e?c/hosts"]);
    expect(&policy, Allow, &["sed -i s/a/b/ /opt/hosts", "grep -r x src", "cat secrets/README.md", "cat secrets.md"]);
}

#[test]
fn a_relative_allow_stays_in_the_working_directory() {
    let policy = policy(&rule("write = ['out', '*.log']\nexcept = 'out/keep'", "allow"));
    expect(&policy, Allow, &["ls > out/a/b", "ls | tee a.log", "rm out/*.o", "cp README.md out/"]);
    expect(&policy, Ask, &["ls > /tmp/out/a", "ls > out/../a", "ls > outer", "rm -r out", "rm out/k*", "ls > out/$X"]);
}

#[test]
fn a_default_can_be_switched_off_for_one_agent() {
    let policy = policy("[agents.vault]\ndisable = ['credential-files']");
    assert_eq!(judge(&policy, &shell("cat .env")).rules, ["credential-files"]);
    assert_eq!(policy.judge(&shell("cat .env"), &Asker { agent: "vault", ..ASKER }).verdict, Allow);
}

#[test]
fn agents_and_conditions_narrow_a_rule() {
    let policy = policy(&rule(
        "tool = 'pay'\nagents = ['shop-*']\nwhen = 'args.cents < 500 && site == \"laptop\" && context != \"cron\"'",
        "allow",
    ));
    let pay = |agent, context, args| policy.judge(&call("pay", args), &Asker { agent, context, ..ASKER }).verdict;
    assert_eq!(pay("shop-1", Context::Chat, json!({ "cents": 499 })), Allow);
    assert_eq!(pay("shop-1", Context::Chat, json!({ "cents": 499.5 })), Allow);
    assert_eq!(pay("shop-1", Context::Chat, json!({ "cents": 500 })), Ask);
    assert_eq!(pay("shop-1", Context::Cron, json!({ "cents": 1 })), Ask);
    assert_eq!(pay("other", Context::Chat, json!({ "cents": 1 })), Ask);
}

#[test]
fn a_condition_that_fails_never_allows_and_never_lifts_a_restriction() {
    for when in ["args.cents < 5", "args.missing == 1", "args.cents"] {
        let action = call("pay", json!({ "cents": "1" }));
        let matcher = format!("tool = 'pay'\nwhen = '{when}'");
        assert_eq!(verdict(&policy(&rule(&matcher, "allow")), &action), Ask, "{when}");
        assert_eq!(verdict(&policy(&(rule(&matcher, "deny") + &rule("tool = '*'", "allow"))), &action), Deny, "{when}");
    }
}

#[test]
fn conditions_have_macros_and_regular_expressions() {
    let policy = policy(&rule(
        r#"tool = 'mail'
when = 'has(args.to) && args.to.all(one, one.matches("@example[.]com$")) && size(args.to) < 3'"#,
        "allow",
    ));
    assert_eq!(verdict(&policy, &call("mail", json!({ "to": ["a@example.com"] }))), Allow);
    assert_eq!(verdict(&policy, &call("mail", json!({ "to": ["a@example.com", "b@example.org"] }))), Ask);
}

#[test]
fn a_bypass_lifts_only_what_one_person_could_approve() {
    let rules = rule("run = 'helm'\nquorum = 2", "ask")
        + &rule("run = 'psql'\nbypass = false", "ask")
        + &rule("run = 'git push'", "deny");
    let policy = policy(&format!("mode = 'off'\n{rules}"));
    assert_eq!(judge(&policy, &shell("rm x")).bypass, Some(Bypass::Mode));
    assert_eq!(judge(&policy, &shell("ls")).bypass, None);
    expect(&policy, Ask, &["helm upgrade a b", "rm x; psql", "git $VERB"]);
    expect(&policy, Deny, &["git push", "rm -rf ~"]);
}

#[test]
fn a_wish_counts_only_for_an_agent_that_may_bypass_itself() {
    let policy = policy("[agents.trusted]\nself_bypass = true");
    let wish = |agent, wishes_bypass| policy.judge(&shell("rm x"), &Asker { agent, wishes_bypass, ..ASKER }).bypass;
    assert_eq!([wish("trusted", true), wish("trusted", false), wish("local", true)], [Some(Bypass::Wish), None, None]);
}

#[test]
fn the_agent_is_told_only_the_messages_behind_the_verdict() {
    let text = rule("name = 'a'\nrun = 'git push'\nmessage = 'Open a pull request.'", "deny")
        + &rule("name = 'b'\nrun = 'rm'\nmessage = 'Careful.'", "ask");
    let judgement = judge(&policy(&text), &shell("rm x && git push"));
    assert_eq!((judgement.rules, judgement.messages), (vec!["a".to_owned()], vec!["Open a pull request.".to_owned()]));
    assert!(judge(&policy(""), &shell("frobnicate")).messages.is_empty());
}

#[test]
fn allowing_a_packer_or_a_runner_lifts_no_restriction() {
    let policy = policy(
        "[[rule]]\nrun = ['tar', 'uv', 'npx']\nverdict = 'allow'\n\
         [[rule]]\nrun = 'dbt run'\nread = './private'\nverdict = 'deny'",
    );
    expect(&policy, Allow, &["tar czf a.tgz src", "tar -xzf a.tgz", "uv run --with dbt-core dbt test"]);
    expect(&policy, Ask, &["tar czf a.tgz ~/.ssh"]);
    expect(
        &policy,
        Deny,
        &["tar czf a.tgz private", "tar -czf a.tgz private", "uv run --with dbt-core dbt run", "npx -p x dbt run"],
    );
}

#[test]
fn a_script_is_the_same_however_its_path_is_spelled() {
    let policy = policy("[[rule]]\nrun = 'python3 scripts/report.py'\nverdict = 'allow'");
    expect(
        &policy,
        Verdict::Allow,
        &["python3 ./scripts/report.py", "python3 ~/shop/scripts/report.py", "cd scripts && python3 report.py"],
    );
    expect(&policy, Verdict::Ask, &["cd /srv && python3 scripts/report.py", "python3 report.py"]);
}
