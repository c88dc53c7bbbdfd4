//! The traits through which all that is above reaches the world, and small helpers on top of them.

mod context;
mod events;
mod journal;
mod provider;
mod registry;
mod request;
mod state;
mod transport;

pub use self::context::*;
pub use self::events::*;
pub use self::journal::*;
pub use self::provider::*;
pub use self::registry::*;
pub use self::request::*;
pub use self::state::*;
pub use self::transport::*;
