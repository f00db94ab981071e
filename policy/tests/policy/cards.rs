use countersign_policy::{Layout, Shown};

use crate::*;

fn marked(card: &Description) -> Vec<&str> {
    card.marks.iter().map(|mark| &card.body[mark.clone()]).collect()
}

#[test]
fn secret_values_are_masked_and_the_syntax_around_them_is_not() {
    let token = format!("ghp_{}", "a1".repeat(18));
    for (template, secret) in [
        ("curl -H 'Authorization: Bearer §' https://api.example.com/", "FAKE-0000"),
        ("curl -H \"X-Api-Key: §\" -u ana:§ example.com", "hunter"),
        ("curl -H 'Cookie: §' example.com", "id=hunter2"),
        ("curl 'https://example.com/?access_token=§&page=2'", "hunter2"),
        (r#"curl -d '{"user": "ana", "password": "§"}' example.com"#, "correct horse"),
        (r#"curl -d "{\"apiKey\":\"§\"}" example.com"#, "hunter2"),
        ("psql postgres://ana:§@db.example.com/shop", "p@ss"),
        ("mysql -u ana -p§ shop", "hunter2"),
        ("deploy --password § --token=§; rm x", "hunter2"),
        ("AWS_SECRET_ACCESS_KEY=§ aws s3 ls", "wJal/K7MD+ENG"),
        ("export DB_PASSWORD='§' && ./up.sh", "p;a$s w|rd"),
        ("git clone https://§@example.com/a", &token),
        ("echo §|wc", &token),
        ("db:\n  password: §\n  host: a", "hunter"),
        ("-----BEGIN PRIVATE KEY-----\n§\n-----END PRIVATE KEY-----", &"MIIE".repeat(16)),
    ] {
        assert_eq!(Shown::text(&template.replace('§', secret)).as_str(), template.replace('§', "⟨secret⟩"));
    }
}

#[test]
fn nothing_but_secrets_is_masked() {
    for text in [
        r#"TOKEN="$(rm -r data)" ./up.sh"#,
        "TOKEN=`rm -r data` PASSWORD=$OTHER ./up.sh",
        "TOKEN= rm -r data",
        "echo 'password=';rm -r data;''",
        "echo --token\nrm -r data",
        "rm -r --token /srv/data",
        "login --password-file secrets.txt --max-tokens 100 --key name --author=ana",
        "let token = next(input); if token == end { password: String, }",
        "mkdir -p out && ssh -p 2222 host && git show 4b825dc642cb6eb9a060e54bf8d69288fbee4904",
    ] {
        assert_eq!(Shown::text(text).as_str(), text);
    }
}

#[test]
fn invisible_characters_are_shown_and_markup_is_left_alone() {
    let text = "a\u{202e}b\u{1b}[2K\r\u{200b}\n\t`<b>` @everyone é";
    assert_eq!(Shown::text(text).as_str(), "a⟨U+202E⟩b⟨U+001B⟩[2K⟨U+000D⟩⟨U+200B⟩\n\t`<b>` @everyone é");
    assert_eq!(Shown::line("a\nb").as_str(), "a⏎b");
}

#[test]
fn a_long_command_is_cut_only_in_the_summary() {
    let command = format!("echo {} && rm -r data", "é".repeat(5000));
    let card = card(&shell(&command));
    assert!(card.summary.contains("(cut; 10019 bytes in all)") && card.summary.chars().count() < 200);
    assert_eq!((card.layout, &card.body, marked(&card)), (Layout::Command, &command, vec!["rm -r data"]));
    assert_eq!(card.findings, ["removes /home/ana/shop/data/**: no rule allows it"]);
}

#[test]
fn marks_follow_the_text_through_masking() {
    let card = card(&shell("echo password=hunter2 \u{202e} \"$(deploy --token hunter2)\" > out; bash -c 'ls; rm x'"));
    assert_eq!(marked(&card), ["deploy --token ⟨secret⟩", "out", "bash -c 'ls; rm x'"]);
    assert!(!format!("{card:?}").contains("hunter2"));
}

#[test]
fn every_argument_of_a_call_is_shown() {
    let args = json!({ "filter": "*", "id": 9007199254740993_u64, "auth": { "api_key": "hunter2" }, "argv": ["--token", "hunter2"] });
    let card = card(&call("crm.delete_contacts", args));
    assert_eq!(card.layout, Layout::Arguments);
    let shown = json!({ "filter": "*", "id": 9007199254740993_u64, "auth": { "api_key": "⟨secret⟩" }, "argv": ["--token", "⟨secret⟩"] });
    assert_eq!(serde_json::from_str::<Value>(&card.body).unwrap(), shown);
    assert!(!format!("{card:?}").contains("hunter2"));
    assert!(crate::card(&call("shell", json!({ "command": "ls", "env": { "PATH": "." } }))).body.contains("PATH"));
}

#[test]
fn changes_to_files_are_shown_as_diffs() {
    let written = card(&call("write_file", json!({ "path": "a.env", "content": "A=1\nAPI_KEY=hunter2\n" })));
    assert_eq!((written.layout, written.body.as_str()), (Layout::Diff, "+++ a.env\n+A=1\n+API_KEY=⟨secret⟩"));
    assert_eq!(written.reach, "any change that writes /home/ana/shop/a.env, with any content, in /home/ana/shop");

    let action = patch("*** Begin Patch\n*** Add File: a.rs\n+x\n*** Add File: AGENTS.md\n+y\n*** End Patch");
    let patched = judge(&policy("preset = 'coding'"), &action).describe(&action);
    assert_eq!((patched.layout, marked(&patched)), (Layout::Diff, vec!["*** Add File: AGENTS.md"]));
}

#[test]
fn a_secret_given_as_a_setting_is_masked() {
    for command in [
        "aws configure set aws_secret_access_key FAKE0000",
        "npm config set //registry.example.com/:_authToken FAKE0000",
        "gh secret set DEPLOY --body FAKE0000",
        "GH_PAT=FAKE0000 ./up.sh",
    ] {
        assert_eq!(card(&shell(command)).body, command.replace("FAKE0000", "⟨secret⟩"));
    }
}

#[test]
fn a_reason_that_names_a_secret_flag_stays_whole() {
    let findings = format!("{:?}", card(&shell("docker login --password FAKE0000")).findings);
    assert!(findings.contains("`--password` is not known") && !findings.contains("FAKE0000"), "{findings}");
}

#[test]
fn a_masked_value_stays_masked_wherever_it_is_used() {
    let card = card(&shell("PASSWORD=hunter2hunter2; ./login.sh admin \"$PASSWORD\" > \"$PASSWORD.log\""));
    assert!(card.body.starts_with("PASSWORD=⟨secret⟩;") && !format!("{card:?}").contains("hunter2"), "{card:?}");
}

#[test]
fn settings_code_and_prose_are_no_secrets() {
    for text in [
        "-check_password = True\n+check_password = False",
        "AUTH=disabled ./up.sh",
        "token='rm -rf src'; echo \"$token\" | ssh prod sh",
        "Your voucher token: SORRY10",
    ] {
        assert_eq!(Shown::text(text).as_str(), text);
    }
}

#[test]
fn a_card_says_what_a_person_can_act_on() {
    let inline = card(&shell("python3 -c \"print(6*7)\""));
    assert!(inline.findings.concat().contains("python3 -c"), "{:?}", inline.findings);
    assert_eq!(card(&shell("rm -r out")).reach, "exactly `rm -r out`, in /home/ana/shop");
}

#[test]
fn a_condition_that_fails_says_so() {
    let policy = policy("[[rule]]\nname = 'small'\ntool = 'refund'\nwhen = 'args.amount <= 20'\nverdict = 'allow'");
    let action = call("refund", json!({ "amount": "5.00" }));
    let judgement = judge(&policy, &action);
    assert_eq!(judgement.verdict, Verdict::Ask);
    for told in [judgement.describe(&action).findings.concat(), judgement.explain(&action).remove(0).why] {
        assert!(told.contains("small") && told.contains("condition"), "{told}");
    }
}
