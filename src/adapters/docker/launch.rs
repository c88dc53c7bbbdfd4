//! Making a local cluster's network, home and containers.

use std::time::Duration;

use async_trait::async_trait;
use futures::{StreamExt, stream};
use tokio::sync::OnceCell;

use super::command::{docker, labels_of, says, says_missing};
use super::{base_image, images, list_nodes, volumes};
use crate::adapters::name_taken;
use crate::model::{
    GpuSet, Labels, Launch, LaunchError, Market, Node, Offer, Port, Preflight, Resource, Result, Template,
    VolumeSpec, error, labels, names,
};
use crate::node;
use crate::ports::{Events, Launcher};

const ENTRY: &str = include_str!("entry.sh");
const STAND_IN_SMI: &str = include_str!("stand-in-smi.sh");

pub struct DockerLauncher {
    preflight: Preflight,
    base: String,
    image: OnceCell<String>,
    share_home: bool,
    volumes: Vec<VolumeSpec>,
    real_gpus: usize,
    events: Events,
}

impl DockerLauncher {
    pub async fn new(template: &Template, base: Option<String>, events: &Events) -> Result<Self> {
        let base = match base {
            Some(base) => base,
            None => base_image::default_base().await?,
        };
        let pools = template.pools();
        let wants_gpus = pools.iter().any(|pool| pool.spec.gpus.is_some());
        let real = if wants_gpus { real_gpus().await } else { Vec::new() };
        let mut preflight = Preflight::default();
        let (own, base_id) = tokio::try_join!(images::with_label(labels::IMAGE), base_image::id_of(&base))?;
        for pool in &pools {
            // Any other image is the cloud's, and the base is used instead.
            let own = own.iter().find(|it| [&it.id, &it.name].contains(&&pool.spec.image.0));
            preflight.images.push(own.map(|it| it.id.clone()).or(base_id.clone()).unwrap_or_default());
            let gpus = pool.spec.gpus.as_ref().map(|wanted| {
                let count = wanted.per_node();
                match real.len() >= count as usize {
                    true => GpuSet { count, model: real[0].clone(), stand_in: false },
                    false => GpuSet { count, model: wanted.model.clone(), stand_in: true },
                }
            });
            preflight.offers.push(vec![Offer {
                market: Market::Local,
                zone: "local".into(),
                instance_type: "container".into(),
                preference: 0,
                vcpus: 0,
                gpus: gpus.unwrap_or_default(),
                price: Some(0.0),
                floor: 0.0,
                quota: String::new(),
                bound: Some(0.0),
                image: own.map_or(&base, |it| &it.name).clone(),
                terms: own.map(|it| it.id.as_str()).into(),
            }]);
        }
        if preflight.offers.iter().flatten().any(|offer| offer.gpus.stand_in) {
            let note = "The GPUs are stand-ins: schedulers see them, but CUDA will not run.";
            preflight.notes.push(note.into());
        } else if wants_gpus {
            preflight.notes.push(format!("The nodes share this machine's {} GPUs.", real.len()));
        }
        preflight.notes.extend(ignored_settings(template, wants_gpus));
        Ok(Self {
            preflight,
            base,
            image: OnceCell::new(),
            share_home: template.share_home && !template.volumes.iter().any(|it| it.table.mount.0 == "/home"),
            volumes: template.volumes.clone(),
            real_gpus: real.len(),
            events: events.clone(),
        })
    }

    async fn image(&self) -> Result<&String> {
        self.image.get_or_try_init(|| base_image::ensure(&self.base, &self.events)).await
    }

    async fn run_container(&self, launch: &Launch, number: u32) -> Result<String> {
        let cluster = launch.labels.get(labels::CLUSTER).unwrap_or_default();
        let (node, gpus) = (names::node(number), &launch.offer.gpus);
        let mut run = docker(&["run", "--detach", "--tty", "--pull=never", "--publish=127.0.0.1::22"])
            .args([format!("--name=gcluster.{cluster}.{node}"), format!("--hostname={node}")])
            .args([format!("--network={}", network_name(cluster))])
            .args(["--tmpfs=/run", "--tmpfs=/run/lock", "--shm-size=1g", "--cgroupns=private"])
            .args(["--restart=on-failure", "--stop-signal=SIGRTMIN+3"])
            // For the mounts in the entry script, which drops the capability before systemd starts.
            .args(["--cap-add=SYS_ADMIN", "--security-opt=apparmor=unconfined"])
            .labels(&launch.labels.clone().with(labels::FIRST_NODE, number))
            .variable("GCLUSTER_BOOT_KEY", &launch.boot.host_key.private_openssh())
            .variable("GCLUSTER_INSTANCE", &launch.token)
            .variable("GCLUSTER_BOOT_SCRIPT", &node::shell_lines(&launch.boot)?);
        let mount =
            |source: String, target: &str| format!("--mount=type=volume,source={source},target={target}");
        if self.share_home {
            // If a `terminate` has just removed the volume, Docker makes it again, and it must be findable.
            let kept = [labels::CLUSTER, labels::OWNER, labels::RUN]
                .map(|key| format!("volume-label={key}={}", launch.labels.get(key).unwrap_or_default()));
            run = run.args([format!("{},{}", mount(home_name(cluster), "/home"), kept.join(","))]);
        }
        for VolumeSpec { name, table } in &self.volumes {
            run = run.args([mount(volumes::docker_name(name), &table.mount.0)]);
        }
        if gpus.stand_in {
            run = run
                .variable("GCLUSTER_STAND_INS", &gpus.count.to_string())
                .variable("GCLUSTER_STAND_IN_MODEL", &gpus.model)
                .variable("GCLUSTER_STAND_IN_SMI", STAND_IN_SMI);
        } else if gpus.count > 0 {
            let first = (number.saturating_sub(1) * gpus.count) as usize;
            let indexes = (first..).take(gpus.count as usize).map(|index| index % self.real_gpus);
            let indexes: Vec<String> = indexes.map(|index| index.to_string()).collect();
            run = run.args([format!("--gpus=\"device={}\"", indexes.join(","))]);
        }
        let image = match launch.offer.terms.as_str() {
            Some(own) => own,
            None => self.image().await?,
        };
        run.args(["--entrypoint=/bin/bash", image, "-c", ENTRY]).run().await
    }
}

#[async_trait]
impl Launcher for DockerLauncher {
    fn preflight(&self) -> &Preflight {
        &self.preflight
    }

    async fn warm_up(&self) -> Result<()> {
        self.image().await.map(drop)
    }

    async fn prepare(&self, labels: &Labels, _ports: &[Port], _exclusive: bool) -> Result<()> {
        let cluster = labels.get(labels::CLUSTER).unwrap_or_default();
        create_or_adopt("network", &network_name(cluster), labels).await?;
        if self.share_home {
            create_or_adopt("volume", &home_name(cluster), labels).await?;
        }
        Ok(())
    }

    fn made(&self) -> Vec<Resource> {
        Vec::new()
    }

    async fn launch(&self, launch: &Launch) -> Result<Vec<Node>, LaunchError> {
        let numbers = stream::iter(launch.first..launch.first + launch.count);
        let started: Vec<_> =
            numbers.map(|number| self.run_container(launch, number)).buffered(8).collect().await;
        let ids = error::all(started)?;
        let mut nodes = list_nodes(launch.labels.get(labels::CLUSTER)).await?;
        nodes.retain(|node| ids.iter().any(|id| id.starts_with(&node.id)));
        Ok(nodes)
    }
}

fn ignored_settings(template: &Template, wants_gpus: bool) -> impl Iterator<Item = String> {
    let has_type = !wants_gpus && !template.workers.instance_type.is_empty();
    let has_ports = !template.ports.is_empty();
    let has_id = template.volumes.iter().any(|volume| volume.table.id.is_some());
    let notes = [
        (has_type, "Containers have no instance type; a template's `gpus` gives them GPUs."),
        (has_ports, "`ports` are not published: a local cluster has only SSH, on loopback."),
        (has_id, "A volume with an `id` is the cloud's, so a Docker volume of its name stands in."),
        (!template.buckets.is_empty(), "Containers have no role, so `buckets` has no effect."),
        (template.efa, "Containers have no EFA, so `efa` has no effect."),
    ];
    notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note.to_owned())
}

fn network_name(cluster: &str) -> String {
    format!("gcluster-{cluster}")
}

fn home_name(cluster: &str) -> String {
    format!("gcluster.{cluster}.home")
}

async fn create_or_adopt(object: &str, name: &str, labels: &Labels) -> Result<()> {
    match docker(&[object, "inspect", "--format={{json .Labels}}", name]).run().await {
        Ok(json) => {
            let found = labels_of(&serde_json::from_str(&json).unwrap_or_default());
            let is_ours = found.get(labels::CLUSTER) == labels.get(labels::CLUSTER);
            if is_ours { Ok(()) } else { Err(name_taken(&format!("Docker {object}"), name)) }
        }
        Err(error) if !says_missing(&error) => Err(error),
        Err(_) => match docker(&[object, "create"]).labels(labels).args([name]).run().await {
            Err(error) if says(&error, &["address pool"]) => {
                Err(error.hint("Docker has run out of networks; terminate a local cluster"))
            }
            outcome => outcome.map(drop),
        },
    }
}

/// The models of the GPUs that Docker can hand to containers.
async fn real_gpus() -> Vec<String> {
    let runtimes = docker(&["info", "--format={{json .Runtimes}}"]).run().await;
    if !runtimes.is_ok_and(|runtimes| runtimes.contains("\"nvidia\"")) {
        return Vec::new();
    }
    let mut smi = tokio::process::Command::new("nvidia-smi");
    let listing = smi.args(["--query-gpu=name", "--format=csv,noheader"]).kill_on_drop(true).output();
    let model = |name: &str| name.trim().trim_start_matches("NVIDIA ").to_owned();
    match tokio::time::timeout(Duration::from_secs(20), listing).await {
        Ok(Ok(it)) if it.status.success() => String::from_utf8_lossy(&it.stdout).lines().map(model).collect(),
        _ => Vec::new(),
    }
}
