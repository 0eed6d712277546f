//! Where gleaner meets storage.
//!
//! A [`Backend`] holds a database's objects, and [`Records`] hold gleaner's own small documents,
//! changed by compare-and-swap. Both answer `None` for what is absent and an error for what could
//! not be read, and neither leaves the place that it was opened on.

#[cfg(feature = "cloud")]
mod action;
#[cfg(feature = "cloud")]
mod aws;
mod backend;
#[cfg(feature = "cloud")]
mod bucket;
#[cfg(feature = "cloud")]
mod connector;
pub mod disk;
#[cfg(feature = "cloud")]
pub mod dynamo;
mod error;
#[cfg(feature = "cloud")]
mod failure;
mod key;
mod location;
pub mod memory;
mod meter;
mod pace;
mod records;
#[cfg(feature = "cloud")]
mod routed;
mod time;
#[cfg(feature = "cloud")]
mod timeouts;
mod trash;
mod uri;
#[cfg(feature = "cloud")]
mod vended;

#[cfg(feature = "cloud")]
pub use aws::S3Settings;
pub use backend::{
    Arrival, Backend, Blob, Capabilities, Copied, DeleteOutcome, Deletion, Disposal, FileLock,
    Guard, History, Listing, NameFilter, Object, Removal, Space, Stamp,
};
#[cfg(feature = "cloud")]
pub use connector::{AwsAccess, Connector, Opened, Site, azure_account};
pub use error::{ErrorKind, Result, StoreError, root_cause};
pub use key::{Key, OWN_FOLDER};
pub use location::{Cloud, Location};
pub use meter::{Meter, Operation};
pub use pace::Pace;
pub use records::{Record, Records, Revision};
pub use time::{Clock, RuntimeClock, SystemClock, Timestamp};
pub use trash::TrashFolder;
pub use uri::{Uri, parse_location};

/// A build with no clouds is in no storage account.
#[cfg(not(feature = "cloud"))]
pub fn azure_account() -> Option<&'static str> {
    None
}
