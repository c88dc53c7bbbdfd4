//! Carries plans out: launching, setting up, and taking down.

pub mod baked;
mod checkup;
mod dialer;
mod helm;
mod hold;
mod interrupt;
mod launch;
mod link;
mod log;
mod monitor;
mod plugins;
mod program;
mod session;
mod set_up;
mod start;
mod teardown;
mod unite;
mod visit;
pub mod volumes;

pub use self::checkup::{Checkup, ask_node};
pub use self::dialer::Dialer;
pub use self::helm::Helm;
pub use self::hold::Presence;
pub use self::interrupt::Interrupts;
pub use self::program::Program;
pub use self::start::{Start, present};
pub use self::teardown::{Scope, Teardown};
pub use self::visit::{install_for_image, run_plugins};
