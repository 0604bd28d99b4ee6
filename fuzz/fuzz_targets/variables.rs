//! Any value of any variable is used or warned about, at most once, without a crash or a hang.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    let variables = text.lines().filter_map(|line| line.split_once('='));
    let variables: Vec<(String, String)> = variables.map(|(name, value)| (name.into(), value.into())).collect();
    assert!(sched::settings::warnings_about(&variables).len() <= variables.len());
    sys::env::parse_size(text, 1);
});
