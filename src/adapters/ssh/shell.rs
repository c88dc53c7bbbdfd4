//! One root shell per node that runs every step, so that a step costs one round trip.

use std::time::Duration;

use async_trait::async_trait;
use russh::{ChannelMsg, ChannelReadHalf};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use super::Connection;
use crate::adapters::env;
use crate::model::{Error, Lines, Result};
use crate::node::{self, SHELL_FUNCTIONS};
use crate::ports::{Request, RootShell, Sink};

/// Each input comes after its length: bash reads any other stream one byte at a time.
const SHELL: &str = r#"exec sudo -n bash --norc -c 'while read -r size && LC_ALL=C read -r -N "$size" input; do eval "$input"; done'"#;

pub struct Shell {
    _connection: Connection,
    reader: ChannelReadHalf,
    /// A task writes each input whole, even if its step is abandoned: half of one would garble the next.
    inputs: mpsc::UnboundedSender<String>,
    /// When the last step must be over, if it was abandoned and may still be running.
    busy_until: Instant,
    lines: Lines,
}

impl Shell {
    pub async fn open(connection: &Connection) -> Result<Self> {
        let (reader, writer) = connection.start(SHELL).await?.split();
        let (inputs, mut queue) = mpsc::unbounded_channel::<String>();
        let _ = inputs.send(SHELL_FUNCTIONS.to_owned());
        tokio::spawn(async move {
            while let Some(input) = queue.recv().await {
                let _ = writer.data_bytes(format!("{}\n{input}", input.len()).into_bytes()).await;
            }
        });
        let busy_until = Instant::now();
        Ok(Self { _connection: connection.clone(), reader, inputs, busy_until, lines: Lines::default() })
    }
}

#[async_trait]
impl RootShell for Shell {
    fn is_busy(&self) -> bool {
        self.busy_until > Instant::now()
    }

    async fn call(&mut self, request: &Request<'_>, each_line: Sink<'_, str>) -> Result<i32> {
        const GRACE: Duration = Duration::from_secs(30);
        let (script, end_mark, began) = (node::script_for(request)?, env::random_id(), Instant::now());
        let _ =
            self.inputs.send(format!("{} 2>&1\nprintf '\\n{end_mark} %d\\n' $?\n", script.to_subshell()?));
        self.busy_until = self.busy_until.max(Instant::now()) + script.timeout + GRACE;
        let read = async {
            let mut status = None;
            loop {
                match self.reader.wait().await {
                    Some(ChannelMsg::Data { data } | ChannelMsg::ExtendedData { data, .. }) => {
                        self.lines.push(&data, |line| {
                            let line = String::from_utf8_lossy(line);
                            match line.trim_end().strip_prefix(&end_mark) {
                                Some(code) => status = code.trim().parse().ok(),
                                None => each_line(line.trim_end()),
                            }
                        });
                    }
                    Some(ChannelMsg::Close | ChannelMsg::Failure) | None => {
                        return Err(Error::failed("the SSH connection was lost"));
                    }
                    Some(_) => {}
                }
                if let Some(status) = status {
                    return Ok::<i32, Error>(status);
                }
                // A node that floods must let the others have their turn.
                tokio::task::yield_now().await;
            }
        };
        let status = timeout_at(self.busy_until, read).await;
        self.busy_until = Instant::now();
        let status = status.map_err(|_| Error::failed("the node stopped responding"))??;
        if matches!(status, 124 | 137) && began.elapsed() >= script.timeout {
            let limit = humantime::format_duration(script.timeout);
            return Err(Error::failed(format!("it did not finish within {limit}")));
        }
        Ok(status)
    }
}
