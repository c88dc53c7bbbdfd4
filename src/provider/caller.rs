//! The address from which the internet sees this machine.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::config::Template;
use crate::config::values::Source;
use crate::error::{Error, Result};
use crate::{http, names};

const DEFAULT_URL: &str = "https://checkip.amazonaws.com";

pub async fn address_if(wanted: bool) -> Result<Option<IpNet>> {
    if !wanted {
        return Ok(None);
    }
    let url = names::variable("GCLUSTER_ADDRESS_URL");
    let url = url.as_deref().unwrap_or(DEFAULT_URL);
    let reply = http::get_short_text_directly(url).await;
    let address =
        reply.and_then(|text| text.parse::<IpAddr>().map_err(|_| "the reply is not an address".to_owned()));
    address.map(|address| Some(address.into())).map_err(|cause| {
        Error::failed(format!("cannot learn your address, to open SSH to it, from {url}"))
            .detail(cause)
            .hint("set `ssh_from = [\"YOUR.ADDRESS\"]` in the template, or point GCLUSTER_ADDRESS_URL at another service")
    })
}

/// None if the template opens nothing to it.
pub async fn address_for(template: &Template) -> Result<Option<IpNet>> {
    let for_ssh = template.ssh_from.contains(&Source::Auto);
    if for_ssh && !template.public_ip {
        return Err(Error::usage(
            "without public addresses, gcluster cannot tell where your connections come from",
        )
        .hint("set `ssh_from` to your network as the VPC sees it, such as [\"10.0.0.0/8\"]"));
    }
    address_if(for_ssh || template.ports.iter().any(|port| port.from == Some(Source::Auto))).await
}

pub fn describe(ssh_from: &[Source], caller: Option<IpNet>) -> String {
    let network = |source: &Source| match source {
        Source::Auto => caller.map(|it| it.to_string()),
        Source::Network(network) => Some(network.to_string()),
    };
    format!("SSH is open to {}.", ssh_from.iter().filter_map(network).collect::<Vec<_>>().join(", "))
}

/// What to tell a caller whose old rule was retired, or for whom one was added.
pub fn news(cluster: &str, now: IpNet, old: Option<IpNet>, added: bool) -> Option<String> {
    match old {
        Some(old) => {
            Some(format!("Your address has changed: {cluster} now admits {now}, and no longer {old}."))
        }
        None => added.then(|| format!("{cluster} now admits this machine's address, {now}.")),
    }
}
