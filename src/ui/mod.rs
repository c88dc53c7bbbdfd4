//! The only code that prints. Results go to stdout; progress, questions and errors to stderr.

pub mod activity;
pub mod chart;
pub mod clusters;
pub mod health;
pub mod limits;
pub mod plan;
pub mod plugins;
mod progress;
mod stopwatch;

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::{ErrorKind, IsTerminal, Write};
use std::sync::{Mutex, OnceLock};

use comfy_table::{ContentArrangement, Table, presets};
use console::style;

pub use self::progress::{Bar, Meter, Progress, Waiting};
pub use self::stopwatch::Stopwatch;
use crate::error::{Context, Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Volume {
    Quiet,
    Normal,
    Verbose,
}

static VOLUME: OnceLock<Volume> = OnceLock::new();

pub fn set_volume(volume: Volume) {
    let _ = VOLUME.set(volume);
}

fn volume() -> Volume {
    VOLUME.get().copied().unwrap_or(Volume::Normal)
}

/// Text from a node, a tag or a config must not be able to drive the terminal.
pub fn printable(text: &str) -> String {
    let plain = console::strip_ansi_codes(text);
    plain.chars().map(|c| if c.is_control() && c != '\n' { ' ' } else { c }).collect()
}

pub fn raw_stderr(bytes: &[u8]) {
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

pub fn json(document: &serde_json::Value) -> Result<()> {
    result(format_args!("{document:#}"))
}

pub fn status(text: impl AsRef<str>) {
    if volume() >= Volume::Normal {
        notice(text);
    }
}

pub fn verbose(text: impl AsRef<str>) {
    if volume() == Volume::Verbose {
        notice(text);
    }
}

/// Shown even under `--quiet`.
pub fn notice(text: impl AsRef<str>) {
    raw_stderr(format!("{}\n", printable(text.as_ref())).as_bytes());
}

pub fn warn(text: impl AsRef<str>) {
    crate::state::trace::warning(text.as_ref());
    raw_stderr(
        format!("{} {}\n", style("warning:").for_stderr().yellow().bold(), printable(text.as_ref()))
            .as_bytes(),
    );
}

/// For what many nodes may say alike.
pub fn warn_once(gist: &str, text: String) {
    const MOST: usize = 64;
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if SAID.lock().is_ok_and(|mut said| said.len() < MOST && said.insert(gist.to_owned())) {
        warn(text);
    }
}

pub fn report(error: &Error) {
    crate::state::trace::error(error);
    let mut text = format!("{} {}\n", style("error:").for_stderr().red().bold(), printable(&error.message));
    for line in error.details.iter().flat_map(|detail| detail.lines()) {
        text += &format!("  {}\n", printable(line));
    }
    for hint in &error.hints {
        text += &format!("  {} {}\n", style("hint:").for_stderr().cyan(), printable(hint));
    }
    raw_stderr(text.as_bytes());
}

/// Fails unless the user agrees. Without a terminal nothing prompts.
pub fn confirm(reasons: &[String], question: &str) -> Result<()> {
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

pub fn ask_secret(prompt: &str) -> Result<String> {
    raw_stderr(format!("{}: ", printable(prompt)).as_bytes());
    console::Term::stderr().read_secure_line().context("cannot read your answer")
}

/// Plain columns, which `grep` and `awk` can read too.
pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .set_content_arrangement(ContentArrangement::Disabled)
        .set_header(header);
    for row in rows {
        table.add_row(row.iter().map(|cell| printable(cell).replace('\n', " ")));
    }
    table.column_iter_mut().for_each(|column| {
        column.set_padding((0, 2));
    });
    table.trim_fmt()
}

/// Objects, as JSON or as a table of these fields.
pub fn rows(as_json: bool, rows: &[serde_json::Value], fields: &[&str], if_none: &str) -> Result<()> {
    use serde_json::Value;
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
        _ => result(table(&Vec::from_iter(header.iter().map(String::as_str)), cells)),
    }
}

pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number: u64 = number.try_into().unwrap_or_default();
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// An unknown price is never shown as zero.
pub fn hourly(prices: impl IntoIterator<Item = Option<f64>>) -> String {
    let prices: Vec<Option<f64>> = prices.into_iter().collect();
    let (known, unknown) =
        (prices.iter().flatten().sum::<f64>(), prices.iter().filter(|price| price.is_none()).count());
    match unknown {
        0 if known == 0.0 => "free".to_owned(),
        0 => format!("{} an hour", dollars(known)),
        _ if unknown == prices.len() => "at an unknown price".to_owned(),
        _ => format!("{} an hour plus {} at an unknown price", dollars(known), count(unknown, "node")),
    }
}

pub fn dollars(amount: f64) -> String {
    if amount < 0.1 { format!("${amount:.3}") } else { format!("${amount:.2}") }
}

pub fn exact(amount: Option<f64>) -> String {
    amount.map_or("unknown".to_owned(), |amount| format!("${amount:.4}"))
}

/// A sum that admits what it lacks.
pub fn total(amounts: impl IntoIterator<Item = Option<f64>>) -> String {
    let amounts: Vec<Option<f64>> = amounts.into_iter().collect();
    let known = dollars(amounts.iter().flatten().sum::<f64>() + 0.0);
    match amounts.iter().filter(|amount| amount.is_none()).count() {
        0 => known,
        unknown if unknown == amounts.len() => "unknown".to_owned(),
        unknown => format!("{known} plus {} at an unknown price", count(unknown, "item")),
    }
}
