//! A section's values, read as the types that StarCluster gives them.

use std::str::FromStr;

use super::ini::{Value, Values};
use crate::model::spelling::parse_flag;
use crate::model::{Error, Result};

#[derive(Clone, Default)]
pub struct Section {
    /// Such as `cluster small`.
    pub heading: String,
    pub values: Values,
}

impl Section {
    pub fn fault(&self, key: &str, what: impl std::fmt::Display) -> Error {
        Error::usage(self.remark(key, what))
    }

    pub fn remark(&self, key: &str, what: impl std::fmt::Display) -> String {
        let origin = self.values.get(key).map(|value| format!(", on {},", value.origin)).unwrap_or_default();
        format!("{} in [{}]{origin} {what}", key.to_uppercase(), self.heading)
    }

    fn runs_on(&self, key: &str) -> Error {
        self.fault(key, "runs on into the next line")
            .hint("an indented line continues the one before; remove the indent")
    }

    /// An empty value is no value.
    pub fn text(&self, key: &str) -> Result<Option<&str>> {
        match self.values.get(key).map(|Value { text, .. }| text.trim()) {
            Some(text) if text.contains('\n') => Err(self.runs_on(key)),
            text => Ok(text.filter(|text| !text.is_empty())),
        }
    }

    pub fn parsed<T: FromStr>(&self, key: &str, what: &str) -> Result<Option<T>> {
        let parsed = self.text(key)?.map(str::parse).transpose();
        parsed.map_err(|_| self.fault(key, format!("is not {what}")))
    }

    pub fn required<T: FromStr>(&self, key: &str, what: &str) -> Result<T> {
        self.parsed(key, what)?
            .ok_or_else(|| self.fault(key, "is missing").hint(format!("add it, with {what}")))
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        let read = |text| parse_flag(text).map_err(|_| self.fault(key, "is neither true nor false"));
        self.text(key)?.map(read).transpose()
    }

    /// A comma too many, or one that is missing at a line's end, changes nothing.
    pub fn list(&self, key: &str) -> Result<Vec<&str>> {
        let text = self.values.get(key).map_or("", |value| &value.text);
        // A package may be called `tokenizers`, and be followed by its version.
        let is_secret_setting = |line: &str| {
            line.split_once(['=', ':']).is_some_and(|(key, rest)| {
                !rest.starts_with('=')
                    && !key.ends_with(['<', '>', '~', '!'])
                    && super::ini::is_secret(&key.to_lowercase())
            })
        };
        if text.lines().skip(1).any(|line| line.contains(" = ") || is_secret_setting(line)) {
            return Err(self.runs_on(key));
        }
        Ok(text.split([',', '\n']).map(str::trim).filter(|item| !item.is_empty()).collect())
    }
}

/// With its variables filled in and from the working directory, as StarCluster took it. The home stays `~`.
pub fn path(text: &str) -> String {
    let in_home = text.strip_prefix("$HOME/").or(text.strip_prefix("${HOME}/"));
    let text = in_home.map_or(text.to_owned(), |rest| format!("~/{rest}"));
    let mut parts = text.split('$');
    let mut filled = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let plain =
            part.split_at(part.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(part.len()));
        let (name, rest) = part.strip_prefix('{').and_then(|it| it.split_once('}')).unwrap_or(plain);
        filled += &std::env::var(name).map_or_else(|_| format!("${part}"), |value| value + rest);
    }
    match filled.starts_with('~') {
        true => filled,
        false => std::path::absolute(&filled).map_or(filled, |path| path.display().to_string()),
    }
}
