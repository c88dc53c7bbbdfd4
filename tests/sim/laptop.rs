//! The user's machine: its files, clock and terminal.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use gcluster::config::Config;
use gcluster::model::{ProviderSettings, Result};
use gcluster::ops::Env;
use gcluster::ports::*;
use rand::RngExt;

use crate::cloud::Cloud;
use crate::process::Process;
use crate::ssh::Ssh;

struct Laptop(Arc<Process>);

fn config(process: &Arc<Process>, text: &str) -> Config {
    let providers = Registry {
        backends: vec![Arc::new(Cloud::new(process))],
        settings: ProviderSettings::default(),
        events: Arc::new(Laptop(process.clone())),
    };
    let mut config = Config::from_text("gcluster.toml", text, &providers).unwrap();
    config.path = Some("gcluster.toml".into());
    config
}

/// What `cli` would build.
pub fn env(process: &Arc<Process>, config_text: &str) -> Env {
    let laptop = Arc::new(Laptop(process.clone()));
    let cx = Context {
        transport: Arc::new(Ssh(process.clone())),
        files: laptop.clone(),
        web: laptop.clone(),
        system: laptop.clone(),
        prompt: Some(laptop.clone()),
        events: laptop,
        random: Random::from_seed(process.world.live().rng.random()),
    };
    Env { cx, config: config(process, config_text), config_fault: None, provider: None, regions: Vec::new() }
}

impl Laptop {
    fn key(&self, path: &Path) -> (u32, PathBuf) {
        (self.0.laptop, path.to_owned())
    }
}

impl Files for Laptop {
    fn home(&self) -> Result<PathBuf> {
        Ok("/state".into())
    }

    fn cache_file(&self, _: &str) -> Option<PathBuf> {
        None
    }

    fn read(&self, path: &Path) -> Option<Vec<u8>> {
        self.0.world.state().files.get(&self.key(path)).map(|content| content.to_vec())
    }

    fn replace(&self, path: &Path, content: &[u8]) -> Result<()> {
        let name = format!("write {}", path.file_name().unwrap().display());
        self.0.write_file(&name, || drop(self.0.world.state().files.insert(self.key(path), content.into())))
    }

    fn create(&self, _: &Path, _: &[u8]) -> Result<bool> {
        unimplemented!("no simulated command makes a key or a config")
    }

    fn append(&self, _: &Path) -> Option<Box<dyn std::io::Write + Send + Sync>> {
        None
    }

    fn remove(&self, path: &Path) {
        if !self.0.is_dead() {
            self.0
                .world
                .state()
                .files
                .retain(|(laptop, file), _| *laptop != self.0.laptop || !file.starts_with(path));
        }
    }

    fn list(&self, folder: &Path) -> Vec<PathBuf> {
        let state = self.0.world.state();
        let files = state.files.keys().filter(|(laptop, _)| *laptop == self.0.laptop);
        let entries =
            files.filter_map(|(_, file)| Some(folder.join(file.strip_prefix(folder).ok()?.iter().next()?)));
        BTreeSet::from_iter(entries).into_iter().collect()
    }

    fn lock(&self, path: &Path, _: bool) -> Option<Guard> {
        let (mut live, lock) = (self.0.world.live(), Arc::new(()));
        let holder = live.file_locks.entry(self.key(path)).or_default();
        (holder.strong_count() == 0).then(|| *holder = Arc::downgrade(&lock))?;
        Some(lock)
    }
}

impl System for Laptop {
    fn now(&self) -> i64 {
        self.0.world.now()
    }

    fn interrupts(&self) -> Result<Interrupts> {
        Ok(Interrupts::new(&self.0.interrupts))
    }

    fn machine_id(&self) -> String {
        self.0.laptop.to_string()
    }

    fn calls(&self) -> Vec<(String, String)> {
        Vec::new()
    }
}

#[async_trait]
impl Web for Laptop {
    async fn download(&self, url: &str, _: Sink<'_, [u8], std::io::Result<()>>) -> Result<(), String> {
        Err(format!("{url} cannot be reached"))
    }

    async fn is_missing(&self, _: &str) -> bool {
        false
    }
}

#[async_trait]
impl Prompt for Laptop {
    /// The user thinks for a moment, and agrees.
    async fn confirm(&self, _: &[String], question: &str) -> Result<()> {
        let world = &self.0.world;
        self.0.note(question);
        let holds_lock =
            world.live().node_locks.values().any(|(id, it)| *id == self.0.id && it.receiver_count() > 0);
        world.require(!holds_lock, || format!("{question:?} was asked under a lock"));
        tokio::time::sleep(world.up_to(Duration::from_secs(2))).await;
        Ok(())
    }
}

impl EventSink for Laptop {
    fn emit(&self, event: Event) {
        match event {
            Event::Status(text) | Event::Notice(text) | Event::Log(text) | Event::Warning { text, .. } => {
                self.0.note(&format!("> {text}"))
            }
            Event::Error(error) => self.0.note(&format!("> error: {}", error.message)),
            Event::Detail(_) | Event::Plan { .. } => {}
        }
    }

    fn progress(&self, _: ProgressKind) -> Arc<dyn Progress> {
        Arc::new(Self(self.0.clone()))
    }

    fn write(&self, _: Stream, _: &[u8]) -> Result<bool> {
        Ok(true)
    }
}

impl Progress for Laptop {
    fn update(&self, _: Update) {}
}
