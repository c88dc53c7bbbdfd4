//! From StarCluster's plugins to the built-ins that do their work.

use toml::{Table, Value};

use super::section::Section;
use super::{Import, ini};
use crate::config::{Config, plugin};
use crate::model::{Result, text};
use crate::ports::Registry;

const QUEUE: &str = "sge";

#[derive(Clone, Default)]
pub struct Converted {
    /// None if it is dropped.
    built_in: Option<&'static str>,
    name: String,
    options: Table,
    warnings: Vec<String>,
    keeps_master_free: bool,
}

/// What to do instead, for the classes that have no built-in.
fn advice(class: &str) -> &'static str {
    match class {
        "hadoop.Hadoop" => "the spark plugin, with `buckets` for the data, is today's equivalent",
        "condor.CondorPlugin" => "the slurm plugin is today's equivalent",
        "mysql.MysqlCluster" => "use a managed database, or the packages plugin for a single server",
        "boto.BotoPlugin" => "it copied your AWS keys to the nodes; `buckets` gives them a role instead",
        _ if class.starts_with("ipcluster.") => {
            "list ipyparallel under [plugin.python], and run `ipcluster` yourself"
        }
        _ => "gcluster runs no Python classes; a script under `run` in a [plugin.NAME] table can do its work",
    }
}

impl Converted {
    fn of(section: &Section, region: &str) -> Result<Self> {
        let heading = &section.heading;
        let class: String = section.required("setup_class", "the plugin's class")?;
        let class = class.strip_prefix("starcluster.plugins.").unwrap_or(&class);
        let mut it = Self::default();
        let mut set = |key: &str, value: Value| drop(it.options.insert(key.to_owned(), value));
        let mut warn = |text: &str| it.warnings.push(format!("[{heading}] {text}"));
        let (built_in, carried): (&str, &[&str]) = match class {
            "sge.SGEPlugin" => {
                if let Some(slots) = section.parsed::<u32>("slots_per_host", "a whole number")? {
                    set("slots_per_host", slots.into());
                }
                it.keeps_master_free =
                    section.text("master_is_exec_host")?.is_some_and(|it| !it.eq_ignore_ascii_case("true"));
                (QUEUE, &["slots_per_host", "master_is_exec_host"])
            }
            "mpich2.MPICH2Setup" => {
                warn("becomes Open MPI; build your programs again with its `mpicc`");
                ("mpi", &[])
            }
            "pkginstaller.PackageInstaller" => {
                set("install", section.list("packages")?.into());
                ("packages", &["packages"])
            }
            "pypkginstaller.PyPkgInstaller" => {
                let is_plain =
                    |package: &&str| !package.contains("://") || text::without_secrets(package) == *package;
                let (plain, others): (Vec<&str>, Vec<&str>) =
                    section.list("packages")?.into_iter().partition(is_plain);
                if !others.is_empty() {
                    warn(
                        "has packages whose addresses may hold a password, and which are dropped; add them yourself",
                    );
                }
                set("packages", plain.into());
                ("python", &["packages"])
            }
            "users.CreateUsers" => {
                let named = section.list("usernames")?;
                let count =
                    section.parsed::<u16>("num_users", "a number of users")?.filter(|_| named.is_empty());
                let numbered = (1..=count.unwrap_or_default()).map(|number| format!("user{number:03}"));
                set("names", named.into_iter().map(str::to_owned).chain(numbered).collect::<Vec<_>>().into());
                warn("makes no keys to download; give each user's own public key under `keys`");
                ("users", &["usernames", "num_users", "download_keys", "download_keys_dir"])
            }
            "ipcluster.IPCluster" if section.flag("enable_notebook")? == Some(true) => {
                warn(&format!(
                    "becomes JupyterLab, with a token and no open port: `gcluster forward jupyter`. For engines, {}",
                    advice(class)
                ));
                ("jupyter", &["enable_notebook"])
            }
            "tmux.TmuxControlCenter" => {
                warn("now only installs tmux; `gcluster exec` runs a command on every node");
                set("install", vec!["tmux"].into());
                ("packages", &[])
            }
            "xvfb.XvfbSetup" => {
                warn("now only installs Xvfb; start programs with `xvfb-run`");
                set("install", vec!["apt:xvfb", "apt:xauth", "dnf:xorg-x11-server-Xvfb"].into());
                ("packages", &[])
            }
            "efs.EFSPlugin" => {
                warn(
                    "is from a fork, and becomes a plain mount; add a group that the share admits to `security_groups`",
                );
                let id: String = section.required("fs_id", "the file system's id")?;
                set("source", format!("{id}.efs.{region}.amazonaws.com:/").into());
                let folder: String = section.required("mount_point", "a folder's path")?;
                set("mount", folder.trim_end_matches('/').into());
                ("mount", &["fs_id", "mount_point"])
            }
            _ => {
                warn(&format!("is dropped: {}", advice(class)));
                return Ok(it);
            }
        };
        let is_dropped = |key: &&String| *key != "setup_class" && !carried.contains(&key.as_str());
        for key in section.values.keys().filter(is_dropped) {
            warn(&format!("loses its {}, which the {built_in} plugin has no use for", ini::shown(key)));
        }
        Ok(Self { built_in: Some(built_in), ..it })
    }

    fn check_options(&self, providers: &Registry) -> Result<()> {
        let Some(built_in) = self.built_in else { return Ok(()) };
        let mut config = Config::from_text("", "", providers)?;
        config.file.plugin.insert(built_in.to_owned(), self.options.clone());
        plugin::Settings::of(&config, built_in).load().map(drop)
    }
}

impl Import {
    pub(super) fn convert_plugins(&mut self, providers: &Registry) -> Result<()> {
        let built_ins = plugin::built_in_names();
        for ((_, name), section) in self.sections.iter().filter(|((kind, _), _)| *kind == "plugin") {
            let mut converted = Converted::of(section, &self.region)?;
            if let Err(refusal) = converted.check_options(providers) {
                let why = section.remark("setup_class", format!("is dropped: {}", refusal.message));
                converted = Converted { warnings: vec![why], ..Converted::default() };
            }
            converted.name = self.own_name("plugin", name);
            if built_ins.contains(&converted.name) && converted.built_in != Some(&converted.name) {
                converted.name.insert_str(0, "my-");
            }
            self.plugins.insert(name.clone(), converted);
        }
        Ok(())
    }

    pub(super) fn master_runs_jobs(&mut self, template: &Section) -> Result<bool> {
        let listed = self.listed(template, "plugins", "plugin")?;
        Ok(!listed.iter().any(|(name, _)| self.plugins[name].keeps_master_free))
    }

    pub(super) fn write_plugin_list(&mut self, template: &str, it: &Section) -> Result<()> {
        let listed = self.listed(it, "plugins", "plugin")?;
        let listed: Vec<&Converted> =
            listed.iter().map(|(name, _)| &self.plugins[name]).filter(|it| it.built_in.is_some()).collect();
        let mut names: Vec<&str> = listed.iter().map(|it| it.name.as_str()).collect();
        // The options of a section called sge are only for the templates that list it.
        let has_options = self.plugins.values().any(|it| it.name == QUEUE && !it.options.is_empty());
        let plain_queue = if has_options { "plain-sge" } else { QUEUE };
        let is_implied =
            it.flag("disable_queue")? != Some(true) && !listed.iter().any(|it| it.built_in == Some(QUEUE));
        if is_implied {
            self.out.warn(format!("{template} gets Grid Engine, as it did without DISABLE_QUEUE; `gcluster run` needs \"slurm\" instead"));
            names.insert(0, plain_queue);
        }
        self.out.set_list("plugins", names);
        self.needs_plain_queue |= is_implied && has_options;
        Ok(())
    }

    pub(super) fn write_plugin(&mut self, name: &str) {
        let Converted { built_in, name, options, warnings, .. } = self.plugins[name].clone();
        match built_in {
            Some(_) => self.out.table(&format!("plugin.{name}")),
            None => self.out.text.push('\n'),
        }
        warnings.into_iter().for_each(|warning| self.out.warn(warning));
        self.out.set_some("use", built_in.filter(|it| *it != name));
        options.into_iter().for_each(|(key, value)| self.out.set(&key, value));
        if name == QUEUE && self.needs_plain_queue {
            self.out.table("plugin.plain-sge");
            self.out.set("use", QUEUE);
        }
    }
}
