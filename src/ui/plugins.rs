//! A plugin and its options, as `listplugins` prints them.

use serde_json::Value;

use crate::model::text;

fn word(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// From the plugin's JSON document.
pub fn to_text(plugin: &Value) -> String {
    let [name, source, description] = ["name", "source", "description"].map(|key| word(&plugin[key]));
    let mut lines = vec![format!("{name} ({source}): {description}")];
    if let required @ [_, ..] = items(&plugin["requires"]) {
        lines.push(format!("  requires {}", required.iter().map(word).collect::<Vec<_>>().join(", ")));
    }
    for option in items(&plugin["options"]) {
        let default = match &option["default"] {
            Value::Null => "required".to_owned(),
            default => format!("default {default}"),
        };
        let set = if option["is_set"] == true { ", set in the config" } else { "" };
        lines.push(format!("  {} ({}, {default}{set})", word(&option["name"]), word(&option["type"])));
        lines.extend(option["description"].as_str().map(|description| format!("      {description}")));
    }
    text::printable(&lines.join("\n"))
}
