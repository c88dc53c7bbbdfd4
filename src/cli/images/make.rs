//! `ebsimage` and `bake`.

use serde_json::json;

use super::builder::{Builder, check_name};
use crate::cli::Globals;
use crate::cli::access::{self, Books};
use crate::config::values::{self, MarketChoice};
use crate::config::{Machines, Template};
use crate::engine::{self, Dialer, baked};
use crate::error::{Error, Result};
use crate::provider::labels::{self, Labels};
use crate::provider::{self, Image, Node, Place};
use crate::ssh::Remote;
use crate::{plugin, ui};

#[derive(clap::Args)]
pub struct CopyArgs {
    /// A node's instance id, or a cluster
    #[arg(value_name = "INSTANCE|CLUSTER")]
    source: String,
    /// What to call the image; a template's `image` takes this name
    name: String,
    /// Of a cluster, this node instead of the master
    #[arg(short, long)]
    node: Option<String>,
    /// Shown by `listimages`
    #[arg(short, long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    description: String,
}

#[derive(clap::Args)]
pub struct BakeArgs {
    /// Default: the config's default template
    template: Option<String>,
    /// What to call the image, so that another template's `image` can build on it. Default: after the template
    #[arg(short, long)]
    name: Option<String>,
}

pub async fn copy(globals: &Globals, args: CopyArgs) -> Result<()> {
    check_name(&args.name)?;
    if args.description.len() > 255 || args.description.contains(char::is_control) {
        return Err(Error::usage("a description is one line of up to 255 characters"));
    }
    let config = globals.lenient_config();
    let (found, node) = globals.find_node(&config, &args.source).await?;
    let source = args.node.map_or(Ok(&node), |name| found.cluster.node(&name))?;
    let provider = &*found.provider;
    let wanted = Image { name: args.name, description: args.description, ..Image::default() };
    let builder = Builder::open(globals, &config, provider, wanted).await?;

    access::require_checked(&found.cluster)?;
    let Books { record, dialer, .. } = Books::open(provider, &found.cluster, &config, false).await?;
    let mut labels = Labels(record.template.tags.0.clone());
    labels.0.retain(|key, _| key != "Name");
    let image = builder.supervise(async {
        ui::status(format!("Copying the root disk of {}, which goes on running", source.name()));
        Remote::new(access::connect(source, &dialer.login).await?, "root")
            .ask("sync --file-system /", &[""], b"")
            .await?;
        let gallery = provider.gallery();
        let rough = gallery.await_image(gallery.capture(source, &builder.rough_copy()).await?).await?;
        // The smallest machine will do. Without the cluster's groups and role, what starts on it reaches nothing.
        let machines = Machines {
            instance_type: Vec::new(),
            gpus: None,
            image: values::Image(rough.id),
            market: MarketChoice::OnDemand,
            max_price: None,
            disk: (!provider.place().is_local()).then_some(values::DiskSize { gib: rough.gib }),
        };
        let like = Template {
            security_groups: Vec::new(),
            instance_profile: None,
            service_account: None,
            scopes: Vec::new(),
            ebs_optimized: None,
            zone: None,
            ..record.template.clone()
        };
        let (cluster, books) = builder.launch(&like, machines, record.key.clone()).await?;
        builder.finish(&cluster, books, record.secrets.values().cloned().collect(), labels).await
    });
    let image = image.await?;

    let has_home = holds_home(&record.template, source, provider.place());
    let user = &record.template.user;
    let note = match has_home {
        true => format!("The home of {user} is in it, less its keys, cloud credentials and shell history."),
        false => format!("The home of {user} is not in it, since that is not on this node's root disk."),
    };
    report(globals, &image, provider.place(), json!({ "has_home": has_home }), &note)
}

fn holds_home(template: &Template, node: &Node, place: &Place) -> bool {
    let home = format!("/home/{}/", template.user);
    let is_on_volume =
        template.volumes.iter().any(|volume| home.starts_with(&format!("{}/", volume.table.mount)));
    !is_on_volume && (!template.share_home || (node.is_master() && !place.is_local()))
}

pub async fn bake(globals: &Globals, args: BakeArgs) -> Result<()> {
    args.name.as_deref().map(check_name).transpose()?;
    let config = globals.config()?;
    let (name, template) = globals.template(&config, args.template.as_deref())?;
    let plugins = plugin::load_all(&config, &template, &|error| error)?;
    let provider = provider::open(&globals.place_of(&config, &template), &config).await?;
    let (provider, place) = (&*provider, provider.place());

    let machines = template.pools().swap_remove(template.pools().len().saturating_sub(2)).machines;
    let mut lone =
        Template { resized: Some(Vec::new()), placement_group: false, efa: false, ..template.clone() };
    lone.master.machines = machines.clone();
    // A base that Docker has yet to pull has no id.
    provider.survey(&lone).await?.warm_up().await?;
    let (site, owner, images, ()) = tokio::try_join!(
        provider.survey(&lone),
        provider.owner(),
        provider.gallery().images(Some(labels::RECIPE)),
        plugin::check_downloads(&plugins)
    )?;
    let base = &site.survey().images[0];
    let recipe = baked::recipe(base, &plugins, &machines).ok_or_else(|| {
        Error::usage(format!("the plugins of {name} install nothing, so there is nothing to bake"))
            .hint("`gcluster ebsimage` makes an image of a node that you have set up by hand")
    })?;

    let is_it = |image: &&Image| {
        image.labels.get(labels::RECIPE) == Some(&recipe) && image.labels.get(labels::OWNER) == Some(&owner)
    };
    let note = format!(
        "`gcluster start {name}` uses it for as long as the base image and the plugins stay as they are."
    );
    let known = images
        .iter()
        .filter(is_it)
        .find(|image| image.is_available() && args.name.as_ref().is_none_or(|it| *it == image.name));
    if let Some(image) = known {
        ui::status(format!("{name} is baked already."));
        return report(globals, image, place, json!({ "is_new": false }), &note);
    }
    let wanted = Image {
        name: args
            .name
            .unwrap_or_else(|| format!("{}-{}", labels::fit(&name).replace('_', "-"), &recipe[..8])),
        description: plugins
            .iter()
            .filter(|it| it.install_hash().is_some())
            .map(|it| it.name.as_str())
            .collect::<Vec<_>>()
            .join(", "),
        ..Image::default()
    };
    let builder = Builder::open(globals, &config, provider, wanted).await?;
    let image = builder.supervise(async {
        let (cluster, books) = builder.launch(&template, machines, config.key_of(&template)?).await?;
        let dialer = Dialer { deadline: template.boot_timeout.0, ..books.dialer.clone() };
        let record = books.record;
        drop(books.helm);
        engine::install_for_image(provider, &cluster, &record, &plugins, &dialer).await?;
        // An install may have rebooted it.
        let cluster =
            crate::cluster::Cluster::new(&cluster.name, place, provider.observe(Some(&cluster.name)).await?);
        let books = Books::open(provider, &cluster, &config, false).await?;
        builder
            .finish(
                &cluster,
                books,
                Vec::new(),
                Labels(template.tags.0.clone()).with(labels::RECIPE, &recipe),
            )
            .await
    });
    report(globals, &image.await?, place, json!({ "is_new": true }), &note)
}

fn report(
    globals: &Globals,
    image: &Image,
    place: &Place,
    more: serde_json::Value,
    note: &str,
) -> Result<()> {
    if globals.json {
        let mut document = super::to_json(image, place);
        more.as_object().into_iter().flatten().for_each(|(key, value)| document[key] = value.clone());
        return ui::json(&document);
    }
    ui::result(format!("The image {} is {}, in {place}.\n{note}", image.name, image.id))?;
    ui::status(format!(
        "A template takes it as image = \"{}\". It stays until `gcluster removeimage {}`.",
        image.name, image.id
    ));
    Ok(())
}
