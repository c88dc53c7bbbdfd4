//! `limits`, and the same flags of `start`.

use super::{Globals, access, activity};
use crate::cluster::{Cluster, limit_labels};
use crate::config::Template;
use crate::config::values::{Dollars, OrOff, Span};
use crate::error::{Error, Result};
use crate::node::guard::Orders;
use crate::provider::Node;
use crate::{money, ui};

#[derive(clap::Args)]
pub struct Args {
    /// The cluster; not needed if you have only one
    name: Option<String>,
    #[command(flatten)]
    limits: Flags,
}

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Limits, each of which can be `off`")]
pub struct Flags {
    /// Power off when the whole cluster has been idle this long, such as 30m
    #[arg(long, value_name = "TIME")]
    idle_timeout: Option<OrOff<Span>>,
    /// Power off this long after the first launch
    #[arg(long, value_name = "TIME")]
    max_lifetime: Option<OrOff<Span>>,
    /// Power off before the cluster's whole life has cost this much
    #[arg(long, value_name = "DOLLARS")]
    budget: Option<OrOff<Dollars>>,
}

impl Flags {
    pub fn apply(&self, template: &mut Template) {
        template.idle_timeout = self.idle_timeout.unwrap_or(template.idle_timeout);
        template.max_lifetime = self.max_lifetime.map_or(template.max_lifetime, |limit| limit.0);
        template.budget = self.budget.map_or(template.budget, |limit| limit.0);
    }
}

pub async fn run(globals: &Globals, args: Args) -> Result<()> {
    let config = globals.lenient_config();
    let found = globals.find(&config, args.name.as_deref(), false).await?;
    let (provider, mut cluster) = (&*found.provider, found.cluster.clone());
    let name = cluster.name.clone();
    if !cluster.master().is_some_and(Node::was_checked) {
        return Err(Error::failed(format!("{name} has not been ready, so its limits are not in force"))
            .hint(format!("`gcluster start {name}` takes the same flags")));
    }
    let mut login = None;
    if args.limits != Flags::default() {
        let mut books = access::Books::open(provider, &cluster, &config, true).await?;
        args.limits.apply(&mut books.record.template);
        let (record, now) = (&books.record, provider.now());
        let cut_off = money::reckon(provider, record, 0.0).await?;
        if let Some(Err(reached)) = cut_off.map(|cut_off| cut_off.check(record, now)) {
            return Err(Error::usage(format!("that limit is already passed: {}", reached.message))
                .hint(format!("give a higher one, or run `gcluster stop {name}`")));
        }
        books.save(&cluster).await?;
        let record = &books.record;
        let orders = Orders::new(&record.template, cut_off.as_ref(), provider.now(), 2);
        books.helm.give_orders(&cluster, &orders, &books.dialer).await.map_err(|error| {
            error.hint("a node that was not reached keeps its old limits; run this again")
        })?;
        let (labels, mut nodes): (_, Vec<Node>) =
            (limit_labels(&record.template, cut_off.as_ref()), cluster.alive().cloned().collect());
        provider.label(&nodes, &labels).await?;
        nodes.iter_mut().for_each(|node| node.labels.0.extend(labels.0.clone()));
        cluster = Cluster::new(&name, &cluster.place, nodes);
        ui::status(ui::limits::describe(&record.template, cut_off.as_ref(), provider.now()));
        login = Some(books.dialer.login);
    }
    let nodes = match cluster.state() {
        "stopped" => Vec::new(),
        _ => {
            let login = match login {
                Some(login) => Ok(login),
                None => access::open_way_in(&found, &config).await,
            };
            activity::of_each_node(&cluster, &login).await
        }
    };
    if globals.json {
        let mut document = ui::limits::to_json(&cluster);
        document["nodes"] = nodes.iter().map(ui::activity::to_json).collect();
        return ui::json(&document);
    }
    let mut lines = vec![format!("{name}: {}", ui::limits::summary(&cluster).unwrap_or_default())];
    lines.extend((!nodes.is_empty()).then(|| ui::activity::to_table(&nodes)));
    lines.extend(ui::activity::failures(&name, nodes.iter().map(|it| (&it.node, &it.failing_probes))));
    ui::result(lines.join("\n"))
}
