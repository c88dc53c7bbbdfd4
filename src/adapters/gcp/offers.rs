//! A pool's offers, whose terms are an instance template's properties.

use serde_json::{Value, json};

use super::accounts::Role;
use super::catalog::Machine;
use super::images::BootImage;
use super::placement;
use super::prices::PriceList;
use super::reservations::Reservation;
use crate::model::{Market, Offer, Pool, Template};

/// Terms that are gcluster's own, and not sent.
pub const DELETES_ITSELF: &str = "deletesItself";
pub const IS_PLACED: &str = "isPlaced";
pub const ENDS: &str = "ends";

/// Google takes no bid, so only a master that heals keeps spot workers to it. For all else, the standard price is the bound.
pub fn kept_max_price(template: &Template, pool: &Pool, market: Market) -> Option<f64> {
    pool.spec
        .max_price
        .map(|it| it.0)
        .filter(|_| template.heal && !pool.is_master() && market == Market::Spot)
}

pub struct PoolRequest<'a> {
    pub template: &'a Template,
    pub pool: &'a Pool,
    pub reservation: Option<&'a Reservation>,
    pub image: &'a BootImage,
    pub disk_gib: u32,
    pub subnet: &'a str,
    pub prices: &'a PriceList,
}

impl PoolRequest<'_> {
    pub fn offers(&self, machine: &Machine, markets: &[Market], index: usize) -> Vec<Offer> {
        let (wanted, extras) = (&self.pool.spec, self.prices.extras());
        let address = if self.template.public_ip { extras.address } else { Some(0.0) };
        let prepaid = self.reservation.and_then(|it| it.ends).map(|_| 0.0);
        let price = |market| prepaid.or(self.prices.of(machine, market));
        let most = |market| kept_max_price(self.template, self.pool, market).or(price(Market::OnDemand));
        let offer = |market: Market, zone: &String| Offer {
            market,
            zone: zone.clone(),
            instance_type: machine.name.clone(),
            preference: if wanted.instance_type.is_empty() { 0 } else { index },
            vcpus: machine.vcpus,
            gpus: machine.gpu_set(),
            price: price(market),
            floor: price(market).unwrap_or_default(),
            quota: format!("{market} {}", machine.gpus.as_ref().map_or(machine.family(), |gpus| &gpus.0)),
            bound: [most(market), extras.disk(self.disk_gib), address].into_iter().sum(),
            image: format!("{} ({})", wanted.image, super::last(&self.image.path)),
            terms: self.properties(machine, market),
        };
        markets.iter().flat_map(|market| machine.zones.iter().map(|zone| offer(*market, zone))).collect()
    }

    /// An instance template's, less what only a launch knows. Types are bare names there.
    fn properties(&self, machine: &Machine, market: Market) -> Value {
        let disk_type = if machine.takes_persistent_disks() { "pd-balanced" } else { "hyperdisk-balanced" };
        let disk = json!({ "sourceImage": self.image.path, "diskSizeGb": self.disk_gib.to_string(), "diskType": disk_type });
        let access =
            self.template.public_ip.then(|| json!({ "name": "external-nat", "type": "ONE_TO_ONE_NAT" }));
        let attached = machine.gpus.iter().filter(|_| machine.gpus_are_attached);
        let attached =
            attached.map(|(name, count)| json!({ "acceleratorType": name, "acceleratorCount": count }));
        let scope = |name: &str| match name.contains('/') {
            true => name.to_owned(),
            false => format!("https://www.googleapis.com/auth/{name}"),
        };
        let mut scopes = Vec::from_iter(self.template.scopes.iter().map(|name| scope(name)));
        if scopes.is_empty() {
            scopes.push(scope("cloud-platform"));
        }
        let role = Role::of(self.pool.is_master());
        let made = role.is_made(self.template).then(|| role.placeholder());
        let account = self
            .template
            .service_account
            .as_deref()
            .or(made)
            .map(|email| json!({ "email": email, "scopes": scopes }));
        let scheduling = match market {
            Market::Spot => json!({
                "provisioningModel": "SPOT",
                "onHostMaintenance": "TERMINATE",
                "automaticRestart": false,
                // The longest that Google offers. Without it there is none.
                "preemptionNoticeDuration": { "seconds": "120" },
                // The master holds the user's files.
                "instanceTerminationAction": if self.pool.is_master() { "STOP" } else { "DELETE" },
            }),
            _ => json!({
                "provisioningModel": "STANDARD",
                "onHostMaintenance": if machine.gpus.is_some() { "TERMINATE" } else { "MIGRATE" },
                "automaticRestart": true,
            }),
        };
        let mut properties = json!({
            "machineType": machine.name,
            "guestAccelerators": Vec::from_iter(attached),
            "scheduling": scheduling,
            "disks": [{ "boot": true, "autoDelete": true, "initializeParams": disk }],
            "networkInterfaces": [{ "subnetwork": self.subnet, "accessConfigs": Vec::from_iter(access) }],
            "serviceAccounts": Vec::from_iter(account),
            DELETES_ITSELF: role == Role::Worker,
            IS_PLACED: placement::is_placed(self.template, self.pool),
            ENDS: self.reservation.and_then(|it| it.ends),
        });
        self.reservation.inspect(|it| it.apply(&mut properties, self.pool.is_master()));
        properties
    }
}
