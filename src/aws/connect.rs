//! Builds the clients from the settings and AWS's own variables. It makes no request.

use std::sync::Arc;

use aws_config::retry::RetryConfig;
use aws_config::stalled_stream_protection::StalledStreamProtectionConfig;
use aws_config::{BehaviorVersion, ConfigLoader, Region, SdkConfig};
use aws_sdk_autoscaling::config::SharedHttpClient;
use aws_sdk_autoscaling::config::endpoint::{DefaultResolver, Params, ResolveEndpoint};
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use aws_smithy_http_client::tls::{Provider, TlsContext, TrustStore};
use aws_smithy_http_client::{Builder, Connector};
use aws_types::service_config::ServiceConfigKey;
use reqwest::{Certificate, Url, redirect};

use super::compute::Services;
use super::credentials::Cache;
use super::dry_run::{DryCompute, DryQueue};
use super::ec2::Ec2;
use super::error::cause;
use super::probe::Probe;
use super::region::region_in;
use super::sqs::Sqs;
use super::{Compute, Queue};

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Empty if it is not set.
    pub queue_url: String,
    pub region: Option<String>,
    /// One for all services.
    pub endpoint: Option<String>,
    pub dry_run: bool,
}

pub struct Connection {
    pub queue: Arc<dyn Queue>,
    pub compute: Arc<dyn Compute>,
    pub probe: Probe,
    pub region: String,
}

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("queue mode needs the queue's URL: set QUEUE_URL")]
    NoQueue,
    #[error("the queue's URL names no region: set AWS_REGION")]
    NoRegion,
    #[error("AWS_REGION is {0:?}, which is not the name of a region")]
    Region(String),
    #[error("the AWS endpoint (AWS_ENDPOINT or AWS_ENDPOINT_URL) is not an http or https URL")]
    Endpoint,
    #[error("cannot use AWS_CA_BUNDLE: {0}")]
    Bundle(String),
    #[error("cannot set up the AWS clients: {0}")]
    Client(String),
}

pub async fn connect(options: Options) -> Result<Connection, SetupError> {
    let bundle = std::env::var_os("AWS_CA_BUNDLE").filter(|path| !path.is_empty());
    let bundle = bundle.map(std::fs::read).transpose().map_err(|error| bad_bundle(&error))?;
    connect_with(aws_config::defaults(BehaviorVersion::latest()), bundle, options).await
}

/// `bundle` holds the only certificates to trust, in place of the system's.
pub(super) async fn connect_with(
    loader: ConfigLoader,
    bundle: Option<Vec<u8>>,
    options: Options,
) -> Result<Connection, SetupError> {
    let Options { queue_url: url, region, endpoint, dry_run } = options;
    if url.is_empty() {
        return Err(SetupError::NoQueue);
    }
    let region = region.or_else(|| region_in(&url)).ok_or(SetupError::NoRegion)?;
    if region.is_empty() || !region.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-') {
        return Err(SetupError::Region(region));
    }
    let mut loader = (loader.region(Region::new(region.clone())))
        .retry_config(RetryConfig::disabled())
        .stalled_stream_protection(StalledStreamProtectionConfig::disabled());
    if let Some(endpoint) = &endpoint {
        // The Go SDK takes a bare host, so existing settings may have one.
        let scheme = if endpoint.contains("://") { "" } else { "https://" };
        let endpoint = http_url(&format!("{scheme}{endpoint}"))?;
        // The SDK refuses to combine either of these with an endpoint of our choice.
        loader = loader.use_fips(false).use_dual_stack(false);
        loader = loader.endpoint_url(endpoint.as_str().trim_end_matches('/'));
    }
    let roots = bundle.as_deref().map(certificates).transpose()?;
    if let Some(bundle) = bundle {
        loader = loader.http_client(sdk_client_trusting(bundle)?);
    }
    let config = loader.load().await;

    let endpoint = ec2_endpoint(&config).await?;
    let source = (config.credentials_provider())
        .ok_or_else(|| SetupError::Client("there is no source of credentials".into()))?;
    let (http, credentials) = (ec2_client(&endpoint, roots)?, Cache::new(source.clone()));
    let ec2 = Ec2 { http, endpoint, region: region.clone(), credentials };
    let auto_scaling = aws_sdk_autoscaling::Client::new(&config);
    let sqs = aws_sdk_sqs::Client::new(&config);
    let probe = Probe { credentials: source, sqs: sqs.clone(), queue_url: url.clone() };
    let mut compute: Arc<dyn Compute> = Arc::new(Services { ec2, auto_scaling });
    let mut queue: Arc<dyn Queue> = Arc::new(Sqs { client: sqs, url });
    if dry_run {
        compute = Arc::new(DryCompute(compute));
        queue = Arc::new(DryQueue::new(queue));
    }
    Ok(Connection { queue, compute, probe, region })
}

fn http_url(text: &str) -> Result<Url, SetupError> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or(SetupError::Endpoint)
}

/// Chosen as the SDK chooses for its own clients.
pub(super) async fn ec2_endpoint(config: &SdkConfig) -> Result<Url, SetupError> {
    let key = ServiceConfigKey::builder().service_id("EC2").env("AWS_ENDPOINT_URL");
    let for_ec2 = (config.service_config().zip(key.profile("endpoint_url").build().ok()))
        .filter(|_| !config.get_origin("endpoint_url").is_client_config())
        .and_then(|(services, key)| services.load_config(key));
    if let Some(chosen) = for_ec2.as_deref().or(config.endpoint_url()) {
        return http_url(chosen);
    }
    // In every partition EC2's host differs from Auto Scaling's only in the service's name.
    let place = (Params::builder().set_region(config.region().map(ToString::to_string)))
        .set_use_fips(config.use_fips())
        .set_use_dual_stack(config.use_dual_stack())
        .build()
        .map_err(|error| SetupError::Client(cause(&error)))?;
    let sibling = DefaultResolver::new().resolve_endpoint(&place).await;
    let sibling = sibling.map_err(|error| SetupError::Client(cause(&*error)))?;
    http_url(&sibling.url().replacen("autoscaling", "ec2", 1))
}

fn ec2_client(
    endpoint: &Url,
    roots: Option<Vec<Certificate>>,
) -> Result<reqwest::Client, SetupError> {
    let builder = (reqwest::Client::builder().redirect(redirect::Policy::none()))
        .user_agent(concat!("lifeboat/", env!("CARGO_PKG_VERSION")));
    // The system's roots cost memory, and an image may have none.
    let builder = match roots.or_else(|| (endpoint.scheme() == "http").then(Vec::new)) {
        Some(roots) => builder.tls_certs_only(roots),
        None => builder,
    };
    builder.build().map_err(|error| SetupError::Client(cause(&error)))
}

/// Checks them too, because the SDK panics at a certificate that it cannot read.
fn certificates(bundle: &[u8]) -> Result<Vec<Certificate>, SetupError> {
    let roots = Certificate::from_pem_bundle(bundle).map_err(|error| bad_bundle(&error))?;
    if roots.is_empty() {
        return Err(SetupError::Bundle("it holds no PEM certificate".into()));
    }
    let trial = reqwest::Client::builder().tls_certs_only(roots.clone()).build();
    trial.map(|_| roots).map_err(|error| bad_bundle(&error))
}

/// The SDK's default client, proxy variables included, but for its roots.
fn sdk_client_trusting(bundle: Vec<u8>) -> Result<SharedHttpClient, SetupError> {
    let trust = TrustStore::empty().with_pem_certificate(bundle);
    let tls = TlsContext::builder().with_trust_store(trust).build().map_err(|e| bad_bundle(&e))?;
    Ok(Builder::new().build_with_connector_fn(move |settings, components| {
        let mut connector = (Connector::builder().proxy_config(ProxyConfig::from_env()))
            .tls_provider(Provider::Rustls(CryptoMode::AwsLc))
            .tls_context(tls.clone());
        connector.set_connector_settings(settings.cloned());
        connector.set_sleep_impl(components.and_then(|components| components.sleep_impl()));
        connector.build()
    }))
}

fn bad_bundle(error: &dyn std::error::Error) -> SetupError {
    SetupError::Bundle(cause(error))
}
