use futures::future::{TryFutureExt, join_all};
use tokio::sync::mpsc;

use super::Env;
use crate::model::{Cluster, ClusterState, Error, Kind, Lines, Node, Result, shell, text};
use crate::ports::Stream;

/// How much of each stream of each node is captured.
const MOST_CAPTURED: usize = 8 << 20;

#[derive(Default)]
pub struct Captured {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    pub truncated: bool,
}

impl Captured {
    fn add(&mut self, stream: Stream, piece: &[u8]) {
        let captured = if stream == Stream::Out { &mut self.stdout } else { &mut self.stderr };
        match captured.len() < MOST_CAPTURED {
            true => captured.extend_from_slice(piece),
            false => self.truncated = true,
        }
    }
}

pub struct Exec<'a> {
    pub command: &'a [String],
    /// Empty for all.
    pub nodes: &'a [String],
    pub only_workers: bool,
    pub user: Option<&'a str>,
    /// Otherwise each line is passed on at once, after its node's name.
    pub captures: bool,
}

/// A node's name, exit status and output.
pub type NodeOutput = (String, Result<u32>, Captured);

/// Also returns whether the command succeeded everywhere.
pub async fn exec(env: &Env, name: Option<&str>, exec: Exec<'_>) -> Result<(Vec<NodeOutput>, Result<()>)> {
    let found = env.find_for_login(name).await?;
    let cluster @ Cluster { name, .. } = &found.cluster;
    let named = exec.nodes.iter().map(|name| Ok(&cluster.node(name)?.id)).collect::<Result<Vec<_>>>()?;
    let is_chosen = |node: &&Node| {
        !(exec.only_workers && node.is_master()) && (named.is_empty() || named.contains(&&node.id))
    };
    let nodes: Vec<&Node> = cluster.alive().filter(is_chosen).collect();
    if nodes.is_empty() {
        return Err(Error::failed(format!("{name} has no such nodes to run on")));
    } else if cluster.state() != ClusterState::Ready {
        let count = text::count(nodes.len(), "node");
        env.events.warn(format!("{name} is {}; running on its {count}", cluster.state()));
    }
    let (command, access) = (shell::join(exec.command)?.unwrap_or_default(), env.connect(&found).await?);
    let (interrupts, (output_ended, mut end_of_output)) = (env.system.interrupts()?, mpsc::channel(1));
    let print = |stream, text: &[u8]| match env.events.write(stream, text) {
        Ok(true) => {}
        ended => drop(output_ended.try_send(ended)),
    };
    let run_on = async |node: &&Node| {
        let (name, mut captured) = (node.name(), Captured::default());
        let (mut out, mut err) = (Lines::default(), Lines::default());
        let status = async {
            let target = cluster.target(node, exec.user)?;
            let opening = env.transport.open(&target, &access.login, 15);
            let opening = opening.map_err(|cause| Error::failed(cause.to_string()));
            let mut each_piece = |stream, piece: &[u8]| match stream {
                _ if exec.captures => captured.add(stream, piece),
                Stream::Out => print(stream, &out.labelled(&name, piece)),
                Stream::Err => print(stream, &err.labelled(&name, piece)),
            };
            interrupts.until(1, opening).await?.exec(&command, &interrupts, &mut each_piece).await
        };
        let status = status.await;
        print(Stream::Out, &out.labelled_rest(&name));
        print(Stream::Err, &err.labelled_rest(&name));
        (name, status, captured)
    };
    let outputs = tokio::select! {
        outputs = join_all(nodes.iter().map(run_on)) => outputs,
        // As in `| head`: nobody wants the rest. The command's status is unknown, so it ends as by SIGPIPE.
        Some(ended) = end_of_output.recv() => return ended.and(Err(Error::new(Kind::Job(141), ""))),
    };
    let verdict = verdict(&outputs);
    if interrupts.count() > 0 { Err(Error::interrupted()) } else { Ok((outputs, verdict)) }
}

fn verdict(outputs: &[NodeOutput]) -> Result<()> {
    let failures = Vec::from_iter(outputs.iter().filter_map(|(node, status, _)| match status {
        Ok(0) => None,
        Ok(status) => Some(format!("{node}: exit status {status}")),
        Err(error) => Some(format!("{node}: {}", error.message)),
    }));
    let message =
        format!("the command failed on {} of {}", failures.len(), text::count(outputs.len(), "node"));
    if failures.is_empty() { Ok(()) } else { Err(Error::failed(message).details(failures)) }
}
