//! What the config and the flags may change in a cluster that exists.

use super::Attempt;
use crate::config::plugin;
use crate::model::{Plugin, Record, Result};

impl Attempt<'_> {
    fn is_given(&self, key: &str) -> bool {
        self.wanted.is_some_and(|wanted| wanted.flag_keys.contains(key))
    }

    /// What an earlier flag has set stays, until another flag sets it.
    fn is_kept(&self, key: &str, record: &Record) -> bool {
        record.flag_keys.contains(key) && !self.is_given(key)
    }

    pub(super) fn follows(&self, key: &str, record: Option<&Record>) -> bool {
        self.is_given(key)
            || (self.env.config.path.is_some() && !record.is_some_and(|it| self.is_kept(key, it)))
    }

    /// A cluster keeps the machines and limits that it has. Its plugins, and SSH access, follow the
    /// config, so that a fault in those can be mended.
    pub(super) fn update(&self, mut record: Record) -> Result<Record> {
        self.options.limits.apply(&mut record.template);
        let Some(wanted) = self.wanted else { return Ok(record) };
        record.template.region.clone_from(&wanted.template.region);
        if wanted.template_name != record.template_name {
            let (name, own) = (self.name, &record.template_name);
            self.env
                .events
                .status(format!("{name} was started from the template {own}, and keeps its settings."));
            return Ok(record);
        }
        let old = record.clone();
        let (template, follows) = (&mut record.template, |key| self.follows(key, Some(&old)));
        macro_rules! follow {
            ($($key:ident),*) => {$(
                if follows(stringify!($key)) {
                    template.$key.clone_from(&wanted.template.$key);
                }
            )*};
        }
        follow!(plugins, ssh_from, ports, boot_timeout, min_nodes, max_nodes, heal_binary, heal_checksum);
        follow!(notify, env, env_file, secrets, snapshot);
        let proxy = ["proxy_jump", "proxy_command"];
        if proxy.iter().any(|key| self.is_given(key)) || proxy.into_iter().all(follows) {
            template.copy_proxy(&wanted.template);
        }
        if follows("min_size") {
            let may_be_short = wanted.template.min_size < wanted.template.size;
            template.min_size =
                if may_be_short { wanted.template.min_size.min(template.size) } else { template.size };
        }
        self.update_plugins(&mut record, wanted)?;
        self.warn_of_what_stays(&record, wanted);
        let differences = record.template.differences(&wanted.template);
        record.flag_keys.extend(wanted.flag_keys.iter().filter(|key| !differences.contains(key)).cloned());
        Ok(record)
    }

    fn update_plugins(&self, record: &mut Record, wanted: &Record) -> Result<()> {
        let (config, name) = (&self.env.config, self.name);
        let mut plugins = match self.follows("plugins", Some(record)) {
            true => wanted.plugins.clone(),
            false if config.path.is_some() => plugin::load_all(config, &record.template, &|error| error)?,
            false => record.plugins.clone(),
        };
        let key = |plugin: &Plugin| format!("plugin.{}", plugin.name);
        if self.is_given("plugins") {
            record.flag_keys.retain(|key| !key.starts_with("plugin."));
        }
        let kept = record.plugins.iter().filter(|it| self.is_kept(&key(it), record));
        for plugin in kept.chain(wanted.plugins.iter().filter(|it| self.is_given(&key(it)))) {
            match plugins.iter_mut().find(|it| it.name == plugin.name) {
                Some(listed) => listed.clone_from(plugin),
                None => plugins.push(plugin.clone()),
            }
        }
        for old in record.plugins.iter().filter(|old| !plugins.iter().any(|it| it.name == old.name)) {
            self.env.events.warn_once(format!(
                "the template does not list the plugin {}, so {name} no longer runs it; what it installed stays",
                old.name
            ));
        }
        record.plugins = plugins;
        Ok(())
    }

    fn warn_of_what_stays(&self, record: &Record, wanted: &Record) {
        let (name, events, template) = (self.name, &self.env.events, &record.template);
        let is_kept = |key: &str| self.is_kept(key, record);
        // Each of these changes the others, or the master's and the groups'.
        let machines = ["instance_type", "gpus", "cpus", "disk", "image", "market", "max_price", "size"];
        let has_own_machines = machines.into_iter().any(is_kept);
        let is_expected = |key: &str| match key {
            "size" | "min_size" | "resized" | "user_data" => true,
            "hosts" => wanted.template.hosts.0.iter().all(|host| {
                template
                    .hosts
                    .0
                    .iter()
                    .any(|it| it == host || (it.destination == host.destination && host.is_plain()))
            }),
            "plugins" => is_kept(key) || record.flag_keys.iter().any(|key| key.starts_with("plugin.")),
            "instance_type" | "gpus" | "market" | "master" | "group" if !self.is_given(key) => {
                has_own_machines
            }
            key => is_kept(key),
        };
        let differences = template.differences(&wanted.template).into_iter().filter(|key| !is_expected(key));
        let (limits, mut others): (Vec<String>, Vec<String>) =
            differences.partition(|key| ["idle_timeout", "max_lifetime", "budget"].contains(&key.as_str()));
        let size = template.wanted_size();
        if size != wanted.template.size {
            let text = format!("{name} keeps its size of {size}; `gcluster resize` changes that");
            // A flag's size is expected to differ, but the user may have edited the template since.
            if is_kept("size") { events.status(text) } else { events.warn_once(text) }
        }
        if !wanted.user_data.is_empty() && wanted.user_data != record.user_data {
            others.push("user data scripts".into());
        }
        if !others.is_empty() {
            events.warn_once(format!(
                "{name} exists, and keeps these as it was started; to change them, terminate it: {}",
                others.join(", ")
            ));
        }
        if !limits.is_empty() {
            let limits = limits.join(", ");
            events.warn_once(format!("{name} keeps its own {limits}; `gcluster limits` changes that"));
        }
    }
}
