//! `buckets`, `stage` and Spark on Google Cloud, against a fake Cloud Storage that judges each request by the bucket's policy.

use crate::harness::*;

const LAB: &str = "[cluster.lab]\nsize = 2\ngpus = 'L4:1'\nshare_home = false
buckets = ['GS://data_sets/cats/', { url = 'gs://results', access = 'write' }]\n";

fn bed(keys: &str) -> Bed {
    let bed = Bed::on_gcp(&format!("{LAB}{keys}"));
    let texts = json!({
        "data_sets/cats/a b/1.txt": "one", "data_sets/cats/2.txt": "two", "data_sets/cats-private/3.txt": "three",
        "results/old": "", "payroll/all": "secret", "open/dogs/4.txt": "four",
    });
    bed.ask("objects", json!({ "texts": texts }));
    bed.ask("bucket", json!({ "name": "data_sets" }));
    bed.ask("bucket", json!({ "name": "payroll" }));
    bed.ask("bucket", json!({ "name": "results", "uniform": false }));
    bed.ask("bucket", json!({ "name": "open", "public": true }));
    bed
}

#[test]
#[ignore = "slow: installs boto3 on four nodes"]
fn a_node_reads_what_it_was_given_and_no_more_and_a_replacement_is_staged_too() {
    let bed = bed("plugins = ['stage']\n[plugin.stage]\nsource = 'gs://data_sets/cats'");
    bed.ask("grant", json!({ "roles": [bed.json("iam-policy lab")] }));
    bed.ok("start lab");
    let staged = || {
        bed.ok("sshnode node001 -- 'cd /scratch/cats; cat \"a b/1.txt\" 2.txt; ls; stat -c %U 2.txt'").stdout
    };
    assert_eq!(staged(), "onetwo2.txt\na b\ngcluster\n");

    for node in ["master", "node001"].map(|name| bed.id_of(name)) {
        let status = |(method, path): (&str, &str)| bed.status_under_account(&node, method, path);
        assert_eq!([("GET", "/data_sets/cats/2.txt"), ("PUT", "/results/new")].map(status), ["200"; 2]);
        let others = [
            ("GET", "/data_sets/cats-private/3.txt"),
            ("PUT", "/data_sets/cats/new"),
            ("DELETE", "/data_sets/cats/2.txt"),
            ("GET", "/payroll/all"),
            ("GET", "/payroll"),
            ("GET", "/compute/v1/projects/research/aggregated/instances"),
        ];
        assert_eq!(others.map(status), ["403"; 6]);
    }

    let lost = bed.reclaim("node001");
    eventually("it is gone", || bed.state_of(&lost) == "terminated");
    bed.ok("start lab");
    assert_eq!(staged(), "onetwo2.txt\na b\ngcluster\n");
    bed.laptop().ok("terminate -y");
    bed.assert_clean();

    bed.gcp_config(
        "[cluster.lab]\nsize = 1\ninstance_type = 'e2-standard-2'\nplugins = ['stage']\n[plugin.stage]\nsource = 'gs://open/dogs'",
    );
    bed.ok("start lab");
    assert_eq!(bed.on_master("cat /scratch/dogs/4.txt"), "four");
}

#[test]
fn a_bucket_that_cannot_be_granted_is_named_before_any_change() {
    let bed = bed("");
    bed.ask("bucket", json!({ "name": "theirs", "user_may": ["storage.buckets.get"] }));
    bed.ask("bucket", json!({ "name": "hidden", "user_may": [] }));
    for (url, code, pieces) in [
        ("gs://resulst", 2, ["there is no bucket gs://resulst", "check its name"]),
        ("gs://results/me", 2, ["fine-grained access", "gs://results --uniform-bucket-level-access"]),
        ("gs://theirs", 1, ["may not change who can use gs://theirs", "gcloud storage buckets add-iam"]),
        ("gs://hidden", 1, ["may not change who can use gs://hidden", "gcloud storage buckets add-iam"]),
        ("s3://results", 2, ["cannot be given s3://results", "name a gs:// path"]),
    ] {
        bed.fails(&format!("start lab --set buckets={url}"), code, &pieces);
    }
    bed.fails(
        "start lab --set provider=ec2 --region us-east-1",
        2,
        &["on EC2 cannot be given gs://data_sets"],
    );
    let own = "--set service_account=a@b.c --set scopes=devstorage.read_only";
    bed.fails(&format!("start lab {own}"), 2, &["could not write gs://results", "devstorage.read_write"]);
    bed.fault("error", json!({ "action": "buckets.get", "code": "accessNotConfigured" }));
    bed.fails("start lab", 1, &["gcloud services enable storage.googleapis.com"]);
    bed.run("doctor").exits(1).prints(&["the Cloud Storage API is not enabled"]);
    bed.assert_untouched();
    bed.ok("iam-policy lab --role worker").says(&["On gs://results, also grant roles/storage.objectUser\n"]);
}

#[test]
fn no_binding_outlives_a_killed_start_even_if_the_next_has_other_buckets() {
    let bed = bed("");
    let bindings =
        || Vec::from_iter(bed.leaks().into_iter().filter(|it| it.to_string().contains("roles/storage")));
    assert!(bed.kill_after("start lab", "buckets.setIamPolicy", 0));
    assert!(!bindings().is_empty());
    assert!(bed.kill_after("start lab --set buckets=gs://results", "instanceTemplates.insert", 0));
    assert_eq!(json!(bindings()).to_string().matches(" on results").count(), bindings().len());
    assert!(bed.kill_after("terminate lab -y", "buckets.setIamPolicy", 0));
    bed.laptop().ok("terminate lab -y");
    bed.assert_clean();
}

#[test]
#[ignore = "slow: Spark"]
fn spark_reads_a_gs_path_with_googles_connector() {
    let bed = bed("");
    let (folder, version) = ("maven/com/google/cloud/bigdataoss/gcs-connector", "hadoop3-2.2.6");
    let file = format!("{folder}/{version}/gcs-connector-{version}");
    let pom = format!(
        "<project><modelVersion>4.0.0</modelVersion><groupId>com.google.cloud.bigdataoss</groupId>\
         <artifactId>gcs-connector</artifactId><version>{version}</version></project>"
    );
    bed.write(&format!("{file}.pom"), pom);
    bed.write(&format!("{file}.jar"), "The plain jar must not reach Spark.");
    bed.write(&format!("{file}-shaded.jar"), std::fs::read(cached("gcs-connector.jar")).unwrap());
    let (maven, server) = (bed.serve_folder("/maven", &bed.path("maven")), Bed::SERVER);
    bed.gcp_config(&format!(
        "{LAB}plugins = ['spark']\n{}maven_url = '{maven}'\ngcs_connector = '{version}'
        defaults = {{ 'spark.hadoop.fs.gs.storage.root.url' = '{server}/', 'spark.executorEnv.GCE_METADATA_HOST' = '{}' }}",
        crate::spark::serve(&bed),
        server.trim_start_matches("http://")
    ));
    bed.ok("start lab");
    let job = "from pyspark import SparkContext
spark = SparkContext()
print(sorted(spark.textFile('gs://data_sets/cats/2.txt,gs://data_sets/cats/a b').collect()))
spark.textFile('gs://data_sets/cats-private/3.txt').collect()";
    bed.write("job.py", job);
    bed.ok("put job.py .");
    bed.run("sshmaster -- spark-submit --conf spark.log.level=WARN job.py")
        .exits(1)
        .prints(&["['one', 'two']", "does not have storage.objects.get"]);
    assert_eq!(bed.calls(&format!("Get /{file}-shaded.jar")).len(), 1);
}
