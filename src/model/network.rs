//! Ports, and who may connect to them.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use derive_more::Display;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::spelling::{as_text, in_any_case, with_short_form};

as_text!(IngressSource, PortRange);
in_any_case!(Protocol);
// Such as `8888`, `"8000-8100"`, `"53/udp"` or `"icmp"`.
with_short_form!(Port, |text| match text.split_once('/') {
    Some((port, protocol)) if port.starts_with(char::is_numeric) =>
        vec![("port", port), ("protocol", protocol)],
    Some((protocol, port)) => vec![("port", port), ("protocol", protocol)],
    None if text.eq_ignore_ascii_case("icmp") => vec![("protocol", text)],
    None => vec![("port", text)],
});

/// Who may connect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
#[display(rename_all = "kebab-case")]
pub enum IngressSource {
    /// The address of whoever runs the command.
    Auto,
    Network(IpNet),
}

impl FromStr for IngressSource {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.eq_ignore_ascii_case("auto") {
            return Ok(Self::Auto);
        }
        match text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)) {
            Ok(network) if network == network.trunc() => Ok(Self::Network(network)),
            Ok(network) => Err(format!(
                "{text:?} is unclear: write \"{}\" for the whole network, or \"{}\" for one address",
                network.trunc(),
                IpNet::from(network.addr())
            )),
            Err(_) => {
                Err(format!("{text:?} is not \"auto\", an address, or a network such as \"203.0.113.0/24\""))
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortRange {
    pub first: u16,
    pub last: u16,
}

impl FromStr for PortRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (first, last) = text.split_once(['-', '–']).unwrap_or((text, text));
        match (first.trim().parse(), last.trim().parse()) {
            (Ok(first), Ok(last)) if 0 < first && first <= last => Ok(Self { first, last }),
            _ => Err(format!("{text:?} is not a port from 1 to 65535, or a range such as \"8000-8100\"")),
        }
    }
}

impl fmt::Display for PortRange {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.first == self.last {
            true => write!(f, "{}", self.first),
            false => write!(f, "{}-{}", self.first, self.last),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(remote = "Self", rename_all = "lowercase")]
pub enum Protocol {
    #[default]
    Tcp,
    Udp,
    Icmp,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(remote = "Self", deny_unknown_fields)]
pub struct Port {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port: Option<PortRange>,
    #[serde(default)]
    pub protocol: Protocol,
    /// Left out, the port is open to those in `ssh_from`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<IngressSource>,
}

impl Port {
    pub const SSH: Self =
        Self { port: Some(PortRange { first: 22, last: 22 }), protocol: Protocol::Tcp, from: None };
}
