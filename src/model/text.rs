//! Numbers and untrusted text, as messages show them.

use std::time::Duration;

/// Text from a node, a tag or a config must not be able to drive the terminal.
pub fn printable(text: &str) -> String {
    let plain = console::strip_ansi_codes(text);
    plain.chars().map(|c| if c.is_control() && c != '\n' { ' ' } else { c }).collect()
}

pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number: u64 = number.try_into().unwrap_or_default();
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn dollars(amount: f64) -> String {
    if amount < 0.1 { format!("${amount:.3}") } else { format!("${amount:.2}") }
}

pub fn span(seconds: i64) -> String {
    // To the minute, where seconds no longer matter.
    let seconds = if seconds > 600 { seconds / 60 * 60 } else { seconds };
    humantime::format_duration(Duration::from_secs(seconds.unsigned_abs())).to_string()
}

/// Drops the parts of a URL that may hold a password or a signature.
pub fn without_secrets(url: &str) -> String {
    let url = url.split('?').next().unwrap_or_default();
    let (scheme, rest) = url.split_once("//").unwrap_or(("", url));
    let host_end = rest.find('/').unwrap_or(rest.len());
    let host_start = rest[..host_end].rfind('@').map_or(0, |at| at + 1);
    format!("{scheme}//{}", &rest[host_start..])
}
