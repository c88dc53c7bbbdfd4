//! Keeps the layers of `docs/architecture.md`, with no exception.

use std::fs;
use std::path::Path;

use regex_lite::Regex;

/// Each folder of `src/`, with the others that it may name.
const LAYERS: [(&str, &[&str]); 11] = [
    ("model", &[]),
    ("plan", &["model"]),
    ("billing", &["model"]),
    ("ports", &["model", "plan", "billing"]),
    ("engine", &["model", "plan", "billing", "ports"]),
    ("ops", &["model", "plan", "billing", "ports", "engine", "config"]),
    ("config", &["model", "ports"]),
    ("node", &["model", "ports"]),
    ("ui", &["model", "plan", "billing", "ports"]),
    ("adapters", &["model", "billing", "ports", "node"]),
    ("cli", &["model", "plan", "billing", "ports", "config", "ops", "ui", "adapters"]),
];

/// Each Rust file of these layers, without its comments.
fn sources(is_wanted: impl Fn(&str) -> bool) -> Vec<(String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut sources = Vec::new();
    for entry in ignore::WalkBuilder::new(&root).standard_filters(false).build().map(Result::unwrap) {
        let name = entry.path().strip_prefix(&root).unwrap().to_str().unwrap();
        if name.ends_with(".rs") && name.split_once('/').is_some_and(|(layer, _)| is_wanted(layer)) {
            let text = fs::read_to_string(entry.path()).unwrap();
            let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
            sources.push((name.to_owned(), Vec::from_iter(code).join("\n")));
        }
    }
    assert!(!sources.is_empty());
    sources
}

fn forbid(pattern: &str, is_wanted: impl Fn(&str) -> bool) {
    let (pattern, mut found) = (Regex::new(pattern).unwrap(), Vec::new());
    for (name, code) in sources(is_wanted) {
        found.extend(pattern.find_iter(&code).map(|it| format!("{name}: {}", it.as_str())));
    }
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
fn every_folder_is_a_layer() {
    let entries = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).unwrap();
    for name in entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()) {
        assert!(["lib.rs", "main.rs"].contains(&&*name) || LAYERS.iter().any(|it| it.0 == name), "{name}");
    }
}

#[test]
fn imports_go_one_way() {
    for (layer, allowed) in LAYERS {
        let others = LAYERS.iter().map(|it| it.0).filter(|other| *other != layer && !allowed.contains(other));
        let others = Vec::from_iter(others).join("|");
        forbid(&format!(r"\bcrate::(\{{([^;]*,)?\s*)?({others})\b"), |it| it == layer);
    }
    // No path may reach the crate's root by another name.
    for (name, code) in sources(|_| true) {
        let depth = name.matches('/').count() + usize::from(!name.ends_with("/mod.rs"));
        let code = code.split("#[cfg(test)]").next().unwrap();
        assert!(!code.contains(&"super::".repeat(depth)), "{name} leaves its layer through `super`");
    }
}

#[test]
fn the_first_three_layers_have_no_io_clock_or_randomness() {
    forbid(
        r"\b(tokio|async|rand|fs|process|env|io|thread|Instant|SystemTime)::|\basync fn|::now\(|\.(exists|canonicalize|is_file|is_dir)\(",
        |layer| ["model", "plan", "billing"].contains(&layer),
    );
}

#[test]
fn the_engine_reaches_the_world_only_through_ports() {
    forbid(r"\b(rand|process|SystemTime)::|::now\(\)\.as_second|Timestamp::now|std::time::Instant", |it| {
        it == "engine"
    });
}

#[test]
fn only_adapters_name_an_sdk_or_open_a_socket() {
    forbid(
        r"\b(aws_\w+|google_cloud_\w+|russh|reqwest|rustls)::|\b(Tcp|Udp|Unix)(Stream|Listener|Socket)\b",
        |it| it != "adapters",
    );
}

#[test]
fn only_adapters_know_which_provider_they_have() {
    let name = r#""(ec2|gcp|local|docker)""#;
    forbid(
        &format!(r"[=!]= {name}|{name} (=>|\|)|\b(Ec2|Gcp|Docker)(::|\b [=|])|adapters::(ec2|gcp|docker)\b"),
        |it| it != "adapters",
    );
}

#[test]
fn only_ui_prints() {
    forbid(r"\be?print(ln)?!|\bstd(out|err)\(\)\.(write|lock)", |it| it != "ui");
}

/// Without the engine or a provider, a command's file can only parse flags, call an operation and print.
#[test]
fn commands_do_no_work_of_their_own() {
    forbid(r"\b(Provider|Launcher|Transport|Request|join_all|sleep)\b|\.(open|connect|list)\(", |it| {
        it == "cli"
    });
}
