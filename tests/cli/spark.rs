//! Real Spark, on three nodes, through the EC2 code.

use crate::harness::*;

const ARCHIVE: &str = "spark/pyspark-4.0.1.tar.gz";
pub const CHECKSUM: &str = "sha256:9d1f22d994f60369228397e3479003ffe2dd736ba79165003246ff7bd48e2c73";

/// A barrier stage runs only when it has every GPU at once.
const JOB: &str = r#"
import os, socket
from pyspark import SparkContext, TaskContext
context = SparkContext()
def where(_):
    gpus = TaskContext.get().resources()["gpu"].addresses
    return [f"task on {socket.gethostname()} with {gpus}, {os.environ['LD_LIBRARY_PATH'].split(':')[0]}"]
print(*context.parallelize(range(2), 2).barrier().mapPartitions(where).collect(), sep="\n")
print("probe", os.popen("sudo /var/lib/gcluster/guard/busy/spark").read().split()[-1])
print("note", repr(context.getConf().get("spark.lab.note")))
print("jars", context._jsc.sc().listJars().head().split("/")[-1])
"#;

/// The options that make Spark come from the bed.
pub fn serve(bed: &Bed) -> String {
    bed.ask("serve", json!({ "path": "/spark-4.0.1.tgz", "file": cached(ARCHIVE) }));
    format!(
        "[plugin.spark]\ndownload_url = '{}/spark-{{version}}.tgz'\nchecksum = '{CHECKSUM}'\n",
        Bed::SERVER
    )
}

#[test]
fn tasks_get_gpus_on_both_workers_even_after_a_reboot() {
    let bed = Bed::new("");
    bed.config(&format!(
        r#"{PAIR}plugins = ['mpi', 'jar', 'spark']
        [plugin.jar]
        run = 'cp /opt/spark/jars/py4j-*.jar /opt/extra.jar'
        {}jars = ['/opt/extra.jar']
        library_path = ['/opt/cuda/lib64']
        defaults = {{ "spark.lab.note" = "a=b \\ $(x)\nspark.master local", spark.executor.memory = '600m' }}"#,
        serve(&bed)
    ));
    bed.ok("start lab -s 3");
    assert_eq!(bed.calls("Get /spark-4.0.1.tgz").len(), 1);
    assert_has(
        &bed.log("lab@us-east-1", "master"),
        &["tasks ran on node001 with GPUs ['0']", "tasks ran on node002 with GPUs ['0']"],
    );
    assert_eq!(sorted_lines(&bed.ok("sshmaster -- mpirun hostname").stdout), ["node001", "node002"]);

    let worker = bed.id_of("node001");
    let memory: f64 = bed.on(&worker, "awk '/MemTotal/ { printf $2 / 1024 }' /proc/meminfo").parse().unwrap();
    let heap: f64 =
        bed.on(&worker, ". /etc/spark/spark-env.sh; printf ${SPARK_WORKER_MEMORY%m}").parse().unwrap();
    assert!((heap / memory - 0.7).abs() < 0.01, "{heap} of {memory}");

    bed.on(&worker, "rm -r /scratch/spark");
    bed.reboot(&worker);
    bed.reboot(&bed.id_of("master"));
    eventually("Spark's master is back", || {
        bed.run("sshmaster -- curl -sf master:8080/json/").code == Some(0)
    });
    bed.write("job.py", JOB);
    bed.shell("gcluster sshmaster -- 'cat >job.py && spark-submit job.py' <job.py").exits(0).prints(&[
        "task on node001 with ['0'], /opt/cuda/lib64",
        "task on node002 with ['0'], /opt/cuda/lib64",
        r"note 'a=b \\ $(x)\nspark.master local'",
        "jars extra.jar",
        "probe busy",
    ]);
    bed.ok("terminate -y");
    bed.assert_clean();
}

#[test]
#[ignore = "slow: installs Java and Spark"]
fn the_default_spark_comes_from_the_python_package_index() {
    let bed = Bed::new("[cluster.lab]\nsize = 1\ninstance_type = 'c5.large'\nplugins = ['spark']");
    bed.serve("/index/pyspark/", "<a href='/pyspark-4.0.1.tar.gz'>pyspark-4.0.1.tar.gz</a>");
    bed.ask("serve", json!({ "path": "/pyspark-4.0.1.tar.gz", "file": cached(ARCHIVE) }));
    let index = format!("{}/index", Bed::SERVER);
    bed.at_boot(
        0,
        &format!("printf '[global]\nindex-url = {index}\ntrusted-host = 192.0.2.1' >/etc/pip.conf"),
    );
    bed.ok("start lab");
    assert_has(
        &bed.log("lab@us-east-1", "master"),
        &["downloading pip:pyspark==4.0.1", "tasks ran on master"],
    );
}

#[test]
fn any_other_version_or_address_of_spark_is_used_as_given() {
    let bed = Bed::new("");
    let example = std::fs::read_to_string(format!("{ROOT}/config.example.toml")).unwrap();
    let mirror = format!("download_url = '{}/spark.tgz'", Bed::SERVER);
    bed.serve("/spark.tgz", "");
    for (options, first, checksum) in [
        ("version = '4.0.1'", "pip:pyspark==4.0.1", CHECKSUM),
        ("version = '3.5.6'", "https://dlcdn.apache.org/spark/spark-3.5.6/", "https://archive.apache.org/"),
        (&mirror, Bed::SERVER, "https://archive.apache.org/"),
    ] {
        bed.config(&example.replace("version = \"4.0.1\"", options));
        bed.fault("hold", json!({ "action": "CreateSecurityGroup" }));
        let start = bed.spawn("start sparkcluster");
        bed.await_hold();
        let record = bed.read(".local/state/gcluster/clusters/sparkcluster@us-east-1/cluster.json");
        let download =
            serde_json::from_str::<Value>(&record).unwrap()["plugins"][0]["downloads"]["archive"].take();
        let starts = |value: &Value, start: &str| value.as_str().unwrap().starts_with(start);
        assert!(starts(&download["urls"][0], first) && starts(&download["checksum"], checksum), "{download}");
        drop(start);
        bed.release();
    }
}
