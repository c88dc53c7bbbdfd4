//! What the clouds' surveys share.

use std::sync::{Mutex, PoisonError};

use super::Resource;

/// Stock images come with 8 or 10, which is too small for CUDA.
pub const DEFAULT_DISK_GIB: u32 = 100;
/// How many types gcluster tries when it chooses them itself.
const SHORTLIST: usize = 3;
/// A chosen type costs at most this many times the cheapest.
const WIDEST_SPREAD: f64 = 2.0;

/// Keeps the few types worth trying, given each one's price, vCPUs and name.
pub fn shortlist<T>(types: &mut Vec<T>, facts: impl Fn(&T) -> (Option<f64>, u32, String)) {
    let price = |machine: &T| facts(machine).0.unwrap_or(f64::INFINITY);
    let size = |machine: &T| (facts(machine).1, facts(machine).2);
    types.sort_by(|a, b| price(a).total_cmp(&price(b)).then_with(|| size(a).cmp(&size(b))));
    types.truncate(SHORTLIST);
    let ceiling = types.first().map_or(0.0, price) * WIDEST_SPREAD;
    types.retain(|machine| price(machine) <= ceiling);
}

/// What a listing may not show yet.
#[derive(Default)]
pub struct Made(Mutex<Vec<Resource>>);

impl Made {
    fn change<T>(&self, change: impl FnOnce(&mut Vec<Resource>) -> T) -> T {
        change(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub fn add(&self, resource: Resource) {
        self.change(|made| made.push(resource));
    }

    pub fn forget(&self, id: &str) {
        self.change(|made| made.retain(|resource| resource.id != id));
    }

    pub fn list(&self) -> Vec<Resource> {
        self.change(|made| made.clone())
    }
}
