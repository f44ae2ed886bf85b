//! Links kscan on Linux so that it starts soon. A build runs it once for each shader, so that is much of its cost.

use std::env;
use std::path::Path;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-changed=link/hot.ld");
    if !variable("TARGET").ends_with("-linux-gnu") {
        return;
    }
    // Spares the loading of `libgcc_s.so`.
    println!("cargo::rustc-link-arg-bins=-Wl,--push-state,--whole-archive,-l:libgcc_eh.a,--pop-state");

    // A scan runs a quarter of the code. With that in one piece, it takes half as many page faults on code.
    let script = format!("-T{}", Path::new(&variable("CARGO_MANIFEST_DIR")).join("link/hot.ld").display());
    if variable("PROFILE") == "release" && linker_takes(&script) {
        println!("cargo::rustc-link-arg-bins={script}");
    }
}

/// Links an empty program as this build will link kscan. gold and mold refuse a script that places sections.
fn linker_takes(argument: &str) -> bool {
    let source = Path::new(&variable("OUT_DIR")).join("empty.rs");
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.arg(&source).args(["--out-dir", &variable("OUT_DIR"), "--target", &variable("TARGET")]);
    rustc.args(variable("CARGO_ENCODED_RUSTFLAGS").split_terminator('\x1f'));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.arg(format!("-Clink-arg={argument}"));
    std::fs::write(source, "fn main() {}").and_then(|()| rustc.output()).is_ok_and(|output| output.status.success())
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}
