//! Config values that check themselves as they are read, so that the error points at their line.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::time::Duration;

use derive_more::Display;
use ipnet::IpNet;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Result;

/// Reads and writes a type as the text of its `FromStr` and `Display`.
macro_rules! as_text {
    ($($name:ty),*) => {$(
        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                $crate::model::parse_value(&toml::Value::deserialize(deserializer)?).map_err(D::Error::custom)
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
    )*};
}

/// A string that must pass a test.
macro_rules! checked_text {
    ($name:ident, $test:expr, $rule:literal) => {
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
        pub struct $name(pub String);

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let test: fn(&str) -> bool = $test;
                match test(text) {
                    true => Ok(Self(text.to_owned())),
                    false => Err(format!("{text:?} is not {}", $rule)),
                }
            }
        }

        as_text!($name);
    };
}

pub(super) use {as_text, checked_text};

as_text!(Gpus, DiskSize, Span, IngressSource, PortRange);
checked_text!(
    Checksum,
    |text| text
        .strip_prefix("sha256:")
        .is_some_and(|hex| hex.len() == 64 && hex.chars().all(|c| c.is_ascii_hexdigit())),
    "\"sha256:\" and a whole digest"
);

checked_text!(
    GroupId,
    |text| text.strip_prefix("sg-").is_some_and(|id| lower_case_with(id, "")),
    "a security group's id, such as \"sg-0123456789abcdef0\""
);

pub fn lower_case_with(text: &str, others: &str) -> bool {
    text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || others.contains(c))
}

checked_text!(
    InstanceType,
    |text| !text.is_empty() && lower_case_with(text, ".-"),
    "an instance type, such as \"g6.xlarge\"; write several as a list: [\"g6.xlarge\", \"g5.xlarge\"]"
);
checked_text!(
    Region,
    |text| {
        let words = text.trim_end_matches(|c: char| c.is_ascii_digit());
        words != text && words.contains('-') && words.chars().all(|c| c.is_ascii_lowercase() || c == '-')
    },
    "a region, such as \"us-east-1\" or \"us-central1\""
);

checked_text!(
    Project,
    |text| text.starts_with(|c: char| c.is_ascii_lowercase()) && lower_case_with(text, "-.:"),
    "a project's id, such as \"my-project-123\""
);
checked_text!(
    Zone,
    |text| lower_case_with(text, "-") && text.contains('-'),
    "a zone, such as \"us-east-1a\""
);
checked_text!(
    UserName,
    |text| {
        text.starts_with(|c: char| c.is_ascii_lowercase())
            && lower_case_with(text, "-_")
            && text.len() <= 32
            && text != "root"
    },
    "a user name that gcluster can use: up to 32 lower-case letters, digits, `-` and `_`, a letter first, and not root"
);
checked_text!(
    Shell,
    |text| ["bash", "zsh", "csh", "ksh", "tcsh"].contains(&text),
    "one of the shells bash, zsh, csh, ksh and tcsh"
);
checked_text!(
    ImageName,
    |text| !text.trim().is_empty() && !text.contains(['*', '?', '\\']) && !text.contains(char::is_control),
    "an image: give an alias such as \"deep-learning\", an id, or the name of your own image"
);

impl Default for ImageName {
    fn default() -> Self {
        Self("deep-learning".into())
    }
}

checked_text!(
    Hops,
    |text| text.split(',').all(|hop| {
        hop.starts_with(|c: char| c != '-')
            && hop.chars().all(|c| c.is_ascii_alphanumeric() || "@.:-_[]".contains(c))
    }),
    "a jump host, such as \"me@bastion.example.org\" or \"bastion:2222\"; separate several with commas"
);

/// A limit, or `"off"`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct OrOff<T>(pub Option<T>);

impl<T: FromStr<Err = String>> FromStr for OrOff<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let limit = (text != "off").then(|| text.parse()).transpose();
        limit.map(Self).map_err(|fault| format!("{fault}; or write \"off\""))
    }
}

impl<'de, T: FromStr<Err = String>> Deserialize<'de> for OrOff<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parse_value(&toml::Value::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

impl<T: Serialize> Serialize for OrOff<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Some(limit) => limit.serialize(serializer),
            None => serializer.serialize_str("off"),
        }
    }
}

pub fn parse_value<T: FromStr>(value: &toml::Value) -> Result<T, T::Err> {
    value.as_str().map_or_else(|| value.to_string().parse(), str::parse)
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(transparent)]
pub struct ProviderName(pub String);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum MarketChoice {
    Spot,
    OnDemand,
    SpotFirst,
}

/// One value, or a list of at least one.
#[derive(Clone, Debug)]
pub struct OneOrMore<T>(pub Vec<T>);

impl<'de, T: FromStr<Err = String> + PartialEq> Deserialize<'de> for OneOrMore<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let values = match toml::Value::deserialize(deserializer)? {
            toml::Value::Array(values) if values.is_empty() => {
                return Err(D::Error::custom("this list is empty; fill it, or remove the key"));
            }
            toml::Value::Array(values) => values,
            value => vec![value],
        };
        let mut items = Vec::new();
        for value in values {
            let item = parse_value(&value).map_err(D::Error::custom)?;
            if !items.contains(&item) {
                items.push(item);
            }
        }
        Ok(Self(items))
    }
}

/// GPUs per node, written `L4:1`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gpus {
    pub model: String,
    /// Left out, it means one GPU in a template and any number in a search.
    pub count: Option<u32>,
}

impl Gpus {
    pub fn per_node(&self) -> u32 {
        self.count.unwrap_or(1)
    }

    /// Ignores case, and lets `-` stand for the spaces in a name such as "RTX PRO 6000".
    pub fn is_model(&self, model: &str) -> bool {
        self.model.replace(' ', "-").eq_ignore_ascii_case(&model.replace(' ', "-"))
    }
}

impl FromStr for Gpus {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong = || format!("{text:?} is not a GPU model and a count per node, such as \"L4:1\"");
        let (model, count) = match text.split_once(':') {
            Some((model, count)) => (model, Some(count.trim().parse().map_err(|_| wrong())?)),
            None => (text, None),
        };
        let model = model.trim();
        let plain = model.chars().all(|c| c.is_ascii_alphanumeric() || " -".contains(c));
        let is_model = plain && model.starts_with(|c: char| c.is_ascii_alphabetic());
        match count {
            None | Some(1..=64) if is_model => Ok(Self { model: model.to_owned(), count }),
            _ => Err(wrong()),
        }
    }
}

impl fmt::Display for Gpus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.count {
            Some(count) => write!(f, "{}:{count}", self.model),
            None => f.write_str(&self.model),
        }
    }
}

/// Clouds sell disks by the GiB and call it a GB, so "200GB" buys 200 of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
#[display("{gib}GB")]
pub struct DiskSize {
    pub gib: u32,
}

impl FromStr for DiskSize {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.to_lowercase();
        let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(0));
        let scale = match unit.trim() {
            "g" | "gb" | "gib" => 1.0,
            "t" | "tb" | "tib" => 1024.0,
            _ => 0.0,
        };
        match number.trim().parse::<f64>().map(|number| (number * scale).ceil()) {
            Ok(gib @ 1.0..=65_536.0) => Ok(Self { gib: gib as u32 }),
            _ => Err(format!("{text:?} is not a disk size from \"1GB\" to \"64TB\", such as \"200GB\"")),
        }
    }
}

/// A length of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display)]
#[display("{}", humantime::format_duration(*_0))]
pub struct Span(pub Duration);

impl Span {
    pub const fn minutes(minutes: u64) -> Self {
        Self(Duration::from_secs(minutes * 60))
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const YEAR: u64 = 366 * 86_400;
        // To the parser, "10M" is ten months.
        let months = text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M");
        match humantime::parse_duration(text).map(|time| time.as_secs()) {
            Ok(seconds @ 1..=YEAR) if !months => Ok(Self(Duration::from_secs(seconds))),
            _ => Err(format!(
                "{text:?} is not a time from a second to a year, such as \"90s\", \"10m\" or \"2h\""
            )),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(try_from = "f64")]
pub struct Dollars(pub f64);

impl TryFrom<f64> for Dollars {
    type Error = String;

    fn try_from(amount: f64) -> Result<Self, String> {
        // EC2 refuses a spot price of 0.001 or less.
        match amount.is_finite() && amount > 0.001 {
            true => Ok(Self(amount)),
            false => Err(format!("{amount} is not an amount of dollars above 0.001")),
        }
    }
}

impl FromStr for Dollars {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let amount: f64 = text.parse().map_err(|_| format!("{text:?} is not a number, such as 0.60"))?;
        amount.try_into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "i64")]
pub struct NodeCount(pub u32);

impl TryFrom<i64> for NodeCount {
    type Error = String;

    fn try_from(count: i64) -> Result<Self, String> {
        // One request can terminate at most 1000 instances.
        match u32::try_from(count) {
            Ok(count @ 1..=1000) => Ok(Self(count)),
            _ => Err(format!("{count} is not a number of nodes from 1 to 1000")),
        }
    }
}

impl FromStr for NodeCount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse::<i64>().map_err(|_| format!("{text:?} is not a whole number"))?.try_into()
    }
}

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
        if text == "auto" {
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
        let (first, last) = text.split_once('-').unwrap_or((text, text));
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
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    #[default]
    Tcp,
    Udp,
    Icmp,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { port = 8888 }")]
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

/// The user's own tags, within EC2's limits.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "BTreeMap<String, String>")]
pub struct Tags(pub BTreeMap<String, String>);

impl TryFrom<BTreeMap<String, String>> for Tags {
    type Error = String;

    fn try_from(tags: BTreeMap<String, String>) -> Result<Self, String> {
        if tags.len() > 20 {
            return Err("there are more than 20 tags; gcluster keeps the other 30 of EC2's 50".into());
        }
        for (key, value) in &tags {
            let lower = key.to_lowercase();
            let fault = if lower.starts_with("aws:") || lower.starts_with("gcluster-") {
                "has a reserved name; those that start with `aws:` or `gcluster-` are not yours to set"
            } else if !(1..=127).contains(&key.chars().count()) {
                "needs a name of 1 to 127 characters"
            } else if value.chars().count() > 256 {
                "has a value of more than 256 characters"
            } else if key.contains(char::is_control) || value.contains(char::is_control) {
                "holds a control character"
            } else {
                continue;
            };
            return Err(format!("the tag {key:?} {fault}"));
        }
        Ok(Self(tags))
    }
}
