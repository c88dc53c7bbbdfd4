//! Statistics over spot prices.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::model::GpuSet;

/// By instance type and zone, in any order.
pub type Histories = BTreeMap<(String, String), Vec<PriceChange>>;

#[derive(Clone, Copy, Debug, PartialEq, serde::Deserialize, serde::Serialize)]
pub struct PriceChange {
    /// Unix time.
    pub second: i64,
    pub price: f64,
}

/// One type's prices in one zone.
pub struct Quote {
    pub instance_type: String,
    pub gpus: GpuSet,
    /// It has only a slice of a GPU.
    pub is_fractional: bool,
    pub zone: String,
    pub changes: Vec<PriceChange>,
    pub on_demand: Option<f64>,
    /// The share of spot instances that ended by preemption, if the provider says.
    pub preemption_rate: Option<f64>,
}

pub fn latest(changes: &[PriceChange]) -> Option<f64> {
    changes.iter().max_by_key(|change| change.second).map(|change| change.price)
}

/// A price over a window of time. Each change holds until the next, and the last until the end.
#[derive(Clone, Debug)]
pub struct Series {
    pub window: Range<i64>,
    /// In order, within the window, and never empty.
    pub changes: Vec<PriceChange>,
}

impl Series {
    pub fn new(mut changes: Vec<PriceChange>, window: Range<i64>) -> Option<Self> {
        changes.retain(|change| change.second <= window.end);
        changes.sort_by_key(|change| change.second);
        changes.dedup();
        let in_force_at_start =
            changes.partition_point(|change| change.second <= window.start).saturating_sub(1);
        changes.drain(..in_force_at_start);
        let first = changes.first_mut()?;
        first.second = first.second.max(window.start);
        Some(Self { window, changes })
    }

    fn prices(&self) -> impl Iterator<Item = f64> {
        self.changes.iter().map(|change| change.price)
    }

    pub fn current(&self) -> f64 {
        self.prices().last().unwrap_or_default()
    }

    pub fn min(&self) -> f64 {
        self.prices().fold(f64::INFINITY, f64::min)
    }

    pub fn max(&self) -> f64 {
        self.prices().fold(0.0, f64::max)
    }

    /// Weighted by time. Changes cluster in spikes, so their plain mean would be too high.
    pub fn average(&self) -> f64 {
        self.average_over(self.window.clone()).unwrap_or_else(|| self.current())
    }

    /// The average in each of `count` equal slices; None before the first price.
    pub fn slices(&self, count: i64) -> Vec<Option<f64>> {
        let edge = |index| self.window.start + (self.window.end - self.window.start) * index / count;
        (0..count).map(|index| self.average_over(edge(index)..edge(index + 1))).collect()
    }

    fn average_over(&self, span: Range<i64>) -> Option<f64> {
        let (mut total, mut seconds) = (0.0, 0);
        for (held, price) in self.spans() {
            let overlap = (held.end.min(span.end) - held.start.max(span.start)).max(0);
            total += price * overlap as f64;
            seconds += overlap;
        }
        (seconds > 0).then(|| total / seconds as f64)
    }

    pub fn spans(&self) -> impl Iterator<Item = (Range<i64>, f64)> {
        let ends = self.changes.iter().skip(1).map(|change| change.second).chain([self.window.end]);
        self.changes.iter().zip(ends).map(|(change, end)| (change.second..end, change.price))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn series(changes: &[(i64, f64)]) -> Option<Series> {
        Series::new(changes.iter().map(|&(second, price)| PriceChange { second, price }).collect(), 100..200)
    }

    #[test]
    fn a_price_from_before_the_window_counts_from_its_start() {
        let series = series(&[(190, 11.0), (10, 99.0), (50, 1.0), (300, 77.0)]).unwrap();
        assert_eq!((series.min(), series.max(), series.current(), series.average()), (1.0, 11.0, 11.0, 2.0));
    }

    #[test]
    fn time_before_the_first_price_does_not_count() {
        let series = series(&[(150, 2.0), (175, 4.0)]).unwrap();
        assert_eq!(series.average(), 3.0);
        assert_eq!(series.slices(4), [None, None, Some(2.0), Some(4.0)]);
    }

    #[test]
    fn a_price_at_the_very_end_is_its_own_average() {
        assert_eq!(series(&[(200, 5.0)]).unwrap().average(), 5.0);
        assert!(series(&[(201, 5.0)]).is_none());
    }
}
