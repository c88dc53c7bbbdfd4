//! The archive that `scripts/release` packs.

use std::process::Command;

use crate::harness::*;

#[test]
fn there_is_a_man_page_for_each_command() {
    let user = User::new();
    user.ok("manpages pages");
    assert_has(&user.read("pages/gcluster.1"), &[".TH gcluster 1", r"gcluster\-spothistory(1)"]);
    assert_has(&user.read("pages/gcluster-start.1"), &[r"\-\-dry\-run", r"\-\-local"]);
    user.fails("manpages pages/gcluster.1/below", 1, &["cannot write in"]);
}

#[test]
#[ignore = "slow: a release build"]
fn the_archive_has_one_stripped_binary_with_its_manual_and_completions() {
    let mut script = Command::new(format!("{ROOT}/scripts/release"));
    let output =
        script.args(["--profile", "release"]).env_remove("RUSTC_WORKSPACE_WRAPPER").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let mut bed = Bed::new(PAIR);
    bed.set("ARCHIVE", String::from_utf8(output.stdout).unwrap().trim());
    let script = r#"(cd "${ARCHIVE%/*}" && sha256sum --check --quiet "$ARCHIVE.sha256")
        mkdir prefix && tar -xf "$ARCHIVE" -C prefix --strip-components 1 && cd prefix
        find . -type f -executable
        readelf --sections --wide bin/gcluster | grep -oE '\.(text|symtab|debug_info)\b'
        MANPATH=share/man man gcluster start | grep -o 'finish or repair' | uniq
        source share/bash-completion/completions/gcluster && type -t _gcluster
        test -s share/zsh/site-functions/_gcluster -a -s share/fish/vendor_completions.d/gcluster.fish"#;
    assert_eq!(bed.shell(script).exits(0).stdout, "./bin/gcluster\n.text\nfinish or repair\nfunction\n");
    bed.binary = bed.path("prefix/bin/gcluster");
    bed.ok("start lab");
    bed.ok("terminate --yes");
    bed.assert_clean();
}
