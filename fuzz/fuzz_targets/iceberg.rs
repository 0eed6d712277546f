#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| gleaner_iceberg::fuzzing::metadata(bytes));
