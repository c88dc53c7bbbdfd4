//! The ways in which people reach AWS, and the accounts in which a first start fails.

use crate::harness::*;

fn with_profile(profile: &str) -> Bed {
    let mut bed = Bed::new(PAIR);
    bed.variables.retain(|name, _| !name.contains("ACCESS_KEY"));
    bed.write(".aws/config", format!("[profile work]\nregion = us-east-1\n{profile}"));
    bed
}

#[test]
fn a_console_login_is_used_and_its_absence_names_the_command() {
    let session = "arn:aws:iam::123456789012:user/trainer";
    let bed = with_profile(&format!("login_session = {session}"));
    bed.fails(
        "start lab --profile work",
        1,
        &["login has expired or is missing", "run `aws login --profile work`"],
    );
    let keys = json!({
        "accessKeyId": "from-login", "secretAccessKey": "none", "sessionToken": "none", "accountId": "123456789012",
        "expiresAt": "2099-01-01T00:00:00Z",
    });
    let token = json!({ "accessToken": keys, "tokenType": "aws_sigv4", "refreshToken": "none", "clientId": "none", "dpopKey": "none" });
    bed.write(&format!(".aws/login/cache/{}.json", sha256(session.as_bytes())), token.to_string());
    bed.ok("start lab --profile work --dry-run");
    assert_eq!(bed.calls("DescribeInstances")[0]["key"], "from-login");
}

#[test]
fn a_profile_that_needs_mfa_says_how_to_export_its_credentials() {
    let mut bed = with_profile(
        "role_arn = arn:aws:iam::123456789012:role/research\nsource_profile = keys\nmfa_serial = arn:aws:iam::123456789012:mfa/phone
        \n[profile keys]\naws_access_key_id = researcher\naws_secret_access_key = none",
    );
    let pieces = ["work needs an MFA code", "aws configure export-credentials --profile work --format env"];
    bed.fails("start lab --profile work", 1, &pieces);
    bed.set("AWS_PROFILE", "work");
    bed.fails("start lab", 1, &pieces);
    assert!(bed.calls("RunInstances").is_empty());
}

#[test]
fn a_private_certificate_authority_is_trusted_from_the_variable_or_the_profile() {
    let keys = "aws_access_key_id = researcher\naws_secret_access_key = none";
    let mut bed = with_profile(keys);
    let authority = bed.ask("tls", json!({})).as_str().unwrap().to_owned();
    bed.write("ca.pem", authority.replace('\n', "\r\n"));
    bed.set("AWS_ENDPOINT_URL", "https://127.0.0.1:4567");
    bed.set("AWS_PROFILE", "work");
    bed.fails("start lab --dry-run", 1, &["certificate", "set AWS_CA_BUNDLE"]);
    bed.write(".aws/config", format!("[profile work]\n{keys}\nca_bundle = {}", bed.path("ca.pem").display()));
    bed.ok("start lab --dry-run");

    bed.write("text.pem", "no certificate");
    bed.write("damaged.pem", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n");
    for file in ["absent.pem", "text.pem", "damaged.pem"] {
        bed.set("AWS_CA_BUNDLE", file);
        bed.fails("start lab", 2, &[file, "correct AWS_CA_BUNDLE"]);
    }
    bed.set("AWS_CA_BUNDLE", "ca.pem");
    bed.set("GCLUSTER_ADDRESS_URL", "https://127.0.0.1:4567/address");
    bed.ok("start lab --dry-run").prints(&["192.0.2.2"]);
}

#[test]
fn the_free_plan_an_unusable_disk_key_and_other_partitions_name_the_next_step() {
    let bed = Bed::new(PAIR);
    for line in [
        "start lab --region us-gov-west-1",
        "start lab --region cn-north-1",
        "iam-policy --region cn-north-1",
    ] {
        bed.fails(line, 2, &["outside AWS's commercial partition", "--region us-east-1"]);
    }
    bed.assert_untouched();

    bed.fault("free-plan", json!({}));
    bed.fails("start lab", 1, &["Free plan", "upgrade to the paid plan"]);
    assert!(bed.instances().is_empty());
    bed.clear_faults();
    bed.fault("die-pending", json!({ "node": 0, "code": "Client.InternalError" }));
    bed.fails("start lab -s 1", 1, &["Client.InternalError", "aws ec2 get-ebs-default-kms-key-id"]);
    assert_eq!(bed.instances().len(), 1);
    bed.assert_clean();
}

#[test]
fn a_launch_waits_for_ec2_to_hear_of_a_new_profile_and_then_of_its_role() {
    let bed = Bed::new(&format!("{PAIR}buckets = [{{ url = 's3://data' }}]"));
    bed.ok("start lab -s 1 -o");
    assert!(bed.launches().iter().any(|launch| launch.ends_with("InvalidParameterValue")));
}
