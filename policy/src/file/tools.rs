//! Reading `[tools.NAME]` tables.

use std::collections::BTreeMap;

use super::Mistake;
use super::value::Value;

const TITLE_CHARS_MAX: usize = 160;
const LABEL_CHARS_MAX: usize = 60;

/// Which arguments of a tool are paths, targets or shell text.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct ToolShape {
    pub read: Vec<String>,
    pub write: Vec<String>,
    pub send: Vec<String>,
    pub run: Vec<String>,
}

/// How a tool's cards read, and what people may correct on them.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct ToolCard {
    /// Words, and between each two of them the name of an argument.
    pub title: Vec<String>,
    pub fields: Vec<String>,
    pub labels: BTreeMap<String, String>,
    pub editable: Vec<String>,
}

/// A table that only describes the card gives no shape, so it changes no verdict.
pub(super) fn read(name: &str, value: Value) -> Result<(Option<ToolShape>, ToolCard), Mistake> {
    let mut table = value.table()?;
    let title = table.get("title", title)?.unwrap_or_default();
    let labels =
        table.entries("labels")?.into_iter().map(|(name, label)| Ok((name.into(), line(label, LABEL_CHARS_MAX)?)));
    let labels = labels.collect::<Result<_, Mistake>>()?;
    let mut arguments = |key| table.get(key, Value::texts).map(Option::unwrap_or_default);
    let card = ToolCard { title, labels, fields: arguments("fields")?, editable: arguments("editable")? };
    let shape = ToolShape {
        read: arguments("read")?,
        write: arguments("write")?,
        send: arguments("send")?,
        run: arguments("run")?,
    };
    table.finish()?;

    let shape = Some(shape).filter(|shape| *shape != ToolShape::default() || card == ToolCard::default());
    if crate::tools::is_built_in(name) && (shape.is_some() || !["send_message", "http"].contains(&name)) {
        return Err(value.mistake(format!("`{name}` is built in, and cannot be redefined")).help("remove this table"));
    }
    Ok((shape, card))
}

fn title(value: Value) -> Result<Vec<String>, Mistake> {
    let text = line(value, TITLE_CHARS_MAX)?;
    let braces: String = text.matches(['{', '}']).collect();
    let parts = Vec::from_iter(text.split(['{', '}']).map(str::to_owned));
    if !braces.replace("{}", "").is_empty()
        || braces.contains("{{")
        || parts.iter().skip(1).step_by(2).any(|name| name.trim().is_empty())
    {
        let help = r#"write it like "Refund {amount} EUR to {customer}""#;
        return Err(value.mistake("each pair of braces in a title holds the name of an argument").help(help));
    }
    Ok(parts)
}

fn line(value: Value, chars_max: usize) -> Result<String, Mistake> {
    let text = value.text()?;
    if text.chars().count() > chars_max || text.contains(char::is_control) {
        return Err(value.mistake(format!("this must be one line of {chars_max} characters at most")));
    }
    Ok(text)
}
