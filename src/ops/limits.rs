use super::{Env, activity};
use crate::engine::ClusterTxn;
use crate::model::{
    Activity, Cluster, ClusterState, Deadline, Dollars, Error, Node, OrOff, Result, Span, Template,
};

#[derive(Clone, Copy, Default, PartialEq)]
pub struct LimitChanges {
    pub idle_timeout: Option<OrOff<Span>>,
    pub max_lifetime: Option<OrOff<Span>>,
    pub budget: Option<OrOff<Dollars>>,
}

impl LimitChanges {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn apply(&self, template: &mut Template) {
        template.idle_timeout = self.idle_timeout.unwrap_or(template.idle_timeout);
        template.max_lifetime = self.max_lifetime.map_or(template.max_lifetime, |limit| limit.0);
        template.budget = self.budget.map_or(template.budget, |limit| limit.0);
    }
}

pub struct LimitReport {
    pub cluster: Cluster,
    /// After a change: the new limits, their deadline, and the provider's time.
    pub change: Option<(Template, Option<Deadline>, i64)>,
    pub nodes: Vec<Activity>,
}

pub async fn limits(env: &Env, name: Option<&str>, changes: LimitChanges) -> Result<LimitReport> {
    let found = env.find(name, false).await?;
    let (cluster, name) = (found.cluster.clone(), &found.cluster.name);
    if !cluster.master().is_some_and(Node::was_ready) {
        return Err(Error::failed(format!("{name} has not been ready, so its limits are not in force"))
            .hint(format!("`gcluster start {name}` takes the same flags")));
    }
    if changes.is_empty() {
        let nodes = match cluster.state() {
            ClusterState::Stopped => Vec::new(),
            _ => activity::of_each_node(&cluster, &env.connect(&found).await).await,
        };
        return Ok(LimitReport { cluster, change: None, nodes });
    }
    let access = env.connect_to_master(&found).await?;
    let mut txn = ClusterTxn::lock(&access, None).await?;
    let mut template = txn.record.template.clone();
    changes.apply(&mut template);
    let (deadline, cluster) = (txn.set_limits(template.clone()).await?, txn.cluster());
    drop(txn);
    let nodes = activity::of_each_node(&cluster, &Ok(access)).await;
    Ok(LimitReport { cluster, change: Some((template, deadline, found.provider.now())), nodes })
}
