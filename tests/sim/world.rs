//! All that outlives a command: the cloud account, the nodes' disks, and the users' machines.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use gcluster::model::{Cluster, HostKey, Market, Node, NodeState, Record, Resource};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::cloud;
use crate::job::Job;

const EPOCH: i64 = 1_800_000_000;
/// The longest that a new node is missing from listings.
pub const LAG: Duration = Duration::from_secs(3);
pub const DOLLARS_AN_HOUR: f64 = 6.0;
pub const SPOT_DOLLARS_AN_HOUR: f64 = 2.0;

#[derive(Clone)]
pub struct Machine {
    pub node: Node,
    pub region: String,
    pub listed_from: Duration,
    pub booted: Duration,
    /// When it leaves a state such as pending.
    pub settles: Duration,
    pub host_key: HostKey,
    /// A command has told the user that it is ready.
    pub has_files: bool,
    /// The user has asked for its removal, which a later command may finish.
    pub is_given_up: bool,
    pub disk_is_full: bool,
    pub record: Option<Arc<str>>,
    /// Stands in for the record's hash.
    pub record_version: u32,
    pub idle_timeout: u64,
    pub deadline: Option<i64>,
    /// The nodes that it has been told of.
    pub members: BTreeSet<String>,
    pub is_set_up: bool,
    pub is_paused: bool,
    /// It has passed set-up, and has not been drained since.
    pub takes_jobs: bool,
}

#[derive(Clone, Default)]
pub struct State {
    pub machines: Vec<Machine>,
    /// By region.
    pub firewalls: BTreeMap<String, Resource>,
    /// How many nodes each zone has room for, where that is limited.
    pub capacity: BTreeMap<&'static str, usize>,
    /// The markets that have no capacity in a zone.
    pub sold_out: BTreeSet<(Market, &'static str)>,
    pub job: Option<Job>,
    /// By the user's machine and the path.
    pub files: BTreeMap<(u32, PathBuf), Arc<[u8]>>,
    pub elapsed: Duration,
}

/// What a snapshot leaves out.
pub struct Live {
    pub rng: StdRng,
    /// By node id, with the process that holds it.
    pub node_locks: BTreeMap<String, (u32, watch::Sender<()>)>,
    pub file_locks: BTreeMap<(u32, PathBuf), Weak<()>>,
    pub processes: u32,
    pub transcript: Vec<String>,
    pub violations: Vec<String>,
    /// Two starts on two machines may both launch, before one gives way.
    pub allows_doubles: bool,
    /// A worker with files may end once its successor exists, or for the sake of a deadline.
    pub allows_moves: bool,
}

/// A case has one thread, so to wait for one of these locks would be to hang.
#[derive(Clone)]
pub struct World {
    state: Arc<Mutex<State>>,
    live: Arc<Mutex<Live>>,
    began: Instant,
}

impl World {
    pub fn new(state: State, seed: u64) -> Self {
        let live = Live {
            rng: StdRng::seed_from_u64(seed),
            node_locks: BTreeMap::new(),
            file_locks: BTreeMap::new(),
            processes: 0,
            transcript: Vec::new(),
            violations: Vec::new(),
            allows_doubles: false,
            allows_moves: false,
        };
        Self { state: Arc::new(Mutex::new(state)), live: Arc::new(Mutex::new(live)), began: Instant::now() }
    }

    /// The state, brought up to the present.
    pub fn state(&self) -> MutexGuard<'_, State> {
        let (mut state, now) = (self.state.try_lock().unwrap(), self.began.elapsed());
        let now = now + state.elapsed;
        for Machine { node, .. } in state.machines.iter_mut().filter(|it| it.settles <= now) {
            node.state = match node.state {
                NodeState::Pending => NodeState::Running,
                NodeState::Stopping => NodeState::Stopped,
                NodeState::Terminating => NodeState::Terminated,
                state => state,
            };
        }
        state
    }

    pub fn live(&self) -> MutexGuard<'_, Live> {
        self.live.try_lock().unwrap()
    }

    /// What another world can go on from.
    pub fn snapshot(&self) -> State {
        let elapsed = self.clock(&self.state());
        State { elapsed, ..self.state().clone() }
    }

    pub fn clock(&self, state: &State) -> Duration {
        state.elapsed + self.began.elapsed()
    }

    pub fn unix_time(&self, state: &State) -> i64 {
        EPOCH + self.clock(state).as_secs().cast_signed()
    }

    pub fn now(&self) -> i64 {
        self.unix_time(&self.state())
    }

    pub fn up_to(&self, longest: Duration) -> Duration {
        Duration::from_millis(self.live().rng.random_range(0..=longest.as_millis() as u64))
    }

    pub fn note(&self, line: String) {
        self.live().transcript.push(format!("{:8.2} {line}", self.began.elapsed().as_secs_f64()));
    }

    pub fn require(&self, holds: bool, violation: impl FnOnce() -> String) {
        if !holds {
            let violation = violation();
            self.note(format!("VIOLATION: {violation}"));
            self.live().violations.push(violation);
        }
    }

    /// Starts a change of state, which breaks the node's connections.
    pub fn change(&self, state: &mut State, id: &str, to: NodeState) {
        let (now, unix_time) = (self.clock(state), self.unix_time(state));
        let machine = state.machine(id);
        machine.node.state = to;
        // gcluster relies on this: a first boot takes longer than listings lag.
        let least = if machine.node.launched.is_none() { 2 * LAG } else { Duration::ZERO };
        machine.settles = now + least + self.up_to(Duration::from_millis(400));
        machine.booted = now;
        match to {
            NodeState::Pending => (machine.node.launched, machine.node.ended) = (Some(unix_time), None),
            _ => machine.node.ended = Some(unix_time),
        }
        self.live().node_locks.remove(id);
    }

    /// Spot comes to a zone, or goes from it with its nodes.
    pub fn set_spot(&self, zone: &'static str, is_there: bool) {
        let mut state = self.state();
        if is_there {
            state.sold_out.remove(&(Market::Spot, zone));
            return;
        }
        state.sold_out.insert((Market::Spot, zone));
        let lost = state.alive().filter(|it| it.node.market == Market::Spot && it.node.zone == zone);
        Vec::from_iter(lost.map(|it| it.node.id.clone()))
            .iter()
            .for_each(|id| self.change(&mut state, id, NodeState::Terminating));
    }

    /// The cloud takes the last worker back.
    pub fn reclaim(&self) {
        let mut state = self.state();
        let worker = state.alive().filter(|it| !it.node.is_master()).last().map(|it| it.node.id.clone());
        worker.iter().for_each(|id| self.change(&mut state, id, NodeState::Terminating));
    }
}

impl State {
    pub fn machine(&mut self, id: &str) -> &mut Machine {
        self.machines.iter_mut().find(|it| it.node.id == id).unwrap()
    }

    pub fn alive(&self) -> impl Iterator<Item = &Machine> {
        self.machines.iter().filter(|it| it.node.is_alive())
    }

    pub fn master(&self) -> Option<&Machine> {
        self.alive().find(|it| it.node.is_master())
    }

    pub fn record(&self) -> Option<Record> {
        Record::parse(self.master()?.record.as_ref()?.as_bytes()).unwrap()
    }

    pub fn cluster(&self) -> Cluster {
        Cluster::new("lab", &cloud::location(cloud::REGION), self.alive().map(|it| it.node.clone()).collect())
    }

    /// The market and zone of each worker.
    pub fn places(&self) -> Vec<(Market, String)> {
        self.cluster().workers().map(|node| (node.market, node.zone.clone())).collect()
    }

    /// Sorted, with any doubles.
    pub fn numbers(&self) -> Vec<u32> {
        let mut numbers = Vec::from_iter(self.alive().map(|it| it.node.number()));
        numbers.sort_unstable();
        numbers
    }
}
