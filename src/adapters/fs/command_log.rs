//! The cloud calls, warnings and errors of the last command, and of the last that failed, for `doctor --report`.
//!
//! Lines are written as they come, so that a command which is killed leaves them too. Nothing here may fail a command.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use super::LocalFiles;
use crate::model::{Error, Redactor};
use crate::ports::{Files, LAST_COMMAND, LAST_FAILURE};

/// `watch` calls for ever.
const LARGEST: usize = 1 << 20;

struct Log {
    /// All that it has written.
    text: String,
    /// Made at the first call, so that a command with nothing to tell leaves the last one's.
    file: Option<File>,
    calls: Vec<(String, String)>,
    /// A dry run writes nothing, unless it fails.
    is_dry_run: bool,
}

#[derive(PartialEq)]
enum Line {
    Call,
    Warning,
    Error,
}

static REDACTOR: LazyLock<Redactor> = LazyLock::new(|| Redactor::new(std::env::vars_os()));
static LOG: Mutex<Option<Log>> = Mutex::new(None);

fn current() -> MutexGuard<'static, Option<Log>> {
    LOG.lock().unwrap_or_else(PoisonError::into_inner)
}

fn path(name: &str) -> Option<PathBuf> {
    Some(LocalFiles.home().ok()?.join(name))
}

fn now() -> String {
    jiff::Timestamp::now().strftime("%FT%T%.3fZ").to_string()
}

/// `command` is its name alone: arguments may hold secrets.
pub fn begin(command: &str, is_dry_run: bool) {
    let text = format!("{} gcluster {command}\n", now());
    *current() = Some(Log { text, file: None, calls: Vec::new(), is_dry_run });
}

fn append(kind: Line, line: &str) -> Option<()> {
    let mut log = current();
    let log = log.as_mut().filter(|log| kind == Line::Error || log.text.len() < LARGEST)?;
    let line = format!("{} {line}\n", now());
    log.text += &line;
    if let Some(file) = &mut log.file {
        return file.write_all(line.as_bytes()).ok();
    }
    let is_worth_a_file = kind == Line::Error || (kind == Line::Call && !log.is_dry_run);
    let path = path(LAST_COMMAND).filter(|_| is_worth_a_file)?;
    // A file of its own, since another command may be writing the last one.
    let new = tempfile::NamedTempFile::new_in(super::make_parent(&path).ok()?).ok()?.persist(path).ok()?;
    log.file.insert(new).write_all(log.text.as_bytes()).ok()
}

pub fn call(action: &str, outcome: &str) {
    let outcome = outcome.trim_end();
    tracing::debug!(action, outcome, "call");
    append(Line::Call, &format!("{action} {outcome}"));
    if let Some(log) = current().as_mut().filter(|log| log.text.len() < LARGEST) {
        log.calls.push((action.to_owned(), outcome.to_owned()));
    }
}

pub fn warning(text: &str) {
    append(Line::Warning, &REDACTOR.apply(&format!("warning: {text}")));
}

pub fn error(error: &Error) {
    let hints = error.hints.iter().map(|hint| format!("hint: {hint}"));
    let lines = Vec::from_iter([error.message.clone()].into_iter().chain(error.details.clone()).chain(hints));
    append(Line::Error, &REDACTOR.apply(&format!("error: {}", lines.join("\n  "))));
    if let Some((log, path)) = current().as_ref().zip(path(LAST_FAILURE)) {
        let _ = LocalFiles.replace(&path, log.text.as_bytes());
    }
}

/// This command's.
pub fn calls() -> Vec<(String, String)> {
    current().as_ref().map(|log| log.calls.clone()).unwrap_or_default()
}
