//! Decisions. Values in, values out: no I/O, clock or randomness.

mod back_to_spot;
mod candidates;
mod deadline;
mod heal;
mod reconcile;
mod scale;
mod standing;

pub use self::back_to_spot::*;
pub use self::candidates::*;
pub use self::deadline::*;
pub use self::heal::*;
pub use self::reconcile::*;
pub use self::scale::*;
pub use self::standing::*;
