//! Nodes as Docker containers with real systemd and sshd.

mod docker;
mod gallery;
mod image;
mod site;
mod volumes;

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;

use self::docker::{Docker, docker, labels_of, says, says_missing};
use super::labels::{self, Labels};
use super::{Gallery, Market, Node, NodeState, Place, Provider, Removal, Resource, Site, Store};
use crate::config::values::Source;
use crate::config::{Config, Template};
use crate::error::Result;
use crate::money::{Entry, Prices};
use crate::names;

/// A container's labels never change, so a later one rides on an empty volume, with this label
/// listing the containers that it is for.
const NOTE_FOR: &str = "gcluster-note-for";
const NOTE_TIME: &str = "gcluster-note-time";
const NOTE_KEYS: &str = "gcluster-note-keys";
const NETWORK: &str = "Docker network";
const VOLUME: &str = "Docker volume";
/// A copy of a node's disk from which an image is being made.
const ROUGH_IMAGE: &str = "image";

pub struct Local {
    place: Place,
    base_image: Option<String>,
}

impl Local {
    pub fn new(config: &Config) -> Self {
        let variable = crate::names::variable("GCLUSTER_BASE_IMAGE");
        Self { place: Place::local(), base_image: variable.or(config.file.local.base_image.clone()) }
    }
}

#[async_trait]
impl Provider for Local {
    fn place(&self) -> &Place {
        &self.place
    }

    async fn owner(&self) -> Result<String> {
        Ok(labels::fit(&names::local_user()))
    }

    fn poll_interval(&self) -> Duration {
        Duration::from_millis(500)
    }

    fn listings_lag(&self) -> bool {
        false
    }

    fn shares_home(&self) -> bool {
        true
    }

    fn store(&self) -> &dyn Store {
        self
    }

    fn gallery(&self) -> &dyn Gallery {
        self
    }

    async fn observe(&self, cluster: Option<&str>) -> Result<Vec<Node>> {
        observe(cluster).await
    }

    async fn resources(&self, cluster: Option<&str>) -> Result<Vec<Resource>> {
        let label =
            cluster.map_or(labels::CLUSTER.to_owned(), |cluster| format!("{}={cluster}", labels::CLUSTER));
        let (networks, volumes, images) =
            tokio::try_join!(list("network", cluster), list("volume", cluster), gallery::with_label(&label))?;
        let images = images.into_iter().map(|image| Resource::new(ROUGH_IMAGE, &image.id, image.labels));
        let resource = |kind, object: &Value| Resource {
            holds_data: kind == VOLUME && object["Labels"][NOTE_FOR].is_null(),
            ..Resource::new(kind, text(&object["Name"]), labels_of(&object["Labels"]))
        };
        let networks = networks.iter().map(|network| resource(NETWORK, network));
        Ok(networks.chain(volumes.iter().map(|volume| resource(VOLUME, volume))).chain(images).collect())
    }

    async fn survey(&self, template: &Template) -> Result<Box<dyn Site>> {
        Ok(Box::new(site::LocalSite::survey(template, self.base_image.clone()).await?))
    }

    fn now(&self) -> i64 {
        jiff::Timestamp::now().as_second()
    }

    async fn prices(&self, _entries: &[Entry]) -> Result<Prices> {
        Ok(Prices::default())
    }

    async fn admit(&self, _cluster: &str, _sources: &[Source]) -> Result<Option<String>> {
        Ok(None)
    }

    async fn stop(&self, nodes: &[Node]) -> Result<()> {
        on_nodes(&["stop"], nodes).run().await.map(drop)
    }

    async fn reboot(&self, nodes: &[Node]) -> Result<()> {
        on_nodes(&["restart"], nodes).run().await.map(drop)
    }

    async fn label(&self, nodes: &[Node], new: &Labels) -> Result<()> {
        let Some(first) = nodes.first() else { return Ok(()) };
        let ids: Vec<&str> = nodes.iter().map(|node| node.id.as_str()).collect();
        let keys = new.0.keys().cloned().collect::<Vec<_>>().join(",");
        let mut note = new.clone().with(NOTE_FOR, ids.join(",")).with(NOTE_KEYS, &keys);
        for shared in [labels::CLUSTER, labels::FORMAT, labels::OWNER, labels::RUN] {
            note = note.with(shared, first.label(shared));
        }
        let notes = list("volume", Some(first.cluster())).await?;
        let latest = notes.iter().map(note_time).max().unwrap_or_default();
        let name = format!("gcluster.{}.note-{}", first.cluster(), &names::random_id()[..8]);
        docker(&["volume", "create"]).labels(&note.with(NOTE_TIME, latest + 1)).args([name]).run().await?;
        for old in &notes {
            let labels = labels_of(&old["Labels"]);
            let covered =
                labels.get(NOTE_FOR).is_some_and(|list| list.split(',').all(|id| ids.contains(&id)));
            if covered && labels.get(NOTE_KEYS) == Some(&keys) {
                docker(&["volume", "rm", "--force", text(&old["Name"])]).run().await?;
            }
        }
        Ok(())
    }

    async fn wake(&self, nodes: &[Node]) -> Result<()> {
        on_nodes(&["start"], nodes).run().await.map(drop)
    }

    async fn terminate(&self, nodes: &[Node]) -> Result<()> {
        match on_nodes(&["rm", "--force", "--volumes"], nodes).run().await {
            Err(error) if !says_missing(&error) && !says(&error, &["in progress"]) => Err(error),
            _ => Ok(()),
        }
    }

    async fn remove(&self, resource: &Resource) -> Result<Removal> {
        if resource.kind == ROUGH_IMAGE {
            return self.delete_image(&resource.id, true).await.map(|()| Removal::Done);
        }
        let object = if resource.kind == NETWORK { "network" } else { "volume" };
        match docker(&[object, "rm", &resource.id]).run().await {
            Err(error) if says(&error, &["in use", "active endpoints"]) => Ok(Removal::InUse),
            Err(error) if !says_missing(&error) => Err(error),
            _ => Ok(Removal::Done),
        }
    }
}

fn on_nodes(words: &[&str], nodes: &[Node]) -> Docker {
    docker(words).args(nodes.iter().map(|node| &node.id))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn second(time: &Value) -> Option<i64> {
    text(time).parse().ok().map(jiff::Timestamp::as_second).filter(|second| *second > 0)
}

fn note_time(volume: &Value) -> u64 {
    text(&volume["Labels"][NOTE_TIME]).parse().unwrap_or_default()
}

async fn list(object: &str, cluster: Option<&str>) -> Result<Vec<Value>> {
    let filter = match cluster {
        Some(cluster) => format!("--filter=label={}={cluster}", labels::CLUSTER),
        None => format!("--filter=label={}", labels::CLUSTER),
    };
    let stopped_too = (object == "container").then_some("--all");
    docker(&[object, "ls", &filter]).args(stopped_too).inspect_as(object).await
}

async fn observe(cluster: Option<&str>) -> Result<Vec<Node>> {
    let (containers, mut notes) = tokio::try_join!(list("container", cluster), list("volume", cluster))?;
    let mut nodes: Vec<Node> = containers.iter().map(node).collect();
    notes.sort_by_key(note_time);
    for note in notes.iter().map(|note| &note["Labels"]) {
        for node in nodes.iter_mut().filter(|node| text(&note[NOTE_FOR]).contains(&node.id)) {
            node.labels.0.extend(
                text(&note[NOTE_KEYS]).split(',').map(|key| (key.to_owned(), text(&note[key]).to_owned())),
            );
        }
    }
    Ok(nodes)
}

fn node(container: &Value) -> Node {
    let (state, network) = (&container["State"], &container["NetworkSettings"]);
    let own_network = &network["Networks"][text(&container["HostConfig"]["NetworkMode"])];
    let port = text(&network["Ports"]["22/tcp"][0]["HostPort"]).parse().ok();
    let id: String = text(&container["Id"]).chars().take(12).collect();
    Node {
        launch_index: 0,
        instance_type: "container".into(),
        market: Market::Local,
        zone: "local".into(),
        state: match text(&state["Status"]) {
            "running" | "paused" => NodeState::Running,
            "restarting" => NodeState::Pending,
            "removing" | "dead" => NodeState::Ending,
            _ => NodeState::Stopped,
        },
        reason: (state["Status"] == "exited")
            .then(|| format!("the container exited with status {}", state["ExitCode"])),
        ended_on_request: false,
        restarts_itself: false,
        remedy: None,
        spot_request: None,
        launched: second(&state["StartedAt"]),
        ended: second(&state["FinishedAt"]).filter(|_| state["Status"] == "exited"),
        public_ip: None,
        private_ip: text(&own_network["IPAddress"]).parse().ok(),
        ssh: port.map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port))),
        labels: labels_of(&container["Config"]["Labels"]),
        id,
    }
}
