//! Where the time went.

use std::time::Duration;

use tokio::time::Instant;

pub struct Stopwatch {
    last: Instant,
    laps: Vec<(String, Duration)>,
    /// The part that a baked image would save.
    pub installing: Duration,
}

impl Stopwatch {
    pub fn start() -> Self {
        Self { last: Instant::now(), laps: Vec::new(), installing: Duration::ZERO }
    }

    pub fn lap(&mut self, name: &str) {
        self.lap_at(name, Instant::now());
    }

    /// Laps of one name add up.
    pub fn lap_at(&mut self, name: &str, end: Instant) {
        let time = end.saturating_duration_since(self.last);
        self.last += time;
        match self.laps.iter_mut().find(|(known, _)| known == name) {
            Some((_, total)) => *total += time,
            None => self.laps.push((name.to_owned(), time)),
        }
    }

    pub fn lap_of_install(&mut self, plugin: &str, end: Instant) {
        self.installing += end.saturating_duration_since(self.last);
        self.lap_at(plugin, end);
    }

    /// Drops the time since the last lap, such as that spent waiting for an answer.
    pub fn skip(&mut self) {
        self.last = Instant::now();
    }

    pub fn seconds(&self) -> impl Iterator<Item = (&str, f64)> {
        self.laps.iter().map(|(name, time)| (name.as_str(), time.as_millis() as f64 / 1000.0))
    }

    pub fn summary(&self) -> String {
        let total: f64 = self.seconds().map(|(_, seconds)| seconds).sum();
        let parts: Vec<String> =
            self.seconds().map(|(name, seconds)| format!("{name} {seconds:.1}")).collect();
        format!("{total:.1} s ({})", parts.join(", "))
    }
}
