//! Roles for buckets, and the `stage` plugin, against a fake S3 that judges each request by the role.

use crate::harness::*;

const BUCKETS: &str =
    "buckets = [{ url = 's3://datasets/cats/' }, { url = 's3://results', access = 'write' }]\n";

fn bed(keys: &str) -> Bed {
    let bed = Bed::new(&format!("{PAIR}{BUCKETS}{keys}"));
    let texts = json!({
        "datasets/cats/a b/1.txt": "one", "datasets/cats/2.txt": "two", "datasets/cats-private/3.txt": "three",
        "results/old": "", "payroll/all": "secret",
    });
    bed.ask("objects", json!({ "texts": texts }));
    bed
}

#[test]
#[ignore = "slow: installs boto3 on three nodes"]
fn a_node_reads_what_it_was_given_and_no_more_and_a_replacement_is_staged_too() {
    let bed = bed("plugins = ['stage']\n[plugin.stage]\nsource = 's3://datasets/cats'");
    bed.enforce(bed.json("iam-policy"));
    bed.ok("start lab");
    let staged = || {
        bed.ok("sshnode node001 -- 'cd /scratch/cats; cat \"a b/1.txt\" 2.txt; ls; stat -c %U 2.txt'").stdout
    };
    assert_eq!(staged(), "onetwo2.txt\na b\ngcluster\n");

    let may = |call: &str| {
        let code = format!(
            "import boto3, os; boto3.client('s3', endpoint_url=os.environ['AWS_ENDPOINT_URL']).{call}"
        );
        let run = bed.run(&format!("sshnode node001 -- python3 -c {}", shlex::try_quote(&code).unwrap()));
        assert!(run.code == Some(0) || run.stderr.contains("AccessDenied"), "{}", run.stderr);
        run.code == Some(0)
    };
    assert!(
        may("get_object(Bucket='datasets', Key='cats/2.txt')")
            && may("put_object(Bucket='results', Key='new')")
    );
    assert!(
        !may("get_object(Bucket='datasets', Key='cats-private/3.txt')")
            && !may("get_object(Bucket='payroll', Key='all')")
    );
    assert!(
        !may("put_object(Bucket='datasets', Key='cats/new')") && !may("list_objects_v2(Bucket='datasets')")
    );
    bed.fails(
        "exec -u root -- grep -rs not-a-real-secret /etc /root /home /var/lib/gcluster",
        1,
        &["failed on 2 of 2"],
    );
    let kinds = column(&bed.json("leftovers"), "kind");
    assert_eq!(kinds.as_array().unwrap().iter().filter(|kind| *kind == "IAM role").count(), 2);

    bed.reclaim("node001");
    bed.ok("start lab");
    assert_eq!(staged(), "onetwo2.txt\na b\ngcluster\n");
    bed.delete_state();
    bed.ok("terminate -y");
    bed.assert_clean();
}

#[test]
fn a_bucket_that_cannot_be_used_fails_the_start_and_leaves_no_role() {
    let bed = bed("");
    bed.config(&bed.read("gcluster.toml").replace("s3://results", "s3://resulst"));
    bed.fails("start lab", 1, &["cannot write s3://resulst", "NoSuchBucket"]);
    bed.assert_clean();

    bed.fault("error", json!({ "action": "GetRole", "code": "AccessDenied" }));
    bed.fails("start lab", 1, &["may not call iam:GetRole", "gcluster iam-policy"]);
    bed.assert_clean();
    assert_eq!(bed.instances().len(), 2);

    let policy = bed.json("iam-policy --role worker").to_string();
    assert!(policy.contains("arn:aws:s3:::datasets/cats/*") && !policy.contains("ec2:"), "{policy}");
}

#[test]
fn a_profile_that_never_got_its_role_is_removed_whatever_iam_answers() {
    let bed = bed("");
    for refusal in [None, Some("ValidationError")] {
        assert!(bed.kill_after("start lab", "CreateInstanceProfile", 0));
        if let Some(code) = refusal {
            bed.fault("error", json!({ "action": "RemoveRoleFromInstanceProfile", "code": code }));
        }
        bed.delete_state();
        bed.ok("terminate lab -y");
        bed.assert_clean();
    }
}

#[test]
#[ignore = "slow: Spark"]
fn spark_gets_the_s3a_jars_of_its_own_hadoop() {
    let bed = bed("");
    let artifact = |path: &str, group: &str, name: &str, version: &str, needs: &str| {
        let pom = format!(
            "<project><modelVersion>4.0.0</modelVersion><groupId>{group}</groupId><artifactId>{name}</artifactId>\
             <version>{version}</version><dependencies>{needs}</dependencies></project>"
        );
        bed.write(&format!("maven/{path}/{name}/{version}/{name}-{version}.pom"), pom);
        // An empty zip file.
        bed.write(
            &format!("maven/{path}/{name}/{version}/{name}-{version}.jar"),
            [&b"PK\x05\x06"[..], &[0; 18]].concat(),
        );
    };
    let sdk = "<dependency><groupId>sdk</groupId><artifactId>bundle</artifactId><version>2.24.6</version></dependency>";
    artifact("org/apache/hadoop", "org.apache.hadoop", "hadoop-aws", "3.4.1", sdk);
    artifact("sdk", "sdk", "bundle", "2.24.6", "");
    let maven = bed.serve_folder("/maven", &bed.path("maven"));
    bed.config(&format!(
        "{PAIR}{BUCKETS}plugins = ['spark']\n{}maven_url = '{maven}'",
        crate::spark::serve(&bed)
    ));
    bed.ok("start lab");
    let jars = bed.ok("exec -- 'ls -L /opt/spark/jars/*{hadoop-aws,sdk_bundle}*'").stdout;
    assert_eq!(
        (jars.matches("hadoop-aws-3.4.1.jar").count(), jars.matches("bundle-2.24.6.jar").count()),
        (2, 2)
    );
    assert_eq!(bed.calls("Get /maven/sdk/bundle/2.24.6/bundle-2.24.6.jar").len(), 1);
}
