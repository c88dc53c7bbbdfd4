//! `run --image`, with the real Apptainer, and a real registry that wants a password.

use crate::harness::*;

const IMAGE: &str = "docker://192.0.2.2:5000/lab/torch:1";
const PASSWORD: &str = "hunter2-registry";
const HTPASSWD: &str = "lab:$2b$04$WKe6tk0N4AUvd1TOL2W2me/AhW53m6KO88U7wgykY3htEb.AyGq4q";

#[test]
#[ignore = "slow: an image with PyTorch"]
fn pytorch_and_mpi_run_across_nodes_from_a_private_image_that_is_pulled_once() {
    let mut bed = Bed::new("");
    let conda = bed.serve_folder("/conda", &cached("conda-apptainer"));
    bed.config(&format!(
        "[cluster.lab]\nsize = 2\ngpus = 'L4:1'\nplugins = 'mpi'\nvolumes = 'data'\n[volume.data]\nsize = 1\nmount = '/data'
        [plugin.apptainer]\nconda_mirror = '{conda}'\nmicromamba_url = '{conda}/micromamba-{{platform}}'
        micromamba_checksum = '{conda}/micromamba-{{platform}}.sha256'"
    ));
    let storage = cached("registry").display().to_string();
    bed.shell(&format!("cp -r '{ROOT}/examples/pytorch' code; cp '{ROOT}/plugins/mpi/ranks.c' code"))
        .exits(0);
    bed.write("registry.yml", json!({
        "version": "0.1", "storage": { "filesystem": { "rootdirectory": storage } }, "http": { "addr": "192.0.2.2:5000" },
        "auth": { "htpasswd": { "realm": "lab", "path": "users" } },
    }).to_string());
    bed.write("users", HTPASSWD);
    let program = cached("docker-registry/usr/bin/docker-registry");
    let mut registry =
        bed.spawn_shell(&format!("exec '{}' serve registry.yml >registry.log", program.display()));
    registry.await_stderr("listening on");

    bed.set("APPTAINER_DOCKER_PASSWORD", PASSWORD);
    let open = format!("run --yes --sync code --image {IMAGE} --env APPTAINER_NO_HTTPS=true");
    bed.fails(
        &format!("{open} lab --nodes 2 -- true"),
        1,
        &["cannot pull", "APPTAINER_DOCKER_PASSWORD", "still bills"],
    );
    let run =
        format!("{open} --env APPTAINER_DOCKER_USERNAME=lab --secret APPTAINER_DOCKER_PASSWORD --nodes 2");
    let trained =
        bed.ok(&format!("{run} -- torchrun train.py /data/run --steps 20 --pause 0")).says(&["Pulled"]);
    trained.prints(&["rank 0 on node001", "rank 1 on node002", "weights "]);
    bed.on_master("test -e /data/run/checkpoint.pt && ! command -v torchrun");

    let inside = "echo $(cat /etc/in-image) $A $CUDA_VISIBLE_DEVICES $(ls /dev/nvidia0 train.py) $(basename $(command -v nvidia-smi))";
    let seen = bed.ok(&format!("{run} --env A=1 --setup 'test -e /etc/in-image' -- '{inside}'")).stdout;
    assert_eq!(seen, "yes 1 0 /dev/nvidia0 train.py nvidia-smi\n".repeat(2));
    for launcher in ["mpirun -np 2 /opt/ranks", "'mpirun --map-by node /opt/ranks | sort'", "srun /opt/ranks"]
    {
        bed.ok(&format!("{run} -- {launcher}")).prints(&["rank 0 of 2 on node001", "rank 1 of 2 on node002"]);
    }

    let log = bed.read("registry.log");
    let blobs = Vec::from_iter(log.lines().filter(|line| line.contains("GET /v2/lab/torch/blobs/")));
    let master = bed.json("list")[0]["nodes"][0]["private_ip"].as_str().unwrap().to_owned();
    let large = blobs.iter().filter(|line| line.split(' ').nth(9).is_some_and(|bytes| bytes.len() > 8));
    assert!(large.count() == 1 && blobs.iter().all(|line| line.starts_with(&master)), "{log}");
    bed.on(
        &bed.id_of("master"),
        &format!(
            "! grep -rsaF {}''{} /home /root /var/log /var/lib/slurm --exclude '*.sif'",
            &PASSWORD[..4],
            &PASSWORD[4..]
        ),
    );
}
