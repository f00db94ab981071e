//! `policy suggest`: the grants for similar actions that would have saved most cards, as rules.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use countersign_client::v1::{self, Basis, Cause, EventKind};
use countersign_policy::{Policy, Similar, Verdict};
use serde::Serialize;
use serde_json::json;

use super::counted;
use super::history::{Past, Period};
use crate::commands::init::TEST_TOOL;
use crate::{Global, Outcome};

const RULES_MAX: usize = 30;

/// For each held effect, the patterns of which any one would cover it.
type Needs = Vec<Vec<String>>;

/// The cards that needed the same, of one agent in one kind of context.
#[derive(Default)]
struct Cards {
    count: usize,
    projects: BTreeSet<String>,
    example: String,
}

/// A rule's lines for what it covers, and the patterns in them.
type Candidate = (String, Vec<String>);

#[derive(Default)]
struct Tally {
    cards: BTreeMap<Needs, Cards>,
    candidates: BTreeSet<Candidate>,
}

#[derive(Default)]
struct Analysis {
    /// By agent, and the contexts that share grants.
    tallies: BTreeMap<(String, &'static str), Tally>,
    /// The needs of each request, until it is known whether it was denied.
    asked: HashMap<String, Needs>,
    denied: HashSet<String>,
    cards: usize,
}

#[derive(Serialize)]
struct Suggestion {
    saves: usize,
    example: String,
    rule: String,
}

pub async fn suggest(period: &Period, global: &Global) -> Outcome {
    let (policy, mut analysis) = (period.policy(global).await?, Analysis::default());
    period.read(global, |event, past| analysis.note(&policy, event, past)).await?;
    let Analysis { tallies, denied, cards, .. } = analysis;
    let mut suggestions: Vec<_> =
        tallies.into_iter().flat_map(|((agent, contexts), tally)| tally.best(&agent, contexts, &denied)).collect();
    suggestions.sort_by_key(|suggestion| std::cmp::Reverse(suggestion.saves));
    suggestions.truncate(RULES_MAX);

    let saved: usize = suggestions.iter().map(|suggestion| suggestion.saves).sum();
    let heading = match suggestions.len() {
        0 => format!("# No rule to suggest for the {} of this period.", counted(cards, "card")),
        _ => format!(
            "# These rules would have saved {saved} of {}. Read each before you add it.",
            counted(cards, "card")
        ),
    };
    let rules = suggestions
        .iter()
        .map(|one| format!("# Saves {}, such as: {}\n{}", counted(one.saves, "card"), one.example, one.rule));
    let text = Vec::from_iter([heading].into_iter().chain(rules)).join("\n\n");
    global.finish(&json!({ "cards": cards, "suggestions": suggestions, "policy": text }), &text)
}

impl Analysis {
    fn note(&mut self, policy: &Policy, event: v1::Event, past: Option<Past>) {
        let Some(past) = past else {
            return self.denied.extend(self.asked.remove(&event.request_id).into_iter().flatten().flatten());
        };
        let wanted_a_person = event.kind() == EventKind::Pending
            || event.cause() == Cause::Unattended
            || (event.basis() == Basis::Observe && event.outcome == "ask");
        let counts = wanted_a_person && event.tool != TEST_TOOL;
        let Some(judgement) = counts.then(|| past.judge(policy, &event)).filter(|now| now.unbypassed == Verdict::Ask)
        else {
            return;
        };
        self.cards += 1;
        let Some(similar) = &judgement.similar else { return };
        let needs = similar.patterns();
        self.asked.insert(event.request_id, needs.clone());
        if judgement.is_open_to_rules().is_err() {
            return;
        }
        let tally = self.tallies.entry((event.agent, judgement.contexts())).or_default();
        let Similar { offer, .. } = similar;
        tally.candidates.extend(offer.as_ref().and_then(|offer| Some((offer.rule_lines().ok()?, offer.patterns()))));
        let cards = tally.cards.entry(needs).or_default();
        cards.count += 1;
        cards.projects.insert(past.action.place().project.clone());
        cards.example = judgement.summary(&past.action);
    }
}

impl Tally {
    /// Takes the rule that saves most, again and again, so that no card is counted twice.
    fn best(mut self, agent: &str, contexts: &str, denied: &HashSet<String>) -> Vec<Suggestion> {
        self.candidates.retain(|(_, patterns)| !patterns.iter().any(|pattern| denied.contains(pattern)));
        let mut suggestions = Vec::new();
        while suggestions.len() < RULES_MAX {
            let covers = |patterns: &[String], needs: &Needs| {
                needs.iter().all(|any| any.iter().any(|one| patterns.contains(one)))
            };
            let saves = |(_, patterns): &&Candidate| {
                self.cards
                    .iter()
                    .filter(|(needs, _)| covers(patterns, needs))
                    .map(|(_, cards)| cards.count)
                    .sum::<usize>()
            };
            // By what each pattern saves, so that a rare one does not ride in a rule with a common one.
            let best =
                self.candidates.iter().max_by_key(|candidate| saves(candidate) * 1000 / candidate.1.len().max(1));
            let Some((saved, (lines, patterns))) =
                best.map(|best| (saves(&best), best.clone())).filter(|(saved, _)| *saved > 0)
            else {
                break;
            };
            let covered: Vec<Cards> =
                self.cards.extract_if(.., |needs, _| covers(&patterns, needs)).map(|(_, cards)| cards).collect();
            let projects: BTreeSet<_> = covered.iter().flat_map(|cards| &cards.projects).take(20).collect();
            let when = toml::Value::from(format!("project in {} && context in [{contexts}]", json!(projects)));
            let rule = format!("[[rule]]\nagents = [\"{agent}\"]\n{lines}when = {when}\nverdict = \"allow\"");
            let example = covered.into_iter().max_by_key(|cards| cards.count).unwrap_or_default().example;
            suggestions.push(Suggestion { saves: saved, example, rule });
        }
        suggestions
    }
}
