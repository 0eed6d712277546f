//! Builds the clients for each cloud.

use std::{sync::Arc, time::Duration};

use object_store::{
    BackoffConfig, ClientOptions, ObjectStore, RetryConfig,
    aws::AmazonS3Builder,
    azure::{AzureConfigKey, MicrosoftAzureBuilder},
    client::HttpConnector,
    gcp::GoogleCloudStorageBuilder,
    signer::Signer,
};

use super::{Bucket, Deleter, failure::Service, s3::S3, signed::SignedDeletes, transport::Watcher};
use crate::{
    ErrorKind, Key, Meter, Result, StoreError,
    aws::{Aws, CONNECT_TIMEOUT, REQUEST_TIMEOUT},
};

impl Bucket {
    pub(crate) fn s3(
        aws: &Aws,
        name: &str,
        bucket: &str,
        prefix: Key,
        meter: Meter,
    ) -> Result<Self> {
        let (endpoint, watcher) =
            (aws.endpoint("S3"), Watcher::new(meter, Some(aws.s3_pool.clone())));
        let mut builder = AmazonS3Builder::new()
            .with_bucket_name(bucket)
            .with_region(aws.region())
            .with_credentials(Arc::new(aws.credentials.clone()))
            .with_client_options(client_options(name, endpoint.as_deref())?)
            .with_http_connector(watcher.clone())
            .with_retry(retries())
            // It deletes only gleaner's own records, one at a time.
            .with_disable_bulk_delete(true);
        if let Some(endpoint) = &endpoint {
            builder = builder.with_endpoint(endpoint);
        }
        let objects = Arc::new(builder.build().map_err(unusable(name))?);
        let service =
            Service::new(name, endpoint.as_deref(), format!("in region {}", aws.region()));
        let s3 = S3::new(aws, endpoint, bucket, service.clone(), watcher.clone());
        Ok(Self { objects, prefix, service, clock: watcher.clock, deleter: Deleter::S3(s3) })
    }

    pub(crate) fn azure(name: &str, container: &str, prefix: Key, meter: Meter) -> Result<Self> {
        let builder = MicrosoftAzureBuilder::from_env();
        let endpoint = builder.get_config_value(&AzureConfigKey::Endpoint);
        let options = client_options(name, endpoint.as_deref())?;
        let watcher = Watcher::new(meter, None);
        let built = builder
            .with_container_name(container)
            .with_client_options(options.clone())
            .with_http_connector(watcher.clone())
            .with_retry(retries())
            .build();
        let service = Service::new(name, endpoint.as_deref(), "in Azure".into());
        Self::signing(built.map_err(unusable(name))?, prefix, service, watcher, &options)
    }

    pub(crate) fn google(name: &str, bucket: &str, prefix: Key, meter: Meter) -> Result<Self> {
        let (options, watcher) = (client_options(name, None)?, Watcher::new(meter, None));
        let built = GoogleCloudStorageBuilder::from_env()
            .with_bucket_name(bucket)
            .with_client_options(options.clone())
            .with_http_connector(watcher.clone())
            .with_retry(retries())
            .build();
        let service = Service::new(name, None, "in Google Cloud".into());
        Self::signing(built.map_err(unusable(name))?, prefix, service, watcher, &options)
    }

    fn signing(
        store: impl ObjectStore + Signer,
        prefix: Key,
        service: Service,
        watcher: Watcher,
        options: &ClientOptions,
    ) -> Result<Self> {
        let objects = Arc::new(store);
        let client = watcher.connect(options).map_err(unusable(&service.name))?;
        let deleter = Deleter::Signed(SignedDeletes::new(objects.clone(), client));
        Ok(Self { objects, prefix, service, clock: watcher.clock, deleter })
    }
}

fn client_options(name: &str, endpoint: Option<&str>) -> Result<ClientOptions> {
    let scheme = endpoint.map(|text| url::Url::parse(text).map(|url| url.scheme().to_owned()));
    let is_plain = match scheme.as_ref().map(|scheme| scheme.as_deref()) {
        Some(Ok("http")) => true,
        Some(Ok("https")) | None => false,
        Some(_) => {
            let cause = "its endpoint is not a URL. Write it as https://HOST or http://HOST:PORT";
            return Err(StoreError::new(ErrorKind::Misconfigured, name, cause));
        }
    };
    let options = ClientOptions::new().with_allow_http(is_plain);
    Ok(options.with_connect_timeout(CONNECT_TIMEOUT).with_timeout(REQUEST_TIMEOUT))
}

/// Brief, so that an outage is reported within seconds. The scheduler has its own back-off.
fn retries() -> RetryConfig {
    let backoff = BackoffConfig {
        init_backoff: Duration::from_millis(100),
        max_backoff: Duration::from_secs(1),
        base: 2.0,
    };
    RetryConfig { backoff, max_retries: 4, retry_timeout: Duration::from_secs(10) }
}

/// The builder's own words are left out: given a key in place of its file's path, they quote it.
fn unusable(name: &str) -> impl Fn(object_store::Error) -> StoreError {
    move |_| {
        let variables = match name.split(':').next() {
            Some("az") => "AZURE_STORAGE_ACCOUNT_NAME, and AZURE_STORAGE_ACCOUNT_KEY or its like",
            Some("gs") => "GOOGLE_APPLICATION_CREDENTIALS, which is the path of a key file",
            _ => "the AWS variables",
        };
        let cause = format!("no client can be built. Check {variables}, and the CA certificates");
        StoreError::new(ErrorKind::Misconfigured, name, cause)
    }
}
