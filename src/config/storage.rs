//! Where a cluster's data lives: volumes and buckets.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Config;
use super::values::{DiskSize, as_text, checked_text, lower_case_with, parse_value};
use crate::error::{Error, Result};
use crate::names;

/// With the root disk, this leaves room for several network cards among an instance's 28 attachments.
const MOST_VOLUMES: usize = 10;

checked_text!(
    VolumeId,
    |text| text.starts_with(|c: char| c.is_ascii_lowercase()) && lower_case_with(text, "-"),
    "a volume's id, such as \"vol-0123456789abcdef0\", or the name of a persistent disk"
);
checked_text!(
    MountPoint,
    |text| {
        const SYSTEM: [&str; 13] = [
            "bin", "boot", "dev", "etc", "lib", "lib64", "proc", "root", "run", "sbin", "scratch", "sys",
            "usr",
        ];
        let parts: Vec<&str> = text.strip_prefix('/').unwrap_or_default().split('/').collect();
        let is_plain = |part: &&str| !["", ".", ".."].contains(part) && part.trim() == *part;
        parts.iter().all(is_plain)
            && !text.contains(|c: char| c.is_control() || "\\\"#,".contains(c))
            && !SYSTEM.contains(&parts[0])
            && !["/opt", "/tmp", "/var", "/var/lib"].contains(&text)
    },
    "a folder for a volume, such as \"/data\": a full path that the system does not use, with none of \\ \" # ,"
);
checked_text!(
    BucketUrl,
    |text| {
        let rest = text.strip_prefix("s3://").unwrap_or_default();
        let (bucket, path) = rest.split_once('/').unwrap_or((rest, ""));
        // In a policy, these would stand for other paths too.
        let is_literal = !path.contains(|c: char| c.is_control() || "*?$".contains(c));
        (3..=63).contains(&bucket.len()) && lower_case_with(bucket, ".-") && is_literal && path.len() <= 200
    },
    "a bucket or a folder in one, such as \"s3://datasets/imagenet\", without wildcards"
);

/// A `[volume.NAME]` table.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a [volume.NAME] table")]
pub struct VolumeTable {
    pub size: Option<DiskSize>,
    pub id: Option<VolumeId>,
    pub mount: MountPoint,
    pub partition: Option<u32>,
    /// MB a second.
    pub throughput: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct VolumeSpec {
    pub name: String,
    #[serde(flatten)]
    pub table: VolumeTable,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Access {
    #[default]
    Read,
    #[serde(alias = "read-write")]
    Write,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { url = \"s3://datasets\", access = \"read\" }")]
pub struct Bucket {
    pub url: BucketUrl,
    #[serde(default)]
    pub access: Access,
}

impl Bucket {
    /// The bucket, and the folder in it, which may be empty.
    pub fn parts(&self) -> (&str, &str) {
        let rest = self.url.0.trim_start_matches("s3://").trim_end_matches('/');
        rest.split_once('/').unwrap_or((rest, ""))
    }
}

impl Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let access = if self.access == Access::Read { "read" } else { "write" };
        write!(f, "{access} {}", self.url.0.trim_end_matches('/'))
    }
}

pub fn check_throughput(throughput: Option<u32>, size: DiskSize) -> Result<()> {
    // A gp3 volume needs 4 IOPS for each MB, and has 500 a GB.
    let most = (size.gib * 125).clamp(750, 2000);
    match throughput {
        Some(asked) if !(125..=most).contains(&asked) => {
            Err(Error::usage(format!("a volume of {size} cannot have a throughput of {asked}"))
                .hint(format!("give 125 to {most}, in MB a second")))
        }
        _ => Ok(()),
    }
}

impl Config {
    /// The volumes of these names. `at_list` points an error at the list of names.
    pub fn volumes(&self, names: &[String], at_list: impl Fn(Error) -> Error) -> Result<Vec<VolumeSpec>> {
        if names.len() > MOST_VOLUMES {
            return Err(at_list(Error::usage(format!("a cluster can have {MOST_VOLUMES} volumes"))));
        }
        let mut volumes: Vec<VolumeSpec> = Vec::new();
        for name in names {
            let Some(table) = self.file.volume.get(name) else {
                let error = Error::usage(format!("there is no [volume.{name}] in {}", self.source.name));
                let error = error.suggest(name, self.file.volume.keys());
                return Err(at_list(error.hint("add that table, with a `size` and a `mount`")));
            };
            table.check(name).map_err(|error| self.source.at(&["volume", name], error))?;
            let clashes = |it: &&VolumeSpec| {
                it.table.mount == table.mount
                    || (table.id.is_some()
                        && it.table.id == table.id
                        && it.table.partition.zip(table.partition).is_none_or(|(a, b)| a == b))
            };
            if let Some(other) = volumes.iter().find(clashes) {
                let message = format!("the volumes {} and {name} have the same `mount` or `id`", other.name);
                return Err(at_list(
                    Error::usage(message).hint("list each volume once, with a folder of its own"),
                ));
            }
            volumes.push(VolumeSpec { name: name.clone(), table: table.clone() });
        }
        Ok(volumes)
    }
}

impl VolumeTable {
    fn check(&self, name: &str) -> Result<()> {
        let fault = |what: &str, hint: &str| Err(Error::usage(format!("[volume.{name}] {what}")).hint(hint));
        match (self.size, &self.id) {
            _ if !names::is_valid(&name.replace('_', "-")) => {
                fault("has a name that no tag can hold", names::NAME_RULE)
            }
            (None, None) => {
                fault("has neither `size` nor `id`", "add `size = \"100GB\"`, and it is made on first use")
            }
            (Some(_), Some(_)) => fault("has both `size` and `id`", "keep `id` for a volume that exists"),
            (Some(_), None) if self.partition.is_some() => fault(
                "has a `partition`, but gcluster makes volumes without any",
                "remove it, or give an `id`",
            ),
            (None, _) if self.throughput.is_some() => {
                fault("has a `throughput`, which is only for a volume that gcluster makes", "remove it")
            }
            (None, _) if self.partition == Some(0) => fault("has `partition = 0`", "partitions count from 1"),
            (size, _) => size.map_or(Ok(()), |size| check_throughput(self.throughput, size)),
        }
    }
}
