//! From a template's name and `start`'s flags to a checked [`Template`].

use super::Config;
use super::file::{GroupLayer, Layer, MasterLayer};
use super::template::{Group, Machines, Master, Template};
use super::values::{
    Image, MarketChoice, OrOff, Protocol, ProviderKind, Region, Shell, Source, Span, UserName,
};
use crate::error::{Error, Result};
use crate::node::LOGIN_ACCOUNT;

const DEEPEST: usize = 32;

/// A template and its ancestors, the template first.
pub struct Lineage<'a> {
    config: &'a Config,
    names: Vec<&'a str>,
}

impl<'a> Lineage<'a> {
    pub fn of(config: &'a Config, name: &'a str) -> Result<Self> {
        let templates = &config.file.cluster;
        let mut names: Vec<&str> = Vec::new();
        let mut next = Some(name);
        while let Some(name) = next {
            let at_extends = |error| match names.last() {
                Some(child) => config.source.at(&["cluster", child, "extends"], error),
                None => error,
            };
            let Some(layer) = templates.get(name) else {
                return Err(at_extends(config.no_such_template(name)));
            };
            if names.contains(&name) {
                let message =
                    format!("templates extend each other in a circle: {} -> {name}", names.join(" -> "));
                return Err(at_extends(Error::usage(message).hint("remove one `extends`")));
            }
            if names.len() == DEEPEST {
                return Err(at_extends(Error::usage(format!("`extends` goes more than {DEEPEST} deep"))));
            }
            names.push(name);
            next = layer.extends.as_deref();
        }
        Ok(Self { config, names })
    }

    /// Points at the line that set `key`, or else at the template's heading.
    pub fn at(&self, key: &str, error: Error) -> Error {
        let source = &self.config.source;
        let span = self.names.iter().find_map(|name| source.locate(&["cluster", name, key]));
        source.point(span.or_else(|| source.locate(&["cluster", self.names[0]])), error)
    }

    pub fn resolve(&self, flags: &Layer) -> Result<Template> {
        let layers = self.names.iter().map(|name| self.config.file.cluster[*name].clone());
        let layer = layers.fold(flags.clone(), Layer::extend);
        if layer.size.is_none() {
            let error = Error::usage(format!("the template `{}` has no size", self.names[0]));
            return Err(self.at("size", error.hint("add `size = 3`; the master counts as one")));
        }
        let names = layer.volumes.as_deref().unwrap_or_default();
        let volumes = self.config.volumes(names, |error| self.at("volumes", error))?;
        let template = Template { volumes, ..with_defaults(layer, flags, self.config) };
        self.check(&template).map_err(|(key, error)| self.at(key, error))?;
        Ok(template)
    }

    fn check(&self, template: &Template) -> Result<(), (&'static str, Error)> {
        let fault = |key, message: String, hint: &str| Err((key, Error::usage(message).hint(hint)));
        let is_foreign =
            |region: &&Region| ![ProviderKind::Local, region.provider()].contains(&template.provider);
        if let Some(region) = template.region.iter().find(is_foreign) {
            let message = format!("{region} is a region of another cloud than this template's");
            return fault(
                "region",
                message,
                "AWS's look like us-east-1, and Google's, for `provider = \"gcp\"`, like us-central1",
            );
        }
        match template.provider {
            ProviderKind::Gcp => crate::provider::gcp::check_template(template)?,
            ProviderKind::Ec2 if template.service_account.is_some() || !template.scopes.is_empty() => {
                let message = "`service_account` and `scopes` are for Google Cloud".to_owned();
                return fault("service_account", message, "on EC2, use `instance_profile` or `buckets`");
            }
            _ => {}
        }
        if template.region.len() > 1 && (template.zone.is_some() || template.subnet.is_some()) {
            let message = "a `zone` or a `subnet` is in one region, but several are listed".to_owned();
            return fault("region", message, "name one region");
        }
        if template.min_size > template.size {
            return fault(
                "min_size",
                "`min_size` is above `size`".to_owned(),
                "lower it; both count the master",
            );
        }
        if template.proxy_jump.is_some() && template.proxy_command.is_some() {
            return fault(
                "proxy_command",
                "both `proxy_jump` and `proxy_command` are set".to_owned(),
                "keep one",
            );
        }
        if template
            .proxy_command
            .as_ref()
            .is_some_and(|line| !line.contains("%h") || line.contains(char::is_control))
        {
            let message =
                "`proxy_command` must be one line that connects to %h, the node's address".to_owned();
            return fault("proxy_command", message, "for example: \"ssh -W %h:%p bastion\"");
        }
        let grouped: u32 = template.group.iter().map(|group| group.count).sum();
        if grouped >= template.size {
            let workers = template.size - 1;
            let message = format!(
                "the groups hold {grouped} workers, but size {} has room for {workers}",
                template.size
            );
            return fault(
                "size",
                message,
                "raise `size`, which counts the master too, or lower a group's `count`",
            );
        }
        let unnamed = template
            .pools()
            .iter()
            .any(|pool| pool.machines.is_automatic() && !(pool.is_master() && template.size > 1));
        if unnamed && template.provider != ProviderKind::Local {
            let message = format!("the template `{}` does not say what to rent", self.names[0]);
            return fault(
                "instance_type",
                message,
                "add `gpus = \"L4:1\"` or `instance_type = \"g6.xlarge\"`",
            );
        }
        if template.user.0 == LOGIN_ACCOUNT {
            let message = format!("`{LOGIN_ACCOUNT}` is gcluster's own account");
            return fault("user", message, "choose another `user`");
        }
        if template.share_home && template.login_user.as_ref() == Some(&template.user) {
            let message = "`login_user` cannot be the cluster user, whose home is shared".to_owned();
            return fault(
                "login_user",
                message,
                "remove `login_user`; gcluster then makes an account of its own",
            );
        }
        if template.provider == ProviderKind::Ec2
            && template.subnet.as_ref().is_some_and(|id| !id.starts_with("subnet-"))
        {
            let message = "`subnet` is not a subnet's id".to_owned();
            return fault("subnet", message, "an id looks like \"subnet-0123456789abcdef0\"");
        }
        if template.security_groups.len() > 4 {
            let message = "`security_groups` lists more than 4".to_owned();
            return fault("security_groups", message, "a node can have 5, and one is the cluster's own");
        }
        if template.ports.iter().any(|it| it.port.is_some() == (it.protocol == Protocol::Icmp)) {
            let message =
                "each of `ports` needs a `port`, unless its protocol is icmp, which has none".to_owned();
            return fault("ports", message, "for example: { port = 8888 }, or { protocol = \"icmp\" }");
        }
        if template.buckets.len() > 10 {
            return fault(
                "buckets",
                "`buckets` lists more than 10".to_owned(),
                "name a folder that holds several",
            );
        }
        if template.heal_binary.as_deref().is_some_and(is_url) != template.heal_checksum.is_some() {
            let message =
                "`heal_checksum` goes with an address in `heal_binary`, and only with that".to_owned();
            return fault(
                "heal_binary",
                message,
                "write both, the checksum as \"sha256:…\", or give a file's path",
            );
        }
        if template.min_nodes.zip(template.max_nodes).is_some_and(|(least, most)| least > most) {
            return fault(
                "min_nodes",
                "`min_nodes` is above `max_nodes`".to_owned(),
                "lower it; both count the master",
            );
        }
        if let Some(name) = &template.key {
            self.config.key(name).map_err(|error| ("key", error))?;
        }
        Ok(())
    }
}

pub fn unbuilt(feature: &str) -> Error {
    Error::usage(format!("this version of gcluster does not support {feature}"))
}

fn is_url(text: &str) -> bool {
    text.starts_with("https://") || text.starts_with("http://")
}

fn with_defaults(layer: Layer, flags: &Layer, config: &Config) -> Template {
    let size = layer.size.map_or(1, |size| size.0);
    // A lone node holds the user's files, so it is spot only on request.
    let usual_market = if size == 1 { MarketChoice::OnDemand } else { MarketChoice::Spot };
    let workers = Machines {
        instance_type: layer.instance_type.map(|types| types.0).unwrap_or_default(),
        gpus: layer.gpus,
        image: layer.image.unwrap_or_else(|| Image("deep-learning".into())),
        market: layer.market.unwrap_or(usual_market),
        max_price: layer.max_price,
        disk: layer.disk,
    };
    let master_layer = layer.master.unwrap_or_default();
    let master = Master {
        run_jobs: master_layer.run_jobs.filter(|_| size > 1),
        machines: match size {
            1 => lone_master(flags.master.clone().unwrap_or_default(), &workers),
            _ => master(master_layer, &workers),
        },
    };
    // A size of 1 from the command line turns any template into a single host.
    let groups = layer.group.filter(|_| size > 1 || flags.size.is_none()).unwrap_or_default();
    let is_cloud = layer.provider != Some(ProviderKind::Local);
    let (proxy_jump, proxy_command) =
        if is_cloud { (layer.proxy_jump, layer.proxy_command) } else { (None, None) };
    let is_gcp = layer.provider == Some(ProviderKind::Gcp);
    let gcp = config.file.gcp.clone().filter(|_| is_gcp).unwrap_or_default();
    let usual_region = if is_gcp { gcp.region } else { config.file.aws.region.clone() };
    let min_size = layer.min_size.map_or(size, |least| least.0);
    Template {
        provider: layer.provider.unwrap_or_default(),
        size,
        min_size: if flags.size.is_some() { min_size.min(size) } else { min_size },
        user: layer.user.unwrap_or_else(|| UserName("gcluster".into())),
        shell: layer.shell.unwrap_or_else(|| Shell("bash".into())),
        // A cloud image's accounts do not exist in a container.
        login_user: layer.login_user.filter(|_| is_cloud),
        key: layer.key,
        share_home: layer.share_home.unwrap_or(true),
        plugins: layer.plugins.unwrap_or_default(),
        ssh_from: layer.ssh_from.map_or(vec![Source::Auto], |sources| sources.0),
        ports: layer.ports.unwrap_or_default(),
        tags: layer.tags.unwrap_or_default(),
        region: layer.region.map_or_else(|| Vec::from_iter(usual_region), |r| r.0),
        zone: layer.zone,
        subnet: layer.subnet,
        public_ip: layer.public_ip.unwrap_or(proxy_jump.is_none() && proxy_command.is_none()),
        proxy_jump,
        proxy_command,
        abandon_after: layer.abandon_after.unwrap_or(Span::minutes(15)),
        idle_timeout: layer.idle_timeout.unwrap_or(OrOff(Some(Span::minutes(60)))),
        max_lifetime: layer.max_lifetime.and_then(|limit| limit.0),
        budget: layer.budget.and_then(|limit| limit.0),
        boot_timeout: layer.boot_timeout.unwrap_or(Span::minutes(10)),
        instance_profile: layer.instance_profile,
        service_account: layer.service_account.or(gcp.service_account),
        scopes: layer.scopes.or(gcp.scopes).unwrap_or_default(),
        ebs_optimized: layer.ebs_optimized,
        placement_group: layer.placement_group.or(layer.efa).unwrap_or(false) && size > 1,
        efa: layer.efa.unwrap_or(false),
        security_groups: layer.security_groups.unwrap_or_default(),
        user_data: layer.user_data.iter().flatten().map(|path| config.resolve_path(path)).collect(),
        volumes: Vec::new(),
        buckets: layer.buckets.unwrap_or_default(),
        heal: layer.heal.unwrap_or(false),
        heal_binary: layer.heal_binary.map(|text| match is_url(&text) {
            true => text,
            false => config.resolve_path(text.as_ref()).display().to_string(),
        }),
        heal_checksum: layer.heal_checksum,
        min_nodes: layer.min_nodes.map(|count| count.0),
        max_nodes: layer.max_nodes.map(|count| count.0),
        resized: None,
        master,
        group: groups.into_iter().map(|layer| group(layer, &workers)).collect(),
        workers,
    }
}

fn master(layer: MasterLayer, workers: &Machines) -> Machines {
    let market = layer.market.unwrap_or(MarketChoice::OnDemand);
    Machines {
        instance_type: layer.instance_type.map(|types| types.0).unwrap_or_default(),
        gpus: None,
        image: layer.image.unwrap_or_else(|| workers.image.clone()),
        market,
        max_price: workers.max_price.filter(|_| market != MarketChoice::OnDemand),
        disk: layer.disk.or(workers.disk),
    }
}

/// At size 1 the `[master]` table does not apply, though the flags that name the master do.
fn lone_master(flags: MasterLayer, cluster: &Machines) -> Machines {
    let mut machines = cluster.clone();
    if let Some(types) = flags.instance_type {
        (machines.instance_type, machines.gpus) = (types.0, None);
    }
    machines.image = flags.image.unwrap_or(machines.image);
    machines.market = flags.market.unwrap_or(machines.market);
    machines
}

fn group(layer: GroupLayer, workers: &Machines) -> Group {
    let mut machines = workers.clone();
    if layer.instance_type.is_some() || layer.gpus.is_some() {
        machines.instance_type = layer.instance_type.map(|types| types.0).unwrap_or_default();
        machines.gpus = layer.gpus;
    }
    machines.image = layer.image.unwrap_or(machines.image);
    machines.market = layer.market.unwrap_or(machines.market);
    machines.max_price = layer.max_price.or(machines.max_price);
    Group { count: layer.count.0, machines }
}
