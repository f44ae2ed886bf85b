//! The output formats. After a change of wording, review the snapshots with `INSTA_UPDATE=always cargo test`.

use insta::assert_snapshot;
use kscan_rules::Rule;
use serde_json::{Value, json};

use crate::project::{Project, REDUCE, Run, case_file, case_folder, command, items, overflowing_ptx};

fn reduce(arguments: &str) -> Run {
    Run::in_folder(&case_folder(REDUCE), arguments)
}

#[test]
fn diagnostics_show_the_source_or_the_instructions() {
    assert_snapshot!("source", reduce("bug.lines.spv"));
    assert_snapshot!("spirv_listing", reduce("bug.opt.spv"));
    assert_snapshot!("ptx_listing", Project::with("fill.ptx", overflowing_ptx("fill", None)).run("fill.ptx"));
}

#[test]
fn short_and_github_give_one_line_for_each_finding() {
    let short = reduce("bug.lines.spv --format short").stdout;
    assert!(short.starts_with("kernel.comp:25:1: error[out-of-bounds]: "), "{short}");
    let github = reduce("bug.lines.spv --format github").stdout;
    assert!(github.starts_with("::error file=kernel.comp,line=25,title=kscan%3A out-of-bounds::"), "{github}");
    assert_eq!((short.lines().count(), github.lines().count()), (2, 2));
}

#[test]
fn json_has_the_fixed_fields() {
    let report = reduce("bug.lines.spv --format json").json();
    let finding = &report["findings"][0];
    let instance = json!({ "file": "bug.lines.spv", "module": "bug.lines.spv", "kernel": "main" });
    assert_eq!(finding["instances"], json!([instance]));
    for (field, value) in [("rule", "out-of-bounds"), ("level", "error"), ("file", "bug.lines.spv"), ("kernel", "main")]
    {
        assert_eq!(finding[field], value);
    }
    assert_eq!((&finding["source"]["file"], &finding["source"]["line"]), (&json!("kernel.comp"), &json!(25)));
    assert!(finding["witness"]["local_id"].is_array() && finding["message"].is_string());
    assert_eq!(
        (finding.get("confirmation"), report["summary"].get("device")),
        (Some(&Value::Null), Some(&Value::Null))
    );
    assert_eq!(report["summary"]["accesses"]["workgroup"]["flagged"], 1);
    assert_eq!(reduce("bug.opt.spv --format json").json()["findings"][0].get("source"), Some(&Value::Null));
}

#[test]
fn a_loose_ptx_file_with_no_line_information_is_its_own_source() {
    let report = Project::with("fill.ptx", overflowing_ptx("fill", None)).json("fill.ptx");
    assert_eq!(report["findings"][0]["source"], json!({ "file": "fill.ptx", "line": 14, "column": null }));
}

#[test]
fn sarif_has_rule_help_locations_and_a_fingerprint_that_outlasts_a_rebuild() {
    let sarif = |case, build| {
        let project = Project::with("build dir/module.spv", case_file(case, build));
        project.run(". --format sarif").json()["runs"][0].take()
    };
    let lines = sarif(REDUCE, "bug.lines.spv");
    let optimised = sarif(REDUCE, "bug.opt.spv");
    let rules = items(&lines["tool"]["driver"]["rules"]);
    assert_eq!(rules.len(), Rule::ALL.len());
    let result = &lines["results"][0];
    let rule = &rules[result["ruleIndex"].as_u64().unwrap() as usize];
    assert_eq!((&rule["id"], rule["help"]["markdown"].is_string()), (&result["ruleId"], true));
    let location = json!({ "artifactLocation": { "uri": "kernel.comp" }, "region": { "startLine": 25 } });
    assert_eq!(result["locations"][0]["physicalLocation"], location);
    let binary = &optimised["results"][0]["locations"][0]["physicalLocation"]["artifactLocation"]["uri"];
    assert_eq!(binary, "build%20dir/module.spv");
    assert_eq!(result["partialFingerprints"], optimised["results"][0]["partialFingerprints"]);

    let race = sarif("glsl-matvec-tile-reload", "bug.lines.spv");
    assert!(race["results"][0]["relatedLocations"][0]["message"]["text"].is_string());
}

#[test]
fn unknown_accesses_are_listed_on_request() {
    let gather = overflowing_ptx("gather", None).replace("mov.u32 %r1, %tid.x", "mov.u32 %r1, %clock");
    let project = Project::with("gather.ptx", gather);
    project.run("gather.ptx").expect(0, "1 unknown").expect_no("note[unknown]");
    project.run("gather.ptx --unknown").expect(0, "note[unknown]").expect(0, "st.shared.u32");
    assert_eq!(project.json("gather.ptx --unknown")["unknown"][0]["source"]["line"], 14);
}

#[test]
fn colour_is_off_in_a_pipe_and_under_no_color() {
    let is_coloured = |arguments: &str, variables: &[&str]| {
        let mut command = command(&case_folder(REDUCE), &format!("bug.opt.spv {arguments}"));
        Run::of(command.envs(variables.iter().map(|name| (name, "1")))).stdout.contains('\x1b')
    };
    assert!(!is_coloured("", &[]));
    assert!(is_coloured("", &["CLICOLOR_FORCE"]));
    assert!(!is_coloured("", &["CLICOLOR_FORCE", "NO_COLOR"]));
    assert!(!is_coloured("--color never", &["CLICOLOR_FORCE"]));
    assert!(is_coloured("--color always", &["NO_COLOR"]));
}

#[test]
fn each_command_has_the_summary_that_the_list_gives_it() {
    let help = reduce("--help").stdout;
    let listed = help.lines().skip_while(|&line| line != "Commands:").skip(1);
    let commands: Vec<_> = listed.map_while(|line| line.trim().split_once(' ')).collect();
    assert!(commands.len() > 5, "{help}");
    for (command, summary) in commands.into_iter().filter(|&(command, _)| command != "help") {
        reduce(&format!("{command} --help")).expect(0, summary.trim()).expect(0, "--color");
    }
}

#[test]
fn completions_know_the_options_and_the_rules() {
    for shell in ["bash", "zsh", "fish"] {
        reduce(&format!("completions {shell}")).expect(0, "write-baseline").expect(0, "data-race");
    }
}

#[test]
fn a_captured_this_is_one_finding_for_a_kernel_and_its_wrapper() {
    const OWN: &str = "_ZTSZNK5Track7amplifyEvEUliE_";
    const OTHER: &str = "_ZTSZNK5Track7amplifyEvEUliE0_";
    const WRAPPER: &str = "_ZTS7RoundedILi1EZNK5Track7amplifyEvEUliE_E";
    let entry = |(name, this): (&str, u32)| {
        format!(
            ".entry {name}(.param .align 8 .b8 closure[16]) {{
                .reg .b64 %this, %samples; .reg .b32 %gain;
                ld.param.u64 %this, [closure+{this}]; ld.global.u64 %samples, [%this]; ld.global.u32 %gain, [%this+8];
                st.global.u32 [%samples], %gain;
            }}\n"
        )
    };
    let kernels_of_findings = |entries: [(&str, u32); 2]| {
        let ptx = format!(".version 8.0 .target sm_80 .address_size 64\n{}", entries.map(entry).concat());
        let report: Value =
            serde_json::from_str(&Project::with("k.ptx", ptx).run("k.ptx --format json").stdout).unwrap();
        let kernels = |finding: &Value| items(&finding["instances"]).iter().map(|one| one["kernel"].clone()).collect();
        Value::Array(items(&report["findings"]).iter().map(kernels).collect())
    };
    assert_eq!(kernels_of_findings([(OWN, 0), (WRAPPER, 8)]), json!([[OWN, WRAPPER]]));
    assert_eq!(kernels_of_findings([(WRAPPER, 8), (OWN, 0)]), json!([[OWN, WRAPPER]]));
    assert_eq!(kernels_of_findings([(OTHER, 0), (WRAPPER, 8)]), json!([[OTHER], [WRAPPER]]));
}
