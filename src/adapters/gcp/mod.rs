//! Google Compute Engine.

mod accounts;
mod backend;
mod boot_keys;
mod buckets;
mod calls;
mod catalog;
mod diagnose;
mod firewall;
mod grants;
mod history;
mod images;
mod inventory;
mod launch;
mod listings;
mod offers;
mod own_images;
mod placement;
mod policy;
mod preflight;
mod prepare;
mod prices;
mod provider;
mod reservations;
mod rules;
mod session;
mod volumes;

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::{Mutex, OnceCell};

pub use self::backend::GcpBackend;
use self::session::Session;
use crate::model::{Labels, Location, Result};
use crate::ports::Events;

/// On what is global to a project: the region of the cluster that it belongs to.
const REGION_LABEL: &str = "gcluster-region";

#[derive(Clone)]
pub struct Gcp {
    location: Location,
    project: String,
    session: Arc<Session>,
    instances: Arc<inventory::InstanceCache>,
    catalog: Arc<OnceCell<catalog::Catalog>>,
    price_list: Arc<Mutex<Option<Arc<prices::PriceList>>>>,
    events: Events,
}

impl Gcp {
    pub fn open(location: &Location, events: &Events) -> Result<Self> {
        let session = Arc::new(Session::open()?);
        let location = session::complete(location)?;
        Ok(Self {
            project: location.project.clone().unwrap_or_default(),
            location,
            session,
            instances: Arc::default(),
            catalog: Arc::default(),
            price_list: Arc::default(),
            events: events.clone(),
        })
    }

    fn is_in_region(&self, zone: &str) -> bool {
        last(zone).rsplit_once('-').is_some_and(|(region, _)| region == self.location.region)
    }
}

/// The name at the end of a resource's address.
fn last(link: &str) -> &str {
    link.rsplit('/').next().unwrap_or_default()
}

fn time(text: &Option<String>) -> Option<i64> {
    Some(text.as_ref()?.parse::<jiff::Timestamp>().ok()?.as_second())
}

fn labels_of(labels: &HashMap<String, String>) -> Labels {
    Labels(labels.clone().into_iter().collect())
}

fn with_label(key: &str, value: Option<&str>) -> String {
    value.map_or(format!("labels.{key}:*"), |value| format!("labels.{key} = \"{value}\""))
}
