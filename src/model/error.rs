//! The one error type: what failed, the evidence, and the next step.

use std::fmt::Display;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Failed,
    Usage,
    /// Something that should be gone is still there.
    Leftover,
    Interrupted,
    /// No capacity, quota or price here; another region may do.
    NoCapacity,
    /// Only the account's quota or reservation refused, so neither waiting nor another zone would help.
    OverQuota,
    /// Another gcluster is changing the cluster.
    Locked,
    /// The provider is not set up on this machine at all, so a search may pass it over.
    Unavailable,
    /// The user's job ended with this status.
    Job(u8),
}

impl Kind {
    /// Nodes could not be had, and nothing is at fault.
    pub fn is_shortage(self) -> bool {
        matches!(self, Self::NoCapacity | Self::OverQuota)
    }
}

#[derive(Clone, Debug)]
pub struct Error {
    pub kind: Kind,
    pub message: String,
    pub details: Vec<String>,
    pub hints: Vec<String>,
}

impl Error {
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), details: Vec::new(), hints: Vec::new() }
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(Kind::Failed, message)
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(Kind::Usage, message)
    }

    pub fn interrupted() -> Self {
        Self::new(Kind::Interrupted, "interrupted")
    }

    pub fn detail(self, detail: impl Into<String>) -> Self {
        self.details([detail.into()])
    }

    pub fn details(mut self, details: impl IntoIterator<Item = String>) -> Self {
        self.details.extend(details);
        self
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hints.push(hint.into());
        self
    }

    /// Suggests the candidate that `word` was probably meant to be, or else lists them all.
    pub fn suggest<S: AsRef<str>>(self, word: &str, known: impl IntoIterator<Item = S>) -> Self {
        let known: Vec<String> = known.into_iter().map(|s| s.as_ref().to_owned()).collect();
        match nearest(word, &known) {
            Some(near) => self.hint(format!("did you mean `{near}`?")),
            None if known.is_empty() => self,
            None => self.hint(format!("choose from: {}", known.join(", "))),
        }
    }

    /// Adds another failure of the same operation below this one.
    pub fn and(mut self, other: Error) -> Self {
        self.details.push(format!("also: {}", other.message));
        self.details.extend(other.details);
        for hint in other.hints {
            if !self.hints.contains(&hint) {
                self.hints.push(hint);
            }
        }
        self
    }

    pub fn with_kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }

    pub fn exit_code(&self) -> u8 {
        match self.kind {
            Kind::Failed | Kind::NoCapacity | Kind::OverQuota | Kind::Locked | Kind::Unavailable => 1,
            Kind::Usage => 2,
            Kind::Leftover => 3,
            Kind::Interrupted => 130,
            Kind::Job(status) => status,
        }
    }
}

/// Every result's value, or one error that tells of every failure.
pub fn all<T>(results: impl IntoIterator<Item = Result<T>>) -> Result<Vec<T>> {
    const SHOWN: usize = 8;
    let (mut values, mut errors) = (Vec::new(), Vec::new());
    for result in results {
        match result {
            Ok(value) => values.push(value),
            Err(error) => errors.push(error),
        }
    }
    for error in errors.iter_mut().skip(SHOWN) {
        error.details.clear();
    }
    errors.into_iter().reduce(Error::and).map_or(Ok(values), Err)
}

pub fn nearest<'a>(word: &str, known: &'a [String]) -> Option<&'a str> {
    let word = word.to_lowercase();
    let distances = known.iter().map(|name| (strsim::damerau_levenshtein(&word, &name.to_lowercase()), name));
    let near = distances.filter(|(distance, name)| *distance <= (name.len() / 3).max(1));
    near.min().map(|(_, name)| name.as_str())
}

/// An error and its sources on one line, since libraries often keep the cause in the last.
pub fn chain(error: &(dyn std::error::Error + 'static)) -> String {
    let mut parts: Vec<String> =
        std::iter::successors(Some(error), |error| error.source()).map(|e| e.to_string()).collect();
    parts.dedup();
    parts.join(": ")
}

pub trait ErrorContext<T> {
    fn context(self, what: impl Display) -> Result<T>;
}

impl<T, E: Display> ErrorContext<T> for Result<T, E> {
    fn context(self, what: impl Display) -> Result<T> {
        self.map_err(|cause| Error::failed(format!("{what}: {cause}")))
    }
}

/// One of `doctor`'s verdicts.
pub struct Finding {
    pub check: &'static str,
    pub outcome: Result<String>,
    /// The trouble does not keep a cluster from starting.
    pub is_warning: bool,
}

impl Finding {
    pub fn new(check: &'static str, outcome: Result<String>) -> Self {
        Self { check, outcome, is_warning: false }
    }

    pub fn warning(check: &'static str, trouble: Error) -> Self {
        Self { check, outcome: Err(trouble), is_warning: true }
    }
}
