//! Plain web requests.

use std::sync::OnceLock;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, ClientBuilder, Method, Response, StatusCode};

use crate::model::{Result, error};
use crate::ports::{Sink, Web};

const TIMEOUT: Duration = Duration::from_secs(10);

static AUTHORITIES: OnceLock<Vec<Certificate>> = OnceLock::new();

/// Trusts these PEM certificates beside the system's, from now on.
pub fn trust(bundle: &[u8]) {
    let _ = AUTHORITIES.set(Certificate::from_pem_bundle(bundle).unwrap_or_default());
}

fn explain(error: reqwest::Error) -> String {
    match error {
        _ if error.is_timeout() => format!("no answer in {} s", TIMEOUT.as_secs()),
        _ if error.is_redirect() => "it redirects without end".into(),
        // A URL may hold a password or a signature.
        _ => error::chain(&error.without_url()),
    }
}

pub fn client(builder: ClientBuilder) -> reqwest::Result<Client> {
    let builder = builder.tls_certs_merge(AUTHORITIES.get().cloned().unwrap_or_default());
    builder.connect_timeout(TIMEOUT).read_timeout(TIMEOUT).build()
}

async fn send(builder: ClientBuilder, method: Method, url: &str) -> reqwest::Result<Response> {
    client(builder)?.request(method, url).send().await
}

async fn get(client: ClientBuilder, url: &str) -> Result<Response, String> {
    let response = send(client, Method::GET, url).await.map_err(explain)?;
    let status = response.status();
    if status.is_success() { Ok(response) } else { Err(format!("HTTP status {}", status.as_u16())) }
}

/// Of this server itself, wherever it redirects.
async fn head(url: &str) -> Option<Response> {
    send(Client::builder().redirect(Policy::none()), Method::HEAD, url).await.ok()
}

/// The start of a page, fetched without any proxy.
pub async fn get_short_text_directly(url: &str) -> Result<String, String> {
    let mut response =
        get(Client::builder().no_proxy().redirect(Policy::none()).timeout(TIMEOUT), url).await?;
    let mut bytes = Vec::new();
    while bytes.len() < 256
        && let Some(chunk) = response.chunk().await.map_err(explain)?
    {
        bytes.extend_from_slice(&chunk);
    }
    Ok(String::from_utf8_lossy(&bytes).trim().to_owned())
}

/// The server's own time.
pub async fn date(url: &str) -> Option<i64> {
    let response = head(url).await?;
    let date = response.headers().get("date")?.as_bytes();
    jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(date).ok().map(Timestamp::as_second)
}

pub struct Http;

#[async_trait]
impl Web for Http {
    async fn download(&self, url: &str, keep: Sink<'_, [u8], std::io::Result<()>>) -> Result<(), String> {
        let mut response = get(Client::builder(), url).await?;
        while let Some(chunk) = response.chunk().await.map_err(explain)? {
            keep(&chunk).map_err(|cause| error::chain(&cause))?;
        }
        Ok(())
    }

    async fn is_missing(&self, url: &str) -> bool {
        head(url).await.is_some_and(|it| matches!(it.status(), StatusCode::NOT_FOUND | StatusCode::GONE))
    }
}
