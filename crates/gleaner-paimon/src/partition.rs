//! Decodes a partition, for messages alone: no file is ever found or deleted by it. No I/O.

use std::fmt::{self, Write};

use crate::schema::Schema;

const SLOT: usize = 8;
const INLINE: u8 = 0x80;

pub(crate) struct Partition<'a> {
    schema: &'a Schema,
    values: Vec<(&'a str, Value<'a>)>,
}

enum Value<'a> {
    Null,
    Binary(&'a [u8]),
    Text(&'a [u8]),
    Integer(i64),
    /// Of a type that is shown as it is stored.
    Raw(&'a [u8]),
}

impl<'a> Partition<'a> {
    pub(crate) fn decode(schema: &'a Schema, encoded: &'a [u8]) -> Self {
        let row = encoded.get(4..).unwrap_or_default();
        // A header byte, a null bit for each field, and padding.
        let slots = (8 + schema.partition_keys().count()).div_ceil(64) * SLOT;
        let value = |at: usize, kind: &str| {
            if row.get(1 + at / 8)? >> (at % 8) & 1 == 1 {
                return Some(Value::Null);
            }
            let slot = row.get(slots + at * SLOT..)?.first_chunk::<SLOT>()?;
            let signed = |bits: u32| i64::from_le_bytes(*slot) << (64 - bits) >> (64 - bits);
            Some(match kind {
                "BINARY" | "VARBINARY" | "BYTES" => Value::Binary(of_any_length(row, slot)?),
                "CHAR" | "VARCHAR" | "STRING" => Value::Text(of_any_length(row, slot)?),
                "BOOLEAN" => Value::Text(if slot[0] == 0 { b"false" } else { b"true" }),
                "TINYINT" => Value::Integer(signed(8)),
                "SMALLINT" => Value::Integer(signed(16)),
                "INT" | "DATE" | "TIME" => Value::Integer(signed(32)),
                "BIGINT" => Value::Integer(signed(64)),
                _ => Value::Raw(slot),
            })
        };
        let keys = schema.partition_keys().enumerate();
        let values =
            keys.map(|(at, (key, kind))| (key, value(at, kind).unwrap_or(Value::Raw(row))));
        Self { schema, values: values.collect() }
    }

    pub(crate) fn is_binary(&self) -> bool {
        self.values.iter().any(|(_, value)| matches!(value, Value::Binary(_)))
    }

    /// About where a reader would look, with a `/` at the end.
    pub(crate) fn folder(&self) -> String {
        let segment = |(key, value): &(&str, Value<'_>)| match value {
            Value::Null => format!("{}={}/", escaped(key), self.schema.options.null_partition()),
            value => format!("{}={}/", escaped(key), escaped(&value.to_string())),
        };
        self.values.iter().map(segment).collect()
    }
}

/// Up to seven bytes lie in the slot. For more, it holds their offset and length.
fn of_any_length<'a>(row: &'a [u8], slot: &'a [u8; SLOT]) -> Option<&'a [u8]> {
    if slot[SLOT - 1] & INLINE != 0 {
        return slot.get(..usize::from(slot[SLOT - 1] & !INLINE));
    }
    let pointer = u64::from_le_bytes(*slot);
    row.get(usize::try_from(pointer >> 32).ok()?..)?.get(..usize::try_from(pointer as u32).ok()?)
}

fn escaped(text: &str) -> String {
    let escape = |c: char| match c.is_ascii_control() || "\"#%'*/:=?\\[]^{}".contains(c) {
        true => format!("%{:02X}", u32::from(c)),
        false => c.into(),
    };
    text.chars().map(escape).collect()
}

impl fmt::Display for Partition<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('{')?;
        for (at, (key, value)) in self.values.iter().enumerate() {
            let value = value.to_string();
            write!(f, "{}{key}={}", if at == 0 { "" } else { ", " }, value.escape_debug())?;
        }
        f.write_char('}')
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("null"),
            Self::Text(bytes) => f.write_str(&String::from_utf8_lossy(bytes)),
            Self::Integer(number) => number.fmt(f),
            Self::Binary(bytes) | Self::Raw(bytes) => {
                f.write_str("0x")?;
                bytes.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn schema() -> Schema {
        let field = |name, kind| serde_json::json!({"name": name, "type": kind});
        let fields = [field("n", "INT NOT NULL"), field("b", "VARBINARY(9)"), field("s", "STRING")];
        let schema = serde_json::json!({"fields": fields, "partitionKeys": ["s", "b", "n"]});
        serde_json::from_value(schema).unwrap()
    }

    #[test]
    fn long_short_and_negative_values_are_decoded() {
        let row = [
            &[0, 0, 0, 3][..],
            &[0; 8],
            &[8, 0, 0, 0, 32, 0, 0, 0],
            &[0xca, 0xfe, 0, 0, 0, 0, 0, 0x82],
            &[0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0],
            b"a/longer",
        ];
        let (schema, row) = (schema(), row.concat());
        let partition = Partition::decode(&schema, &row);
        assert_eq!(partition.to_string(), "{s=a/longer, b=0xcafe, n=-1}");
        assert_eq!(partition.folder(), "s=a%2Flonger/b=0xcafe/n=-1/");
    }

    proptest! {
        #![proptest_config(gleaner_testing::seeded())]

        #[test]
        fn any_bytes_give_one_folder_for_each_key(bytes: Vec<u8>) {
            prop_assert_eq!(Partition::decode(&schema(), &bytes).folder().matches('/').count(), 3);
        }
    }
}
