//! Looks at everything that a request depends on, changes nothing, and says how to mend what is wrong.

mod broker;
mod cluster;
mod files;
mod gateways;
mod health;
mod hooks;

use std::fmt::Display;

use console::style;
use countersign_policy::{Policy, Shown};
use serde::Serialize;

use crate::{Exit, Global, Outcome};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    /// There is nothing to check, or no token to check it with.
    Skipped,
    Warning,
    Failed,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    status: Status,
    detail: String,
    fix: Option<String>,
}

#[derive(Default, Serialize)]
struct Report(Vec<Finding>);

impl Report {
    fn ok(&mut self, check: &'static str, detail: impl Display) {
        self.add(check, Status::Ok, detail, None);
    }

    fn skip(&mut self, check: &'static str, detail: impl Display) {
        self.add(check, Status::Skipped, detail, None);
    }

    fn warn(&mut self, check: &'static str, detail: impl Display, fix: impl Display) {
        self.add(check, Status::Warning, detail, Some(fix.to_string()));
    }

    fn fail(&mut self, check: &'static str, detail: impl Display, fix: impl Display) {
        self.add(check, Status::Failed, detail, Some(fix.to_string()));
    }

    fn add(&mut self, check: &'static str, status: Status, detail: impl Display, fix: Option<String>) {
        self.0.push(Finding { check, status, detail: detail.to_string(), fix });
    }
}

pub async fn execute(global: &Global) -> Outcome {
    let (home, mut report) = (global.home()?, Report::default());
    let local = files::check(&home, &mut report);
    let reader = broker::check(global, local.as_ref(), &mut report).await;
    if let Some(reader) = &reader {
        health::check(reader, &mut report).await;
    }
    broker::check_nats(local.as_ref(), reader.as_ref(), &mut report).await;
    gateways::check(&home, reader.as_ref(), &mut report).await;
    let policy =
        std::fs::read_to_string(home.path().join("policy.toml")).ok().and_then(|text| Policy::restore("", &text).ok());
    hooks::check(policy.is_some_and(|policy| policy.confines()), &mut report).await;
    if let Some(local) = &local {
        cluster::check(&local.settings, &mut report).await;
    }

    global.finish(&report, report.0.iter().map(line).collect::<Vec<_>>().join("\n"))?;
    Ok(if report.0.iter().any(|finding| finding.status == Status::Failed) { Exit::FOUND_FAULT } else { Exit::OK })
}

fn line(finding: &Finding) -> String {
    let status = match finding.status {
        Status::Ok => style("ok").green(),
        Status::Skipped => style("-").dim(),
        Status::Warning => style("warn").yellow(),
        Status::Failed => style("FAIL").red(),
    };
    let fix = finding.fix.as_ref().map(|fix| format!("\nFix: {fix}")).unwrap_or_default();
    let text = Shown::text(&format!("{}{fix}", finding.detail.trim_end())).to_string();
    format!("{status:<5} {:<12} {}", finding.check, text.replace('\n', &format!("\n{:19}", "")))
}
