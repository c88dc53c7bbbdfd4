//! The ed25519 keys that gcluster makes.

use data_encoding::BASE32_NOPAD;
use russh::keys::ssh_key::LineEnding;
use russh::keys::ssh_key::private::Ed25519Keypair;
use russh::keys::ssh_key::public::{Ed25519PublicKey, KeyData};
use russh::keys::{PrivateKey, PublicKey};
use serde::{Deserialize, Serialize};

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
}

impl KeyPair {
    pub fn generate() -> Self {
        Self { seed: rand::random() }
    }

    pub fn public(&self) -> HostKey {
        HostKey(Ed25519Keypair::from_seed(&self.seed).public.0)
    }

    pub fn private_openssh(&self) -> String {
        let key = PrivateKey::from(Ed25519Keypair::from_seed(&self.seed));
        key.to_openssh(LineEnding::LF).expect("an ed25519 key always encodes").to_string()
    }
}
