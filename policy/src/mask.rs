//! Finds the secret values in text. It finds values only: a mask must never be a place to hide a command.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

const TOKEN_SHAPES: [&str; 15] = [
    r"gh[pousr]_[A-Za-z0-9]{16,}",
    r"github_pat_[A-Za-z0-9_]{16,}",
    r"glpat-[A-Za-z0-9_-]{16,}",
    r"x(?:ox[a-z]|app)-[A-Za-z0-9-]{10,}",
    r"sk-[A-Za-z0-9_-]{20,}",
    r"(?:[sr]k_(?:live|test)|whsec)_[A-Za-z0-9]{12,}",
    r"A[KS]IA[A-Z0-9]{16}",
    r"AIza[A-Za-z0-9_-]{30,}",
    r"ya29\.[A-Za-z0-9_-]{20,}",
    r"(?:npm|hf|dop_v1)_[A-Za-z0-9]{30,}",
    r"pypi-[A-Za-z0-9_-]{40,}",
    r"hv[sb]\.[A-Za-z0-9_-]{20,}",
    r"SG\.[A-Za-z0-9_-]{16,}\.[A-Za-z0-9_-]{16,}",
    r"eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]*",
    r"AGE-SECRET-KEY-[A-Z0-9]{20,}",
];
/// In each of these the one group is the secret.
const SETTINGS: [&str; 10] = [
    r#"://[^\s/:@'"$`;|&<>()\\]*:([^\s/'"$`;|&<>()\\?#]+)@"#,
    r"(?i)(?-u:\b)bearer +([A-Za-z0-9._~+/=-]{8,})",
    r#"(?-u:\b)curl [^\n;|&]*?(?:-u|--user|--proxy-user)[ =]?['"]?[^\s:'"$`;|&<>()]*:([^\s'"$`;|&<>()\\]+)"#,
    r#"(?-u:\b)(?:mysql[a-z]*|mariadb) (?:[^\n;|&]*? )?-p['"]?([^\s'"$`;|&<>()\\]+)"#,
    r#"(?-u:\b)(?:sshpass -p|redis-cli (?:[^\n;|&]*? )?-a|login (?:[^\n;|&]*? )?-p) *['"]?([^\s'"$`;|&<>()\\]+)"#,
    r#"(?i)(?-u:\b)(?:config|configure) set [a-z0-9_./:@-]*(?:token|password|secret|_key|_auth) +['"]?([^\s'"$`;|&<>()\\]+)"#,
    r#"(?-u:\b)gh secret set [^\n;|&]*?(?:-b|--body)[ =]['"]?([^\s'"$`;|&<>()\\]+)"#,
    r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks|open-apis/bot/v2/hook)/([A-Za-z0-9/_-]{16,})",
    r"[0-9]{8,10}:(AA[A-Za-z0-9_-]{30,})",
    r"(?-u:\b)cs[a-z]?_([A-Za-z0-9_-]{32,})",
];
const SECRET_WORDS: [&str; 13] = [
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "apikey",
    "credential",
    "credentials",
    "authorization",
    "cookie",
    "signature",
    "privatekey",
    "accesskey",
];
const KEY_KINDS: [&str; 11] =
    ["api", "access", "secret", "private", "signing", "encryption", "master", "auth", "license", "client", "account"];
const SERVICES_WITH_LOGINS: &str =
    "DATABASE DB POSTGRES POSTGRESQL PG MYSQL MONGO MONGODB REDIS AMQP RABBITMQ BROKER SMTP JDBC CONNECTION";
/// The first word of a name such as `check_password`, which switches something and holds no secret.
const SWITCHES: &str = "allow ask check disable enable has hide is max min need needs no num prompt require required show skip use validate verify with";
const SETTINGS_VALUES: &str = "true false null none nil undefined yes no on off enabled disabled enable disable required optional \
                               always never auto default any all anonymous basic bearer oauth oauth2 oidc jwt ldap trust \
                               strict skip open public private string str bool boolean int number";
/// How many secrets are looked for a second time, and how many variables are followed.
const REPEATED_MAX: usize = 16;
const SCHEMES: [&str; 5] = ["bearer ", "basic ", "token ", "bot ", "digest "];
const QUOTED_BYTES_MAX: usize = 4096;
const SHORT_BYTES_MAX: usize = 1024;

#[expect(clippy::expect_used, reason = "the patterns are constants, and every test of masking compiles them")]
fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

fn shapes() -> impl Iterator<Item = String> {
    SETTINGS.into_iter().map(str::to_owned).chain([format!(r"(?-u:\b)((?:{}))", TOKEN_SHAPES.join("|"))])
}

static SHAPED: LazyLock<Vec<Regex>> = LazyLock::new(|| shapes().map(|shape| compile(&shape)).collect());
/// Most text holds no secret, and one pass shows that. In long text each pattern is faster by itself.
static ANY_SHAPE: LazyLock<Regex> =
    LazyLock::new(|| compile(&format!("(?:{})", Vec::from_iter(shapes()).join(")|(?:"))));
/// A name, then what joins it to a value: `=`, `:`, or for a flag a space.
static NAMED: LazyLock<Regex> = LazyLock::new(|| {
    compile(
        r#"(?i-u)[a-z0-9_.-]*(?:pass|secret|token|key|cred|auth|cookie|sig|pwd|_pat)[a-z0-9_.-]*(?:\\?["'])?(?:[ \t]*[=:][ \t]*| +)"#,
    )
});

/// A variable's use, and what stands before it in its command.
static USED: LazyLock<Regex> = LazyLock::new(|| compile(r"([^;&|\n$]*)\$\{?([A-Za-z_][A-Za-z0-9_]*)"));
static RUNNER: LazyLock<Regex> = LazyLock::new(|| {
    let names =
        "ssh|sh|bash|zsh|dash|eval|exec|xargs|sudo|su|source|env|rm|python3?|node|perl|ruby|psql|mysql|sqlite3|at";
    compile(&format!(r"(?:^|[ \t\n;&|(]|bin/)(?:{names})(?:[ \t\n;&|)]|$)"))
});

/// Whether a variable, flag, header or key is named as if its value were a secret.
pub(crate) fn is_secret_name(name: &str) -> bool {
    let lower = name.to_ascii_lowercase();
    let own = lower.rsplit('.').next().unwrap_or_default().trim_start_matches('-');
    // `VERIFY_TOKEN` is the secret of a webhook.
    let is_switch = |(first, rest): (&str, &str)| {
        SWITCHES.split(' ').any(|known| known == first) && (first, rest) != ("verify", "token")
    };
    if own.split_once(['_', '-']).is_some_and(is_switch) {
        return false;
    }
    let mut words = lower
        .rsplit(['_', '-', '.'])
        .filter(|word| !word.is_empty())
        .skip_while(|word| ["value", "base"].contains(word));
    match (words.next().unwrap_or_default().trim_end_matches(|c: char| c.is_ascii_digit()), words.next()) {
        ("key", Some(kind)) => KEY_KINDS.contains(&kind) || name.ends_with("_KEY"),
        ("pwd" | "pat", before) => before.is_some(),
        ("pass" | "auth" | "sig" | "secretkey", _) => true,
        (last, _) => SECRET_WORDS.iter().any(|word| last.ends_with(word)),
    }
}

/// Whether printing an environment variable may show a secret, such as the password in a database's address.
pub(crate) fn may_hold_secret(name: &str) -> bool {
    let has = |known: &str| name.split('_').any(|word| known.split(' ').any(|known| known == word));
    is_secret_name(name)
        || has("SECRET SECRETS PASSWORD TOKEN DSN WEBHOOK CREDS")
        || (has("URL URI STRING") && has(SERVICES_WITH_LOGINS))
        || name.ends_with("ACCESS_KEY_ID")
}

/// The ranges to hide, sorted and apart.
pub(crate) fn secrets(text: &str) -> Vec<Range<usize>> {
    let mut found: Vec<Range<usize>> = Vec::new();
    if text.len() > SHORT_BYTES_MAX || ANY_SHAPE.is_match(text) {
        found.extend(
            SHAPED.iter().flat_map(|shape| shape.captures_iter(text)).filter_map(|groups| Some(groups.get(1)?.range())),
        );
    }
    named_values(text, &mut found);
    private_keys(text, &mut found);
    let mut found = merged(found);
    repeats(text, &mut found);
    merged(found)
}

/// The secret values in `text`, longest first, for masking what is made from it.
pub(crate) fn values(text: &str) -> Vec<&str> {
    let mut values: Vec<&str> = secrets(text).into_iter().filter_map(|secret| text.get(secret)).collect();
    values.sort_by_key(|value| (std::cmp::Reverse(value.len()), *value));
    values.dedup();
    values
}

/// A secret that is named in one place is one wherever else it stands.
fn repeats(text: &str, found: &mut Vec<Range<usize>>) {
    let values = found.iter().filter_map(|secret| text.get(secret.clone())).filter(|value| looks_random(value));
    let values: std::collections::BTreeSet<&str> = values.take(REPEATED_MAX).collect();
    found
        .extend(values.into_iter().flat_map(|value| text.match_indices(value)).map(|(at, value)| at..at + value.len()));
}

/// Letters and digits, in one piece that is not a file's name.
fn looks_random(value: &str) -> bool {
    value.len() >= 7
        && value.contains(|c: char| c.is_ascii_digit())
        && value.contains(char::is_alphabetic)
        && !value.contains(char::is_whitespace)
        && !is_file_name(value)
}

fn is_file_name(value: &str) -> bool {
    let is_extension = |last: &str| {
        (1..=6).contains(&last.len())
            && last.starts_with(|c: char| c.is_ascii_lowercase())
            && last.chars().all(|c| c.is_ascii_lowercase() || c == '3')
    };
    value.len() < 32 && value.rsplit_once('.').is_some_and(|(_, last)| is_extension(last))
}

/// Whether `value`, given for `name`, is a secret. A setting or a command is not, whatever it is called.
pub(crate) fn is_secret_value(name: &str, value: &str) -> bool {
    let is_setting = SETTINGS_VALUES.split_whitespace().any(|known| known.eq_ignore_ascii_case(value))
        || (value.len() < 3 && value.chars().all(|c| c.is_ascii_digit()));
    let first = value.split_whitespace().next().unwrap_or_default();
    let is_program = || {
        crate::shell::is_known_program(first) || crate::similar::runs_anything(first) || first.starts_with(['/', '.'])
    };
    let has_flag = first.chars().all(|c| c.is_ascii_lowercase())
        && value.split(' ').skip(1).any(|word| word.len() > 1 && word.starts_with('-'));
    let is_command = || {
        value.contains("$(") || value.contains('`') || (first.len() < value.trim().len() && (has_flag || is_program()))
    };
    is_secret_name(name) && !value.is_empty() && !is_setting && !is_command()
}

/// Whether the script goes on to use the variable `name` where its value may be run, or may name what is removed.
fn may_be_run(name: &str, text: &str) -> bool {
    let uses = USED.captures_iter(text).filter(|used| used.get(2).is_some_and(|own| own.as_str() == name));
    let mut leads = uses.filter_map(|used| Some(used.get(1)?.as_str().trim_end_matches(['"', ' ', '=', ':'])));
    leads.any(|lead| {
        let before = lead.rsplit([' ', '"', '\'']).next().unwrap_or_default();
        let is_given_as_secret =
            is_secret_name(before) || ["-p", "-u", "bearer"].contains(&before.to_ascii_lowercase().as_str());
        lead.trim().is_empty() || (!is_given_as_secret && RUNNER.is_match(text))
    })
}

/// Sorts ranges, and joins those that touch.
pub(crate) fn merged(mut ranges: Vec<Range<usize>>) -> Vec<Range<usize>> {
    ranges.retain(|range| !range.is_empty());
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        kept.end = if touches { kept.end.max(next.end) } else { kept.end };
        touches
    });
    ranges
}

fn is_syntax(c: char) -> bool {
    c.is_whitespace() || c.is_control() || "'\"`$;|&<>(){}\\,".contains(c)
}

fn named_values(text: &str, found: &mut Vec<Range<usize>>) {
    let mut quotes = Quotes::default();
    let (mut masked_to, mut followed) = (0, 0);
    for lead in NAMED.find_iter(text) {
        let name =
            lead.as_str().split(|c: char| !c.is_ascii_alphanumeric() && !"_.-".contains(c)).next().unwrap_or_default();
        let joint = lead.as_str().get(name.len()..).unwrap_or_default();
        let is_flag = !joint.contains(['=', ':']);
        if lead.start() < masked_to
            || !is_secret_name(name)
            || (is_flag && !(name.starts_with('-') && joint.starts_with(' ')))
        {
            continue;
        }
        let rest = text.get(lead.end()..).unwrap_or_default();
        // `TOKEN= rm x` runs `rm`, and `a == b` assigns nothing.
        if (joint.starts_with("= ") || joint.starts_with("=\t")) || rest.starts_with(['=', ':', '>']) {
            continue;
        }
        let quote = rest.trim_start_matches('\\').chars().next().filter(|c| "'\"".contains(*c));
        let opening = quote.map_or(0, |quote| rest.find(quote).unwrap_or_default() + 1);
        let after = |prefix: &&str| {
            rest.get(opening..opening + prefix.len()).is_some_and(|word| word.eq_ignore_ascii_case(prefix))
        };
        let start = lead.end() + opening + SCHEMES.into_iter().find(after).map_or(0, str::len);
        let value = text.get(start..).unwrap_or_default();
        let bare = value.find(is_syntax).unwrap_or(value.len());
        let length = match quote {
            Some(quote) if quotes.opens_at(text, lead.end()) => quoted_length(value, quote).unwrap_or(bare),
            // In source code, `token = next(...)` and `token: String` are no secrets.
            None if joint.contains(' ') && !is_flag && is_code(value, bare, name) => 0,
            _ => bare,
        };
        let secret = value.get(..length).unwrap_or_default();
        let is_place =
            ["/", "./", "../", "~", "*", "@", "-"].iter().any(|start| secret.starts_with(start)) && secret.len() < 32;
        // In "Your voucher token: SORRY10" a word stands before the name, and only a long value or a password is a secret.
        let is_prose = joint.starts_with(": ") && is_in_a_sentence(text, lead.start()) && !name.contains(['_', '-']);
        let is_password = name.to_ascii_lowercase().starts_with("pass") || start > lead.end() + opening;
        let is_harmless_prose = is_prose && !(looks_random(secret) && (is_password || secret.len() >= 16));
        let mut is_run = || {
            followed += 1;
            joint == "=" && !looks_random(secret) && followed <= REPEATED_MAX && may_be_run(name, text)
        };
        if is_secret_value(name, secret) && !is_place && !is_harmless_prose && !is_run() {
            masked_to = start + length;
            found.push(start..masked_to);
            if name.eq_ignore_ascii_case("cookie") {
                masked_to = further_cookies(text, masked_to, found);
            }
        }
    }
}

fn is_in_a_sentence(text: &str, at: usize) -> bool {
    let before = text.get(..at).unwrap_or_default().strip_suffix(' ').unwrap_or_default();
    let word = before.rsplit([' ', '\n', '\t', '"', '\'']).next().unwrap_or_default();
    word.len() < 32
        && word.ends_with(char::is_alphabetic)
        && word.trim_start_matches('+').chars().all(char::is_alphabetic)
}

fn further_cookies(text: &str, mut at: usize, found: &mut Vec<Range<usize>>) -> usize {
    while let Some(pair) =
        text.get(at..).and_then(|rest| rest.strip_prefix("; ")).and_then(|rest| rest.split(is_syntax).next())
        && let Some((name, value)) =
            pair.split_once('=').filter(|(_, value)| !value.is_empty() && !value.starts_with(['/', '.']))
    {
        let start = at + 2 + name.len() + 1;
        at = start + value.len();
        found.push(start..at);
    }
    at
}

fn is_code(value: &str, length: usize, name: &str) -> bool {
    let (word, rest) = value.split_at_checked(length).unwrap_or_default();
    let is_header = name.contains('-') || name.starts_with(char::is_uppercase);
    let is_identifier = word.chars().all(|c| c.is_ascii_alphabetic() || "_.:[]".contains(c));
    let ends_line = rest.is_empty() || rest.starts_with(['\n', '\r', '\'', '"']);
    rest.starts_with(['(', '<'])
        || (is_identifier
            && !is_header
            && (!ends_line || word.contains(['.', '[']) || is_secret_name(word) && word.contains('_')))
}

/// The length of a quoted value, if it closes on its line and expands nothing.
fn quoted_length(value: &str, quote: char) -> Option<usize> {
    let end = value.char_indices().take(QUOTED_BYTES_MAX).find(|(_, c)| *c == quote || c.is_control())?;
    let inside = value.get(..end.0)?.trim_end_matches('\\');
    let expands = inside.contains("$(") || inside.contains('`') || (quote == '"' && inside.contains('$'));
    (end.1 == quote && !expands).then_some(inside.len())
}

/// Follows quotes through the text, to tell one that opens a value from one that closes a string before code.
#[derive(Default)]
struct Quotes {
    at: usize,
    /// As counted from the start of the text, and from the start of the line.
    open: [Option<u8>; 2],
    escaped: bool,
}

impl Quotes {
    fn opens_at(&mut self, text: &str, position: usize) -> bool {
        for byte in text.as_bytes().get(self.at..position).unwrap_or_default() {
            let escaped = std::mem::take(&mut self.escaped);
            self.escaped = *byte == b'\\' && !escaped && self.open[1] != Some(b'\'');
            for open in self.open.iter_mut().filter(|_| !escaped && b"'\"".contains(byte)) {
                *open = if *open == Some(*byte) { None } else { open.or(Some(*byte)) };
            }
            self.open[1].take_if(|_| *byte == b'\n');
        }
        self.at = position;
        let quote = text.as_bytes().get(position).copied();
        !self.open.contains(&quote)
    }
}

/// The lines of base64 after a `BEGIN ... PRIVATE KEY` line, also as a diff adds or removes them.
fn private_keys(text: &str, found: &mut Vec<Range<usize>>) {
    let mut at = 0;
    while let Some(header) = text.get(at..).and_then(|rest| rest.find("PRIVATE KEY-----")) {
        at += header + "PRIVATE KEY-----".len();
        let mut length_min = 40;
        while let Some(rest) = text.get(at..)
            && let Some(line) = ["\r\n", "\n", "\\n"].iter().find_map(|end| rest.strip_prefix(end))
        {
            let line = line.strip_prefix(['+', '-']).unwrap_or(line).trim_start_matches(' ');
            let length = line.find(|c: char| !c.is_ascii_alphanumeric() && !"+/=".contains(c)).unwrap_or(line.len());
            let after = line.get(length..).unwrap_or_default();
            // Only the last line may be short, and a command's name is not one.
            let is_last =
                after.trim_start_matches(['\r', '\n', '\\', 'n', '+', '-', ' ']).starts_with("END") && length % 4 == 0;
            if length < length_min && !(is_last && length > 0 && length_min > 40) {
                break;
            }
            at = text.len() - after.len();
            found.push(at - length..at);
            length_min = 41;
        }
    }
}
