//! Which workers a cluster should have, once it has been resized.

use std::collections::BTreeSet;

use super::{Machines, Pool, Template};

impl Template {
    /// The workers' numbers.
    pub fn roster(&self) -> BTreeSet<u32> {
        self.worker_pools().into_iter().flat_map(|pool| pool.numbers).collect()
    }

    /// The master included.
    pub fn wanted_size(&self) -> u32 {
        self.roster().len() as u32 + 1
    }

    /// The numbers that new nodes would take, lowest first.
    pub fn free_numbers(&self) -> impl Iterator<Item = u32> + use<> {
        let taken = self.roster();
        (1..).filter(move |number| !taken.contains(number))
    }

    /// Without `machines`, a node is rented as its number was at the start.
    pub fn with_nodes(&self, numbers: &[u32], machines: Option<&Machines>) -> Self {
        let (mut pools, first) = (self.worker_pools(), Self { resized: None, ..self.clone() }.worker_pools());
        for &number in numbers {
            let usual = first.iter().find(|pool| pool.numbers.contains(&number)).map(|pool| &pool.machines);
            let machines = machines.or(usual).unwrap_or(&self.workers);
            match pools.iter_mut().find(|pool| pool.machines == *machines) {
                Some(pool) => {
                    pool.numbers.insert(number);
                }
                None => pools.push(Pool { numbers: BTreeSet::from([number]), machines: machines.clone() }),
            }
        }
        self.with_pools(pools)
    }

    pub fn without_nodes(&self, numbers: &[u32]) -> Self {
        let mut pools = self.worker_pools();
        pools.iter_mut().for_each(|pool| pool.numbers.retain(|number| !numbers.contains(number)));
        self.with_pools(pools)
    }

    fn worker_pools(&self) -> Vec<Pool> {
        self.pools().into_iter().filter(|pool| !pool.is_master()).collect()
    }

    fn with_pools(&self, mut pools: Vec<Pool>) -> Self {
        pools.retain(|pool| !pool.numbers.is_empty());
        // The master's type and work are chosen by the kind of workers, even while there is none.
        if pools.is_empty() {
            pools.push(Pool { numbers: BTreeSet::new(), machines: self.workers.clone() });
        }
        Self { resized: Some(pools), ..self.clone() }
    }
}
