//! A program's use, as a grant for similar actions names it. `data/similar.toml` has the lists.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use serde::Deserialize;

use crate::effect::{Behaviour, FirstOperand, Run};
use crate::glob;

const WORDS_MAX: usize = 5;
const DOMAINS: &str = "com org net io dev app ai co cloud internal local test example invalid gov edu biz xyz tech \
                       site online lan corp au br ca ch cn de es eu fi fr it jp kr me nl no ru se tv uk us";

#[expect(clippy::expect_used, reason = "the data is compiled in, and every test of a grant loads it")]
static LISTS: LazyLock<Lists> =
    LazyLock::new(|| toml::from_str(include_str!("../../data/similar.toml")).expect("the lists are valid"));

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Lists {
    never: List,
    runners: List,
    interpreters: List,
    depth: BTreeMap<String, List>,
    git: Git,
    words: Words,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Git {
    commands: List,
    remote: List,
    remote_flags: List,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Words {
    grave: List,
    consoles: List,
    credentials: List,
    code: List,
    skip_checks: List,
    targets: List,
    environments: List,
    text: List,
    verbs: List,
}

#[derive(Deserialize)]
#[serde(from = "String")]
struct List {
    plain: BTreeSet<String>,
    wildcards: Vec<String>,
}

impl From<String> for List {
    fn from(text: String) -> List {
        let (wildcards, plain): (Vec<_>, Vec<_>) =
            text.split_whitespace().map(str::to_owned).partition(|word| word.contains('*'));
        List { plain: BTreeSet::from_iter(plain), wildcards }
    }
}

impl List {
    fn has(&self, word: &str) -> bool {
        self.plain.contains(word) || self.wildcards.iter().any(|known| glob::matches(known, word))
    }

    /// Whether it has any part of `db:drop`, `delete-bucket` or `dropTable`.
    fn has_part_of(&self, word: &str) -> bool {
        self.has(&word.to_ascii_lowercase()) || crate::shell::words_of(word).iter().any(|part| self.has(part))
    }

    /// How many of these first words an entry names.
    fn starts(&self, name: &str, next: Option<&String>) -> Option<usize> {
        match next {
            Some(next) if self.plain.contains(&format!("{name}:{next}")) => Some(2),
            _ => self.has(name).then_some(1),
        }
    }
}

/// Whether a name says that it forces or deletes.
pub(super) fn is_grave(name: &str) -> bool {
    LISTS.words.grave.has_part_of(name)
}

pub(super) fn is_about_credentials(name: &str) -> bool {
    LISTS.words.credentials.has_part_of(name)
}

/// Whether a program of this name runs or removes whatever it is given.
pub(crate) fn runs_anything(name: &str) -> bool {
    LISTS.never.has(name) || LISTS.interpreters.has(name) || LISTS.runners.has(name)
}

/// Whether the first operand of a program of this name is a script.
pub(crate) fn is_interpreter(name: &str) -> bool {
    LISTS.interpreters.has(name) || ["sh", "bash", "dash", "zsh"].contains(&name)
}

#[derive(Default)]
pub(super) struct Usage {
    settings: Vec<String>,
    /// The program, with its subcommands, task or script.
    head: Vec<String>,
    /// Remotes, hosts, and whatever else says where it acts.
    targets: BTreeSet<String>,
    /// Flags that skip a check.
    skip_checks: BTreeSet<String>,
}

impl Usage {
    /// `None` if no grant for similar actions may cover the run. `script` spells the path of a program or a script.
    pub fn of(run: &Run, script: &dyn Fn(&str) -> Option<String>) -> Option<Usage> {
        let is_secret = run.words.iter().any(|word| word.contains(glob::SECRET));
        if run.behaviour == Behaviour::Reveals
            || is_secret
            || run.settings.iter().any(|setting| glob::has_hole(setting))
        {
            return None;
        }
        let mut usage = Usage { settings: run.settings.clone(), ..Usage::default() };
        let mut words = run.words.clone();
        if let ("git", FirstOperand::Subcommand(options)) = (run.name(), run.first_operand) {
            words.drain(1..=options);
        }
        // Such a use is ordinary work, and is held only for where it runs.
        let is_ordinary_git = run.name() == "git" && matches!(run.behaviour, Behaviour::Develops(_));
        match words
            .get(1)
            .filter(|command| is_ordinary_git && ["checkout", "switch", "stash", "branch"].contains(&command.as_str()))
        {
            Some(command) => usage.head = vec!["git".to_owned(), command.clone()],
            None => usage.command(&words, script)?,
        }
        Some(usage)
    }

    /// As a card and a rule spell it.
    pub fn text(&self) -> String {
        self.join(self.skip_checks.iter())
    }

    /// The same use without the flags that skip a check.
    pub fn careful(&self) -> String {
        self.join([].into_iter())
    }

    /// For `git push origin`, the same use with no remote named, which can already push to any.
    pub fn by_default_remote(&self) -> Option<String> {
        let is_plain = self.head == ["git", "push", "origin"] && self.settings.is_empty() && self.targets.is_empty();
        (is_plain && self.skip_checks.is_empty()).then(|| "git push".to_owned())
    }

    fn join<'w>(&'w self, skip_checks: impl Iterator<Item = &'w String>) -> String {
        let quoted = |word: &String| match word.contains(|c: char| c.is_whitespace() || "'\"`\\".contains(c)) {
            true => crate::json::quote(word),
            false => word.clone(),
        };
        let words = self.settings.iter().chain(&self.head).chain(&self.targets).chain(skip_checks);
        Vec::from_iter(words.map(quoted)).join(" ")
    }

    fn command(&mut self, words: &[String], script: &dyn Fn(&str) -> Option<String>) -> Option<()> {
        let (program, arguments) = words.split_first().filter(|_| self.head.len() <= WORDS_MAX)?;
        let name = program.rsplit('/').next()?;
        let mut operands = arguments.iter().filter(|word| !is_flag(word));
        if glob::has_hole(program)
            || program.is_empty()
            || LISTS.never.has(name)
            || operands.any(|word| LISTS.never.starts(name, Some(word)).is_some())
        {
            return None;
        }
        let is_script = program.contains('/') && !crate::shell::is_system_program(program);
        self.head.push(if is_script { script(program)? } else { name.to_owned() });

        if let Some(own) = LISTS.runners.starts(name, arguments.first()) {
            let (own, inner) = arguments.split_at(own - 1);
            self.head.extend_from_slice(own);
            let skipped =
                inner.iter().take_while(|word| ["--", "-y", "--yes", "-q", "--bun"].contains(&word.as_str())).count();
            return self.command(
                inner.get(skipped..).filter(|inner| inner.first().is_some_and(|word| !is_flag(word)))?,
                script,
            );
        }
        if let Some(own) = LISTS.interpreters.starts(name, arguments.first()) {
            let (own, rest) = arguments.split_at(own - 1);
            self.head.extend_from_slice(own);
            let skipped = rest.iter().take_while(|word| ["-u", "-B", "-race"].contains(&word.as_str())).count();
            return match rest.get(skipped..)? {
                [flag, module @ ..] if flag == "-m" && module.first().is_some_and(|name| !name.contains('/')) => {
                    self.head.push(flag.clone());
                    self.command(module, script)
                }
                [file, rest @ ..] if !file.starts_with('-') => {
                    self.head.push(script(file)?);
                    self.arguments(rest, 0, script)
                }
                _ => None,
            };
        }
        let stated = |word: Option<&String>| {
            LISTS.depth.iter().rev().find(|(_, list)| list.starts(name, word).is_some())?.0.parse::<usize>().ok()
        };
        let deepest = arguments.iter().take(8).map(Some).chain([None]).filter_map(stated).max();
        match name {
            "git" => self.git(arguments, deepest?, script),
            "gh" if arguments.first().is_some_and(|word| word == "api") => self.github_api(arguments.get(1..)?, script),
            _ => self.arguments(arguments, deepest.unwrap_or(if is_script { 0 } else { WORDS_MAX }), script),
        }
    }

    fn git(&mut self, arguments: &[String], depth: usize, script: &dyn Fn(&str) -> Option<String>) -> Option<()> {
        let (command, rest) = arguments.split_first().filter(|(command, _)| LISTS.git.commands.has(command))?;
        let mut flags = rest.iter().filter(|word| is_flag(word));
        if !LISTS.git.remote.has(command) {
            let forces = |flag: &String| !flag.starts_with("--") && flag.contains(['f', 'd', 'D', 'x', 'i']);
            let runs = rest.iter().any(|word| word == "run");
            return if flags.any(forces) || runs { None } else { self.arguments(arguments, depth, script) };
        }
        let is_plain = |word: &String| !word.starts_with(['+', ':']) && !word.contains(['*', glob::UNKNOWN]);
        let name = |flag: &'_ String| flag.split('=').next().unwrap_or_default().to_owned();
        if !flags.clone().all(|flag| LISTS.git.remote_flags.has(&name(flag))) || !rest.iter().all(is_plain) {
            return None;
        }
        // With a lease it forces, so it is granted for these very branches.
        let forces = flags.clone().any(|flag| flag.starts_with("--force"));
        let is_value =
            |at: usize| at.checked_sub(1).and_then(|before| rest.get(before)).is_some_and(|word| word == "--depth");
        let operands =
            rest.iter().enumerate().filter(|(at, word)| !is_flag(word) && !is_value(*at)).map(|(_, word)| word);
        let named: Vec<_> = operands.take(if forces { usize::MAX } else { 1 }).collect();
        let is_address = |word: &&String| word.contains("://") || (word.contains('@') && word.contains(':'));
        let is_named = |word: &String| named.contains(&word);
        (named.iter().all(|word| !glob::has_hole(word)) && rest.iter().filter(is_address).all(is_named))
            .then_some(())?;
        self.head.extend([command].into_iter().chain(named).cloned());
        self.targets.extend(flags.clone().filter(|flag| flag.starts_with("--force")).cloned());
        self.skip_checks.extend(flags.filter(|flag| ["--tags", "--no-verify"].contains(&flag.as_str())).cloned());
        Some(())
    }

    /// The endpoint says what is done, as a subcommand would. Numbers in it are left open.
    fn github_api(&mut self, arguments: &[String], script: &dyn Fn(&str) -> Option<String>) -> Option<()> {
        let takes_value = |word: &String| is_flag(word) && word != "--paginate" && !word.contains('=');
        let is_endpoint = |at: &usize| {
            arguments.get(*at).is_some_and(|word| !is_flag(word))
                && !at.checked_sub(1).and_then(|at| arguments.get(at)).is_some_and(takes_value)
        };
        let at = (0..arguments.len()).find(is_endpoint)?;
        let endpoint = arguments.get(at)?.split('?').next()?.trim_start_matches('/');
        if glob::is_unknown(endpoint) || endpoint == "graphql" || endpoint.split('/').any(is_about_credentials) {
            return None;
        }
        let is_number = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_digit() || c == glob::NUMBER);
        let names = endpoint.split('/').map(|name| if is_number(name) { "N" } else { name });
        self.head.extend(["api".to_owned(), Vec::from_iter(names).join("/")]);
        (!glob::has_hole(self.head.last()?)).then_some(())?;
        self.arguments(&[arguments.get(..at)?, arguments.get(at + 1..)?].concat(), 0, script)?;
        // Here these give fields, which make it a POST.
        let posts = ["-f", "-F", "--input", "--field", "--raw-field"]
            .iter()
            .any(|flag| arguments.iter().any(|word| word.starts_with(flag)));
        self.skip_checks.remove("-f");
        if posts && !self.targets.iter().any(|target| target.starts_with("--method=")) {
            self.targets.insert("--method=POST".to_owned());
        }
        Some(())
    }

    /// Takes up to `depth` plain words as subcommands, and notes what else bears on the danger.
    fn arguments(
        &mut self,
        arguments: &[String],
        mut depth: usize,
        script: &dyn Fn(&str) -> Option<String>,
    ) -> Option<()> {
        let (is_known, needs_subcommand) = (depth < WORDS_MAX, (1..WORDS_MAX).contains(&depth));
        let (mut flag, mut named) = (None::<String>, 0);
        for (at, word) in arguments.iter().enumerate() {
            let after = flag.take();
            if is_flag(word) {
                let (name, attached) =
                    word.split_once('=').map_or((word.as_str(), None), |(name, value)| (name, Some(value)));
                let name = self.flag(name)?;
                match attached {
                    Some(value) => self.value(Some(&name), value)?,
                    None => flag = Some(name),
                }
                continue;
            }
            self.value(after.as_deref(), word)?;
            let is_value = after.is_some_and(|flag| {
                // Before the first subcommand, a flag that takes no value must not hide it.
                LISTS.words.targets.has(&flag)
                    || (!flag.is_empty() && (named > 0 && !is_known || !is_word(word) || LISTS.words.text.has(&flag)))
            });
            let runs_next = self
                .head
                .last()
                .is_some_and(|last| ["run", "run-script", "exec", "task", "call"].contains(&last.as_str()));
            let is_task =
                runs_next && named > 0 && self.head.first().is_none_or(|program| program != "gh" || named > 1);
            if is_value || (depth == 0 && !is_task) {
                // A script that is given a shell or an interpreter may well run it.
                (is_value
                    || is_known && named > 0
                    || !may_start_a_command(word)
                    || (at > 0 && !is_interpreter(word))
                    || !is_word(word)
                    || at + 1 == arguments.len())
                .then_some(())?;
            } else if (!is_known || named == 0) && may_start_a_command(word) && at + 1 < arguments.len() {
                return self.command(arguments.get(at..)?, script);
            } else if is_word(word)
                || is_task
                || (named == 0 && (is_known || crate::shell::is_task_runner(self.head.last()?)))
            {
                (!is_about_credentials(word) && !glob::has_hole(word)).then_some(())?;
                (depth, named) = (depth.saturating_sub(1), named + 1);
                self.head.push(if word.contains(['/', '.']) && is_task { script(word)? } else { word.clone() });
            } else {
                depth = 0;
            }
        }
        (named > 0 || !needs_subcommand).then_some(())
    }

    /// Returns the flag's name without its dashes.
    fn flag(&mut self, flag: &str) -> Option<String> {
        let (name, words) = (flag.trim_start_matches('-'), &LISTS.words);
        let is_long = flag.starts_with("--");
        let abbreviates = is_long
            && name.len() > 1
            && ["force", "delete", "prune", "mirror"].iter().any(|full| full.starts_with(name));
        if glob::has_hole(flag)
            || abbreviates
            || (name != "rm" && is_grave(name))
            || (name.len() > 1 && !name.starts_with("no-") && words.code.has_part_of(name))
        {
            return None;
        }
        self.targets.extend((is_long && words.environments.has_part_of(name)).then(|| flag.to_owned()));
        if name.len() > 1
            && (words.skip_checks.has(name)
                || name.split('-').any(|part| part.len() > 1 && words.skip_checks.has(part)))
        {
            self.skip_checks.insert(format!("--{name}"));
        } else if !is_long && !words.targets.has(name) {
            // `-XDELETE` and `-Hhost` carry a value.
            if let Some((letter, value)) = name
                .split_at_checked(1)
                .filter(|(letter, value)| words.targets.has(letter) && !value.is_empty() && !is_word(value))
            {
                self.value(Some(letter), value)?;
                return Some(String::new());
            }
            // Go's flags are words, with one dash.
            let is_cluster = self.head.first().is_none_or(|program| program != "go");
            let letters = name.chars().map(String::from).filter(|letter| is_cluster && words.skip_checks.has(letter));
            self.skip_checks.extend(letters.map(|letter| format!("-{letter}")));
        }
        Some(name.to_owned())
    }

    /// An operand, or what may be the value of `flag`.
    fn value(&mut self, flag: Option<&str>, word: &str) -> Option<()> {
        let (words, flag) = (&LISTS.words, flag.unwrap_or_default());
        let is_text = words.text.has(flag) && (flag.len() > 1 || word.contains([' ', '\n', '=']) || flag == "m");
        if is_text {
            return Some(());
        }
        let first = word.split_once(char::is_whitespace).map(|(first, _)| first);
        let is_code = (["c", "e", "x"].contains(&flag) && (first.is_some() || word.contains('(')))
            || first.is_some_and(|first| runs_anything(first) || first == "git")
            || (flag.is_empty() && words.consoles.has(word));
        let name = word.split_once('=').map_or("", |(name, _)| name);
        let is_setting = !name.is_empty() && name.chars().all(|c| c.is_ascii_uppercase() || c == '_');
        let is_plain = !word.contains(['/', '.', ' ']);
        if glob::is_unknown(word) || is_code || word.starts_with('+') || (is_plain && is_grave(word)) {
            return None;
        }
        if words.targets.has(flag) {
            let flag = match flag {
                "X" => "method",
                "R" => "repo",
                other => other,
            };
            (!glob::has_hole(word)).then_some(())?;
            let dashes = if flag.len() > 1 { "--" } else { "-" };
            // As in `-n 20`, which is a count.
            let is_count = flag == "n" && word.chars().all(|c| c.is_ascii_digit());
            self.targets.extend((!is_count).then(|| format!("{dashes}{flag}={word}")));
        } else if self.head.last().is_some_and(|last| last == "push") && word.contains('/') {
            // An image's repository, without its tag.
            (!glob::has_hole(word)).then_some(())?;
            self.targets.insert(
                word.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(word, |(name, _)| name).to_owned(),
            );
        } else if (words.environments.has_part_of(word) && is_plain) || is_setting {
            self.targets.insert(word.to_owned());
        } else if let Some(host) = host_in(word) {
            (!glob::has_hole(&host)).then_some(())?;
            self.targets.insert(host);
        }
        Some(())
    }
}

fn may_start_a_command(operand: &str) -> bool {
    (runs_anything(operand) || operand == "git") && !LISTS.words.verbs.has(operand)
}

fn is_flag(word: &str) -> bool {
    word.starts_with('-') && word.len() > 1
}

/// Written like a subcommand, and not like a file, a version or a hash.
fn is_word(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_alphabetic())
        && word.chars().all(|c| c.is_ascii_alphanumeric() || ":-_".contains(c))
        && word.chars().filter(char::is_ascii_digit).count() < 2
}

/// The host in a URL, in `user@host:path` or `host:port`, or one that is written out.
fn host_in(word: &str) -> Option<String> {
    let word = word.split_once('=').filter(|(name, _)| !name.contains([':', '/'])).map_or(word, |(_, value)| value);
    let (is_url, rest) = word.split_once("://").map_or((false, word), |(_, rest)| (true, rest));
    let authority = rest.split(['/', '?', '#']).next()?;
    let address = authority.rsplit('@').next()?;
    let (name, port) = address.split_once(':').unwrap_or((address, ""));
    let last = name.rsplit_once('.').map_or("", |(_, last)| last);
    let has_port = port.parse::<u16>().is_ok();
    let is_host = is_url
        || name == "localhost"
        || name.parse::<std::net::IpAddr>().is_ok()
        || DOMAINS.split(' ').any(|known| known == last)
        || (authority.contains('@')
            && !name.is_empty()
            && (address.contains(':') || last.starts_with(char::is_alphabetic)))
        || (has_port && last.is_empty());
    // A bucket keeps its scheme, or it would read as a subcommand.
    let scheme = word
        .split_once("://")
        .filter(|_| last.is_empty() && name != "localhost")
        .map(|(scheme, _)| format!("{scheme}://"));
    let host = format!("{}{}", scheme.unwrap_or_default(), if has_port { address } else { name });
    (is_host && !word.contains(char::is_whitespace)).then(|| host.to_ascii_lowercase())
}
