//! Decisions. Values in, values out: no I/O, clock or randomness.

mod candidates;
mod deadline;
mod heal;
mod reconcile;
mod scale;

pub use self::candidates::*;
pub use self::deadline::*;
pub use self::heal::*;
pub use self::reconcile::*;
pub use self::scale::*;
