//! The host keys that a new node has made, from its guest attributes.

use std::time::Duration;

use tokio::time::Instant;

use super::Gcp;
use super::calls::send_once;
use crate::model::{HostKey, Node, NodeState, labels};
use crate::ports::Event;

/// Google allows a node's attributes ten queries a minute, its own writes included.
const PAUSE: Duration = Duration::from_secs(7);
/// For how long after the first key the image may still replace it.
const MAY_CHANGE: Duration = Duration::from_secs(60);
/// What the startup script publishes once gcluster can log in, and what the image publishes by itself.
const ATTRIBUTES: [&str; 2] = ["gcluster", "ssh-ed25519"];

#[derive(Clone, Default)]
pub struct BootKeys {
    pub keys: Vec<HostKey>,
    read: Option<Instant>,
    found: Option<Instant>,
}

impl Gcp {
    /// Adds to what is `known`, if it is time to look again. A read that fails waits for a later listing.
    pub(super) async fn boot_keys(&self, node: &Node, known: BootKeys) -> BootKeys {
        let is_due = known.read.is_none_or(|then| then.elapsed() >= PAUSE)
            && known.found.zip(known.read).is_none_or(|(found, read)| read < found + MAY_CHANGE);
        if !is_due || node.was_ready() || node.state != NodeState::Running {
            return known;
        }
        let read = Some(Instant::now());
        match self.published_keys(node).await.filter(|keys| !keys.is_empty()) {
            Some(keys) => BootKeys { keys, read, found: known.found.or(read) },
            None => BootKeys { read, ..known },
        }
    }

    async fn published_keys(&self, node: &Node) -> Option<Vec<HostKey>> {
        let request = self.session.instances().await.ok()?.get_guest_attributes().set_query_path("hostkeys/");
        let request = request.set_project(&self.project).set_zone(&node.zone).set_instance(&node.id);
        let reply = send_once("compute.instances.getGuestAttributes", request.send()).await;
        if let Some(failure) = reply.as_ref().err().filter(|it| it.status != 404 && !it.is_transient()) {
            let trouble = format!("the host key of {} cannot be read: {}", node.name(), failure.message);
            self.events.emit(Event::Warning { text: &trouble, key: Some("guest attributes") });
        }
        let entries = reply.ok()?.query_value?.items;
        let entry = |name| entries.iter().find(|it| it.key.as_deref() == Some(name));
        let [announced, own] = ATTRIBUTES.map(|name| HostKey::from_base64(entry(name)?.value.as_ref()?));
        let is_ready = announced.is_some() || node.labels.get(labels::ANNOUNCES).is_none();
        is_ready.then(|| announced.into_iter().chain(own).collect())
    }
}
