use countersign_policy::ActionError;

use crate::*;

fn action(args: &str) -> Result<Action, ActionError> {
    Action::new("pay", args, place(), &Limits::default())
}

#[test]
fn the_canonical_form_is_fixed() {
    let place = Place { project: "/srv".into(), links: [("l".to_owned(), "/t".to_owned())].into(), ..place() };
    let args = r#" { "z": [1.50, -2e3, null, true], "a": {"é": "\u0041\n\"1\""} } "#;
    let canonical = Action::new("pay", args, place, &Limits::default()).unwrap().canonical();
    assert_eq!(
        String::from_utf8(canonical).unwrap(),
        r#"["action/1","pay","laptop","/srv","/home/ana/shop","/home/ana",{"l":"/t"},{"a":{"é":"A\n\"1\""},"z":[1.50,-2e3,null,true]}]"#
    );
}

#[test]
fn numbers_that_differ_never_share_a_form() {
    for (a, b) in [
        ("9007199254740992", "9007199254740993"),
        ("1e30", "1000000000000000000000000000001"),
        ("0.1", "0.10000000000000000001"),
    ] {
        let form = |number| action(&format!(r#"{{"n":{number}}}"#)).unwrap().canonical();
        assert_ne!(form(a), form(b));
    }
}

#[test]
fn bad_arguments_are_refused_by_cause_without_being_quoted() {
    let deep = format!(r#"{{"hunter2":{}{}}}"#, "[".repeat(64), "]".repeat(64));
    let large = format!(r#"{{"hunter2":"{}"}}"#, "x".repeat(4 << 20));
    for (args, cause, over_limit) in [
        (r#"{"a":{"hunter2":1,"hunter\u0032":2}}"#, "duplicate key", false),
        (r#"["hunter2"]"#, "must be a JSON object", false),
        (r#"{"hunter2":}"#, "not valid JSON", false),
        (r#"{"a":1} hunter2"#, "not valid JSON", false),
        ("", "not valid JSON", false),
        (&deep, "json_depth = 64", true),
        (&large, "action_bytes = 4194304", true),
    ] {
        let error = action(args).unwrap_err();
        assert!(error.to_string().contains(cause) && !error.to_string().contains("hunter2"), "{error}");
        assert_eq!(error.is_over_limit(), over_limit);
    }
    assert!(action(&format!(r#"{{"a":{}{}}}"#, "[".repeat(63), "]".repeat(63))).is_ok());
}

#[test]
fn debug_output_holds_no_arguments() {
    let action = shell("deploy --to hunter2");
    assert!(!format!("{action:?} {:?}", judge(&policy(""), &action)).contains("hunter2"));
}
