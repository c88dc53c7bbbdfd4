//! A plugin's typed options, and what its scripts get for them.

use std::collections::BTreeMap;
use std::path::Path;

use regex_lite::Regex;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value as Json};
use toml::Value;

use crate::config::Config;
use crate::config::source::decode_text;
use crate::model::Result;
use crate::model::spelling::parse_flag;
use crate::ports::read_small;

/// Linux refuses to start a program with a variable of 128 KB.
const LONGEST: usize = 100_000;
const LARGEST_FILE: u64 = 1 << 20;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OptionSpec {
    #[serde(rename = "type")]
    pub kind: OptionKind,
    /// Without one, the option is required.
    pub default: Option<Value>,
    pub description: Option<String>,
    /// For a string, each item of a list, and each line of a file.
    pattern: Option<Pattern>,
    /// For the names in a table of files.
    name_pattern: Option<Pattern>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum OptionKind {
    String,
    Integer,
    Boolean,
    /// One string a line.
    List,
    /// A JSON object of strings.
    Table,
    /// A text file of the user's, copied to the nodes.
    File,
    /// A table of such files, which arrives as a folder.
    Files,
}

/// A regular expression that must match a whole value.
#[derive(Debug)]
struct Pattern(Regex);

impl<'de> Deserialize<'de> for Pattern {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let whole = Regex::new(&format!("^(?:{})$", String::deserialize(deserializer)?));
        whole.map(Self).map_err(|cause| D::Error::custom(format!("not a regular expression: {cause}")))
    }
}

fn fits(pattern: Option<&Pattern>, text: &str) -> bool {
    pattern.is_none_or(|pattern| pattern.0.is_match(text))
}

pub enum Setting {
    Text(String),
    File(String),
    /// By file name.
    Files(BTreeMap<String, String>),
}

impl OptionSpec {
    /// A fault reads on from "the option".
    pub fn read(&self, value: &Value, config: &Config) -> Result<Setting, String> {
        let text = match (self.kind, value) {
            (OptionKind::String, Value::String(text)) => self.checked(text)?.to_owned(),
            (OptionKind::Integer, Value::Integer(_)) | (OptionKind::Boolean, Value::Boolean(_)) => {
                self.checked(&value.to_string())?.to_owned()
            }
            (OptionKind::Integer, Value::String(text)) if text.trim().parse::<i64>().is_ok() => {
                self.checked(text.trim())?.to_owned()
            }
            (OptionKind::Boolean, Value::String(text)) if let Ok(flag) = parse_flag(text) => flag.to_string(),
            (OptionKind::List, Value::Array(items)) => {
                items.iter().map(|item| self.list_item(item)).collect::<Result<Vec<_>, _>>()?.join("\n")
            }
            (OptionKind::List, Value::String(_)) => self.list_item(value)?.to_owned(),
            (OptionKind::Table, Value::Table(table)) => {
                let mut flat = Map::new();
                flatten("", table, &mut flat)?;
                Json::Object(flat).to_string()
            }
            (OptionKind::File, Value::String(path)) if path.is_empty() => String::new(),
            (OptionKind::File, _) => return self.file(value, config).map(Setting::File),
            (OptionKind::Files, Value::Table(table)) => {
                return self.files(table, config).map(Setting::Files);
            }
            (OptionKind::String, _) => return Err("must be text, in quotes".into()),
            (OptionKind::Integer, _) => return Err("must be a whole number".into()),
            (OptionKind::Boolean, _) => return Err("must be true or false".into()),
            (OptionKind::List, _) => return Err("must be a list of strings".into()),
            (OptionKind::Table | OptionKind::Files, _) => {
                return Err("must be a table, such as { name = \"value\" }".into());
            }
        };
        if text.contains('\0') || text.len() > LONGEST {
            return Err("holds a NUL character or is over 100 KB, and no script could receive it".into());
        }
        Ok(Setting::Text(text))
    }

    fn checked<'a>(&self, text: &'a str) -> Result<&'a str, String> {
        match fits(self.pattern.as_ref(), text) {
            true => Ok(text),
            false if text.contains("://") => Err("cannot take that address".into()),
            false => Err(format!("cannot be {text:?}")),
        }
    }

    fn list_item<'a>(&self, value: &'a Value) -> Result<&'a str, String> {
        let one_line = value.as_str().filter(|text| !text.is_empty() && !text.contains(['\n', '\r']));
        self.checked(one_line.ok_or("must be a list of strings of one line each")?)
    }

    fn file(&self, value: &Value, config: &Config) -> Result<String, String> {
        let inline =
            value.as_table().filter(|table| table.len() == 1).and_then(|it| it.get("text")?.as_str());
        let (name, text) = match (value.as_str(), inline) {
            (Some(path), _) => {
                let path = config.resolve_path(Path::new(path));
                let name = path.display().to_string();
                let text = read_small(&path, LARGEST_FILE).and_then(|bytes| decode_text(&name, &bytes));
                (name, text.map_err(|error| format!("needs a text file: {}", error.message))?)
            }
            (_, Some(text)) => ("its text".to_owned(), text.to_owned()),
            _ => return Err("must be a file's path, or { text = \"…\" }".into()),
        };
        // The line is not shown: the wrong file may be a private key.
        match text.lines().position(|line| !fits(self.pattern.as_ref(), line)) {
            Some(index) => Err(format!("cannot take line {} of {name}", index + 1)),
            None => Ok(text),
        }
    }

    fn files(&self, table: &toml::Table, config: &Config) -> Result<BTreeMap<String, String>, String> {
        let file = |(name, value): (&String, &Value)| {
            let is_plain = !name.is_empty() && !name.starts_with('.') && !name.contains(['/', '\0', '\n']);
            if !is_plain || !fits(self.name_pattern.as_ref(), name) {
                return Err(format!("cannot have the name {name:?}"));
            }
            Ok((name.clone(), self.file(value, config)?))
        };
        table.iter().map(file).collect()
    }
}

/// TOML reads an unquoted `a.b = 1` as nested tables, where the user meant one dotted name.
fn flatten(prefix: &str, table: &toml::Table, flat: &mut Map<String, Json>) -> Result<(), String> {
    for (key, value) in table {
        let name = format!("{prefix}{key}");
        match value {
            Value::Table(inner) => flatten(&format!("{name}."), inner, flat)?,
            Value::Array(_) => return Err(format!("has a list for `{name}`; write it as one string")),
            Value::String(text) => drop(flat.insert(name, text.as_str().into())),
            other => drop(flat.insert(name, other.to_string().into())),
        }
    }
    Ok(())
}
