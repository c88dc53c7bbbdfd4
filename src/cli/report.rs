//! `doctor --report`: one file to send with a bug report. Whatever cannot be read is said so in it.

use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use futures::future::join_all;
use serde_json::json;

use super::{Globals, access, activity, doctor};
use crate::config::{Config, Template};
use crate::engine::ask_node;
use crate::error::{Context, Error, Result};
use crate::find::Found;
use crate::plugin::{self, Plugin};
use crate::redact::{Redactor, is_secret_name};
use crate::state::{self, Folder, Record, trace};
use crate::{names, node, ui};

/// Of each node's log, its end.
const LOG_BYTES: u64 = 100 << 10;
const MOST_NODES: usize = 16;

type Section = (String, String);

pub async fn write(globals: &Globals, name: Option<&str>) -> Result<()> {
    let (config, _) = Config::load_leniently(globals.config.as_deref());
    let folder = Folder::all_of(name).into_iter().next();
    let cluster = name.or(folder.as_ref().map(|(name, _)| name.as_str()));
    let found = globals.find(&config, cluster, false).await;
    let is_template = name.is_some_and(|name| config.file.cluster.contains_key(name));
    if let (Some(name), None, Err(error), false) = (name, &folder, &found, is_template) {
        return Err(Error::usage(format!(
            "{name} is no template, and no cluster that this machine knows or can find"
        ))
        .detail(error.message.clone())
        .hint("leave the name out for a report on the last cluster that was used"));
    }
    let record = match (folder.as_ref().and_then(|(_, folder)| folder.record()), &found) {
        (None, Ok(Found { provider, cluster, .. })) => {
            access::Books::open(&**provider, cluster, &config, false).await.ok().map(|books| books.record)
        }
        (record, _) => record,
    };
    let template_name = record.as_ref().map(|record| record.template_name.as_str()).or(cluster);
    let template_name = template_name.filter(|name| config.file.cluster.contains_key(*name));
    let configured = globals.template(&config, template_name).map(|(_, template)| template);
    let mut plugins = configured
        .iter()
        .flat_map(|it| plugin::load_all(&config, it, &|error| error))
        .flatten()
        .collect::<Vec<_>>();
    plugins.extend(record.iter().flat_map(|record| record.plugins.clone()));
    let template = record.as_ref().map(|record| record.template.clone()).map_or(configured, Ok);

    let mut sections = vec![
        ("Versions".to_owned(), versions().await),
        ("Template".to_owned(), or_why(template.and_then(describe))),
        (
            "Checks".to_owned(),
            or_why(doctor::examine(globals, template_name).await.map(|it| doctor::to_table(&it))),
        ),
    ];
    let [last, failed] = [trace::LAST, trace::LAST_FAILED].map(trace::read);
    sections.push(("The last command".into(), last.clone().unwrap_or("There is none.".into())));
    sections.extend(
        failed.filter(|it| Some(it) != last.as_ref()).map(|it| ("The last command that failed".into(), it)),
    );
    match &found {
        Ok(found) => sections.extend(of_running_nodes(found, &config).await),
        Err(error) => sections.push(("Cluster".into(), error.message.clone())),
    }
    for (node, path) in folder.iter().flat_map(|(_, folder)| folder.logs()).take(MOST_NODES) {
        sections.push((format!("Set-up log of {node}"), or_why(tail(&path).context("cannot read it"))));
    }

    let redactor = Redactor::default().knowing(secrets(record.as_ref(), &plugins));
    // Each by itself, so that a key which is cut off takes no other section with it.
    let text = sections.iter().map(|(title, text)| {
        format!("==== {title}\n{}\n\n", redactor.apply(&ui::printable(text)).trim_end())
    });
    let path = format!(
        "gcluster-report-{}-{}.txt",
        jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S"),
        &names::random_id()[..4]
    );
    state::replace_file(path.as_ref(), String::from_iter(text).as_bytes())?;
    ui::status(
        "Keys and known secrets are removed. It names your account, addresses and paths, so read it before you send it.",
    );
    if globals.json { ui::json(&json!({ "report": path })) } else { ui::result(path) }
}

fn or_why(text: Result<String>) -> String {
    text.unwrap_or_else(|error| format!("Not available: {}", error.message))
}

async fn versions() -> String {
    let (version, system, machine) =
        (env!("CARGO_PKG_VERSION"), std::env::consts::OS, std::env::consts::ARCH);
    format!("gcluster {version} on {system} {machine}\n{}", or_why(doctor::openssh().await))
}

/// Free text may hold anything, so only its presence is told.
fn describe(mut template: Template) -> Result<String> {
    let texts = template.proxy_command.iter_mut().chain(template.tags.0.values_mut());
    texts.for_each(|text| *text = "[removed]".to_owned());
    serde_json::to_string_pretty(&template).context("cannot print it")
}

/// What a plugin's script may have printed.
fn secrets(record: Option<&Record>, plugins: &[Plugin]) -> Vec<String> {
    let options = plugins.iter().flat_map(|plugin| &plugin.options).filter(|(name, _)| is_secret_name(name));
    let made = record.iter().flat_map(|record| record.secrets.values());
    let proxy = record.and_then(|record| record.template.proxy_command.as_ref());
    options.map(|(_, value)| value).chain(made).chain(proxy).cloned().collect()
}

fn tail(path: &Path) -> std::io::Result<String> {
    let (mut file, mut bytes) = (std::fs::File::open(path)?, Vec::new());
    let start = file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(LOG_BYTES)))?;
    file.read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    // The cut may fall in a line or in a key, whose rest would not be recognised as a secret.
    let cut_key =
        text.find("-----END ").filter(|end| text.find("-----BEGIN ").is_none_or(|begin| begin > *end));
    let whole = text[cut_key.unwrap_or(0)..].split_once('\n').map_or("", |(_, rest)| rest);
    Ok(if start == 0 { &text } else { whole }.to_owned())
}

async fn of_running_nodes(found: &Found, config: &Config) -> Vec<Section> {
    let (cluster, login) = (&found.cluster, access::open_way_in(found, config).await);
    let overview = [
        ui::clusters::heading(cluster),
        ui::clusters::node_table(cluster, None),
        ui::activity::to_table(&activity::of_each_node(cluster, &login).await),
    ];
    let logs = cluster.alive().take(MOST_NODES).map(async |node| {
        let read = async { ask_node(node, login.as_ref().map_err(Error::clone)?, &node::read_logs()).await };
        (format!("On {}", node.name()), or_why(read.await.map(|(_, lines)| lines.join("\n"))))
    });
    [vec![("Cluster".into(), overview.join("\n"))], join_all(logs).await].concat()
}
