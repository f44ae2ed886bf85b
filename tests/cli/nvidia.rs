//! Cubins, fatbins and cached PTX, as NVIDIA's tools make them.

use std::fs;

use kscan_analyzer::container;

use crate::project::{Project, Run, checkout, items};

fn scan(arguments: &str) -> Run {
    Run::in_folder(&checkout().join("tests/cli/nvidia"), &format!("--no-config {arguments}"))
}

fn fixture(name: &str) -> Vec<u8> {
    fs::read(checkout().join("tests/cli/nvidia").join(name)).unwrap()
}

#[test]
fn the_ptx_in_a_cubin_is_read() {
    for file in ["with-ptx.cubin", "with-ptx.fatbin"] {
        scan(&format!("{file} --deny unchecked")).expect(0, "write past the end of workgroup array `tile`");
    }
    scan("without-ptx.cubin").expect(2, "with no PTX");
}

#[test]
fn the_kernels_that_a_linked_cubin_has_no_ptx_for_are_named() {
    scan("linked.cubin").expect(0, "kernel `shift`").expect(0, "with no PTX (clear)");
}

#[test]
fn ptx_and_cubins_behind_a_checksum_are_read() {
    let checksum = "da39a3ee5e6b4b0d3255bfef95601890afd80709".as_bytes();
    for name in ["shift.ptx", "with-ptx.cubin"] {
        let project = Project::with("cache/key.cubin", [checksum, &fixture(name)].concat());
        project.run("cache --deny unchecked").expect(0, "workgroup array `tile`");
    }
    Project::with("notes", "deadbeef and more\n.version 8.0").run("notes").expect(2, "not SPIR-V, PTX");
}

#[test]
fn a_cubin_beside_its_own_ptx_is_neither_unread_nor_scanned_twice() {
    let ptx = String::from_utf8(fixture("shift.ptx")).unwrap();
    for cubin in ["with-ptx.cubin", "without-ptx.cubin"] {
        let project = Project::with("cache/shift.sm_90.cubin", fixture(cubin));
        project.write("cache/shift.ptx", &ptx);
        project.run("cache --deny unchecked").expect(0, "1 kernel in 1 module");
    }
    for (cubin, another, outcome) in [
        ("with-ptx.cubin", ptx.replace("[256]", "[512]"), "2 kernels in 2 modules"),
        ("without-ptx.cubin", ptx.replace("sm_90", "sm_80"), "1 not scanned"),
        ("without-ptx.cubin", ptx.replace("shift", "rotate"), "1 not scanned"),
    ] {
        let project = Project::with("cache/shift.cubin", fixture(cubin));
        project.write("cache/shift.ptx", another);
        project.run("cache").expect(0, outcome);
    }
}

#[test]
fn a_damaged_cubin_is_never_a_pass() {
    let cubin = fixture("with-ptx.cubin");
    for length in [20, 64, cubin.len() / 2] {
        Project::with("cut.cubin", &cubin[..length]).run("cut.cubin").expect(2, "cut.cubin").expect_no("internal");
    }
}

#[test]
fn machine_code_beside_older_ptx_is_named() {
    for file in ["ptx80-sass80-sass90.fatbin", "ptx90-sass90a.fatbin"] {
        scan(file).expect(0, "1 piece of NVIDIA machine code (SASS) beside PTX for an older architecture (sm_90)");
        scan(&format!("{file} --deny unchecked")).expect(1, "1 not scanned");
    }
    scan("sass80-ptx90.fatbin --deny unchecked").expect(0, "0 errors");
}

#[test]
fn a_target_needs_one_entry_of_a_fatbin_that_runs_on_it() {
    scan("ptx75-ptx90.fatbin --target sm_80 --deny unchecked").expect(0, "2 kernels in 2 modules: 0 errors");
    scan("ptx75-ptx90.fatbin --target sm_70").expect(1, "unsupported-feature");
    scan("sass80-ptx90.fatbin --target sm_86").expect(0, "the machine code that the target runs");
    scan("sass80-ptx90.fatbin --target sm_86 --deny unchecked").expect(1, "the machine code that the target runs");
    scan("sass80-ptx90.fatbin --target sm_75").expect(1, "unsupported-feature");
    scan("sass80-ptx90.fatbin --target sm_90 --deny unchecked").expect(0, "0 errors");
}

#[test]
fn the_limits_of_a_target_hold_for_the_entry_that_it_picks() {
    let project = Project::with("clear.fatbin", fixture("ptx75-ptx90.fatbin"));
    for (device, picked) in [("sm_80", "sm_75"), ("sm_100", "sm_90")] {
        let target = format!("[target]\narch = '{device}'\nmax_workgroup = 32\n");
        project.write("launch.toml", target + "[[launch]]\nkernel = 'clear'\nworkgroup = [64]\n");
        let report = project.json("clear.fatbin --launch launch.toml");
        let modules: Vec<_> = items(&report["findings"][0]["instances"]).iter().map(|each| &each["module"]).collect();
        assert_eq!(modules, [picked]);
    }
}

#[test]
fn damage_anywhere_in_a_cubin_never_panics_or_invents_modules() {
    let cubin = fixture("with-ptx.cubin");
    for at in 0..cubin.len() {
        let mut damaged = cubin.clone();
        damaged[at] ^= 0xff;
        let stored = container::index(&damaged, &|_| ()).unwrap_or_default().stored;
        assert!(stored.iter().map(|each| each.unpack(&damaged).modules.len()).sum::<usize>() <= 1);
    }
}
