//! The packages that `scripts/release` makes.

use std::process::Command;

use crate::harness::*;
use crate::jobs::QUICK_SLURM;

#[test]
fn there_is_a_man_page_for_each_command() {
    let user = User::new();
    user.ok("manpages pages");
    assert_has(&user.read("pages/gcluster.1"), &[".TH gcluster 1", r"gcluster\-spothistory(1)"]);
    assert_has(&user.read("pages/gcluster-start.1"), &[r"\-\-dry\-run", r"\-\-local"]);
    user.fails("manpages pages/gcluster.1/below", 1, &["cannot write in"]);
}

#[test]
#[ignore = "slow: a release build for each architecture"]
fn each_package_installs_and_has_what_a_master_needs() {
    let output =
        Command::new(format!("{ROOT}/scripts/release")).args(["--profile", "release"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let dist = String::from_utf8(output.stdout).unwrap();
    let bed = || {
        let mut bed =
            Bed::new(&format!("[cluster.lab]\nsize = 2\ngpus = 'L4:1'\nheal = true\n{QUICK_SLURM}"));
        bed.set("DIST", dist.trim());
        bed
    };
    archives_and_the_rpm_are_whole(&bed());
    the_macos_wheel_has_a_program_for_each_master(&bed());
    arm64_starts_a_master_of_the_other_kind(bed());
    for install in [
        "apt-get install -y /dist/*_amd64.deb",
        "apt-get install -y python3-venv openssh-client rsync && python3 -m venv /opt/tool &&
            /opt/tool/bin/pip install --no-index --find-links /dist gcluster && ln -s /opt/tool/bin/gcluster /usr/bin",
    ] {
        a_job_outlives_its_worker(bed(), install);
    }
}

fn archives_and_the_rpm_are_whole(bed: &Bed) {
    let script = r#"(cd "$DIST" && sha256sum --check SHA256SUMS) | wc -l
        for name in x86_64-unknown-linux-musl aarch64-unknown-linux-musl; do
            mkdir $name && tar -xf "$DIST"/*-$name.tar.gz -C $name --strip-components 1
            find $name -type f -executable | sort
        done
        cmp {x86_64-unknown-linux-musl/bin/gcluster,aarch64-unknown-linux-musl/libexec/gcluster/gcluster-x86_64-linux}
        cmp {aarch64-unknown-linux-musl/bin/gcluster,x86_64-unknown-linux-musl/libexec/gcluster/gcluster-arm64-linux}
        rpm --install --nodeps --root "$PWD/rpm" --dbpath /db "$DIST"/*.x86_64.rpm
        diff -r rpm/usr x86_64-unknown-linux-musl
        cd x86_64-unknown-linux-musl
        # That root has no C library.
        chroot . /bin/gcluster --version
        readelf --sections --wide bin/gcluster | grep -oE '\.(text|symtab|debug_info)\b'
        MANPATH=share/man man gcluster start | grep -o 'finish or repair' | uniq
        source share/bash-completion/completions/gcluster && type -t _gcluster
        test -s share/zsh/site-functions/_gcluster -a -s share/fish/vendor_completions.d/gcluster.fish"#;
    let expected = [
        "10",
        "x86_64-unknown-linux-musl/bin/gcluster",
        "x86_64-unknown-linux-musl/libexec/gcluster/gcluster-arm64-linux",
        "aarch64-unknown-linux-musl/bin/gcluster",
        "aarch64-unknown-linux-musl/libexec/gcluster/gcluster-x86_64-linux",
        concat!("gcluster ", env!("CARGO_PKG_VERSION")),
        ".text",
        "finish or repair",
        "function",
    ];
    assert_eq!(Vec::from_iter(bed.shell(script).exits(0).stdout.lines()), expected);
}

/// Nothing here can run its own program.
fn the_macos_wheel_has_a_program_for_each_master(bed: &Bed) {
    let script = r#""$PIP" install --quiet --no-deps --no-index --find-links "$DIST" --platform macosx_14_0_arm64 --target mac gcluster
        od -An -N8 -tx4 mac/bin/gcluster
        mkdir archive && tar -xf "$DIST"/*-aarch64-apple-darwin.tar.gz -C archive --strip-components 1
        cmp {mac,archive}/bin/gcluster && diff -r {mac,archive}/libexec
        for program in mac/libexec/gcluster/*; do echo "${program##*/}" $(readelf -h $program | grep Machine); done"#;
    let said = bed.shell(&script.replace("$PIP", &cached("venv/bin/pip").to_string_lossy())).exits(0).stdout;
    let mach_o_for_arm64 = " feedfacf 0100000c";
    let masters = [
        "gcluster-arm64-linux Machine: AArch64",
        "gcluster-x86_64-linux Machine: Advanced Micro Devices X86-64",
    ];
    assert_eq!(Vec::from_iter(said.lines()), [mach_o_for_arm64, masters[0], masters[1]]);
}

fn arm64_starts_a_master_of_the_other_kind(mut bed: Bed) {
    bed.shell(
        r#"mkdir arm && tar -xf "$DIST"/*-aarch64-unknown-linux-musl.tar.gz -C arm --strip-components 1"#,
    )
    .exits(0);
    bed.add_program("emulated", r#"exec qemu-aarch64-static ~/arm/bin/gcluster "$@""#);
    bed.binary = bed.path("bin/emulated");
    bed.ok("start lab");
    let sum = bed.shell("sha256sum <arm/libexec/gcluster/gcluster-x86_64-linux").stdout;
    let healer =
        bed.on_master("sha256sum </usr/local/lib/gcluster/gcluster; systemctl is-active gcluster-heal");
    assert_eq!(healer, format!("{sum}active\n"));
    bed.ok("terminate --yes");
    bed.assert_clean();
}

struct Container(String);

impl Drop for Container {
    fn drop(&mut self) {
        docker(&["rm", "--force", &self.0]);
    }
}

/// Each command has the files of a container with a bare Debian, and the bed's network.
fn a_job_outlives_its_worker(mut bed: Bed, install: &str) {
    let (home, dist) = (&bed.variables["HOME"], &bed.variables["DIST"]);
    let volumes = [format!("--volume={home}:{home}"), format!("--volume={dist}:/dist:ro")];
    let [home, dist] = volumes.each_ref().map(String::as_str);
    let id = docker(&[
        "run",
        "--detach",
        "--network=none",
        home,
        dist,
        "gcluster-test:debian-12",
        "sleep",
        "infinity",
    ]);
    let container = Container(id.trim().into());
    let install = format!("apt-get update && {install} && ! command -v cargo && gcluster --version");
    assert_has(
        &docker(&["exec", &container.0, "sh", "-c", &install]),
        &[concat!("\ngcluster ", env!("CARGO_PKG_VERSION"))],
    );
    let process = docker(&["inspect", "--format={{.State.Pid}}", &container.0]);
    let enter = format!(r#"nsenter --target {} --mount --pid --wdns="$PWD""#, process.trim());
    bed.add_program("contained", &format!(r#"exec {enter} /usr/bin/gcluster "$@""#));
    bed.binary = bed.path("bin/contained");

    bed.write(
        "project/train.sh",
        "echo begun; [ \"$SLURM_RESTART_COUNT\" ] || sleep 900; mkdir out; echo done >out/result",
    );
    let line = "--config ../gcluster.toml run lab --yes --down --sync . --get out -- sh train.sh";
    let mut run = bed.spawn_shell(&format!("cd project; gcluster {line}"));
    run.await_stdout("begun");
    bed.reclaim("node001");
    run.wait().exits(0).prints(&["the job was requeued"]).says(&["is terminated"]);
    assert_eq!(bed.read("project/out/result"), "done\n");
    bed.assert_clean();
}
