//! `doctor --report`: one file to send with a bug report. Whatever cannot be read is said so in it.

use std::env::consts::{ARCH, OS};
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use futures::future::join_all;
use jiff::Timestamp;

use super::{Env, Found, activity, doctor, openssh};
use crate::model::{
    Activity, Cluster, Error, ErrorContext, Finding, Plugin, Record, Redactor, Result, Template,
    is_secret_name, text,
};
use crate::ports::{LAST_COMMAND, LAST_FAILURE, Request, StateDir};

/// Of each node's log, its end.
const LOG_BYTES: u64 = 100 << 10;
const MOST_NODES: usize = 16;

/// How the checks, and a cluster with its activity, are laid out.
pub type Tables = (fn(&[Finding]) -> String, fn(&Cluster, &[Activity]) -> String);

/// Returns the file's name.
pub async fn write(env: &Env, name: Option<&str>, (checks_table, cluster_table): Tables) -> Result<String> {
    let templates = &env.config.file.cluster;
    let state = env.all_states().into_iter().find(|it| name.is_none_or(|name| name == it.cluster));
    let cluster = name.or(state.as_ref().map(|it| it.cluster.as_str()));
    let found = env.find(cluster, false).await;
    if let (Some(name), None, Err(error)) = (name.filter(|it| !templates.contains_key(*it)), &state, &found) {
        let message = format!("{name} is no template, and no cluster that this machine knows or can find");
        let hint = "leave the name out for a report on the last cluster that was used";
        return Err(Error::usage(message).detail(&error.message).hint(hint));
    }
    let access = async { env.connect(found.as_ref().map_err(Error::clone)?).await }.await;
    let record = match (state.as_ref().and_then(StateDir::record), &access) {
        (None, Ok(access)) if access.cluster.require_master().is_ok() => {
            access.view().await.ok().map(|it| it.record)
        }
        (record, _) => record,
    };
    let template_name = record.as_ref().map(|record| record.template_name.as_str()).or(cluster);
    let template_name = template_name.filter(|name| templates.contains_key(*name));
    let configured = env.template(template_name);
    let plugins = configured.iter().flat_map(|it| &it.2).chain(record.iter().flat_map(|it| &it.plugins));
    let redactor = Redactor::new(std::env::vars_os()).knowing(secrets(record.as_ref(), plugins));
    let template =
        record.as_ref().map(|record| record.template.clone()).map_or(configured.map(|it| it.1), Ok);

    let mut sections = vec![
        ("Versions".to_owned(), versions().await),
        ("Template".to_owned(), or_why(template.and_then(describe))),
        ("Checks".to_owned(), or_why(doctor::examine(env, template_name).await.map(|it| checks_table(&it)))),
    ];
    let read = |name| String::from_utf8(env.files.read(&env.files.home().ok()?.join(name))?).ok();
    let [last, failed] = [LAST_COMMAND, LAST_FAILURE].map(read);
    sections.push(("The last command".into(), last.clone().unwrap_or("There is none.".into())));
    let failed = failed.filter(|it| Some(it) != last.as_ref());
    sections.extend(failed.map(|it| ("The last command that failed".into(), it)));
    match &found {
        Ok(Found { cluster, .. }) => {
            let activity = activity::of_each_node(cluster, &access).await;
            sections.push(("Cluster".into(), cluster_table(cluster, &activity)));
            let logs = cluster.alive().take(MOST_NODES).map(async |node| {
                let read =
                    async { access.as_ref().map_err(Error::clone)?.ask(node, &Request::ReadLogs).await };
                (format!("On {}", node.name()), or_why(read.await.map(|(_, lines)| lines.join("\n"))))
            });
            sections.extend(join_all(logs).await);
        }
        Err(error) => sections.push(("Cluster".into(), error.message.clone())),
    }
    for (node, path) in state.iter().flat_map(StateDir::logs).take(MOST_NODES) {
        sections.push((format!("Set-up log of {node}"), or_why(tail(&path).context("cannot read it"))));
    }

    // Each by itself, so that a key which is cut off takes no other section with it.
    let text = sections.iter().map(|(title, text)| {
        format!("==== {title}\n{}\n\n", redactor.apply(&text::printable(text)).trim_end())
    });
    let time = Timestamp::now().strftime("%Y%m%d-%H%M%S");
    let path = format!("gcluster-report-{time}-{}.txt", &env.random.id()[..4]);
    env.files.replace(path.as_ref(), String::from_iter(text).as_bytes()).map(|()| path)
}

fn or_why(text: Result<String>) -> String {
    text.unwrap_or_else(|error| format!("Not available: {}", error.message))
}

async fn versions() -> String {
    let ssh = or_why(openssh::version().await);
    format!("gcluster {} on {OS} {ARCH}\n{ssh}", env!("CARGO_PKG_VERSION"))
}

/// Free text may hold anything, so only its presence is told.
fn describe(mut template: Template) -> Result<String> {
    let texts = template.proxy_command.iter_mut().chain(template.tags.0.values_mut());
    texts.chain(template.env.0.values_mut()).for_each(|text| *text = "[removed]".to_owned());
    serde_json::to_string_pretty(&template.redacted()).context("cannot print it")
}

/// What a plugin's script may have printed.
fn secrets<'a>(record: Option<&'a Record>, plugins: impl Iterator<Item = &'a Plugin>) -> Vec<String> {
    let options = plugins.flat_map(|plugin| &plugin.options).filter(|(name, _)| is_secret_name(name));
    let made = record.iter().flat_map(|record| record.secrets.values());
    let proxy = record.and_then(|record| record.template.proxy_command.as_ref());
    let webhooks = record.iter().flat_map(|record| &record.template.notify).map(|url| &url.0);
    options.map(|(_, value)| value).chain(made).chain(proxy).chain(webhooks).cloned().collect()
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
