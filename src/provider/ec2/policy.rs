//! The least IAM policy under which a template works.

use serde_json::{Value, json};

use super::images;
use crate::config::Template;
use crate::config::values::MarketChoice;
use crate::provider::labels;

/// It can change only what carries gcluster's tag, and can put that tag only on what it makes.
pub fn iam_policy(template: &Template) -> Value {
    let pools = template.pools();
    let uses_spot = pools.iter().any(|pool| pool.machines.market != MarketChoice::OnDemand);
    let regions: Vec<&str> = match template.region.is_empty() {
        true => vec!["*"],
        false => template.region.iter().map(|region| region.0.as_str()).collect(),
    };
    let arns = |kinds: &[&str]| -> Vec<String> {
        let of_kind = |kind| regions.iter().map(move |region| format!("arn:aws:ec2:{region}:*:{kind}/*"));
        kinds.iter().flat_map(of_kind).collect()
    };
    let has_tag = |side: &str| json!({ "Null": { format!("aws:{side}Tag/{}", labels::CLUSTER): "false" } });
    let mut statements = Vec::new();
    let mut allow = |id: &str, actions: &[&str], resources: Vec<String>, condition: Value| {
        let mut statement = json!({ "Sid": id, "Effect": "Allow", "Action": actions, "Resource": resources });
        if !condition.is_null() {
            statement["Condition"] = condition;
        }
        statements.push(statement);
    };

    let mut reads = vec![
        "ec2:DescribeAddresses",
        "ec2:DescribeAvailabilityZones",
        "ec2:DescribeImages",
        "ec2:DescribeInstanceTypeOfferings",
        "ec2:DescribeInstanceTypes",
        "ec2:DescribeInstances",
        "ec2:DescribePlacementGroups",
        "ec2:DescribeRegions",
        "ec2:DescribeSecurityGroups",
        "ec2:DescribeSpotInstanceRequests",
        "ec2:DescribeSpotPriceHistory",
        "ec2:DescribeSubnets",
        "ec2:DescribeVolumes",
        "pricing:GetProducts",
        "servicequotas:GetServiceQuota",
    ];
    reads.extend(template.subnet.as_ref().map(|_| "ec2:DescribeRouteTables"));
    allow("Look", &reads, vec!["*".into()], Value::Null);
    if pools.iter().any(|pool| images::is_alias(&pool.machines.image.0)) {
        let parameters =
            regions.iter().map(|region| format!("arn:aws:ssm:{region}::parameter/aws/service/*"));
        allow("FindImages", &["ssm:GetParameter"], parameters.collect(), Value::Null);
    }

    let mut made = vec!["instance", "volume", "network-interface"];
    allow("LaunchTagged", &["ec2:RunInstances"], arns(&made), has_tag("Request"));
    let mut used = vec!["image", "snapshot", "subnet", "security-group"];
    if uses_spot {
        // EC2 does not check a launch's conditions against its spot request's tags.
        used.push("spot-instances-request");
        made.push("spot-instances-request");
    }
    used.extend(template.placement_group.then_some("placement-group"));
    allow("LaunchFrom", &["ec2:RunInstances"], arns(&used), Value::Null);
    allow("MakeTaggedGroup", &["ec2:CreateSecurityGroup"], arns(&["security-group"]), has_tag("Request"));
    allow("MakeGroupInVpc", &["ec2:CreateSecurityGroup"], arns(&["vpc"]), Value::Null);
    made.push("security-group");
    let (mut makers, mut changes) = (vec!["RunInstances", "CreateSecurityGroup"], Vec::new());
    if template.placement_group {
        allow(
            "MakeTaggedPlacement",
            &["ec2:CreatePlacementGroup"],
            arns(&["placement-group"]),
            has_tag("Request"),
        );
        made.push("placement-group");
        makers.push("CreatePlacementGroup");
        changes.push("ec2:DeletePlacementGroup");
    }
    changes.extend(template.efa.then_some("ec2:AuthorizeSecurityGroupEgress"));
    if template.efa && template.public_ip {
        allow("RentTaggedAddress", &["ec2:AllocateAddress"], arns(&["elastic-ip"]), has_tag("Request"));
        made.push("elastic-ip");
        makers.push("AllocateAddress");
        changes.extend(["ec2:AssociateAddress", "ec2:ReleaseAddress"]);
    }
    let creating = json!({ "StringEquals": { "ec2:CreateAction": makers } });
    allow("TagWhenMaking", &["ec2:CreateTags"], arns(&made), creating);

    changes.extend([
        "ec2:AuthorizeSecurityGroupIngress",
        "ec2:CreateTags",
        "ec2:DeleteSecurityGroup",
        "ec2:DeleteVolume",
        "ec2:RebootInstances",
        "ec2:RevokeSecurityGroupIngress",
        "ec2:StartInstances",
        "ec2:StopInstances",
        "ec2:TerminateInstances",
    ]);
    changes.extend(uses_spot.then_some("ec2:CancelSpotInstanceRequests"));
    allow("ChangeTagged", &changes, arns(&made), has_tag("Resource"));

    if uses_spot {
        let role = "arn:aws:iam::*:role/aws-service-role/spot.amazonaws.com/*";
        let service = json!({ "StringEquals": { "iam:AWSServiceName": "spot.amazonaws.com" } });
        allow("FirstSpotUse", &["iam:CreateServiceLinkedRole"], vec![role.into()], service);
    }
    if let Some(name) = template.instance_profile.as_deref().and_then(|profile| profile.rsplit('/').next()) {
        let service = json!({ "StringEquals": { "iam:PassedToService": "ec2.amazonaws.com" } });
        allow("PassNodeRole", &["iam:PassRole"], vec![format!("arn:aws:iam::*:role/{name}")], service);
    }
    json!({ "Version": "2012-10-17", "Statement": statements })
}
