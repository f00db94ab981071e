//! Splits shell text into words and operators, in one pass.
//!
//! A substitution is parsed as soon as it is read, and becomes a part of its word. A heredoc becomes a `<<<`
//! redirection, and `for ((..))` becomes `for _ in $((..));`, so the grammar needs no rules for them.

use std::sync::Arc;

use super::grammar;
use super::syntax::{Part, Word, is_name};

const NESTING_MAX: usize = 16;
const OPERATORS: [&str; 24] = [
    ";;&", "&>>", "<<<", "<<-", "&&", "||", ";;", ";&", "|&", "&>", "<<", ">>", "<&", ">&", "<>", ">|", ";", "&", "|",
    "<", ">", "(", ")", "\n",
];

/// The text is not valid shell, or uses syntax that is not handled.
#[derive(Debug)]
pub(super) struct NotUnderstood;

pub(super) enum Token {
    Word(Word),
    /// An operator, and whether it touches the token before it.
    Operator(&'static str, bool),
    Descriptor(i32),
}

struct Heredoc {
    token: usize,
    delimiter: String,
    literal: bool,
    strips_tabs: bool,
}

pub(super) struct Lexer<'a> {
    text: &'a str,
    at: usize,
    depth: usize,
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str) -> Lexer<'a> {
        Lexer { text, at: 0, depth: 0 }
    }

    fn rest(&self) -> &'a str {
        self.text.get(self.at..).unwrap_or_default()
    }

    fn next(&mut self) -> Result<char, NotUnderstood> {
        let c = self.rest().chars().next().ok_or(NotUnderstood)?;
        self.at += c.len_utf8();
        Ok(c)
    }

    fn eat(&mut self, prefix: &str) -> bool {
        let found = self.rest().starts_with(prefix);
        self.at += if found { prefix.len() } else { 0 };
        found
    }

    fn take_while(&mut self, keep: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest();
        let taken = rest.split(|c| !keep(c)).next().unwrap_or_default();
        self.at += taken.len();
        taken
    }

    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T, NotUnderstood>) -> Result<T, NotUnderstood> {
        if self.depth >= NESTING_MAX {
            return Err(NotUnderstood);
        }
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }

    /// Reads to the end, or to the `)` that closes a substitution. On an error, `tokens` holds what came before.
    pub fn tokens(&mut self, tokens: &mut Vec<Token>) -> Result<(), NotUnderstood> {
        let mut heredocs = Vec::new();
        let mut parentheses = 0_usize;
        loop {
            let touches = !self.skip_blanks();
            let rest = self.rest();
            if rest.is_empty() {
                return if self.depth == 0 && heredocs.is_empty() { Ok(()) } else { Err(NotUnderstood) };
            }
            let after_for = matches!(tokens.last(), Some(Token::Word(word)) if rest.starts_with("((") && word.plain().as_deref() == Some("for"));
            if after_for {
                let start = self.at;
                self.at += 2;
                let parts = vec![self.arithmetic()?];
                let counter = Word { parts, span: start..self.at, ..Word::default() };
                tokens.extend([Word::literal("_"), Word::literal("in"), counter].map(Token::Word));
                tokens.push(Token::Operator(";", false));
                self.skip_blanks();
                self.eat(";");
                continue;
            }
            let operator = OPERATORS.into_iter().find(|operator| rest.starts_with(operator));
            let Some(operator) = operator.filter(|_| !self.at_process()) else {
                let word = self.word()?;
                tokens.push(self.word_or_descriptor(word)?);
                continue;
            };
            self.at += operator.len();
            match operator {
                "(" => parentheses += 1,
                ")" if parentheses == 0 && self.depth > 0 => {
                    return if heredocs.is_empty() { Ok(()) } else { Err(NotUnderstood) };
                }
                ")" => parentheses = parentheses.saturating_sub(1),
                "<<" | "<<-" => {
                    self.skip_blanks();
                    let word = self.word()?;
                    let delimiter = word.plain().filter(|text| !text.is_empty()).ok_or(NotUnderstood)?;
                    let (token, strips_tabs) = (tokens.len() + 1, operator == "<<-");
                    heredocs.push(Heredoc { token, delimiter, literal: word.quoted, strips_tabs });
                    tokens.extend([Token::Operator("<<<", touches), Token::Word(Word { quoted: true, ..word })]);
                    continue;
                }
                "\n" => {
                    for heredoc in heredocs.drain(..) {
                        let body = self.heredoc_body(&heredoc)?;
                        if let Some(Token::Word(word)) = tokens.get_mut(heredoc.token) {
                            word.parts = vec![if heredoc.literal { Part::Text(body) } else { Part::Template(body) }];
                            word.assigns = None;
                        }
                    }
                }
                _ => {}
            }
            tokens.push(Token::Operator(operator, touches));
        }
    }

    fn at_process(&self) -> bool {
        self.rest().starts_with("<(") || self.rest().starts_with(">(")
    }

    /// Skips spaces and a comment, and says whether there were any.
    fn skip_blanks(&mut self) -> bool {
        let mut skipped = false;
        loop {
            skipped |= !self.take_while(|c| c == ' ' || c == '\t').is_empty();
            if !self.eat("\\\n") {
                break;
            }
        }
        if self.rest().starts_with('#') {
            self.take_while(|c| c != '\n');
        }
        skipped
    }

    fn word_or_descriptor(&self, word: Word) -> Result<Token, NotUnderstood> {
        if word.quoted || !self.rest().starts_with(['<', '>']) {
            return Ok(Token::Word(word));
        }
        let text = word.plain().unwrap_or_default();
        match text.parse() {
            Ok(descriptor) if text.bytes().all(|byte| byte.is_ascii_digit()) => Ok(Token::Descriptor(descriptor)),
            // `{name}>file` assigns to a variable.
            _ if text.starts_with('{') && text.ends_with('}') => Err(NotUnderstood),
            _ => Ok(Token::Word(word)),
        }
    }

    fn heredoc_body(&mut self, heredoc: &Heredoc) -> Result<String, NotUnderstood> {
        let mut body = String::new();
        while !self.rest().is_empty() {
            let mut line = String::new();
            loop {
                let piece = self.take_while(|c| c != '\n');
                let continued = !heredoc.literal && (piece.len() - piece.trim_end_matches('\\').len()) % 2 == 1;
                line.push_str(piece);
                if !(self.eat("\n") && continued) {
                    break;
                }
                line.pop();
            }
            let stripped = if heredoc.strips_tabs { line.trim_start_matches('\t') } else { &line };
            if stripped == heredoc.delimiter || line == heredoc.delimiter {
                return Ok(body);
            }
            // Inside a substitution, some versions of bash end the heredoc at `EOF)`.
            if self.depth > 0 && stripped.starts_with(&heredoc.delimiter) && stripped.contains(')') {
                break;
            }
            body.push_str(stripped);
            body.push('\n');
        }
        Err(NotUnderstood)
    }

    fn word(&mut self) -> Result<Word, NotUnderstood> {
        let start = self.at;
        let mut word = Word::default();
        let name = self.take_while(|c| c.is_ascii_alphanumeric() || c == '_');
        if is_name(name) && (self.eat("=") || self.eat("+=")) {
            word.assigns = self.text.get(start..self.at - 1).map(str::to_owned);
            if self.eat("(") {
                word.parts.push(Part::Array(self.nested(Self::array)?));
            }
        } else if !name.is_empty() {
            push_text(&mut word.parts, name);
        }
        word.quoted = self.unquoted(&mut word.parts, |c| " \t\n;&|<>()".contains(c))?;
        word.span = start..self.at;
        if word.span.is_empty() { Err(NotUnderstood) } else { Ok(word) }
    }

    fn array(&mut self) -> Result<Vec<Word>, NotUnderstood> {
        let mut words = Vec::new();
        loop {
            self.skip_blanks();
            if self.eat(")") {
                return Ok(words);
            }
            // A subscript is evaluated as arithmetic.
            if self.rest().starts_with('[') {
                return Err(NotUnderstood);
            }
            if !self.eat("\n") {
                words.push(self.word()?);
            }
        }
    }

    /// Reads up to a character that `ends` the text, and says whether anything was quoted.
    fn unquoted(&mut self, parts: &mut Vec<Part>, ends: fn(char) -> bool) -> Result<bool, NotUnderstood> {
        let mut quoted = false;
        loop {
            if self.at_process() {
                self.at += 2;
                parts.push(Part::Process(self.substitution()?));
            } else if self.rest().chars().next().is_none_or(ends) {
                return Ok(quoted);
            } else if !self.eat("\\\n") {
                let c = self.next()?;
                quoted |= "\\'\"".contains(c) || (c == '$' && self.rest().starts_with(['\'', '"']));
                match c {
                    '\\' => push_char(parts, self.next().unwrap_or('\\')),
                    '\'' => {
                        push_text(parts, self.take_while(|c| c != '\''));
                        self.next()?;
                    }
                    '"' => self.double_quoted(parts, true)?,
                    '$' if self.eat("'") => parts.push(self.ansi_c()?),
                    '$' if self.eat("\"") => self.double_quoted(parts, true)?,
                    '$' => self.dollar(parts, false)?,
                    '`' => parts.push(self.backticks(false)?),
                    '*' | '?' | '[' | ']' | '{' | '}' | ',' | '~' => parts.push(Part::Sign(c)),
                    _ => push_char(parts, c),
                }
            }
        }
    }

    /// Reads to the closing quote if `closed`. Otherwise reads to the end of the text, as a heredoc's body.
    pub fn double_quoted(&mut self, parts: &mut Vec<Part>, closed: bool) -> Result<(), NotUnderstood> {
        push_text(parts, "");
        while closed || !self.rest().is_empty() {
            match self.next()? {
                '"' if closed => break,
                '\\' if self.eat("\n") => {}
                '\\' if self.rest().starts_with(['$', '`', '\\']) || (closed && self.rest().starts_with('"')) => {
                    push_char(parts, self.next()?);
                }
                '$' => self.dollar(parts, true)?,
                '`' => parts.push(self.backticks(true)?),
                c => push_char(parts, c),
            }
        }
        Ok(())
    }

    fn dollar(&mut self, parts: &mut Vec<Part>, quoted: bool) -> Result<(), NotUnderstood> {
        let rest = self.rest();
        // A continued line, or brace expansion, could join this `$` to something else.
        let joins = rest.starts_with("\\\n") || rest.starts_with("(\\\n") || (!quoted && rest.starts_with([',', '}']));
        if joins || rest.starts_with('[') {
            return Err(NotUnderstood);
        } else if self.eat("((") {
            parts.push(self.arithmetic()?);
        } else if self.eat("(") {
            parts.push(Part::Substitution { body: self.substitution()?, quoted });
        } else if self.eat("{") {
            parts.push(self.nested(|lexer| lexer.braced(quoted))?);
        } else if let Some(name) = self.parameter(false) {
            if self.rest().starts_with("\\\n") || (!quoted && self.rest().starts_with('{')) {
                return Err(NotUnderstood);
            }
            parts.push(Part::Variable { name, operator: String::new(), operand: Vec::new(), quoted });
        } else {
            push_char(parts, '$');
        }
        Ok(())
    }

    fn parameter(&mut self, braced: bool) -> Option<String> {
        match self.rest().chars().next()? {
            c if c.is_ascii_alphabetic() || c == '_' || (braced && c.is_ascii_digit()) => {
                Some(self.take_while(|c| c.is_ascii_alphanumeric() || c == '_').to_owned())
            }
            c if c.is_ascii_digit() || "@*#?$!-".contains(c) => self.next().ok().map(String::from),
            _ => None,
        }
    }

    fn braced(&mut self, quoted: bool) -> Result<Part, NotUnderstood> {
        let start = self.at;
        let length = !self.rest().starts_with("#}") && self.eat("#");
        let name = self.parameter(true).ok_or(NotUnderstood)?;
        let subscript = ["[@]", "[*]", "[0]", "[1]", "[2]", "[-1]"].into_iter().find(|subscript| self.eat(subscript));
        let known = [":-", ":+", ":?", "-", "+", "?", "#", "%", "/", "^", ","];
        let mut operator = known.into_iter().find(|operator| self.eat(operator)).unwrap_or_default().to_owned();
        if operator.is_empty() && self.rest().starts_with(':') {
            operator.push_str(self.take_while(|c| c.is_ascii_digit() || ": -".contains(c)));
        }
        // Anything else assigns, evaluates arithmetic or expands a second time.
        let understood = self.rest().starts_with('}') || (known.contains(&operator.as_str()) && name != "!");
        let mut operand = Vec::new();
        self.unquoted(&mut operand, |c| c == '}')?;
        let source = self.text.get(start..self.at).unwrap_or_default();
        // Between double quotes, whether single quotes still quote depends on the operator and the shell.
        if !self.eat("}") || (quoted && source.contains('\'')) {
            return Err(NotUnderstood);
        }
        if !understood {
            operand.push(Part::Opaque(source.to_owned()));
        }
        operator.insert_str(0, if length { "length" } else { subscript.unwrap_or_default() });
        Ok(Part::Variable { name, operator, operand, quoted })
    }

    fn substitution(&mut self) -> Result<Arc<super::syntax::Command>, NotUnderstood> {
        let mut tokens = Vec::new();
        self.nested(|lexer| lexer.tokens(&mut tokens))?;
        grammar::parse(&tokens).map(Arc::new)
    }

    fn backticks(&mut self, quoted: bool) -> Result<Part, NotUnderstood> {
        let mut script = String::new();
        loop {
            match self.next()? {
                '`' => return Ok(Part::Backticks { script, quoted }),
                // Whether this quote is unescaped differs between a heredoc and a string.
                '\\' if quoted && self.rest().starts_with('"') => return Err(NotUnderstood),
                '\\' if self.eat("\n") => {}
                '\\' if self.rest().starts_with(['$', '`', '\\']) => script.push(self.next()?),
                c => script.push(c),
            }
        }
    }

    fn arithmetic(&mut self) -> Result<Part, NotUnderstood> {
        let mut text = String::new();
        let mut open = 0_usize;
        while open > 0 || !self.eat("))") {
            let c = self.next()?;
            match c {
                '(' => open += 1,
                ')' => open = open.checked_sub(1).ok_or(NotUnderstood)?,
                _ => {}
            }
            text.push(c);
        }
        Ok(Part::Arithmetic(text))
    }

    fn ansi_c(&mut self) -> Result<Part, NotUnderstood> {
        let raw = self.take_while(|c| c != '\'');
        self.next()?;
        let mut text = String::new();
        let mut inner = Lexer::new(raw);
        while let Ok(c) = inner.next() {
            if c != '\\' {
                text.push(c);
                continue;
            }
            let (radix, width) = if inner.eat("x") { (16, 2) } else { (8, 3) };
            let digits: String = inner.rest().chars().take(width).take_while(|c| c.is_digit(radix)).collect();
            inner.at += digits.len();
            text.push(match u8::from_str_radix(&digits, radix) {
                Ok(code @ 1..128) => char::from(code),
                _ if radix == 16 || !digits.is_empty() => crate::glob::UNKNOWN,
                // An escaped quote fails here: a shell without `$'` would end the string at it.
                _ => match inner.next()? {
                    'n' => '\n',
                    't' => '\t',
                    'r' => '\r',
                    'e' | 'E' => '\u{1b}',
                    c @ ('\\' | '"') => c,
                    _ => return Err(NotUnderstood),
                },
            });
        }
        Ok(Part::Text(text))
    }
}

fn push_text(parts: &mut Vec<Part>, text: &str) {
    match parts.last_mut() {
        Some(Part::Text(last)) => last.push_str(text),
        _ => parts.push(Part::Text(text.to_owned())),
    }
}

fn push_char(parts: &mut Vec<Part>, c: char) {
    push_text(parts, c.encode_utf8(&mut [0; 4]));
}
