//! The transport, and what each request does to a node. The bed proves that the real scripts do the same.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use data_encoding::BASE64;
use gcluster::model::*;
use gcluster::ports::*;
use ssh_key::public::{Ed25519PublicKey, KeyData};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::job;
use crate::process::{Call, Process};
use crate::world::Machine;

pub struct Ssh(pub Arc<Process>);

/// Every machine of the user has it.
fn login_key() -> LoginKey {
    LoginKey { public: KeyData::Ed25519(Ed25519PublicKey([1; 32])).into(), private: None }
}

#[async_trait]
impl Transport for Ssh {
    fn has_key(&self, _: &KeySource) -> bool {
        true
    }

    async fn load_key(&self, _: &KeySource) -> Result<LoginKey> {
        Ok(login_key())
    }

    async fn find_key(&self, fingerprint: &str, _: &[KeySource], _: bool) -> Result<Option<LoginKey>> {
        Ok(Some(login_key()).filter(|key| key.fingerprint() == fingerprint))
    }

    fn public_key(&self, _: &Path) -> Result<String> {
        login_key().to_openssh()
    }

    fn user_data(&self, FirstBoot { keys, host_key, .. }: FirstBoot) -> UserData {
        UserData {
            host_key,
            login_user: LOGIN_ACCOUNT.into(),
            commands: Vec::new(),
            login_key: keys[0].into(),
        }
    }

    async fn permit(&self, _: Option<&Login>) -> Guard {
        Arc::new(())
    }

    fn can_keep_open(&self, _: usize, _: &Login) -> bool {
        true
    }

    async fn connect(
        &self,
        _: Guard,
        target: &Target,
        _: &Login,
        dial: Duration,
    ) -> Result<Arc<dyn Session>, ConnectError> {
        let find = || {
            let state = self.0.world.state();
            let is_there =
                |it: &&Machine| it.node.ssh == Some(target.address) && it.node.state == NodeState::Running;
            state
                .machines
                .iter()
                .find(is_there)
                .map(|it| (it.node.id.clone(), it.node.name(), it.booted, it.host_key))
        };
        if find().is_none() {
            sleep(dial).await;
        }
        let (id, name, booted, key) = find().ok_or(ConnectError::Unreachable("timed out".into()))?;
        let handshake = self.0.call(Call::NodeRead, &format!("{name}: connect"), |_| Ok(())).await;
        handshake.map_err(|error| ConnectError::Handshake(error.message))?;
        if !target.host_keys.contains(&key) {
            return Err(ConnectError::WrongHostKey(key.to_label()));
        }
        let disconnects = self.0.disconnects.load(Relaxed);
        Ok(Arc::new(Connection { process: self.0.clone(), id, name, booted, disconnects }))
    }

    async fn listen(&self, _: u16) -> std::io::Result<Box<dyn Listener>> {
        unimplemented!("no simulated command listens")
    }
}

#[derive(Clone)]
struct Connection {
    process: Arc<Process>,
    id: String,
    name: String,
    booted: Duration,
    disconnects: u32,
}

impl Connection {
    async fn send<T>(&self, call: Call, name: &str, effect: impl FnOnce(bool) -> T) -> Result<T> {
        let effect = |fills_disk| match self.is_open() {
            true => Ok(effect(fills_disk)),
            false => Err(Error::failed(format!("the connection to {} was lost", self.name))),
        };
        self.process.call(call, &format!("{}: {name}", self.name), effect).await
    }

    fn try_lock(&self) -> Option<Lease> {
        let world = &self.process.world;
        let locks = &mut world.live().node_locks;
        if locks.get(&self.id).is_some_and(|(_, holder)| holder.receiver_count() > 0) {
            return None;
        }
        let (holder, held) = watch::channel(());
        locks.insert(self.id.clone(), (self.process.id, holder));
        Some(Lease { held })
    }
}

#[async_trait]
impl Session for Connection {
    fn is_open(&self) -> bool {
        self.process.disconnects.load(Relaxed) == self.disconnects
            && self.process.world.state().machine(&self.id).booted == self.booted
    }

    async fn root_shell(&self) -> Result<Box<dyn RootShell>> {
        Ok(Box::new(self.clone()))
    }

    async fn lock(&self) -> Result<Option<Lease>> {
        if let Some(lease) = self.send(Call::NodeRead, "lock", |_| self.try_lock()).await? {
            return Ok(Some(lease));
        }
        sleep(Duration::from_secs(5)).await;
        self.send(Call::NodeRead, "lock", |_| self.try_lock()).await
    }

    async fn join_watchers(&self, _: bool) -> Result<Guard> {
        Ok(Arc::new(()))
    }

    async fn pipe(&self, _: UserScript<'_>, _: Input<'_>, _: Output<'_>) -> Result<Vec<String>> {
        unimplemented!("no simulated command copies files")
    }

    async fn exec(
        &self,
        _: &str,
        _: &Interrupts,
        _: &mut (dyn for<'a> FnMut(Stream, &'a [u8]) + Send),
    ) -> Result<u32> {
        unimplemented!("no simulated command runs the user's")
    }

    async fn tunnel(&self, _: &str, _: u16) -> Option<Box<dyn Io>> {
        None
    }
}

#[async_trait]
impl RootShell for Connection {
    async fn call(&mut self, request: &Request<'_>, each_line: Sink<'_, str>) -> Result<i32> {
        let (call, name) = describe(request);
        let effect = |fills_disk| {
            let (world, mut state) = (&self.process.world, self.process.world.state());
            let now = world.unix_time(&state);
            let uptime = world.clock(&state) - self.booted;
            let machine = state.machine(&self.id);
            machine.disk_is_full |= fills_disk;
            if let Request::ReadUptime = request {
                return Ok(vec![format!("uptime_us={}", uptime.as_micros())]);
            }
            let report = carry_out(machine, request, now)?;
            Ok::<_, &str>([report, job::answer(&mut state, request)].concat())
        };
        let outcome = self.send(call, name, effect).await?;
        match &outcome {
            Ok(report) => report.iter().for_each(|fact| each_line(&format!("{REPORT_MARK}{fact}"))),
            Err(line) => each_line(line),
        }
        Ok(outcome.is_err().into())
    }

    fn is_busy(&self) -> bool {
        false
    }
}

fn describe(request: &Request) -> (Call, &'static str) {
    match request {
        Request::ReadRecord => (Call::NodeRead, "read the record"),
        Request::Recall(_) => (Call::NodeRead, "recall"),
        Request::Status { .. } => (Call::NodeRead, "status"),
        Request::ReadDueJob => (Call::NodeRead, "read the job"),
        Request::FindInUse(_) => (Call::NodeRead, "find work"),
        Request::FindFullDisk => (Call::NodeRead, "find a full disk"),
        Request::ProbeGpus { .. } | Request::ReadActivity | Request::Flush => (Call::NodeRead, "probe"),
        Request::ReadUptime => (Call::NodeRead, "read the uptime"),
        Request::ReadHistory { .. } => (Call::NodeRead, "read the history"),
        Request::NoteRemoval { .. } => (Call::NodeRead, "note a removal"),
        Request::Drain { .. } | Request::DrainLost(_) => (Call::NodeRead, "drain"),
        Request::WriteRecord { .. } => (Call::NodeWrite, "write the record"),
        Request::SetLimits { .. } => (Call::NodeWrite, "set limits"),
        Request::SetUp { .. } => (Call::NodeWrite, "set up"),
        Request::Join { .. } => (Call::NodeWrite, "join"),
        Request::ArmGuard { .. } => (Call::NodeWrite, "arm the guard"),
        Request::Pause => (Call::NodeWrite, "pause"),
        _ => (Call::NodeWrite, "another step"),
    }
}

/// Returns what the node reports, or the line with which it fails.
fn carry_out(machine: &mut Machine, request: &Request, now: i64) -> Result<Vec<String>, &'static str> {
    let facts =
        || ["cpus=4", "cores=2", "memory_mb=16000", "uid=1000", "home=/home/me"].map(String::from).to_vec();
    let set_limits = |machine: &mut Machine, limits: &Limits| {
        machine.idle_timeout = limits.idle;
        machine.deadline = limits.deadline.map(|(left, _)| now + left);
    };
    let set_record = |machine: &mut Machine, json: &str| {
        machine.record = Some(json.into());
        machine.record_version += 1;
    };
    let mut report = Vec::new();
    match *request {
        Request::ReadRecord => {
            report.push(format!("hash={}", machine.record_version));
            report
                .extend(machine.record.iter().map(|it| format!("record.1={}", BASE64.encode(it.as_bytes()))));
            report.extend(machine.is_paused.then(|| "paused=true".into()));
        }
        Request::Status { .. } => {
            report.push(format!("stamp={}", machine.record_version));
            report.extend(machine.is_paused.then(|| "paused=true".into()));
        }
        Request::Recall(_) if !machine.is_set_up => return Err("this node has not been set up"),
        Request::Recall(_) => report = facts(),
        Request::ReadHistory { .. } => report.push("has_events=true".into()),
        Request::FindFullDisk => report.extend(machine.disk_is_full.then(|| "full_disk=/ is full".into())),
        Request::WriteRecord { replaces, .. } if replaces != machine.record_version.to_string() => {
            return Err("the cluster's record has changed");
        }
        // These three write in place, and so work on a full disk, unless the record grows.
        Request::SetLimits { ref limits, .. } => set_limits(machine, limits),
        Request::Pause => machine.is_paused = true,
        Request::WriteRecord { json, .. }
            if !machine.disk_is_full
                || json.len() < machine.record.as_ref().map_or(0, |it| it.len() + 100) =>
        {
            set_record(machine, json);
            report.push(format!("hash={}", machine.record_version));
        }
        _ if machine.disk_is_full && describe(request).0 == Call::NodeWrite => return Err("cannot write"),
        Request::SetUp { record, ref limits, json, .. } => {
            machine.host_key = record.host_key.public();
            machine.is_set_up = true;
            set_limits(machine, limits);
            json.inspect(|json| set_record(machine, json));
            report = facts();
        }
        Request::Join { nodes, .. } => {
            machine.members = nodes.lines().map(|line| line.split(' ').nth(1).unwrap().into()).collect();
        }
        Request::ArmGuard { ref limits, json, .. } => {
            (machine.is_paused, machine.takes_jobs) = (false, true);
            set_limits(machine, limits);
            json.inspect(|json| set_record(machine, json));
        }
        _ => {}
    }
    Ok(report)
}
