//! The `python` and `jupyter` plugins, with real packages from an index in the bed.

use crate::harness::*;

fn with_index(plugins: &str, options: &str) -> Bed {
    let bed = Bed::new("");
    let index = bed.serve_folder("/index", &cached("index")).replace("//", "//lab:hunter2@");
    bed.config(&format!("{PAIR}plugins = {plugins}\n[plugin.python]\nindex_url = '{index}'\n{options}"));
    bed
}

fn on_every_node(bed: &Bed, code: &str) -> usize {
    let shells = [format!("python -c \"{code}\""), format!("bash -lc \"python3 -c \\\"{code}\\\"\"")];
    let counts =
        shells.map(|line| bed.ok(&format!("exec -- '{line} && echo fine'")).stdout.matches("fine").count());
    assert_eq!(counts[0], counts[1]);
    counts[0]
}

#[test]
#[ignore = "slow: installs JupyterLab"]
fn packages_are_fetched_once_and_import_everywhere_and_jupyter_needs_its_token() {
    let bed = with_index(
        "['jupyter']",
        "packages = ['cowsay>=1; python_version > \"3\"']\n[plugin.jupyter]\nnode = 'node001'",
    );
    let run = bed.ok("start lab -s 3 --verbose");
    assert_eq!(on_every_node(&bed, "import cowsay"), 3);
    let master = &bed.json("list")[0]["nodes"][0];
    let fetches: Vec<Value> = bed
        .calls("")
        .into_iter()
        .filter(|it| it["from"].is_string() && it["action"] != "Get /address")
        .collect();
    assert!(!fetches.is_empty() && fetches.iter().all(|it| it["from"] == master["private_ip"]));

    let worker = bed.id_of("node001");
    let token = bed.on(&worker, "cat /etc/gcluster/jupyter-token");
    let status = |host: &str, token: &str| {
        bed.on(
            &worker,
            &format!(
                "curl -s -o /dev/null -w '%{{http_code}}' '{host}:8888/api/contents?token={token}' || true"
            ),
        )
    };
    assert_eq!(
        [
            status("127.0.0.1", &token),
            status("127.0.0.1", ""),
            status("127.0.0.1", "wrong"),
            status("node001", &token)
        ],
        ["200", "403", "403", "000"]
    );
    let seen =
        run.stderr + &bed.on(&worker, "journalctl -u jupyter; ps -ef") + &bed.log("lab@us-east-1", "master");
    assert!(token.len() == 64 && !seen.contains(&token) && !seen.contains("hunter2"));

    let mut forward = bed.spawn("forward jupyter");
    forward.await_stdout(&format!("http://127.0.0.1:8888/lab?token={token}"));
    bed.shell(&format!("curl -sf '127.0.0.1:8888/api/contents?token={token}'")).exits(0);

    let probe = || bed.on(&worker, "/var/lib/gcluster/guard/busy/jupyter | tail -1");
    assert_eq!(probe(), "idle\n");
    bed.on(&worker, &format!("curl -sf -X POST '127.0.0.1:8888/api/kernels?token={token}'"));
    assert_eq!(probe(), "busy\n");
    bed.reboot(&worker);
    eventually("Jupyter is back", || status("127.0.0.1", &token) == "200");

    bed.write("needs.txt", "\u{feff}# for the plots\r\nhumanize\r\n");
    bed.config(&bed.read("gcluster.toml").replace("packages =", "requirements = 'needs.txt'\npackages ="));
    bed.ok("runplugin python");
    assert_eq!(on_every_node(&bed, "import cowsay, humanize"), 3);
    bed.write("needs.txt", "no-such-package");
    bed.fails("runplugin python", 1, &["master failed at \"python: install\"", "no-such-package"]);
}

#[test]
#[ignore = "slow: a conda channel"]
fn a_conda_environment_brings_its_own_python() {
    let bed = with_index("['python']", "");
    let conda = bed.serve_folder("/conda", &cached("conda"));
    bed.write(
        "environment.yml",
        "name: lab\nchannels: [conda-forge]\ndependencies:\n  - python=3.12\n  - pip\n  - pip: [cowsay]\n",
    );
    let common = format!(
        "{}conda_mirror = '{conda}'\nmicromamba_url = ['{conda}/absent', '{conda}/micromamba-{{platform}}']\n\
         micromamba_checksum = '{conda}/micromamba-{{platform}}.sha256'\npackages = ['humanize']\n",
        bed.read("gcluster.toml")
    );
    bed.config(&format!("{common}environment = 'environment.yml'"));
    bed.ok("start lab -s 3");
    assert_eq!(on_every_node(&bed, "import cowsay, humanize, sys; assert sys.version_info[1] == 12"), 3);

    bed.config(&format!("{common}version = '3.12'"));
    bed.ok("start lab");
    assert_eq!(on_every_node(&bed, "import humanize, sys; assert sys.version_info[1] == 12"), 3);
    bed.fails("exec -- python -c 'import cowsay'", 1, &["failed on 3 of 3"]);
}

#[test]
#[ignore = "slow: installs Slurm and packages"]
fn run_installs_changed_requirements_unless_a_job_is_running() {
    let bed = with_index("['python', 'slurm']", "requirements = 'p/needs.txt'");
    bed.config(&bed.read("gcluster.toml").replace("share_home = false", ""));
    bed.write("p/needs.txt", "");
    bed.ok("start lab");
    let job = "run --sync p --gpus 0 -- python -c 'import cowsay'";
    let running = bed.ok("run --detach --gpus 0 -- sleep 900").stdout;
    eventually("it runs", || bed.json("jobs")[0]["state"] == "running");
    bed.write("p/needs.txt", "cowsay");
    bed.fails(job, 1, &[&format!("packages of job {}", running.trim()), "`gcluster runplugin python lab`"]);
    bed.ok("cancel --all");
    bed.ok(job).says(&["requirements have changed, so they are installed first"]);
    assert_eq!(on_every_node(&bed, "import cowsay"), 2);
    assert!(!bed.ok(job).stderr.contains("requirements"));
    bed.write("p/needs.txt", "no-such-package");
    bed.fails(job, 1, &["no-such-package", "no job was submitted"]);

    bed.on_master("pip install humanize; python -c 'import humanize'");
    assert_eq!(
        bed.on_master("grep -rl lab:hunter2 /opt/python || true; stat -Lc %a /opt/python/pip.conf"),
        "600\n"
    );
}
