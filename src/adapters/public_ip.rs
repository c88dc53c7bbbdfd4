//! The address from which the internet sees this machine.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::adapters::{env, http};
use crate::model::{Error, IngressSource, Result, Template};

const DEFAULT_URL: &str = "https://checkip.amazonaws.com";

pub async fn address_if(wanted: bool) -> Result<Option<IpNet>> {
    if !wanted {
        return Ok(None);
    }
    let url = env::variable("GCLUSTER_ADDRESS_URL").unwrap_or(DEFAULT_URL.into());
    let reply = http::get_short_text_directly(&url).await;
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
    let for_ssh = template.ssh_from.contains(&IngressSource::Auto);
    if for_ssh && !template.public_ip {
        let message = "without public addresses, gcluster cannot tell where your connections come from";
        let hint = "set `ssh_from` to your network as the VPC sees it, such as [\"10.0.0.0/8\"]";
        return Err(Error::usage(message).hint(hint));
    }
    address_if(for_ssh || template.ports.iter().any(|port| port.from == Some(IngressSource::Auto))).await
}

pub fn describe(ssh_from: &[IngressSource], own_ip: Option<IpNet>) -> String {
    let network = |source: &IngressSource| match source {
        IngressSource::Auto => own_ip.map(|it| it.to_string()),
        IngressSource::Network(network) => Some(network.to_string()),
    };
    format!("SSH is open to {}.", ssh_from.iter().filter_map(network).collect::<Vec<_>>().join(", "))
}

/// What to tell the user after this machine's rule was replaced or added.
pub fn change_notice(cluster: &str, now: IpNet, old: Option<IpNet>, added: bool) -> Option<String> {
    old.map(|old| format!("Your address has changed: {cluster} now admits {now}, and no longer {old}."))
        .or_else(|| added.then(|| format!("{cluster} now admits this machine's address, {now}.")))
}
