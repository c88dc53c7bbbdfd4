//! The binary as users install it, away from the checkout.

use std::path::Path;
use std::process::Command;

use crate::harness::*;

fn cargo(folder: &Path, arguments: &[&str]) {
    // It starts from the checkout's compiled dependencies, but must not replace the binary under test.
    let target = cached("bookworm.tar").with_file_name("install");
    if !target.exists() {
        let built = Path::new(env!("CARGO_BIN_EXE_gcluster")).parent().unwrap();
        std::fs::create_dir_all(target.join("debug")).unwrap();
        let parts = ["deps", "build", ".fingerprint"].map(|part| built.join(part));
        assert!(
            Command::new("cp").arg("-a").args(parts).arg(target.join("debug")).status().unwrap().success()
        );
    }
    let mut command = Command::new("cargo");
    command.args(arguments).current_dir(folder).env("CARGO_TARGET_DIR", target);
    let output = command.output().unwrap();
    assert!(output.status.success(), "cargo {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
}

fn assert_runs_mpi(user: &mut DockerUser, root: &str) {
    user.binary = user.path(&format!("{root}/bin/gcluster"));
    user.ok(&format!("start {} --local -s 2", user.name));
    assert_eq!(user.ok("sshmaster -- mpirun hostname").stdout, "node001\n");
    user.ok("terminate -y");
}

#[test]
#[ignore = "slow: builds the crate twice more"]
fn it_works_installed_from_git_and_from_the_package() {
    let mut user = DockerUser::new("");
    std::fs::remove_file(user.path("gcluster.toml")).unwrap();
    let home = user.path("");
    cargo(
        &home,
        &["install", "--locked", "--debug", "--root", "from-git", "--git", &format!("file://{ROOT}")],
    );
    assert_runs_mpi(&mut user, "from-git");

    cargo(Path::new(ROOT), &["package", "--locked", "--no-verify", "--allow-dirty"]);
    let name = concat!("gcluster-", env!("CARGO_PKG_VERSION"));
    user.shell(&format!("tar -xf '{}'", cached(&format!("install/package/{name}.crate")).display())).exits(0);
    cargo(&home, &["install", "--locked", "--debug", "--root", "from-package", "--path", name]);
    std::fs::remove_dir_all(user.path(name)).unwrap();
    assert_runs_mpi(&mut user, "from-package");
}
