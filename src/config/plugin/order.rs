//! From a list of names to plugins, each after those that it depends on.

use super::folder;
use super::load::Settings;
use crate::config::Config;
use crate::model::{Error, Plugin, Result, Template};

const EFA: &str = "efa";
const BUCKETS: &str = "buckets";

/// Points an error at the list of names.
type AtList<'a> = &'a dyn Fn(Error) -> Error;

/// The built-ins, then the config's own.
pub fn known_names(config: &Config) -> Vec<String> {
    let built_in = folder::built_in_names();
    let own = config.file.plugin.keys().filter(|name| !built_in.contains(name)).cloned().collect();
    [built_in, own].concat()
}

/// A template's plugins, with those that its `efa` and `buckets` keys bring.
pub fn load_all(config: &Config, template: &Template, at_list: AtList) -> Result<Vec<Plugin>> {
    let implied = [(EFA, template.efa), (BUCKETS, !template.buckets.is_empty())].into_iter();
    let has_machines = config.providers.named(&template.provider.0)?.capabilities().has_machines;
    let implied = implied.filter(|(_, is_set)| *is_set && has_machines);
    let names: Vec<String> =
        implied.map(|(name, _)| name.to_owned()).chain(template.plugins.clone()).collect();
    load_for(config, template, &names, at_list)
}

/// The named plugins and all that they require.
pub fn load_for(
    config: &Config,
    template: &Template,
    names: &[String],
    at_list: AtList,
) -> Result<Vec<Plugin>> {
    if names.iter().any(|name| name == EFA) && !template.efa {
        let error = Error::usage("the plugin efa needs nodes that were launched with EFA");
        return Err(at_list(error.hint("set `efa = true` in the template, which also runs the plugin")));
    }
    // Options under a misspelt heading would otherwise be ignored without a word.
    if let Some(name) = config.file.plugin.keys().find(|name| !Settings::of(config, name).names_a_plugin()) {
        let message = format!("[plugin.{name}] is not a built-in, and has none of `run`, `path` and `use`");
        let error = Error::usage(message).suggest(name, folder::built_in_names());
        return Err(config.source.at(&["plugin", name], error));
    }
    let mut walk =
        Walk { config, template, at_list, present: Vec::new(), waiting: Vec::new(), ordered: Vec::new() };
    names.iter().try_for_each(|name| walk.visit(name))?;
    // Only now is it known which of the plugins that an `after` names are there at all.
    walk.present = walk.ordered.drain(..).map(|plugin| plugin.name).collect();
    names.iter().try_for_each(|name| walk.visit(name))?;
    Ok(walk.ordered)
}

struct Walk<'a> {
    config: &'a Config,
    template: &'a Template,
    at_list: AtList<'a>,
    present: Vec<String>,
    waiting: Vec<String>,
    ordered: Vec<Plugin>,
}

impl Walk<'_> {
    fn visit(&mut self, name: &str) -> Result<()> {
        if self.ordered.iter().any(|plugin| plugin.name == name) {
            return Ok(());
        }
        if self.waiting.iter().any(|other| other == name) {
            let message =
                format!("plugins wait for each other in a circle: {} -> {name}", self.waiting.join(" -> "));
            return Err(Error::usage(message).hint("remove one from a `requires` or `after` list"));
        }
        let settings = Settings::of(self.config, name);
        if !settings.names_a_plugin() {
            let required =
                self.waiting.last().map(|other| format!(", which {other} requires")).unwrap_or_default();
            let error = Error::usage(format!("there is no plugin `{name}`{required}"));
            return Err((self.at_list)(error.suggest(name, known_names(self.config))));
        }
        let (plugin, mut manifest) = settings.load()?;
        // A container does not run the template's image.
        let has_machines =
            self.config.providers.named(&self.template.provider.0)?.capabilities().has_machines;
        for pool in self.template.pools().iter().filter(|_| has_machines) {
            let image = &pool.spec.image.0;
            if let Some(reason) = manifest.unsupported.get(image) {
                let error = Error::usage(format!("the plugin {name} cannot run on {image}: {reason}"));
                return Err((self.at_list)(error.hint("choose another `image`, or remove the plugin")));
            }
        }
        if let Some(reason) = manifest.unsupported.get(&self.template.provider.0) {
            let error = Error::usage(format!(
                "the plugin {name} cannot run on the provider {}: {reason}",
                self.template.provider.0
            ));
            return Err((self.at_list)(
                error.hint("remove it; `--plugins` lists others in the template's place"),
            ));
        }
        manifest.after.retain(|other| self.present.contains(other));
        self.waiting.push(name.to_owned());
        manifest.requires.iter().chain(&manifest.after).try_for_each(|other| self.visit(other))?;
        self.waiting.pop();
        self.ordered.push(plugin);
        Ok(())
    }
}
