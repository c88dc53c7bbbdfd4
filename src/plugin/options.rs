//! A plugin's typed options, and the text that its scripts get for them.

use serde::Deserialize;
use toml::Value;

/// Linux refuses to start a program with a variable of 128 KB.
const LONGEST: usize = 100_000;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OptionSpec {
    #[serde(rename = "type")]
    pub kind: OptionKind,
    /// Without one, the option is required.
    pub default: Option<Value>,
    pub description: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OptionKind {
    String,
    Integer,
    Boolean,
    /// One string a line.
    List,
    /// A JSON object of strings.
    Table,
}

impl OptionKind {
    pub fn to_text(self, value: &Value) -> Result<String, String> {
        let text = match (self, value) {
            (Self::String, Value::String(text)) => text.clone(),
            (Self::Integer, Value::Integer(_)) | (Self::Boolean, Value::Boolean(_)) => value.to_string(),
            (Self::List, Value::Array(items)) => {
                items.iter().map(list_item).collect::<Result<Vec<_>, _>>()?.join("\n")
            }
            (Self::List, Value::String(_)) => list_item(value)?.to_owned(),
            (Self::Table, Value::Table(table)) => {
                let mut flat = serde_json::Map::new();
                flatten("", table, &mut flat)?;
                serde_json::Value::Object(flat).to_string()
            }
            (Self::String, _) => return Err("must be text, in quotes".into()),
            (Self::Integer, _) => return Err("must be a whole number, without quotes".into()),
            (Self::Boolean, _) => return Err("must be true or false, without quotes".into()),
            (Self::List, _) => return Err("must be a list of strings".into()),
            (Self::Table, _) => return Err("must be a table, such as { name = \"value\" }".into()),
        };
        if text.contains('\0') || text.len() > LONGEST {
            return Err("holds a NUL character or is over 100 KB, and no script could receive it".into());
        }
        Ok(text)
    }
}

fn list_item(value: &Value) -> Result<&str, String> {
    let one_line = value.as_str().filter(|text| !text.is_empty() && !text.contains(['\n', '\r']));
    one_line.ok_or_else(|| "must be a list of strings of one line each".into())
}

/// TOML reads an unquoted `a.b = 1` as nested tables, where the user meant one dotted name.
fn flatten(
    prefix: &str,
    table: &toml::Table,
    flat: &mut serde_json::Map<String, serde_json::Value>,
) -> Result<(), String> {
    for (key, value) in table {
        let name = format!("{prefix}{key}");
        let text = match value {
            Value::Table(inner) => {
                flatten(&format!("{name}."), inner, flat)?;
                continue;
            }
            Value::Array(_) => return Err(format!("has a list for `{name}`; write it as one string")),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        flat.insert(name, text.into());
    }
    Ok(())
}
