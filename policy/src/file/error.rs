//! Mistakes in a policy file, each with its place and a way out.

use std::ops::Range;

use miette::{NamedSource, SourceSpan};

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
#[error("{file}:{line}: {cause}{}", .advice.as_ref().map(|advice| format!("; {advice}")).unwrap_or_default())]
pub struct PolicyError {
    file: String,
    line: usize,
    cause: String,
    advice: Option<String>,
    #[source_code]
    text: std::sync::Arc<NamedSource<String>>,
    #[label("here")]
    span: SourceSpan,
}

impl PolicyError {
    pub(super) fn new(file: &str, text: &str, mistake: Mistake) -> PolicyError {
        PolicyError {
            file: file.to_owned(),
            line: text.bytes().take(mistake.span.start).filter(|byte| *byte == b'\n').count() + 1,
            cause: mistake.cause,
            advice: mistake.help,
            text: NamedSource::new(file, text.to_owned()).into(),
            span: mistake.span.into(),
        }
    }

    pub fn line(&self) -> usize {
        self.line
    }
}

pub(super) struct Mistake {
    span: Range<usize>,
    cause: String,
    help: Option<String>,
}

impl Mistake {
    pub fn new(span: Range<usize>, cause: impl Into<String>) -> Mistake {
        Mistake { span, cause: cause.into(), help: None }
    }

    pub fn help(self, help: impl Into<String>) -> Mistake {
        Mistake { help: Some(help.into()), ..self }
    }

    /// Names the causes that a person cannot see in their editor.
    pub fn syntax(text: &str, error: &toml::de::Error) -> Mistake {
        let span = error.span().unwrap_or(0..0);
        let cause = countersign_connect::unseen_cause(text, span.start);
        cause.into_iter().fold(Mistake::new(span, error.message()), Mistake::help)
    }
}

pub(super) fn closest<'a>(given: &str, known: &[&'a str]) -> Option<&'a str> {
    let given: String = given.to_lowercase().chars().take(64).collect();
    let scored = known.iter().map(|word| (strsim::damerau_levenshtein(&given, word), *word));
    scored.filter(|(distance, word)| *distance <= (word.len() / 3).max(1)).min().map(|(_, word)| word)
}
