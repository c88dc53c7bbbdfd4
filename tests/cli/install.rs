//! The binary as users install it, away from the checkout.

use std::path::Path;
use std::process::Command;

use crate::harness::*;

fn cargo(folder: &Path, arguments: &[&str]) {
    // A debug build in a folder that is kept, so that the SDK is compiled once and not in every run.
    let mut command = Command::new("cargo");
    command
        .args(arguments)
        .current_dir(folder)
        .env("CARGO_TARGET_DIR", cached("bookworm.tar").with_file_name("install"));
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
