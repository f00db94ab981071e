//! Reading `[[rule]]` tables.

use std::collections::HashSet;

use super::value::{Table, Value};
use super::{Mistake, Review};
use crate::rule::{Condition, Limit, PathPattern, Pattern, Rule, RunPattern, SendPattern, units};
use crate::{Scope, Verdict};

pub(super) fn read(rules: Value) -> Result<Vec<Rule>, Mistake> {
    let mut names = HashSet::new();
    rules.each(|value| {
        let (mut rule, named) = read_rule(value)?;
        let base = rule.name.clone();
        for copy in 2.. {
            if names.insert(rule.name.clone()) {
                break;
            } else if named {
                return Err(value.mistake(format!("another rule is named {base:?}")).help("give each its own name"));
            }
            rule.name = format!("{base}-{copy}");
        }
        Ok(rule)
    })
}

fn patterns<T>(
    table: &mut Table,
    key: &'static str,
    parse: impl Fn(&str) -> Result<T, &'static str>,
) -> Result<Vec<T>, Mistake> {
    let one = |item: Value| {
        let text = item.text()?;
        parse(&text).map_err(|why| item.mistake(format!("{text:?} is not a pattern for `{key}`")).help(why))
    };
    Ok(table.get(key, |value| value.each(one))?.unwrap_or_default())
}

/// Also says whether the operator named the rule.
fn read_rule(value: Value) -> Result<(Rule, bool), Mistake> {
    let verdicts = [("allow", Verdict::Allow), ("ask", Verdict::Ask), ("deny", Verdict::Deny)];
    let mut table = value.table()?;
    let identity =
        table.digest(&["run", "read", "write", "send", "tool", "except", "exact", "agents", "when", "verdict"]);
    let name = table.get("name", Value::text)?;
    let exact = table.get("exact", Value::switch)?.unwrap_or(false);
    let verdict = table.get("verdict", |value| value.keyword(&verdicts))?;
    let similar = table.get("similar", Value::switch)?.unwrap_or(false);
    let mut uses = Vec::new();
    for key in ["run", "write", "send", "tool"].into_iter().filter(|_| similar && verdict == Some(Verdict::Allow)) {
        uses.extend(table.get(key, Value::texts)?.into_iter().flatten().map(|text| (key, text)));
    }
    let mut all = patterns(&mut table, "run", |text| RunPattern::parse(text, exact).map(Pattern::Run))?;
    all.extend(patterns(&mut table, "read", |text| PathPattern::parse(text).map(Pattern::Read))?);
    all.extend(patterns(&mut table, "write", |text| PathPattern::parse(text).map(Pattern::Write))?);
    all.extend(patterns(&mut table, "send", |text| SendPattern::parse(text).map(Pattern::Send))?);
    all.extend(patterns(&mut table, "tool", |text| Ok(Pattern::Tool(text.to_owned())))?);
    let except = patterns(&mut table, "except", PathPattern::parse)?;
    let agents = table.get("agents", |value| value.each(|item| item.name_pattern(&item.text()?)))?;
    let condition =
        |value: Value| Condition::parse(&value.text()?).map_err(|(cause, help)| value.mistake(cause).help(help));
    let when = table.get("when", condition)?;
    let message = table.get("message", Value::text)?;
    let examples =
        table.get("examples", |value| value.each(|item| Ok((item.text()?, item.span()))))?.unwrap_or_default();
    let limit = table.get("limit", read_limit)?;
    let mut review = Review::read(&mut table)?;
    table.finish()?;

    let wrong = |cause: &str, help: &str| Err(value.mistake(cause).help(help));
    let Some(verdict) = verdict else {
        return wrong("this rule has no verdict", r#"add verdict = "allow", "ask" or "deny""#);
    };
    if similar && verdict == Verdict::Deny {
        return wrong("`similar` is for rules that ask or allow", "remove it");
    } else if !uses.is_empty() && (!all.is_empty() || exact || !examples.is_empty()) {
        return wrong(
            "a rule that allows `similar` actions takes no `read`, `exact` or `examples`",
            "give those a rule of their own",
        );
    } else if all.is_empty() && uses.is_empty() {
        return wrong("this rule matches nothing", r#"add run, read, write, send or tool; tool = ["*"] is everything"#);
    } else if agents.as_ref().is_some_and(Vec::is_empty) {
        return wrong("this rule is for no agent", "name some agents, or remove `agents` to mean all");
    } else if !except.is_empty() && !all.iter().any(|pattern| matches!(pattern, Pattern::Read(_) | Pattern::Write(_))) {
        return wrong("`except` holds paths, and this rule has no `read` or `write`", "use `when`, or a stricter rule");
    } else if limit.is_some() && (verdict != Verdict::Allow || similar) {
        return wrong("`limit` is for rules that allow, and not with `similar`", "remove it");
    } else if limit.is_some() && name.is_none() {
        return wrong("a rule with a `limit` needs a name, under which its budget is kept", r#"add name = "…""#);
    } else if verdict == Verdict::Allow && limit.is_none() && (review.approvers.is_some() || review.quorum.is_some()) {
        return wrong("this rule names approvers, but allows without asking them", r#"write verdict = "ask""#);
    } else if name.as_deref().is_some_and(crate::preset::is_reserved) {
        return wrong("this name is taken by a built-in rule", "choose another; `disable` switches a default off");
    }
    if limit.is_some() {
        // A grant or a bypass would be a way round the budget.
        review.bypass.get_or_insert(false);
        review.scopes.get_or_insert(vec![Scope::Once]);
    }
    let named = name.is_some();
    // Names are stored in the clear and outlive a reload, so this one holds neither the patterns nor a position.
    let name = name.unwrap_or_else(|| format!("rule-{identity:08x}"));
    Ok((
        Rule { name, patterns: all, except, similar, uses, agents, when, verdict, limit, message, review, examples },
        named,
    ))
}

fn read_limit(value: Value) -> Result<Limit, Mistake> {
    let mut table = value.table()?;
    let path = |value: Value| match value.text()?.strip_prefix("args.") {
        Some(path) if path.split('.').all(|name| !name.is_empty() && !name.contains([' ', '*', '[', '('])) => {
            Ok(path.to_owned())
        }
        _ => Err(value.mistake("`sum` names one argument").help(r#"write it like "args.amount""#)),
    };
    let amount = |value: Value| {
        let text = value.decimal()?;
        let units = units(&text).ok_or_else(|| value.mistake("expected an amount such as 500 or 49.99"))?;
        Ok((units, text))
    };
    let (count, per) = (table.get("count", Value::count)?, table.get("per", Value::period)?);
    let (sum, max) = (table.get("sum", path)?, table.get("max", amount)?);
    table.finish()?;
    match per {
        None => Err(value.mistake("a limit needs a period").help(r#"add per = "1d""#)),
        Some(_) if sum.is_some() != max.is_some() || (count.is_none() && sum.is_none()) => Err(value
            .mistake("a limit has a `count`, or a `sum` with its `max`, or both")
            .help(r#"write it like { count = 50, sum = "args.amount", max = 500, per = "1d" }"#)),
        Some(per) => Ok(Limit { count, sum: sum.zip(max), per }),
    }
}
