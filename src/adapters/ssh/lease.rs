//! Locks on a node, each held by an SSH channel.

use std::sync::Arc;
use std::time::Duration;

use russh::ChannelMsg;
use tokio::sync::watch;
use tokio::time::{interval, timeout};

use super::Connection;
use crate::model::{Error, ErrorContext, REPORT_MARK, Result, paths};
use crate::ports::{Guard, Lease};

pub async fn take(connection: &Connection) -> Result<Option<Lease>> {
    const WAIT: u64 = 5;
    const SILENT: &str = "the guard does not answer";
    let mut channel = connection.start(&format!("exec sudo -n {} hold {WAIT}", paths::GUARD)).await?;
    let mut said = String::new();
    let verdict = async {
        loop {
            match channel.wait().await {
                Some(ChannelMsg::Data { data } | ChannelMsg::ExtendedData { data, .. })
                    if said.len() < 1 << 16 =>
                {
                    said += &String::from_utf8_lossy(&data);
                }
                Some(ChannelMsg::Close) | None => return None,
                Some(_) => {}
            }
            let report = said.rsplit_once(REPORT_MARK).and_then(|(_, rest)| rest.split_once('\n'));
            if let Some((line, _)) = report {
                return Some(line.starts_with("up "));
            }
        }
    };
    let Some(is_ours) = timeout(Duration::from_secs(WAIT + 60), verdict).await.context(SILENT)? else {
        return Err(Error::failed(SILENT).details(said.lines().rev().take(3).map(str::to_owned)));
    };
    if !is_ours {
        return Ok(None);
    }
    let (sender, held) = watch::channel(());
    tokio::spawn(async move {
        let mut keepalives = interval(Duration::from_secs(1));
        loop {
            tokio::select! {
                () = sender.closed() => break,
                _ = keepalives.tick() => drop(channel.data(&b"\n"[..]).await),
                message = channel.wait() => if matches!(message, None | Some(ChannelMsg::Eof | ChannelMsg::Close)) { break },
            }
        }
        drop(sender);
        let _ = channel.close().await;
    });
    Ok(Some(Lease { held }))
}

pub async fn join_watchers(connection: &Connection, scales: bool) -> Result<Guard> {
    let watchers = paths::WATCHERS;
    let alone = if scales { format!("flock -w 3 {watchers}.scaler") } else { String::new() };
    let command = format!("exec sudo -n flock -s {watchers} {alone} sh -c 'echo {REPORT_MARK}; exec cat'");
    let mut channel = connection.start(&command).await?;
    let is_marked = |data: &[u8]| String::from_utf8_lossy(data).contains(REPORT_MARK.trim());
    loop {
        match channel.wait().await {
            Some(ChannelMsg::Data { data }) if is_marked(&data) => return Ok(Arc::new(channel)),
            Some(ChannelMsg::Close) | None => {
                return Err(Error::failed("another watcher already grows and shrinks this cluster")
                    .hint("end that one, or leave the limits out so that this one only heals"));
            }
            Some(_) => {}
        }
    }
}
