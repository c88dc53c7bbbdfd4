//! Config values that check themselves as they are read, so that the error points at their line.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::spelling::{as_text, checked_text, in_any_case, kebab_case, text_of};

checked_text!(
    Checksum,
    str::to_lowercase,
    |text| text
        .strip_prefix("sha256:")
        .is_some_and(|hex| hex.len() == 64 && hex.chars().all(|c| c.is_ascii_hexdigit())),
    "\"sha256:\" and a whole digest"
);

checked_text!(
    GroupId,
    str::to_lowercase,
    is_resource_name,
    "a security group's id, such as \"sg-0123456789abcdef0\", or on Google Cloud a network tag"
);

checked_text!(
    ReservationId,
    str::to_lowercase,
    is_resource_name,
    "the id of a capacity reservation or of a capacity block's, such as \"cr-0123456789abcdef0\", or on Google Cloud a reservation's name"
);

fn is_resource_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_lowercase()) && lower_case_with(text, "-") && text.len() <= 63
}

pub fn lower_case_with(text: &str, others: &str) -> bool {
    text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || others.contains(c))
}

checked_text!(
    InstanceType,
    str::to_lowercase,
    |text| !text.is_empty() && lower_case_with(text, ".-"),
    "an instance type, such as \"g6.xlarge\""
);
checked_text!(
    Region,
    kebab_case,
    |text| {
        let words = text.trim_end_matches(|c: char| c.is_ascii_digit());
        words != text && words.contains('-') && words.chars().all(|c| c.is_ascii_lowercase() || c == '-')
    },
    "a region, such as \"us-east-1\" or \"us-central1\""
);

checked_text!(
    Project,
    str::to_lowercase,
    |text| text.starts_with(|c: char| c.is_ascii_lowercase()) && lower_case_with(text, "-.:"),
    "a project's id, such as \"my-project-123\""
);
checked_text!(
    Zone,
    kebab_case,
    |text| lower_case_with(text, "-") && text.contains('-'),
    "a zone, such as \"us-east-1a\""
);
checked_text!(
    UserName,
    str::to_owned,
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
    |text| text.trim_start_matches("/usr").trim_start_matches("/bin/").to_lowercase(),
    |text| ["bash", "zsh", "csh", "ksh", "tcsh"].contains(&text),
    "one of the shells bash, zsh, csh, ksh and tcsh"
);
checked_text!(
    ImageName,
    str::to_owned,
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
    str::to_owned,
    |text| text.split(',').all(|hop| {
        hop.starts_with(|c: char| c != '-')
            && hop.chars().all(|c| c.is_ascii_alphanumeric() || "@.:-_[]".contains(c))
    }),
    "a jump host, such as \"me@bastion.example.org\" or \"bastion:2222\"; separate several with commas"
);

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(transparent)]
pub struct ProviderName(pub String);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(remote = "Self", rename_all = "kebab-case")]
pub enum MarketChoice {
    Spot,
    #[serde(alias = "ondemand")]
    OnDemand,
    #[serde(alias = "spotfirst")]
    SpotFirst,
}

in_any_case!(MarketChoice);

/// The user's own tags, within EC2's limits.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "toml::Table")]
pub struct Tags(pub BTreeMap<String, String>);

impl TryFrom<toml::Table> for Tags {
    type Error = String;

    fn try_from(table: toml::Table) -> Result<Self, String> {
        let tags = table.into_iter().map(|(key, value)| Ok((key, text_of(&value)?)));
        tags.collect::<Result<BTreeMap<_, _>, String>>()?.try_into()
    }
}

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
