//! All that a command may use of the world, but for providers. `cli` builds it, and so does the simulator.

use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use data_encoding::HEXLOWER;
use futures::FutureExt;
use futures::future::{BoxFuture, Either, ready, select};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::sync::watch;

use super::{Events, Files, Transport};
use crate::model::{Error, KeyPair, Result};

/// Something that is held until it is dropped, such as a lock.
pub type Guard = Arc<dyn Send + Sync>;

#[derive(Clone)]
pub struct Context {
    pub transport: Arc<dyn Transport>,
    pub files: Arc<dyn Files>,
    pub web: Arc<dyn Web>,
    pub system: Arc<dyn System>,
    /// None if the user has agreed to all in advance.
    pub prompt: Option<Arc<dyn Prompt>>,
    pub events: Events,
    pub random: Random,
}

impl Context {
    /// Fails unless the user agrees. Never call it under a master's lock: healing and the idle timeout would wait too.
    pub async fn confirm(&self, reasons: &[String], question: &str) -> Result<()> {
        let Some(prompt) = &self.prompt else { return Ok(()) };
        prompt.confirm(reasons, question).await
    }
}

#[async_trait]
pub trait Prompt: Send + Sync {
    async fn confirm(&self, reasons: &[String], question: &str) -> Result<()>;
}

#[async_trait]
pub trait Web: Send + Sync {
    /// Hands on a file piece by piece.
    async fn download(&self, url: &str, keep: Sink<'_, [u8], std::io::Result<()>>) -> Result<(), String>;

    /// True only if the server itself says that there is no such file.
    async fn is_missing(&self, url: &str) -> bool;
}

pub trait System: Send + Sync {
    /// Unix time on this machine. Waits use tokio's clock, which the simulator pauses.
    fn now(&self) -> i64;

    /// While none is held, a signal simply ends the process.
    fn interrupts(&self) -> Result<Interrupts>;

    fn machine_id(&self) -> String;

    /// This command's calls to providers: each one's name, and its status with any error codes.
    fn calls(&self) -> Vec<(String, String)>;
}

/// Counts Ctrl-C, and its kin from a closed terminal or a `kill`.
#[derive(Clone)]
pub struct Interrupts(watch::Sender<u32>, watch::Receiver<u32>);

impl Interrupts {
    pub fn new(count: &watch::Sender<u32>) -> Self {
        Self(count.clone(), count.subscribe())
    }

    /// Lets the work that undoes an interrupted step be interrupted in its turn.
    pub fn reset(&self) {
        self.0.send_replace(0);
    }

    pub fn count(&self) -> u32 {
        *self.1.borrow()
    }

    pub async fn reach(&self, count: u32) {
        let _ = self.1.clone().wait_for(|seen| *seen >= count).await;
    }

    /// Abandons `work` at the interruption with this number.
    pub async fn until<T>(&self, count: u32, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            () = self.reach(count) => Err(Error::interrupted()),
            outcome = work => outcome,
        }
    }
}

#[derive(Clone)]
pub struct Random(Arc<Mutex<StdRng>>);

impl Default for Random {
    fn default() -> Self {
        Self::from_seed(rand::random())
    }
}

impl Random {
    pub fn from_seed(seed: [u8; 32]) -> Self {
        Self(Arc::new(Mutex::new(StdRng::from_seed(seed))))
    }

    fn bytes(&self) -> [u8; 32] {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).random()
    }

    /// 32 hex digits.
    pub fn id(&self) -> String {
        HEXLOWER.encode(&self.bytes()[..16])
    }

    pub fn key(&self) -> KeyPair {
        KeyPair::from_seed(self.bytes())
    }
}

/// Drives `eager` for as long as `main` takes, and returns the rest of it, to be awaited or dropped.
pub async fn prefetch<'a, T, U: Send + 'a>(
    main: impl Future<Output = T>,
    eager: BoxFuture<'a, U>,
) -> (T, BoxFuture<'a, U>) {
    match select(std::pin::pin!(main), eager).await {
        Either::Left(both) => both,
        Either::Right((done, main)) => (main.await, ready(done).boxed()),
    }
}

/// Takes a stream piece by piece.
pub type Sink<'a, T, R = ()> = &'a mut (dyn for<'b> FnMut(&'b T) -> R + Send);
