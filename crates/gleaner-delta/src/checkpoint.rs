//! The actions in the Parquet files of a checkpoint. No I/O.
//!
//! Most of such a file is statistics. Only the columns that are named here are fetched and decoded,
//! unless the file is being checked.

use std::{collections::HashMap, ops::Range};

use bytes::Bytes;
use parquet::{
    errors::Result,
    file::metadata::{ColumnChunkMetaData, FooterTail, ParquetMetaDataReader},
};

use crate::{
    action::{Actions, FileAction, Properties, Protocol},
    columns::{Cells, Column, invalid, range_of},
    vector::Descriptor,
};

const ROWS_AT_ONCE: usize = 2_048;
const TAIL_BYTES: usize = 8;

const SIDECAR: &str = "sidecar.path";
const COLUMNS: [&str; 18] = [
    SIDECAR,
    "add.path",
    "add.size",
    "add.deletionVector.storageType",
    "add.deletionVector.pathOrInlineDv",
    "add.deletionVector.offset",
    "remove.path",
    "remove.deletionTimestamp",
    "remove.deletionVector.storageType",
    "remove.deletionVector.pathOrInlineDv",
    "remove.deletionVector.offset",
    "protocol.minReaderVersion",
    "protocol.minWriterVersion",
    "protocol.readerFeatures",
    "protocol.writerFeatures",
    "metaData.id",
    "metaData.configuration.key",
    "metaData.configuration.value",
];

/// Which actions to read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wanted {
    All,
    /// All, and the columns that only other readers use must decode too.
    AllChecked,
    Sidecars,
}

/// A row group, before its columns have been fetched.
pub(crate) struct RowGroup {
    rows: usize,
    /// One with no name is only checked.
    chunks: Vec<(Option<&'static str>, ColumnChunkMetaData)>,
}

/// The rows of a row group that are yet to be decoded.
pub(crate) struct Rows {
    left: usize,
    columns: HashMap<&'static str, Column>,
    to_check: Vec<Column>,
}

/// How many bytes at the end of a file describe it. `end` has at least its last eight.
pub(crate) fn footer_length(end: &[u8]) -> Result<usize> {
    let tail = FooterTail::try_new(end.last_chunk().ok_or_else(|| invalid("it is cut short"))?)?;
    if tail.is_encrypted_footer() {
        return Err(invalid("it is encrypted"));
    }
    Ok(tail.metadata_length() + TAIL_BYTES)
}

/// `end` has at least the last [`footer_length`] bytes of the file.
pub(crate) fn row_groups(end: &[u8], wanted: Wanted) -> Result<Vec<RowGroup>> {
    let start = end.len().checked_sub(footer_length(end)?);
    let footer = &end[start.ok_or_else(|| invalid("it is cut short"))?..end.len() - TAIL_BYTES];
    let named = |chunk: &ColumnChunkMetaData| {
        let name = name_of(chunk.column_path().parts());
        let is_wanted = match wanted {
            Wanted::All => name.is_some(),
            Wanted::AllChecked => true,
            Wanted::Sidecars => name == Some(SIDECAR),
        };
        is_wanted.then(|| (name, chunk.clone()))
    };
    let mut groups = Vec::new();
    for group in ParquetMetaDataReader::decode_metadata(footer)?.row_groups() {
        let chunks: Vec<_> = group.columns().iter().filter_map(named).collect();
        if !chunks.is_empty() {
            groups.push(RowGroup { rows: group.num_rows().try_into()?, chunks });
        }
    }
    Ok(groups)
}

/// Writers differ in what they call the inner levels of a list or a map, so those are left out.
fn name_of(path: &[String]) -> Option<&'static str> {
    let name = match &path.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["protocol", list, ..] => format!("protocol.{list}"),
        ["metaData", "configuration", _, "key" | "keys"] => "metaData.configuration.key".into(),
        ["metaData", "configuration", _, _] => "metaData.configuration.value".into(),
        path => path.join("."),
    };
    COLUMNS.into_iter().find(|known| *known == name)
}

impl RowGroup {
    /// Where its columns lie in a file of `size` bytes.
    pub(crate) fn ranges(&self, size: u64) -> Result<Vec<Range<u64>>> {
        let within = |range: Range<u64>| match range.end <= size {
            true => Ok(range),
            false => Err(invalid("a column lies beyond its end")),
        };
        self.chunks.iter().map(|(_, chunk)| within(range_of(chunk)?)).collect()
    }

    /// `fetched` has the bytes of each of [`Self::ranges`].
    pub(crate) fn open(&self, fetched: Vec<Bytes>) -> Result<Rows> {
        let mut rows = Rows { left: self.rows, columns: HashMap::new(), to_check: Vec::new() };
        for ((name, chunk), bytes) in self.chunks.iter().zip(fetched) {
            let column = Column::open(chunk, self.rows, bytes)?;
            match name {
                Some(name) => _ = rows.columns.insert(name, column),
                None => rows.to_check.push(column),
            }
        }
        Ok(rows)
    }
}

impl Rows {
    pub(crate) fn is_empty(&self) -> bool {
        self.left == 0
    }

    pub(crate) fn next_batch(&mut self) -> Result<Actions> {
        let rows = self.left.min(ROWS_AT_ONCE);
        self.left -= rows;
        self.to_check.iter_mut().try_for_each(|column| column.check(rows))?;
        let mut batch = Batch { rows, columns: &mut self.columns };
        Ok(Actions {
            adds: batch.files("add")?,
            removes: batch.files("remove")?,
            sidecars: values(batch.texts(SIDECAR)?),
            protocol: batch.protocol()?,
            properties: batch.properties()?,
            ..Actions::default()
        })
    }
}

/// The next `rows` of each column. Each must be read once, so that all stay in step. A column that
/// the file lacks is null throughout.
struct Batch<'a> {
    rows: usize,
    columns: &'a mut HashMap<&'static str, Column>,
}

impl Batch<'_> {
    fn texts(&mut self, name: &str) -> Result<Cells<String>> {
        self.columns.get_mut(name).map_or(Ok(Vec::new()), |column| column.texts(self.rows))
    }

    fn numbers(&mut self, name: &str) -> Result<Cells<i64>> {
        self.columns.get_mut(name).map_or(Ok(Vec::new()), |column| column.numbers(self.rows))
    }

    fn files(&mut self, action: &str) -> Result<Vec<FileAction>> {
        let column = |field| format!("{action}.{field}");
        let mut size = by_row(self.numbers(&column("size"))?);
        let mut deleted_at = by_row(self.numbers(&column("deletionTimestamp"))?);
        let mut storage_type = by_row(self.texts(&column("deletionVector.storageType"))?);
        let mut vector = by_row(self.texts(&column("deletionVector.pathOrInlineDv"))?);
        let mut offset = by_row(self.numbers(&column("deletionVector.offset"))?);
        let mut files = Vec::new();
        for path in self.texts(&column("path"))? {
            let descriptor = Descriptor {
                storage_type: storage_type(path.row).unwrap_or_default(),
                path_or_inline_dv: vector(path.row).unwrap_or_default(),
                offset: offset(path.row),
            };
            let (size, deleted_at) = (size(path.row), deleted_at(path.row));
            let vector = descriptor.id().map_err(invalid)?;
            files.push(FileAction { path: path.value, vector, size, deleted_at });
        }
        Ok(files)
    }

    fn protocol(&mut self) -> Result<Option<Protocol>> {
        let reader = values(self.numbers("protocol.minReaderVersion")?).into_iter().max();
        let writer = values(self.numbers("protocol.minWriterVersion")?).into_iter().max();
        let reader_features = Some(values(self.texts("protocol.readerFeatures")?));
        let writer_features = Some(values(self.texts("protocol.writerFeatures")?));
        Ok(reader.zip(writer).map(|(min_reader_version, min_writer_version)| Protocol {
            min_reader_version,
            min_writer_version,
            reader_features,
            writer_features,
        }))
    }

    fn properties(&mut self) -> Result<Option<Properties>> {
        let is_there = !self.texts("metaData.id")?.is_empty();
        let values = self.texts("metaData.configuration.value")?.into_iter();
        let mut values: HashMap<_, _> = values.map(|cell| (cell.place, cell.value)).collect();
        let keys = self.texts("metaData.configuration.key")?.into_iter();
        Ok(is_there.then(|| keys.map(|key| (key.value, values.remove(&key.place))).collect()))
    }
}

fn values<T>(cells: Cells<T>) -> Vec<T> {
    cells.into_iter().map(|cell| cell.value).collect()
}

/// Gives the value of each row that it is asked for, in rising order.
fn by_row<T>(cells: Cells<T>) -> impl FnMut(usize) -> Option<T> {
    let mut cells = cells.into_iter().peekable();
    move |row| {
        while cells.next_if(|cell| cell.row < row).is_some() {}
        cells.next_if(|cell| cell.row == row).map(|cell| cell.value)
    }
}
