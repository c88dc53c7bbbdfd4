//! Capacity reservations, and capacity blocks. gcluster launches into them, and never makes or cancels one.

use aws_sdk_ec2::error::ProvideErrorMetadata;
use aws_sdk_ec2::primitives::DateTime;
use serde::{Deserialize, Serialize};

use super::Ec2;
use crate::adapters::reserved::{self, LEAST_USEFUL, time};
use crate::model::{Error, Kind, Pool, ReservationId, Result};
use crate::ports::Provider;

#[derive(Clone, Deserialize, Serialize)]
pub struct Reservation {
    pub id: String,
    pub zone: String,
    /// Of a block: when EC2 begins to terminate its nodes.
    pub ends: Option<i64>,
}

impl Reservation {
    pub fn note(&self) -> String {
        match self.ends {
            Some(ends) => format!(
                "The capacity block {} is paid for, so its nodes count as free. EC2 terminates them from {}; two minutes before, their jobs get the spot notice.",
                self.id,
                time(ends)
            ),
            None => reserved::bills_unused(&self.id),
        }
    }
}

impl Ec2 {
    /// Gives the pool the type of its reservation, if it has one.
    pub(super) async fn reservation(&self, pool: &mut Pool) -> Result<Option<Reservation>> {
        let Some(ReservationId(id)) = pool.spec.reservation.clone() else { return Ok(None) };
        let found =
            match self.client.describe_capacity_reservations().capacity_reservation_ids(&id).send().await {
                Err(error)
                    if error.code().is_some_and(|it| it.starts_with("InvalidCapacityReservationId")) =>
                {
                    None
                }
                reply => self
                    .check("ec2:DescribeCapacityReservations", reply)?
                    .capacity_reservations
                    .unwrap_or_default()
                    .pop(),
            };
        let found = found.ok_or_else(|| {
            Error::usage(format!("{} has no reservation {id}", self.location))
                .hint("check its region; `aws ec2 describe-capacity-reservations` lists those there")
        })?;
        let (kind, state) =
            (found.instance_type().unwrap_or_default(), found.state().map_or("", |it| it.as_str()));
        let is_block = found.reservation_type().is_some_and(|it| it.as_str() == "capacity-block");
        // UltraServers go an hour before their block ends, and instances half an hour.
        let lead = if kind.starts_with("p6e-") { 60 * 60 } else { 30 * 60 };
        let ends = found.end_date().filter(|_| is_block).map(|end| end.secs() - lead);

        if is_block && pool.is_master() {
            return Err(Error::usage(format!("EC2 terminates the nodes of the capacity block {id} when it ends, and a master holds your files"))
                .hint("make the size 2 or more: the master is then a small node outside the block"));
        }
        let has_ended = ends.is_some_and(|ends| ends < self.now() + LEAST_USEFUL);
        if ["scheduled", "pending", "payment-pending", "assessing", "delayed"].contains(&state) {
            let begins =
                found.start_date().map(DateTime::secs).map(|it| format!(", and begins at {}", time(it)));
            return Err(Error::new(
                Kind::NoCapacity,
                format!("the reservation {id} is {state}{}", begins.unwrap_or_default()),
            )
            .hint("`start --wait 2h` keeps trying"));
        } else if state != "active" || has_ended {
            return Err(reserved::unusable(&id, if state == "active" { "about to end" } else { state }));
        }
        reserved::fit(
            pool,
            &id,
            kind,
            found.total_instance_count().unwrap_or_default().unsigned_abs() as usize,
        )?;
        Ok(Some(Reservation { id, zone: found.availability_zone.unwrap_or_default(), ends }))
    }
}
