//! From a StarCluster config to one of gcluster's.

mod cluster;
mod document;
mod ini;
mod plugins;
mod section;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

pub use self::document::Document;
use self::ini::{Ini, Values};
use self::section::Section;
use crate::config::source::decode_text;
use crate::config::{Config, ExtendsChain, plugin};
use crate::model::{Error, ErrorContext, MountPoint, Region, Result, VolumeId, error, labels, text};
use crate::ports::{Registry, Web, read_small};

/// What a section's heading starts with.
type Kind = &'static str;

const LARGEST: usize = 1 << 20;
const GLOBAL: &[&str] = &["default_template", "include"];
const ACCOUNT: &[&str] = &["aws_region_name", "aws_region_host"];
/// Each kind of named section, and the keys that are carried over.
const KINDS: [(Kind, &[&str]); 5] = [
    ("cluster", cluster::KEYS),
    ("key", &["key_location"]),
    ("vol", &["volume_id", "mount_path", "partition"]),
    ("permission", &["from_port", "to_port", "ip_protocol", "cidr_ip"]),
    ("plugin", &[]),
];
/// Keys that StarCluster knows and that have no use here, by what they start with.
const DROPPED: [(&[&str], &str); 7] = [
    (
        &["aws_access_key_id", "aws_secret_access_key"],
        "credentials never go in gcluster's config; run `aws configure`",
    ),
    (&["aws_user_id", "ec2_cert", "ec2_private_key"], "it served only S3-backed images, which are obsolete"),
    (&["aws_proxy"], "set HTTPS_PROXY in the environment instead"),
    (
        &["aws_port", "aws_ec2_", "aws_s3_", "aws_is_secure", "aws_validate"],
        "set AWS_ENDPOINT_URL in the environment instead",
    ),
    (
        &["refresh_interval", "enable_experimental", "web_browser", "disable_cloudinit"],
        "gcluster has no need of it",
    ),
    (
        &["dns_prefix"],
        "nodes are always called master, node001 and so on; `gcluster ssh-config` gives CLUSTER-node001 on your machine",
    ),
    (&["device"], "disks are now found by their volume's id"),
];

/// Where StarCluster would look.
pub fn usual_file() -> Option<PathBuf> {
    let named = std::env::var_os("STARCLUSTER_CONFIG").filter(|path| !path.is_empty()).map(PathBuf::from);
    named.or_else(|| Some(std::env::home_dir()?.join(".starcluster/config")))
}

/// From a path or a URL.
async fn read_into(web: &dyn Web, ini: &mut Ini, source: &str) -> Result<()> {
    let (mut name, mut bytes) = (source.to_owned(), Vec::new());
    if source.contains("://") {
        name = text::without_secrets(source);
        let mut keep = |chunk: &[u8]| {
            bytes.extend_from_slice(chunk);
            if bytes.len() > LARGEST { Err(std::io::Error::other("it is over 1 MB")) } else { Ok(()) }
        };
        web.download(source, &mut keep).await.context(format!("cannot fetch {name}"))?;
    } else {
        let path = section::path(source);
        let in_home = path.strip_prefix("~/").zip(std::env::home_dir()).map(|(rest, home)| home.join(rest));
        bytes = read_small(&in_home.unwrap_or(path.into()), LARGEST as u64)?;
    }
    // Old configs have Latin-1 in their comments.
    let text = decode_text(&name, &bytes).unwrap_or_else(|_| encoding_rs::mem::decode_latin1(&bytes).into());
    ini.read(&name, &text.replace("\r\n", "\n"))
}

/// The result is known to load.
pub async fn convert(source: &str, web: &dyn Web, providers: &Registry) -> Result<Document> {
    let mut ini = Ini::default();
    let read = read_into(web, &mut ini, source).await;
    read.map_err(|error| error.hint("`gcluster import FILE` takes a StarCluster config"))?;
    let global = ini.expanded("global", GLOBAL)?;
    for included in global.list("include")? {
        let read = read_into(web, &mut ini, included).await;
        read.map_err(|error| error.hint("INCLUDE names it, from the working directory"))?;
    }
    let mut import = Import::default();
    import.out.comment("Converted from a StarCluster config by `gcluster import`. `gcluster show NAME` prints a template whole.");
    if ini.expanded("global", GLOBAL)?.list("include")? != global.list("include")? {
        import.out.warn("INCLUDE in an included file is not followed, as in StarCluster");
    }
    import.sort(&ini)?;
    import.write(&ini, providers)?;

    check_loads(&import.out.text, providers)
        .map_err(|error| error.hint("correct that value in the StarCluster config, and run this again"))?;
    Ok(import.out)
}

fn check_loads(text: &str, providers: &Registry) -> Result<()> {
    // An excerpt would be of a file that the user never sees.
    let without_excerpt = |error| Error { details: Vec::new(), ..error };
    let config = Config::from_text("the converted config", text, providers).map_err(without_excerpt)?;
    let loads = config.file.cluster.keys().map(|name| {
        let template = ExtendsChain::of(&config, name).and_then(|it| it.resolve(&Default::default()));
        let plugins = template.and_then(|template| plugin::load_all(&config, &template, &|error| error));
        plugins
            .map_err(|error| without_excerpt(error).detail(format!("in what [cluster {name}] has or lists")))
    });
    error::all(loads).map(drop)
}

#[derive(Default)]
struct Import {
    out: Document,
    region: String,
    /// By kind and name.
    sections: BTreeMap<(Kind, String), Section>,
    /// The templates' names, in the file's order.
    templates: Vec<String>,
    /// The sections that some template lists.
    used: BTreeSet<(Kind, String)>,
    /// What each plugin section has become.
    plugins: BTreeMap<String, plugins::Converted>,
    needs_plain_queue: bool,
}

impl Import {
    /// Files each section under its kind, and says what is left out.
    fn sort(&mut self, ini: &Ini) -> Result<()> {
        ini.notes.iter().for_each(|note| self.out.warn(note));
        for (heading, values) in ini.sections.iter().filter(|(heading, _)| heading != ini::DEFAULTS) {
            let kind = KINDS.into_iter().find(|(kind, _)| heading.starts_with(kind));
            match (heading.as_str(), kind.zip(heading.split_whitespace().nth(1))) {
                ("global", _) => self.warn_of_dropped_keys(heading, values, GLOBAL),
                ("aws info", _) => self.warn_of_dropped_keys(heading, values, ACCOUNT),
                (_, Some((("plugin", _), name))) => {
                    let section = Section { heading: heading.clone(), values: values.clone() };
                    self.sections.insert(("plugin", name.to_owned()), section);
                }
                (_, Some(((kind, keys), name))) => {
                    if heading.split_whitespace().count() > 2 {
                        self.out.warn(format!("[{heading}] is called {name}: only its first word counts"));
                    }
                    let earlier = self.sections.insert((kind, name.to_owned()), ini.expanded(heading, keys)?);
                    if kind == "cluster" && earlier.is_none() {
                        self.templates.push(name.to_owned());
                    }
                    self.warn_of_dropped_keys(heading, values, keys);
                }
                (_, None) => self.out.warn(format!("[{heading}] is dropped: StarCluster ignores it too")),
            }
        }
        if self.templates.is_empty() {
            return Err(Error::usage("that file has no [cluster NAME] section")
                .hint("`gcluster init` writes a config to start from"));
        }
        Ok(())
    }

    fn warn_of_dropped_keys(&mut self, heading: &str, values: &Values, known: &[&str]) {
        let known = Vec::from_iter(known.iter().map(|key| (*key).to_owned()));
        for (key, value) in values.iter().filter(|(key, it)| !known.contains(key) && !it.text.is_empty()) {
            let why = DROPPED.iter().find(|(starts, _)| starts.iter().any(|start| key.starts_with(start)));
            let is_misplaced = key == "dns_prefix" && !heading.starts_with("cluster");
            let why = why.filter(|_| !is_misplaced).map_or("StarCluster ignores it too", |(_, why)| why);
            let near = error::nearest(key, &known).map(|it| format!("; was {} meant?", it.to_uppercase()));
            let (key, near) = (ini::shown(key), near.unwrap_or_default());
            self.out.warn(format!("{key} in [{heading}], on {}, is dropped: {why}{near}", value.origin));
        }
    }

    fn write(&mut self, ini: &Ini, providers: &Registry) -> Result<()> {
        match ini.expanded("global", GLOBAL)?.text("default_template")? {
            Some(name) if self.templates.contains(&name.into()) => self.out.set("default_template", name),
            Some(name) => self.out.warn(format!("DEFAULT_TEMPLATE is dropped: there is no [cluster {name}]")),
            None => {}
        }
        self.write_region(&ini.expanded("aws info", ACCOUNT)?)?;
        self.convert_plugins(providers)?;
        for name in self.templates.clone() {
            self.write_template(&name)?;
        }
        for ((kind, name), section) in self.sections.clone() {
            match kind {
                "key" => {
                    self.out.table(&format!("key.{}", document::key(&name)));
                    let path: String = section.required("key_location", "a file's path")?;
                    self.out.set("path", section::path(&path));
                }
                "vol" => self.write_volume(&name, &section)?,
                "plugin" => self.write_plugin(&name),
                "permission" if !self.used.contains(&(kind, name)) => {
                    self.out.warn(format!("[{}] is dropped: no template lists it", section.heading));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn write_region(&mut self, account: &Section) -> Result<()> {
        let read = |key: &str| -> Result<Option<String>> {
            let variable =
                [key.to_uppercase(), key.to_owned()].iter().find_map(|name| std::env::var(name).ok());
            Ok(variable.or(account.text(key)?.map(str::to_owned)))
        };
        self.out.table("aws");
        self.region = match (read("aws_region_name")?, read("aws_region_host")?) {
            (Some(name), Some(_)) => {
                name.parse::<Region>().map_err(|_| account.fault("aws_region_name", "is not a region"))?.0
            }
            (None, None) => "us-east-1".to_owned(),
            _ => {
                let why = "StarCluster needs both AWS_REGION_NAME and AWS_REGION_HOST, and so used us-east-1";
                self.out.warn(format!("{why}; change `region` if you meant another"));
                "us-east-1".to_owned()
            }
        };
        self.out.set("region", self.region.as_str());
        Ok(())
    }

    fn write_volume(&mut self, name: &str, section: &Section) -> Result<()> {
        self.out.table(&format!("volume.{}", self.own_name("vol", name)));
        if !self.used.contains(&("vol", name.to_owned())) {
            self.out.warn(format!("no template lists [{}]", section.heading));
        }
        let mut folder: String = section.required("mount_path", "a folder's path")?;
        if folder.parse::<MountPoint>().is_err() {
            let other = format!("/mnt/{}", self.own_name("vol", name));
            let why = "which the system needs or cannot mount a volume on";
            let what = format!("is {folder}, {why}; the volume is kept, and is mounted at {other} instead");
            self.out.warn(section.remark("mount_path", what));
            folder = other;
        }
        self.out.set("id", section.required::<VolumeId>("volume_id", "a volume's id")?.0);
        self.out.set("mount", folder.trim_end_matches('/'));
        let partition = section.parsed::<u32>("partition", "a whole number")?;
        if partition == Some(0) {
            self.out.warn(section.remark("partition", "is dropped: partitions count from 1"));
        }
        self.out.set_some("partition", partition.filter(|number| *number > 0));
        Ok(())
    }

    /// A name that gcluster allows, and that no other section of the kind has.
    fn own_name(&self, kind: &str, name: &str) -> String {
        let fit = |name: &str| {
            labels::fit(name).chars().take(30).collect::<String>().trim_matches(['-', '_']).to_owned()
        };
        let names = self.sections.keys().filter(|(its, _)| *its == kind).map(|(_, name)| name);
        match names.filter(|other| fit(other) == fit(name)).position(|other| other == name) {
            Some(0) if !fit(name).is_empty() => fit(name),
            index => format!("{kind}-{}-{}", fit(name), index.unwrap_or_default() + 1),
        }
    }

    /// The sections that a template's `key` lists, each once.
    fn listed(&mut self, template: &Section, key: &str, kind: Kind) -> Result<Vec<(String, Section)>> {
        let mut found: Vec<(String, Section)> = Vec::new();
        for name in template.list(key)?.into_iter().flat_map(str::split_whitespace) {
            let section = self.sections.get(&(kind, name.to_owned())).ok_or_else(|| {
                let known = self.sections.keys().filter(|(its, _)| *its == kind).map(|(_, name)| name);
                template.fault(key, format!("lists {name}, which has no section")).suggest(name, known)
            })?;
            if !found.iter().any(|(other, _)| other == name) {
                found.push((name.to_owned(), section.clone()));
            }
            self.used.insert((kind, name.to_owned()));
        }
        Ok(found)
    }
}
