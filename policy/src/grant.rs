//! What a standing approval covers, and what a remembered denial does.

use std::collections::{BTreeSet, HashMap};

use crate::card::{brief, hidden};
use crate::effect::{Access, Kind, Target};
use crate::json::{Json, quote};
use crate::judge::Finding;
use crate::path::Path;
use crate::reason::Source;
use crate::{Action, Context, Judgement, Offer, Shown, glob, shell};

const CONDITION_BYTES_MAX: usize = 4000;

enum Reach<'a> {
    /// The parsed form of a command.
    Command(&'a str),
    Paths(Vec<(Access, &'a Path)>),
    Action,
}

impl Judgement {
    fn extent(&self, action: &Action) -> Reach<'_> {
        // A rule about the tool may look at any argument, so then only these very arguments were approved.
        let about_the_call = self.held().any(|finding| matches!(finding.effect.kind, Kind::ToolCall { .. }));
        let is_opaque = || self.held().any(|finding| matches!(finding.effect.kind, Kind::Opaque(_)));
        let is_conditional = self.held_reasons().any(|reason| reason.conditional);
        match (action.tool(), action.text("command")) {
            _ if about_the_call || self.findings.is_empty() => Reach::Action,
            ("shell", Some(command))
                if command.len() <= action.shell_bytes_max && crate::tools::has_only_remarks(action) =>
            {
                self.parsed_command
                    .get_or_init(|| shell::parsed_form(command))
                    .as_deref()
                    .map_or(Reach::Action, Reach::Command)
            }
            ("write_file" | "patch", _) if !is_opaque() && !is_conditional => {
                let paths = self.findings.iter().filter_map(|finding| match &finding.effect.kind {
                    Kind::File(access, path) => Some((*access, path)),
                    _ => None,
                });
                let paths: Vec<_> = paths.collect();
                if paths.iter().all(|(_, path)| path.is_certain()) { Reach::Paths(paths) } else { Reach::Action }
            }
            _ => Reach::Action,
        }
    }

    /// Bytes that are equal for two actions exactly when a grant for one covers the other.
    pub fn reach(&self, action: &Action) -> Vec<u8> {
        let keys = match self.extent(action) {
            // Link targets are part of the key, so a grant stops applying when a link is repointed.
            Reach::Command(parsed) => {
                let behind_links = self.held().filter(|finding| finding.effect.details.is_resolved);
                behind_links.map(|finding| finding.effect.phrase("")).chain([format!("command {parsed}")]).collect()
            }
            Reach::Paths(paths) => {
                paths.iter().map(|(access, path)| format!("{} {}", access.verb(), path.text())).collect()
            }
            Reach::Action => return action.canonical(),
        };
        let place = action.place();
        let [project, cwd] = [&place.project, &place.cwd].map(|path| path.trim_end_matches('/'));
        encode(["reach/1", &place.site, project, cwd, &place.home], keys)
    }

    /// Bytes that are equal for two actions when the same effects need approval, whatever else they do.
    pub fn asked(&self, action: &Action) -> Vec<u8> {
        // A whole pipeline may be fed the same long text.
        let mut sums = HashMap::new();
        let key = |finding: &Finding| match &finding.effect.kind {
            Kind::Run(run) => {
                let mut words =
                    vec![run.directory.text(), run.location.as_ref().map_or(run.name().to_owned(), Path::text)];
                words.extend(run.arguments().iter().cloned());
                if let Some(input) = run.input.as_deref() {
                    let sum =
                        sums.entry(std::ptr::from_ref(input)).or_insert_with(|| crc32fast::hash(input.as_bytes()));
                    words.push(format!("<{sum}"));
                }
                let is_known = !words.iter().any(|word| glob::is_unknown(word));
                is_known.then(|| format!("run {}", serde_json::Value::from(words)))
            }
            Kind::File(access, path) if !path.unknown => {
                Some(format!("{} {}", access.verb(), Path { tree_from: None, ..path.clone() }.text()))
            }
            Kind::Send(Target::Chat(target)) => Some(format!("send {target}")),
            Kind::Send(Target::Web { method, url }) => Some(format!("send {method} {url}")),
            _ => None,
        };
        match self.held().map(key).collect() {
            Some(keys) if !self.findings.is_empty() => encode(["asked/1", &action.place().site], keys),
            _ => self.reach(action),
        }
    }

    pub(crate) fn reach_in_words(&self, action: &Action) -> String {
        let place = action.place();
        let mut directory =
            if place.cwd.is_empty() { String::new() } else { format!(", in {}", brief(&place.cwd, 120)) };
        if place.project != place.cwd {
            directory.push_str(&format!(", for the project {}", brief(&place.project, 120)));
        }
        match self.extent(action) {
            Reach::Command(_) => {
                let varies = self.held().any(|finding| match &finding.effect.kind {
                    Kind::Run(run) => run.words.iter().any(|word| glob::has_hole(word)),
                    Kind::File(_, path) => path.has_holes(),
                    _ => true,
                });
                let command = brief(action.text("command").unwrap_or_default().trim(), 120);
                format!("exactly `{command}`{directory}{}", if varies { ", whatever it expands to then" } else { "" })
            }
            Reach::Paths(paths) => {
                let listed: BTreeSet<String> =
                    paths.iter().map(|(access, path)| format!("{} {path}", access.verb())).collect();
                let listed = brief(&Vec::from_iter(listed).join(", "), 400);
                format!("any change that {listed}, with any content{directory}")
            }
            Reach::Action => format!("{} with exactly these arguments{directory}", brief(action.tool(), 80)),
        }
    }

    pub(crate) fn as_rule(&self, action: &Action) -> String {
        self.rule(action).unwrap_or_else(|why| format!("# No rule can stand in for this grant: {why}.\n"))
    }

    pub(crate) fn similar_as_rule(&self, offer: &Offer, action: &Action) -> String {
        let patterns = offer.rule_lines().map_err(str::to_owned).and_then(|patterns| {
            self.is_open_to_rules()?;
            Some(patterns).filter(|text| hidden(text.clone(), action) == *text).ok_or("it holds a secret".to_owned())
        });
        let [site, project] = [&action.place().site, &action.place().project].map(|text| quote(text));
        let when = format!("site == {site} && project == {project} && context in [{}]", self.contexts());
        match patterns {
            Ok(patterns) => format!("[[rule]]\n{patterns}when = {}\nverdict = \"allow\"\n", toml::Value::from(when)),
            Err(why) => format!("# No rule can stand in for this grant: {why}.\n"),
        }
    }

    /// Whether an allow rule could let the action through, or else why not.
    pub fn is_open_to_rules(&self) -> Result<(), String> {
        match self.held_reasons().find(|reason| matches!(reason.source, Source::Rule | Source::Floor)) {
            Some(reason) => Err(format!("an allow rule does not override \"{}\"", Shown::line(&reason.name))),
            None => Ok(()),
        }
    }

    /// The contexts that share grants with this one, for a condition.
    pub fn contexts(&self) -> &'static str {
        if matches!(self.context, Context::Cli | Context::Chat) { r#""cli", "chat""# } else { r#""cron", "headless""# }
    }

    fn rule(&self, action: &Action) -> Result<String, String> {
        self.is_open_to_rules()?;
        if self.held().any(|finding| matches!(finding.effect.kind, Kind::Opaque(_))) {
            return Err("no rule allows what cannot be understood".to_owned());
        }
        let place = action.place();
        let contexts = self.contexts();
        let [site, project, cwd] = [&place.site, &place.project, &place.cwd].map(|text| quote(text));
        let mut when = format!("site == {site} && project == {project} && cwd == {cwd} && context in [{contexts}]");
        let list = |items: BTreeSet<String>| toml::Value::from(Vec::from_iter(items)).to_string();
        let matcher = match self.extent(action) {
            // A `write` pattern would allow removal too, and through any tool.
            Reach::Paths(_) if let ("write_file", Some(path)) = (action.tool(), action.text("path")) => {
                when.push_str(&format!(" && tool == \"write_file\" && args.path == {}", quote(path)));
                let written = self.held().filter_map(|finding| match &finding.effect.kind {
                    Kind::File(_, path) if path.is_stated() => Some(glob::escape(&path.text())),
                    _ => None,
                });
                Some(written.collect::<BTreeSet<_>>())
                    .filter(|paths| !paths.is_empty() && !paths.iter().any(|path| path.contains('{')))
                    .map(|paths| format!("write = {}", list(paths)))
            }
            Reach::Paths(_) => {
                return Err("a write rule would allow these paths singly, and through any tool".to_owned());
            }
            Reach::Command(_) => {
                when.push_str(&format!(" && args.command == {}", quote(action.text("command").unwrap_or_default())));
                None
            }
            Reach::Action => {
                when.push_str(" && args == ");
                action.args.write(&mut when);
                if !is_exact_in_cel(&action.args) {
                    return Err("its arguments hold a secret, or a number that a condition would round".to_owned());
                }
                None
            }
        };
        if when.len() > CONDITION_BYTES_MAX {
            return Err("it is too long for a condition".to_owned());
        }
        let raw = ["command", "path"].into_iter().filter_map(|key| action.text(key));
        if raw
            .chain([when.as_str(), action.tool()])
            .chain(matcher.as_deref())
            .any(|text| Shown::text(text).as_str() != text)
        {
            return Err("it holds a secret or an invisible character".to_owned());
        }
        let matcher = matcher.unwrap_or_else(|| format!("tool = {}", list([glob::escape(action.tool())].into())));
        Ok(format!("[[rule]]\n{matcher}\nwhen = {}\nverdict = \"allow\"\n", toml::Value::from(when)))
    }
}

fn is_exact_in_cel(json: &Json) -> bool {
    match json {
        Json::Number(text) => text.len() < 16 && !text.contains(['e', 'E']),
        Json::String(text) => Shown::text(text).as_str() == text,
        Json::Array(items) => {
            items.iter().all(|item| is_exact_in_cel(item) && !item.as_str().is_some_and(crate::mask::is_secret_name))
        }
        Json::Object(fields) => {
            fields.iter().all(|(key, value)| !crate::mask::is_secret_name(key) && is_exact_in_cel(value))
        }
        Json::Null | Json::Bool(_) => true,
    }
}

fn encode<const N: usize>(head: [&str; N], keys: BTreeSet<String>) -> Vec<u8> {
    serde_json::Value::from_iter(head.into_iter().chain(keys.iter().map(String::as_str))).to_string().into_bytes()
}
