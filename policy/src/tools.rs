//! From an action to its effects, for every tool.

use std::collections::HashMap;

use crate::disk::Filter;
use crate::effect::{Access, Details, Effect, Kind, Replacer, Target};
use crate::file::ToolShape;
use crate::json::Json;
use crate::observation::{Search, Sight};
use crate::path::{Origin, Path};
use crate::{Action, glob, patch, shell};

/// Any other argument of `shell`, such as a directory or an environment, could change what the command does.
const SHELL_REMARKS: [&str; 8] =
    ["command", "description", "reason", "justification", "timeout", "timeout_ms", "background", "run_in_background"];
pub(crate) const OTHER_SHELL: &str = "runs a command in a language that is not followed";
const FILES_MAX: usize = 20_000;
/// Agents' own tools that do nothing by themselves. They touch only the conversation, report on it, or start a subagent
/// whose own calls are judged.
const BOOKKEEPING: [(&str, &str); 5] = [
    (
        "claude.",
        "Agent AskUserQuestion BashOutput CronList EnterPlanMode ExitPlanMode KillBash KillShell ListAgents \
         ListMcpResourcesTool LSP ReportFindings ScheduleWakeup Skill Sleep StructuredOutput SubagentHandback Task \
         TaskCreate TaskGet TaskList TaskOutput TaskStop TaskUpdate TodoRead TodoWrite ToolSearch",
    ),
    (
        "codex.",
        "close_agent list_agent_models list_agents list_mcp_resource_templates list_mcp_resources request_user_input \
         spawn_agent tool_search update_plan wait_agent",
    ),
    ("cursor.", "AskQuestion ReadLints Task TodoWrite"),
    (
        "gemini.",
        "activate_skill ask_user complete_task enter_plan_mode exit_plan_mode get_internal_docs invoke_agent \
         list_background_processes list_mcp_resources read_background_output tracker_* update_topic write_todos",
    ),
    ("mcp.ide.", "getDiagnostics"),
];

pub(crate) fn effects(action: &Action, origin: &Origin, shape: Option<&ToolShape>) -> Vec<Effect> {
    let mut found = Found { action, origin, effects: Vec::new(), links: HashMap::new() };
    let mut described = true;
    match (action.tool(), shape) {
        ("shell", _) => {
            found.with("command", Found::shell);
            if !has_only_remarks(action) {
                found.push(Kind::Opaque("has an argument that may change what the command does"));
            }
        }
        ("read_file", _) => found.with("path", |found, path| found.file(Access::Read, path)),
        ("write_file", _) => found.with("path", |found, path| found.file(Access::Write, path)),
        ("patch", _) => found.with("patch", Found::patch),
        ("send_message", _) => {
            found.with("target", |found, target| found.push(Kind::Send(Target::parse(target))));
            if action.args.get("attachments").is_some_and(|paths| !matches!(paths, Json::Array(all) if all.is_empty()))
            {
                found.with("attachments", |found, path| found.file(Access::Read, path));
            }
        }
        ("http", _) => found.with("url", |found, url| {
            let method = action.args.get("method").map_or(Some("GET"), Json::as_str);
            found.push(Kind::Send(method.map_or(Target::Unclear(url.to_owned()), |method| Target::web(method, url))));
        }),
        (_, Some(ToolShape { read, write, send, run })) => {
            run.iter().for_each(|key| found.with(key, Found::shell));
            read.iter().for_each(|key| found.with(key, |found, path| found.file(Access::Read, path)));
            write.iter().for_each(|key| found.with(key, |found, path| found.file(Access::Write, path)));
            send.iter().for_each(|key| found.with(key, |found, to| found.push(Kind::Send(Target::parse(to)))));
            described = !found.effects.is_empty();
        }
        (tool, None) => {
            described = is_bookkeeping(tool);
            found.guess_at_commands();
        }
    }
    found.push(Kind::ToolCall { described });
    found.effects
}

struct Found<'a> {
    action: &'a Action,
    origin: &'a Origin,
    effects: Vec<Effect>,
    /// Where the links met so far lead. A patch may name one many times.
    links: HashMap<&'a str, Path>,
}

impl Found<'_> {
    fn push(&mut self, kind: Kind) {
        self.effects.push(Effect { kind, span: 0..0, cause: None, details: Details::default() });
    }

    /// Hands over an argument that is text or, where the tool may take several, a list of texts.
    fn with(&mut self, key: &str, mut each: impl FnMut(&mut Self, &str)) {
        let takes_several = key == "attachments" || !is_built_in(self.action.tool());
        let values = match self.action.args.get(key) {
            Some(Json::Array(items)) if takes_several && (1..=256).contains(&items.len()) => {
                items.iter().map(Json::as_str).collect()
            }
            other => vec![other.and_then(Json::as_str)],
        };
        for value in values {
            match value {
                Some(text) => each(self, text),
                None => {
                    self.push(Kind::Opaque("lacks an argument that says what it does, or has one that is not text"))
                }
            }
        }
    }

    fn shell(&mut self, command: &str) {
        let before = self.effects.len();
        for mut effect in shell::effects(command, self.origin, self.action.shell_bytes_max) {
            effect.cause.iter_mut().for_each(|cause| cause.effect += before);
            self.effects.push(effect);
        }
    }

    /// A tool that runs commands must not be a way past the floor and the rules.
    fn guess_at_commands(&mut self) {
        let action = self.action;
        ["command", "cmd"].into_iter().filter_map(|key| action.text(key)).for_each(|command| self.shell(command));
        // Only what is certain counts, since the text may be no command at all.
        self.effects.retain(|effect| match &effect.kind {
            Kind::File(_, path) => !path.unknown,
            Kind::Send(target) => !matches!(target, Target::Unclear(_)),
            Kind::Opaque(what) => *what == shell::TOO_INTRICATE,
            _ => true,
        });
        self.effects
            .iter_mut()
            .for_each(|effect| (effect.cause, effect.span, effect.details.is_guess) = (None, 0..0, true));
        if action.tool().to_ascii_lowercase().ends_with("powershell") {
            self.push(Kind::Opaque(OTHER_SHELL));
        }
    }

    fn file(&mut self, access: Access, written: &str) {
        if written.is_empty() || written.contains('\0') {
            self.push(Kind::Opaque("names a path that no file can have"));
        }
        let recursive = self.action.args.get("recursive") == Some(&Json::Bool(true));
        let (origin, link) = (self.origin, self.action.place().links.get_key_value(written));
        let resolved = link.map(|(from, to)| self.links.entry(from).or_insert_with(|| origin.resolve(to)).clone());
        // Some tools undo `..` before they follow links, and so reach a third file.
        let mut names = written.split('/').skip_while(|name| matches!(*name, "" | "." | ".."));
        if resolved.is_some() && names.any(|name| name == "..") {
            self.push(Kind::Opaque("names a path with both `..` and a symbolic link"));
        }
        // A tool may or may not trim the name it is given.
        let trimmed = Some(written.trim()).filter(|trimmed| *trimmed != written);
        let mut climbed = origin.cwd.climbed(written);
        let is_indirect = !climbed.is_empty();
        climbed.retain(|folder| !origin.cwd.is_within(folder));
        climbed.into_iter().for_each(|folder| self.push(Kind::File(Access::Climb, folder)));
        let search = (recursive && access == Access::Read).then(|| self.search().into());
        let replaces = (self.action.tool() == "write_file").then_some(Replacer::Editor);
        let named = [Some(written), trimmed].into_iter().flatten().map(|text| (origin.resolve(text), is_indirect));
        for (path, is_indirect) in named.chain(resolved.map(|path| (path, true))) {
            let details = Details { search: search.clone(), replaces, is_indirect, ..Details::default() };
            // Without a look, a search counts as reading the files that it selects by name.
            for name in
                search.iter().flat_map(|search| &search.only).filter(|_| self.action.place().sight == Sight::Blind)
            {
                self.push(Kind::File(access, path.join(&glob::activate(name))));
            }
            let kind = Kind::File(access, if recursive { path.tree() } else { path });
            self.effects.push(Effect { kind, span: 0..0, cause: None, details });
        }
    }

    /// The hosts' search tools run ripgrep, on hidden files too. Any other that reads a tree may open all of it.
    fn search(&self) -> Search {
        let (action, mut filter) = (self.action, Filter::default());
        if action.text("pattern").is_none() {
            return Search { follows_links: true, ..Search::default() };
        }
        filter.0.skips_ignored = action.args.get("no_ignore").is_none_or(|value| *value == Json::Bool(false));
        let globs = ["glob", "include", "include_pattern", "file_glob"].into_iter().filter_map(|key| action.text(key));
        for glob in globs.flat_map(str::split_whitespace) {
            if glob.contains('{') { filter.glob(glob) } else { glob.split(',').for_each(|glob| filter.glob(glob)) }
        }
        filter.skip_folders(".git");
        action.text("type").into_iter().for_each(|name| filter.file_type(name));
        filter.finish()
    }

    fn patch(&mut self, text: &str) {
        let parsed = patch::read(text);
        let too_many = (parsed.changes.len() > FILES_MAX).then_some("changes too many files to follow");
        for change in parsed.changes.into_iter().take(FILES_MAX) {
            let first = self.effects.len();
            self.file(change.access, &change.path);
            for effect in self.effects.iter_mut().skip(first) {
                (effect.span, effect.details.replaces) = (change.span.clone(), change.replaces);
            }
        }
        parsed.doubt.or(too_many).into_iter().for_each(|doubt| self.push(Kind::Opaque(doubt)));
    }
}

fn is_bookkeeping(tool: &str) -> bool {
    BOOKKEEPING.iter().any(|(host, names)| {
        tool.strip_prefix(host).is_some_and(|own| names.split_whitespace().any(|name| glob::matches(name, own)))
    })
}

pub(crate) fn has_only_remarks(shell_action: &Action) -> bool {
    shell_action.args.keys().all(|key| SHELL_REMARKS.contains(&key))
}

pub(crate) fn is_built_in(tool: &str) -> bool {
    ["shell", "read_file", "write_file", "patch", "send_message", "http"].contains(&tool)
}

impl Action {
    /// The paths of a file tool's arguments as written.
    pub fn paths(&self) -> Vec<String> {
        let mut paths = match (self.tool(), self.text("patch")) {
            ("patch", Some(text)) => patch::read(text).changes.into_iter().map(|change| change.path).collect(),
            _ => Vec::from_iter(self.text("path").map(str::to_owned)),
        };
        paths.sort();
        paths.dedup();
        paths
    }
}
