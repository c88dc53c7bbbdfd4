//! A node's lock. While it is held, the lease of an unfinished launch is renewed too.

use std::time::Duration;

use russh::client::Msg;
use russh::{Channel, ChannelMsg};
use tokio::sync::oneshot;

use crate::error::{Context, Error, Kind, Result};
use crate::node::{REPORT_MARK, WATCHERS, guard};
use crate::ssh::Connection;

/// The node frees the lock when the connection ends, or is silent for 90 s.
pub struct Hold {
    /// How long the node has been up.
    pub uptime: Duration,
    _release: oneshot::Sender<()>,
}

impl Hold {
    /// None if another gcluster has the lock.
    pub async fn take(connection: &Connection) -> Result<Option<Self>> {
        const WAIT: u64 = 5;
        let mut channel = connection.start(&format!("exec sudo -n {} hold {WAIT}", guard::PROGRAM)).await?;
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
                if let Some((line, _)) =
                    said.rsplit_once(REPORT_MARK).and_then(|(_, rest)| rest.split_once('\n'))
                {
                    return Some(line.strip_prefix("up ").and_then(|seconds| seconds.parse().ok()));
                }
            }
        };
        let verdict = tokio::time::timeout(Duration::from_secs(WAIT + 60), verdict)
            .await
            .context("the guard does not answer")?;
        let Some(verdict) = verdict else {
            return Err(Error::failed("the guard does not answer")
                .details(said.lines().rev().take(3).map(str::to_owned)));
        };
        let Some(seconds) = verdict else { return Ok(None) };
        let (release, mut released) = oneshot::channel();
        tokio::spawn(async move {
            let mut beats = tokio::time::interval(Duration::from_secs(1));
            loop {
                tokio::select! {
                    _ = &mut released => break,
                    _ = beats.tick() => drop(channel.data(&b"\n"[..]).await),
                    message = channel.wait() => if message.is_none() { break },
                }
            }
            let _ = channel.close().await;
        });
        Ok(Some(Self { uptime: Duration::from_secs(seconds), _release: release }))
    }
}

pub fn locked(cluster: &str) -> Error {
    Error::new(Kind::Locked, format!("another gcluster is changing {cluster}"))
        .hint("wait for it to end, then run this again; a lost one's lock lapses within two minutes")
}

/// Shows on the master that someone is watching, for as long as its connection lasts.
pub struct Presence {
    _channel: Channel<Msg>,
}

impl Presence {
    /// Many may heal a cluster, but two that scaled it would work against each other.
    pub async fn announce(connection: &Connection, scales: bool) -> Result<Self> {
        let alone = if scales { format!("flock -w 3 {WATCHERS}.scaler") } else { String::new() };
        let mut channel = connection
            .start(&format!("exec sudo -n flock -s {WATCHERS} {alone} sh -c 'echo {REPORT_MARK}; exec cat'"))
            .await?;
        loop {
            match channel.wait().await {
                Some(ChannelMsg::Data { data })
                    if String::from_utf8_lossy(&data).contains(REPORT_MARK.trim()) =>
                {
                    return Ok(Self { _channel: channel });
                }
                Some(ChannelMsg::Close) | None => {
                    return Err(Error::failed("another watcher already grows and shrinks this cluster")
                        .hint("end that one, or leave the limits out so that this one only heals"));
                }
                Some(_) => {}
            }
        }
    }
}
