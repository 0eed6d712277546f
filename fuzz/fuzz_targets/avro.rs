//! Avro files, through each reader of manifests and their lists.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    gleaner_iceberg::fuzzing::avro(bytes);
    gleaner_paimon::fuzzing::avro(bytes);
});
