//! Links the unwinder statically on Linux. A build runs kscan once for each shader, so start-up is much of its cost,
//! and loading `libgcc_s.so` is the one part of that which the program itself cannot avoid.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("TARGET").is_ok_and(|target| target.ends_with("-linux-gnu")) {
        println!("cargo::rustc-link-arg-bins=-Wl,--push-state,--whole-archive,-l:libgcc_eh.a,--pop-state");
    }
}
