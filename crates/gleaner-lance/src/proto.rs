//! The few fields of Lance's protobuf messages that a collector needs.
//!
//! Zero is a real value of every `optional` field: an index section usually lies at offset 0, and a
//! branch's first base has id 0. Taking either as absent would delete live files.

use std::collections::HashMap;

use bytes::Bytes;
use prost::Message;

#[derive(Message)]
pub(crate) struct Manifest {
    /// The schema's fields. They are only searched for a blob marker, so they stay encoded.
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub(crate) fields: Vec<Bytes>,
    /// Fragments are most of a manifest, so they stay encoded until they are asked for.
    #[prost(bytes = "bytes", repeated, tag = "2")]
    pub(crate) fragments: Vec<Bytes>,
    #[prost(uint64, tag = "3")]
    pub(crate) version: u64,
    #[prost(map = "string, bytes", tag = "5")]
    pub(crate) schema_metadata: HashMap<String, Vec<u8>>,
    #[prost(uint64, optional, tag = "6")]
    pub(crate) index_offset: Option<u64>,
    #[prost(message, optional, tag = "7")]
    pub(crate) committed: Option<Time>,
    #[prost(uint64, tag = "9")]
    pub(crate) reader_flags: u64,
    #[prost(uint64, tag = "10")]
    pub(crate) writer_flags: u64,
    #[prost(string, tag = "12")]
    pub(crate) transaction_file: String,
    #[prost(map = "string, string", tag = "16")]
    pub(crate) config: HashMap<String, String>,
    #[prost(message, repeated, tag = "18")]
    pub(crate) bases: Vec<Base>,
    #[prost(bytes = "bytes", optional, tag = "22")]
    pub(crate) fragment_tree: Option<Bytes>,
}

/// A part of [`Manifest::fragments`].
#[derive(Message)]
pub(crate) struct EncodedFragments {
    #[prost(bytes = "bytes", repeated, tag = "2")]
    pub(crate) fragments: Vec<Bytes>,
}

/// What [`EncodedFragments`] encodes.
#[derive(Message)]
pub(crate) struct Fragments {
    #[prost(message, repeated, tag = "2")]
    pub(crate) fragments: Vec<Fragment>,
}

#[derive(Message)]
pub(crate) struct Time {
    #[prost(int64, tag = "1")]
    pub(crate) seconds: i64,
    #[prost(int32, tag = "2")]
    pub(crate) nanos: i32,
}

#[derive(Clone, Message)]
pub(crate) struct Base {
    #[prost(uint32, tag = "1")]
    pub(crate) id: u32,
    #[prost(string, optional, tag = "2")]
    pub(crate) name: Option<String>,
    #[prost(bool, tag = "3")]
    pub(crate) is_dataset_root: bool,
    #[prost(string, tag = "4")]
    pub(crate) path: String,
}

#[derive(Message)]
pub(crate) struct Fragment {
    #[prost(uint64, tag = "1")]
    pub(crate) id: u64,
    #[prost(message, repeated, tag = "2")]
    pub(crate) files: Vec<DataFile>,
    #[prost(message, optional, tag = "3")]
    pub(crate) deletions: Option<DeletionFile>,
    #[prost(message, optional, tag = "6")]
    pub(crate) external_row_ids: Option<ExternalFile>,
    #[prost(message, optional, tag = "8")]
    pub(crate) external_update_versions: Option<ExternalFile>,
    #[prost(message, optional, tag = "10")]
    pub(crate) external_creation_versions: Option<ExternalFile>,
    #[prost(message, repeated, tag = "11")]
    pub(crate) overlays: Vec<Overlay>,
}

/// Earlier versions of the format let a fragment keep its row ids in such a file.
#[derive(Message)]
pub(crate) struct ExternalFile {
    /// Relative to the dataset's root.
    #[prost(string, tag = "1")]
    pub(crate) path: String,
}

#[derive(Message)]
pub(crate) struct Overlay {
    #[prost(message, optional, tag = "1")]
    pub(crate) file: Option<DataFile>,
}

#[derive(Message)]
pub(crate) struct DataFile {
    #[prost(string, tag = "1")]
    pub(crate) path: String,
    /// Zero if unknown.
    #[prost(uint64, tag = "6")]
    pub(crate) size: u64,
    #[prost(uint32, optional, tag = "7")]
    pub(crate) base: Option<u32>,
}

#[derive(Message)]
pub(crate) struct DeletionFile {
    #[prost(int32, tag = "1")]
    pub(crate) kind: i32,
    #[prost(uint64, tag = "2")]
    pub(crate) read_version: u64,
    #[prost(uint64, tag = "3")]
    pub(crate) id: u64,
    /// Relative to the dataset's root, in place of the derived name.
    #[prost(string, tag = "5")]
    pub(crate) path: String,
    #[prost(uint32, optional, tag = "7")]
    pub(crate) base: Option<u32>,
    /// A Roaring bitmap, in place of any file.
    #[prost(bytes = "bytes", tag = "8")]
    pub(crate) inline: Bytes,
}

#[derive(Message)]
pub(crate) struct IndexSection {
    #[prost(message, repeated, tag = "1")]
    pub(crate) indices: Vec<Index>,
}

#[derive(Message)]
pub(crate) struct Index {
    #[prost(message, optional, tag = "1")]
    pub(crate) uuid: Option<Uuid>,
    #[prost(uint32, optional, tag = "9")]
    pub(crate) base: Option<u32>,
    /// Older writers list no files.
    #[prost(message, repeated, tag = "10")]
    pub(crate) files: Vec<IndexFile>,
    #[prost(message, optional, tag = "6")]
    pub(crate) details: Option<IndexDetails>,
}

#[derive(Message)]
pub(crate) struct IndexDetails {
    #[prost(string, tag = "1")]
    pub(crate) type_url: String,
}

#[derive(Message)]
pub(crate) struct Uuid {
    #[prost(bytes = "vec", tag = "1")]
    pub(crate) bytes: Vec<u8>,
}

#[derive(Message)]
pub(crate) struct IndexFile {
    #[prost(string, tag = "1")]
    pub(crate) path: String,
}
