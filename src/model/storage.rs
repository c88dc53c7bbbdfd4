//! Where a cluster's data lives: volumes and buckets.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use super::spelling::{as_text, checked_text, in_any_case, with_short_form};
use super::{DiskSize, Error, Result, lower_case_with};

checked_text!(
    VolumeId,
    str::to_lowercase,
    |text| text.starts_with(|c: char| c.is_ascii_lowercase()) && lower_case_with(text, "-"),
    "a volume's id, such as \"vol-0123456789abcdef0\", or the name of a persistent disk"
);
checked_text!(
    MountPoint,
    |text| text.trim_end_matches('/').to_owned(),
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
    |text| text
        .split_once("://")
        .map_or(text.to_owned(), |(scheme, rest)| format!("{}://{rest}", scheme.to_lowercase())),
    |text| {
        let (rest, signs) = match text.split_once("://") {
            Some(("s3", rest)) => (rest, ".-"),
            Some(("gs", rest)) => (rest, ".-_"),
            _ => return false,
        };
        let (bucket, path) = rest.split_once('/').unwrap_or((rest, ""));
        // In a policy, these would stand for other paths too.
        let is_literal = !path.contains(|c: char| c.is_control() || "*?$".contains(c));
        (3..=63).contains(&bucket.len()) && lower_case_with(bucket, signs) && is_literal && path.len() <= 200
    },
    "a bucket or a folder in one, such as \"s3://datasets/imagenet\" or \"gs://datasets/imagenet\", without wildcards"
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
#[serde(remote = "Self", rename_all = "kebab-case")]
pub enum Access {
    #[default]
    #[serde(alias = "read-only")]
    Read,
    #[serde(alias = "read-write")]
    Write,
}

in_any_case!(Access);
with_short_form!(Bucket, |url| vec![("url", url)]);

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(remote = "Self", deny_unknown_fields)]
pub struct Bucket {
    pub url: BucketUrl,
    #[serde(default)]
    pub access: Access,
}

impl Bucket {
    /// The bucket, and the folder in it, which may be empty.
    pub fn parts(&self) -> (&str, &str) {
        let rest = self.url.0.split_once("://").unwrap_or_default().1.trim_end_matches('/');
        rest.split_once('/').unwrap_or((rest, ""))
    }

    pub fn is_googles(&self) -> bool {
        self.url.0.starts_with("gs://")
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
