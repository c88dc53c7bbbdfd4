//! `ebsimage` and `bake`.

use super::builder::{Builder, check_name};
use crate::engine::{ClusterTxn, baked, check_downloads};
use crate::model::{
    Capabilities, DiskSize, Error, Image, ImageName, Labels, Location, MarketChoice, Node, NodeSpec, Result,
    Template, UserName, labels,
};
use crate::ops::Env;

/// With the cluster user, and whether their home is in the image.
type Copied = (Image, Location, UserName, bool);
/// With the template's name, and whether the image is new.
type Baked = (Image, Location, String, bool);

pub async fn copy(env: &Env, source: &str, node: Option<&str>, wanted: Image) -> Result<Copied> {
    check_name(env, &wanted.name)?;
    if wanted.description.len() > 255 || wanted.description.contains(char::is_control) {
        return Err(Error::usage("a description is one line of up to 255 characters"));
    }
    let (found, named) = env.find_node(source).await?;
    let (source, provider) = (node.map_or(Ok(&named), |name| found.cluster.node(name))?, &found.provider);
    let builder = Builder::open(env, provider, wanted).await?;

    found.cluster.require_master()?;
    let access = env.connect(&found).await?;
    let record = access.view().await?.record;
    let mut labels = Labels(record.template.tags.0.clone());
    labels.0.retain(|key, _| key != "Name");
    let image = builder.supervise(async {
        env.events.status(format!("Copying the root disk of {}, which goes on running", source.name()));
        access.remote(source, "root").await?.ask("sync --file-system /", &[""], b"").await?;
        let store = provider.image_store()?;
        let copy = store.await_image(store.capture(source, &builder.temporary_copy()).await?).await?;
        // The smallest machine will do. Without the cluster's groups and role, what starts on it reaches nothing.
        let spec = NodeSpec {
            instance_type: Vec::new(),
            gpus: None,
            cpus: None,
            image: ImageName(copy.id),
            market: MarketChoice::OnDemand,
            max_price: None,
            disk: provider.capabilities().has_machines.then_some(DiskSize { gib: copy.gib }),
            reservation: None,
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
        builder.launch(&like, spec, record.key.clone()).await?;
        builder.finish(&Vec::from_iter(record.secrets.values().cloned()), labels).await
    });
    let has_home = holds_home(&record.template, source, provider.capabilities());
    Ok((image.await?, provider.location().clone(), record.template.user.clone(), has_home))
}

fn holds_home(template: &Template, node: &Node, provider: &Capabilities) -> bool {
    let home = format!("/home/{}/", template.user);
    let is_on_volume =
        template.volumes.iter().any(|volume| home.starts_with(&format!("{}/", volume.table.mount)));
    !is_on_volume && (!template.share_home || (node.is_master() && !provider.shares_home))
}

pub async fn bake(env: &Env, template: Option<&str>, image_name: Option<&str>) -> Result<Baked> {
    image_name.map(|name| check_name(env, name)).transpose()?;
    let (name, template, plugins) = env.template(template)?;
    let provider = &env.open(&env.config.providers.location_of(&template)?).await?;
    let location = provider.location();

    let spec = template.pools().swap_remove(template.pools().len().saturating_sub(2)).spec;
    let mut lone =
        Template { resized: Some(Vec::new()), placement_group: false, efa: false, ..template.clone() };
    lone.master.spec = spec.clone();
    // A base that Docker has yet to pull has no id.
    provider.resolve(&lone).await?.warm_up().await?;
    let (launcher, owner, images, ()) = tokio::try_join!(
        provider.resolve(&lone),
        provider.owner(),
        provider.image_store()?.images(Some(labels::RECIPE)),
        check_downloads(&*env.web, &plugins)
    )?;
    let base = &launcher.preflight().images[0];
    let recipe = baked::recipe(base, &plugins, &spec).ok_or_else(|| {
        Error::usage(format!("the plugins of {name} install nothing, so there is nothing to bake"))
            .hint("`gcluster ebsimage` makes an image of a node that you have set up by hand")
    })?;

    let is_wanted = |image: &&Image| {
        image.labels.get(labels::RECIPE) == Some(&recipe)
            && image.labels.get(labels::OWNER) == Some(&owner)
            && image.is_available()
            && image_name.is_none_or(|it| it == image.name)
    };
    if let Some(image) = images.iter().find(is_wanted) {
        env.events.status(format!("{name} is baked already."));
        return Ok((image.clone(), location.clone(), name, false));
    }
    let usual_name = format!("{}-{}", labels::fit(&name).replace('_', "-"), &recipe[..8]);
    let installed = plugins.iter().filter(|it| it.install_hash().is_some()).map(|it| it.name.as_str());
    let description = Vec::from_iter(installed).join(", ");
    let wanted =
        Image { name: image_name.map_or(usual_name, str::to_owned), description, ..Image::default() };
    let builder = Builder::open(env, provider, wanted).await?;
    let image = builder.supervise(async {
        builder.launch(&template, spec, env.config.key_of(&template)?).await?;
        ClusterTxn::lock(&builder.access().await?, None).await?.install_for_image(&plugins).await?;
        builder.finish(&[], Labels(template.tags.0.clone()).with(labels::RECIPE, &recipe)).await
    });
    Ok((image.await?, location.clone(), name, true))
}
