//! One run of gcluster. Each of its calls to a port passes through here, where one of them meets a fault.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gcluster::model::{Error, Result};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::world::World;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Call {
    CloudRead,
    CloudWrite,
    NodeRead,
    NodeWrite,
    FileWrite,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The call has no effect.
    Fail,
    /// It has its effect, and fails all the same.
    LoseReply,
    /// As by SIGKILL, before the call.
    Kill,
    CtrlC,
    /// Every SSH connection breaks, and the locks with them.
    Disconnect,
    /// The disk that the call writes to is full from then on.
    FillDisk,
    /// The cloud takes a worker back.
    Reclaim,
}

impl Call {
    pub fn faults(self) -> &'static [Fault] {
        use Fault::*;
        match self {
            Self::CloudRead => &[Fail, Kill, CtrlC],
            Self::CloudWrite => &[Fail, Kill, CtrlC, LoseReply, Disconnect, Reclaim],
            Self::NodeRead => &[Fail, Kill, Disconnect],
            Self::NodeWrite => &[Fail, Kill, CtrlC, LoseReply, Disconnect, FillDisk, Reclaim],
            Self::FileWrite => &[Fail, Kill, FillDisk],
        }
    }
}

pub struct Process {
    pub world: World,
    pub id: u32,
    /// Which of the users' machines it runs on.
    pub laptop: u32,
    /// The nodes with files that the user has told it to end.
    pub may_end: fn(u32) -> bool,
    pub calls: Mutex<Vec<(Call, String)>>,
    pub fault: Option<(usize, Fault)>,
    pub killed: watch::Sender<bool>,
    pub interrupts: watch::Sender<u32>,
    /// Connections from an earlier round are broken.
    pub disconnects: AtomicU32,
    disk_is_full: AtomicBool,
}

impl Process {
    pub fn new(
        world: &World,
        laptop: u32,
        may_end: fn(u32) -> bool,
        fault: Option<(usize, Fault)>,
    ) -> Arc<Self> {
        world.live().processes += 1;
        let id = world.live().processes;
        Arc::new(Self {
            world: world.clone(),
            id,
            laptop,
            may_end,
            calls: Mutex::default(),
            fault,
            killed: watch::Sender::new(false),
            interrupts: watch::Sender::new(0),
            disconnects: AtomicU32::new(0),
            disk_is_full: AtomicBool::new(false),
        })
    }

    pub fn is_dead(&self) -> bool {
        *self.killed.borrow()
    }

    pub fn note(&self, line: &str) {
        if !self.is_dead() {
            self.world.note(format!("[{}] {line}", self.id));
        }
    }

    /// With no handler in place, the signal kills.
    pub fn ctrl_c(&self) {
        match self.interrupts.receiver_count() {
            0 => self.killed.send_modify(|killed| *killed = true),
            _ => self.interrupts.send_modify(|count| *count += 1),
        }
    }

    /// Counts the call. Returns its fault, of which all that is not the call's own has been done.
    fn begin(&self, call: Call, name: &str) -> Option<Fault> {
        let mut calls = self.calls.lock().unwrap();
        let fault = self.fault.filter(|(index, _)| *index == calls.len()).map(|(_, fault)| fault);
        calls.push((call, name.to_owned()));
        self.note(&fault.map_or(name.to_owned(), |fault| format!("{name} <- {fault:?}")));
        match fault? {
            Fault::Kill => self.killed.send_modify(|killed| *killed = true),
            Fault::CtrlC => self.ctrl_c(),
            Fault::Disconnect => {
                self.disconnects.fetch_add(1, Relaxed);
                self.world.live().node_locks.retain(|_, (holder, _)| *holder != self.id);
            }
            Fault::Reclaim => self.world.reclaim(),
            Fault::FillDisk => self.disk_is_full.store(call == Call::FileWrite, Relaxed),
            Fault::Fail | Fault::LoseReply => {}
        }
        fault
    }

    /// A call over the network, which takes a moment each way. `effect` is told if its disk has just filled.
    pub async fn call<T>(&self, call: Call, name: &str, effect: impl FnOnce(bool) -> Result<T>) -> Result<T> {
        self.travel().await;
        let fault = self.begin(call, name);
        if self.is_dead() {
            return std::future::pending().await;
        }
        let outcome = match fault {
            Some(Fault::Fail) => Err(Error::failed(format!("{name} was refused"))),
            fault => effect(fault == Some(Fault::FillDisk)),
        };
        self.travel().await;
        if fault == Some(Fault::LoseReply) {
            // An adapter gives up only after its retries.
            sleep(Duration::from_secs(10)).await;
            return Err(Error::failed(format!("{name} got no reply")));
        }
        outcome
    }

    pub fn write_file(&self, name: &str, effect: impl FnOnce()) -> Result<()> {
        let fault = self.begin(Call::FileWrite, name);
        if self.is_dead() || fault == Some(Fault::Fail) || self.disk_is_full.load(Relaxed) {
            return Err(Error::failed(format!("cannot {name}: No space left on device")));
        }
        effect();
        Ok(())
    }

    async fn travel(&self) {
        sleep(self.world.up_to(Duration::from_millis(40))).await;
    }
}
