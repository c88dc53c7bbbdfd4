//! A live line for each node in a terminal; plain lines in a pipe.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use indicatif::{HumanBytes, MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

use super::{Volume, printable, status, verbose, volume};

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

pub(super) fn above_bars(print: impl FnOnce()) {
    BARS.suspend(print);
}

fn is_live() -> bool {
    volume() == Volume::Normal && !BARS.is_hidden()
}

fn spinner(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner());
    let bar = BARS.add(ProgressBar::new_spinner().with_style(style));
    bar.enable_steady_tick(Duration::from_millis(120));
    bar
}

pub struct Progress {
    lines: Vec<ProgressBar>,
}

impl Progress {
    pub fn new(nodes: u32) -> Self {
        // Where there are more nodes than rows, nodes take turns on them.
        let rows = usize::from(console::Term::stderr().size().0).saturating_sub(4).max(1);
        let count = if is_live() { rows.min(nodes as usize) } else { 0 };
        let lines = (0..count)
            .map(|_| spinner("{spinner:.cyan} {prefix} {elapsed:>3.dim} {wide_msg:.dim}"))
            .collect();
        Self { lines }
    }

    pub fn bar(&self, number: u32) -> Bar {
        let line = (number as usize).checked_rem(self.lines.len()).map(|row| self.lines[row].clone());
        Bar { name: crate::names::node(number), line }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.lines.iter().for_each(ProgressBar::finish_and_clear);
    }
}

pub struct Bar {
    name: String,
    line: Option<ProgressBar>,
}

impl Bar {
    pub fn step(&self, title: &str) {
        match &self.line {
            Some(line) => self.show(line, title),
            None => status(format!("{}: {title}", self.name)),
        }
    }

    pub fn idle(&self) {
        self.line.iter().for_each(|line| self.show(line, "waiting for the others"));
    }

    pub fn output(&self, text: &str) {
        match &self.line {
            Some(line) => line.set_message(printable(text.rsplit('\r').next().unwrap_or_default())),
            None => verbose(format!("{}| {text}", self.name)),
        }
    }

    fn show(&self, line: &ProgressBar, title: &str) {
        line.set_prefix(format!("{:<8} {title:<24}", self.name));
        line.set_message("");
        line.reset_elapsed();
    }
}

/// One line that says what a wait is for.
pub struct Waiting {
    line: Option<ProgressBar>,
    last_said: RefCell<Instant>,
}

impl Waiting {
    pub fn new() -> Self {
        let line = is_live().then(|| spinner("{spinner:.cyan} {elapsed:>3.dim} {wide_msg}"));
        Self { line, last_said: RefCell::new(Instant::now()) }
    }

    pub fn set(&self, text: &str) {
        match &self.line {
            Some(line) => line.set_message(printable(text)),
            None if self.last_said.borrow().elapsed() > Duration::from_secs(15) => {
                self.last_said.replace(Instant::now());
                status(text);
            }
            None => {}
        }
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.line.iter().for_each(ProgressBar::finish_and_clear);
    }
}

/// How many of a copy's bytes have gone.
#[derive(Clone)]
pub struct Meter {
    bar: ProgressBar,
    next_word: Arc<AtomicU64>,
}

impl Meter {
    const SECONDS_APART: u64 = 10;

    pub fn new(total: u64) -> Self {
        let style = ProgressStyle::with_template(
            "{wide_bar:.cyan} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left",
        );
        let bar = if is_live() { BARS.add(ProgressBar::no_length()) } else { ProgressBar::hidden() };
        let bar = bar
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
            .with_finish(ProgressFinish::AndClear);
        bar.set_length(total);
        Self { bar, next_word: Arc::new(Self::SECONDS_APART.into()) }
    }

    pub fn add(&self, bytes: u64) {
        self.bar.inc(bytes);
        let seconds = self.bar.elapsed().as_secs();
        if self.bar.is_hidden() && seconds >= self.next_word.load(Ordering::Relaxed) {
            self.next_word.store(seconds + Self::SECONDS_APART, Ordering::Relaxed);
            status(format!(
                "{} of {}",
                HumanBytes(self.bar.position()),
                HumanBytes(self.bar.length().unwrap_or_default())
            ));
        }
    }
}
