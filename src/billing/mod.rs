//! What a cluster has cost, and when its limits end it. No I/O, clock or randomness.

mod bill;
mod share;
mod spending;
pub mod spot;

pub use self::bill::{Bill, Item, Prices, deadline};
pub use self::share::share_costs;
pub use self::spending::{EndedCluster, Spending};

pub const HOURS_A_MONTH: f64 = 730.0;
