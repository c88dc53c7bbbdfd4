//! Nodes as Docker containers with real systemd and sshd.

mod base_image;
mod command;
mod images;
mod launch;
mod volumes;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;

use self::command::{DockerCommand, docker, labels_of, says, says_missing};
use crate::adapters::env;
use crate::model::{
    Capabilities, Labels, Location, Market, Node, NodeState, ProviderSettings, Region, Removal, Resource,
    Result, Template, labels,
};
use crate::ports::{Backend, Events, Images, Launcher, Power, Provider, Registry, Volumes};

/// A container's labels never change, so a later one is put on an empty volume, with this label
/// listing the containers that it is for.
const NOTE_FOR: &str = "gcluster-note-for";
const NOTE_TIME: &str = "gcluster-note-time";
const NOTE_KEYS: &str = "gcluster-note-keys";
const NETWORK: &str = "Docker network";
const VOLUME: &str = "Docker volume";
/// A copy of a node's disk from which an image is being made.
const TEMPORARY_IMAGE: &str = "image";

pub struct Docker {
    location: Location,
    base_image: Option<String>,
    events: Events,
}

const CAPABILITIES: Capabilities = Capabilities {
    name: "local",
    title: "local Docker",
    flag: Some("--local"),
    is_billed: false,
    is_remote: false,
    has_machines: false,
    has_existing_hosts: false,
    shares_home: true,
    enforces_max_price: true,
    listings_lag: false,
    poll_interval: Duration::from_millis(500),
};

pub struct DockerBackend;

#[async_trait]
impl Backend for DockerBackend {
    fn capabilities(&self) -> &'static Capabilities {
        &CAPABILITIES
    }

    fn aliases(&self) -> &'static [&'static str] {
        &["docker"]
    }

    fn is_node_id(&self, word: &str) -> bool {
        word.len() == 12 && word.chars().all(|c| c.is_ascii_hexdigit())
    }

    fn has_region(&self, _: &Region) -> bool {
        false
    }

    fn locate(&self, _: &ProviderSettings, _: Option<&Region>) -> Location {
        Location { provider: &CAPABILITIES, region: "local".into(), profile: None, project: None }
    }

    async fn open(&self, location: &Location, registry: &Registry) -> Result<Arc<dyn Provider>> {
        let base_image = env::variable("GCLUSTER_BASE_IMAGE").or(registry.settings.local.base_image.clone());
        Ok(Arc::new(Docker { location: location.clone(), base_image, events: registry.events.clone() }))
    }
}

#[async_trait]
impl Provider for Docker {
    fn location(&self) -> &Location {
        &self.location
    }

    async fn owner(&self) -> Result<String> {
        Ok(labels::fit(&env::local_user()))
    }

    async fn list(&self, cluster: Option<&str>) -> Result<Vec<Node>> {
        list_nodes(cluster).await
    }

    async fn resources(&self, cluster: Option<&str>) -> Result<Vec<Resource>> {
        let label = cluster_label(cluster);
        let (networks, volumes, images) =
            tokio::try_join!(list("network", cluster), list("volume", cluster), images::with_label(&label))?;
        let images = images.into_iter().map(|image| Resource::new(TEMPORARY_IMAGE, &image.id, image.labels));
        let resource = |kind, object: &Value| Resource {
            holds_data: kind == VOLUME && object["Labels"][NOTE_FOR].is_null(),
            ..Resource::new(kind, text(&object["Name"]), labels_of(&object["Labels"]))
        };
        let networks = networks.iter().map(|network| resource(NETWORK, network));
        Ok(networks.chain(volumes.iter().map(|volume| resource(VOLUME, volume))).chain(images).collect())
    }

    async fn resolve(&self, template: &Template) -> Result<Box<dyn Launcher>> {
        Ok(Box::new(launch::DockerLauncher::new(template, self.base_image.clone(), &self.events).await?))
    }

    fn now(&self) -> i64 {
        jiff::Timestamp::now().as_second()
    }

    async fn tag(&self, nodes: &[Node], new: &Labels) -> Result<()> {
        let Some(first) = nodes.first() else { return Ok(()) };
        let ids: Vec<&str> = nodes.iter().map(|node| node.id.as_str()).collect();
        let keys = new.0.keys().cloned().collect::<Vec<_>>().join(",");
        let mut note = new.clone().with(NOTE_FOR, ids.join(",")).with(NOTE_KEYS, &keys);
        for shared in [labels::CLUSTER, labels::FORMAT, labels::OWNER, labels::RUN] {
            note = note.with(shared, first.label(shared));
        }
        let notes = list("volume", Some(first.cluster())).await?;
        let latest = notes.iter().map(note_time).max().unwrap_or_default();
        let name = format!("gcluster.{}.note-{}", first.cluster(), &env::random_id()[..8]);
        docker(&["volume", "create"]).labels(&note.with(NOTE_TIME, latest + 1)).args([name]).run().await?;
        for old in &notes {
            let labels = labels_of(&old["Labels"]);
            let covered = labels.get(NOTE_FOR).is_some_and(|it| it.split(',').all(|id| ids.contains(&id)));
            if covered && labels.get(NOTE_KEYS) == Some(&keys) {
                docker(&["volume", "rm", "--force", text(&old["Name"])]).run().await?;
            }
        }
        Ok(())
    }

    async fn terminate(&self, nodes: &[Node]) -> Result<()> {
        match on_nodes(&["rm", "--force", "--volumes"], nodes).run().await {
            Err(error) if !says_missing(&error) && !says(&error, &["in progress"]) => Err(error),
            _ => Ok(()),
        }
    }

    fn power(&self) -> Result<&dyn Power> {
        Ok(self)
    }

    fn storage(&self) -> Result<&dyn Volumes> {
        Ok(self)
    }

    fn image_store(&self) -> Result<&dyn Images> {
        Ok(self)
    }

    async fn remove(&self, resource: &Resource) -> Result<Removal> {
        if resource.kind == TEMPORARY_IMAGE {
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

#[async_trait]
impl Power for Docker {
    async fn stop(&self, nodes: &[Node]) -> Result<()> {
        on_nodes(&["stop"], nodes).run().await.map(drop)
    }

    async fn start(&self, nodes: &[Node]) -> Result<()> {
        on_nodes(&["start"], nodes).run().await.map(drop)
    }

    async fn reboot(&self, nodes: &[Node]) -> Result<()> {
        on_nodes(&["restart"], nodes).run().await.map(drop)
    }
}

fn on_nodes(words: &[&str], nodes: &[Node]) -> DockerCommand {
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

fn cluster_label(cluster: Option<&str>) -> String {
    cluster.map_or(labels::CLUSTER.to_owned(), |cluster| format!("{}={cluster}", labels::CLUSTER))
}

async fn list(object: &str, cluster: Option<&str>) -> Result<Vec<Value>> {
    let filter = format!("--filter=label={}", cluster_label(cluster));
    let stopped_too = (object == "container").then_some("--all");
    docker(&[object, "ls", &filter]).args(stopped_too).inspect_as(object).await
}

async fn list_nodes(cluster: Option<&str>) -> Result<Vec<Node>> {
    let (containers, mut notes) = tokio::try_join!(list("container", cluster), list("volume", cluster))?;
    let mut nodes: Vec<Node> = containers.iter().map(node).collect();
    notes.sort_by_key(note_time);
    for note in notes.iter().map(|note| &note["Labels"]) {
        let label = |key: &str| (key.to_owned(), text(&note[key]).to_owned());
        for node in nodes.iter_mut().filter(|node| text(&note[NOTE_FOR]).contains(&node.id)) {
            node.labels.0.extend(text(&note[NOTE_KEYS]).split(',').map(label));
        }
    }
    Ok(nodes)
}

fn node(container: &Value) -> Node {
    let (state, network) = (&container["State"], &container["NetworkSettings"]);
    let own_network = &network["Networks"][text(&container["HostConfig"]["NetworkMode"])];
    let port = text(&network["Ports"]["22/tcp"][0]["HostPort"]).parse().ok();
    let has_exited = state["Status"] == "exited";
    Node {
        id: text(&container["Id"]).chars().take(12).collect(),
        launch_index: 0,
        instance_type: "container".into(),
        market: Market::Local,
        zone: "local".into(),
        state: match text(&state["Status"]) {
            "running" | "paused" => NodeState::Running,
            "restarting" => NodeState::Pending,
            "removing" | "dead" => NodeState::Terminating,
            _ => NodeState::Stopped,
        },
        reason: has_exited.then(|| format!("the container exited with status {}", state["ExitCode"])),
        ended_on_request: false,
        restarts_itself: false,
        proxy: None,
        remedy: None,
        spot_request: None,
        launched: second(&state["StartedAt"]),
        ended: second(&state["FinishedAt"]).filter(|_| has_exited),
        public_ip: None,
        private_ip: text(&own_network["IPAddress"]).parse().ok(),
        ssh: port.map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port))),
        labels: labels_of(&container["Config"]["Labels"]),
    }
}
