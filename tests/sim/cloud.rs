//! A provider like EC2: listings lag, a token returns the same nodes, and a firewall in use cannot go.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use gcluster::billing::{Prices, spot};
use gcluster::model::*;
use gcluster::ports::{Backend, Launcher, Power, PriceQuery, Pricing, Provider, Registry};

use crate::process::{Call, Process};
use crate::world::{DOLLARS_AN_HOUR, LAG, Machine, SPOT_DOLLARS_AN_HOUR, State};

pub const REGION: &str = "us-east-1";
pub const ZONES: [&str; 2] = ["us-east-1a", "us-east-1b"];
const TYPE: &str = "g6.xlarge";

static CAPABILITIES: Capabilities = Capabilities {
    name: "sim",
    title: "the simulator",
    flag: None,
    is_billed: true,
    is_remote: true,
    has_machines: true,
    has_existing_hosts: false,
    shares_home: false,
    enforces_max_price: true,
    listings_lag: true,
    poll_interval: Duration::from_secs(2),
};

pub fn location(region: &str) -> Location {
    Location { provider: &CAPABILITIES, region: region.into(), profile: None, project: None }
}

pub fn offer(zone: &str) -> Offer {
    Offer {
        market: Market::OnDemand,
        zone: zone.into(),
        instance_type: TYPE.into(),
        preference: 0,
        vcpus: 4,
        gpus: GpuSet::default(),
        price: Some(DOLLARS_AN_HOUR),
        floor: DOLLARS_AN_HOUR,
        quota: "standard".into(),
        bound: Some(DOLLARS_AN_HOUR),
        image: "image".into(),
        terms: serde_json::Value::Null,
    }
}

fn spot_offer(zone: &str) -> Offer {
    let price = SPOT_DOLLARS_AN_HOUR;
    Offer { market: Market::Spot, price: Some(price), floor: price, quota: "spot".into(), ..offer(zone) }
}

/// As it is just after its launch.
pub fn node(serial: usize, number: u32, zone: &str, labels: Labels) -> Node {
    let ip = std::net::IpAddr::from([10, 0, (serial / 256) as u8, serial as u8]);
    Node {
        id: format!("i-{serial}"),
        launch_index: 0,
        instance_type: TYPE.into(),
        market: Market::OnDemand,
        zone: zone.into(),
        state: NodeState::Pending,
        reason: None,
        ended_on_request: false,
        restarts_itself: false,
        proxy: None,
        remedy: None,
        spot_request: None,
        launched: None,
        ended: None,
        public_ip: Some(ip),
        private_ip: Some(ip),
        ssh: Some((ip, 22).into()),
        labels: labels.with(labels::NODE, number),
    }
}

#[derive(Clone)]
pub struct Cloud {
    process: Arc<Process>,
    location: Location,
}

impl Cloud {
    pub fn new(process: &Arc<Process>) -> Self {
        Self { process: process.clone(), location: location(REGION) }
    }

    async fn read<T>(&self, name: &str, read: impl FnOnce(&State) -> T) -> Result<T> {
        self.process.call(Call::CloudRead, name, |_| Ok(read(&self.process.world.state()))).await
    }

    async fn write<T>(&self, name: &str, write: impl FnOnce(&mut State) -> T) -> Result<T> {
        self.process.call(Call::CloudWrite, name, |_| Ok(write(&mut self.process.world.state()))).await
    }

    async fn write_each(&self, verb: &str, nodes: &[Node], write: impl Fn(&mut State, &str)) -> Result<()> {
        let ids = Vec::from_iter(nodes.iter().map(|node| node.id.as_str()));
        self.write(&format!("{verb} {}", ids.join(" ")), |state| ids.iter().for_each(|id| write(state, id)))
            .await
    }

    async fn change(&self, verb: &str, nodes: &[Node], to: NodeState) -> Result<()> {
        let change = |state: &mut State, id: &str| {
            let (number, has_due_job) = (state.machine(id).node.number(), state.job.is_some());
            let has_successor =
                state.machines.iter().rfind(|it| it.node.number() == number).unwrap().node.id != id;
            let may_go =
                number > 0 && self.process.world.live().allows_moves && (has_successor || has_due_job);
            let Machine { node, has_files, is_given_up, .. } = state.machine(id);
            if !node.is_alive() {
                return;
            }
            let is_lost = to == NodeState::Terminating
                && *has_files
                && !*is_given_up
                && !may_go
                && !(self.process.may_end)(node.number());
            self.process.world.require(!is_lost, || format!("lost data: {} was terminated", node.name()));
            node.ended_on_request = to != NodeState::Pending;
            self.process.world.change(state, id, to);
        };
        self.write_each(verb, nodes, change).await
    }
}

#[async_trait]
impl Backend for Cloud {
    fn capabilities(&self) -> &'static Capabilities {
        &CAPABILITIES
    }

    fn has_region(&self, _: &Region) -> bool {
        true
    }

    fn locate(&self, _: &ProviderSettings, region: Option<&Region>) -> Location {
        location(region.map_or(REGION, |region| &region.0))
    }

    async fn open(&self, location: &Location, _: &Registry) -> Result<Arc<dyn Provider>> {
        Ok(Arc::new(Self { location: location.clone(), ..self.clone() }))
    }
}

#[async_trait]
impl Provider for Cloud {
    fn location(&self) -> &Location {
        &self.location
    }

    async fn owner(&self) -> Result<String> {
        self.read("owner", |_| "me".to_owned()).await
    }

    fn now(&self) -> i64 {
        self.process.world.now()
    }

    async fn list(&self, _: Option<&str>) -> Result<Vec<Node>> {
        let list = |state: &State| {
            let now = self.process.world.clock(state);
            let is_listed = |it: &&Machine| it.region == self.location.region && it.listed_from <= now;
            state.machines.iter().filter(is_listed).map(|it| it.node.clone()).collect()
        };
        self.read("list", list).await
    }

    async fn resources(&self, _: Option<&str>) -> Result<Vec<Resource>> {
        self.read("resources", |it| Vec::from_iter(it.firewalls.get(&self.location.region).cloned())).await
    }

    async fn resolve(&self, template: &Template) -> Result<Box<dyn Launcher>> {
        let of_pool = |pool: &Pool| {
            let spot =
                ZONES.map(spot_offer).into_iter().filter(|_| pool.spec.market != MarketChoice::OnDemand);
            spot.chain(ZONES.map(offer).into_iter().filter(|_| pool.spec.market != MarketChoice::Spot))
                .collect()
        };
        let offers = template.pools().iter().map(of_pool).collect();
        let preflight = self.read("resolve", |_| Preflight { offers, ..Preflight::default() }).await?;
        Ok(Box::new(Resolved { cloud: self.clone(), preflight, made: Mutex::default() }))
    }

    async fn tag(&self, nodes: &[Node], labels: &Labels) -> Result<()> {
        let verb = format!("tag (ready={})", labels.get(labels::READY).unwrap_or("-"));
        self.write_each(&verb, nodes, |state, id| state.machine(id).node.labels.0.extend(labels.0.clone()))
            .await
    }

    async fn terminate(&self, nodes: &[Node]) -> Result<()> {
        self.change("terminate", nodes, NodeState::Terminating).await
    }

    async fn remove(&self, _: &Resource) -> Result<Removal> {
        let region = &self.location.region;
        let remove = |state: &mut State| {
            if state.machines.iter().any(|it| it.region == *region && it.node.state != NodeState::Terminated)
            {
                return Removal::InUse;
            }
            state.firewalls.remove(region);
            Removal::Done
        };
        self.write("remove the firewall", remove).await
    }

    fn power(&self) -> Result<&dyn Power> {
        Ok(self)
    }

    fn pricing(&self) -> Option<&dyn Pricing> {
        Some(self)
    }
}

#[async_trait]
impl Power for Cloud {
    async fn stop(&self, nodes: &[Node]) -> Result<()> {
        self.change("stop", nodes, NodeState::Stopping).await
    }

    async fn start(&self, nodes: &[Node]) -> Result<()> {
        self.change("start", nodes, NodeState::Pending).await
    }

    async fn reboot(&self, nodes: &[Node]) -> Result<()> {
        self.change("reboot", nodes, NodeState::Pending).await
    }
}

#[async_trait]
impl Pricing for Cloud {
    async fn prices_for(&self, _: &[Entry]) -> Result<Prices> {
        let on_demand = [(TYPE.to_owned(), DOLLARS_AN_HOUR)].into();
        self.read("prices", |_| Prices { on_demand, address: Some(0.0), ..Prices::default() }).await
    }

    async fn spot_history(
        &self,
        _: &PriceQuery,
        _: Option<&Zone>,
        _: Range<i64>,
    ) -> Result<Vec<spot::Quote>> {
        unimplemented!("no simulated command asks")
    }
}

struct Resolved {
    cloud: Cloud,
    preflight: Preflight,
    made: Mutex<Vec<Resource>>,
}

impl Resolved {
    fn run_instances(&self, state: &mut State, launch: &Launch) -> Result<Vec<Node>, LaunchError> {
        let (world, region) = (&self.cloud.process.world, &self.cloud.location.region);
        let of_token = |state: &State| {
            let nodes = state.machines.iter().map(|it| &it.node);
            Vec::from_iter(nodes.filter(|it| it.label(labels::LAUNCH) == launch.token).cloned())
        };
        if !of_token(state).is_empty() {
            return Ok(of_token(state));
        }
        if !state.firewalls.contains_key(region) {
            return Err(Error::failed("the firewall does not exist").into());
        }
        let zone = launch.offer.zone.as_str();
        let used = state.alive().filter(|it| it.node.zone == zone).count();
        let count = state
            .capacity
            .get(zone)
            .map_or(launch.count, |room| launch.count.min(room.saturating_sub(used) as u32));
        if count < launch.least || state.sold_out.iter().any(|it| *it == (launch.offer.market, zone)) {
            return Err(LaunchError::Refused("no capacity".into()));
        }
        for number in launch.first..launch.first + count {
            // A move launches a worker's successor elsewhere before it ends the worker.
            let is_succeeded = |it: &Machine| {
                number > 0
                    && it.node.was_ready()
                    && (it.node.market, it.node.zone.as_str()) != (launch.offer.market, zone)
            };
            let mut same = state.alive().filter(|it| it.node.number() == number);
            let is_allowed = same.all(is_succeeded) || world.live().allows_doubles;
            drop(same);
            world.require(is_allowed, || format!("double launch: {} exists", names::node(number)));
            let node = Node {
                market: launch.offer.market,
                ..node(state.machines.len(), number, zone, launch.labels.clone())
            };
            let id = node.id.clone();
            state.machines.push(Machine {
                node,
                region: region.clone(),
                listed_from: world.clock(state) + world.up_to(LAG),
                booted: Duration::ZERO,
                settles: Duration::ZERO,
                host_key: launch.boot.host_key.public(),
                has_files: false,
                is_given_up: false,
                disk_is_full: false,
                record: None,
                record_version: 0,
                idle_timeout: 0,
                deadline: None,
                members: Default::default(),
                is_set_up: false,
                is_paused: false,
                takes_jobs: false,
            });
            world.change(state, &id, NodeState::Pending);
        }
        Ok(of_token(state))
    }
}

#[async_trait]
impl Launcher for Resolved {
    fn preflight(&self) -> &Preflight {
        &self.preflight
    }

    async fn prepare(&self, labels: &Labels, _: &[Port], _: bool) -> Result<()> {
        let prepare = |state: &mut State| {
            state.firewalls.entry(self.cloud.location.region.clone()).or_insert_with(|| {
                let firewall = Resource::new("firewall", "sg-1", labels.clone());
                self.made.lock().unwrap().push(firewall.clone());
                firewall
            });
        };
        self.cloud.write("make the firewall", prepare).await
    }

    fn made(&self) -> Vec<Resource> {
        self.made.lock().unwrap().clone()
    }

    async fn launch(&self, launch: &Launch) -> Result<Vec<Node>, LaunchError> {
        let name = format!("launch {} in {}", names::nodes(launch.first, launch.count), launch.offer.zone);
        self.cloud
            .write(&name, |state| self.run_instances(state, launch))
            .await
            .map_err(LaunchError::Unsure)?
    }
}
