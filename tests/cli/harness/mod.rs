mod bed;
mod docker;
mod lab;
mod user;

use std::path::PathBuf;
use std::time::{Duration, Instant};

pub use serde_json::{Value, json};

pub use self::bed::Bed;
pub use self::docker::{DockerUser, docker};
pub use self::lab::Lab;
pub use self::user::{Run, Running, User};

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Two light nodes with no plugins. Keys appended to it land in the template.
pub const PAIR: &str = "[cluster.lab]\nsize = 2\ninstance_type = 'g6.xlarge'\nshare_home = false\n";

/// Something that `scripts/test` makes.
pub fn cached(name: &str) -> PathBuf {
    let path = std::env::var_os("GCLUSTER_CACHE").map(|cache| PathBuf::from(cache).join(name));
    path.filter(|path| path.exists())
        .unwrap_or_else(|| panic!("{name} is missing: run the tests with scripts/test"))
}

#[track_caller]
pub fn eventually(what: &str, condition: impl FnMut() -> bool) {
    eventually_within(300, what, condition);
}

#[track_caller]
pub fn eventually_within(seconds: u64, what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(seconds);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

#[track_caller]
pub fn assert_has(text: &str, pieces: &[&str]) {
    for piece in pieces {
        assert!(text.contains(piece), "expected {piece:?} in:\n{text}");
    }
}

pub fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<&str> = text.lines().collect();
    lines.sort_unstable();
    lines
}

/// One field of each item of a list.
pub fn column(items: &Value, field: &str) -> Value {
    items.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

pub fn sha256(bytes: &[u8]) -> String {
    use sha2::Digest;
    data_encoding::HEXLOWER.encode(&sha2::Sha256::digest(bytes))
}

#[track_caller]
pub fn assert_near(value: &Value, expected: f64) {
    assert!((value.as_f64().unwrap() - expected).abs() < 2e-6, "{value} is not {expected}");
}
