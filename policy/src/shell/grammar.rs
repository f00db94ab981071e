//! A recursive-descent parser from tokens to commands, for a subset of bash's grammar:
//!
//! ```text
//! list     = jobs { (";" | newline) jobs } [";"]
//! jobs     = and_or { "&" and_or } ["&"]
//! and_or   = pipeline { ("&&" | "||") pipeline }
//! pipeline = ["!"] ["time" ["-p"]] ["!"] command { ("|" | "|&") command }
//! command  = simple | function | compound { redirect }
//! compound = "(" list ")" | "{" list "}" | "[[" words "]]" | if | while | until | for | case
//! ```
//!
//! Everything else is `NotUnderstood`, including `select`, `coproc`, `(( ))` and `for` without `in`.
//! Grants are keyed on the tree, so a change to how lists nest makes existing grants ask again.

use std::sync::Arc;

use super::lex::{NotUnderstood, Token};
use super::syntax::{Command, Connector, Redirect, Word, is_name};

const KEYWORDS: [&str; 22] = [
    "if", "then", "elif", "else", "fi", "for", "in", "while", "until", "do", "done", "case", "esac", "function",
    "select", "coproc", "time", "{", "}", "!", "[[", "]]",
];
const LIST_ENDS: [&str; 13] = ["\n", ")", "}", "then", "elif", "else", "fi", "do", "done", "esac", ";;", ";&", ";;&"];
/// Limits both the parser's recursion and the depth of its tree, which is dropped and serialised recursively.
const DEPTH_MAX: usize = 32;
const OPERATORS_AND_KEYWORDS_MAX: usize = 20_000;

type Parsed<T> = Result<T, NotUnderstood>;
type Sequence = Vec<(Connector, Command)>;

pub(super) fn parse(tokens: &[Token]) -> Parsed<Command> {
    if tokens.is_empty() {
        return Ok(Command::Simple { words: Vec::new(), redirects: Vec::new() });
    }
    require(tokens.iter().filter_map(symbol).count() <= OPERATORS_AND_KEYWORDS_MAX)?;
    let script = Parser { rest: tokens, depth: 0 }.script()?;
    require(script.depth() <= DEPTH_MAX)?;
    Ok(script)
}

/// Recovers the simple commands from tokens that do not parse. A shell runs the lines before a syntax error, so they
/// must still be checked against the floor and the deny rules.
pub(super) fn salvage(tokens: &[Token]) -> Command {
    let separates = |token: &Token| matches!(token, Token::Operator(operator, _) if !is_redirect(operator));
    let commands = tokens.split(separates).map(|mut piece| {
        while let [Token::Word(word), rest @ ..] = piece
            && keyword(word).is_some()
        {
            piece = rest;
        }
        let (mut words, mut redirects, mut pending) = (Vec::new(), Vec::new(), None);
        for token in piece {
            match (token, pending.take()) {
                (Token::Word(word), None) => words.push(word.clone()),
                (Token::Word(word), Some(operator)) => {
                    redirects.push(Redirect { descriptor: None, operator, target: word.clone() });
                }
                (Token::Operator(operator, _), _) => pending = Some((*operator).to_owned()),
                (Token::Descriptor(_), _) => {}
            }
        }
        (Connector::Then, Command::Simple { words, redirects })
    });
    Command::List(commands.collect())
}

/// A shell that lacks `[[`, such as dash, runs what follows each `&&`, `||` or `|` in a test as a command.
fn may_run_a_command(test: &[Token]) -> bool {
    let is_plain_word = |token: &Token| matches!(token, Token::Word(_)) && symbol(token).is_none();
    let text = |token: &Token| if let Token::Word(word) = token { word.plain() } else { None };
    // To such a shell `=~ ^(a|b)` is a syntax error, so it runs nothing of the line.
    let has_regex = test.windows(4).any(|four| {
        matches!(four, [operator, start, open, next] if text(operator).as_deref() == Some("=~")
            && is_plain_word(start) && symbol(open) == Some("(") && symbol(next) != Some(")"))
    });
    // No program is named like an option.
    let is_harmless = |first: &Token| {
        symbol(first) == Some("]]") || text(first).is_some_and(|word| word.starts_with('-') && !word.contains('/'))
    };
    let pieces = test.split(|token| matches!(token, Token::Operator(..))).skip(1);
    let mut first_words = pieces.filter_map(|piece| piece.iter().find(|token| symbol(token) != Some("!")));
    !has_regex && !first_words.all(is_harmless)
}

struct Parser<'a> {
    rest: &'a [Token],
    depth: usize,
}

impl<'a> Parser<'a> {
    /// The next token, if it is an operator or is spelled like a keyword.
    fn peek(&self) -> Option<&'static str> {
        self.rest.first().and_then(symbol)
    }

    fn next(&mut self) -> Parsed<&'a Token> {
        self.rest.split_off_first().ok_or(NotUnderstood)
    }

    fn eat(&mut self, symbol: &str) -> bool {
        self.peek() == Some(symbol) && self.next().is_ok()
    }

    fn expect(&mut self, symbol: &str) -> Parsed<()> {
        require(self.eat(symbol))
    }

    fn skip_newlines(&mut self) {
        while self.eat("\n") {}
    }

    fn at_word(&self) -> bool {
        matches!(self.rest, [Token::Word(_), ..])
    }

    fn at_list_end(&self) -> bool {
        self.rest.is_empty() || self.peek().is_some_and(|symbol| LIST_ENDS.contains(&symbol))
    }

    fn nested(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<Command>) -> Parsed<Command> {
        require(self.depth < DEPTH_MAX)?;
        self.depth += 1;
        let command = parse(self);
        self.depth -= 1;
        command
    }

    fn script(&mut self) -> Parsed<Command> {
        let mut lines = Vec::new();
        self.skip_newlines();
        while !self.rest.is_empty() {
            lines.push((Connector::Then, self.line()?));
            require(self.rest.is_empty() || self.eat("\n"))?;
            self.skip_newlines();
        }
        Ok(collapse(lines))
    }

    /// A list at the top level, which a newline ends.
    fn line(&mut self) -> Parsed<Command> {
        let mut commands = self.jobs(false)?;
        while self.eat(";") && !self.at_list_end() {
            commands.push((Connector::Then, collapse(self.jobs(true)?)));
        }
        Ok(collapse(commands))
    }

    /// A list inside a compound command. It may span lines, and may not be empty.
    fn list(&mut self) -> Parsed<Command> {
        self.skip_newlines();
        let mut commands = self.jobs(true)?;
        while self.eat(";") || self.eat("\n") {
            self.skip_newlines();
            if self.at_list_end() {
                break;
            }
            commands.push((Connector::Then, collapse(self.jobs(true)?)));
        }
        Ok(collapse(commands))
    }

    fn list_until(&mut self, end: &str) -> Parsed<Command> {
        let list = self.list()?;
        self.expect(end)?;
        Ok(list)
    }

    fn jobs(&mut self, spans_lines: bool) -> Parsed<Sequence> {
        let mut jobs = Vec::new();
        loop {
            let chain = self.and_or()?;
            if !self.eat("&") {
                if jobs.is_empty() {
                    return Ok(chain);
                }
                jobs.push((Connector::Then, collapse(chain)));
                return Ok(jobs);
            }
            jobs.push((Connector::Then, Command::Background(Box::new(collapse(chain)))));
            if spans_lines {
                self.skip_newlines();
            }
            if self.at_list_end() {
                return Ok(jobs);
            }
        }
    }

    fn and_or(&mut self) -> Parsed<Sequence> {
        let mut chain = vec![(Connector::Then, self.pipeline()?)];
        loop {
            let connector = match self.peek() {
                Some("&&") => Connector::And,
                Some("||") => Connector::Or,
                _ => return Ok(chain),
            };
            self.next()?;
            self.skip_newlines();
            chain.push((connector, self.pipeline()?));
        }
    }

    fn pipeline(&mut self) -> Parsed<Command> {
        let mut negated = self.eat("!");
        if self.eat("time")
            && let [Token::Word(option), rest @ ..] = self.rest
            && bare(option).as_deref() == Some("-p")
        {
            self.rest = rest;
        }
        negated ^= self.eat("!");
        // `time` is an ordinary program after a `|`, but here it would be the keyword again.
        require(self.peek() != Some("time"))?;
        let mut commands = vec![self.command()?];
        while self.eat("|") || self.eat("|&") {
            self.skip_newlines();
            commands.push(self.command()?);
        }
        let pipeline = if commands.len() == 1 { commands.remove(0) } else { Command::Pipeline(commands) };
        Ok(if negated { Command::Not(Box::new(pipeline)) } else { pipeline })
    }

    fn command(&mut self) -> Parsed<Command> {
        match (self.peek(), self.rest) {
            (Some("function"), _) | (None, [Token::Word(_), Token::Operator("(", _), ..]) => self.function(),
            (Some(symbol), _) if symbol != "time" && !is_redirect(symbol) => self.compound(),
            _ => self.simple(),
        }
    }

    fn simple(&mut self) -> Parsed<Command> {
        let (mut words, mut redirects) = (Vec::new(), Vec::new());
        loop {
            let more = self.redirects()?;
            let redirects_both = more.iter().any(|redirect| redirect.operator.starts_with('&'));
            redirects.extend(more);
            if !self.at_word() {
                break;
            }
            // To a POSIX shell, `a &>f b` is two commands.
            require(!redirects_both)?;
            words.push(self.word()?);
        }
        require(!words.is_empty() || !redirects.is_empty())?;
        if self.peek() == Some("|&") {
            redirects.push(Redirect { descriptor: Some(2), operator: ">&".to_owned(), target: Word::literal("1") });
        }
        Ok(Command::Simple { words, redirects })
    }

    fn function(&mut self) -> Parsed<Command> {
        let has_keyword = self.eat("function");
        let name = self.name()?;
        match self.rest {
            [Token::Operator("(", _), Token::Operator(")", _), rest @ ..] => self.rest = rest,
            _ => require(has_keyword)?,
        }
        self.skip_newlines();
        Ok(Command::Function { name, body: Arc::new(self.compound()?) })
    }

    fn compound(&mut self) -> Parsed<Command> {
        let command = self.nested(|parser| match symbol(parser.next()?) {
            Some("(") => parser.subshell(),
            Some("{") => parser.list_until("}"),
            Some("[[") => parser.test(),
            Some("if") => parser.if_clause(),
            Some("while") => parser.while_loop(false),
            Some("until") => parser.while_loop(true),
            Some("for") => parser.for_loop(),
            Some("case") => parser.case(),
            _ => Err(NotUnderstood),
        })?;
        let redirects = self.redirects()?;
        // `|&` is supported only after a simple command.
        require(self.peek() != Some("|&"))?;
        if redirects.is_empty() {
            return Ok(command);
        }
        // Bash recognises no keyword after a redirection, so `{ (a) >f }` is never closed.
        require(!self.at_word())?;
        Ok(Command::Redirected(Box::new(command), redirects))
    }

    fn subshell(&mut self) -> Parsed<Command> {
        // `((` starts arithmetic, which can run code hidden in a variable.
        require(!matches!(self.rest, [Token::Operator("(", true), ..]))?;
        Ok(Command::Subshell(Box::new(self.list_until(")")?)))
    }

    /// Collects the words of `[[ ]]`, without parsing them as an expression.
    fn test(&mut self) -> Parsed<Command> {
        let (mut words, tokens) = (Vec::new(), self.rest);
        while !self.eat("]]") {
            words.push(match self.next()? {
                Token::Word(word) => word.clone(),
                Token::Operator(operator @ ("&&" | "||" | "|" | "(" | ")"), _) => Word::literal(operator),
                _ => return Err(NotUnderstood),
            });
        }
        require(!may_run_a_command(tokens.get(..=words.len()).unwrap_or_default()))?;
        Ok(Command::Test(words))
    }

    fn if_clause(&mut self) -> Parsed<Command> {
        let condition = Box::new(self.list_until("then")?);
        let then = Box::new(self.list()?);
        let otherwise = match symbol(self.next()?) {
            Some("elif") => self.nested(Self::if_clause)?,
            Some("else") => self.list_until("fi")?,
            Some("fi") => Command::List(Vec::new()),
            _ => return Err(NotUnderstood),
        };
        Ok(Command::If { condition, then, otherwise: Box::new(otherwise) })
    }

    fn while_loop(&mut self, negated: bool) -> Parsed<Command> {
        let condition = Box::new(self.list_until("do")?);
        let condition = if negated { Box::new(Command::Not(condition)) } else { condition };
        Ok(Command::Loop { condition, body: Box::new(self.list_until("done")?) })
    }

    fn for_loop(&mut self) -> Parsed<Command> {
        let variable = self.name()?;
        require(is_name(&variable))?;
        self.skip_newlines();
        self.expect("in")?;
        let mut words = Vec::new();
        while !self.eat(";") && !self.eat("\n") {
            words.push(self.word()?);
        }
        self.skip_newlines();
        let body = match symbol(self.next()?) {
            Some("do") => self.list_until("done")?,
            Some("{") => self.list_until("}")?,
            _ => return Err(NotUnderstood),
        };
        Ok(Command::For { variable, words, body: Box::new(body) })
    }

    fn case(&mut self) -> Parsed<Command> {
        let (mut words, mut arms) = (vec![self.word()?], Vec::new());
        self.skip_newlines();
        self.expect("in")?;
        self.skip_newlines();
        while !self.eat("esac") {
            self.eat("(");
            words.push(self.word()?);
            while self.eat("|") {
                words.push(self.word()?);
            }
            self.expect(")")?;
            self.skip_newlines();
            if !self.at_list_end() {
                arms.push(self.list()?);
            }
            require(self.eat(";;") || self.eat(";&") || self.eat(";;&") || self.peek() == Some("esac"))?;
            self.skip_newlines();
        }
        Ok(Command::Case { words, arms })
    }

    fn redirects(&mut self) -> Parsed<Vec<Redirect>> {
        let mut redirects = Vec::new();
        loop {
            let (descriptor, operator, rest) = match self.rest {
                [Token::Descriptor(number), Token::Operator(operator, _), rest @ ..] => {
                    (Some(*number), *operator, rest)
                }
                [Token::Operator(operator, _), rest @ ..] if is_redirect(operator) => (None, *operator, rest),
                _ => return Ok(redirects),
            };
            self.rest = rest;
            let target = match rest {
                // In `2>&1>file`, the lexer takes the `1` for the descriptor of the second redirection.
                [Token::Descriptor(1), ..] if operator.ends_with('&') => self.next().map(|_| Word::literal("1"))?,
                _ => self.word()?,
            };
            redirects.push(Redirect { descriptor, operator: operator.to_owned(), target });
        }
    }

    /// A word in a position where keywords are plain text, as in `echo done`.
    fn word(&mut self) -> Parsed<Word> {
        let Token::Word(word) = self.next()? else { return Err(NotUnderstood) };
        Ok(keyword(word).map_or_else(|| word.clone(), |text| Word { span: word.span.clone(), ..Word::literal(text) }))
    }

    /// The name of a function or a loop variable. Bash refuses a quoted one only when it gets there, and then carries
    /// on, so after `"rm"() { :; }` the name `rm` is still the program.
    fn name(&mut self) -> Parsed<String> {
        bare(&self.word()?).ok_or(NotUnderstood)
    }
}

fn require(condition: bool) -> Parsed<()> {
    condition.then_some(()).ok_or(NotUnderstood)
}

fn collapse(mut commands: Sequence) -> Command {
    match commands.len() {
        1 => commands.remove(0).1,
        _ => Command::List(commands),
    }
}

fn is_redirect(operator: &str) -> bool {
    operator.contains(['<', '>'])
}

fn symbol(token: &Token) -> Option<&'static str> {
    match token {
        Token::Word(word) => keyword(word),
        Token::Operator(operator, _) => Some(operator),
        Token::Descriptor(_) => None,
    }
}

fn keyword(word: &Word) -> Option<&'static str> {
    let text = (word.span.len() < 64).then(|| bare(word))??;
    KEYWORDS.into_iter().find(|keyword| *keyword == text)
}

/// The text of a word that has no quotes or expansions, and is not an assignment.
fn bare(word: &Word) -> Option<String> {
    (!word.quoted && word.assigns.is_none()).then(|| word.plain())?
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shell::lex::Lexer;

    fn tree(text: &str) -> Option<String> {
        let mut tokens = Vec::new();
        Lexer::new(text).tokens(&mut tokens).and_then(|()| parse(&tokens)).ok().as_ref().map(show)
    }

    fn show(command: &Command) -> String {
        let text = |word: &Word| word.plain().unwrap_or("?".to_owned());
        let words = |words: &[Word]| words.iter().map(text).collect::<Vec<_>>().join(" ");
        let all = |commands: &[Command]| commands.iter().map(show).collect::<Vec<_>>().join(", ");
        let redirect = |Redirect { descriptor, operator, target }: &Redirect| {
            format!(" {}{operator}{}", descriptor.map_or(String::new(), |number| number.to_string()), text(target))
        };
        let redirects = |redirects: &[Redirect]| redirects.iter().map(redirect).collect::<String>();
        match command {
            Command::Simple { words: own, redirects: more } => words(own) + &redirects(more),
            Command::List(items) => {
                let items: Vec<_> =
                    items.iter().map(|(connector, item)| format!("{connector:?} {}", show(item))).collect();
                format!("[{}]", items.join(", ").replace("Then ", ""))
            }
            Command::Pipeline(commands) => format!("pipe({})", all(commands)),
            Command::Background(job) => format!("job({})", show(job)),
            Command::Subshell(body) => format!("sub({})", show(body)),
            Command::Not(inner) => format!("not({})", show(inner)),
            Command::If { condition, then, otherwise } => {
                format!("if({}, {}, {})", show(condition), show(then), show(otherwise))
            }
            Command::Loop { condition, body } => format!("loop({}, {})", show(condition), show(body)),
            Command::For { variable, words: own, body } => format!("for({variable}, {}, {})", words(own), show(body)),
            Command::Case { words: own, arms } => format!("case({}, {})", words(own), all(arms)),
            Command::Function { name, body } => format!("def({name}, {})", show(body)),
            Command::Test(own) => format!("test({})", words(own)),
            Command::Redirected(inner, more) => format!("{{{}}}{}", show(inner), redirects(more)),
        }
    }

    #[test]
    fn each_construct_has_its_tree() {
        for (text, expected) in [
            ("echo if done } 'fi'", "echo if done } fi"),
            (">f a 2>&1>g b <h &>i", "a b >f 2>&1 >g <h &>i"),
            ("a && b ||\n c; d && e;", "[a, And b, Or c, [d, And e]]"),
            ("\na; b\n\nc &\nd", "[[a, b], job(c), d]"),
            ("a && b & c & d || e", "[job([a, And b]), job(c), [d, Or e]]"),
            ("! time -p a |& b |\n time c", "not(pipe(a 2>&1, b, time c))"),
            ("! ! a", "a"),
            ("( (a) ) >f; { b\n c & }", "[{sub(sub(a))} >f, [b, job(c)]]"),
            ("if (a) then b; elif c; then d; else { e; } fi", "if(sub(a), b, if(c, d, e))"),
            ("while a; do until b\ndo c; done done <f", "{loop(a, loop(not(b), c))} <f"),
            ("for x\nin a do\ndo b; done", "for(x, a do, b)"),
            ("for x in a; { b; } >f", "{for(x, a, b)} >f"),
            ("for ((;;)) do a; done", "for(_, ?, a)"),
            ("case x in (a|if) b;& c) ;;& *) d\nesac", "case(x a if c *, b, d)"),
            ("f()\n{ a; } >g; function h (b)", "[def(f, {a} >g), def(h, sub(b))]"),
            ("[[ ! a && (-f b || ! -d c) ]]", "test(! a && ( -f b || ! -d c ))"),
        ] {
            assert_eq!(tree(text).as_deref(), Some(expected), "{text}");
        }
    }

    #[test]
    fn invalid_or_unsupported_syntax_is_not_understood() {
        let invalid = "; a · a;; · a & ; · a && · a | ! b · a > · a > 1>f · a ) · () · { a } · (a) b · { (a) >f } · fi · \
            if a; then fi · while a; done · for x in a | b; do c; done · case x in a b) c;; esac · case x in a) b · \
            f() a · f(a) · a=b() { c; } · [[ a";
        let unsupported = "((a)) · select x in a; do b; done · coproc a · for x; do a; done · time · time time a · \
            a &>f b · (a) |& b · [[ a < b ]] · [[ a || b ]] · \
            'f'() { a; } · for 'x' in a; do b; done · for 1 in a; do b; done";
        for text in invalid.split(" · ").chain(unsupported.split(" · ")) {
            assert_eq!(tree(text), None, "{text}");
        }
    }

    #[test]
    fn depth_and_length_are_limited() {
        let nested = |open: &str, close: &str, depth| format!("{}a{}", open.repeat(depth), close.repeat(depth));
        let elifs = |count| format!("if a; then b; {}fi", "elif a; then b; ".repeat(count));
        for (within, beyond) in [
            (nested("{ ", "; }", 32), nested("{ ", "; }", 33)),
            (nested("(a; ", ")", 16), nested("(a; ", ")", 17)),
            (elifs(31), elifs(32)),
            ("a;".repeat(20_000), "a;".repeat(20_001)),
        ] {
            assert!(tree(&within).is_some() && tree(&beyond).is_none(), "{within:.40}");
        }
    }
}
