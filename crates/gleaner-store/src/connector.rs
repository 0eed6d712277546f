//! From a location to an open store.

use std::{
    io,
    sync::{Arc, LazyLock},
};

use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use tokio::sync::OnceCell;

use crate::{
    aws::{Aws, S3Settings},
    backend::Backend,
    bucket::connect,
    disk::Disk,
    dynamo::Table,
    error::{ErrorKind, Result, StoreError},
    location::{Cloud, Location},
    meter::Meter,
    records::Records,
    routed::Routed,
    vended::Vended,
};

pub struct Opened {
    /// The canonical spelling of the location.
    pub name: String,
    pub backend: Arc<dyn Backend>,
    pub records: Arc<dyn Records>,
}

/// An open store, for a format whose records spell out locations.
#[derive(Clone)]
pub struct Site {
    pub backend: Arc<dyn Backend>,
    pub location: Location,
    /// For reading what lies outside the store. Nothing there is ever deleted.
    pub connector: Connector,
}

/// What AWS's usual variables and files say, for a client of another of its services.
pub struct AwsAccess {
    pub region: String,
    pub endpoint: Option<String>,
    pub credentials: SharedCredentialsProvider,
}

/// Opens stores and tables, which share one meter and one chain of AWS credentials.
#[derive(Clone, Default)]
pub struct Connector {
    meter: Meter,
    aws: Arc<OnceCell<Aws>>,
    /// In place of `aws`, for buckets.
    s3: Option<Arc<(S3Settings, OnceCell<Aws>)>>,
    vended: Vended,
}

/// The storage account that every `az://` location of this process is in, by Azure's variables.
pub fn azure_account() -> Option<&'static str> {
    static ACCOUNT: LazyLock<Option<String>> = LazyLock::new(connect::azure_account_name);
    ACCOUNT.as_deref()
}

impl Connector {
    pub fn meter(&self) -> &Meter {
        &self.meter
    }

    /// A connector for a store whose catalog has these settings, and vends keys of its own.
    pub fn for_catalog(&self, settings: S3Settings) -> Self {
        let s3 = (settings != S3Settings::default()).then(|| Arc::new((settings, OnceCell::new())));
        Self { s3, vended: Vended::default(), ..self.clone() }
    }

    /// Opens a directory or a bucket. This sends no request to a bucket.
    pub async fn open(&self, location: &Location) -> Result<Opened> {
        let meter = self.meter.clone();
        let (name, bucket) = match location {
            Location::Directory(path) => {
                let disk = Arc::new(Disk::open(path, meter)?);
                let name = disk.path().display().to_string();
                return Ok(Opened { name, backend: disk.clone(), records: disk });
            }
            Location::Bucket { cloud, bucket, prefix } => {
                let (name, prefix) = (location.to_string(), prefix.clone());
                let opened = match cloud {
                    Cloud::S3 => connect::s3(self.s3().await, &name, bucket, prefix, meter).await,
                    Cloud::Google => connect::google(&name, bucket, prefix, meter),
                    Cloud::Azure => connect::azure(&name, bucket, prefix, meter),
                };
                let (location, vended) = (location.clone(), self.vended.clone());
                (name, Arc::new(Routed { bucket: opened?, location, vended }))
            }
        };
        Ok(Opened { name, backend: bucket.clone(), records: bucket })
    }

    /// The folder that a symbolic link leads to, or `None` if it leads to a file.
    pub async fn follow(&self, link: &Location) -> Result<Option<Location>> {
        let Location::Directory(path) = link.clone() else { return Ok(None) };
        let resolve = move || path.canonicalize().map(|path| path.is_dir().then_some(path));
        let target = tokio::task::spawn_blocking(resolve).await.map_err(io::Error::from).flatten();
        let target =
            target.map_err(|cause| StoreError::new(ErrorKind::Unavailable, link, cause))?;
        Ok(target.map(Location::Directory))
    }

    /// Opens a DynamoDB table. This sends no request.
    pub async fn table(&self, name: &str) -> Table {
        Table::new(self.aws().await, name, self.meter.clone())
    }

    /// From now on, S3 requests for what lies in `folder` are signed with these. Each request
    /// asks for them, so the provider must cache.
    pub fn vend(&self, folder: &Location, credentials: Arc<dyn ProvideCredentials>) {
        self.vended.insert(folder, credentials);
    }

    /// Whether credentials have been vended for this very folder.
    pub fn has_vended(&self, folder: &Location) -> bool {
        self.vended.contains(folder)
    }

    /// Reads the settings for another AWS service. This sends no request.
    pub async fn aws_access(&self, service: &str, profile: Option<&str>) -> AwsAccess {
        let settings = S3Settings { profile: profile.map(Into::into), ..S3Settings::default() };
        let aws = match profile {
            Some(_) => &Box::pin(Aws::load(&settings)).await,
            None => self.aws().await,
        };
        let credentials = SharedCredentialsProvider::new(aws.credentials.clone());
        AwsAccess { region: aws.region(), endpoint: aws.endpoint(service), credentials }
    }

    async fn aws(&self) -> &Aws {
        self.aws.get_or_init(|| Box::pin(async { Aws::load(&S3Settings::default()).await })).await
    }

    async fn s3(&self) -> &Aws {
        match self.s3.as_deref() {
            Some((settings, aws)) => aws.get_or_init(|| Box::pin(Aws::load(settings))).await,
            None => self.aws().await,
        }
    }
}
