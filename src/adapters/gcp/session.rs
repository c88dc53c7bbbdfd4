//! Credentials, the project and the region, and clients that are built when they are first needed.

use std::path::PathBuf;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant};

use google_cloud_auth::credentials::{Builder, CacheableResource, Credentials};
use google_cloud_billing_v1::client::CloudCatalog;
use google_cloud_compute_v1::client as compute;
use google_cloud_gax::error::Error as ApiError;
use google_cloud_gax::error::rpc::Status;
use google_cloud_gax::retry_policy::NeverRetry;
use reqwest::Method;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::{Mutex, OnceCell};

use crate::adapters::env::{self, variable};
use crate::adapters::{clock_skew, http};
use crate::model::{Error, ErrorContext, Kind, Location, Result, labels};

pub const LOG_IN: &str =
    "run `gcloud auth application-default login`, or point GOOGLE_APPLICATION_CREDENTIALS at a key file";
/// Waiting for an operation takes up to two minutes.
const LONGEST_CALL: Duration = Duration::from_secs(150);

/// gcloud's own setting, which may end in the API's path.
fn endpoint(service: &str) -> String {
    match variable(&format!("CLOUDSDK_API_ENDPOINT_OVERRIDES_{}", service.to_uppercase())) {
        Some(url) => url.splitn(4, '/').take(3).collect::<Vec<_>>().join("/"),
        None => format!("https://{service}.googleapis.com"),
    }
}

macro_rules! session {
    ($($name:ident: $client:ty = $service:literal,)*) => {
        pub struct Session {
            pub owner: String,
            credentials: Credentials,
            pub skew: AtomicI64,
            skew_measured: Mutex<Option<Instant>>,
            $($name: OnceCell<$client>,)*
        }

        impl Session {
            fn new(credentials: Credentials, owner: String) -> Self {
                Self { owner, credentials, skew: AtomicI64::new(0), skew_measured: Mutex::default(), $($name: OnceCell::new(),)* }
            }

            $(pub async fn $name(&self) -> Result<&$client> {
                let build = || {
                    let builder = <$client>::builder().with_endpoint(endpoint($service));
                    let builder = builder.with_credentials(self.credentials.clone());
                    builder.with_retry_policy(NeverRetry).with_attempt_timeout(LONGEST_CALL).build()
                };
                self.$name.get_or_try_init(build).await.context("cannot set up Google's client")
            })*
        }
    };
}

session! {
    accelerator_types: compute::AcceleratorTypes = "compute",
    advice: compute::Advice = "compute",
    disks: compute::Disks = "compute",
    firewalls: compute::Firewalls = "compute",
    global_operations: compute::GlobalOperations = "compute",
    images: compute::Images = "compute",
    instance_templates: compute::InstanceTemplates = "compute",
    instances: compute::Instances = "compute",
    machine_types: compute::MachineTypes = "compute",
    projects: compute::Projects = "compute",
    region_operations: compute::RegionOperations = "compute",
    regions: compute::Regions = "compute",
    reservations: compute::Reservations = "compute",
    resource_policies: compute::ResourcePolicies = "compute",
    subnetworks: compute::Subnetworks = "compute",
    zone_operations: compute::ZoneOperations = "compute",
    billing_catalog: CloudCatalog = "cloudbilling",
    iam: google_cloud_iam_admin_v1::client::Iam = "iam",
    resource_manager: google_cloud_resourcemanager_v3::client::Projects = "cloudresourcemanager",
}

impl Session {
    pub fn open() -> Result<Self> {
        let usual =
            std::env::home_dir().map(|home| home.join(".config/gcloud/application_default_credentials.json"));
        let file =
            variable("GOOGLE_APPLICATION_CREDENTIALS").map(PathBuf::from).or(usual.filter(|it| it.exists()));
        // Without a file, Google's library asks a metadata server, which only its own machines have.
        let vendor = || std::fs::read_to_string("/sys/devices/virtual/dmi/id/sys_vendor");
        if file.is_none() && !vendor().is_ok_and(|name| name.starts_with("Google")) {
            return Err(Error::new(Kind::Unavailable, "there are no Google Cloud credentials").hint(LOG_IN));
        }
        // The library's complaint could quote the file.
        let credentials = Builder::default().build().map_err(|_| {
            let path = file.clone().unwrap_or_default();
            Error::failed(format!("{} cannot be read as Google Cloud credentials", path.display()))
                .hint(LOG_IN)
        })?;
        let content = file.and_then(|file| serde_json::from_slice::<Value>(&std::fs::read(file).ok()?).ok());
        let named = ["client_email", "account"].into_iter().filter_map(|key| content.as_ref()?[key].as_str());
        let owner = named.filter_map(|address| address.split('@').next()).find(|name| !name.is_empty());
        Ok(Self::new(credentials, labels::fit(owner.unwrap_or(&env::local_user()))))
    }

    /// For a service that has no client here.
    pub async fn send_json<T: DeserializeOwned>(
        &self,
        service: &str,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<T, ApiError> {
        let client = http::client(reqwest::Client::builder()).map_err(ApiError::connect)?;
        let mut request = client.request(method, format!("{}/{path}", endpoint(service)));
        let signed = self.credentials.headers(Default::default()).await.map_err(ApiError::authentication)?;
        if let CacheableResource::New { data, .. } = signed {
            request = request.headers(data);
        }
        if let Some(body) = body {
            request = request.header("content-type", "application/json").body(body.to_string());
        }
        let reply = request.send().await.map_err(ApiError::io)?;
        let (status, headers) = (reply.status(), reply.headers().clone());
        let bytes = reply.bytes().await.map_err(ApiError::io)?;
        match Status::try_from(&bytes) {
            _ if status.is_success() => serde_json::from_slice(&bytes).map_err(ApiError::deser),
            Ok(cause) => {
                Err(ApiError::service_with_http_metadata(cause, Some(status.as_u16()), Some(headers)))
            }
            Err(_) => Err(ApiError::http(status.as_u16(), headers, bytes)),
        }
    }

    /// Again now and then, since a watcher runs for days and this machine's clock may be set meanwhile.
    pub async fn measure_skew(&self) {
        let mut measured = self.skew_measured.lock().await;
        if measured.is_none_or(|then| then.elapsed() > Duration::from_secs(30)) {
            if let Some(date) = http::date(&endpoint("compute")).await {
                self.skew.store(clock_skew(date), Ordering::Relaxed);
            }
            *measured = Some(Instant::now());
        }
    }
}

/// Fills in what the flags and the config leave to gcloud's variables.
pub fn complete(location: &Location) -> Result<Location> {
    let from_gcloud = ["GOOGLE_CLOUD_PROJECT", "CLOUDSDK_CORE_PROJECT"].into_iter().find_map(variable);
    let project = location.project.clone().or(from_gcloud).ok_or_else(|| {
        Error::usage("no Google Cloud project is named").hint("set `project` under [gcp], or pass --project")
    })?;
    let region = Some(location.region.clone()).filter(|it| !it.is_empty());
    let region = region.or(variable("CLOUDSDK_COMPUTE_REGION")).ok_or_else(|| {
        Error::usage("no Google Cloud region is named")
            .hint("set `region` under [gcp], or pass --region us-central1")
    })?;
    Ok(Location { region, project: Some(project), ..location.clone() })
}
