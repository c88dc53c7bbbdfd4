//! `exec`.

use std::time::Duration;

use futures::future::join_all;
use serde_json::json;
use tokio::sync::mpsc;

use super::{Globals, access};
use crate::engine::Interrupts;
use crate::error::{Error, Kind, Result};
use crate::provider::Node;
use crate::ssh::{Connection, Lines, Login, Stream};
use crate::ui;

/// How much of each stream of each node `--json` keeps.
const MOST_KEPT: usize = 8 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// The cluster; not needed if you have only one
    name: Option<String>,
    /// What to run: one word is a line for the shell; several are passed as they are
    #[arg(last = true, required = true)]
    command: Vec<String>,
    /// Leave the master out
    #[arg(long, conflicts_with = "node")]
    workers: bool,
    /// Only this node; may be repeated
    #[arg(short, long, value_delimiter = ',')]
    node: Vec<String>,
    /// Run as this user instead of the cluster user
    #[arg(short, long)]
    user: Option<String>,
}

struct Job<'a> {
    command: String,
    user: Option<&'a str>,
    login: Login,
    keep_output: bool,
    interrupts: Interrupts,
    output_ended: mpsc::Sender<Result<()>>,
}

#[derive(Default)]
struct Kept {
    stdout: Vec<u8>,
    stderr: Vec<u8>,
    truncated: bool,
}

pub async fn run(globals: &Globals, args: Args) -> Result<()> {
    let config = globals.lenient_config();
    let found = globals.find_to_enter(&config, args.name.as_deref()).await?;
    let cluster = &found.cluster;
    let named = args.node.iter().map(|name| Ok(&cluster.node(name)?.id)).collect::<Result<Vec<_>>>()?;
    let is_chosen =
        |node: &&Node| !(args.workers && node.is_master()) && (named.is_empty() || named.contains(&&node.id));
    let nodes: Vec<&Node> = cluster.alive().filter(is_chosen).collect();
    if nodes.is_empty() {
        return Err(Error::failed(format!("{} has no such nodes to run on", cluster.name)));
    }
    if cluster.state() != "ready" {
        ui::warn(format!(
            "{} is {}; running on its {}",
            cluster.name,
            cluster.state(),
            ui::count(nodes.len(), "node")
        ));
    }
    let (output_ended, mut end_of_output) = mpsc::channel(1);
    let job = Job {
        command: access::command_line(&args.command)?.unwrap_or_default(),
        user: args.user.as_deref(),
        login: access::open_way_in(&found, &config).await?,
        keep_output: globals.json,
        interrupts: Interrupts::catch()?,
        output_ended,
    };
    let outcomes = tokio::select! {
        outcomes = join_all(nodes.iter().map(|node| job.run_on(node))) => outcomes,
        // As in `| head`: nobody wants the rest. The command's status is unknown, so it ends as by SIGPIPE.
        Some(outcome) = end_of_output.recv() => return outcome.and(Err(Error::new(Kind::Job(141), ""))),
    };
    if job.interrupts.count() > 0 {
        return Err(Error::interrupted());
    }
    if globals.json {
        let documents = nodes.iter().zip(&outcomes).map(|(node, (status, kept))| {
            json!({
                "node": node.name(),
                "exit_code": status.as_ref().ok(),
                "error": status.as_ref().err().map(|error| &error.message),
                "stdout": String::from_utf8_lossy(&kept.stdout),
                "stderr": String::from_utf8_lossy(&kept.stderr),
                "truncated": kept.truncated,
            })
        });
        ui::json(&documents.collect())?;
    }
    let failures = nodes.iter().zip(outcomes).filter_map(|(node, (status, _))| match status {
        Ok(0) => None,
        Ok(status) => Some(format!("{}: exit status {status}", node.name())),
        Err(error) => Some(format!("{}: {}", node.name(), error.message)),
    });
    match failures.collect::<Vec<_>>() {
        failures if failures.is_empty() => Ok(()),
        failures => {
            let message =
                format!("the command failed on {} of {}", failures.len(), ui::count(nodes.len(), "node"));
            Err(Error::failed(message).details(failures))
        }
    }
}

impl Job<'_> {
    async fn run_on(&self, node: &Node) -> (Result<u32>, Kept) {
        let mut kept = Kept::default();
        let name = node.name();
        let (mut out, mut err) = (Lines::default(), Lines::default());
        let status = async {
            let target = access::target(node, self.user)?;
            let opening = async {
                Connection::open(&target, &self.login, Duration::from_secs(15))
                    .await
                    .map_err(|cause| Error::failed(cause.to_string()))
            };
            let connection = self.interrupts.until(1, opening).await?;
            let each_piece = |stream, piece: &[u8]| {
                if self.keep_output {
                    return kept.add(stream, piece);
                }
                let lines = if stream == Stream::Out { &mut out } else { &mut err };
                self.print(stream, &lines.labelled(&name, piece));
            };
            connection.run(&self.command, self.interrupts.reach(1), each_piece).await
        };
        let status = status.await;
        self.print(Stream::Out, &out.labelled_rest(&name));
        self.print(Stream::Err, &err.labelled_rest(&name));
        (status, kept)
    }

    fn print(&self, stream: Stream, text: &[u8]) {
        match stream {
            _ if text.is_empty() => {}
            Stream::Err => ui::raw_stderr(text),
            Stream::Out => match ui::raw_stdout(text) {
                Ok(true) => {}
                ended => drop(self.output_ended.try_send(ended.map(drop))),
            },
        }
    }
}

impl Kept {
    fn add(&mut self, stream: Stream, piece: &[u8]) {
        let kept = if stream == Stream::Out { &mut self.stdout } else { &mut self.stderr };
        match kept.len() < MOST_KEPT {
            true => kept.extend_from_slice(piece),
            false => self.truncated = true,
        }
    }
}
