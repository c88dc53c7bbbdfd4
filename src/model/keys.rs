//! SSH keys, and all else that a login needs.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use data_encoding::BASE32_NOPAD;
use serde::{Deserialize, Serialize};
use ssh_key::private::Ed25519Keypair;
use ssh_key::public::{Ed25519PublicKey, KeyData};
use ssh_key::{HashAlg, LineEnding, PrivateKey, PublicKey};

use super::{ErrorContext, Result, Template};

/// A node's public key. It is short enough to ride whole in a tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostKey([u8; 32]);

impl HostKey {
    pub fn from_label(label: &str) -> Option<Self> {
        let bytes = BASE32_NOPAD.decode(label.to_uppercase().as_bytes()).ok()?;
        Some(Self(bytes.try_into().ok()?))
    }

    /// As the second word of an OpenSSH public key.
    pub fn from_base64(text: &str) -> Option<Self> {
        Some(Self(PublicKey::from_openssh(&format!("ssh-ed25519 {text}")).ok()?.key_data().ed25519()?.0))
    }

    pub fn to_label(self) -> String {
        BASE32_NOPAD.encode(&self.0).to_lowercase()
    }

    pub fn matches(self, key: &PublicKey) -> bool {
        key.key_data().ed25519().is_some_and(|key| key.0 == self.0)
    }

    pub fn to_openssh(self) -> String {
        let key = PublicKey::from(KeyData::Ed25519(Ed25519PublicKey(self.0)));
        key.to_openssh().expect("an ed25519 key always encodes")
    }
}

/// Has no `Debug`, so that it cannot be printed by mistake.
#[derive(Clone, Deserialize, Serialize)]
pub struct KeyPair {
    seed: [u8; 32],
    #[serde(skip)]
    public: OnceLock<HostKey>,
}

impl KeyPair {
    pub fn from_seed(seed: [u8; 32]) -> Self {
        Self { seed, public: OnceLock::new() }
    }

    pub fn public(&self) -> HostKey {
        *self.public.get_or_init(|| HostKey(Ed25519Keypair::from_seed(&self.seed).public.0))
    }

    pub fn private_openssh(&self) -> String {
        let key = PrivateKey::from(Ed25519Keypair::from_seed(&self.seed));
        key.to_openssh(LineEnding::LF).expect("an ed25519 key always encodes").to_string()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum KeySource {
    /// The key that gcluster makes on first use and keeps.
    Managed,
    File(PathBuf),
    /// The only key in the SSH agent.
    Agent,
}

#[derive(Clone)]
pub struct LoginKey {
    pub public: PublicKey,
    /// None when the agent signs.
    pub private: Option<(PathBuf, Arc<PrivateKey>)>,
}

impl LoginKey {
    /// SHA-256, spelled to fit a tag.
    pub fn fingerprint(&self) -> String {
        BASE32_NOPAD.encode(self.public.fingerprint(HashAlg::Sha256).as_bytes()).to_lowercase()
    }

    pub fn to_openssh(&self) -> Result<String> {
        self.public.to_openssh().context("cannot write out the public key")
    }
}

/// What all logins to one cluster share.
#[derive(Clone)]
pub struct Login {
    pub key: LoginKey,
    pub proxy: Option<Proxy>,
    /// This machine is the master, and has the cluster's own key.
    pub is_inside: bool,
}

#[derive(Clone, Debug)]
pub struct Target {
    pub address: SocketAddr,
    pub user: String,
    pub host_keys: Vec<HostKey>,
    pub proxy: Option<Proxy>,
}

impl Login {
    pub fn proxy_to<'a>(&'a self, target: &'a Target) -> Option<&'a Proxy> {
        target.proxy.as_ref().or(self.proxy.as_ref())
    }
}

/// gcluster's own account. Its home is local, so a dead NFS server locks nobody out.
pub const LOGIN_ACCOUNT: &str = "gcluster-login";

/// A shell command in which `%h` and `%p` stand for a node's address and port.
#[derive(Clone, Debug)]
pub struct Proxy(pub String);

impl Proxy {
    /// A jump goes through the user's own ssh, so that their config, keys and known hosts apply to it.
    pub fn of(template: &Template) -> Option<Self> {
        let Some(hops) = &template.proxy_jump else { return template.proxy_command.clone().map(Self) };
        let (earlier, last) = match hops.0.rsplit_once(',') {
            Some((earlier, last)) => (format!("-J '{earlier}' "), last),
            None => (String::new(), hops.0.as_str()),
        };
        // Only a URL can carry a port, or an IPv6 address in brackets.
        let scheme = if last.contains(':') { "ssh://" } else { "" };
        let line =
            format!("ssh -o BatchMode=yes -o ConnectTimeout=15 {earlier}-W '[%h]:%p' -- '{scheme}{last}'");
        Some(Self(line))
    }
}
