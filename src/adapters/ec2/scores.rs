//! EC2's own estimate of where spot can be had.

use std::collections::{BTreeMap, BTreeSet};

use super::calls::pages;
use super::preflight::Ec2Launcher;
use crate::model::{Market, Result};

impl Ec2Launcher {
    /// From 1 to 10, by zone. EC2 allows few different questions a day, so the same template always asks the same.
    pub(super) async fn placement_scores(&self) -> Result<BTreeMap<String, u32>> {
        let (ec2, workers) = (&self.ec2, self.template.worker_numbers().len());
        let pools = self.template.pools().into_iter().zip(&self.preflight.offers);
        let offers =
            pools.filter(|(pool, _)| !pool.is_master() || workers == 0).flat_map(|(_, offers)| offers);
        let types =
            BTreeSet::from_iter(offers.filter(|it| it.market == Market::Spot).map(|it| &it.instance_type));
        if types.is_empty() || self.network.zones.len() < 2 {
            return Ok(BTreeMap::new());
        }
        let request = ec2.client.get_spot_placement_scores().region_names(&ec2.location.region);
        let request = request
            .set_instance_types(Some(types.into_iter().cloned().collect()))
            .target_capacity(workers.max(1) as i32)
            .single_availability_zone(true);
        let scores = ec2.check("ec2:GetSpotPlacementScores", pages!(request).await)?;
        let by_zone = scores.iter().filter_map(|it| {
            Some((self.network.zones.get(it.availability_zone_id()?)?.clone(), it.score()?.unsigned_abs()))
        });
        Ok(by_zone.collect())
    }
}
