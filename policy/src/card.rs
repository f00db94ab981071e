//! What a person is shown of an action and its verdict.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use crate::effect::{Access, Kind};
use crate::json::{Json, quote};
use crate::judge::Finding;
use crate::reason::{Reason, Reasons, Source};
use crate::shown::MASK;
use crate::{Action, Judgement, Offer, Shown, Verdict, glob, mask};

const SUMMARY_CHARS_MAX: usize = 160;
const PHRASE_CHARS_MAX: usize = 200;
/// Extra text to scan past a cut, so that a secret which straddles the cut is still masked.
const LOOKAHEAD_BYTES: usize = 8192;
const TOPIC_CHARS_MAX: usize = 80;
const FINDINGS_MAX: usize = 50;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    Command,
    Diff,
    Arguments,
}

/// All of its text is masked and safe to show.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Description {
    pub summary: String,
    pub layout: Layout,
    /// The whole action, with nothing cut.
    pub body: String,
    /// The bytes of `body` that caused the verdict, sorted and apart.
    pub marks: Vec<Range<usize>>,
    /// A line for each effect that asks or denies, and why.
    pub findings: Vec<String>,
    /// What a `session` or `always` vote would cover.
    pub reach: String,
    /// A `[[rule]]`, without `agents`, that allows no more than the grant; or a comment that says why none can.
    pub as_rule: String,
    /// The same two for the grant for similar actions, if one is on offer.
    pub similar: Option<(String, String)>,
    /// The command, file or tool that it is grouped under in the list of what asks most often.
    pub topic: String,
}

/// One effect and its verdict, masked and safe to show.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Explanation {
    pub effect: String,
    pub verdict: Verdict,
    pub why: String,
}

/// One masked line of at most about `chars_max` characters. A cut is announced.
pub(crate) fn brief(text: &str, chars_max: usize) -> String {
    let head = text.get(..text.floor_char_boundary(LOOKAHEAD_BYTES)).unwrap_or_default();
    let mut line: String = Shown::line(head).into();
    let cut = line.char_indices().nth(chars_max).map(|(at, _)| at);
    if cut.is_some() || head.len() < text.len() {
        line.truncate(cut.unwrap_or(line.len()));
        line.push_str(&format!("… (cut; {} bytes in all)", text.len()));
    }
    line
}

impl Judgement {
    /// The findings that keep the action from being allowed by rules alone.
    pub(crate) fn held(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.verdict > Verdict::Allow)
    }

    pub(crate) fn held_reasons(&self) -> impl Iterator<Item = &Reason> {
        self.reasons.behind(|verdict| verdict > Verdict::Allow)
    }

    pub fn summary(&self, action: &Action) -> String {
        let text = |key| action.text(key);
        let line = match (action.tool(), text("command"), text("path")) {
            ("shell", Some(command), _) => return brief(command.trim(), SUMMARY_CHARS_MAX),
            ("read_file", _, Some(path)) => format!("read {path}"),
            ("write_file", _, Some(path)) => format!("write {path}"),
            ("patch", ..) => format!("patch {}", action.paths().join(", ")),
            ("send_message", ..) => format!("message to {}", text("target").unwrap_or("?")),
            ("http", ..) => format!("{} {}", text("method").unwrap_or("GET"), text("url").unwrap_or("?")),
            (tool, ..) => {
                let mut line = format!("{tool} ");
                write_arguments(&action.args, None, LOOKAHEAD_BYTES, &mut line);
                line
            }
        };
        brief(&line, SUMMARY_CHARS_MAX)
    }

    pub fn describe(&self, action: &Action) -> Description {
        let (layout, body, marks) = self.body(action);
        let mut held: Vec<&Finding> = self.held().collect();
        held.sort_by_key(|finding| std::cmp::Reverse(finding.verdict));
        let mut explained = explanations(held.iter().copied(), &self.reasons, action);
        let mut findings: Vec<String> =
            explained.by_ref().take(FINDINGS_MAX).map(|one| format!("{}: {}", one.effect, one.why)).collect();
        if explained.next().is_some() {
            findings.push(format!("and more: {} effects in all need approval", held.len()));
        }
        findings.extend(self.leaves_sandbox.then(|| "it runs outside the sandbox".to_owned()));
        let (reach, as_rule) = (self.reach_in_words(action), self.as_rule(action));
        let similar = self.offer().map(|offer| (hidden(offer.in_words(), action), self.similar_as_rule(offer, action)));
        let outside = if self.leaves_sandbox { ", outside the sandbox" } else { "" };
        let similar = similar.map(|(words, rule)| (format!("{}{outside}", Shown::line(&words)), rule));
        let (summary, topic) = (self.summary(action), brief(&hidden(self.topic(action), action), TOPIC_CHARS_MAX));
        Description { summary, layout, body, marks, findings, reach: hidden(reach, action), as_rule, similar, topic }
    }

    pub fn offer(&self) -> Option<&Offer> {
        self.similar.as_ref()?.offer.as_ref()
    }

    fn topic(&self, action: &Action) -> String {
        let offered = self.offer().and_then(|offer| offer.parts.first());
        match (self.held().next().map(|finding| &finding.effect.kind), offered) {
            (_, Some(part)) if part.key == "write" => format!("write {}", part.text),
            (_, Some(part)) => part.text.clone(),
            (Some(Kind::Run(run)), _) => {
                let is_verb =
                    |word: &&String| word.len() < 16 && word.chars().all(|c| c.is_ascii_lowercase() || c == '-');
                let verb = run.arguments().first().filter(is_verb).map_or("", String::as_str);
                glob::readable(format!("{} {verb}", run.name()).trim())
            }
            (Some(Kind::File(access, path)), _) => {
                format!(
                    "{} {}",
                    access.verb().trim_end_matches('s'),
                    glob::readable(path.names.last().map_or("/", String::as_str))
                )
            }
            (Some(Kind::Opaque(_)), _) if action.tool() == "shell" => "a command that cannot be followed".to_owned(),
            _ => action.tool().to_owned(),
        }
    }

    /// Every effect with its verdict, before any bypass, and the rule behind it.
    pub fn explain(&self, action: &Action) -> Vec<Explanation> {
        let says_something = |finding: &&Finding| {
            finding.verdict > Verdict::Allow
                || !finding.effect.details.is_guess
                    && !matches!(
                        finding.effect.kind,
                        Kind::File(Access::Mention | Access::Climb, _) | Kind::ToolCall { described: true }
                    )
        };
        explanations(self.findings.iter().filter(says_something), &self.reasons, action).collect()
    }

    fn marks(&self) -> Vec<Range<usize>> {
        mask::merged(self.held().map(|finding| finding.effect.span.clone()).collect())
    }

    fn body(&self, action: &Action) -> (Layout, String, Vec<Range<usize>>) {
        let text = |key| action.text(key);
        let (layout, shown, (body, marks)): (_, &[&str], _) = match (action.tool(), text("path"), text("content")) {
            ("shell", ..) if let Some(command) = text("command") => {
                (Layout::Command, &["command"], Shown::marked(command, &self.marks()))
            }
            ("patch", ..) if let Some(patch) = text("patch") => {
                (Layout::Diff, &["patch"], Shown::marked(patch, &self.marks()))
            }
            ("write_file", Some(path), Some(content)) => {
                let mut body = format!("+++ {}", Shown::line(path));
                let marks = Vec::from_iter(self.held().next().map(|_| 0..body.len()));
                Shown::text(content).as_str().lines().for_each(|line| body.extend(["\n+", line]));
                return with_other_arguments(action, &["path", "content"], (Layout::Diff, body, marks));
            }
            _ => {
                let mut body = String::new();
                write_arguments(&action.args, Some(0), usize::MAX, &mut body);
                return (Layout::Arguments, body, Vec::new());
            }
        };
        with_other_arguments(action, shown, (layout, body.into(), marks))
    }
}

/// The secrets of a command can reach its effects through variables, where no name gives them away.
fn secrets_of(action: &Action) -> Vec<&str> {
    let scripts = action.args.keys().filter(|_| action.tool() == "shell" || !crate::tools::is_built_in(action.tool()));
    let scripts = scripts
        .filter_map(|key| action.text(key))
        .filter(|text| text.contains('$') && text.len() <= action.shell_bytes_max);
    scripts.flat_map(mask::values).filter(|value| value.len() >= 3).take(256).collect()
}

fn without(text: String, secrets: &[&str]) -> String {
    secrets.iter().fold(text, |text, secret| if text.contains(secret) { text.replace(secret, MASK) } else { text })
}

pub(crate) fn hidden(text: String, action: &Action) -> String {
    without(text, &secrets_of(action))
}

fn with_other_arguments<T, U>(
    action: &Action,
    shown: &[&str],
    (layout, mut body, marks): (T, String, U),
) -> (T, String, U) {
    for (key, value) in
        action.args.keys().filter(|key| !shown.contains(key)).filter_map(|key| Some((key, action.args.get(key)?)))
    {
        body.push_str(&format!("\n# {}: ", Shown::line(key)));
        write_value(key, value, None, usize::MAX, &mut body);
    }
    (layout, body, marks)
}

fn explanations<'a>(
    findings: impl Iterator<Item = &'a Finding>,
    reasons: &'a Reasons,
    action: &'a Action,
) -> impl Iterator<Item = Explanation> {
    let secrets = secrets_of(action);
    let texts: Vec<String> = reasons.all.iter().map(|reason| without(reason_in_words(reason), &secrets)).collect();
    // Masking is expensive, so it is done once for each phrase and each list of reasons.
    let (mut phrased, mut whys) = (HashSet::new(), HashMap::new());
    let mut seen = HashSet::new();
    let mut recent: Vec<&Finding> = Vec::new();
    findings.filter_map(move |finding| {
        let cited = |finding: &Finding| {
            reasons.list(finding.reasons).iter().filter_map(|at| texts.get(*at)).map(String::as_str)
        };
        // `cp a b` may write `b/a`, which adds nothing once `b` is listed.
        let repeats = recent.iter().rev().take(8).any(|earlier| match (&earlier.effect.kind, &finding.effect.kind) {
            (Kind::File(Access::Write, outer), Kind::File(Access::Write, inner)) => {
                earlier.effect.span == finding.effect.span
                    && inner.names.split_last().is_some_and(|(_, parent)| parent == outer.names)
                    && (earlier.reasons == finding.reasons || cited(earlier).eq(cited(finding)))
            }
            _ => false,
        });
        recent.push(finding);
        let phrase = (!repeats).then(|| finding.effect.phrase(action.tool()))?;
        if !phrased.insert((phrase.clone(), finding.reasons)) {
            return None;
        }
        let why = whys
            .entry(finding.reasons)
            .or_insert_with(|| brief(&Vec::from_iter(cited(finding)).join("; "), 4 * PHRASE_CHARS_MAX));
        let one = Explanation {
            effect: brief(&without(phrase, &secrets), PHRASE_CHARS_MAX),
            verdict: finding.verdict,
            why: why.clone(),
        };
        seen.insert(one.clone()).then_some(one)
    })
}

fn reason_in_words(reason: &Reason) -> String {
    let name = &reason.name;
    if let Some(failure) = reason.failure {
        let outcome = if reason.source == Source::Remark { "allows nothing" } else { "applies" };
        return format!("the condition of rule \"{name}\" failed, so that rule {outcome} ({failure})");
    }
    let cited = match (reason.source, reason.uncertain) {
        (Source::Nothing, _) if name == crate::preset::OPAQUE => return "what it does cannot be known".to_owned(),
        (Source::Nothing, _) => return reason.message.clone().unwrap_or_else(|| "no rule allows it".to_owned()),
        (Source::Floor, true) => return "it may reach something that the floor protects".to_owned(),
        (Source::Floor, false) => "the floor".to_owned(),
        (Source::Budget, _) => "not checked".to_owned(),
        (_, true) => return format!("rule \"{name}\" may apply"),
        (Source::Preset, false) if name == crate::preset::READ_ONLY => "changes nothing by itself".to_owned(),
        (Source::Preset, false) if name == crate::preset::CODING => "the coding preset".to_owned(),
        (Source::Preset, false) if name == crate::preset::CONFINED => "it runs confined".to_owned(),
        (Source::Preset, false) if name == crate::preset::ELSEWHERE => {
            "the preset, though it is outside the project".to_owned()
        }
        (_, false) => format!("rule \"{name}\""),
    };
    reason.message.as_ref().map_or(cited.clone(), |message| format!("{cited} ({})", message.trim_end_matches('.')))
}

/// Masked JSON, indented unless `depth` is `None`. It stops early once `out` holds `bytes_max`.
fn write_arguments(json: &Json, depth: Option<usize>, bytes_max: usize, out: &mut String) {
    let break_line = |depth: Option<usize>, out: &mut String| {
        out.extend(depth.map(|depth| format!("\n{}", "  ".repeat(depth.min(8)))))
    };
    let (brackets, entries): (_, Vec<(Option<&str>, &Json)>) = match json {
        Json::Array(items) => (['[', ']'], items.iter().take(bytes_max).map(|item| (None, item)).collect()),
        Json::Object(fields) => {
            (['{', '}'], fields.iter().take(bytes_max).map(|(key, value)| (Some(&**key), value)).collect())
        }
        Json::String(text) => {
            let head = text.get(..text.floor_char_boundary(bytes_max)).unwrap_or_default();
            return out.push_str(&quote(Shown::text(head).as_str()));
        }
        _ => return json.write(out),
    };
    let inner = depth.map(|depth| depth + 1);
    out.push(brackets[0]);
    for (index, ((key, value), (name, _))) in entries.iter().zip(json.named_items()).enumerate() {
        if out.len() > bytes_max {
            break;
        }
        out.push_str(if index == 0 {
            ""
        } else if depth.is_some() {
            ","
        } else {
            ", "
        });
        break_line(inner, out);
        out.extend(key.map(|key| format!("{}: ", quote(Shown::text(key).as_str()))));
        write_value(name, value, inner, bytes_max, out);
    }
    break_line(depth.filter(|_| !entries.is_empty()), out);
    out.push(brackets[1]);
}

fn write_value(name: &str, value: &Json, depth: Option<usize>, bytes_max: usize, out: &mut String) {
    match value {
        Json::String(text) if mask::is_secret_value(name, text) => out.push_str(&quote(MASK)),
        Json::Number(_) if mask::is_secret_name(name) => out.push_str(MASK),
        _ => write_arguments(value, depth, bytes_max, out),
    }
}
