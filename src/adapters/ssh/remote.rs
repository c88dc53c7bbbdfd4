//! Runs a script as any user, with streams that carry nothing but its own bytes.
//!
//! The way is gcluster's own account and sudo, so the user's shell and its start-up files play no part.

use russh::ChannelMsg;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::Connection;
use crate::adapters::env;
use crate::model::{Error, ErrorContext, Result, shell};
use crate::ports::{Input, Output, UserScript};

const MOST_KEPT: usize = 16 << 10;
/// Enough to fill SSH's packets.
const PIECE: usize = 64 << 10;

/// Drops what a login script printed before the mark.
struct BannerFilter {
    mark: Vec<u8>,
    before: Option<Vec<u8>>,
}

impl BannerFilter {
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

pub async fn pipe(
    ssh: &Connection,
    script: UserScript<'_>,
    input: Input<'_>,
    output: Output<'_>,
) -> Result<Vec<String>> {
    let mark = env::random_id();
    let line = shell::command_line(script.user, script.text, script.arguments, &mark);
    let (mut reader, writer) = ssh.start(&line).await?.split();
    let (mut out, mut err, mut said) = (BannerFilter::new(&mark), BannerFilter::new(&mark), Vec::new());
    let feed = async {
        // A script that has stopped reading says why itself.
        loop {
            let mut piece = Vec::with_capacity(PIECE);
            if input.read_buf(&mut piece).await.unwrap_or(0) == 0 || writer.data_bytes(piece).await.is_err() {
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
        Some(shell::REFUSED) => {
            let error = Error::failed(lines.next().unwrap_or_default());
            Err(lines.fold(error, Error::hint))
        }
        Some(status) => {
            let message = lines.next().unwrap_or(format!("a step on the node ended with status {status}"));
            Err(Error::failed(message).details(lines.take(10)))
        }
        None => Err(Error::failed("the connection was lost: the node stopped answering")
            .hint("`gcluster listclusters -s` shows whether it is still up")),
    }
}

#[cfg(test)]
mod tests {
    use super::BannerFilter;

    #[test]
    fn the_mark_is_found_wherever_the_stream_is_cut() {
        let stream = b"Welcome\nMAR\nMARK\ndata\nMARK\n";
        for size in 1..stream.len() {
            let mut filter = BannerFilter::new("MARK");
            let passed: Vec<u8> = stream.chunks(size).flat_map(|chunk| filter.pass(chunk)).copied().collect();
            assert_eq!(passed, b"data\nMARK\n");
        }
    }
}
