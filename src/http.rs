//! Small web requests, over the HTTPS stack that the AWS SDK already brings.

use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::{Connector, tls};
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorSettings, SharedHttpClient, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_types::byte_stream::ByteStream;
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::config::source::read_small;
use crate::error::{self, Context, Error, chain};

const DEADLINE: Duration = Duration::from_secs(10);

static AUTHORITIES: OnceLock<tls::TlsContext> = OnceLock::new();

fn connector(proxy: ProxyConfig, settings: HttpConnectorSettings) -> Connector {
    let provider = tls::Provider::Rustls(tls::rustls_provider::CryptoMode::AwsLc);
    let builder =
        Connector::builder().proxy_config(proxy).connector_settings(settings).tls_provider(provider);
    builder.tls_context(AUTHORITIES.get().cloned().unwrap_or_default()).build()
}

/// Trusts the certificates in this file beside the system's, from now on. Returns a client for AWS's SDK that does too.
pub fn trust(bundle: &Path) -> error::Result<SharedHttpClient> {
    let advise = |error: Error| error.hint("correct AWS_CA_BUNDLE, or the AWS profile's `ca_bundle`");
    let text = read_small(bundle, 16 << 20).map_err(advise)?;
    // The client would panic at a certificate that it cannot use.
    let mut roots = RootCertStore::empty();
    if !CertificateDer::pem_slice_iter(&text).all(|it| it.is_ok_and(|it| roots.add(it).is_ok()))
        || roots.is_empty()
    {
        return Err(advise(Error::usage(format!("{} is not a file of PEM certificates", bundle.display()))));
    }
    let context =
        tls::TlsContext::builder().with_trust_store(tls::TrustStore::default().with_pem_certificate(text));
    let _ = AUTHORITIES.set(context.build().context("cannot set up TLS")?);
    Ok(http_client_fn(|settings, _| {
        static SHARED: OnceLock<SharedHttpConnector> = OnceLock::new();
        SHARED
            .get_or_init(|| SharedHttpConnector::new(connector(ProxyConfig::from_env(), settings.clone())))
            .clone()
    }))
}

async fn send(method: &str, url: &str, proxy: ProxyConfig) -> Result<HttpResponse, String> {
    let mut request = HttpRequest::get(url).map_err(|error| chain(&error))?;
    request.set_method(method).map_err(|error| chain(&error))?;
    connector(proxy, Default::default()).call(request).await.map_err(|error| chain(&error))
}

async fn in_time<T>(work: impl Future<Output = Result<T, String>>) -> Result<T, String> {
    let late = || format!("no answer in {} s", DEADLINE.as_secs());
    tokio::time::timeout(DEADLINE, work).await.unwrap_or_else(|_| Err(late()))
}

/// The start of a page, fetched without any proxy.
pub async fn get_short_text_directly(url: &str) -> Result<String, String> {
    in_time(async {
        let response = send("GET", url, ProxyConfig::disabled()).await?;
        if !response.status().is_success() {
            return Err(format!("HTTP status {}", response.status()));
        }
        let (mut body, mut bytes) = (ByteStream::new(response.into_body()), Vec::new());
        while bytes.len() < 256
            && let Some(chunk) = body.try_next().await.map_err(|error| chain(&error))?
        {
            bytes.extend_from_slice(&chunk);
        }
        Ok(String::from_utf8_lossy(&bytes).trim().to_owned())
    })
    .await
}

/// Hands on a file piece by piece, after any redirects.
pub async fn download(url: &str, mut keep: impl FnMut(&[u8]) -> std::io::Result<()>) -> Result<(), String> {
    let mut url = url.to_owned();
    for _ in 0..10 {
        let response = in_time(send("GET", &url, ProxyConfig::from_env())).await?;
        match (response.status().as_u16(), response.headers().get("location")) {
            (300..400, Some(path)) if path.starts_with('/') => {
                url = url.splitn(4, '/').take(3).collect::<Vec<_>>().join("/") + path;
            }
            (300..400, Some(next)) => url = next.to_owned(),
            (200, _) => {
                let mut body = ByteStream::new(response.into_body());
                while let Some(chunk) =
                    in_time(async { body.try_next().await.map_err(|it| chain(&it)) }).await?
                {
                    keep(&chunk).map_err(|error| chain(&error))?;
                }
                return Ok(());
            }
            (status, _) => return Err(format!("HTTP status {status}")),
        }
    }
    Err("it redirects without end".into())
}

/// True only if the server itself says that there is no such file.
pub async fn is_missing(url: &str) -> bool {
    let response = in_time(send("HEAD", url, ProxyConfig::from_env())).await;
    response.is_ok_and(|response| matches!(response.status().as_u16(), 404 | 410))
}

/// The server's own time.
pub async fn date(url: &str) -> Option<i64> {
    use aws_smithy_types::date_time::{DateTime, Format};
    let response = in_time(send("HEAD", url, ProxyConfig::from_env())).await.ok()?;
    DateTime::from_str(response.headers().get("date")?, Format::HttpDate).ok().map(|date| date.secs())
}

/// Drops the parts of a URL that may hold a password or a signature.
pub fn without_secrets(url: &str) -> String {
    let url = url.split('?').next().unwrap_or_default();
    let (scheme, rest) = url.split_once("//").unwrap_or(("", url));
    let host_end = rest.find('/').unwrap_or(rest.len());
    let host_start = rest[..host_end].rfind('@').map_or(0, |at| at + 1);
    format!("{scheme}//{}", &rest[host_start..])
}
