//! The address from which the internet sees this machine.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::error::{Error, Result};
use crate::http;

const DEFAULT_URL: &str = "https://checkip.amazonaws.com";

pub async fn address() -> Result<IpNet> {
    let url = std::env::var("GCLUSTER_ADDRESS_URL").ok().filter(|url| !url.is_empty());
    let url = url.as_deref().unwrap_or(DEFAULT_URL);
    let reply = http::get_short_text_directly(url).await;
    let address =
        reply.and_then(|text| text.parse::<IpAddr>().map_err(|_| "the reply is not an address".to_owned()));
    address.map(IpNet::from).map_err(|cause| {
        Error::failed(format!("cannot learn your address, to open SSH to it, from {url}"))
            .detail(cause)
            .hint("set `ssh_from = [\"YOUR.ADDRESS\"]` in the template, or point GCLUSTER_ADDRESS_URL at another service")
    })
}
