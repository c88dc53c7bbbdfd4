//! Amounts of money, time, disk, GPUs and nodes, in the spellings that people use for them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use derive_more::Display;
use regex_lite::Regex;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::spelling::{as_text, parsed};

as_text!(Gpus, DiskSize, Memory, Span);

/// The groups of the first pattern that matches all of `text`. One that took no part is empty.
fn groups<'a, const N: usize>(patterns: &[&str], names: [&str; N], text: &'a str) -> Option<[&'a str; N]> {
    let found = patterns.iter().find_map(|it| Regex::new(&format!("^(?:{it})$")).ok()?.captures(text))?;
    Some(names.map(|name| found.name(name).map_or("", |group| group.as_str())))
}

/// With a decimal point or comma, and perhaps commas between thousands. None if it is no number.
fn parse_number(text: &str) -> Result<Option<f64>, String> {
    let Some((whole, rest)) = text.split_once(',') else { return Ok(text.parse().ok()) };
    let (plain, decimal) = (text.replace(',', ""), format!("{whole}.{rest}"));
    match groups(&[r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?"], [], text) {
        Some([]) if rest.len() == 3 => {
            Err(format!("{text:?} may mean {plain} or {decimal}; write one of those"))
        }
        Some([]) => Ok(plain.parse().ok()),
        None => Ok(decimal.parse().ok()),
    }
}

/// A limit, or `"off"`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct OrOff<T>(pub Option<T>);

impl<T: FromStr<Err = String>> FromStr for OrOff<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "off" | "false" | "no" | "none" | "never" | "disabled" | "unlimited" => Ok(Self(None)),
            "0" => Err("0 may mean at once or never; write a limit above 0, or \"off\"".into()),
            _ => text.parse().map(|limit| Self(Some(limit))).map_err(|it| format!("{it}; or write \"off\"")),
        }
    }
}

impl<'de, T: FromStr<Err = String>> Deserialize<'de> for OrOff<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parsed(deserializer)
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
        // A model may end in a number of its own, as "RTX PRO 6000" does. Slurm writes `gpu:L4:1`.
        const FORMS: [&str; 4] = [
            r"(?<count>\d+)(\s*[X:*×]\s*|\s+)(?<model>[A-Z][A-Z0-9 -]*)",
            r"(GPU:)?(?<model>[A-Z][A-Z0-9 -]*?)\s*[:*×]\s*(?<count>\d+)",
            r"(?<model>[A-Z][A-Z0-9 -]*?\d[A-Z]*?)(\s*X\s*|\s+)(?<count>\d\d?)",
            r"(GPU:)?(?<model>[A-Z][A-Z0-9 -]*)",
        ];
        let wrong = || format!("{text:?} is not a GPU model and a count per node, such as \"L4:1\"");
        let upper = text.trim().to_uppercase().replace('_', "-");
        let [model, count] = groups(&FORMS, ["model", "count"], &upper).ok_or_else(wrong)?;
        let makers = ["NVIDIA ", "NVIDIA-", "TESLA ", "TESLA-"];
        let model = makers.iter().fold(model, |model, maker| model.trim_start_matches(maker));
        match (!count.is_empty()).then(|| count.parse().unwrap_or(0)) {
            count @ (None | Some(1..=64)) if !model.is_empty() => Ok(Self { model: model.into(), count }),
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
        let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
        let scale = match unit.trim() {
            "" | "g" | "gb" | "gi" | "gib" => 1.0,
            "t" | "tb" | "ti" | "tib" => 1024.0,
            _ => 0.0,
        };
        match parse_number(number.trim())?.map(|number| (number * scale).ceil()) {
            Some(gib @ 1.0..=65_536.0) => Ok(Self { gib: gib as u32 }),
            _ => Err(format!("{text:?} is not a disk size from \"1GB\" to \"64TB\", such as \"200GB\"")),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
#[display("{mib}M")]
pub struct Memory {
    pub mib: u32,
}

impl FromStr for Memory {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.to_lowercase();
        let (number, unit) = lower.split_at(lower.find(char::is_alphabetic).unwrap_or(lower.len()));
        let (number, unit) =
            (parse_number(number.trim())?, unit.trim().trim_end_matches('b').trim_end_matches('i'));
        let scale = match (unit, number) {
            ("", Some(few @ 1.0..1000.0)) => {
                return Err(format!("{text:?} may mean \"{few}G\" or as in Slurm \"{few}M\"; add the unit"));
            }
            ("" | "m", _) => 1.0,
            ("g", _) => 1024.0,
            ("t", _) => 1024.0 * 1024.0,
            _ => 0.0,
        };
        match number.map(|number| (number * scale).ceil()) {
            Some(mib @ 1.0..=1e9) => Ok(Self { mib: mib as u32 }),
            _ => Err(format!("{text:?} is not an amount of memory, such as \"16G\" or \"500M\"")),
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
        const SLURM: [&str; 2] =
            [r"(?<d>\d+)-(?<h>\d+)(:(?<m>\d+)(:(?<s>\d+))?)?", r"(?<h>\d+):(?<m>\d+):(?<s>\d+)"];
        let typed = text.trim();
        let either = |one: String, other: String| Err(format!("{text:?} may mean {one} or {other}"));
        if let Some([a, b]) = groups(&[r"(?<a>\d+):0?(?<b>\d+)"], ["a", "b"], typed) {
            return either(
                format!("\"{a}h {b}m\""),
                format!("as in Slurm \"{a}m {b}s\"; write one of those"),
            );
        } else if let Some([a]) = groups(&[r"(?<a>[1-9]\d*)"], ["a"], typed) {
            return either(format!("\"{a}s\", \"{a}h\""), format!("as in Slurm \"{a}m\"; add the unit"));
        } else if let Some([a]) = groups(&[r"(?<a>[1-9]|1[0-2])\s*M"], ["a"], typed) {
            return either(
                format!("\"{a}m\", which is minutes,"),
                format!("\"{a} months\"; write one of those"),
            );
        }
        let plain = match groups(&SLURM, ["d", "h", "m", "s"], typed) {
            Some([days, hours, minutes, seconds]) => format!("0{days}d 0{hours}h 0{minutes}m 0{seconds}s"),
            None => typed.to_lowercase(),
        };
        match humantime::parse_duration(&plain).map(|time| time.as_secs()) {
            Ok(seconds @ 1..=YEAR) => Ok(Self(Duration::from_secs(seconds))),
            _ => Err(format!(
                "{text:?} is not a time from a second to a year, such as \"90s\", \"10m\" or \"2h\""
            )),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Dollars(pub f64);

impl<'de> Deserialize<'de> for Dollars {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parsed(deserializer)
    }
}

impl FromStr for Dollars {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_lowercase();
        let signs = ["us$", "usd", "$", "dollars", "dollar"];
        let bare =
            signs.iter().fold(&*lower, |it, sign| it.trim_start_matches(sign).trim_end_matches(sign).trim());
        let amount = match parse_number(bare) {
            // Whoever puts the sign first writes a decimal point.
            Err(_) if lower.starts_with('$') => bare.replace(',', "").parse().ok(),
            amount => amount?,
        };
        match amount {
            // EC2 refuses a spot price of 0.001 or less.
            Some(amount) if amount.is_finite() && amount > 0.001 => Ok(Self(amount)),
            Some(amount) => Err(format!("{amount} is not an amount of dollars above 0.001")),
            None => Err(format!("{text:?} is not a number of US dollars, such as 0.60")),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct NodeCount(pub u32);

impl<'de> Deserialize<'de> for NodeCount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parsed(deserializer)
    }
}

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
        text.trim().parse::<i64>().map_err(|_| format!("{text:?} is not a whole number"))?.try_into()
    }
}

/// A whole number above 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Count(pub u32);

impl<'de> Deserialize<'de> for Count {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parsed(deserializer)
    }
}

impl FromStr for Count {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let count = text.trim().parse().ok().filter(|count| *count > 0);
        count.map(Self).ok_or_else(|| format!("{text:?} is not a whole number above 0"))
    }
}
