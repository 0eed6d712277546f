//! What the property tests of the table formats' parsers share.

use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
    test_runner::RngSeed,
};

/// The same cases on every run, so that a failure needs no file to be repeated.
pub fn seeded() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// One of `samples` with a few bytes changed. Digits are the likeliest to leave JSON whole.
pub fn altered(samples: &'static [&'static [u8]]) -> impl Strategy<Value = Vec<u8>> {
    let changes = vec((any::<Index>(), prop_oneof![b'0'..=b'9', any::<u8>()]), 0..4);
    (select(samples), changes).prop_map(|(sample, changes)| {
        let mut bytes = sample.to_vec();
        for (at, byte) in changes {
            *at.get_mut(&mut bytes) = byte;
        }
        bytes
    })
}
