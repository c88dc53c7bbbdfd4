//! The GPU health check, and `health`.

use rustix::process::Signal;

use crate::harness::*;

/// A kernel log in the driver's formats. The stand-in GPUs are at 00:10, 00:11 and so on.
fn kernel_log(lines: &[&str]) -> String {
    let lines: Vec<String> = lines.iter().map(|line| format!("[ 5120.402113] NVRM: {line}")).collect();
    format!(
        "printf '#!/bin/sh\\ncat /run/dmesg\\n' | install /dev/stdin /usr/local/bin/dmesg\ncat >/run/dmesg <<'END'\n{}\nEND",
        lines.join("\n")
    )
}

const HARMLESS: [&str; 3] = [
    "Xid (PCI:0000:00:10 GPU-I:05): 94, pid=4102, Contained: CE User Channel (0x9). RST: No, D-RST: No",
    "Xid (PCI:0000:00:10): 154, GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)",
    "Xid (PCI:0000:90:1d): 79, pid=7, a GPU of another container",
];
const FATAL: &str = "Xid (PCI:0000:00:10): 79, pid='<unknown>', name=<unknown>, GPU has fallen off the bus.";

#[test]
fn a_node_with_a_bad_gpu_is_replaced_before_it_joins() {
    let bed = Bed::new(&format!("{PAIR}plugins = ['mark']\n[plugin.mark]\nrun = 'true'"));
    bed.at_boot(1, "echo ecc.errors.uncorrected.volatile.total=2 >/run/gpu-readings");
    bed.at_boot(2, "echo remapped_rows.failure=Yes >/run/gpu-readings");
    bed.at_boot(3, &kernel_log(&[FATAL]));
    bed.at_boot(4, "printf 'exit=18\\noutput=Driver/library version mismatch\\n' >/run/gpu-readings");
    bed.at_boot(5, &format!("echo remapped_rows.pending=Yes >/run/gpu-readings\n{}", kernel_log(&HARMLESS)));
    let run = bed.ok("start lab -s 6").says(&[
        "node001 failed at \"GPU check\": GPU 0: 2 uncorrected ECC error(s); replacing it",
        "node002 failed at \"GPU check\": GPU 0: a failed row remap; replacing it",
        "node003 failed at \"GPU check\": GPU 0: fatal Xid 79; replacing it",
        "status 18: Driver/library version mismatch; replacing it",
        "node005: GPU 0: a row remap waits for a reboot",
    ]);
    assert_eq!(run.stderr.matches("replacing it").count(), 4);
    assert!(run.stderr.rfind("replacing it") < run.stderr.find("mark: configure"));
    bed.ok("health");
    assert_eq!((bed.running().len(), bed.instances().len()), (6, 10));
}

#[test]
fn health_shows_readings_and_exits_1_on_each_kind_of_fault() {
    let bed = Bed::new(&PAIR.replace("g6.xlarge", "g6.12xlarge"));
    bed.ok("start lab");
    let worker = bed.id_of("node001");
    let read = |readings: &str| bed.on(&worker, &format!("printf '{readings}' >/run/gpu-readings"));
    read("utilization.gpu=97\\nmemory.used=20114\\ntemperature.gpu=61\\nremapped_rows.failure=unknown\\n");
    let table = bed.ok("health").stdout;
    let rows: Vec<String> =
        table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert_eq!((rows.len(), rows[1].as_str()), (6, "master - - - - - ok"));
    assert_eq!(rows[5], "node001 3 NVIDIA L4 97% 20114/22888 MiB 61 C ok");

    read("temperature.gpu=[N/A]\\necc.errors.uncorrected.volatile.total=[N/A]\\n");
    let health = bed.json("health lab");
    assert_eq!(column(&health["nodes"][1]["gpus"], "temperature_c"), json!([30, 30, 30, null]));
    assert_eq!(
        (&health["healthy"], column(&health["nodes"], "healthy")),
        (&json!(true), json!([true, true]))
    );

    read("ecc.errors.uncorrected.volatile.total=1\\n");
    bed.fails("health", 1, &["lab has 1 fault", "node001: GPU 3: 1 uncorrected ECC"])
        .prints(&["FAULT: 1 uncorrected"]);
    let health: Value = serde_json::from_str(&bed.run("health --json").exits(1).stdout).unwrap();
    assert_eq!(column(&health["nodes"], "healthy"), json!([true, false]));
    read("exit=15\\noutput=GPU is lost.  Reboot the system\\n");
    bed.on(&worker, &kernel_log(&[FATAL]));
    bed.fails("health", 1, &["status 15: GPU is lost", "fatal Xid 79 on the GPU at 0000:00:10"]);
    bed.on(&worker, "rm /run/gpu-readings /run/dmesg /dev/nvidia-uvm");
    bed.fails("health", 1, &["nvidia-uvm"]);
    bed.on(&worker, "/usr/local/lib/gcluster/devices");

    bed.fails("health --watch --json", 2, &["no JSON output"]);
    bed.shell("gcluster health --watch --interval 1s | head -1").exits(0).prints(&["lab is healthy"]);
    let logins = || bed.running()[0]["logins"].as_u64().unwrap();
    let before = logins();
    let mut watch = bed.spawn("health --watch --interval 1s");
    watch.await_stdout("lab is healthy");
    read("remapped_rows.failure=Yes\\n");
    watch.await_stdout("FAULT: a failed row remap");
    assert_eq!(logins(), before + 1);
    bed.ask("reclaim", json!({ "id": worker }));
    watch.await_stdout("lab is degraded");
    watch.signal(Signal::INT);
    watch.wait().exits(130);
    bed.fails("health", 1, &["lab is degraded", "gcluster start lab"]);
}

#[test]
fn the_gate_opens_each_gpu_through_libcuda() {
    let bed = Bed::new(&PAIR.replace("g6.xlarge", "g6.12xlarge"));
    bed.at_boot(1, "echo cuInit=802 >/run/cuda-errors");
    bed.ok("start lab")
        .says(&["cuInit failed with error 802 CUDA_ERROR_SYSTEM_NOT_READY: Fabric Manager", "replacing it"]);
    let worker = bed.id_of("node001");
    let opened = || bed.on(&worker, "xargs </run/cuda-opened; : >/run/cuda-opened");
    assert_eq!(opened(), "0 1 2 3\n");
    for (error, fault) in [
        ("cuInit=803", "libcuda and the loaded driver are of different versions"),
        (
            "cuDevicePrimaryCtxRetain=214",
            "GPU 3: cuDevicePrimaryCtxRetain failed with error 214 CUDA_ERROR_ECC_UNCORRECTABLE",
        ),
        ("cuMemAlloc_v2=2", "GPU 3: cuMemAlloc_v2 failed with error 2 CUDA_ERROR_OUT_OF_MEMORY"),
        ("cuMemcpyDtoH_v2=719", "GPU 3: cuMemcpyDtoH_v2 failed with error 719"),
        ("flip-bits=1", "GPU 3: its memory does not hold what was written"),
    ] {
        bed.on(&worker, &format!("echo {error} >/run/cuda-errors"));
        bed.fails("health", 1, &["lab has 1 fault", fault]);
    }

    // A GPU with a job is left to it, and what repeats starts no CUDA.
    bed.on(&worker, "echo memory.used=20114 >/run/gpu-readings; : >/run/cuda-opened");
    bed.ok("health");
    assert_eq!(opened(), "0 1 2\n");
    bed.shell("gcluster health --watch | head -1").exits(0);
    assert_eq!(opened(), "\n");
    bed.on(&worker, "echo cuInit=100 >/run/cuda-errors; echo mig.mode.current=Enabled >/run/gpu-readings");
    bed.ok("health");

    // Fabric Manager takes a while after a boot.
    let unit = "[Service]\nExecStart=sh -c \"sleep 8; rm /run/cuda-errors; sleep infinity\"\n[Install]\nWantedBy=multi-user.target";
    let path = "/etc/systemd/system/nvidia-fabricmanager.service";
    bed.on(&worker, &format!("rm /run/gpu-readings; echo cuInit=802 >/run/cuda-errors; echo '{unit}' >{path}; systemctl enable --now {path}"));
    bed.ok("health");
    bed.on(&worker, "rm /usr/lib/libcuda.so.1");
    bed.fails("health", 1, &["CUDA cannot start: libcuda.so.1: cannot open shared object file"]);
}
