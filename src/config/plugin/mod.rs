//! Plugins are data: a manifest and scripts. Built-ins have no powers that a user's lack.

mod folder;
mod load;
mod manifest;
mod options;
mod order;

pub use self::folder::built_in_names;
pub use self::load::Settings;
pub use self::order::{known_names, load_all, load_for};
