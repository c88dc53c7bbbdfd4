//! Words and lines for a node's shell.

use std::ffi::OsStr;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;

use super::{ErrorContext, Result};

/// With this status, a script's first line of stderr is the message, and the others are hints.
pub const REFUSED: u32 = 64;

/// Any bytes as one word of bash.
pub fn quote(word: impl AsRef<OsStr>) -> String {
    let mut quoted = String::from("$'");
    for &byte in word.as_ref().as_bytes() {
        let _ = match byte {
            b'\'' | b'\\' | ..b' ' | 0x7f.. => write!(quoted, "\\x{byte:02x}"),
            _ => quoted.write_char(byte.into()),
        };
    }
    quoted + "'"
}

/// A line for the login account's shell that runs `script` in the user's home. It prints `mark` on both
/// streams before all else.
pub fn command_line(user: &str, script: &str, arguments: &[impl AsRef<OsStr>], mark: &str) -> String {
    let prelude = format!(
        "set -euo pipefail; printf '\\n{mark}\\n'; printf '\\n{mark}\\n' >&2; cd; export LC_CTYPE=C
        refuse() {{ printf '%s\\n' \"$@\" >&2; exit {REFUSED}; }}"
    );
    let (user, script) = (quote(user), quote(format!("{prelude}\n{script}")));
    let arguments: String = arguments.iter().map(|it| format!(" {}", quote(it))).collect();
    format!("exec sudo -n -H -u {user} -- bash --norc -c {script} gcluster{arguments}")
}

/// One word is a line for the shell, with its pipes and variables. Several stay as they were typed.
pub fn join(words: &[String]) -> Result<Option<String>> {
    match words {
        [] => Ok(None),
        [line] => Ok(Some(line.clone())),
        _ => shlex::try_join(words.iter().map(String::as_str)).map(Some).context("cannot send the command"),
    }
}
