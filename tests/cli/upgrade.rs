//! A cluster that a release has started goes on under today's binary.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use toml::Table;

use crate::harness::*;

const RELEASE: &str = "bbc7e18";

#[track_caller]
fn succeed(command: &mut Command, failure: &str) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{failure}:\n{}", String::from_utf8_lossy(&output.stderr));
}

fn manifest_in(folder: &Path) -> Table {
    fs::read_to_string(folder.join("Cargo.toml")).unwrap().parse().unwrap()
}

/// The release's package with today's dependencies, and with any crate or feature that only it needs.
fn on_todays_dependencies(mut release: Table, binary: &str) -> Table {
    let today = manifest_in(Path::new(ROOT));
    let needs = release["dependencies"].as_table_mut().unwrap();
    let features_of = |it: &toml::Value| it.get("features").and_then(|it| it.as_array()).cloned();
    let tables =
        ["dev-dependencies", "dependencies"].into_iter().filter_map(|key| today.get(key)?.as_table());
    for (name, entry) in tables.flatten() {
        let features = needs.get(name).into_iter().chain([entry]).filter_map(features_of).flatten();
        let mut merged = entry
            .as_table()
            .cloned()
            .unwrap_or_else(|| Table::from_iter([("version".into(), entry.clone())]));
        merged.insert("features".into(), Vec::from_iter(features).into());
        needs.insert(name.clone(), merged.into());
    }
    release.extend(today.into_iter().filter(|(key, _)| key == "features" || key == "profile"));
    release.extend(
        format!("[workspace]\n[[bin]]\nname = '{binary}'\npath = 'src/main.rs'").parse::<Table>().unwrap(),
    );
    release
}

/// With its own lock file, the release would build the EC2 SDK again, which takes over ten minutes. So it shares
/// today's dependencies and target folder, under a name that does not replace the binary under test.
fn released_binary() -> PathBuf {
    let name = format!("gcluster-{RELEASE}");
    let kept = cached("rootfs").with_file_name(&name);
    if kept.exists() {
        return kept;
    }
    let sources = kept.with_extension("sources");
    fs::create_dir_all(&sources).unwrap();
    succeed(
        Command::new("git")
            .args(["archive", RELEASE, "--output"])
            .arg(sources.join("all.tar"))
            .current_dir(ROOT),
        &format!("the commit {RELEASE} is not in this clone; `git fetch --unshallow` may bring it"),
    );
    succeed(Command::new("tar").args(["-xf", "all.tar"]).current_dir(&sources), "cannot unpack the release");
    let manifest = on_todays_dependencies(manifest_in(&sources), &name);
    fs::write(sources.join("Cargo.toml"), manifest.to_string()).unwrap();
    fs::copy(format!("{ROOT}/Cargo.lock"), sources.join("Cargo.lock")).unwrap();

    let built = Path::new(env!("CARGO_BIN_EXE_gcluster")).with_file_name(&name);
    let mut cargo = Command::new("cargo");
    cargo.arg("build").current_dir(&sources).env("CARGO_TARGET_DIR", built.ancestors().nth(2).unwrap());
    // `cargo test` sets these, and build scripts beneath the SDK would run again if they saw them.
    let is_of_this_run =
        |key: &str| ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"].iter().any(|it| key.starts_with(it));
    for (key, _) in std::env::vars().filter(|(key, _)| is_of_this_run(key)) {
        cargo.env_remove(key);
    }
    // That is clippy, whose newer lints the release need not pass.
    cargo.env_remove("RUSTC_WORKSPACE_WRAPPER");
    succeed(&mut cargo, &format!("{RELEASE} does not build with today's dependencies"));
    fs::copy(built, sources.join(&name)).unwrap();
    fs::rename(sources.join(&name), &kept).unwrap();
    fs::remove_dir_all(sources).unwrap();
    kept
}

#[test]
#[ignore = "slow: builds a release, and installs Slurm"]
fn a_cluster_that_a_release_started_is_changed_used_and_terminated() {
    let release = released_binary();
    let mut bed = Bed::new("[cluster.lab]\nsize = 2\ngpus = 'L4:1'\nplugins = ['slurm']\nbudget = 500");
    let today = std::mem::replace(&mut bed.binary, release);
    bed.ok("start lab");
    let old_job = bed.ok("run --detach -- 'echo before | tee kept'").stdout;
    bed.binary = today;

    bed.assert_whole(&["master", "node001"]);
    let master = bed.id_of("master");
    assert_eq!(bed.ok(&format!("logs -f {old_job}")).stdout, "before\n");

    bed.ok("limits --idle-timeout 3h");
    let assert_limits = || {
        let limits = &bed.json("list")[0]["limits"];
        assert_eq!([&limits["budget"], &limits["idle_timeout_seconds"]], [&json!(500.0), &json!(10800)]);
        for node in bed.running() {
            let in_force = bed.on(node["id"].as_str().unwrap(), "cat /var/lib/gcluster/guard/limits");
            assert_has(&in_force, &["idle=10800 ", "budget"]);
        }
    };
    assert_limits();

    let assert_runs_on = |workers: &[&str]| {
        bed.assert_whole(&[&["master"], workers].concat());
        let run = bed.ok(&format!("run --nodes {} -- 'grep -q before kept && hostname'", workers.len()));
        assert_eq!(sorted_lines(&run.stdout), workers);
    };
    bed.ok("resize 3");
    assert_runs_on(&["node001", "node002"]);
    bed.ok("resize 2 -y");

    bed.ok("stop -y");
    assert_eq!((bed.running().len(), bed.state_of(&master)), (0, json!("stopped")));
    bed.ok("start lab");
    assert_eq!(bed.id_of("master"), master);
    assert_runs_on(&["node001"]);
    assert_limits();

    bed.ok("terminate -y");
    bed.assert_clean();
}
