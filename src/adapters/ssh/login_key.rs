//! The key with which the user logs in. Its private half never leaves this machine.

use std::io::IsTerminal;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use russh::keys::agent::AgentIdentity;
use russh::keys::agent::client::AgentClient;
use russh::keys::{Algorithm, PrivateKey, PublicKey, decode_secret_key};

use crate::adapters::{Ask, fs};
use crate::model::{Error, ErrorContext, KeySource, LoginKey, Result};
use crate::ports::{Files, Random, read_small};

pub async fn load(source: &KeySource, ask: Option<Ask>) -> Result<LoginKey> {
    match source {
        KeySource::File(path) => from_file(path, ask).await,
        KeySource::Managed => {
            let path = fs::managed_key()?;
            if !path.exists() {
                fs::LocalFiles.create(&path, Random::default().key().private_openssh().as_bytes())?;
            }
            from_file(&path, ask).await
        }
        KeySource::Agent => match &agent_keys().await[..] {
            [only] => Ok(in_agent(only)),
            [] => Err(Error::usage("no SSH agent with a key is running").hint("add your key with `ssh-add`")),
            several => Err(Error::usage(format!("the SSH agent holds {} keys", several.len()))
                .hint("set the key's `path` to the .pub file of the one to use")),
        },
    }
}

pub async fn find(fingerprint: &str, sources: &[KeySource], ask: Option<Ask>) -> Result<Option<LoginKey>> {
    let named = sources.iter().filter_map(|source| match source {
        KeySource::File(path) => Some(path.clone()),
        _ => None,
    });
    let mut unopened = Vec::new();
    for path in named.chain(fs::managed_key()).filter(|path| path.exists()) {
        match read_key_text(&path).ok().and_then(|text| public_half(&path, &text)) {
            Some(public) if in_agent(&public).fingerprint() == fingerprint => {
                return from_file(&path, ask).await.map(Some);
            }
            Some(_) => {}
            None => unopened.push(path),
        }
    }
    if let Some(key) = agent_keys().await.iter().map(in_agent).find(|key| key.fingerprint() == fingerprint) {
        return Ok(Some(key));
    }
    for path in unopened {
        if let Some(key) = from_file(&path, ask).await.ok().filter(|key| key.fingerprint() == fingerprint) {
            return Ok(Some(key));
        }
    }
    Ok(None)
}

fn in_agent(public: &PublicKey) -> LoginKey {
    LoginKey { public: PublicKey::from(public.key_data().clone()), private: None }
}

async fn from_file(path: &Path, ask: Option<Ask>) -> Result<LoginKey> {
    let shown = path.display();
    let text = read_key_text(path)?;
    let is_public = PublicKey::from_openssh(&text).is_ok();
    let decoded = decode_secret_key(&text, None);
    let encrypted = text.contains("ENCRYPTED") || matches!(decoded, Err(russh::keys::Error::KeyIsEncrypted));
    if (is_public || encrypted)
        && let Some(public) = public_half(path, &text)
        && agent_keys().await.iter().any(|key| key.key_data() == public.key_data())
    {
        return Ok(in_agent(&public));
    }
    if is_public {
        let error = Error::usage(format!("{shown} is a public key, and no SSH agent holds its private half"));
        return Err(error.hint("name the private key's file instead, or add that key with `ssh-add`"));
    }
    let private = match decoded {
        Ok(private) => private,
        Err(_) if encrypted => unlock(path, &text, ask)?,
        Err(_) => {
            return Err(Error::usage(format!("{shown} is not an SSH private key"))
                .hint("name an RSA, ed25519 or ECDSA key, or remove `key` and gcluster makes its own"));
        }
    };
    let algorithm = private.algorithm();
    if !matches!(algorithm, Algorithm::Ed25519 | Algorithm::Rsa { .. } | Algorithm::Ecdsa { .. }) {
        return Err(Error::usage(format!("gcluster cannot sign with the {algorithm} key in {shown}"))
            .hint("add it to your agent with `ssh-add`, and set `path` to its .pub file"));
    }
    // OpenSSH would refuse the file later, when the cluster is already paid for.
    if path.metadata().is_ok_and(|file| file.permissions().mode() & 0o077 != 0) {
        return Err(Error::usage(format!("other users can read the key {shown}"))
            .hint(format!("run `chmod 600 {shown}`")));
    }
    let public = PublicKey::from(private.public_key().key_data().clone());
    Ok(LoginKey { public, private: Some((path.to_owned(), Arc::new(private))) })
}

fn read_key_text(path: &Path) -> Result<String> {
    let bytes = read_small(path, 64 * 1024)
        .map_err(|error| error.hint("correct the key's path, or remove `key` and gcluster makes its own"))?;
    Ok(String::from_utf8_lossy(&bytes).trim().to_owned())
}

/// As EC2 takes it.
pub fn public_half_of(path: &Path) -> Result<String> {
    let key = public_half(path, &read_key_text(path)?)
        .filter(|key| key.algorithm().is_rsa() || key.algorithm() == Algorithm::Ed25519);
    let key = key.ok_or_else(|| {
        Error::usage(format!("{} is not an RSA or ed25519 key", path.display()))
            .hint("if it has a passphrase, name its .pub file")
    })?;
    PublicKey::from(key.key_data().clone()).to_openssh().context("cannot write out the public key")
}

/// Found without asking for a passphrase.
fn public_half(path: &Path, text: &str) -> Option<PublicKey> {
    let private = PrivateKey::from_openssh(text).ok().or_else(|| decode_secret_key(text, None).ok());
    let beside = || PublicKey::from_openssh(&read_key_text(&path.with_added_extension("pub")).ok()?).ok();
    private.map(|key| key.public_key().clone()).or_else(|| PublicKey::from_openssh(text).ok()).or_else(beside)
}

fn unlock(path: &Path, text: &str, ask: Option<Ask>) -> Result<PrivateKey> {
    let shown = path.display();
    let remedy = format!("run `ssh-add {shown}`, with its .pub file beside it");
    let Some(ask) = ask.filter(|_| std::io::stdin().is_terminal()) else {
        return Err(Error::usage(format!("the key {shown} has a passphrase")).hint(remedy));
    };
    let passphrase = ask(&format!("Passphrase for {shown}:"), true)?;
    decode_secret_key(text, Some(&passphrase))
        .map_err(|_| Error::usage(format!("that passphrase does not open {shown}")).hint(remedy))
}

async fn agent_keys() -> Vec<PublicKey> {
    let listing = async { AgentClient::connect_env().await?.request_identities().await };
    let identities = tokio::time::timeout(Duration::from_secs(5), listing).await;
    let identities = identities.ok().and_then(Result::ok).unwrap_or_default();
    let plain = identities.into_iter().filter_map(|identity| match identity {
        AgentIdentity::PublicKey { key, .. } => Some(key),
        AgentIdentity::Certificate { .. } => None,
    });
    plain.collect()
}
