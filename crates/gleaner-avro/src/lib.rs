//! Reads the Avro container files that Iceberg and Paimon keep their manifests in.
//!
//! apache-avro parses each file's own schema, and has the codecs. This crate adds what a collector
//! needs: a file is read to its last byte or is an error, and no input ends the process.

mod container;
mod record;
mod value;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, LazyLock},
};

use apache_avro::{
    Schema,
    schema::{Name, RecordField, ResolvedSchema},
};

use quick_cache::sync::Cache;
use serde_json::Value;

pub use self::record::Record;
use self::{container::Container, value::Decoder};

const MAGIC: &[u8] = b"Obj\x01";

/// By their JSON. A table's files share a few.
static SCHEMAS: LazyLock<Cache<Vec<u8>, Arc<Schema>>> = LazyLock::new(|| Cache::new(256));

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("is empty")]
    Empty,
    #[error("is {0}, and only Avro manifests can be read")]
    OtherFormat(&'static str),
    #[error("is not an Avro file")]
    NotAvro,
    #[error("is cut short")]
    Truncated,
    #[error("cannot be decoded as Avro: {0}")]
    Undecodable(String),
    #[error("has no usable field {0}")]
    Field(String),
}

/// A file's schema.
pub struct Layout<'a>(&'a Schema);

impl Layout<'_> {
    /// The name of the field with Iceberg's `field-id`, in the record or one nested in it.
    pub fn name_of(&self, field_id: i64) -> Option<String> {
        find_field(self.0, field_id).map(|field| field.name.clone())
    }
}

/// Calls `prepare` with the schema, and then `visit` with each record in turn.
///
/// A file that was cut between two blocks still reads, so compare its size with the one on record.
pub fn read<S>(
    bytes: &[u8],
    prepare: impl FnOnce(Layout<'_>) -> Result<S, Error>,
    mut visit: impl FnMut(&S, Record<'_>) -> Result<(), Error>,
) -> Result<(), Error> {
    match bytes {
        [] => return Err(Error::Empty),
        [b'O', b'R', b'C', ..] => return Err(Error::OtherFormat("ORC")),
        [b'P', b'A', b'R', b'1', ..] => return Err(Error::OtherFormat("Parquet")),
        _ if !bytes.starts_with(MAGIC) => return Err(Error::NotAvro),
        _ => {}
    }
    let decode = || {
        let mut container = Container::open(&bytes[MAGIC.len()..])?;
        let schema = SCHEMAS.get_or_insert_with(container.schema, || parse(container.schema))?;
        let resolved = ResolvedSchema::try_from(&*schema).map_err(undecodable)?;
        let prepared = prepare(Layout(&schema))?;
        while let Some((count, records)) = container.next_block()? {
            let mut decoder = Decoder::new(resolved.get_names(), &records);
            for _ in 0..count {
                visit(&prepared, Record::new(&decoder.next(&schema)?)?)?;
            }
            if !decoder.is_at_end() {
                return Err(undecodable("a block holds more than it says"));
            }
        }
        Ok(())
    };
    catch_unwind(AssertUnwindSafe(decode))
        .unwrap_or_else(|_| Err(undecodable("the decoder gave up")))
}

fn parse(json: &[u8]) -> Result<Arc<Schema>, Error> {
    let mut json = serde_json::from_slice(json).map_err(undecodable)?;
    remove_defaults(&mut json);
    let schema = Schema::parse(json).map_err(undecodable)?;
    match is_recursive(&schema, &mut Vec::new()) {
        true => Err(undecodable("its schema contains itself")),
        false => Ok(Arc::new(schema)),
    }
}

/// No file needs its own. apache-avro expands each to check it, and they can double at each type.
fn remove_defaults(json: &mut Value) {
    match json {
        Value::Array(items) => items.iter_mut().for_each(remove_defaults),
        Value::Object(fields) => {
            fields.remove("default");
            fields.values_mut().for_each(remove_defaults);
        }
        _ => {}
    }
}

fn undecodable(cause: impl ToString) -> Error {
    Error::Undecodable(cause.to_string())
}

/// Data of such a schema can nest deeply enough to overflow the stack.
fn is_recursive<'a>(schema: &'a Schema, above: &mut Vec<&'a Name>) -> bool {
    match schema {
        Schema::Ref { name } => above.iter().any(|outer| outer.name() == name.name()),
        Schema::Array(array) => is_recursive(&array.items, above),
        Schema::Map(map) => is_recursive(&map.types, above),
        Schema::Union(union) => union.variants().iter().any(|inner| is_recursive(inner, above)),
        Schema::Record(record) => {
            above.push(&record.name);
            let found = record.fields.iter().any(|field| is_recursive(&field.schema, above));
            above.pop();
            found
        }
        _ => false,
    }
}

/// Outer fields first, since a partition's fields have ids from a range of their own.
fn find_field(schema: &Schema, field_id: i64) -> Option<&RecordField> {
    match schema {
        Schema::Union(union) => union.variants().iter().find_map(|one| find_field(one, field_id)),
        Schema::Record(record) => {
            let id = |field: &RecordField| field.custom_attributes.get("field-id")?.as_i64();
            let own = record.fields.iter().find(|field| id(field) == Some(field_id));
            own.or_else(|| record.fields.iter().find_map(|f| find_field(&f.schema, field_id)))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests;
