//! Packs the names and tags of a listing, which differ mostly in hashes, UUIDs and counters.
//!
//! A text's *shape* is the text without those digits, such as `data-########-####-#.parquet`. Each
//! shape is stored once, and a packed text is its shape's number and two digits to a byte. Text that
//! is not mostly such digits is stored as it is.

use std::collections::HashMap;

use prost::encoding::{decode_varint, encode_varint};

/// Stands for a digit in a shape. No UTF-8 has this byte.
const BLANK: u8 = 0xff;
const DIGITS: &[u8; 16] = b"0123456789abcdef";
/// Each digit's value, by its byte. A lookup does not branch, and a hash's digits cannot be predicted.
const VALUES: [Option<u8>; 256] = {
    let (mut values, mut value) = ([None; 256], 0);
    while value < DIGITS.len() {
        values[DIGITS[value] as usize] = Some(value as u8);
        value += 1;
    }
    values
};
/// A shorter run of letters alone is likely to be a part of a word, as `da` is of `data`.
const MIN_RUN_OF_LETTERS: usize = 4;
/// A writer has a few. So many can be numbered in two bytes.
const MAX_SHAPES: usize = 16_000;
/// In the place of a shape's number. The text's length and its bytes follow.
const PLAIN: u64 = 0;

#[derive(Default)]
pub(crate) struct Shapes {
    /// Each with the number of bytes that its digits take. Packed texts count them from 1.
    all: Vec<(Box<[u8]>, usize)>,
    numbers: HashMap<Box<[u8]>, u64>,
}

#[derive(Clone, Copy)]
pub(crate) struct PackedText<'a> {
    /// Plain text is its own shape, and has no blanks.
    shape: &'a [u8],
    digits: &'a [u8],
}

impl Shapes {
    pub(crate) fn pack(&mut self, text: &str, packed: &mut Vec<u8>) {
        let (shape, digits) = split(text);
        let is_mostly_digits = digits.len() * 2 > text.len();
        let number = is_mostly_digits.then(|| self.number(&shape, digits.len())).flatten();
        encode_varint(number.unwrap_or(PLAIN), packed);
        if number.is_some() {
            packed.extend(digits.chunks(2).map(|pair| pair[0] | pair.get(1).unwrap_or(&0) << 4));
        } else {
            encode_varint(text.len() as u64, packed);
            packed.extend_from_slice(text.as_bytes());
        }
    }

    /// Takes one text from the start of `packed`, where [`Self::pack`] must have put it.
    pub(crate) fn take<'a>(&'a self, packed: &mut &'a [u8]) -> PackedText<'a> {
        let (shape, digits): (&[u8], &[u8]);
        match decode_varint(packed).unwrap_or_default() {
            PLAIN => {
                let length = decode_varint(packed).unwrap_or_default();
                ((shape, *packed), digits) = (packed.split_at(length as usize), &[]);
            }
            number => {
                let (known, length) = &self.all[number as usize - 1];
                (shape, (digits, *packed)) = (known, packed.split_at(*length));
            }
        }
        PackedText { shape, digits }
    }

    /// `None` if the shape is new and there is no room for it.
    fn number(&mut self, shape: &[u8], digits: usize) -> Option<u64> {
        let known = self.numbers.get(shape).copied();
        if known.is_some() || self.all.len() == MAX_SHAPES {
            return known;
        }
        self.all.push((shape.into(), digits.div_ceil(2)));
        self.numbers.insert(shape.into(), self.all.len() as u64);
        Some(self.all.len() as u64)
    }
}

impl PackedText<'_> {
    /// Without unpacking, since a mark asks once for each reference.
    pub(crate) fn is(self, text: &str) -> bool {
        self.shape.len() == text.len() && self.bytes().zip(text.bytes()).all(|(a, b)| a == b)
    }

    pub(crate) fn unpack(self) -> String {
        String::from_utf8(self.bytes().collect()).unwrap_or_default()
    }

    fn bytes(self) -> impl Iterator<Item = u8> {
        let mut next = 0;
        self.shape.iter().map(move |&byte| {
            if byte != BLANK {
                return byte;
            }
            let digit = self.digits[next / 2] >> (next % 2 * 4) & 15;
            next += 1;
            DIGITS[usize::from(digit)]
        })
    }
}

/// The shape of `text`, and the value of each digit that it leaves out.
fn split(text: &str) -> (Vec<u8>, Vec<u8>) {
    let (mut shape, mut digits) = (text.as_bytes().to_vec(), Vec::with_capacity(text.len()));
    for run in shape.split_mut(|byte| VALUES[usize::from(*byte)].is_none()) {
        if run.len() >= MIN_RUN_OF_LETTERS || run.iter().any(u8::is_ascii_digit) {
            digits.extend(run.iter().map(|digit| VALUES[usize::from(*digit)].unwrap_or(0)));
            run.fill(BLANK);
        }
    }
    (shape, digits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_writers_names_take_a_byte_for_two_digits() {
        let uuid = "0b5e1f4c-aaaa-4bcd-8123-0123456789ab";
        for (name, digits) in [
            (format!("data-{uuid}-17.parquet"), 34),
            (format!("00003-1207-{uuid}-0-00001.parquet"), 47),
            (format!("part-00000-{uuid}-c000.snappy.parquet"), 41),
            (format!("version:{uuid}"), 32),
            ("00011010101100000111100136b20b4acd888a86d07a9a6cba.lance".into(), 50),
            ("etag:9e107d9d372bb6826bd81d3542a419d6-12".into(), 34_usize),
        ] {
            let mut packed = Vec::new();
            Shapes::default().pack(&name, &mut packed);
            assert_eq!(packed.len(), 1 + digits.div_ceil(2), "{name}");
        }
    }

    #[test]
    fn texts_come_back_when_there_is_no_room_for_their_shapes() {
        let letters = ('\u{4e00}'..).take(MAX_SHAPES + 10);
        let texts: Vec<_> = letters.map(|letter| format!("{letter}12345")).collect();
        let (mut shapes, mut packed) = (Shapes::default(), Vec::new());
        texts.iter().for_each(|text| shapes.pack(text, &mut packed));
        assert_eq!(shapes.all.len(), MAX_SHAPES);
        let mut rest = &packed[..];
        assert!(texts.iter().all(|text| shapes.take(&mut rest).unpack() == *text));
    }
}
