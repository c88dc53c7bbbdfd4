//! Runs a script as any user, with streams that carry nothing but its own bytes.
//!
//! The way is gcluster's own account and sudo, so the user's shell and its start-up files play no part.

use std::ffi::OsStr;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;

use russh::ChannelMsg;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::Connection;
use crate::error::{Context, Error, Result};
use crate::{names, ui};

/// With this status, a script's first line of stderr is the message, and the others are hints.
const REFUSED: u32 = 64;
const MOST_KEPT: usize = 16 << 10;
/// Enough to fill SSH's packets.
const PIECE: usize = 64 << 10;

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

/// A line for the login account's shell that runs `script` in the user's home, and the line that the
/// script prints on both streams before all else.
pub fn command_line(user: &str, script: &str, arguments: &[impl AsRef<OsStr>]) -> (String, String) {
    let mark = names::random_id();
    let prelude = format!(
        "set -euo pipefail; printf '\\n{mark}\\n'; printf '\\n{mark}\\n' >&2; cd; export LC_CTYPE=C
        refuse() {{ printf '%s\\n' \"$@\" >&2; exit {REFUSED}; }}"
    );
    let words = [quote(format!("{prelude}\n{script}")), "gcluster".into()]
        .into_iter()
        .chain(arguments.iter().map(quote));
    (
        format!(
            "exec sudo -n -H -u {} -- bash --norc -c {}",
            quote(user),
            words.collect::<Vec<_>>().join(" ")
        ),
        mark,
    )
}

/// Drops what a login script printed before the mark.
struct Unmarked {
    mark: Vec<u8>,
    before: Option<Vec<u8>>,
}

impl Unmarked {
    fn new(mark: &str) -> Self {
        Self { mark: format!("\n{mark}\n").into_bytes(), before: Some(Vec::new()) }
    }

    fn pass<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        let Some(before) = &mut self.before else { return bytes };
        before.drain(..before.len().saturating_sub(MOST_KEPT));
        before.extend_from_slice(bytes);
        let Some(at) = before.windows(self.mark.len()).position(|window| window == self.mark) else {
            return &[];
        };
        let after = before.len() - at - self.mark.len();
        self.before = None;
        &bytes[bytes.len() - after..]
    }
}

#[derive(Clone)]
pub struct Remote {
    pub connection: Connection,
    pub user: String,
}

impl Remote {
    pub fn new(connection: Connection, user: &str) -> Self {
        Self { connection, user: user.to_owned() }
    }

    pub async fn ask(&self, script: &str, arguments: &[impl AsRef<OsStr>], input: &[u8]) -> Result<Vec<u8>> {
        let mut output = Vec::new();
        self.pipe(script, arguments, input, &mut output).await?;
        Ok(output)
    }

    pub async fn pipe(
        &self,
        script: &str,
        arguments: &[impl AsRef<OsStr>],
        input: impl AsyncRead + Unpin,
        output: impl AsyncWrite + Unpin,
    ) -> Result<()> {
        self.pipe_quietly(script, arguments, input, output).await.map(|said| said.iter().for_each(ui::warn))
    }

    /// Returns the lines of stderr. If there were too many to keep, the last says so.
    pub async fn pipe_quietly(
        &self,
        script: &str,
        arguments: &[impl AsRef<OsStr>],
        mut input: impl AsyncRead + Unpin,
        mut output: impl AsyncWrite + Unpin,
    ) -> Result<Vec<String>> {
        let (line, mark) = command_line(&self.user, script, arguments);
        let (mut reader, writer) = self.connection.start(&line).await?.split();
        let (mut out, mut err, mut said) = (Unmarked::new(&mark), Unmarked::new(&mark), Vec::new());
        let feed = async {
            // A script that has stopped reading says why itself.
            loop {
                let mut piece = Vec::with_capacity(PIECE);
                if input.read_buf(&mut piece).await.unwrap_or(0) == 0
                    || writer.data_bytes(piece).await.is_err()
                {
                    break;
                }
            }
            let _ = writer.eof().await;
            std::future::pending().await
        };
        let drain = async {
            let mut status = None;
            loop {
                match reader.wait().await {
                    Some(ChannelMsg::Data { data }) => output.write_all(out.pass(&data)).await?,
                    Some(ChannelMsg::ExtendedData { data, .. }) if said.len() < MOST_KEPT => {
                        said.extend_from_slice(err.pass(&data));
                    }
                    Some(ChannelMsg::ExitStatus { exit_status }) => status = Some(exit_status),
                    Some(ChannelMsg::Close | ChannelMsg::Failure) | None => break,
                    Some(_) => {}
                }
            }
            output.shutdown().await.map(|()| status)
        };
        let status = tokio::select! { status = drain => status, never = feed => never };
        let _ = writer.close().await;

        if said.len() >= MOST_KEPT {
            said.extend_from_slice(b"\n(and more)");
        }
        let said = String::from_utf8_lossy(err.before.as_ref().unwrap_or(&said)).into_owned();
        let mut lines = said.lines().filter(|line| !line.is_empty()).map(str::to_owned);
        match status.context("cannot pass on a node's output")? {
            Some(0) => Ok(lines.collect()),
            Some(REFUSED) => {
                let error = Error::failed(lines.next().unwrap_or_default());
                Err(lines.fold(error, Error::hint))
            }
            Some(status) => {
                let message =
                    lines.next().unwrap_or_else(|| format!("a step on the node ended with status {status}"));
                Err(Error::failed(message).details(lines.take(10)))
            }
            None => Err(Error::failed("the connection was lost")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Unmarked;

    #[test]
    fn the_mark_is_found_wherever_the_stream_is_cut() {
        let stream = b"Welcome\nMAR\nMARK\ndata\nMARK\n";
        for size in 1..stream.len() {
            let mut filter = Unmarked::new("MARK");
            let passed: Vec<u8> = stream.chunks(size).flat_map(|chunk| filter.pass(chunk)).copied().collect();
            assert_eq!(passed, b"data\nMARK\n");
        }
    }
}
