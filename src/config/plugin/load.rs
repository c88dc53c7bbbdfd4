//! From the config's `[plugin.NAME]` table to a checked [`Plugin`].

use std::collections::BTreeMap;
use std::path::PathBuf;

use data_encoding::BASE64;
use serde::de::DeserializeOwned;

use super::folder::{self, Files};
use super::manifest::{self, DownloadSpec, Manifest};
use super::options::{OptionSpec, Setting};
use crate::config::source::{self, TomlSource};
use crate::config::{Config, unbuilt};
use crate::model::{Download, Error, Phase, Plugin, Result, Span, Task, lower_case_with, names};

const DEFAULT_TIMEOUT: Span = Span::minutes(30);

/// The keys that say where a plugin comes from, and so are no options.
const SOURCE_KEYS: [&str; 3] = ["run", "path", "use"];

/// A plugin's folder, before any option is filled in.
pub struct Package {
    /// The built-in's name, or the folder's path.
    pub origin: String,
    pub is_built_in: bool,
    pub manifest: Manifest,
    source: TomlSource,
    files: Files,
}

impl Package {
    fn read(origin: String, is_built_in: bool, mut files: Files) -> Result<Self> {
        let text = files.remove(folder::MANIFEST).unwrap_or_default();
        let source = TomlSource::decode(format!("{origin}/{}", folder::MANIFEST), &text)?;
        let manifest: Manifest = source.parse()?;
        if manifest.format.is_some_and(|format| format != manifest::FORMAT) {
            return Err(source.at(&["format"], unbuilt("this plugin's format").hint("upgrade gcluster")));
        }
        let mut variables = manifest.option.keys().chain(manifest.download.keys()).chain(&manifest.secrets);
        let is_plain = |name: &str| !name.is_empty() && lower_case_with(name, "_");
        if let Some(name) = variables.find(|name| !is_plain(name) || SOURCE_KEYS.contains(&name.as_str())) {
            let message =
                format!("{name:?} in {} cannot name an option, a download or a secret", source.name);
            let hint = "use lower-case letters, digits and `_`; `run`, `path` and `use` are taken";
            return Err(Error::usage(message).hint(hint));
        }
        Ok(Self { origin, is_built_in, manifest, source, files })
    }
}

pub struct Settings<'a> {
    config: &'a Config,
    name: &'a str,
    table: toml::Table,
}

impl<'a> Settings<'a> {
    pub fn of(config: &'a Config, name: &'a str) -> Self {
        Self { config, name, table: config.file.plugin.get(name).cloned().unwrap_or_default() }
    }

    pub fn names_a_plugin(&self) -> bool {
        let built_in = folder::built_in_names().iter().any(|name| name == self.name);
        built_in || SOURCE_KEYS.iter().any(|key| self.sets(key))
    }

    /// The plugin with its options filled in, and its manifest.
    pub fn load(&self) -> Result<(Plugin, Manifest)> {
        let Some(package) = self.open()? else { return Ok((self.short_form()?, Manifest::default())) };
        Ok((self.fill_in(&package)?, package.manifest))
    }

    /// None for the short form, which has no folder.
    pub fn open(&self) -> Result<Option<Package>> {
        if !names::is_valid(&self.name.replace('_', "-")) {
            let error = Error::usage(format!("{:?} cannot name a plugin", self.name));
            return Err(self.at("", error.hint(names::NAME_RULE)));
        }
        if let [one, other, ..] = Vec::from_iter(SOURCE_KEYS.into_iter().filter(|key| self.sets(key)))[..] {
            let error = Error::usage(format!("the plugin {} has both `{one}` and `{other}`", self.name));
            return Err(self.at(other, error.hint("keep one")));
        }
        if self.sets("run") {
            return Ok(None);
        }
        if let Some(path) = self.get::<PathBuf>("path")? {
            let root = self.config.resolve_path(&path);
            let files = folder::read(&root).map_err(|error| self.at("path", error))?;
            return Package::read(root.display().to_string(), false, files).map(Some);
        }
        let (name, known) = (self.get("use")?.unwrap_or(self.name.to_owned()), folder::built_in_names());
        if !known.contains(&name) {
            let error = Error::usage(format!("there is no built-in plugin `{name}`"));
            return Err(self.at("use", error.suggest(&name, known)));
        }
        Package::read(name.clone(), true, folder::built_in(&name)).map(Some)
    }

    pub fn sets(&self, option: &str) -> bool {
        self.table.contains_key(option)
    }

    fn at(&self, key: &str, error: Error) -> Error {
        let source = &self.config.source;
        let span =
            source.locate(&["plugin", self.name, key]).or_else(|| source.locate(&["plugin", self.name]));
        source.point(span, error)
    }

    fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let value = self.table.get(key).cloned().map(|value| value.try_into());
        value.transpose().map_err(|error: toml::de::Error| self.at(key, source::explain(error.message())))
    }

    fn only(&self, known: &[&str]) -> Result<()> {
        let is_unknown =
            |key: &&String| !known.contains(&key.as_str()) && !SOURCE_KEYS.contains(&key.as_str());
        let Some(key) = self.table.keys().find(is_unknown) else { return Ok(()) };
        let error = Error::usage(format!("the plugin {} has no option `{key}`", self.name));
        Err(self.at(key, error.suggest(key, known)))
    }

    fn short_form(&self) -> Result<Plugin> {
        self.only(&["on", "phase", "user", "timeout"])?;
        let phase = self.get("phase")?.unwrap_or(Phase::Configure);
        let task = Task {
            script: self.get("run")?.unwrap_or_default(),
            on: self.get("on")?.unwrap_or_default(),
            user: self.get("user")?,
            timeout: self.get("timeout")?.unwrap_or(DEFAULT_TIMEOUT),
        };
        Ok(Plugin { name: self.name.to_owned(), tasks: BTreeMap::from([(phase, task)]), ..Plugin::default() })
    }

    fn fill_in(&self, package: &Package) -> Result<Plugin> {
        let Package { origin, source, manifest, files, .. } = package;
        let mut plugin = Plugin {
            name: self.name.to_owned(),
            ports: manifest.ports.clone(),
            secrets: manifest.secrets.clone(),
            requires: manifest.requires.clone(),
            installs_gpu_driver: manifest.installs_gpu_driver,
            installs_early: manifest.installs_early,
            changes: manifest.changes.clone(),
            files: files.iter().map(|(path, content)| (path.clone(), BASE64.encode(content))).collect(),
            ..Plugin::default()
        };
        self.read_options(manifest, &mut plugin)?;
        let default_of =
            |(key, spec): (&String, &OptionSpec)| match spec.read(spec.default.as_ref()?, self.config) {
                Ok(Setting::Text(text)) => Some((key.clone(), text)),
                _ => None,
            };
        let defaults = manifest.option.iter().filter_map(default_of).collect();
        for (name, spec) in &manifest.download {
            let at_download = |error| source.at(&["download", name], error);
            let asked = self.download(spec, &plugin.options, at_download)?;
            let is_usual = self.download(spec, &defaults, at_download).is_ok_and(|usual| usual == asked);
            let download = spec.default.clone().filter(|_| is_usual).unwrap_or(asked);
            plugin.downloads.insert(name.clone(), download);
        }
        for (&phase, spec) in &manifest.phase {
            let Some(script) = files.get(spec.script.trim_start_matches("./")) else {
                let error = Error::usage(format!("{origin} has no file {:?}", spec.script));
                let error = error.suggest(&spec.script, files.keys());
                return Err(source.at(&["phase", &phase.to_string()], error));
            };
            let script = source::decode_text(&spec.script, script)?;
            let timeout = spec.timeout.unwrap_or(DEFAULT_TIMEOUT);
            plugin.tasks.insert(phase, Task { script, on: spec.on, user: spec.user.clone(), timeout });
        }
        Ok(plugin)
    }

    fn read_options(&self, manifest: &Manifest, plugin: &mut Plugin) -> Result<()> {
        self.only(&manifest.option.keys().map(String::as_str).collect::<Vec<_>>())?;
        for (key, spec) in &manifest.option {
            let value = self.table.get(key).or(spec.default.as_ref());
            let setting =
                value.ok_or_else(|| "is required".to_owned()).and_then(|it| spec.read(it, self.config));
            let setting = setting.map_err(|fault| {
                let error = Error::usage(format!("the option `{key}` of the plugin {} {fault}", self.name));
                let error = spec.description.iter().fold(error, Error::hint);
                match value {
                    Some(_) => self.at(key, error),
                    None => self.at(key, error.hint(format!("set it under [plugin.{}]", self.name))),
                }
            })?;
            let path = format!("{}/{key}", plugin.inputs_folder());
            let text = match setting {
                Setting::Text(text) => text,
                Setting::File(content) => {
                    plugin.inputs.insert(key.clone(), content);
                    path
                }
                Setting::Files(files) => {
                    let inputs = files.into_iter().map(|(name, content)| (format!("{key}/{name}"), content));
                    plugin.inputs.extend(inputs);
                    path
                }
            };
            plugin.options.insert(key.clone(), text);
        }
        Ok(())
    }

    fn download(
        &self,
        spec: &DownloadSpec,
        options: &BTreeMap<String, String>,
        at_download: impl Fn(Error) -> Error,
    ) -> Result<Download> {
        // `{name}` stands for the option of that name.
        let fill =
            |text: String, (name, value): (&String, &String)| text.replace(&format!("{{{name}}}"), value);
        let filled = |key: &str| -> Result<String> {
            let message = format!("the download names an option `{key}` that is not declared");
            let text = options.get(key).ok_or_else(|| at_download(Error::usage(message)))?;
            Ok(options.iter().fold(text.clone(), fill))
        };
        let is_url = |text: &str| {
            ["https://", "http://", "file:///"].iter().any(|start| text.starts_with(start))
                && !text.contains(char::is_whitespace)
        };
        let urls: Vec<String> = filled(&spec.urls)?.lines().map(str::to_owned).collect();
        if urls.is_empty() || !urls.iter().all(|url| is_url(url)) {
            let message =
                format!("`{}` must hold https://, http:// or file:/// addresses, without spaces", spec.urls);
            return Err(self.at(&spec.urls, Error::usage(message)));
        }
        let checksum = filled(&spec.checksum)?;
        let is_digest = checksum.split_once(':').is_some_and(|(kind, hex)| {
            matches!((kind, hex.len()), ("sha256", 64) | ("sha512", 128))
                && hex.chars().all(|c| c.is_ascii_hexdigit())
        });
        if !is_digest && !is_url(&checksum) {
            let error = Error::usage(format!("`{}` is not a checksum", spec.checksum))
                .hint("write \"sha256:\" or \"sha512:\" and the whole digest, or the address of a file that holds it");
            return Err(self.at(&spec.checksum, error));
        }
        Ok(Download { urls, checksum })
    }
}
