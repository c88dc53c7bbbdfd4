//! What a command has to say while it works. `ui` draws it.

use std::sync::Arc;

use crate::model::{Deadline, Error, Location, NodeRange, Offer, Record, Result};
use crate::plan::Candidates;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Out,
    Err,
}

#[derive(Clone, Copy)]
pub enum Event<'a> {
    /// Only for `--verbose`.
    Detail(&'a str),
    /// Progress, which `--quiet` hides.
    Status(&'a str),
    /// Shown even under `--quiet`.
    Notice(&'a str),
    /// The same with the time, from a command that runs for long.
    Log(&'a str),
    /// With a `key`, only the first that has it is shown: many nodes may say the same.
    Warning { text: &'a str, key: Option<&'a str> },
    /// One that does not end the command yet.
    Error(&'a Error),
    /// Shown even under `--quiet` if the user is asked about it.
    Plan { preview: &'a Preview, is_question: bool },
}

/// What a change is about to launch, and the price.
#[derive(Clone)]
pub struct Preview {
    pub location: Location,
    /// As it will be.
    pub record: Record,
    pub launches: Vec<(NodeRange, Offer)>,
    pub candidates: Candidates,
    /// Dollars an hour on the most expensive options.
    pub max_hourly: f64,
    pub plugins: Vec<String>,
    pub notes: Vec<String>,
    pub deadline: Option<Deadline>,
    pub now: i64,
}

impl Preview {
    /// Enough to ask first: over $10 an hour, with no limit that ends it.
    pub fn is_expensive(&self) -> bool {
        self.max_hourly > 10.0 && self.deadline.is_none()
    }

    /// Whether an answer about that price an hour still holds. Spot prices move a little.
    pub fn is_within(&self, approved: f64) -> bool {
        self.max_hourly <= approved * 1.05
    }
}

pub enum ProgressKind {
    /// One line that says what a wait is for.
    Wait,
    /// A line for each of this many nodes.
    Nodes(u32),
    /// A copy of this many bytes.
    Bytes(u64),
}

pub enum Update<'a> {
    WaitingFor(&'a str),
    /// With the node's number.
    Step(u32, &'a str),
    Output(u32, &'a str),
    Idle(u32),
    Copied(u64),
}

/// Shown until it is dropped.
pub trait Progress: Send + Sync {
    fn update(&self, update: Update);
}

pub trait EventSink: Send + Sync {
    fn emit(&self, event: Event);

    fn progress(&self, kind: ProgressKind) -> Arc<dyn Progress>;

    /// The output of the user's own command or job. Returns false if its reader has gone.
    fn write(&self, stream: Stream, bytes: &[u8]) -> Result<bool>;
}

pub type Events = Arc<dyn EventSink>;

impl dyn EventSink {
    pub fn detail(&self, text: impl AsRef<str>) {
        self.emit(Event::Detail(text.as_ref()));
    }

    pub fn status(&self, text: impl AsRef<str>) {
        self.emit(Event::Status(text.as_ref()));
    }

    pub fn notice(&self, text: impl AsRef<str>) {
        self.emit(Event::Notice(text.as_ref()));
    }

    pub fn warn(&self, text: impl AsRef<str>) {
        self.emit(Event::Warning { text: text.as_ref(), key: None });
    }

    pub fn warn_once(&self, text: impl AsRef<str>) {
        self.emit(Event::Warning { text: text.as_ref(), key: Some(text.as_ref()) });
    }

    pub fn waiting(&self) -> Arc<dyn Progress> {
        self.progress(ProgressKind::Wait)
    }
}

impl dyn Progress {
    pub fn set(&self, text: &str) {
        self.update(Update::WaitingFor(text));
    }
}
