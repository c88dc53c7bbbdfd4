//! `sync` in a repository: it sends what git calls the project.

use proptest::prelude::*;
use proptest::test_runner::{Config, TestRunner};

use crate::harness::*;

/// Defines `commit`, for a shell.
pub const GIT: &str = "commit() { git add -A; git -c user.name=tester -c user.email=tester@example.invalid commit -qm work --allow-empty; }";

fn master_alone() -> Bed {
    let bed = Bed::new(&PAIR.replace("size = 2", "size = 1"));
    bed.ok("start lab");
    bed
}

fn shell(bed: &Bed, script: &str) -> Run {
    bed.shell(&format!("{GIT}\n{script}")).exits(0)
}

fn files_in(bed: &Bed, folder: &str) -> String {
    bed.on_master(&format!("cd {folder}; find . ! -type d -printf '%P\\n' | LC_ALL=C sort | xargs"))
        .trim()
        .into()
}

#[test]
fn sync_sends_what_git_tracks_and_keeps_back_what_any_rule_ignores() {
    let mut bed = master_alone();
    shell(
        &bed,
        "mkdir -p .config/git p/{pkg/lib,data,cache,logs,inner/build} outside; echo .env >.config/git/ignore; cd p; git init -q
        touch pkg/lib/{util.py,new.py} gone; git add pkg/lib/util.py gone; rm gone
        printf 'lib/\\ndata/*\\n/cache\\nlogs/*\\n' >.gitignore; touch .env data/set cache/{model,.env} logs/old ../outside/weights
        ln -s ~/outside artifacts; ln -s /etc meant-for-the-node
        cd inner; git init -q; echo build >.gitignore; touch code build/junk",
    );
    let run = bed.ok("sync p").says(&["artifacts is a link to", "--follow-links"]);
    assert!(!run.stderr.contains("meant-for"));
    assert_eq!(
        files_in(&bed, "p"),
        ".gitignore artifacts inner/.gitignore inner/code meant-for-the-node pkg/lib/util.py"
    );
    bed.on_master(
        "cd p; touch logs/run .env pkg/lib/made stray inner/stray; mkdir inner/build; touch inner/build/kept",
    );
    assert_eq!(bed.json("sync p --delete")["deleted"], 2);
    assert_has(&files_in(&bed, "p"), &[".env", "inner/build/kept", "logs/run", "pkg/lib/made"]);

    bed.fails("sync p/data", 2, &["git ignores all", "`data/*`, line 2 of .gitignore", "--no-ignore"]);
    shell(&bed, "cd p; touch data/.keep; git add -f data/.keep");
    bed.ok("sync p/data").says(&["set and its like", "`data/*`"]);
    bed.ok("sync p/data --no-ignore");
    bed.ok("sync p/cache");
    assert_eq!([files_in(&bed, "data"), files_in(&bed, "cache")], [".keep set", "model"]);

    shell(&bed, "rm p/meant-for-the-node");
    bed.ok("sync p --follow-links");
    assert_has(&files_in(&bed, "p"), &["artifacts/weights"]);
    shell(&bed, "ln -s ~/p outside/back");
    bed.fails("sync p --follow-links", 2, &["artifacts/back points to a folder that it is in"]);

    shell(&bed, "mkdir -p {A,B}/src; echo a >A/src/main; echo b >B/src/main; touch -r {A,B}/src/main");
    bed.ok("sync A/src");
    bed.ok("sync B/src").says(&["~/src has files from", "A/src"]);
    assert_eq!(bed.on_master("cat src/main"), "b\n");
    assert!(!bed.ok("sync B/src").stderr.contains("warning"));

    bed.add_program("git", "echo 'fatal: detected dubious ownership' >&2; exit 128");
    bed.fails("sync p", 1, &["git cannot say", "dubious ownership"]);
    bed.ok("sync B/src");
}

#[test]
#[ignore = "slow: 220,000 files"]
fn the_first_sync_of_many_small_files_sends_them_all() {
    let bed = master_alone();
    for folders in [200, 2000] {
        for number in 0..folders * 100 {
            bed.write(&format!("many{folders}/{}/{number}", number / 100), format!("{number:100}"));
        }
        assert_eq!(bed.json(&format!("sync many{folders}"))["sent"], folders * 100);
    }
}

#[derive(Debug)]
struct Repository {
    /// Each path, and whether git tracks it, is to find it deleted, or has never seen it.
    files: Vec<(String, u8)>,
    /// Each file of rules, and a line of it.
    rules: Vec<(&'static str, String)>,
    folder: &'static str,
}

fn repository() -> impl Strategy<Value = Repository> {
    let folder = prop::collection::vec(prop::sample::select(&["a/", "b c/", "lib/", "[x]/"][..]), 0..3);
    let name = prop::sample::select(
        &["m.py", "M.PY", "x.log", ".env", "#1", "!k", ":é", "two\nlines", "-f", "t "][..],
    );
    let file = (folder, name, 0..4_u8).prop_map(|(folder, name, fate)| (folder.concat() + name, fate));
    let places =
        ["p/.gitignore", "p/a/.gitignore", "p/lib/.gitignore", "p/.git/info/exclude", ".config/git/ignore"];
    let pattern = r"!?(/|\*\*/|a/|\*/)?(lib/?|b c/?|\\\[x\]|\*\.log|\*\.[pP][yY]|m\.py|\.env|\\#1|\\!k|t\\ |\?é|lib/\*|lib/\*\*) ?";
    let rules = prop::collection::vec((prop::sample::select(places.to_vec()), pattern), 1..10);
    (prop::collection::vec(file, 10..40), rules, prop::sample::select(&["p", "p", "p/a"][..]))
        .prop_map(|(files, rules, folder)| Repository { files, rules, folder })
}

#[test]
#[ignore = "slow: a sync for each case"]
fn sync_sends_what_git_would_commit() {
    let bed = master_alone();
    let cases = Config { cases: 48, max_shrink_iters: 50, failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(cases).run(&repository(), |Repository { files, rules, folder }| {
        shell(
            &bed,
            "rm -rf p .config/git; mkdir -p p/{a,lib} .config/git; cd p; git init -q; touch a/always",
        );
        let write = |fates: &[u8]| {
            files
                .iter()
                .filter(|it| fates.contains(&it.1))
                .for_each(|it| bed.write(&format!("p/{}", it.0), "x"))
        };
        write(&[0, 1]);
        shell(&bed, "cd p; commit");
        files
            .iter()
            .filter(|it| it.1 == 1)
            .for_each(|it| drop(std::fs::remove_file(bed.path(&format!("p/{}", it.0)))));
        write(&[2, 3]);
        for (place, line) in &rules {
            bed.write(place, std::fs::read_to_string(bed.path(place)).unwrap_or_default() + line + "\n");
        }
        bed.ok(&format!("sync {folder} copy"));
        let sent =
            bed.on_master("cd copy; find . ! -type d -printf '%P\\0' | LC_ALL=C sort -z; rm -r ~/copy");
        let committed =
            shell(&bed, &format!("cd {folder}; commit; git ls-tree -rz --name-only HEAD | LC_ALL=C sort -z"));
        prop_assert_eq!(sent, committed.stdout);
        Ok(())
    });
    outcome.unwrap();
}
