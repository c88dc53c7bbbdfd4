//! The least IAM policies: the user's, and those of the nodes' roles.

use serde::Serialize;
use serde_json::{Value, json};

use super::images;
use super::roles::{self, Role};
use crate::model::{Access, Error, MarketChoice, Result, Template, labels};

/// What a launch and the bill need to know.
const READS: [&str; 13] = [
    "ec2:DescribeAddresses",
    "ec2:DescribeImages",
    "ec2:DescribeInstanceTypeOfferings",
    "ec2:DescribeInstanceTypes",
    "ec2:DescribeInstances",
    "ec2:DescribePlacementGroups",
    "ec2:DescribeSecurityGroups",
    "ec2:DescribeSpotInstanceRequests",
    "ec2:DescribeSpotPriceHistory",
    "ec2:DescribeSubnets",
    "ec2:DescribeVolumes",
    "pricing:GetProducts",
    "servicequotas:GetServiceQuota",
];

/// It can change only what carries gcluster's tag, and can put that tag only on what it makes.
pub fn iam_policy(template: &Template) -> Value {
    let mut policy = Policy::for_user(template);
    policy.allow_launches();
    policy.allow_networks();
    policy.allow_volumes();
    policy.allow_roles();
    policy.finish()
}

/// What the commands for images, key pairs and consoles need besides. One policy could not hold both.
pub fn image_policy(template: &Template) -> Value {
    let mut policy = Policy::for_user(template);
    let (made, makers) = (["image", "snapshot", "key-pair"], ["CreateImage", "ImportKeyPair"]);
    policy.allow("LookMore", &["ec2:DescribeKeyPairs", "ec2:DescribeSnapshots"], ["*"]);
    policy.allow("FindAllImages", &["ssm:GetParameter"], ["arn:aws:ssm:*::parameter/aws/service/*"]);
    let reads = ["ec2:CreateImage", "ec2:GetConsoleOutput"];
    policy.allow_tagged("ReadTagged", &reads, &["instance"], "Resource");
    let creations = ["ec2:CreateImage", "ec2:ImportKeyPair"];
    policy.allow_if("MakeTaggedImage", &creations, policy.arns(&made), has_tag("Request", labels::OWNER));
    policy.allow_tagging("TagNewImage", &makers, &made);
    let removals = ["ec2:DeleteKeyPair", "ec2:DeleteSnapshot", "ec2:DeregisterImage"];
    policy.allow_if("RemoveTaggedImage", &removals, policy.arns(&made), has_tag("Resource", labels::OWNER));
    policy.finish()
}

/// The buckets, and for a master that heals, launching and ending the nodes of this one cluster.
pub fn role_policy(template: &Template, role: Role, cluster: &str, region: Option<&str>) -> Value {
    let mut policy = Policy::new(template, Some(cluster), Vec::from_iter(region));
    policy.allow_buckets();
    if template.heal && role == Role::Master {
        policy.allow_launches();
        if Role::Master.is_made(template) {
            // A rollback lists all that the cluster has.
            let arns =
                [roles::PATH, "/"].map(|path| format!("arn:aws:iam::*:role{path}gcluster-{cluster}-*"));
            policy.allow("FindRoles", &["iam:GetRole"], arns);
        }
        if Role::Worker.is_made(template) {
            let name =
                region.map_or(format!("gcluster-{cluster}-*-worker"), |it| Role::Worker.name(cluster, it));
            policy.allow_passing(format!("{}{name}", roles::PATH));
        }
    }
    policy.finish()
}

/// IAM counts all but white space, and takes more in a role's own policy than in one that is attached.
pub fn check_policy_size(policy: &Value, is_of_role: bool) -> Result<()> {
    let (size, limit) = (policy.to_string().len(), if is_of_role { 10_240 } else { 6_144 });
    if size <= limit {
        return Ok(());
    }
    let hint = match is_of_role {
        true => "list fewer `buckets`, with shorter prefixes that cover them",
        false => "print one for each part of the template's regions, with --region, and attach them all",
    };
    Err(Error::usage(format!("this policy has {size} characters, and IAM takes {limit}")).hint(hint))
}

/// `side` is `Request` for what is being made, and `Resource` for what exists.
fn has_tag(side: &str, key: &str) -> Value {
    json!({ "Null": { format!("aws:{side}Tag/{key}"): "false" } })
}

struct Policy<'a> {
    template: &'a Template,
    /// The only cluster that it may change.
    cluster: Option<&'a str>,
    /// In ARNs: the only region, or `*`.
    region: &'a str,
    /// If there are several. Naming each in each ARN would pass IAM's limit on size, so they limit only what is made.
    regions: Vec<&'a str>,
    statements: Vec<Value>,
}

impl<'a> Policy<'a> {
    fn new(template: &'a Template, cluster: Option<&'a str>, regions: Vec<&'a str>) -> Self {
        let (region, regions) = match regions[..] {
            [only] => (only, Vec::new()),
            _ => ("*", regions),
        };
        Self { template, cluster, region, regions, statements: Vec::new() }
    }

    fn for_user(template: &'a Template) -> Self {
        Self::new(template, None, template.region.iter().map(|region| region.0.as_str()).collect())
    }

    fn finish(self) -> Value {
        json!({ "Version": "2012-10-17", "Statement": self.statements })
    }

    fn allow(&mut self, id: &str, actions: &[&str], resources: impl Serialize) {
        self.allow_if(id, actions, resources, Value::Null);
    }

    fn allow_if(&mut self, id: &str, actions: &[&str], resources: impl Serialize, mut condition: Value) {
        let makes_tagged = condition.to_string().contains("aws:RequestTag/");
        if makes_tagged && !self.regions.is_empty() {
            condition["StringEquals"]["aws:RequestedRegion"] = json!(self.regions);
        }
        let mut statement = json!({ "Sid": id, "Effect": "Allow", "Action": actions, "Resource": resources });
        if !condition.is_null() {
            statement["Condition"] = condition;
        }
        self.statements.push(statement);
    }

    fn arns(&self, kinds: &[&str]) -> Vec<String> {
        kinds.iter().map(|kind| format!("arn:aws:ec2:{}:*:{kind}/*", self.region)).collect()
    }

    fn allow_tagged(&mut self, id: &str, actions: &[&str], kinds: &[&str], side: &str) {
        let key = format!("aws:{side}Tag/{}", labels::CLUSTER);
        let condition = match self.cluster {
            Some(cluster) => json!({ "StringEquals": { key: cluster } }),
            None => has_tag(side, labels::CLUSTER),
        };
        self.allow_if(id, actions, self.arns(kinds), condition);
    }

    fn allow_tagging(&mut self, id: &str, makers: &[&str], kinds: &[&str]) {
        let condition = json!({ "StringEquals": { "ec2:CreateAction": makers } });
        self.allow_if(id, &["ec2:CreateTags"], self.arns(kinds), condition);
    }

    fn allow_passing(&mut self, path_and_name: String) {
        let role = format!("arn:aws:iam::*:role{path_and_name}");
        let service = json!({ "StringEquals": { "iam:PassedToService": "ec2.amazonaws.com" } });
        self.allow_if("PassNodeRole", &["iam:PassRole"], [role], service);
    }

    fn allow_launches(&mut self) {
        let (template, is_users) = (self.template, self.cluster.is_none());
        let mut reads = READS.to_vec();
        reads.extend(template.subnet.as_ref().map(|_| "ec2:DescribeRouteTables"));
        let of_users = ["ec2:DescribeAvailabilityZones", "ec2:DescribeRegions", "ec2:GetSpotPlacementScores"];
        reads.extend(of_users.iter().filter(|_| is_users));
        reads.extend(template.workers.reservation.as_ref().map(|_| "ec2:DescribeCapacityReservations"));
        self.allow("Look", &reads, ["*"]);

        // `addnode` can give a cluster that heals other images and markets than its template's.
        let pools = template.pools();
        let uses_spot = !is_users || pools.iter().any(|pool| pool.spec.market != MarketChoice::OnDemand);
        if !is_users || pools.iter().any(|pool| images::is_alias(&pool.spec.image.0)) {
            let parameters = format!("arn:aws:ssm:{}::parameter/aws/service/*", self.region);
            self.allow("FindImages", &["ssm:GetParameter"], [parameters]);
        }

        let (mut made, mut makers) = (vec!["instance", "volume", "network-interface"], vec!["RunInstances"]);
        self.allow_tagged("LaunchTagged", &["ec2:RunInstances"], &made, "Request");
        let mut used = vec!["image", "snapshot", "subnet", "security-group"];
        let mut changes = vec!["ec2:CreateTags", "ec2:StartInstances", "ec2:TerminateInstances"];
        if uses_spot {
            // EC2 does not check a launch's conditions against its spot request's tags.
            used.push("spot-instances-request");
            made.push("spot-instances-request");
            changes.push("ec2:CancelSpotInstanceRequests");
        }
        used.extend(template.placement_group.then_some("placement-group"));
        used.extend(template.workers.reservation.as_ref().map(|_| "capacity-reservation"));
        self.allow("LaunchFrom", &["ec2:RunInstances"], self.arns(&used));
        if template.efa && template.public_ip {
            self.allow_tagged("RentTaggedAddress", &["ec2:AllocateAddress"], &["elastic-ip"], "Request");
            made.push("elastic-ip");
            makers.push("AllocateAddress");
            changes.extend(["ec2:AssociateAddress", "ec2:ReleaseAddress"]);
        }
        self.allow_tagging("TagWhenLaunching", &makers, &made);
        let for_users = ["ec2:DeleteVolume", "ec2:RebootInstances", "ec2:StopInstances"];
        changes.extend(for_users.iter().filter(|_| is_users));
        self.allow_tagged("ChangeTagged", &changes, &made, "Resource");

        if uses_spot && is_users {
            let role = "arn:aws:iam::*:role/aws-service-role/spot.amazonaws.com/*";
            let service = json!({ "StringEquals": { "iam:AWSServiceName": "spot.amazonaws.com" } });
            self.allow_if("FirstSpotUse", &["iam:CreateServiceLinkedRole"], [role], service);
        }
        if let Some(name) = template.instance_profile.as_deref().and_then(|it| it.rsplit('/').next()) {
            self.allow_passing(format!("/{name}"));
        }
    }

    fn allow_networks(&mut self) {
        self.allow_tagged("MakeTaggedGroup", &["ec2:CreateSecurityGroup"], &["security-group"], "Request");
        self.allow("MakeGroupInVpc", &["ec2:CreateSecurityGroup"], self.arns(&["vpc"]));
        let (mut made, mut makers) = (vec!["security-group"], vec!["CreateSecurityGroup"]);
        let mut changes = vec![
            "ec2:AuthorizeSecurityGroupIngress",
            "ec2:CreateTags",
            "ec2:DeleteSecurityGroup",
            "ec2:RevokeSecurityGroupIngress",
        ];
        changes.extend(self.template.efa.then_some("ec2:AuthorizeSecurityGroupEgress"));
        if self.template.placement_group {
            let create = ["ec2:CreatePlacementGroup"];
            self.allow_tagged("MakeTaggedPlacement", &create, &["placement-group"], "Request");
            made.push("placement-group");
            makers.push("CreatePlacementGroup");
            changes.push("ec2:DeletePlacementGroup");
        }
        self.allow_tagging("TagWhenMaking", &makers, &made);
        self.allow_tagged("ChangeTaggedGroup", &changes, &made, "Resource");
    }

    fn allow_volumes(&mut self) {
        let volumes = &self.template.volumes;
        if volumes.is_empty() {
            return;
        }
        let any = self.arns(&["volume"]);
        self.allow_if("MakeTaggedVolume", &["ec2:CreateVolume"], &any, has_tag("Request", labels::VOLUME));
        self.allow_tagging("TagNewVolume", &["CreateVolume"], &["volume"]);
        let uses = ["ec2:AttachVolume", "ec2:DetachVolume"];
        let changes = [&uses[..], &["ec2:CreateTags", "ec2:DeleteVolume", "ec2:ModifyVolume"]].concat();
        self.allow_if("ChangeTaggedVolume", &changes, &any, has_tag("Resource", labels::VOLUME));
        self.allow_tagged("AttachToTagged", &uses, &["instance"], "Resource");
        let ids = volumes.iter().filter_map(|volume| volume.table.id.as_ref());
        let named: Vec<String> = ids.map(|id| format!("arn:aws:ec2:*:*:volume/{id}")).collect();
        if !named.is_empty() {
            self.allow("UseNamedVolume", &uses, named);
        }
    }

    fn allow_roles(&mut self) {
        if !Role::Master.is_made(self.template) {
            return;
        }
        let actions = [
            "iam:AddRoleToInstanceProfile",
            "iam:CreateInstanceProfile",
            "iam:CreateRole",
            "iam:DeleteInstanceProfile",
            "iam:DeleteRole",
            "iam:DeleteRolePolicy",
            "iam:GetRole",
            "iam:PutRolePolicy",
            "iam:RemoveRoleFromInstanceProfile",
            "iam:TagInstanceProfile",
            "iam:TagRole",
        ];
        // IAM judges a call on something that does not exist by its name alone, without the path.
        let arns = |kind| [roles::PATH, "/"].map(|path| format!("arn:aws:iam::*:{kind}{path}gcluster-*"));
        self.allow("ManageNodeRoles", &actions, ["role", "instance-profile"].map(arns).concat());
        self.allow_passing(format!("{}gcluster-*", roles::PATH));
    }

    fn allow_buckets(&mut self) {
        for (index, bucket) in self.template.buckets.iter().enumerate() {
            let (name, path) = bucket.parts();
            let (arn, within) = (format!("arn:aws:s3:::{name}"), format!("{path}/*"));
            let within = within.trim_start_matches('/');
            let condition = match path {
                "" => Value::Null,
                _ => json!({ "StringLike": { "s3:prefix": [path, within] } }),
            };
            self.allow_if(&format!("List{index}"), &["s3:ListBucket"], [&arn], condition);
            let mut actions = vec!["s3:GetObject"];
            if bucket.access == Access::Write {
                actions.extend(["s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]);
            }
            let itself = (!path.is_empty()).then(|| format!("{arn}/{path}"));
            let objects: Vec<_> = itself.into_iter().chain([format!("{arn}/{within}")]).collect();
            self.allow(&format!("Use{index}"), &actions, objects);
        }
    }
}
