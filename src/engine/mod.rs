//! Carries plans out: launching, setting up, and taking down.

mod connect;
mod interrupt;
mod launch;
mod plugins;
mod recall;
mod session;
mod set_up;
mod start;
mod teardown;

pub use self::interrupt::Interrupts;
pub use self::recall::recall;
pub use self::start::{Start, present};
pub use self::teardown::Teardown;
