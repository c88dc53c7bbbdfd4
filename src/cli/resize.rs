//! `addnode`, `removenode` and `resize`.

use super::access::{self, Books};
use super::change::{self, Change, Outcome, Shortfall};
use super::globals::{Globals, check_count};
use super::ssh_config;
use crate::cluster::Cluster;
use crate::config::values::{Dollars, Image, InstanceType, MarketChoice, NodeCount, Zone};
use crate::config::{Config, Machines, Template};
use crate::engine::Interrupts;
use crate::error::{Error, Kind, Result};
use crate::find::Found;
use crate::ssh::Login;
use crate::{names, ui};

#[derive(clap::Args, Default)]
pub struct AddArgs {
    /// The cluster; not needed if you have only one
    name: Option<String>,
    /// How many. Default: 1
    #[arg(short, long, value_name = "N")]
    num_nodes: Option<NodeCount>,
    /// Their names, such as node007. Default: the lowest that are free
    #[arg(short, long, value_name = "NODE", value_delimiter = ',')]
    alias: Vec<String>,
    /// Their image, instead of the template's
    #[arg(short, long, value_name = "IMAGE")]
    image_id: Option<Image>,
    /// Their type, or several in order of preference
    #[arg(short = 'I', long, value_name = "TYPE", value_delimiter = ',')]
    instance_type: Vec<InstanceType>,
    /// Use spot, at no more than this many dollars a node-hour
    #[arg(short, long, value_name = "PRICE")]
    bid: Option<Dollars>,
    /// Must be the cluster's own zone
    #[arg(short = 'z', long, value_name = "ZONE")]
    availability_zone: Option<Zone>,
    #[arg(short = 'x', long, hide = true)]
    no_create: bool,
}

#[derive(clap::Args)]
pub struct Leave {
    /// Do not wait for their jobs: signal and requeue them
    #[arg(short, long)]
    force: bool,
    /// Do not ask; the same as --yes
    #[arg(short, long)]
    confirm: bool,
}

#[derive(clap::Args)]
pub struct RemoveArgs {
    /// The cluster, if you have several; then the nodes. Default: the last that have no job
    #[arg(value_name = "NODE")]
    words: Vec<String>,
    /// How many, if none is named. Default: 1
    #[arg(short, long, value_name = "N")]
    num_nodes: Option<NodeCount>,
    /// More nodes
    #[arg(short, long, value_name = "NODE", value_delimiter = ',')]
    aliases: Vec<String>,
    #[arg(short, long, hide = true)]
    keep_instance: bool,
    #[command(flatten)]
    leave: Leave,
}

#[derive(clap::Args)]
pub struct ResizeArgs {
    /// The cluster, if you have several; and its new size, the master included
    #[arg(value_name = "SIZE", required = true)]
    words: Vec<String>,
    #[command(flatten)]
    leave: Leave,
}

struct Resizing<'a> {
    globals: &'a Globals,
    config: Config,
    found: Found,
    login: Login,
}

pub async fn add(globals: &Globals, args: AddArgs) -> Result<()> {
    if args.no_create {
        return Err(Error::usage("gcluster takes in only nodes that it has launched")
            .hint("remove -x; `gcluster start` sets up any that a killed command left"));
    }
    let resizing = Resizing::open(globals, args.name.as_deref()).await?;
    let change = resizing.begin().await?;
    let numbers = args.numbers(&change.books.record.template, &change.cluster)?;
    resizing.grow(change, &numbers, &args).await
}

pub async fn remove(globals: &Globals, args: RemoveArgs) -> Result<()> {
    if args.keep_instance {
        return Err(Error::usage("a node cannot be kept outside its cluster: it would bill unseen")
            .hint("remove -k; `gcluster get --node` saves its files first"));
    }
    let is_named = args.words.first().is_some_and(|first| !names::looks_like_node(first));
    let (name, nodes) = args.words.split_at(usize::from(is_named));
    let nodes = [nodes, &args.aliases].concat();
    if !nodes.is_empty() && args.num_nodes.is_some() {
        return Err(Error::usage("both nodes and a number of them are given").hint("give one or the other"));
    }
    let resizing = Resizing::open(globals, name.first().map(String::as_str)).await?;
    let mut books = resizing.look().await?;
    let numbers = match &nodes[..] {
        [] => resizing.pick(&mut books, args.num_nodes.map_or(1, |count| count.0)).await?,
        nodes => {
            nodes.iter().map(|node| resizing.worker(&books.record.template, node)).collect::<Result<_>>()?
        }
    };
    resizing.shrink(books, &numbers, &args.leave).await
}

pub async fn resize(globals: &Globals, args: ResizeArgs) -> Result<()> {
    check_count(&args.words, 1..=2, "resize [NAME] SIZE")?;
    let (name, size) = args.words.split_at(args.words.len() - 1);
    let NodeCount(size) =
        size[0].parse().map_err(|fault: String| Error::usage(fault).hint("the size counts the master"))?;
    let resizing = Resizing::open(globals, name.first().map(String::as_str)).await?;
    let mut books = resizing.look().await?;
    if let Some(surplus @ 1..) = books.record.template.wanted_size().checked_sub(size) {
        let numbers = resizing.pick(&mut books, surplus).await?;
        return resizing.shrink(books, &numbers, &args.leave).await;
    }
    let change = resizing.begin().await?;
    let template = &change.books.record.template;
    let numbers: Vec<u32> =
        template.free_numbers().take(size.saturating_sub(template.wanted_size()) as usize).collect();
    resizing.grow(change, &numbers, &AddArgs::default()).await
}

impl AddArgs {
    fn numbers(&self, template: &Template, cluster: &Cluster) -> Result<Vec<u32>> {
        let zone = &cluster.node("master")?.zone;
        if self.availability_zone.as_ref().is_some_and(|wanted| wanted.0 != *zone) {
            return Err(
                Error::usage(format!("all nodes of {} are in {zone}", cluster.name)).hint("remove -z")
            );
        }
        let count = self.num_nodes.map_or(self.alias.len().max(1), |count| count.0 as usize);
        NodeCount::try_from(i64::from(template.wanted_size()) + count as i64).map_err(Error::usage)?;
        if self.alias.is_empty() {
            return Ok(template.free_numbers().take(count).collect());
        }
        let mut numbers = Vec::new();
        for alias in &self.alias {
            let is_free = |number: &u32| {
                (1..1000).contains(number) && !template.roster().contains(number) && !numbers.contains(number)
            };
            numbers.push(names::number(alias).filter(is_free).ok_or_else(|| {
                Error::usage(format!("{alias:?} is taken, or is not a name from node001 to node999"))
                    .hint("remove -a")
            })?);
        }
        match numbers.len() == count {
            true => Ok(numbers),
            false => Err(Error::usage(format!("-n asks for {count} nodes, and -a names {}", numbers.len()))
                .hint("remove -n")),
        }
    }

    /// None if no flag changes them.
    fn machines(&self, usual: &Machines) -> Option<Machines> {
        let mut machines = usual.clone();
        if !self.instance_type.is_empty() {
            (machines.instance_type, machines.gpus) = (self.instance_type.clone(), None);
        }
        if self.bid.is_some() {
            (machines.market, machines.max_price) = (MarketChoice::Spot, self.bid);
        }
        machines.image = self.image_id.clone().unwrap_or(machines.image);
        Some(machines).filter(|machines| machines != usual)
    }
}

impl<'a> Resizing<'a> {
    async fn open(globals: &'a Globals, name: Option<&str>) -> Result<Self> {
        let config = globals.lenient_config();
        let found = globals.find(&config, name, false).await?;
        access::require_checked(&found.cluster)?;
        Ok(Self { globals, login: access::open_way_in(&found, &config).await?, config, found })
    }

    async fn look(&self) -> Result<Books> {
        Books::enter(&*self.found.provider, &self.found.cluster, &self.config, self.login.clone(), false)
            .await
    }

    async fn begin(&self) -> Result<Change<'_>> {
        Change::begin(&*self.found.provider, &self.found.cluster, &self.config, &self.login).await
    }

    /// A lost worker counts too, since the cluster still wants it.
    fn worker(&self, template: &Template, word: &str) -> Result<u32> {
        let (cluster, lost) =
            (&self.found.cluster, names::number(word).filter(|it| template.roster().contains(it)));
        match lost.map_or_else(|| cluster.node(word).map(|node| node.number()), Ok) {
            Ok(names::MASTER) => Err(Error::usage("the master cannot be removed: the home folder is on it")
                .hint(format!(
                    "`gcluster stop {0}` keeps it stopped, and `gcluster terminate {0}` ends it",
                    cluster.name
                ))),
            number => number.map_err(|error| Error { kind: Kind::Usage, ..error }),
        }
    }

    /// Lost workers first, then those without a job, the highest first.
    async fn pick(&self, books: &mut Books, count: u32) -> Result<Vec<u32>> {
        let (cluster, mut numbers) = (&self.found.cluster, Vec::from_iter(books.record.template.roster()));
        if count as usize > numbers.len() {
            let has = ui::count(numbers.len(), "worker");
            return Err(Error::usage(format!(
                "{} has {has}, and its master cannot be removed",
                cluster.name
            )));
        }
        let busy = books.helm.look_out(true).await?.demand.unwrap_or_default().busy;
        numbers.reverse();
        numbers.sort_by_key(|number| {
            (cluster.alive().any(|node| node.number() == *number), busy.contains(number))
        });
        numbers.truncate(count as usize);
        numbers.sort_unstable();
        Ok(numbers)
    }

    async fn grow(&self, change: Change<'_>, numbers: &[u32], args: &AddArgs) -> Result<()> {
        let template = &change.books.record.template;
        let wanted = template.with_nodes(numbers, args.machines(&template.workers).as_ref());
        let (shortfall, was_ready) =
            (Shortfall::UpTo(change.missing().len() as u32), change.cluster.state() == "ready");
        match change.apply(wanted, shortfall, !self.globals.yes).await {
            Ok(outcome) => self.report(&outcome),
            Err(error) if was_ready && error.kind != Kind::Interrupted => {
                Err(self.restore(error, false).await)
            }
            Err(error) => Err(error),
        }
    }

    async fn shrink(&self, mut books: Books, numbers: &[u32], leave: &Leave) -> Result<()> {
        if !self.globals.yes && !leave.confirm {
            let (nodes, name) = (names::list(numbers), &self.found.cluster.name);
            ui::confirm(
                &[format!(
                    "{nodes} of {name} will be terminated, with /scratch and all else that is not shared."
                )],
                "Remove?",
            )?;
        }
        let drained = async {
            loop {
                if !leave.force {
                    change::await_jobs(&mut books.helm, &books.record, numbers).await?;
                }
                let mut change = self.begin().await?;
                if leave.force {
                    change.evict(numbers).await;
                // Another change may have opened the nodes again meanwhile.
                } else if change
                    .books
                    .helm
                    .drain(&change.books.record, crate::node::Leaving::Removal, numbers)
                    .await?
                {
                    continue;
                }
                return Ok(change);
            }
        };
        let mut change = match Interrupts::catch()?.until(1, drained).await {
            Ok(change) => change,
            Err(error) => return Err(self.restore(error, true).await),
        };
        change.end(numbers, false).await?;
        self.report(&change.finish_removal().await?)
    }

    /// After a failure, tells the nodes again who the members are, which also opens any that were drained.
    async fn restore(&self, error: Error, were_drained: bool) -> Error {
        Interrupts::forgive();
        let (provider, Cluster { name, place, .. }) = (&*self.found.provider, &self.found.cluster);
        let restored = async {
            if were_drained
                || Cluster::new(name, place, provider.observe(Some(name)).await?).state() != "ready"
            {
                ui::status(format!("Putting {name} back as it was"));
                self.begin().await?.finish_removal().await?;
            }
            Ok::<(), Error>(())
        };
        match restored.await {
            Ok(()) => error.detail(format!("{name} is ready, with the nodes that it had")),
            Err(also) => error.and(also).hint(format!("`gcluster start {name}` makes it ready again")),
        }
    }

    fn report(&self, Outcome { cluster, record, .. }: &Outcome) -> Result<()> {
        ssh_config::refresh(cluster, Some(&self.login));
        ui::clusters::warn_if_short(cluster, &record.template);
        if self.globals.json {
            return ui::json(&ui::clusters::to_json(cluster, None));
        }
        ui::result(ui::clusters::node_table(cluster, None))?;
        ui::result(format!("{} is ready, with {}.", cluster.name, ui::count(cluster.nodes.len(), "node")))
    }
}
