//! The cloud calls, warnings and errors of the last command, and of the last that failed, for `doctor --report`.
//!
//! Lines are written as they come, so that a command which is killed leaves them too. Nothing here may fail a command.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::error::Error;
use crate::redact::Redactor;

pub const LAST: &str = "last-command.log";
pub const LAST_FAILED: &str = "last-failure.log";
/// `watch` calls for ever.
const LARGEST: usize = 1 << 20;

struct Trace {
    /// All that it has written.
    text: String,
    /// Made at the first call, so that a command with nothing to tell leaves the last one's.
    file: Option<File>,
    calls: Vec<Call>,
    /// A dry run writes nothing, unless it fails.
    is_dry_run: bool,
}

#[derive(Clone)]
pub struct Call {
    pub action: String,
    /// The status, and then any error codes.
    pub outcome: String,
}

#[derive(PartialEq)]
enum Line {
    Call,
    Warning,
    Error,
}

static TRACE: Mutex<Option<Trace>> = Mutex::new(None);

fn current() -> MutexGuard<'static, Option<Trace>> {
    TRACE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn path(name: &str) -> Option<PathBuf> {
    Some(super::clusters().ok()?.with_file_name(name))
}

fn now() -> String {
    jiff::Timestamp::now().strftime("%FT%T%.3fZ").to_string()
}

/// `command` is its name alone: arguments may hold secrets.
pub fn begin(command: &str, is_dry_run: bool) {
    let text = format!("{} gcluster {command}\n", now());
    *current() = Some(Trace { text, file: None, calls: Vec::new(), is_dry_run });
}

fn append(kind: Line, line: &str) -> Option<()> {
    let mut trace = current();
    let trace = trace.as_mut().filter(|trace| kind == Line::Error || trace.text.len() < LARGEST)?;
    let line = format!("{} {line}\n", now());
    trace.text += &line;
    if let Some(file) = &mut trace.file {
        return file.write_all(line.as_bytes()).ok();
    }
    let is_worth_a_file = kind == Line::Error || (kind == Line::Call && !trace.is_dry_run);
    let path = path(LAST).filter(|_| is_worth_a_file)?;
    super::make_private_folder(path.parent()?).ok()?;
    // A file of its own, since another command may be writing the last one.
    let new = tempfile::NamedTempFile::new_in(path.parent()?).ok()?.persist(path).ok()?;
    trace.file.insert(new).write_all(trace.text.as_bytes()).ok()
}

pub fn call(action: &str, outcome: &str) {
    let outcome = outcome.trim_end();
    append(Line::Call, &format!("{action} {outcome}"));
    if let Some(trace) = current().as_mut().filter(|trace| trace.text.len() < LARGEST) {
        trace.calls.push(Call { action: action.to_owned(), outcome: outcome.to_owned() });
    }
}

pub fn warning(text: &str) {
    append(Line::Warning, &Redactor::default().apply(&format!("warning: {text}")));
}

pub fn error(error: &Error) {
    let hints = error.hints.iter().map(|hint| format!("hint: {hint}"));
    let lines = Vec::from_iter([error.message.clone()].into_iter().chain(error.details.clone()).chain(hints));
    append(Line::Error, &Redactor::default().apply(&format!("error: {}", lines.join("\n  "))));
    if let Some((trace, path)) = current().as_ref().zip(path(LAST_FAILED)) {
        let _ = super::replace_file(&path, trace.text.as_bytes());
    }
}

/// This command's.
pub fn calls() -> Vec<Call> {
    current().as_ref().map(|trace| trace.calls.clone()).unwrap_or_default()
}

pub fn read(name: &str) -> Option<String> {
    std::fs::read_to_string(path(name)?).ok()
}
