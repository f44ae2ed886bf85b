//! Modules inside other files. The formats themselves are tested in `kscan_analyzer::container`.

use std::fs;

use object::write::{Object, StandardSection, Symbol, SymbolSection};
use object::{Architecture, BinaryFormat, Endianness, SymbolFlags, SymbolKind, SymbolScope};

use crate::project::{Project, REDUCE, case_file, file_name, items, list, overflowing_ptx};

const BITCODE: &[u8] = b"BC\xc0\xde\x35\x14\0\0";

fn library(data: &[(&str, &[u8])]) -> Vec<u8> {
    let mut object = Object::new(BinaryFormat::Elf, Architecture::X86_64, Endianness::Little);
    let section = object.section_id(StandardSection::ReadOnlyData);
    for (name, bytes) in data {
        let kind = SymbolKind::Data;
        let scope = SymbolScope::Dynamic;
        let flags = SymbolFlags::None;
        let name = name.as_bytes().to_vec();
        let value = object.append_section_data(section, bytes, 4);
        let size = bytes.len() as u64;
        let section = SymbolSection::Section(section);
        object.add_symbol(Symbol { name, value, size, kind, scope, weak: false, section, flags });
    }
    object.write().unwrap()
}

fn reductions() -> Project {
    let [bug, debug, fixed] = ["bug.opt.spv", "bug.debug.spv", "fixed.opt.spv"].map(|file| case_file(REDUCE, file));
    Project::with(
        "libreduce.so",
        library(&[("sum_f32", &bug), ("sum_fixed", &fixed), ("sum_alias", &bug), ("max", &debug)]),
    )
}

#[test]
fn one_bug_is_one_finding_that_names_every_module() {
    let report = reductions().json("libreduce.so --kernel sum");
    let [finding] = items(&report["findings"]) else { panic!("{report:#}") };
    assert_eq!((&finding["file"], &finding["module"]), (&"libreduce.so".into(), &"sum_f32".into()));
    let modules: Vec<_> = items(&finding["instances"]).iter().map(|instance| &instance["module"]).collect();
    assert_eq!(modules, ["sum_f32", "sum_alias"]);
    assert_eq!((&report["summary"]["modules"], &report["summary"]["kernels"]), (&3.into(), &2.into()));
}

#[test]
fn one_bug_in_two_architectures_is_one_finding() {
    let sm_80 = overflowing_ptx("fill", None) + "\0";
    let sm_90 = sm_80.replace("sm_80", "sm_90");
    let project = Project::with("libfill.so", library(&[("ampere", sm_80.as_bytes()), ("hopper", sm_90.as_bytes())]));
    project.run("libfill.so").expect(1, "2 kernels in 2 modules: 1 error").expect(1, "`fill` of hopper");
}

#[test]
fn bugs_of_unrelated_stripped_modules_are_not_merged() {
    let [reduce, matmul] = [REDUCE, "glsl-matmul-padded-stride"].map(|case| case_file(case, "bug.opt.spv"));
    let report = Project::with("lib.so", library(&[("reduce", &reduce), ("matmul", &matmul)])).json("lib.so");
    let findings = items(&report["findings"]);
    assert!(
        findings.len() >= 2 && findings.iter().all(|finding| items(&finding["instances"]).len() == 1),
        "{report:#}"
    );
}

#[test]
fn a_launch_picks_modules_by_their_symbol() {
    let project = reductions();
    let launch = "[[launch]]\nmodule = \"*_fixed\"\nkernel = \"main\"\nworkgroup = [7, 1, 1]\n";
    project.write("launch.toml", launch);
    let report = project.json("libreduce.so --launch launch.toml");
    let invalid = items(&report["findings"]).iter().filter(|finding| finding["rule"] == "invalid-launch");
    let modules: Vec<_> =
        invalid.flat_map(|finding| items(&finding["instances"])).map(|each| &each["module"]).collect();
    assert_eq!(modules, ["sum_fixed"]);
}

#[test]
fn unreadable_device_code_is_counted_and_named() {
    let project =
        Project::with("mixed.so", library(&[("sum", &case_file(REDUCE, "fixed.opt.spv")), ("blas_bc", BITCODE)]));
    project.write("foreign.so", library(&[("blas_bc", BITCODE)]));
    project.write("host.so", library(&[("table", b"1234")]));
    project.run("mixed.so").expect(0, "1 piece of LLVM bitcode (blas_bc)").expect(0, "1 not scanned");
    project.run("foreign.so").expect(2, "llvm-spirv");
    project.run("host.so").expect(2, "no SPIR-V or PTX");
}

#[test]
fn a_damaged_module_is_an_error_and_the_others_are_scanned() {
    let module = case_file(REDUCE, "bug.opt.spv");
    let project =
        Project::with("lib.so", library(&[("whole", &module), ("cut", &[&module[..400], &[0; 400]].concat())]));
    project.run("lib.so").expect(2, "lib.so: module `cut`: ").expect(2, "error[out-of-bounds]");
}

#[test]
fn extract_writes_each_module_inside_the_folder() {
    let module = case_file(REDUCE, "bug.opt.spv");
    let ptx = overflowing_ptx("fill", None);
    let data: [(&str, &[u8]); 4] =
        [("a/../../up", &module), ("Sum", &module), ("sum", &module), ("fill", ptx.as_bytes())];
    let project = Project::with("lib.so", library(&data));
    project.run("extract lib.so -o out/modules").expect(0, "fill.ptx");
    let written = list(&project.path("out/modules"));
    assert_eq!(
        written.iter().map(|path| file_name(path)).collect::<Vec<_>>(),
        ["Sum.spv", "a_.._.._up.spv", "fill.ptx", "sum-2.spv"]
    );
    assert_eq!(fs::read(&written[1]).unwrap(), module);
    assert_eq!(project.read("out/modules/fill.ptx"), ptx);
}

#[cfg(unix)]
#[test]
fn extract_does_not_write_through_a_link() {
    let project = reductions();
    project.write("precious", "kept");
    project.write("out/other", "");
    std::os::unix::fs::symlink("../precious", project.path("out/max.spv")).unwrap();
    project.run("extract libreduce.so -o out").expect(0, "max.spv");
    assert_eq!(project.read("precious"), "kept");
}

#[cfg(unix)]
#[test]
fn a_failed_extract_leaves_the_earlier_file_whole() {
    let project = reductions();
    project.write("out/max.spv", "earlier");
    project.run_after("trap '' XFSZ; ulimit -f 1", "extract libreduce.so -o out").expect(2, "max.spv");
    assert_eq!(project.read("out/max.spv"), "earlier");
    assert_eq!(list(&project.path("out")).len(), 1);
}
