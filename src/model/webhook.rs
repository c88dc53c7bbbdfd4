//! An address that the master posts its events to. It is a secret: whoever has it can post there.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize};
use url::Url;

const REMOVED: &str = "[removed]";

#[derive(Clone, PartialEq, Serialize)]
pub struct Webhook(pub String);

impl Webhook {
    fn host(&self) -> String {
        Url::parse(&self.0).ok().and_then(|url| url.host_str().map(str::to_owned)).unwrap_or_default()
    }

    /// Which body the receiver expects: `slack`, `discord`, `ntfy` or `json`.
    pub fn format(&self) -> &'static str {
        let host = self.host();
        let is_under = |domain: &str| host == domain || host.ends_with(&format!(".{domain}"));
        match () {
            () if is_under("slack.com") || is_under("slack-gov.com") => "slack",
            () if is_under("discord.com") || is_under("discordapp.com") => "discord",
            () if host.starts_with("ntfy.") => "ntfy",
            () => "json",
        }
    }

    /// Only the host is kept.
    pub fn redacted(&self) -> Self {
        Self(format!("https://{}/{REMOVED}", self.host()))
    }
}

impl fmt::Debug for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.redacted().0)
    }
}

impl FromStr for Webhook {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let is_web = |url: &Url| ["http", "https"].contains(&url.scheme()) && text.contains("://");
        let fault = match Url::parse(text).ok().filter(is_web) {
            _ if text.contains(REMOVED) => "is one that `show` has hidden; write the whole address",
            _ if text.contains(|c: char| c.is_whitespace() || c.is_control()) => {
                "has a space or a line end in it"
            }
            Some(url) => return Ok(Self(url.into())),
            None => "is not a whole https:// or http:// URL, such as \"https://ntfy.sh/my-topic\"",
        };
        Err(format!("an address in `notify` {fault}"))
    }
}

impl<'de> Deserialize<'de> for Webhook {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        super::spelling::parsed(deserializer)
    }
}
