//! A rule's `when`: a CEL expression over the action and its asker.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use cel::common::ast::Expr;
use cel::{Env, ExecutionError, Program, Value};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

use crate::file::suggestion;
use crate::json::Json;
use crate::{Action, Asker, stack};

const SOURCE_BYTES_MAX: usize = 4096;
/// Evaluation recurses once for each operator. This many fit any stack.
const OPERATORS_SHALLOW: usize = 24;
const VARIABLES: [&str; 9] = ["tool", "args", "agent", "site", "context", "project", "cwd", "job", "now"];
const TIME_FIELDS: [&str; 7] = ["date", "time", "weekday", "month", "day", "hour", "minute"];
const TYPES: [&str; 10] = ["int", "uint", "double", "string", "bool", "bytes", "list", "map", "null_type", "type"];
const FUNCTIONS: [&str; 13] = [
    "size",
    "contains",
    "startsWith",
    "endsWith",
    "matches",
    "int",
    "uint",
    "double",
    "string",
    "bool",
    "bytes",
    "type",
    "dyn",
];

static ENVIRONMENT: LazyLock<Arc<Env>> = LazyLock::new(|| Arc::new(Env::stdlib()));

pub(crate) struct Condition {
    program: Program,
    pub uses_args: bool,
    deep: bool,
}

/// What conditions may look at. It is converted once, and the arguments only if a condition needs them.
pub(crate) struct Facts<'a> {
    pub action: &'a Action,
    pub asker: &'a Asker<'a>,
    zone: Option<&'a TimeZone>,
    without_args: OnceCell<cel::Context<'static, 'static>>,
    with_args: OnceCell<cel::Context<'static, 'static>>,
}

impl<'a> Facts<'a> {
    pub fn new(action: &'a Action, asker: &'a Asker, zone: Option<&'a TimeZone>) -> Facts<'a> {
        Facts { action, asker, zone, without_args: OnceCell::new(), with_args: OnceCell::new() }
    }

    fn context(&self, uses_args: bool) -> &cel::Context<'static, 'static> {
        let (action, asker) = (self.action, self.asker);
        if uses_args { &self.with_args } else { &self.without_args }.get_or_init(|| {
            let mut context = cel::Context::with_env(ENVIRONMENT.clone());
            let place = action.place();
            for (name, text) in [
                ("tool", action.tool()),
                ("agent", asker.agent),
                ("site", &place.site),
                ("context", asker.context.as_str()),
                ("project", &place.project),
                ("cwd", &place.cwd),
                ("job", asker.job),
            ] {
                context.add_variable_from_value(name, text);
            }
            if let Some(now) = asker.time.and_then(|time| Timestamp::try_from(time).ok()) {
                context.add_variable_from_value(
                    "now",
                    time(&now.to_zoned_datetime(self.zone.cloned().unwrap_or(TimeZone::UTC))),
                );
            }
            if uses_args {
                context.add_variable_from_value("args", value(&action.args));
            }
            context
        })
    }
}

impl Condition {
    /// An error is a cause and a way out.
    pub fn parse(source: &str) -> Result<Condition, (String, String)> {
        if source.len() > SOURCE_BYTES_MAX {
            return Err((
                format!("the condition is over the limit of {SOURCE_BYTES_MAX} bytes"),
                "split the rule".into(),
            ));
        }
        let invalid =
            |why: &str| (format!("the condition is not valid CEL: {why}"), r#"for example: site == "prod""#.to_owned());
        let compile = || {
            let program = Program::compile(source)
                .map_err(|errors| invalid(errors.errors.first().map_or("", |error| &error.msg)))?;
            let references = program.references();
            // A macro such as `all(x, ...)` brings its own variable.
            let is_bound = |name: &str| source.replace(' ', "").contains(&format!("({name},"));
            let is_known =
                |name: &str| VARIABLES.contains(&name) || TYPES.contains(&name) || name.starts_with(['@', '_']);
            if let Some(name) =
                references.variables().into_iter().filter(|name| !is_known(name) && !is_bound(name)).min()
            {
                return Err((format!("unknown variable `{name}`"), suggestion(name, &VARIABLES)));
            }
            if let Some(name) = time_fields_in(source).find(|name| !TIME_FIELDS.contains(name)) {
                return Err((format!("`now` has no `{name}`"), suggestion(name, &TIME_FIELDS)));
            }
            let is_unknown = |name: &&str| name.starts_with(char::is_alphabetic) && !FUNCTIONS.contains(name);
            if let Some(name) = references.functions().into_iter().filter(is_unknown).min() {
                return Err((format!("unknown function `{name}`"), suggestion(name, &FUNCTIONS)));
            }
            if matches!(program.expression().expr, Expr::Ident(_) | Expr::List(_) | Expr::Map(_)) {
                return Err(invalid("it is never true or false"));
            }
            let uses_args = references.has_variable("args");
            let deep = source.chars().filter(|c| "+-*/%<>=!&|?.([{".contains(*c)).count() > OPERATORS_SHALLOW;
            Ok(Condition { program, uses_args, deep })
        };
        stack::guarded(true, compile).unwrap_or_else(|| Err(invalid("it could not be parsed")))
    }

    /// An error quotes nothing of the action.
    pub fn holds(&self, facts: &Facts) -> Result<bool, &'static str> {
        let context = facts.context(self.uses_args);
        let outcome = stack::guarded(self.deep, || match self.program.execute(context) {
            Ok(Value::Bool(holds)) => Ok(holds),
            Ok(_) => Err("its result is neither true nor false"),
            Err(ExecutionError::NoSuchKey(_)) => Err("an argument that it names is missing"),
            Err(ExecutionError::UndeclaredReference(_)) => Err("the time is not known"),
            Err(_) => Err("a value is not of the type that it needs, such as text where it compares numbers"),
        });
        outcome.unwrap_or(Err("it could not be evaluated"))
    }
}

/// In the order of `TIME_FIELDS`.
fn time(now: &ZonedDateTime) -> Value {
    let texts = ["%Y-%m-%d", "%H:%M", "%a"].map(|format| now.strftime(format).to_string().to_lowercase().into());
    let numbers = [now.month(), now.day(), now.hour(), now.minute()].map(|number| Value::Int(number.into()));
    TIME_FIELDS.map(str::to_owned).into_iter().zip(texts.into_iter().chain(numbers)).collect::<HashMap<_, _>>().into()
}

/// The names after `now.`, outside quotes.
fn time_fields_in(source: &str) -> impl Iterator<Item = &str> {
    let code = source.split(['"', '\'']).step_by(2);
    let words = code.flat_map(|code| code.split(|c: char| !c.is_alphanumeric() && !"._".contains(c)));
    words.filter_map(|word| word.strip_prefix("now.")?.split('.').next())
}

fn value(json: &Json) -> Value {
    match json {
        Json::Null => Value::Null,
        Json::Bool(flag) => Value::Bool(*flag),
        Json::Number(text) => {
            let whole = text.parse().map(Value::Int).or(text.parse().map(Value::UInt));
            whole.unwrap_or_else(|_| Value::Float(text.parse().unwrap_or(f64::NAN)))
        }
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => Value::List(Arc::new(items.iter().map(value).collect())),
        Json::Object(fields) => {
            fields.iter().map(|(key, field)| (key.clone(), value(field))).collect::<HashMap<_, _>>().into()
        }
    }
}
