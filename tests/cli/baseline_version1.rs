//! Baselines of format version 1, which users have stored.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use crate::project::{Project, Run, arrays, bug_of, case_folder, checkout};

fn fixtures() -> PathBuf {
    checkout().join("tests/cli/version1")
}

fn entry(module: &str, bug: &str) -> String {
    format!("[[finding]]\nmodule = '{module}'\nkernel = 'main'\nrule = 'out-of-bounds'\nbug = '{bug}'\n")
}

fn with_entry(module: &str, bug: &str) -> Project {
    Project::with("known.toml", format!("version = 1\n{}", entry(module, bug)))
}

#[test]
fn every_entry_for_the_labelled_cases_still_accepts_its_bug() {
    let text = fs::read_to_string(fixtures().join("cases.toml")).unwrap();
    let stored: toml::Table = text.parse().unwrap();
    let entries = stored["finding"].as_array().unwrap();
    let project = Project::with("known.toml", &text);
    let mut config = String::new();
    for module in BTreeSet::from_iter(entries.iter().map(|entry| entry["module"].as_str().unwrap())) {
        let [case, build, launch] = module.split('+').collect::<Vec<_>>()[..] else { panic!("{module}") };
        project.write(&format!("build/{module}"), bug_of(&case_folder(case), build).unwrap());
        if launch == "launched" {
            let file = case_folder(case).join("bug.toml");
            config += &format!("[[launch]]\nmodule = '{module}'\nfile = '{}'\n", file.display());
        }
    }
    project.write("kscan.toml", config);
    let run = project.run("build --baseline known.toml --deny warnings --format short");
    run.expect(0, "0 errors").expect_no("known.toml");
}

#[test]
fn every_other_kind_of_entry_still_accepts_its_bug() {
    let run = Run::in_folder(&fixtures(), ". --no-config --launch forms.toml --baseline other-forms.toml");
    run.expect(0, "0 errors, 0 warnings, 11 suppressed").expect_no("other-forms.toml");
}

#[test]
fn an_entry_holds_across_builds_with_and_without_names() {
    for bug in ["write past the end of workgroup array `first`", "write past the end of workgroup array"] {
        for build in ["first.lines", "first.opt"] {
            let project = with_entry("fx", bug);
            project.write("release/fx.spv", arrays(build));
            project.run("release --baseline known.toml").expect(0, "1 suppressed");
        }
    }
}

#[test]
fn an_entry_accepts_no_other_array_and_no_other_access() {
    let project = with_entry("fx", "write past the end of workgroup array `first`");
    project.write("fx.spv", arrays("both.lines"));
    project.run("fx.spv --baseline known.toml").expect(1, "array `second`").expect(1, "1 suppressed");
    let project = with_entry("fx", "read past the end of workgroup array `first`");
    project.write("fx.spv", arrays("first.lines"));
    project.run("fx.spv --baseline known.toml").expect(1, "1 accepted finding no longer found");
}

#[test]
fn an_entry_that_fits_several_bugs_accepts_none_and_says_why() {
    let several: [&[(&str, &str)]; 3] = [
        &[("fx.spv", "both.opt")],
        &[("fx.blur.spv", "first.opt"), ("fx.sharpen.spv", "first.opt")],
        &[("a/fx.spv", "first.opt"), ("b/fx.spv", "first.opt")],
    ];
    for files in several {
        let project = with_entry("fx", "write past the end of workgroup array");
        files.iter().for_each(|(name, build)| project.write(name, arrays(build)));
        let run = project.run(". --baseline known.toml");
        run.expect(1, "fits 2 bugs, this among them, and cannot say which").expect(1, "`--write-baseline` writes");
        run.expect_no("suppressed").expect_no("no longer");
        project.run(". --write-baseline known.toml").expect(0, "accepted 2 findings");
        project.run(". --baseline known.toml").expect(0, "2 suppressed");
    }
}

#[test]
fn an_entry_of_an_unknown_form_opens_and_accepts_nothing() {
    let project = with_entry("fx", "something else");
    project.write("fx.spv", arrays("first.opt"));
    project.run("fx.spv --baseline known.toml").expect(1, "no longer found: out-of-bounds in fx");
    project.write("known.toml", project.read("known.toml").replace("out-of-bounds", "a-rule-of-another-release"));
    project.run("fx.spv --baseline known.toml").expect(1, "a-rule-of-another-release in fx");
}
