//! Machines that the user already has.

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use toml::Value;

use super::NodeCount;
use super::spelling::{as_text, kebab_case, text_of};

as_text!(Destination);

/// What `ssh` is given: an alias or an address, perhaps with a user and a port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Destination {
    pub host: String,
    pub user: Option<String>,
    pub port: Option<u16>,
}

impl FromStr for Destination {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let fault =
            || format!("{text:?} is not a host, such as \"left\", \"user@10.0.0.7:2222\" or \"gpu[01-08]\"");
        let rest = text.trim().trim_start_matches("ssh://");
        let (user, rest) = rest.rsplit_once('@').map_or((None, rest), |(user, rest)| (Some(user), rest));
        let (host, port) = match rest.rsplit_once(':') {
            Some((host, port)) if host.ends_with(']') || !host.contains(':') => (host, Some(port)),
            _ => (rest, None),
        };
        let ipv6 = host.trim_matches(['[', ']']).parse::<Ipv6Addr>().ok();
        // A word that ssh would take for an option, or a shell for more than a word, is no name.
        let is_plain = |word: &str| {
            word.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
                && word.chars().all(|c| c.is_ascii_alphanumeric() || "._-@+".contains(c))
        };
        if !(ipv6.is_some() || is_plain(host)) || !user.is_none_or(is_plain) {
            return Err(fault());
        }
        let port = port.map(|port| port.parse().ok().filter(|it| *it > 0).ok_or_else(fault)).transpose()?;
        Ok(Self { host: ipv6.map_or(host.into(), |it| it.to_string()), user: user.map(String::from), port })
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.user.iter().try_for_each(|user| write!(f, "{user}@"))?;
        match self.port {
            Some(port) if self.host.contains(':') => write!(f, "[{}]:{port}", self.host),
            Some(port) => write!(f, "{}:{port}", self.host),
            None => f.write_str(&self.host),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Host {
    #[serde(rename = "host")]
    pub destination: Destination,
    /// At which the other hosts reach it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub private_ip: Option<Ipv4Addr>,
    /// As `nvidia-smi` numbers them. None for all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpus: Option<Vec<u32>>,
}

impl Host {
    /// It is only a name.
    pub fn is_plain(&self) -> bool {
        self.private_ip.is_none() && self.gpus.is_none()
    }
}

/// In the order of their nodes' numbers, so the master is first.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(try_from = "Value")]
pub struct Hosts(pub Vec<Host>);

impl Hosts {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn destinations(&self) -> impl Iterator<Item = Destination> {
        self.0.iter().map(|host| host.destination.clone())
    }

    /// From an MPI hostfile or a plain list, which may name a host once for each of its slots.
    pub fn from_hostfile(text: &str) -> Result<Self, String> {
        let mut hosts: Vec<Host> = Vec::new();
        for (index, line) in text.split(['\n', '\r']).enumerate() {
            let line = line.split('#').next().unwrap_or_default();
            for host in hostfile_line(line).map_err(|fault| format!("line {}: {fault}", index + 1))? {
                if !hosts.contains(&host) {
                    hosts.push(host);
                }
            }
        }
        Self::checked(hosts)
    }

    fn checked(hosts: Vec<Host>) -> Result<Self, String> {
        if hosts.is_empty() {
            return Err("no host is listed".into());
        }
        NodeCount::try_from(hosts.len() as i64)?;
        let is_repeat = |(index, host): &(usize, &Host)| {
            hosts[..*index].iter().any(|earlier| earlier.destination == host.destination)
        };
        match hosts.iter().enumerate().find(is_repeat) {
            Some((_, host)) => Err(format!("{} is listed twice", host.destination)),
            None => Ok(Self(hosts)),
        }
    }
}

impl FromStr for Hosts {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::checked(named(text)?)
    }
}

impl TryFrom<Value> for Hosts {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let items = value.as_array().cloned().unwrap_or(vec![value]);
        let each = items.iter().map(|item| match item {
            Value::Table(table) => from_table(table),
            other => named(&text_of(other)?),
        });
        Self::checked(each.collect::<Result<Vec<_>, _>>()?.concat())
    }
}

/// From names and ranges, with commas or spaces between them.
fn named(text: &str) -> Result<Vec<Host>, String> {
    let (mut is_in_range, mut hosts) = (false, Vec::new());
    let words = text.split(|c: char| {
        is_in_range = c == '[' || (is_in_range && c != ']');
        !is_in_range && (c == ',' || c.is_whitespace())
    });
    for word in words.filter(|word| !word.is_empty()) {
        for name in expand(word)? {
            hosts.push(Host { destination: name.parse()?, private_ip: None, gpus: None });
        }
    }
    Ok(hosts)
}

/// Slurm's ranges, such as `gpu[01-03,07]`.
fn expand(word: &str) -> Result<Vec<String>, String> {
    const MOST: usize = 1024;
    let parts = word.split_once('[').and_then(|(head, rest)| Some((head, rest.split_once(']')?)));
    let Some((head, (ranges, tail))) = parts.filter(|(_, (inside, _))| !inside.contains(':')) else {
        return Ok(vec![word.to_owned()]);
    };
    let (tails, mut names) = (expand(tail)?, Vec::new());
    for range in ranges.split(',').map(str::trim) {
        let (first, last) = range.split_once(['-', '–']).unwrap_or((range, range));
        let (first, last) = (first.trim(), last.trim());
        let numbers = first.parse::<u32>().ok().zip(last.parse().ok()).filter(|(first, last)| first <= last);
        let (from, to) = numbers.ok_or_else(|| format!("{word:?} has no range such as [01-08] or [1,3]"))?;
        for number in from..=to {
            names.extend(tails.iter().map(|tail| format!("{head}{number:00$}{tail}", first.len())));
            if names.len() > MOST {
                return Err(format!("{word:?} stands for more than {MOST} hosts"));
            }
        }
    }
    Ok(names)
}

fn from_table(table: &toml::Table) -> Result<Vec<Host>, String> {
    let (mut hosts, mut private_ip, mut gpus) = (Vec::new(), None, None);
    for (key, value) in table {
        match kebab_case(key).as_str() {
            "host" | "name" => hosts = named(&text_of(value)?)?,
            "private-ip" | "private-address" | "address" => {
                let text = text_of(value)?;
                private_ip =
                    Some(text.trim().parse().map_err(|_| format!("{text:?} is not an IPv4 address"))?);
            }
            "gpus" => gpus = Some(gpu_indexes(value)?),
            _ => return Err(format!("a host has no key `{key}`; it has `host`, `private_ip` and `gpus`")),
        }
    }
    match hosts.len() {
        0 => Err("a host's table needs its name, as in { host = \"left\", gpus = [0, 1] }".into()),
        2.. if private_ip.is_some() => Err("several hosts cannot have one `private_ip`".into()),
        _ => Ok(hosts.into_iter().map(|host| Host { private_ip, gpus: gpus.clone(), ..host }).collect()),
    }
}

/// A list of their numbers, or how many.
fn gpu_indexes(value: &Value) -> Result<Vec<u32>, String> {
    let number = |text: &str| {
        let fault = || format!("{text:?} is not a GPU's number; `gpus` is a list such as [0, 2], or a count");
        text.trim().parse().ok().filter(|it| *it <= 64).ok_or_else(fault)
    };
    let mut indexes: Vec<u32> = match value {
        Value::Array(items) => items.iter().map(|it| number(&text_of(it)?)).collect::<Result<_, _>>()?,
        one => match text_of(one)? {
            list if list.contains(',') => list.split_terminator(',').map(number).collect::<Result<_, _>>()?,
            count => (0..number(&count)?).collect(),
        },
    };
    indexes.sort_unstable();
    indexes.dedup();
    Ok(indexes)
}

/// Open MPI's `host slots=4 port=2222`, or MPICH's `host:4`. Slots are left to gcluster to count.
fn hostfile_line(line: &str) -> Result<Vec<Host>, String> {
    let line = Vec::from_iter(line.split('=').map(str::trim)).join("=");
    let (options, names): (Vec<&str>, Vec<&str>) = line.split_whitespace().partition(|it| it.contains('='));
    if let Some(count) = names.iter().find(|word| word.parse::<u32>().is_ok()) {
        return Err(format!("{count} is not a host; write a count as slots={count}"));
    }
    let mut hosts = named(&names.join(" "))?;
    for Host { destination, .. } in &mut hosts {
        destination.port.take_if(|number| *number != 22 && *number <= 1024);
        for (key, value) in options.iter().filter_map(|option| option.split_once('=')) {
            match kebab_case(key).as_str() {
                "port" => {
                    *destination =
                        format!("{}:{value}", Destination { port: None, ..destination.clone() }).parse()?
                }
                "username" | "user" => *destination = format!("{value}@{destination}").parse()?,
                _ => {}
            }
        }
    }
    Ok(hosts)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(hosts: Result<Hosts, String>) -> String {
        hosts.map_or_else(
            |fault| fault,
            |it| Vec::from_iter(it.destinations().map(|it| it.to_string())).join(" "),
        )
    }

    #[test]
    fn lists_have_ranges_users_and_ports() {
        for (text, expected) in [
            ("left, right", "left right"),
            ("me@10.0.0.7:2222 ssh://b", "me@10.0.0.7:2222 b"),
            ("gpu[08-10,3],r[1-2]n[1-2]:22", "gpu08 gpu09 gpu10 gpu3 r1n1:22 r1n2:22 r2n1:22 r2n2:22"),
            ("me@[fd00::7]:2222,fd00::8,[fd00::9]", "me@[fd00::7]:2222 fd00::8 fd00::9"),
            ("a,b,a", "a is listed twice"),
            (" , ", "no host is listed"),
            ("gpu[8-1]", "\"gpu[8-1]\" has no range such as [01-08] or [1,3]"),
            ("g[0-999][0-999]", "\"g[0-999][0-999]\" stands for more than 1024 hosts"),
        ] {
            assert_eq!(names(text.parse()), expected);
        }
        for text in ["-oProxyCommand=x", "-x@a", "a;b", "$(a)", "a:0", "a:ssh", "@a", "gpu[1"] {
            assert!(names(text.parse()).contains("is not a host"), "{text}");
        }
    }

    #[test]
    fn hostfiles_are_open_mpis_mpichs_or_plain() {
        let file = "# lab\r\nleft slots = 4 max_slots=8\r\nright:8\r\n\r\nright:8 # again\nfar port=2200 username=me\nb:2222\tc:22";
        assert_eq!(names(Hosts::from_hostfile(file)), "left right me@far:2200 b:2222 c:22");
        assert_eq!(
            names(Hosts::from_hostfile("a\nb 4")),
            "line 2: 4 is not a host; write a count as slots=4"
        );
    }

    #[test]
    fn a_table_gives_the_address_and_the_gpus_and_is_stored_as_it_is_read() {
        let read = |text: &str| Hosts::try_from(text.parse::<Value>().unwrap());
        let hosts = read(
            "['a', { Host = 'b', private-ip = '10.0.0.2', gpus = '2, 0' }, { host = 'c[1-2]', gpus = 2 }]",
        )
        .unwrap();
        let gpus = Vec::from_iter(hosts.0.iter().map(|it| it.gpus.clone()));
        assert_eq!(gpus, [None, Some(vec![0, 2]), Some(vec![0, 1]), Some(vec![0, 1])]);
        assert_eq!(hosts.0[1].private_ip, Some(Ipv4Addr::new(10, 0, 0, 2)));
        assert_eq!(serde_json::from_value::<Hosts>(serde_json::json!(hosts)).unwrap(), hosts);
        assert!(read("{ host = 'a', gpu = 1 }").unwrap_err().contains("no key `gpu`"));
        assert!(read("{ host = 'a[1-2]', address = '10.0.0.2' }").unwrap_err().contains("several hosts"));
    }
}
