//! User data, and the form in which each provider takes it.

use ipnet::IpNet;
use serde_json::json;

use super::{GUARD, limit_arguments};
use crate::model::{ErrorContext, FirstBoot, LOGIN_ACCOUNT, Result, UserData};

pub fn user_data(FirstBoot { template, keys, limits, is_master, host_key }: FirstBoot) -> UserData {
    let login_user = template.login_user.as_ref().map_or(LOGIN_ACCOUNT, |user| &user.0);
    let bash = |script: &str, arguments: &[&str]| -> Vec<String> {
        let script = compact(script);
        ["bash", "-c", &script, "gcluster"].iter().chain(arguments).map(ToString::to_string).collect()
    };
    let (program, unit) = (compact(GUARD), include_str!("scripts/gcluster-guard.service"));
    let mut guard = bash(include_str!("scripts/install-guard.sh"), &[&program, unit]);
    guard.extend(limit_arguments(&limits, is_master));
    let first_contact = bash(include_str!("scripts/first-contact.sh"), &[login_user, &keys.join("\n")]);
    // The guard is first, so that a node that accepts no login still ends.
    let commands = vec![guard, first_contact];
    UserData { host_key, login_user: login_user.to_owned(), commands, login_key: keys[0].to_owned() }
}

/// The commands as lines for a shell.
pub fn shell_lines(data: &UserData) -> Result<String> {
    let lines = data.commands.iter().map(|words| shlex::try_join(words.iter().map(String::as_str)));
    Ok(lines.collect::<Result<Vec<_>, _>>().context("cannot pass the boot script")?.join("\n"))
}

/// Google's startup script, which runs at each boot once sshd is up. `instance` tells the node from its image's.
pub fn startup_script(
    data: &UserData,
    instance: &str,
    network: IpNet,
    deletes_itself: bool,
) -> Result<String> {
    let (lines, announce) = (shell_lines(data)?, compact(include_str!("scripts/announce.sh")));
    let deletion =
        if deletes_itself { compact(include_str!("scripts/delete-on-power-off.sh")) } else { String::new() };
    Ok(format!("#!/bin/bash\nexport INSTANCE_ID={instance}\n{deletion}{lines}\nset -- {network}\n{announce}"))
}

/// Beside that script, for an image that also has cloud-init. The guest agent must not replace the host key
/// that cloud-init has made, which may be in use by then.
pub fn cloud_settings() -> String {
    let agent = json!({
        "path": "/etc/default/instance_configs.cfg",
        "content": "\n[InstanceSetup]\nset_host_keys = false\n",
        "append": true,
    });
    let config = json!({ "preserve_hostname": true, "manage_etc_hosts": false, "write_files": [agent] });
    format!("#cloud-config\n{config:#}\n")
}

/// JSON is YAML too, and needs no care over quoting.
pub fn cloud_config(data: &UserData) -> String {
    let config = json!({
        "ssh_keys": {
            "ed25519_private": data.host_key.private_openssh(),
            "ed25519_public": data.host_key.public().to_openssh(),
        },
        "ssh_authorized_keys": [data.login_key],
        "bootcmd": data.commands,
        "preserve_hostname": true,
        "manage_etc_hosts": false,
    });
    format!("#cloud-config\n{config:#}\n")
}

/// Drops indents and comment lines: EC2 takes 16 KB of user data.
fn compact(script: &str) -> String {
    let lines = script.lines().map(str::trim_start);
    lines.filter(|line| !line.is_empty() && !line.starts_with("# ")).flat_map(|line| [line, "\n"]).collect()
}
