//! Before a job of `run --sync`: installs the python plugin's requirements, if they have changed.

use crate::config::plugin;
use crate::engine::ClusterTxn;
use crate::model::{Plugin, Result};
use crate::ops::{Env, UserSession, plugins};

const PYTHON: &str = "python";

fn requirements(plugins: &[Plugin]) -> Option<[&str; 3]> {
    let Plugin { inputs, options, .. } = plugins.iter().find(|it| it.name == PYTHON)?;
    let given = [inputs.get("requirements"), inputs.get("environment"), options.get("packages")];
    Some(given.map(|text| text.map_or("", |it| it.trim())))
}

pub async fn update(env: &Env, UserSession { access, remote, .. }: &UserSession) -> Result<()> {
    let (cluster, name) = (&access.cluster, &access.cluster.name);
    // Another project's config says nothing of this cluster.
    if env.template_of(cluster).is_none() || !env.config.file.plugin.contains_key(PYTHON) {
        return Ok(());
    }
    let record = access.view().await?.record;
    let Some(installed) = requirements(record.active_plugins()) else { return Ok(()) };
    let later = format!("`gcluster runplugin python {name}` installs them");
    let today = match plugin::load_for(&env.config, &record.template, &[PYTHON.to_owned()], &|error| error) {
        Ok(today) => today,
        Err(fault) => {
            env.events.warn(format!("cannot tell whether the requirements have changed: {}", fault.message));
            return Ok(());
        }
    };
    if requirements(&today).is_none_or(|wanted| wanted == installed) {
        return Ok(());
    }
    let script = "[[ ! -e /etc/slurm/slurm.conf ]] ||
        squeue --noheader --all --states running,suspended,configuring --format %F | sort -nu | paste -sd' '";
    let running = String::from_utf8_lossy(&remote.ask(script, &[""], b"").await?).trim().replace(' ', ", ");
    let obstacle = match cluster.require_ready() {
        _ if !running.is_empty() => {
            format!("that would change the packages of job {running}, which is running. Afterwards,")
        }
        _ if record.flag_keys.contains("plugin.python") => {
            "flags have set the cluster's own. To use the config's,".into()
        }
        Err(error) => format!("{}. Afterwards,", error.message),
        Ok(()) => {
            env.events.status("The python plugin's requirements have changed, so they are installed first.");
            let mut txn = ClusterTxn::lock(access, Some(env.state_of(cluster)?.lock()?)).await?;
            return plugins::add(&mut txn, &env.config, PYTHON)
                .await
                .map(drop)
                .map_err(|error| error.detail("no job was submitted"));
        }
    };
    env.events.warn(format!(
        "the python plugin's requirements have changed, but this job gets the old ones: {obstacle} {later}"
    ));
    Ok(())
}
