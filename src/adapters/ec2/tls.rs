//! The certificates of `AWS_CA_BUNDLE`.

use std::path::Path;
use std::sync::OnceLock;

use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::{Connector, tls};
use aws_smithy_runtime_api::client::http::{SharedHttpClient, SharedHttpConnector, http_client_fn};
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::adapters::http;
use crate::model::{Error, ErrorContext, Result};
use crate::ports::read_small;

/// Trusts them beside the system's, from now on. Returns a client for the SDK that does too.
pub fn trust(bundle: &Path) -> Result<SharedHttpClient> {
    let advise = |error: Error| error.hint("correct AWS_CA_BUNDLE, or the AWS profile's `ca_bundle`");
    let text = read_small(bundle, 16 << 20).map_err(advise)?;
    // The client would panic at a certificate that it cannot use.
    let mut roots = RootCertStore::empty();
    let are_usable = CertificateDer::pem_slice_iter(&text).all(|it| it.is_ok_and(|it| roots.add(it).is_ok()));
    if !are_usable || roots.is_empty() {
        return Err(advise(Error::usage(format!("{} is not a file of PEM certificates", bundle.display()))));
    }
    http::trust(&text);
    let store = tls::TrustStore::default().with_pem_certificate(text);
    let context = tls::TlsContext::builder().with_trust_store(store).build().context("cannot set up TLS")?;
    Ok(http_client_fn(move |settings, _| {
        static SHARED: OnceLock<SharedHttpConnector> = OnceLock::new();
        let connect = || {
            let provider = tls::Provider::Rustls(tls::rustls_provider::CryptoMode::AwsLc);
            let builder = Connector::builder().proxy_config(ProxyConfig::from_env());
            let builder = builder.connector_settings(settings.clone()).tls_provider(provider);
            SharedHttpConnector::new(builder.tls_context(context.clone()).build())
        };
        SHARED.get_or_init(connect).clone()
    }))
}
