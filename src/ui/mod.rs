//! The only code that prints. Results go to stdout; progress, questions and errors to stderr.

pub mod activity;
pub mod chart;
pub mod clusters;
pub mod health;
pub mod jobs;
pub mod limits;
pub mod plan;
pub mod plugins;
mod progress;

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::{ErrorKind, IsTerminal, Write};
use std::sync::{Arc, Mutex, OnceLock};

use async_trait::async_trait;
use comfy_table::{Table, presets};
use console::style;
use jiff::Timestamp;
use serde_json::Value;

use crate::model::{Error, ErrorContext, Result, text};
use crate::ports::{Event, EventSink, Progress, ProgressKind, Prompt, Stream};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verbosity {
    Quiet,
    Normal,
    Verbose,
}

/// Gets each warning and error, for `doctor --report`.
pub struct Recorder {
    pub warning: fn(&str),
    pub error: fn(&Error),
}

static SETTINGS: OnceLock<(Verbosity, Recorder)> = OnceLock::new();

pub fn set_up(verbosity: Verbosity, recorder: Recorder) {
    let _ = SETTINGS.set((verbosity, recorder));
}

fn verbosity() -> Verbosity {
    SETTINGS.get().map_or(Verbosity::Normal, |settings| settings.0)
}

pub struct Terminal;

impl EventSink for Terminal {
    fn emit(&self, event: Event) {
        match event {
            Event::Detail(text) => verbose(text),
            Event::Status(text) => status(text),
            Event::Notice(text) => notice(text),
            Event::Log(text) => notice(format!("{} {text}", limits::clock(Timestamp::now().as_second()))),
            Event::Warning { text, key } if key.is_none_or(is_new) => warn(text),
            Event::Warning { .. } => {}
            Event::Error(error) => report(error),
            Event::Plan { preview, is_question: true } => notice(plan::to_text(preview)),
            Event::Plan { preview, .. } => status(plan::to_text(preview)),
        }
    }

    fn progress(&self, kind: ProgressKind) -> Arc<dyn Progress> {
        Arc::new(progress::Bars::new(kind))
    }

    fn write(&self, stream: Stream, bytes: &[u8]) -> Result<bool> {
        match stream {
            _ if bytes.is_empty() => {}
            Stream::Out => return raw_stdout(bytes),
            Stream::Err => raw_stderr(bytes),
        }
        Ok(true)
    }
}

fn raw_stderr(bytes: &[u8]) {
    // With the terminal gone, a rollback must still finish.
    progress::above_bars(|| drop(std::io::stderr().write_all(bytes)));
}

/// Returns false if the reader has gone, which is no error.
pub fn raw_stdout(bytes: &[u8]) -> Result<bool> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("cannot write the output"),
    }
}

pub fn result(text: impl Display) -> Result<()> {
    raw_stdout(format!("{text}\n").as_bytes()).map(drop)
}

pub fn json(document: &Value) -> Result<()> {
    result(format_args!("{document:#}"))
}

pub fn status(text: impl AsRef<str>) {
    if verbosity() >= Verbosity::Normal {
        notice(text);
    }
}

fn verbose(text: impl AsRef<str>) {
    if verbosity() == Verbosity::Verbose {
        notice(text);
    }
}

/// Shown even under `--quiet`.
pub fn notice(text: impl AsRef<str>) {
    raw_stderr(format!("{}\n", text::printable(text.as_ref())).as_bytes());
}

pub fn warn(text: impl AsRef<str>) {
    SETTINGS.get().iter().for_each(|(_, recorder)| (recorder.warning)(text.as_ref()));
    let label = style("warning:").for_stderr().yellow().bold();
    raw_stderr(format!("{label} {}\n", text::printable(text.as_ref())).as_bytes());
}

fn is_new(key: &str) -> bool {
    const MOST: usize = 64;
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    SAID.lock().is_ok_and(|mut said| said.len() < MOST && said.insert(key.to_owned()))
}

pub fn report(error: &Error) {
    SETTINGS.get().iter().for_each(|(_, recorder)| (recorder.error)(error));
    let mut text =
        format!("{} {}\n", style("error:").for_stderr().red().bold(), text::printable(&error.message));
    for line in error.details.iter().flat_map(|detail| detail.lines()) {
        text += &format!("  {}\n", text::printable(line));
    }
    for hint in &error.hints {
        text += &format!("  {} {}\n", style("hint:").for_stderr().cyan(), text::printable(hint));
    }
    raw_stderr(text.as_bytes());
}

#[async_trait]
impl Prompt for Terminal {
    /// Without a terminal nothing prompts.
    async fn confirm(&self, reasons: &[String], question: &str) -> Result<()> {
        if !std::io::stdin().is_terminal() || !std::io::stderr().is_terminal() {
            return Err(Error::usage("this needs your consent, and there is no terminal to ask on")
                .details(reasons.iter().cloned())
                .hint("pass --yes to go ahead"));
        }
        reasons.iter().for_each(notice);
        raw_stderr(format!("{question} [y/N] ").as_bytes());
        let mut answer = String::new();
        std::io::stdin().read_line(&mut answer).context("cannot read your answer")?;
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => Err(Error::failed("cancelled; nothing was changed")),
        }
    }
}

/// A secret is not shown as it is typed.
pub fn ask(prompt: &str, is_secret: bool) -> Result<String> {
    let answer = progress::above_bars(|| {
        write!(std::io::stderr(), "{} ", text::printable(prompt))?;
        match is_secret {
            true => rpassword::read_password(),
            false => std::io::stdin().lines().next().unwrap_or(Ok(String::new())),
        }
    });
    answer.context("cannot read your answer")
}

/// A table's row, from cells of any types that can be displayed.
macro_rules! row {
    ($($cell:expr),* $(,)?) => { vec![$($cell.to_string()),*] };
}
pub(crate) use row;

pub fn or_dash(cell: Option<impl Display>) -> String {
    cell.map_or("-".to_owned(), |cell| cell.to_string())
}

/// Plain columns, which `grep` and `awk` can read too.
pub fn table(header: &[impl Display], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    for row in rows {
        table.add_row(row.iter().map(|cell| text::printable(cell).replace('\n', " ")));
    }
    table.column_iter_mut().for_each(|column| {
        column.set_padding((0, 2));
    });
    table.trim_fmt()
}

/// Objects, as JSON or as a table of these fields.
pub fn rows(as_json: bool, rows: &[Value], fields: &[&str], if_none: &str) -> Result<()> {
    let cell = |value: &Value| match value {
        Value::Null => "-".to_owned(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    let header: Vec<String> = fields.iter().map(|field| field.to_uppercase()).collect();
    let cells = rows.iter().map(|row| fields.iter().map(|field| cell(&row[field])).collect());
    match rows {
        _ if as_json => json(&rows.into()),
        [] => result(if_none),
        _ => result(table(&header, cells)),
    }
}

/// An unknown price is never shown as zero.
pub fn hourly(prices: impl IntoIterator<Item = Option<f64>>) -> String {
    let prices: Vec<Option<f64>> = prices.into_iter().collect();
    let known = prices.iter().flatten().sum::<f64>();
    let hourly = format!("{} an hour", text::dollars(known));
    match prices.iter().filter(|price| price.is_none()).count() {
        0 if known == 0.0 => "free".to_owned(),
        0 => hourly,
        unknown if unknown == prices.len() => "at an unknown price".to_owned(),
        unknown => format!("{hourly} plus {} at an unknown price", text::count(unknown, "node")),
    }
}

pub fn exact(amount: Option<f64>) -> String {
    amount.map_or("unknown".to_owned(), |amount| format!("${amount:.4}"))
}

/// A sum, and how many of its parts are unknown.
pub fn total(amounts: impl IntoIterator<Item = Option<f64>>) -> String {
    let amounts: Vec<Option<f64>> = amounts.into_iter().collect();
    let known = text::dollars(amounts.iter().flatten().sum::<f64>() + 0.0);
    match amounts.iter().filter(|amount| amount.is_none()).count() {
        0 => known,
        unknown if unknown == amounts.len() => "unknown".to_owned(),
        unknown => format!("{known} plus {} at an unknown price", text::count(unknown, "item")),
    }
}
