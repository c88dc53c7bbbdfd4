//! How clusters and nodes are named.

use super::{Error, Result};

pub const MASTER: u32 = 0;
const LONGEST: usize = 40;
pub const NAME_RULE: &str =
    "a name is 1 to 40 lower-case letters, digits and `-`, and starts and ends with a letter or digit";

/// Such names are safe in tags, filters, host names and paths on every provider.
pub fn is_valid(name: &str) -> bool {
    (1..=LONGEST).contains(&name.len())
        && name.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
        && !name.starts_with('-')
        && !name.ends_with('-')
}

pub fn check_cluster(name: &str) -> Result<()> {
    if is_valid(name) {
        return Ok(());
    }
    Err(Error::usage(format!("{name:?} cannot name a cluster")).hint(NAME_RULE))
}

pub fn node(number: u32) -> String {
    match number {
        MASTER => "master".to_owned(),
        _ => format!("node{number:03}"),
    }
}

pub fn nodes(first: u32, count: u32) -> String {
    match count {
        1 => node(first),
        _ => format!("{}-{}", node(first), node(first + count - 1)),
    }
}

pub fn list(numbers: &[u32]) -> String {
    numbers.iter().map(|number| node(*number)).collect::<Vec<_>>().join(", ")
}

/// From a node's name, or its number alone.
pub fn number(name: &str) -> Option<u32> {
    if name == "master" { Some(MASTER) } else { name.strip_prefix("node").unwrap_or(name).parse().ok() }
}

/// Tells a node from a cluster, where either may be meant.
pub fn looks_like_node(word: &str) -> bool {
    number(word).is_some() || word.starts_with("i-") || word.parse::<std::net::IpAddr>().is_ok()
}

pub fn numbers(names: &str) -> impl Iterator<Item = u32> {
    names.split_whitespace().filter_map(number)
}
