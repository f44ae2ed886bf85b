#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    kscan_fuzz::module(bytes);
});
