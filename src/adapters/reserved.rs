//! What the clouds' reservations share.

use jiff::Timestamp;

use crate::model::{Error, InstanceType, Kind, Pool, Result};

/// A node that would end sooner than this is not worth launching.
pub const LEAST_USEFUL: i64 = 5 * 60;

pub fn time(second: i64) -> String {
    Timestamp::from_second(second).unwrap_or_default().strftime("%F %H:%M UTC").to_string()
}

pub fn bills_unused(id: &str) -> String {
    format!(
        "The reservation {id} bills also while no node uses it, until you cancel it; gcluster counts only its nodes' time."
    )
}

pub fn unusable(id: &str, state: &str) -> Error {
    Error::new(Kind::OverQuota, format!("the reservation {id} is {state}")).hint(
        "start a cluster with another; `gcluster start --master-only` gives you the files of a stopped one",
    )
}

/// Gives the pool the type of a reservation for `total` nodes.
pub fn fit(pool: &mut Pool, id: &str, kind: &str, total: usize) -> Result<()> {
    if !pool.spec.instance_type.is_empty() && !pool.spec.instance_type.iter().any(|it| it.0 == kind) {
        let message = format!("the reservation {id} is for {kind}, which `instance_type` does not list");
        return Err(Error::usage(message).hint("remove `instance_type`"));
    }
    let wanted = pool.numbers.len();
    if total < wanted {
        let message =
            format!("the reservation {id} holds {total} of the {wanted} nodes that are to be in it");
        return Err(
            Error::usage(message).hint("ask for fewer; `size` counts the master, which is outside it")
        );
    }
    pool.spec.instance_type = vec![InstanceType(kind.to_owned())];
    Ok(())
}
