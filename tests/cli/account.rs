//! What is wrong with an account or a template is said before anything is launched.

use crate::harness::*;

#[test]
fn no_credentials_is_never_no_clusters() {
    let user = User::new();
    for command in
        ["start smallcluster --yes", "spothistory", "listclusters", "--json listclusters", "terminate -y"]
    {
        let run = user.fails(command, 1, &["no AWS credentials were found", "aws configure"]);
        assert_eq!(run.stdout, "");
    }
}

#[test]
fn an_expired_sso_login_names_the_command_that_renews_it() {
    let mut user = User::new();
    let session = "[sso-session s]\nsso_start_url = https://example.invalid/start\nsso_region = us-east-1";
    let profile = "[profile lab]\nsso_session = s\nsso_account_id = 123456789012\nsso_role_name = R\nregion = us-east-1";
    user.write(".aws/config", format!("{profile}\n{session}\n"));
    // The name is the SHA-1 of the session's.
    let token = r#"{"accessToken": "old", "expiresAt": "2020-01-01T00:00:00Z"}"#;
    user.write(".aws/sso/cache/a0f1490a20d0211c997b44bc357e1972deab8ae3.json", token);
    // A profile asked for by name wins over these.
    user.set("AWS_ACCESS_KEY_ID", "other");
    user.set("AWS_SECRET_ACCESS_KEY", "other");
    for command in ["start smallcluster --yes", "listclusters"] {
        let run = user.fails(
            &format!("--profile lab {command}"),
            1,
            &["SSO login has expired", "aws sso login --profile lab"],
        );
        assert_eq!(run.stdout, "");
    }
    user.fails("--profile absent listclusters", 1, &["cannot get credentials", "--profile absent"]);
    user.fails("start smallcluster --yes", 2, &["no AWS region is set", "--region"]);
}

#[test]
fn refused_credentials_are_never_no_clusters() {
    let bed = Bed::new(PAIR);
    for (code, piece) in [
        ("AuthFailure", "does not accept your credentials"),
        ("RequestExpired", "credentials have expired"),
        ("UnauthorizedOperation", "may not call ec2:DescribeInstances"),
    ] {
        bed.fault("error", json!({ "action": "DescribeInstances", "code": code }));
        for command in ["listclusters", "--json listclusters", "terminate lab -y", "sshmaster", "start lab"] {
            let run = bed.fails(command, 1, &[piece, code]);
            assert!(run.stdout.is_empty() && !run.stderr.contains("no cluster"), "{}", run.stderr);
        }
        bed.clear_faults();
    }
    bed.assert_untouched();
}

#[test]
fn a_template_that_cannot_work_is_refused_before_any_change() {
    let bed = Bed::new("");
    for (keys, code, pieces) in [
        ("instance_type = 'g6.xlarg'", 2, &["no instance type g6.xlarg", "g6.xlarge"][..]),
        (
            "instance_type = ['g6.xlarge', 'p2.xlarge']",
            2,
            &["no instance type p2.xlarge", "retired", "gpus = "],
        ),
        ("gpus = 'L4:3'", 2, &["L4:1, L4:4, L4:8"]),
        ("gpus = 'K80'", 2, &["no instance type with the GPUs K80", "A10G:1"]),
        ("gpus = 'A10G'\ninstance_type = 'g6.xlarge'", 2, &["g6.xlarge has 1 x L4, not A10G:1"]),
        (
            "instance_type = 'g5g.xlarge'\nimage = 'ami-0000000000000a001'",
            2,
            &["arm64 type", "is x86_64", "alias"],
        ),
        ("instance_type = 'g5g.xlarge'\nimage = 'debian-12'", 2, &["no arm64 build"]),
        ("instance_type = 'g5g.xlarge'\nmaster.instance_type = 'm5.large'", 2, &["one architecture"]),
        ("instance_type = 'g6f.large'", 2, &["GRID driver"]),
        ("gpus = 'L4'\nimage = 'ami-00000000000000bad'", 2, &["no image", "one region only"]),
        ("gpus = 'L4'\nimage = 'ubuntu-2404'", 2, &["did you mean `ubuntu-24.04`?"]),
        ("gpus = 'L4'\ndisk = '20GB'", 2, &["at least \"75GB\""]),
        ("gpus = 'L4'\nzone = 'us-east-1z'", 2, &["us-east-1z", "us-east-1a"]),
        ("gpus = 'L4'\nzone = 'us-east-1e'", 2, &["not sold in us-east-1e"]),
        ("gpus = 'L4'\nsubnet = 'subnet-0bad'", 2, &["no subnet subnet-0bad", "set `subnet`"]),
        ("gpus = 'L4'\npublic_ip = false", 2, &["set `ssh_from`"]),
        ("instance_type = 't2.micro'\nebs_optimized = true", 2, &["cannot be EBS-optimized"]),
        ("gpus = 'L4'\nmax_price = 0.01", 1, &["the cheapest is spot g6.xlarge in us-east-1b at $0.2320"]),
    ] {
        bed.config(&format!("[cluster.lab]\nsize = 2\n{keys}"));
        bed.fails("start lab", code, pieces);
    }
    bed.config(PAIR);
    bed.serve("/address", "<html>Sign in to this network</html>");
    bed.fails("start lab", 1, &["cannot learn your address", "ssh_from"]);
    bed.assert_untouched();
}

#[test]
fn without_a_default_vpc_the_subnets_are_listed_and_a_public_one_works() {
    let bed = Bed::new(PAIR);
    for subnet in bed.ec2("describe_subnets", json!({}))["Subnets"].as_array().unwrap() {
        bed.ec2("delete_subnet", json!({ "SubnetId": subnet["SubnetId"] }));
    }
    bed.fails("start lab", 2, &["has no default VPC", "create-default-vpc"]);

    let vpc = &bed.ec2("create_vpc", json!({ "CidrBlock": "10.9.0.0/16" }))["Vpc"]["VpcId"];
    let subnet = json!({ "VpcId": vpc, "CidrBlock": "10.9.1.0/24", "AvailabilityZone": "us-east-1c" });
    let subnet = bed.ec2("create_subnet", subnet)["Subnet"]["SubnetId"].as_str().unwrap().to_owned();
    bed.fails("start lab", 2, &["has no default VPC", &subnet, "set `subnet`"]);
    bed.config(&format!("{PAIR}subnet = '{subnet}'"));
    bed.fails("start lab", 2, &["no route to an internet gateway"]);
    bed.assert_untouched();

    let gateway = &bed.ec2("create_internet_gateway", json!({}))["InternetGateway"]["InternetGatewayId"];
    bed.ec2("attach_internet_gateway", json!({ "InternetGatewayId": gateway, "VpcId": vpc }));
    let tables =
        bed.ec2("describe_route_tables", json!({ "Filters": [{ "Name": "vpc-id", "Values": [vpc] }] }));
    let table = &tables["RouteTables"][0]["RouteTableId"];
    bed.ec2(
        "create_route",
        json!({ "RouteTableId": table, "DestinationCidrBlock": "0.0.0.0/0", "GatewayId": gateway }),
    );
    assert_eq!(column(&bed.json("start lab")["nodes"], "zone"), json!(["us-east-1c", "us-east-1c"]));
    bed.ok("terminate -y");
    bed.assert_clean();
}

#[test]
fn a_zero_gpu_quota_is_named_and_not_tried_in_every_zone() {
    let bed = Bed::new("[cluster.lab]\nsize = 3\ngpus = 'L4:1'");
    bed.fault("quota", json!({ "family": "g" }));
    bed.fails(
        "start lab",
        1,
        &["quota for spot G and VT instances in us-east-1", "need 8 vCPUs, and the limit is 0", "L-3819A6DF"],
    );
    assert!(bed.launches().len() <= 1);
    bed.assert_clean();
}

#[test]
fn a_denied_or_invalid_launch_stops_at_once() {
    let bed = Bed::new(&format!("{PAIR}instance_profile = 'absent'"));
    bed.enforce(bed.json("iam-policy"));
    bed.fails("start lab", 1, &["check `instance_profile`"]);
    bed.fault("error", json!({ "action": "RunInstances", "code": "UnauthorizedOperation" }));
    bed.fails("start lab", 1, &["may not call ec2:RunInstances"]);
    assert_eq!(bed.launches().len(), 2);
    bed.assert_clean();
}

#[test]
fn a_security_group_that_is_not_ours_is_left_alone() {
    let bed = Bed::new(PAIR);
    let group =
        bed.ec2("create_security_group", json!({ "GroupName": "gcluster-lab", "Description": "mine" }));
    bed.fails("start lab", 1, &["gcluster did not make it"]);
    assert_eq!(bed.leaks(), [group["GroupId"].clone()]);
}
