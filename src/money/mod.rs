//! What a cluster has cost, and when its limits end it. Times are Unix seconds on the provider's clock.

mod bill;
mod cut_off;
mod ledger;
pub mod spot;

pub use self::bill::{Bill, Item, Prices};
pub use self::cut_off::{Cause, CutOff, reckon, unpriced};
pub use self::ledger::{Entry, Ledger, Witness};

pub const HOURS_A_MONTH: f64 = 730.0;
/// What the caller must be allowed, for prices to be known.
pub const PRICE_ACCESS: &str = "pricing:GetProducts on AWS, or the Cloud Billing API on Google Cloud";
