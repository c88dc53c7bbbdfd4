//! Whether a cluster's nodes could run a job.

use std::collections::BTreeMap;
use std::str::FromStr;

use super::job::Job;
use crate::model::{Cluster, Error, Gpus, Result, text};
use crate::ports::Remote;

/// For each node: a number, a model, or both.
#[derive(Clone, Debug, Default)]
pub struct GpuRequest {
    pub model: Option<String>,
    pub count: Option<u32>,
}

impl FromStr for GpuRequest {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Ok(count) = text.trim().to_lowercase().trim_start_matches("gpu:").parse() {
            return Ok(Self { model: None, count: Some(count) });
        }
        let gpus: Gpus = text.parse().map_err(|fault| format!("{fault}, or a number"))?;
        Ok(Self { count: Some(gpus.per_node()), model: Some(gpus.model) })
    }
}

/// What a node that runs jobs has, or will have once it is launched.
struct Shape {
    name: String,
    gpus: u32,
    cpus: u32,
    /// What Slurm lets jobs ask for.
    memory_mib: u32,
}

/// What a job asks of each node.
pub struct Fit {
    pub gpus: u32,
    pub cpus: Option<u32>,
    /// Those are just its GPUs' share, and so may shrink with the nodes.
    pub has_cpu_share: bool,
    /// The nodes that it must avoid.
    pub excluded: Vec<String>,
}

/// What the master says of its cluster.
pub struct Survey {
    shapes: Vec<Shape>,
    facts: Vec<String>,
}

impl Survey {
    pub async fn take(master: &Remote) -> Result<Self> {
        let reply = master.ask(include_str!("scripts/survey.sh"), &[""], b"").await?;
        let mut survey = Self { shapes: Vec::new(), facts: Vec::new() };
        for line in String::from_utf8_lossy(&reply).lines() {
            let number = |text: &str| text.parse::<u32>().unwrap_or_default();
            match Vec::from_iter(line.split(' '))[..] {
                [fact] => survey.facts.push(fact.to_owned()),
                [name, _, "true", gpus, cpus, _, memory, ..] => survey.shapes.push(Shape {
                    name: name.to_owned(),
                    gpus: number(gpus),
                    cpus: number(cpus),
                    memory_mib: (f64::from(number(memory)) * 0.95) as u32,
                }),
                _ => {}
            }
        }
        Ok(survey)
    }

    /// One of `slurm`, `apptainer`, `events`, `deadlines`, `shared-home` and `pause`.
    pub fn has(&self, fact: &str) -> bool {
        self.facts.iter().any(|it| it == fact)
    }

    /// Refuses a job that the cluster could never run.
    pub fn fit(&self, cluster: &Cluster, job: &Job, asked: &GpuRequest) -> Result<Fit> {
        let name = &cluster.name;
        if cluster.alive().count() > 1 && !self.has("shared-home") {
            let error =
                Error::usage(format!("{name} has no shared home, where a job's code and output are kept"));
            return Err(error.hint("start a cluster without `share_home = false`, or use `sbatch` yourself"));
        }
        let most = |of: fn(&Shape) -> u32| self.shapes.iter().map(of).max().unwrap_or_default();
        let (gpus, cpus) = (asked.count.unwrap_or(most(|it| it.gpus).min(1)), job.cpus.unwrap_or(1));
        // A node that is yet to come is like the last that has.
        let model_of = |shape: &Shape| {
            let node = cluster.node(&shape.name).ok().or(cluster.alive().last());
            node.map(|node| node.gpus().model).unwrap_or_default()
        };
        let wanted = asked.model.clone().map(|model| Gpus { model, count: None });
        let is_other = |shape: &&Shape| {
            let model = model_of(shape);
            !model.is_empty() && wanted.as_ref().is_some_and(|wanted| !wanted.is_model(&model))
        };
        let memory = job.memory.map_or(0, |it| it.mib);
        if memory > most(|it| it.memory_mib) && !self.shapes.is_empty() {
            let has = most(|it| it.memory_mib);
            return Err(Error::usage(format!(
                "the job needs {memory}M of memory, and no node of {name} offers over {has}M"
            ))
            .hint("ask for less, or use a cluster of a larger `instance_type`"));
        }
        let fits =
            |it: &&Shape| it.gpus >= gpus && it.cpus >= cpus && it.memory_mib >= memory && !is_other(it);
        let (shapes, fitting) = (self.shapes.iter().filter(fits), self.shapes.iter().filter(fits).count());
        if fitting >= job.nodes as usize {
            // Slurm does not count memory here, so a job holds its share by holding that share of the CPUs.
            let for_memory = |it: &Shape| {
                (u64::from(it.cpus) * u64::from(memory)).div_ceil(it.memory_mib.max(1).into()) as u32
            };
            let held = shapes.clone().map(for_memory).min().unwrap_or(0);
            let is_own =
                |flag: &String| ["--cpus", "-c", "--ntasks", "-n"].iter().any(|it| flag.starts_with(it));
            let share = shapes.map(|it| it.cpus / it.gpus.max(1) * gpus).min();
            let share = share
                .filter(|share| *share > gpus.min(1) && job.cpus.is_none() && !job.sbatch.iter().any(is_own));
            let held = Some(held).filter(|held| *held > job.cpus.or(share).unwrap_or(1));
            return Ok(Fit {
                gpus,
                cpus: held.or(job.cpus).or(share),
                has_cpu_share: share.is_some() && held.is_none(),
                excluded: self.shapes.iter().filter(is_other).map(|it| it.name.clone()).collect(),
            });
        }

        let mut kinds = BTreeMap::<String, u32>::new();
        for shape in &self.shapes {
            *kinds.entry(describe(shape.gpus, &model_of(shape), shape.cpus)).or_default() += 1;
        }
        let has = Vec::from_iter(
            kinds.iter().map(|(kind, count)| format!("{} with {kind}", text::count(*count, "node"))),
        );
        let has = if has.is_empty() { "no node that runs jobs".to_owned() } else { has.join(", and ") };
        let needs = describe(gpus, asked.model.as_deref().unwrap_or_default(), cpus);
        let error = Error::usage(format!(
            "the job needs {} with {needs}, and {name} has {has}",
            text::count(job.nodes, "node")
        ));
        if fitting > 0 || self.shapes.is_empty() {
            let missing = job.nodes as usize - fitting;
            return Err(error.hint(format!(
                "ask for fewer nodes, or add some with `gcluster addnode {name} -n {missing}`"
            )));
        }
        let each = most(|it| it.gpus);
        let spread = (gpus * job.nodes).div_ceil(each.max(1));
        let can_spread = each > 0 && gpus > each && spread as usize <= self.shapes.len();
        let spread = can_spread.then(|| {
            format!("--gpus and --cpus count for each node; `--nodes {spread} --gpus {each}` spreads the job")
        });
        let other = "ask for no more than a node has, or give `run` a new name and such as `--gpus L4:4` for a cluster that fits";
        Err(spread.into_iter().fold(error, Error::hint).hint(other))
    }
}

fn describe(gpus: u32, model: &str, cpus: u32) -> String {
    let noun = if gpus == 0 || model.is_empty() { "GPU".to_owned() } else { format!("{model} GPU") };
    format!("{} and {}", text::count(gpus, &noun), text::count(cpus, "CPU"))
}
