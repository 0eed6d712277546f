//! Checks the lengths and counts in a block before it is decoded.
//!
//! apache-avro allocates what each claims, up to 512 MiB a record, before it looks for the bytes.

use apache_avro::{
    Schema,
    schema::{DecimalSchema, InnerDecimalSchema, NamesRef, NamespaceRef, UuidSchema},
};

use crate::{
    Error,
    container::{counted, long, next_run, take},
    undecodable,
};

/// About what a decoded value takes, besides its own bytes and its field's name.
const VALUE_SIZE: usize = 64;
/// Nulls and empty records take no bytes, so a block's length alone does not bound its values.
const MOST_GROWTH: usize = 1024;
/// Beyond the decoder's own limit. Named types can nest more deeply than their JSON does.
const DEEPEST: usize = 64;

pub(crate) fn check(
    schema: &Schema,
    names: &NamesRef<'_>,
    count: usize,
    records: &[u8],
) -> Result<(), Error> {
    let mut walk = Walk { names, rest: records, room: records.len().saturating_mul(MOST_GROWTH) };
    (0..count).try_for_each(|_| walk.value(schema, None, 0))
}

struct Walk<'a> {
    names: &'a NamesRef<'a>,
    rest: &'a [u8],
    /// How much more memory the block's values may take.
    room: usize,
}

impl Walk<'_> {
    fn value(
        &mut self,
        schema: &Schema,
        namespace: NamespaceRef<'_>,
        depth: usize,
    ) -> Result<(), Error> {
        if depth > DEEPEST {
            return Err(undecodable("its values nest too deeply"));
        }
        self.spend(VALUE_SIZE)?;
        let rest = &mut self.rest;
        match schema {
            Schema::Null => Ok(()),
            Schema::Boolean => take(rest, 1).map(drop),
            Schema::Float => take(rest, 4).map(drop),
            Schema::Double => take(rest, 8).map(drop),
            Schema::Fixed(fixed)
            | Schema::Duration(fixed)
            | Schema::Uuid(UuidSchema::Fixed(fixed))
            | Schema::Decimal(DecimalSchema { inner: InnerDecimalSchema::Fixed(fixed), .. }) => {
                take(rest, fixed.size).map(drop)
            }
            Schema::Bytes | Schema::String | Schema::Uuid(_) | Schema::Decimal(_) => {
                counted(rest).map(drop)
            }
            Schema::BigDecimal => counted(&mut counted(rest)?).map(drop),
            Schema::Int
            | Schema::Long
            | Schema::Date
            | Schema::TimeMillis
            | Schema::TimeMicros
            | Schema::TimestampMillis
            | Schema::TimestampMicros
            | Schema::TimestampNanos
            | Schema::LocalTimestampMillis
            | Schema::LocalTimestampMicros
            | Schema::LocalTimestampNanos => long(rest).map(drop),
            Schema::Enum(choice) => {
                let symbol = chosen(rest, &choice.symbols)?;
                self.spend(symbol.len())
            }
            Schema::Union(union) => {
                let variant = chosen(rest, union.variants())?;
                self.value(variant, namespace, depth + 1)
            }
            Schema::Array(array) => {
                self.items(|walk| walk.value(&array.items, namespace, depth + 1))
            }
            Schema::Map(map) => self.items(|walk| {
                counted(&mut walk.rest)?;
                walk.value(&map.types, namespace, depth + 1)
            }),
            Schema::Record(record) => {
                let namespace = record.name.namespace().or(namespace);
                record.fields.iter().try_for_each(|field| {
                    self.spend(field.name.len())?;
                    self.value(&field.schema, namespace, depth + 1)
                })
            }
            Schema::Ref { name } => {
                let name = name.fully_qualified_name(namespace);
                let named =
                    self.names.get(&name).ok_or_else(|| undecodable("a type is unknown"))?;
                self.value(named, name.namespace(), depth + 1)
            }
        }
    }

    fn items(&mut self, item: impl Fn(&mut Self) -> Result<(), Error>) -> Result<(), Error> {
        while let Some(count) = next_run(&mut self.rest)? {
            (0..count).try_for_each(|_| item(self))?;
        }
        Ok(())
    }

    fn spend(&mut self, size: usize) -> Result<(), Error> {
        let room = self.room.checked_sub(size);
        self.room =
            room.ok_or_else(|| undecodable("a block claims more values than it can hold"))?;
        Ok(())
    }
}

fn chosen<'a, T>(rest: &mut &[u8], choices: &'a [T]) -> Result<&'a T, Error> {
    let chosen = usize::try_from(long(rest)?).ok().and_then(|at| choices.get(at));
    chosen.ok_or_else(|| undecodable("a value is none of its schema's choices"))
}
