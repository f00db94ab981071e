//! A request's card, laid out for a terminal.

use console::style;
use countersign_client::Word;
use countersign_client::v1::{self, Layout, Scope, State};

use super::text;

const LABEL_WIDTH_MAX: usize = 24;

pub fn render(request: &v1::Request) -> String {
    let card = request.card.clone().unwrap_or_default();
    let left = request.deadline.map(|_| format!(", {} left", text::time_left(request.deadline))).unwrap_or_default();
    let mut lines = vec![format!("{} {}{left}", style(&request.id).bold(), text::status(request)), String::new()];
    lines.extend((!card.title.is_empty()).then(|| format!("  {}", style(&card.title).bold())));
    // The gutter keeps the action's own lines from passing for the card's.
    lines.extend(body(&card).lines().map(|line| format!("  {} {line}", style("│").dim())));
    lines.push(String::new());

    let mut field = |label: &str, value: &str| {
        for (line, label) in value.lines().zip(std::iter::once(label).chain(std::iter::repeat(""))) {
            lines.push(format!("  {} {line}", style(format_args!("{label:<10}")).dim()));
        }
    };
    field("Edited", &edits(request, &card));
    field("Agent", &format!("{} on {} ({})", request.agent, request.site, request.context().word()));
    field("Session", &request.session);
    field("Tool", &request.tool);
    field("Directory", &card.cwd);
    field("Reason", &card.reason);
    field("Findings", &card.findings.join("\n"));
    field("Rules", &request.rules.join(", "));
    field("Note", &request.messages.join("\n"));
    if request.state() == State::Pending {
        let needs = request.requirements.iter().map(|each| format!("{} of {}", each.quorum, each.voters.join(", ")));
        field("Needs", &needs.collect::<Vec<_>>().join("\n"));
        let editable = card.fields.iter().filter(|field| field.input.is_some()).map(|field| field.name.as_str());
        field("Editable", &Vec::from_iter(editable).join(", "));
        if request.scopes().any(|scope| scope > Scope::Once) {
            field("A grant", &card.reach);
            field("Wider", card.similar.as_deref().unwrap_or_default());
        }
    }
    for vote in &request.votes {
        field(
            "Vote",
            format!(
                "{} by {}, {}\n{}",
                if vote.revise { "changes asked".into() } else { vote.decision().word() },
                text::voter(vote),
                text::time(vote.time),
                vote.reason
            )
            .trim_end(),
        );
    }
    field("Grant", &request.grant_id);
    field("Outcome", &outcome(request));
    field("Asked", &text::time(request.create_time));
    lines.join("\n")
}

fn outcome(request: &v1::Request) -> String {
    let Some(outcome) = &request.outcome else {
        return if request.state() == State::Claimed { "not reported".into() } else { String::new() };
    };
    let status = outcome.exit_code.map(|code| format!(", exit status {code}")).unwrap_or_default();
    format!("{}{status}\n{}", if outcome.succeeded { "succeeded" } else { "failed" }, outcome.detail)
}

fn edits(request: &v1::Request, card: &v1::Card) -> String {
    let was = |field: &v1::Field| Some(format!("\n{} was {}", field.label, field.was.as_ref()?.replace('\n', "⏎")));
    let changes: String = card.fields.iter().filter_map(was).collect();
    if request.edits.is_empty() { String::new() } else { format!("by {}{changes}", request.editors()) }
}

/// Text of several lines has a gutter of its own, so that none of them can pass for a field.
fn fields(fields: &[v1::Field]) -> String {
    let widths = fields.iter().map(|field| field.label.chars().count());
    let width = widths.filter(|width| *width <= LABEL_WIDTH_MAX).max().unwrap_or_default();
    let field = |v1::Field { label, value, .. }: &v1::Field| {
        let label = style(format!("{label:<width$}")).cyan();
        let paragraphs: String = value.lines().map(|line| format!("\n  {} {line}", style("┊").dim())).collect();
        if value.contains('\n') { format!("{label}{paragraphs}") } else { format!("{label}  {value}") }
    };
    Vec::from_iter(fields.iter().map(field)).join("\n")
}

fn body(card: &v1::Card) -> String {
    if !card.fields.is_empty() {
        return fields(&card.fields);
    }
    if card.layout() == Layout::Diff {
        let colour = |line: &str| match line.bytes().next() {
            Some(b'+') => style(line).green().to_string(),
            Some(b'-') => style(line).red().to_string(),
            _ => line.to_owned(),
        };
        return card.body.lines().map(colour).collect::<Vec<_>>().join("\n");
    }
    let (mut shown, mut done) = (String::new(), 0);
    for mark in &card.marks {
        let (start, end) = (mark.start as usize, mark.end as usize);
        if let (Some(before), Some(marked)) = (card.body.get(done..start), card.body.get(start..end)) {
            shown += before;
            shown +=
                &marked.split('\n').map(|line| style(line).yellow().bold().to_string()).collect::<Vec<_>>().join("\n");
            done = end;
        }
    }
    shown + card.body.get(done..).unwrap_or_default()
}
