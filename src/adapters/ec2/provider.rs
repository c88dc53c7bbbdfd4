//! The `Provider` and `Power` ports.

use async_trait::async_trait;

use super::Ec2;
use super::addresses::ADDRESS;
use super::calls::{client, once_visible};
use super::efa::PLACEMENT_GROUP;
use super::errors::code;
use super::inventory::{self, SECURITY_GROUP, SPOT_REQUEST, TEMPORARY_IMAGE, of_cluster};
use super::preflight::Ec2Launcher;
use super::roles::ROLE;
use crate::adapters::env;
use crate::model::{Labels, Location, Market, Node, Removal, Resource, Result, Template, error, labels};
use crate::ports::{Firewall, Images, Launcher, Power, Pricing, Provider, Volumes};

#[async_trait]
impl Provider for Ec2 {
    fn location(&self) -> &Location {
        &self.location
    }

    async fn owner(&self) -> Result<String> {
        let request = client!(aws_sdk_sts, &self.config).get_caller_identity();
        let identity = self.check("sts:GetCallerIdentity", request.send().await)?;
        Ok(labels::fit(&person_behind(identity.arn().unwrap_or_default(), &env::local_user())))
    }

    async fn list(&self, cluster: Option<&str>) -> Result<Vec<Node>> {
        Ok(self.describe(of_cluster(cluster)).await?.iter().map(inventory::node).collect())
    }

    async fn resources(&self, cluster: Option<&str>) -> Result<Vec<Resource>> {
        self.other_resources(cluster).await
    }

    async fn resolve(&self, template: &Template) -> Result<Box<dyn Launcher>> {
        Ok(Box::new(Ec2Launcher::new(self.clone(), template).await?))
    }

    fn now(&self) -> i64 {
        self.clock.now()
    }

    async fn discard(&self, nodes: &[Node]) -> Result<()> {
        for master in nodes.iter().filter(|node| node.is_master() && node.market == Market::Spot) {
            let launch = master.labels.get(labels::LAUNCH);
            let is_its_request = |it: &Resource| it.launches_nodes && it.labels.get(labels::LAUNCH) == launch;
            for request in self.resources(Some(master.cluster())).await?.into_iter().filter(is_its_request) {
                self.remove(&request).await?;
            }
        }
        let request = self.client.terminate_instances().set_instance_ids(Some(ids(nodes)));
        self.check("ec2:TerminateInstances", once_visible(|| request.clone().send()).await)?;
        self.cancel_requests_of(nodes).await;
        Ok(())
    }

    async fn tag(&self, nodes: &[Node], labels: &Labels) -> Result<()> {
        self.create_tags(ids(nodes), labels).await
    }

    async fn terminate(&self, nodes: &[Node]) -> Result<()> {
        let terminate = |nodes| self.client.terminate_instances().set_instance_ids(Some(ids(nodes))).send();
        let one_bad_id = ["InvalidInstanceID.NotFound", "OperationNotPermitted", "UnauthorizedOperation"];
        let mut replies = vec![terminate(nodes).await];
        // One instance that cannot be ended spares all the others in its request.
        if nodes.len() > 1 && replies[0].as_ref().is_err_and(|error| one_bad_id.contains(&code(error))) {
            replies.clear();
            for node in nodes.chunks(1) {
                replies.push(terminate(node).await);
            }
        }
        error::all(replies.into_iter().map(|reply| self.check("ec2:TerminateInstances", reply)))?;
        self.cancel_requests_of(nodes).await;
        Ok(())
    }

    fn power(&self) -> Result<&dyn Power> {
        Ok(self)
    }

    fn storage(&self) -> Result<&dyn Volumes> {
        Ok(self)
    }

    fn image_store(&self) -> Result<&dyn Images> {
        Ok(self)
    }

    fn firewall(&self) -> Option<&dyn Firewall> {
        Some(self)
    }

    fn pricing(&self) -> Option<&dyn Pricing> {
        Some(self)
    }

    async fn remove(&self, resource: &Resource) -> Result<Removal> {
        let id = &resource.id;
        match resource.kind {
            SPOT_REQUEST => {
                let request = self.client.cancel_spot_instance_requests().spot_instance_request_ids(id);
                self.check("ec2:CancelSpotInstanceRequests", request.send().await).map(|_| Removal::Done)
            }
            ADDRESS => self.release_address(id).await,
            PLACEMENT_GROUP => {
                let reply = self.client.delete_placement_group().group_name(id).send().await;
                let codes = ["InvalidPlacementGroup.InUse", "InvalidPlacementGroup.Unknown"];
                self.removal(codes, "ec2:DeletePlacementGroup", reply)
            }
            TEMPORARY_IMAGE => self.delete_image(id, true).await.map(|()| Removal::Done),
            ROLE => self.delete_role(id).await.map(|()| Removal::Done),
            SECURITY_GROUP if !self.roles_behind(resource).await?.is_empty() => Ok(Removal::InUse),
            SECURITY_GROUP => {
                let reply = self.client.delete_security_group().group_id(id).send().await;
                let codes = ["DependencyViolation", "InvalidGroup.NotFound"];
                self.removal(codes, "ec2:DeleteSecurityGroup", reply)
            }
            _ => {
                let reply = self.client.delete_volume().volume_id(id).send().await;
                self.removal(["VolumeInUse", "InvalidVolume.NotFound"], "ec2:DeleteVolume", reply)
            }
        }
    }
}

#[async_trait]
impl Power for Ec2 {
    async fn stop(&self, nodes: &[Node]) -> Result<()> {
        let request = self.client.stop_instances().set_instance_ids(Some(ids(nodes)));
        self.check("ec2:StopInstances", request.send().await).map(drop)
    }

    async fn start(&self, nodes: &[Node]) -> Result<()> {
        let request = self.client.start_instances().set_instance_ids(Some(ids(nodes)));
        self.check("ec2:StartInstances", request.send().await).map(drop)
    }

    async fn reboot(&self, nodes: &[Node]) -> Result<()> {
        let request = self.client.reboot_instances().set_instance_ids(Some(ids(nodes)));
        self.check("ec2:RebootInstances", request.send().await).map(drop)
    }
}

/// The part of an ARN that stays the same for one person from login to login.
fn person_behind(arn: &str, local_user: &str) -> String {
    let path: Vec<&str> = arn.rsplit(':').next().unwrap_or_default().split('/').collect();
    match path[..] {
        ["assumed-role", role, person] if role.starts_with("AWSReservedSSO_") => person.to_owned(),
        // Many people share a role, and its session names are made up afresh.
        ["assumed-role", role, _] => format!("{local_user}-as-{role}"),
        [.., last] => last.to_owned(),
        [] => String::new(),
    }
}

fn ids(nodes: &[Node]) -> Vec<String> {
    nodes.iter().map(|node| node.id.clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::person_behind;

    #[test]
    fn the_owner_survives_a_new_session() {
        for (arn, owner) in [
            ("arn:aws:iam::1:user/lab/trainer", "trainer"),
            ("arn:aws:iam::1:root", "root"),
            (
                "arn:aws:sts::1:assumed-role/AWSReservedSSO_Admin_9f/trainer@example.org",
                "trainer@example.org",
            ),
            ("arn:aws:sts::1:assumed-role/research/session-1700000000", "me-as-research"),
        ] {
            assert_eq!(person_behind(arn, "me"), owner);
        }
    }
}
