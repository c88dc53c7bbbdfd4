//! TOML, written table by table, with each warning beside what it is about.

use toml::Value;

use crate::model::text;

#[derive(Default)]
pub struct Document {
    pub text: String,
    pub warnings: Vec<String>,
}

/// As a part of a table's heading.
pub fn key(name: &str) -> String {
    match !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
        true => name.to_owned(),
        false => Value::from(name).to_string(),
    }
}

impl Document {
    pub fn table(&mut self, heading: &str) {
        self.text += &format!("\n[{heading}]\n");
    }

    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.text += &format!("{key} = {}\n", value.into());
    }

    pub fn set_some(&mut self, key: &str, value: Option<impl Into<Value>>) {
        value.into_iter().for_each(|value| self.set(key, value));
    }

    pub fn set_list(&mut self, key: &str, items: Vec<impl Into<Value>>) {
        self.set_some(key, Some(items).filter(|items| !items.is_empty()));
    }

    pub fn comment(&mut self, text: &str) {
        self.text.extend(text::printable(text).lines().map(|line| format!("# {line}\n")));
    }

    pub fn warn(&mut self, text: impl Into<String>) {
        let text = text.into();
        if !self.warnings.contains(&text) {
            self.comment(&text);
            self.warnings.push(text);
        }
    }
}
