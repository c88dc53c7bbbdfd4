//! The transport: russh, with host keys pinned.

mod connection;
mod lease;
mod login_key;
mod permit;
mod remote;
mod shell;
mod socket;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::net::TcpListener;

use self::connection::Connection;
pub use self::permit::raise_open_file_limit;
use crate::adapters::{Ask, fs};
use crate::model::{FirstBoot, KeySource, Login, LoginKey, Result, Target, UserData};
use crate::node;
use crate::ports::{ConnectError, Guard, Io, Listener, Session, Transport};

pub struct Ssh(pub Ask);

#[async_trait]
impl Transport for Ssh {
    fn has_key(&self, source: &KeySource) -> bool {
        *source != KeySource::Managed || fs::managed_key().is_ok_and(|path| path.exists())
    }

    async fn load_key(&self, source: &KeySource) -> Result<LoginKey> {
        login_key::load(source, Some(self.0)).await
    }

    async fn find_key(
        &self,
        fingerprint: &str,
        among: &[KeySource],
        may_ask: bool,
    ) -> Result<Option<LoginKey>> {
        login_key::find(fingerprint, among, may_ask.then_some(self.0)).await
    }

    fn public_key(&self, path: &Path) -> Result<String> {
        login_key::public_half_of(path)
    }

    fn user_data(&self, boot: FirstBoot) -> UserData {
        node::user_data(boot)
    }

    async fn permit(&self, login: Option<&Login>) -> Guard {
        permit::take(login).await
    }

    fn can_keep_open(&self, connections: usize, login: &Login) -> bool {
        permit::suffice_for(connections, login)
    }

    async fn connect(
        &self,
        permit: Guard,
        target: &Target,
        login: &Login,
        dial: Duration,
    ) -> Result<Arc<dyn Session>, ConnectError> {
        let outcome = Connection::open(permit, target, login, dial).await;
        tracing::trace!(address = %target.address, user = target.user, failure = ?outcome.as_ref().err(), "ssh");
        Ok(Arc::new(outcome?))
    }

    async fn listen(&self, port: u16) -> std::io::Result<Box<dyn Listener>> {
        Ok(Box::new(TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?))
    }
}

#[async_trait]
impl Listener for TcpListener {
    fn address(&self) -> std::io::Result<SocketAddr> {
        self.local_addr()
    }

    async fn accept(&mut self) -> std::io::Result<Box<dyn Io>> {
        Ok(Box::new(socket::without_delays(TcpListener::accept(self).await?.0)))
    }
}
