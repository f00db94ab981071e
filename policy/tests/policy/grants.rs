use crate::*;

fn reach(action: &Action) -> Vec<u8> {
    judge(&policy(""), action).reach(action)
}

fn asked(action: &Action) -> Vec<u8> {
    judge(&policy(""), action).asked(action)
}

#[test]
fn a_grant_reaches_the_same_parsed_command_in_the_same_place() {
    let granted = reach(&shell("rm -r out"));
    assert_eq!(granted, reach(&shell("rm  -r 'out' # again")));
    let elsewhere = call_at(Place { site: "prod".into(), ..place() }, "shell", json!({ "command": "rm -r out" }));
    for other in [
        shell("rm -r src"),
        shell("rm -r out src"),
        shell("cd .. && rm -r out"),
        shell_in("/srv/x", "rm -r out"),
        shell_for("/home/ana/blog", "/home/ana/shop", "rm -r out"),
        elsewhere,
    ] {
        assert_ne!(granted, reach(&other));
    }
    for (a, b) in [
        ("rm '*'", "rm *"),
        ("rm 'a b'", "rm a b"),
        ("rm \"$x\"", "rm $x"),
        ("A=1 deploy", "A=2 deploy"),
        ("a && b", "a || b"),
        ("python3 <<E\nprint(1)\nE", "python3 <<E\nprint(2)\nE"),
        ("rm \"a", "rm \"b"),
    ] {
        assert_ne!(reach(&shell(a)), reach(&shell(b)), "{a}");
    }
}

#[test]
fn the_form_of_a_reach_is_fixed_because_grants_outlive_upgrades() {
    let text = |action| String::from_utf8(reach(&action)).unwrap();
    assert_eq!(
        text(write("a")),
        r#"["reach/1","laptop","/home/ana/shop","/home/ana/shop","/home/ana","writes /home/ana/shop/a"]"#
    );
    assert!(text(shell("rm")).ends_with(
        r#""command {\"Simple\":{\"words\":[{\"parts\":[{\"Text\":\"rm\"}],\"assigns\":null}],\"redirects\":[]}}"]"#
    ));
}

#[test]
fn a_grant_for_a_write_reaches_that_path_with_any_content() {
    let granted = reach(&write("a.md"));
    assert_eq!(granted, reach(&call("write_file", json!({ "path": "./a.md", "content": "other" }))));
    assert_eq!(granted, reach(&patch("*** Begin Patch\n*** Update File: a.md\n+x\n*** End Patch")));
    assert_ne!(granted, reach(&patch("*** Begin Patch\n*** Delete File: a.md\n*** End Patch")));
    assert_ne!(granted, reach(&write("b.md")));
    assert_ne!(reach(&call("pay", json!({ "cents": 1 }))), reach(&call("pay", json!({ "cents": 2 }))));
}

#[test]
fn a_denial_is_recognised_through_harmless_additions() {
    assert_eq!(asked(&shell("git push")), asked(&shell("ls; timeout 9 bash -c 'git push' | cat")));
    assert_eq!(asked(&write("a.md")), asked(&shell("echo x > ./a.md")));
    assert_ne!(asked(&shell("git push")), asked(&shell("git push -f")));
    assert_ne!(asked(&shell("rm $A")), asked(&shell("rm $B")));
}

#[test]
fn an_exported_rule_allows_its_action_and_no_neighbour() {
    for (action, neighbour) in [
        (shell("rm -r 'o\"ut' *.o\nls \\x"), shell("rm -r 'o\"ut' *.o src")),
        (shell("./deploy.sh"), shell_in("/srv/x", "./deploy.sh")),
        (shell_for("/srv/x", "/srv/y", "./deploy.sh"), shell_in("/srv/y", "./deploy.sh")),
        (write("a*.md"), write("ab.md")),
        (write("a.md"), shell("rm a.md")),
        (call("pay", json!({ "cents": 5, "to": ["é"] })), call("pay", json!({ "cents": 6, "to": ["é"] }))),
    ] {
        let exported = policy(&card(&action).as_rule);
        assert_eq!(verdict(&exported, &action), Verdict::Allow, "{}", card(&action).as_rule);
        assert_eq!(verdict(&exported, &neighbour), Verdict::Ask);
        assert_eq!(exported.judge(&action, &Asker { context: Context::Cron, ..ASKER }).verdict, Verdict::Ask);
    }
}

#[test]
fn no_rule_is_exported_that_would_leak_or_not_work() {
    for command in ["deploy --token hunter2", "cat .env", "PATH=. ls"] {
        let rule = card(&shell(command)).as_rule;
        assert!(rule.starts_with("# No rule") && !rule.contains("hunter2"), "{rule}");
    }
}
