//! SSH: russh for set-up and `exec`, the user's OpenSSH for logins. Both pin host keys.

mod connection;
mod host_key;
mod lines;
mod login_key;
pub mod openssh;
mod proxy;
pub mod remote;
mod script;
mod seat;
mod shell;
mod socket;

pub use self::connection::{ConnectError, Connection, Login, Stream, Target};
pub use self::host_key::{HostKey, KeyPair};
pub use self::lines::Lines;
pub use self::login_key::{KeySource, LoginKey, public_half_of};
pub use self::proxy::Proxy;
pub use self::remote::Remote;
pub use self::script::Script;
pub use self::seat::{Seat, raise_open_file_limit};
pub use self::shell::RootShell;
