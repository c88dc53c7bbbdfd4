//! What a `start` is about to launch, and the price.

use serde_json::{Value, json};

use super::{count, dollars, hourly, table};
use crate::config::VolumeSpec;
use crate::names;
use crate::plan::{Gap, Ladder};
use crate::provider::{Offer, Place, Volume};

pub struct Plan<'a> {
    pub cluster: &'a str,
    pub template: &'a str,
    pub place: &'a Place,
    pub launches: &'a [(Gap, Offer)],
    pub ladder: &'a Ladder,
    /// Dollars an hour on the dearest rungs.
    pub dearest: f64,
    pub plugins: Vec<&'a str>,
    pub notes: Vec<String>,
}

impl Plan<'_> {
    fn prices(&self) -> impl Iterator<Item = Option<f64>> {
        self.launches.iter().flat_map(|(gap, offer)| std::iter::repeat_n(offer.price, gap.count as usize))
    }

    fn workers(&self) -> u32 {
        self.launches.iter().filter(|(gap, _)| gap.first != names::MASTER).map(|(gap, _)| gap.count).sum()
    }

    fn gpus(&self) -> u32 {
        self.launches.iter().map(|(gap, offer)| gap.count * offer.gpus.count).sum()
    }

    fn headline(&self) -> String {
        let mut parts = Vec::new();
        if self.launches.iter().any(|(gap, _)| gap.first == names::MASTER) {
            parts.push("1 master".to_owned());
        }
        let stand_in = self.launches.iter().any(|(_, offer)| offer.gpus.stand_in);
        parts.push(count(self.workers(), "worker"));
        parts.push(count(self.gpus(), if stand_in { "stand-in GPU" } else { "GPU" }));
        parts.push(hourly(self.prices()));
        parts.join(", ")
    }

    pub fn to_text(&self) -> String {
        let Self { cluster, template, place, .. } = self;
        if self.launches.is_empty() {
            return format!(
                "{cluster} in {place} has all of its nodes; it is only set up and checked again."
            );
        }
        let rows = self.launches.iter().map(|(gap, offer)| {
            vec![
                names::nodes(gap.first, gap.count),
                offer.instance_type.clone(),
                offer.market.to_string(),
                offer.zone.clone(),
                offer.gpus.to_string(),
                super::exact(offer.price),
                offer.image.clone(),
            ]
        });
        let mut lines = vec![
            format!("{cluster} (template {template}) in {place}: {}", self.headline()),
            table(&["NODES", "TYPE", "MARKET", "ZONE", "GPUS EACH", "HOURLY EACH", "IMAGE"], rows),
        ];
        let planned: f64 = self.launches.iter().map(|(gap, offer)| offer.floor * f64::from(gap.count)).sum();
        if self.dearest > planned + 0.005 {
            lines.push(format!(
                "Without capacity there, other zones or types may add up to {} an hour.",
                dollars(self.dearest - planned)
            ));
        }
        if self
            .launches
            .iter()
            .flat_map(|(gap, _)| self.ladder.rungs(gap.pool))
            .any(|offer| offer.price.is_none())
        {
            lines.push(format!("Some prices are unknown. They need {}.", crate::money::PRICE_ACCESS));
        }
        if !place.is_local() {
            lines.push("Disks, public addresses and traffic are extra.".to_owned());
        }
        lines.extend(self.notes.iter().cloned());
        if !self.plugins.is_empty() {
            lines.push(format!("Plugins: {}.", self.plugins.join(", ")));
        }
        lines.join("\n")
    }

    pub fn to_json(&self, preview: impl Fn(&Offer) -> Option<(&'static str, Value)>) -> Value {
        let rung = |offer: &Offer| {
            json!({
                "instance_type": offer.instance_type,
                "market": offer.market,
                "zone": offer.zone,
                "gpus": offer.gpus.count,
                "price": offer.price,
                "image": offer.image,
            })
        };
        let launch = |(gap, offer): &(Gap, Offer)| {
            let mut value = rung(offer);
            value["nodes"] = gap.numbers().map(names::node).collect();
            value["ladder"] = self.ladder.rungs(gap.pool).iter().map(rung).collect();
            preview(offer).into_iter().for_each(|(name, request)| value[name] = request);
            value
        };
        json!({
            "name": self.cluster,
            "template": self.template,
            "provider": self.place.provider,
            "region": self.place.region,
            "workers": self.workers(),
            "gpus": self.gpus(),
            "hourly_price": self.prices().sum::<Option<f64>>(),
            "plugins": self.plugins,
            "launches": self.launches.iter().map(launch).collect::<Vec<_>>(),
        })
    }
}

pub fn volume_note(VolumeSpec { name, table }: &VolumeSpec, found: Option<&Volume>) -> String {
    match (found, table.size) {
        (Some(volume), _) => {
            format!("{} is the volume {name}, {} in {}.", table.mount, volume.id, volume.zone)
        }
        (None, size) => {
            let size = size.map(|size| format!(" of {size}")).unwrap_or_default();
            format!("{} is a new volume{size}, {name}, which outlives the cluster.", table.mount)
        }
    }
}
