//! The environment that jobs get.

use std::collections::BTreeMap;
use std::str::FromStr;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::spelling::{as_text, text_of};

as_text!(VariableName);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Display)]
pub struct VariableName(pub String);

impl FromStr for VariableName {
    type Err = String;

    /// A fault does not repeat the text, which may be a secret's value.
    fn from_str(text: &str) -> Result<Self, String> {
        const READ_ONLY: [&str; 6] = ["BASHOPTS", "BASH_VERSINFO", "EUID", "PPID", "SHELLOPTS", "UID"];
        let name = text.trim();
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_plain || !name.starts_with(|c: char| !c.is_ascii_digit()) {
            return Err("a variable's name has only letters, digits and `_`, and no digit first".into());
        } else if READ_ONLY.contains(&name) {
            return Err(format!("{name} is one of bash's own variables, and cannot be set"));
        }
        Ok(Self(name.to_owned()))
    }
}

/// A table, or a list of `NAME=VALUE`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(try_from = "toml::Value")]
pub struct Variables(pub BTreeMap<VariableName, String>);

impl Variables {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        let name = name.parse()?;
        if value.contains('\0') {
            return Err(format!("{name} holds a NUL character, which no variable can"));
        }
        self.0.insert(name, value.to_owned());
        Ok(())
    }

    pub fn assign(&mut self, text: &str) -> Result<(), String> {
        let (name, value) = text.split_once('=').ok_or("write a variable as NAME=VALUE")?;
        self.set(name, value)
    }
}

impl TryFrom<toml::Value> for Variables {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let mut all = Self::default();
        match value {
            toml::Value::Table(table) => {
                table.iter().try_for_each(|(name, it)| all.set(name, &text_of(it)?))?
            }
            toml::Value::Array(items) => items.iter().try_for_each(|it| all.assign(&text_of(it)?))?,
            only => all.assign(&text_of(&only)?)?,
        }
        Ok(all)
    }
}
