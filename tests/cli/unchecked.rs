//! What was not checked is said, and `--deny unchecked` fails on it.

use crate::project::{Project, REDUCE, arrays, case_file};

/// Its loop has two ways in, so its analysis gives up.
const INCOMPLETE_PTX: &str = ".version 8.0 .target sm_80 .address_size 64
    .entry tangle(.param .u64 out) {
        .reg .b32 %t; .reg .b64 %out; .reg .pred %p;
        ld.param.u64 %out, [out];
        mov.u32 %t, %tid.x;
        setp.eq.u32 %p, %t, 0;
        @%p bra SECOND;
    FIRST:
        st.global.u32 [%out], %t;
    SECOND:
        ld.volatile.global.u32 %t, [%out];
        setp.eq.u32 %p, %t, 0;
        @%p bra FIRST;
    }";

const BITCODE: &[u8] = b"BC\xc0\xde\x35\x14\0\0";

/// Two clean shaders, each with a buffer at binding 0.
fn with_shaders() -> Project {
    let project = Project::with("build/reduce.spv", case_file(REDUCE, "fixed.opt.spv"));
    project.write("build/other.spv", case_file(REDUCE, "fixed.lines.spv"));
    project
}

#[test]
fn an_incomplete_kernel_and_unread_code_can_be_denied() {
    for (name, content, message) in [
        ("tangle.ptx", INCOMPLETE_PTX.as_bytes(), "could not be fully analysed: kernel `tangle`"),
        ("blas.bc", BITCODE, "LLVM bitcode"),
    ] {
        let project = with_shaders();
        project.run("build --deny unchecked").expect(0, "0 errors");
        project.write(&format!("build/vendor/{name}"), content);
        project.run("build").expect(0, name);
        project.run("build --deny Unchecked,warnings").expect(1, message);
        assert_eq!(project.json("build --deny unchecked")["notices"][0]["level"], "error");
        project.run("build missing.spv --deny unchecked").expect(2, message);

        project.write("kscan.toml", "deny_unchecked = true\n");
        project.run("build").expect(1, "because `unchecked` is denied");
        project.write("kscan.toml", "deny_unchecked = true\n[[ignore]]\npath = 'build/vendor'\nreason = 'not ours'");
        project.run("build").expect(0, name).expect_no("unused");
    }
}

#[test]
fn what_a_launch_gives_and_the_kernel_lacks_is_pointed_at() {
    let project = Project::with("arrays.spv", arrays("first.opt"));
    let scan = |stated: &str| {
        project.write("launch.toml", format!("[[launch]]\nkernel = 'main'\n{stated}"));
        let run = project.run("arrays.spv --launch launch.toml --allow out-of-bounds --deny unchecked --format json");
        run.expect(0, "findings").json()["notices"].take()
    };
    let mistaken = scan("bindings = [\n{ binding = 1, buffer = 4 }]");
    assert_eq!((&mistaken[0]["level"], &mistaken[0]["line"]), (&"warning".into(), &4.into()));
    assert_eq!(mistaken[0]["message"], "this is not checked: the kernel has no binding 1 in set 0");
    assert_eq!(mistaken[0]["notes"][0], "the launch leaves out binding 0 in set 0");

    let removed =
        scan("bindings = [{ binding = 0, buffer = 256 }, { binding = 1, buffer = 4 }]\nspec.7 = 1\npush = [1]");
    for (index, what) in ["binding 1 in set 0", "specialization constant 7", "push constants"].iter().enumerate() {
        assert_eq!(removed[index]["level"], "note");
        assert!(removed[index]["message"].as_str().unwrap().ends_with(what));
    }
    assert!(scan("bindings = [{ binding = 0, buffer = 256 }, { binding = 1 }]")[0].is_null());
}

#[test]
fn a_binding_that_one_of_a_launchs_kernels_has_is_no_surplus() {
    let project = with_shaders();
    project.write("build/arrays.spv", arrays("first.opt"));
    project.write("launch.toml", "[[launch]]\nkernel = 'main'\nbindings = [{ binding = 1, buffer = 4096 }]");
    project.run("build/arrays.spv --launch launch.toml").expect(1, "has no binding 1");
    project.run("build --launch launch.toml").expect_no("has no binding");
}

#[test]
fn a_glob_in_the_configuration_that_matches_nothing_is_pointed_at() {
    let project = with_shaders();
    project.write("launch.toml", "[[launch]]\nkernel = 'main'");
    project.write("kscan.toml", "[[launch]]\nmodule = 'redcue*'\nfile = 'launch.toml'");
    project.run("build").expect(0, "kscan.toml:2").expect(0, "matches no module, so launch.toml is not checked");
    project.run("build --deny unchecked").expect(1, "matches no module");
    project.run("build/reduce.spv --deny unchecked").expect(0, "0 errors").expect_no("matches no module");
}

#[test]
fn a_scan_of_one_file_does_not_fail_over_launches_for_others() {
    let project = with_shaders();
    project.write("build/unlaunched.spv", case_file(REDUCE, "fixed.debug.spv"));
    let launches =
        "[[launch]]\nmodule = 'reduce.spv'\nkernel = 'main'\n[[launch]]\nmodule = 'other'\nkernel = 'main'\n";
    project.write("launch.toml", launches);
    project.write("kscan.toml", "deny_unchecked = true\n[[launch]]\nmodule = '*'\nfile = 'launch.toml'");
    project.run("build").expect(0, "0 errors").expect_no("not checked");
    project.run("build/reduce.spv").expect(0, "note: not checked: 1 launch for");
    project.run("build/unlaunched.spv").expect(0, "note: not checked: 2 launches for");
    project.run("build/reduce.spv --launch launch.toml").expect(0, "warning: not checked: 1 launch for");
    // A file that is asked for by name, and then checks nothing at all.
    project.run("build/unlaunched.spv --launch launch.toml").expect(2, "this launch matches no kernel");

    project.write("launch.toml", launches.replacen("main", "mian", 1));
    project.run("build/reduce.spv").expect(2, "this launch matches no kernel");
    project.run("build/other.spv").expect(0, "0 errors");
    project.write("launch.toml", launches.replace("other", "ohter"));
    project.run("build").expect(2, "this launch matches no kernel");
}
