//! A live line for each node in a terminal; plain lines in a pipe.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use indicatif::{HumanBytes, MultiProgress, ProgressBar, ProgressStyle};

use super::{Verbosity, status, verbose, verbosity};
use crate::model::{names, text};
use crate::ports::{Progress, ProgressKind, Update};

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

pub(super) fn above_bars<T>(print: impl FnOnce() -> T) -> T {
    BARS.suspend(print)
}

fn is_live() -> bool {
    verbosity() == Verbosity::Normal && !BARS.is_hidden()
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner())
}

fn spinner(template: &str) -> ProgressBar {
    let bar = BARS.add(ProgressBar::new_spinner().with_style(style(template)));
    bar.enable_steady_tick(Duration::from_millis(120));
    bar
}

pub struct Bars {
    /// None is drawn in a pipe.
    bars: Vec<ProgressBar>,
    /// Keeps the time and a copy's bytes.
    meter: ProgressBar,
    /// In a pipe: the second at which to say something next.
    next_status: AtomicU64,
}

impl Bars {
    const SECONDS_APART: u64 = 10;

    pub fn new(kind: ProgressKind) -> Self {
        let mut meter = ProgressBar::hidden();
        let bars = match kind {
            ProgressKind::Bytes(total) => {
                const BAR: &str = "{wide_bar:.cyan} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left";
                if is_live() {
                    meter = BARS.add(ProgressBar::no_length()).with_style(style(BAR));
                }
                meter.set_length(total);
                Vec::new()
            }
            _ if !is_live() => Vec::new(),
            ProgressKind::Wait => vec![spinner("{spinner:.cyan} {elapsed:>3.dim} {wide_msg}")],
            ProgressKind::Nodes(nodes) => {
                // Where there are more nodes than rows, nodes take turns on them.
                let rows = u32::from(console::Term::stderr().size().0).saturating_sub(4).max(1);
                let row = |_| spinner("{spinner:.cyan} {prefix} {elapsed:>3.dim} {wide_msg:.dim}");
                (0..rows.min(nodes)).map(row).collect()
            }
        };
        Self { bars, meter, next_status: Self::SECONDS_APART.into() }
    }

    fn print_periodically(&self, text: impl FnOnce() -> String) {
        let seconds = self.meter.elapsed().as_secs();
        if !is_live() && seconds >= self.next_status.load(Ordering::Relaxed) {
            self.next_status.store(seconds + Self::SECONDS_APART, Ordering::Relaxed);
            status(text());
        }
    }
}

impl Progress for Bars {
    fn update(&self, update: Update) {
        let bar = |number: u32| (number as usize).checked_rem(self.bars.len()).map(|row| &self.bars[row]);
        let show = |bar: &ProgressBar, number, title: &str| {
            bar.set_prefix(format!("{:<8} {title:<24}", names::node(number)));
            bar.set_message("");
            bar.reset_elapsed();
        };
        match update {
            Update::WaitingFor(what) => match bar(0) {
                Some(bar) => bar.set_message(text::printable(what)),
                None => self.print_periodically(|| what.to_owned()),
            },
            Update::Step(number, title) => match bar(number) {
                Some(bar) => show(bar, number, title),
                None => status(format!("{}: {title}", names::node(number))),
            },
            Update::Output(number, line) => match bar(number) {
                Some(bar) => bar.set_message(text::printable(line.rsplit('\r').next().unwrap_or_default())),
                None => verbose(format!("{}| {line}", names::node(number))),
            },
            Update::Idle(number) => {
                bar(number).iter().for_each(|bar| show(bar, number, "waiting for the others"))
            }
            Update::Copied(bytes) => {
                self.meter.inc(bytes);
                let (done, all) = (self.meter.position(), self.meter.length().unwrap_or_default());
                self.print_periodically(|| format!("{} of {}", HumanBytes(done), HumanBytes(all)));
            }
        }
    }
}

impl Drop for Bars {
    fn drop(&mut self) {
        self.bars.iter().chain([&self.meter]).for_each(ProgressBar::finish_and_clear);
    }
}
