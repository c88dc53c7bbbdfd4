//! From a template's name and `start`'s flags to a checked [`Template`].

use std::collections::BTreeMap;

use super::Config;
use super::file::{GroupLayer, Layer, MasterLayer};
use crate::model::spelling::kebab_case;
use crate::model::{
    Capabilities, Error, Group, ImageName, IngressSource, LOGIN_ACCOUNT, MarketChoice, Master, NodeCount,
    NodeSpec, OrOff, Pool, Protocol, ProviderName, Region, Result, Shell, Span, Tags, Template, UserName,
};
use crate::ports::Backend;

const DEEPEST: usize = 32;

/// A template and its ancestors, the template first.
pub struct ExtendsChain<'a> {
    config: &'a Config,
    names: Vec<&'a str>,
}

impl<'a> ExtendsChain<'a> {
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
        let mut below = layers.reduce(Layer::inherit).unwrap_or_default();
        // A flag adds one tag, where a table that extends another replaces them all.
        let tags = below.tags.take().into_iter().chain(flags.tags.clone()).flat_map(|tags| tags.0);
        let tags = Tags::try_from(BTreeMap::from_iter(tags)).map_err(Error::usage)?;
        let mut layer = Layer { tags: Some(tags), ..flags.clone().inherit(below) };
        layer.size = layer.size.or(layer.hosts.as_ref().map(|hosts| NodeCount(hosts.0.len() as u32)));
        let at = |key: &str, error| if flags.keys().contains(&key) { error } else { self.at(key, error) };
        let volumes =
            self.config.volumes(&lower_case(layer.volumes.clone()), |error| at("volumes", error))?;
        let providers = &self.config.providers;
        let implied = providers.of_hosts().filter(|_| layer.hosts.is_some());
        let named = layer.provider.as_ref().map(|it| providers.named(&it.0)).transpose()?;
        let backend = named.or(implied).unwrap_or(providers.of_region(None));
        let Capabilities { name, has_existing_hosts, is_billed, .. } = *backend.capabilities();
        if has_existing_hosts && layer.hosts.is_none() {
            let error = Error::usage(format!("the provider {name} needs `hosts`"));
            return Err(at(
                "provider",
                error.hint("add `hosts = [\"left\", \"right\"]`; the first is the master"),
            ));
        } else if is_billed && layer.hosts.is_some() {
            let error = Error::usage(format!("the provider {name} rents its nodes, and so takes no `hosts`"));
            return Err(at("hosts", error.hint("remove `provider` or `hosts`")));
        } else if layer.size.is_none() {
            let error = Error::usage(format!("the template `{}` has no size", self.names[0]));
            return Err(self.at("size", error.hint("add `size = 3`; the master counts as one")));
        }
        let template = Template { volumes, ..with_defaults(layer, flags, self.config, backend) };
        self.check(&template, backend).map_err(|(key, error)| at(key, error))?;
        Ok(template)
    }

    fn check(&self, template: &Template, backend: &dyn Backend) -> Result<(), (&'static str, Error)> {
        let fault = |key, message: &str, hint: &str| Err((key, Error::usage(message).hint(hint)));
        let (provider, size) = (backend.capabilities(), template.size);
        let is_foreign = |region: &&Region| provider.flag.is_none() && !backend.has_region(region);
        if let Some(region) = template.region.iter().find(is_foreign) {
            let message = format!("{region} is a region of another cloud than this template's");
            let hint = "AWS's look like us-east-1, and Google's, for `provider = \"gcp\"`, like us-central1";
            return fault("region", &message, hint);
        }
        backend.check_template(template)?;
        if template.region.len() > 1 && (template.zone.is_some() || template.subnet.is_some()) {
            let message = "a `zone` or a `subnet` is in one region, but several are listed";
            return fault("region", message, "name one region");
        }
        let reserved =
            Vec::from_iter(template.pools().into_iter().filter(|pool| pool.spec.reservation.is_some()));
        if reserved.iter().any(|pool| pool.spec.market != MarketChoice::OnDemand) {
            return fault(
                "reservation",
                "reserved nodes cannot be spot",
                "set `market = \"on-demand\"`, or remove `reservation`",
            );
        } else if !reserved.is_empty() && template.placement_group {
            return fault(
                "placement_group",
                "a reservation has its own place, outside the cluster's placement group",
                "remove `placement_group`",
            );
        } else if !reserved.is_empty() && template.region.len() > 1 {
            return fault(
                "region",
                "a `reservation` is in one region, but several are listed",
                "name one region",
            );
        }
        if template.min_size > size {
            return fault("min_size", "`min_size` is above `size`", "lower it; both count the master");
        }
        if let Some(line) = &template.proxy_command {
            if template.proxy_jump.is_some() {
                return fault("proxy_command", "both `proxy_jump` and `proxy_command` are set", "keep one");
            } else if !line.contains("%h") || line.contains(char::is_control) {
                let message = "`proxy_command` must be one line that connects to %h, the node's address";
                return fault("proxy_command", message, "for example: \"ssh -W %h:%p bastion\"");
            }
        }
        let (grouped, workers) = (template.group.iter().map(|group| group.count).sum::<u32>(), size - 1);
        if grouped > workers {
            let message =
                format!("the groups hold {grouped} workers, but size {size} has room for {workers}");
            let hint = "raise `size`, which counts the master too, or lower a group's `count`";
            return fault("size", &message, hint);
        }
        let has_own_master = size > 1 || template.master.dedicated;
        let is_unnamed = |pool: &Pool| pool.spec.is_automatic() && !(pool.is_master() && has_own_master);
        if provider.has_machines && template.pools().iter().any(is_unnamed) {
            let message = format!("the template `{}` does not say what to rent", self.names[0]);
            let hint = "add `gpus = \"L4:1\"` or `instance_type = \"g6.xlarge\"`";
            return fault("instance_type", &message, hint);
        }
        if template.user.0 == LOGIN_ACCOUNT {
            let message = format!("`{LOGIN_ACCOUNT}` is gcluster's own account");
            return fault("user", &message, "choose another `user`");
        }
        if template.share_home && template.login_user.as_ref() == Some(&template.user) {
            let message = "`login_user` cannot be the cluster user, whose home is shared";
            let hint = "remove `login_user`; gcluster then makes an account of its own";
            return fault("login_user", message, hint);
        }
        if template.security_groups.len() > 4 {
            let message = "`security_groups` lists more than 4";
            return fault("security_groups", message, "a node can have 5, and one is the cluster's own");
        }
        if template.ports.iter().any(|it| it.port.is_some() == (it.protocol == Protocol::Icmp)) {
            let message = "each of `ports` needs a `port`, unless its protocol is icmp, which has none";
            return fault("ports", message, "for example: { port = 8888 }, or { protocol = \"icmp\" }");
        }
        if template.buckets.len() > 10 {
            return fault("buckets", "`buckets` lists more than 10", "name a folder that holds several");
        }
        if template.heal_binary.as_deref().is_some_and(is_url) != template.heal_checksum.is_some() {
            let message = "`heal_checksum` goes with an address in `heal_binary`, and only with that";
            let hint = "write both, the checksum as \"sha256:…\", or give a file's path";
            return fault("heal_binary", message, hint);
        }
        if template.min_nodes.zip(template.max_nodes).is_some_and(|(least, most)| least > most) {
            return fault("min_nodes", "`min_nodes` is above `max_nodes`", "lower it; both count the master");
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

fn lower_case(names: Option<Vec<String>>) -> Vec<String> {
    names.iter().flatten().map(|name| name.trim().to_lowercase()).collect()
}

/// An image of the user's own may differ from another only in case.
fn respell_aliases(layer: &mut Layer, backend: &dyn Backend) {
    let of_groups = layer.group.iter_mut().flatten().map(|group| &mut group.image);
    let images = of_groups.chain(layer.master.as_mut().map(|it| &mut it.image)).chain([&mut layer.image]);
    for ImageName(name) in images.flatten().filter(|name| backend.is_image_alias(&kebab_case(&name.0))) {
        *name = kebab_case(name);
    }
}

fn with_defaults(mut layer: Layer, flags: &Layer, config: &Config, backend: &dyn Backend) -> Template {
    respell_aliases(&mut layer, backend);
    let (size, master_layer) = (layer.size.map_or(1, |size| size.0), layer.master.unwrap_or_default());
    let dedicated = master_layer.dedicated == Some(true);
    let is_lone = size == 1 && !dedicated;
    // A lone node holds the user's files, so it is spot only on request.
    let usual_market =
        if is_lone || layer.reservation.is_some() { MarketChoice::OnDemand } else { MarketChoice::Spot };
    let workers = NodeSpec {
        instance_type: layer.instance_type.map(|types| types.0).unwrap_or_default(),
        gpus: layer.gpus,
        cpus: layer.cpus,
        image: layer.image.unwrap_or_default(),
        market: layer.market.unwrap_or(usual_market),
        max_price: layer.max_price,
        disk: layer.disk,
        reservation: layer.reservation,
    };
    let master = Master {
        run_jobs: master_layer.run_jobs.filter(|_| !is_lone),
        dedicated,
        spec: match is_lone {
            true => lone_master(flags.master.clone().unwrap_or_default(), &workers),
            false => master(master_layer, &workers),
        },
    };
    // A size of 1 from the command line turns any template into a single host.
    let groups = layer.group.filter(|_| size > 1 || flags.size.is_none()).unwrap_or_default();
    let provider = backend.capabilities();
    let (proxy_jump, proxy_command) =
        if provider.is_remote { (layer.proxy_jump, layer.proxy_command) } else { (None, None) };
    let defaults = backend.template_defaults(&config.providers.settings);
    let min_size = layer.min_size.map_or(size, |least| least.0);
    Template {
        provider: ProviderName(provider.name.into()),
        hosts: layer.hosts.filter(|_| provider.has_existing_hosts).unwrap_or_default(),
        size,
        min_size: if flags.size.is_some() { min_size.min(size) } else { min_size },
        user: layer.user.unwrap_or_else(|| UserName("gcluster".into())),
        shell: layer.shell.unwrap_or_else(|| Shell("bash".into())),
        // A cloud image's accounts do not exist in a container.
        login_user: layer.login_user.filter(|_| provider.has_machines),
        key: layer.key,
        share_home: layer.share_home.unwrap_or(true),
        plugins: lower_case(layer.plugins),
        ssh_from: layer.ssh_from.map_or(vec![IngressSource::Auto], |sources| sources.0),
        ports: layer.ports.unwrap_or_default(),
        tags: layer.tags.unwrap_or_default(),
        region: layer.region.map_or_else(|| Vec::from_iter(defaults.region), |r| r.0),
        zone: layer.zone,
        subnet: layer.subnet,
        public_ip: layer.public_ip.unwrap_or(proxy_jump.is_none() && proxy_command.is_none()),
        proxy_jump,
        proxy_command,
        abandon_after: layer.abandon_after.unwrap_or(Span::minutes(15)),
        // Existing hosts cost nothing while idle, and have booted long ago.
        idle_timeout: layer
            .idle_timeout
            .unwrap_or(OrOff((!provider.has_existing_hosts).then_some(Span::minutes(60)))),
        max_lifetime: layer.max_lifetime.and_then(|limit| limit.0),
        budget: layer.budget.and_then(|limit| limit.0),
        boot_timeout: layer.boot_timeout.unwrap_or(Span::minutes(if provider.has_existing_hosts {
            2
        } else {
            10
        })),
        instance_profile: layer.instance_profile,
        service_account: layer.service_account.or(defaults.service_account),
        scopes: layer.scopes.unwrap_or(defaults.scopes),
        ebs_optimized: layer.ebs_optimized,
        placement_group: layer
            .placement_group
            .or(layer.efa.filter(|_| workers.reservation.is_none()))
            .unwrap_or(false)
            && size > 1,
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
        notify: layer.notify.unwrap_or_default(),
        env: layer.env.unwrap_or_default(),
        env_file: layer.env_file.iter().flatten().map(|path| config.resolve_path(path)).collect(),
        secrets: layer.secrets.unwrap_or_default(),
        snapshot: layer.snapshot.unwrap_or(false),
        resized: None,
        master,
        group: groups.into_iter().map(|layer| group(layer, &workers)).collect(),
        workers,
    }
}

fn master(layer: MasterLayer, workers: &NodeSpec) -> NodeSpec {
    let market = layer.market.unwrap_or(MarketChoice::OnDemand);
    NodeSpec {
        instance_type: layer.instance_type.map(|types| types.0).unwrap_or_default(),
        gpus: None,
        cpus: None,
        image: layer.image.unwrap_or_else(|| workers.image.clone()),
        market,
        max_price: workers.max_price.filter(|_| market != MarketChoice::OnDemand),
        disk: layer.disk.or(workers.disk),
        reservation: None,
    }
}

/// At size 1 the `[master]` table does not apply, though the flags that name the master do.
fn lone_master(flags: MasterLayer, cluster: &NodeSpec) -> NodeSpec {
    let mut spec = cluster.clone();
    if let Some(types) = flags.instance_type {
        (spec.instance_type, spec.gpus) = (types.0, None);
    }
    spec.image = flags.image.unwrap_or(spec.image);
    spec.market = flags.market.unwrap_or(spec.market);
    spec
}

fn group(layer: GroupLayer, workers: &NodeSpec) -> Group {
    let mut spec = workers.clone();
    if layer.instance_type.is_some() || layer.gpus.is_some() {
        spec.instance_type = layer.instance_type.map(|types| types.0).unwrap_or_default();
        (spec.gpus, spec.cpus, spec.reservation) = (layer.gpus, None, None);
    }
    spec.image = layer.image.unwrap_or(spec.image);
    spec.market = layer.market.unwrap_or(spec.market);
    spec.max_price = layer.max_price.or(spec.max_price);
    Group { count: layer.count.0, spec }
}
