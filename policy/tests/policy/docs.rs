//! Every example in the manual is loaded, and every verdict it shows is checked.

use crate::*;

const PAGES: [&str; 3] = [
    include_str!("../../../docs/reference/fewer-cards.md"),
    include_str!("../../../docs/reference/policy.md"),
    include_str!("../../../docs/reference/policy-analysis.md"),
];

#[test]
fn every_policy_in_the_manual_loads_and_judges_as_shown() {
    let (mut policies, mut verdicts) = (0, 0);
    for page in PAGES {
        let mut current = policy("");
        for block in page.split("```").skip(1).step_by(2) {
            if let Some(text) = block.strip_prefix("toml\n") {
                current = policy(text);
                assert_eq!(current.warnings(), [""; 0], "{text}");
                policies += 1;
            }
            for (shown, command) in block.strip_prefix("verdicts\n").map(commands::table).unwrap_or_default() {
                assert_eq!(verdict(&current, &shell(command.trim())).as_str(), shown, "{command}");
                verdicts += 1;
            }
        }
    }
    assert!(policies >= 5 && verdicts >= 20, "{policies} policies, {verdicts} verdicts");
}
