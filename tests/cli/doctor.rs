//! `doctor` and `iam-policy`.

use crate::harness::*;

fn without(mut policy: Value, action: &str) -> Value {
    for statement in policy["Statement"].as_array_mut().unwrap() {
        statement["Action"].as_array_mut().unwrap().retain(|it| it != action);
    }
    policy
}

#[test]
fn doctor_passes_a_sound_account_and_gives_each_fault_its_remedy() {
    let bed = Bed::new(PAIR);
    let statuses = |findings: &Value| -> Vec<String> {
        let line =
            |it: &Value| format!("{} {}", it["check"].as_str().unwrap(), it["status"].as_str().unwrap());
        findings.as_array().unwrap().iter().map(line).collect()
    };
    let sound = [
        "config ok",
        "key ok",
        "ssh ok",
        "docker warning",
        "credentials ok",
        "network ok",
        "permissions ok",
        "permissions warning",
        "quota ok",
        "quota ok",
    ];
    assert_eq!(statuses(&bed.json("doctor")), sound);

    bed.fault("quota", json!({ "family": "g", "vcpus": 2 }));
    let policy = bed.json("iam-policy");
    bed.enforce(without(policy.clone(), "ec2:CreateSecurityGroup"));
    bed.config(&format!("{PAIR}key = 'k'\n[key.k]\npath = 'absent'"));
    bed.fails("doctor", 1, &["3 checks failed"]).prints(&[
        "need 4 vCPUs, and the limit is 2",
        "remedy: ask for more",
        "may not call ec2:CreateSecurityGroup",
        "remedy: `gcluster iam-policy`",
        "remedy: correct the key's path",
    ]);
    bed.config(&format!("{PAIR}subnet = 'subnet-0bad'"));
    bed.fails("doctor", 1, &[]).prints(&["no subnet subnet-0bad", "remedy: set `subnet`"]);
    assert!(bed.calls("RunInstances").iter().all(|call| call["error"] == "DryRunOperation"));
    bed.assert_clean();

    bed.clear_faults();
    bed.config(PAIR);
    bed.enforce(without(policy, "ec2:TerminateInstances"));
    bed.ok("start lab -s 1");
    bed.fails("doctor", 1, &[]).prints(&["may not call ec2:TerminateInstances"]);
}

#[test]
fn doctor_without_credentials_docker_or_a_sound_config() {
    let user = User::new();
    user.fails("doctor", 1, &[]).prints(&[
        "no AWS credentials",
        "remedy: run `aws configure`",
        "only --local needs it",
    ]);
    user.fails("doctor --local", 1, &["1 check failed"]).prints(&["Docker is not running"]);
    user.config("[cluster.lab]\nsise = 1");
    user.fails("doctor", 1, &[]).prints(&["unknown key `sise`", "remedy: did you mean `size`?"]);
}

#[test]
fn a_templates_own_policy_is_enough_for_its_whole_life_and_no_more() {
    let bed = Bed::new(&format!("{PAIR}market = 'on-demand'\nregion = 'us-east-1'\nbudget = 5"));
    let policy = bed.json("iam-policy");
    for statement in policy["Statement"].as_array().unwrap() {
        for action in statement["Action"].as_array().unwrap().iter().map(|it| it.as_str().unwrap()) {
            let is_read = action.contains(":Describe") || action.contains(":Get");
            assert!(!action.contains('*') && (is_read || statement["Resource"] != json!(["*"])), "{action}");
            assert!(
                !action.starts_with("iam:") && action != "ec2:CancelSpotInstanceRequests",
                "{action} is not needed"
            );
        }
    }
    bed.enforce(policy);
    bed.fails("start lab -b 1", 1, &["may not call ec2:RunInstances"]);
    bed.fails("start lab --region us-west-2", 1, &["may not call"]);
    let seen = bed.calls("").len();
    for line in [
        "spothistory -z us-east-1a",
        "start lab",
        "cost",
        "limits --budget 6",
        "restart",
        "stop -y",
        "start lab",
        "leftovers --all-regions",
        "terminate -y",
    ] {
        bed.ok(line);
    }
    let is_denied =
        |call: &&Value| call["error"] == "UnauthorizedOperation" || call["error"] == "AccessDeniedException";
    assert_eq!(bed.calls("")[seen..].iter().find(is_denied), None);
    bed.assert_clean();
    bed.fails("iam-policy --local", 2, &["needs no policy"]);
}

#[test]
fn the_widest_policies_fit_iam_and_use_only_words_that_it_knows() {
    let keys = "efa = true\nheal = true\nvolumes = ['data']\nbuckets = [{ url = 's3://data/set', access = 'write' }]";
    let bed = Bed::new(&format!("{PAIR}{keys}\n[volume.data]\nsize = '1GB'\nmount = '/data'"));
    let regions = "--region us-east-1,us-west-2,eu-west-1,ap-northeast-1";
    for flags in ["", "--region ap-southeast-2", regions, "--images", "--role master", "--role worker"] {
        let policy = bed.json(&format!("iam-policy {flags}"));
        assert_eq!(bed.ask("unknown_words", json!({ "document": policy })), json!([]), "{flags}");
        bed.enforce(policy);
    }
    let misspelt = json!({ "Statement": [{ "Action": ["ec2:RunInstance", "ec2:StopInstances"], "Resource": ["arn:aws:ec2:*:*:vpc/*"] }] });
    assert_eq!(
        bed.ask("unknown_words", json!({ "document": misspelt })),
        json!(["ec2:RunInstance", "arn:aws:ec2:*:*:vpc/*"])
    );
    let many = Vec::from_iter((1..30).map(|number| format!("ap-southeast-{number}"))).join(",");
    bed.fails(&format!("iam-policy --region {many}"), 2, &["IAM takes 6144", "with --region"]);

    bed.config(PAIR);
    bed.enforce(bed.json("iam-policy --region us-east-1,eu-west-1"));
    bed.fails("start lab -s 1 --region us-west-2", 1, &["may not call"]);
    bed.ok("start lab -s 1");
    bed.ok("terminate -y");
    bed.assert_clean();
}
