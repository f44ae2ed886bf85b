//! Scans compiled shaders from a `build.rs`, with `kscan-analyzer` and `kscan-rules` as build dependencies.
//!
//!     cargo run --example build_script -- corpus/cases/glsl-reduce-first-stride/bug.opt.spv

use std::error::Error;
use std::{env, fs};

use kscan_analyzer::Module;
use kscan_analyzer::launch::Target;
use kscan_rules::{Level, Options, scan_kernel};

fn main() -> Result<(), Box<dyn Error>> {
    // A build script would name the modules that it has just compiled.
    for path in env::args().skip(1) {
        let bytes = fs::read(&path)?;
        let module = Module::parse(&bytes)?;
        let options = Options { target: &Target::default(), launches: &[], list_unknown: false };
        for entry in 0..module.entries().len() {
            for finding in scan_kernel(&module, entry, &options).map_err(|error| error.message)?.findings {
                let kind = if finding.level == Level::Error { "error" } else { "warning" };
                println!("cargo::{kind}={path}: {}: {}", finding.rule, finding.message.escape_debug());
            }
        }
    }
    Ok(())
}
