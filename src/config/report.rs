//! The mistakes and warnings that one reading collects.

use std::ops::Range;

/// Offsets into all files laid end to end.
pub type Span = Range<usize>;

/// Past this many, the file is likely not a configuration at all.
const MOST_PROBLEMS: usize = 100;

#[derive(Debug, Default)]
pub struct Problem {
    pub span: Option<Span>,
    pub message: String,
    pub help: String,
    /// A second place, and what stands there.
    pub other: Option<(Span, &'static str)>,
}

#[derive(Debug, Default)]
pub struct Report {
    pub errors: Vec<Problem>,
    pub warnings: Vec<Problem>,
    /// Whether errors were left out.
    pub overflowed: bool,
}

impl Report {
    pub fn add(&mut self, problem: Problem) {
        if self.errors.len() < MOST_PROBLEMS {
            self.errors.push(problem);
        } else {
            self.overflowed = true;
        }
    }

    pub fn error(&mut self, span: impl Into<Option<Span>>, message: impl Into<String>, help: impl Into<String>) {
        self.add(Problem { span: span.into(), message: message.into(), help: help.into(), other: None });
    }

    /// Two things that can't both be.
    pub fn clash(&mut self, first: Span, second: Span, message: String, help: impl Into<String>) {
        self.add(Problem { span: Some(second), message, help: help.into(), other: Some((first, "the other is here")) });
    }

    pub fn warn(&mut self, span: impl Into<Option<Span>>, message: impl Into<String>, help: impl Into<String>) {
        if self.warnings.len() < MOST_PROBLEMS {
            self.warnings.push(Problem { span: span.into(), message: message.into(), help: help.into(), other: None });
        }
    }

    /// `name` is none of the `known` things of its sort.
    pub fn unknown(&mut self, span: Span, message: String, name: &str, sort: &str, known: &[&str]) {
        if self.overflowed {
            return;
        }
        let help = match (nearest(name, known.iter().copied()), known) {
            (Some(meant), _) => format!("did you mean `{meant}`?"),
            (None, []) => format!("there are no {sort}"),
            (None, _) => format!("the {sort} are {}", listed(known)),
        };
        self.error(span, message, help);
    }
}

/// The known word that `word` is most likely a misspelling of.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let plain = |text: &str| text.replace(['-', '_'], "").to_lowercase();
    let word = plain(word);
    let close = |candidate: &'a str| {
        let other = plain(candidate);
        let allowed = (word.len().max(other.len()) / 3).clamp(1, 3);
        let distance = (word.len().abs_diff(other.len()) <= allowed).then(|| strsim::osa_distance(&word, &other))?;
        (distance <= allowed && (distance == 0 || distance < word.len())).then_some((distance, candidate))
    };
    known.into_iter().filter_map(close).min_by_key(|(distance, _)| *distance).map(|(_, candidate)| candidate)
}

fn listed(names: &[&str]) -> String {
    const MOST: usize = 30;
    let shown: Vec<_> = names.iter().take(MOST).map(|name| format!("`{name}`")).collect();
    shown.join(", ") + if names.len() > MOST { " and more" } else { "" }
}
