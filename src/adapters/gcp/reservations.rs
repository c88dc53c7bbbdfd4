//! The project's reservations. gcluster launches into them, and never makes or deletes one.

use google_cloud_compute_v1::model;
use serde_json::{Value, json};

use super::calls::{pages, request};
use super::catalog::model_of;
use super::{Gcp, last, time};
use crate::adapters::reserved::{self, LEAST_USEFUL};
use crate::model::{Error, Kind, Pool, ReservationId, Result, Template};
use crate::ports::Provider;

pub struct Reservation {
    name: String,
    pub zone: String,
    /// When Google deletes it, and with it the nodes that are bound to it.
    pub ends: Option<i64>,
    found: model::Reservation,
}

fn is_dense(reservation: &model::Reservation) -> bool {
    reservation.deployment_type.as_ref().and_then(|it| it.name()) == Some("DENSE")
}

impl Reservation {
    pub fn note(&self) -> String {
        let Some(ends) = self.ends else { return reserved::bills_unused(&self.name) };
        format!(
            "The reservation {} bills until its end whatever runs, so its nodes count as free. Google deletes them at {}; two minutes before, their jobs get the spot notice.",
            self.name,
            reserved::time(ends)
        )
    }

    /// Makes an instance's properties match it, as they must.
    pub fn apply(&self, properties: &mut Value, is_master: bool) {
        let Self { name, found, .. } = self;
        // Any other is used by whatever matches it, and cannot be asked for by name.
        if found.specific_reservation_required == Some(true) {
            let key = "compute.googleapis.com/reservation-name";
            properties["reservationAffinity"] =
                json!({ "consumeReservationType": "SPECIFIC_RESERVATION", "key": key, "values": [name] });
        }
        let shape = found.specific_reservation.as_ref().and_then(|it| it.instance_properties.as_ref());
        if let Some(platform) = shape.and_then(|it| it.min_cpu_platform.as_ref()) {
            properties["minCpuPlatform"] = json!(platform);
        }
        if is_dense(found) {
            properties["scheduling"] = json!({
                "provisioningModel": "RESERVATION_BOUND",
                "onHostMaintenance": "TERMINATE",
                "automaticRestart": true,
                "instanceTerminationAction": if is_master { "STOP" } else { "DELETE" },
            });
        } else if !found.resource_policies.is_empty() {
            properties["resourcePolicies"] = found.resource_policies.values().map(|it| last(it)).collect();
        }
    }
}

impl Gcp {
    async fn find_reservation(&self, name: &str, template: &Template) -> Result<model::Reservation> {
        let request = request!(self, reservations.aggregated_list).set_filter(format!("name = \"{name}\""));
        let mut found = Vec::new();
        for page in pages!("compute.reservations.list", request) {
            self.check_reached(&page.unreachables)?;
            let in_region = page.items.into_iter().filter(|(scope, _)| self.is_in_region(scope));
            found.extend(in_region.flat_map(|(_, list)| list.reservations));
        }
        let zones = Vec::from_iter(found.iter().filter_map(|it| it.zone.as_deref().map(last))).join(" and ");
        found.retain(|it| {
            template.zone.as_ref().is_none_or(|zone| it.zone.as_deref().map(last) == Some(&zone.0))
        });
        match found.pop() {
            Some(only) if found.is_empty() => Ok(only),
            None if zones.is_empty() => {
                Err(Error::usage(format!("{} has no reservation {name}", self.location))
                    .hint("check its region; `gcloud compute reservations list` shows the project's"))
            }
            _ => {
                Err(Error::usage(format!("the reservation {name} is in {zones}"))
                    .hint("set `zone` to its zone"))
            }
        }
    }

    /// Gives the pool the type and GPUs of its reservation, if it has one.
    pub(super) async fn reservation(
        &self,
        template: &Template,
        pool: &mut Pool,
    ) -> Result<Option<Reservation>> {
        let Some(ReservationId(name)) = pool.spec.reservation.clone() else { return Ok(None) };
        let found = self.find_reservation(&name, template).await?;
        let specific = found.specific_reservation.clone().unwrap_or_default();
        let shape = specific.instance_properties.unwrap_or_default();
        let Some(kind) = shape.machine_type.as_deref() else {
            return Err(Error::usage(format!("the reservation {name} is for no machine type"))
                .hint("name one that is for instances, not for TPUs"));
        };
        let ends = time(&found.delete_at_time).filter(|_| is_dense(&found));
        if ends.is_some() && pool.is_master() {
            let message = format!(
                "Google ends the nodes of the reservation {name} with it, and a master holds your files"
            );
            return Err(Error::usage(message)
                .hint("make the size 2 or more: the master is then a small node outside it"));
        }
        match found.status.as_ref().and_then(|it| it.name()).unwrap_or_default() {
            "CREATING" => {
                let error =
                    Error::new(Kind::NoCapacity, format!("the reservation {name} is still being made"));
                return Err(error.hint("`start --wait 2h` keeps trying"));
            }
            "READY" | "UPDATING" if ends.is_some_and(|ends| ends < self.now() + LEAST_USEFUL) => {
                return Err(reserved::unusable(&name, "about to end"));
            }
            "READY" | "UPDATING" => {}
            state => return Err(reserved::unusable(&name, &state.to_lowercase())),
        }
        reserved::fit(pool, &name, kind, specific.count.unwrap_or_default().unsigned_abs() as usize)?;
        if kind.starts_with("n1-") {
            let held = shape.guest_accelerators.first().and_then(|it| {
                format!("{}:{}", model_of(last(it.accelerator_type.as_ref()?)), it.accelerator_count?)
                    .parse()
                    .ok()
            });
            if pool.spec.gpus.is_some() && pool.spec.exact_gpus() != held {
                return Err(Error::usage(format!("the reservation {name} is not for these `gpus`"))
                    .hint("remove `gpus`"));
            }
            pool.spec.gpus = held;
        }
        let zone = last(found.zone.as_deref().unwrap_or_default()).to_owned();
        Ok(Some(Reservation { name, zone, ends, found }))
    }
}
