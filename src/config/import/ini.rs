//! INI as StarCluster reads it, which is Python 2's way with `#` comments added. No crate has those rules.
//!
//! A value may be a secret, so no message here shows one.

use std::collections::BTreeMap;

use super::section::Section;
use crate::model::{Error, Result};

pub const DEFAULTS: &str = "DEFAULT";

#[derive(Clone, Debug)]
pub struct Value {
    pub text: String,
    /// Such as "line 7 of config".
    pub origin: String,
}

/// By key, in lower case.
pub type Values = BTreeMap<String, Value>;

#[derive(Default)]
pub struct Ini {
    /// By heading, in the order of their first appearance.
    pub sections: Vec<(String, Values)>,
    pub notes: Vec<String>,
    /// An included file goes on in the section that was open.
    open: Option<usize>,
}

/// Only the first marker is looked at, and it counts only after a space.
fn uncommented(text: &str, marker: char) -> &str {
    match text.split_once(marker) {
        Some((before, _)) if before.ends_with(char::is_whitespace) => before,
        _ => text,
    }
}

impl Ini {
    pub fn read(&mut self, file: &str, text: &str) -> Result<()> {
        // The key that a further line would continue, and its indent.
        let mut last: Option<(String, usize)> = None;
        for (index, line) in text.split(['\n', '\r']).enumerate() {
            let (line, origin) = (uncommented(line, '#'), format!("line {} of {file}", index + 1));
            let (bare, indent) = (line.trim(), line.len() - line.trim_start().len());
            let continued = last.as_ref().filter(|(_, its)| indent > *its).zip(self.open);
            let is_remark =
                bare.split_whitespace().next().is_some_and(|word| word.eq_ignore_ascii_case("rem"));
            if bare.is_empty() || (continued.is_none() && (bare.starts_with(['#', ';']) || is_remark)) {
                continue;
            }
            if let Some(((key, _), open)) = continued {
                let values = &mut self.sections[open].1;
                values.entry(key.clone()).and_modify(|value| value.text += &format!("\n{bare}"));
            } else if let Some((heading, _)) = bare.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
                self.enter(heading, &origin);
                last = None;
            } else {
                let parts = bare.split_once(['=', ':']).filter(|(key, _)| !key.is_empty()).zip(self.open);
                let ((key, text), open) = parts.ok_or_else(|| {
                    Error::usage(format!("{origin} is neither a [section] nor a KEY = VALUE in one"))
                        .hint("correct it, or put # before it; it is not shown, as it may hold a secret")
                })?;
                let (key, text) = (key.trim().to_lowercase(), uncommented(text.trim(), ';').trim());
                let quoted = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
                let text = quoted.filter(|inner| !inner.contains('"')).unwrap_or(text);
                let value = Value { text: text.to_owned(), origin: origin.clone() };
                if let Some(old) = self.sections[open].1.insert(key.clone(), value) {
                    let key = shown(&key);
                    self.notes.push(format!("{key} on {origin} wins over the one on {}", old.origin));
                }
                last = Some((key, indent));
            }
        }
        Ok(())
    }

    fn enter(&mut self, heading: &str, origin: &str) {
        self.open = self.sections.iter().position(|(known, _)| known == heading);
        if self.open.is_some() {
            self.notes.push(format!("[{heading}] appears again on {origin}, and the two are merged"));
        } else {
            self.open = Some(self.sections.len());
            self.sections.push((heading.to_owned(), Values::new()));
        }
    }

    fn values(&self, heading: &str) -> Option<Values> {
        self.sections.iter().find(|(known, _)| known == heading).map(|(_, values)| values.clone())
    }

    /// A section's `keys`, with `[DEFAULT]` beneath them and each `%(key)s` filled in.
    pub fn expanded(&self, heading: &str, keys: &[&str]) -> Result<Section> {
        let all = Values::from_iter([DEFAULTS, heading].into_iter().flat_map(|it| self.values(it)).flatten());
        let mut values = all.clone();
        values.retain(|key, _| keys.contains(&key.as_str()));
        for value in values.values_mut() {
            value.text = expand(value, &all)?;
        }
        Ok(Section { heading: heading.to_owned(), values })
    }
}

/// A line of a pasted secret can look like a key.
pub fn shown(key: &str) -> String {
    match key.len() < 32 && key.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)) {
        true => key.to_uppercase(),
        false => "a key".to_owned(),
    }
}

pub fn is_secret(key: &str) -> bool {
    ["secret", "passw", "_pass", "token", "access_key"].iter().any(|sign| key.contains(sign))
}

fn expand(value: &Value, all: &Values) -> Result<String> {
    const DEEPEST: usize = 10;
    let fault =
        |what: &str| Error::usage(format!("a %(…)s on {} {what}", value.origin)).hint("write the value out");
    let mut text = value.text.clone();
    for _ in 0..DEEPEST {
        if !text.contains("%(") {
            return Ok(text);
        }
        let (mut filled, mut rest) = (String::new(), text.as_str());
        while let Some((before, after)) = rest.split_once('%') {
            filled += before;
            let named = after.strip_prefix('(').and_then(|it| it.split_once(")s"));
            rest = match named.map(|(key, rest)| (key.to_lowercase(), rest)) {
                Some((key, _)) if is_secret(&key) => return Err(fault("would copy a secret")),
                Some((key, rest)) => {
                    filled += &all.get(&key).ok_or_else(|| fault("names a key that its section lacks"))?.text;
                    rest
                }
                None => {
                    filled.push('%');
                    after.strip_prefix('%').unwrap_or(after)
                }
            };
        }
        text = filled + rest;
        if text.len() > 1 << 20 {
            break;
        }
    }
    Err(fault("never ends"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn quotes_around_a_whole_value_are_not_part_of_it() {
        let mut ini = super::Ini::default();
        ini.read("config", "[s]\na = \"us-west-2\"\nb = \"\"\nc = \"x\", \"y\"").unwrap();
        let values = Vec::from_iter(ini.sections[0].1.values().map(|value| &value.text));
        assert_eq!(values, ["us-west-2", "", "\"x\", \"y\""]);
    }
}
