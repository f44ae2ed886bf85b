//! Walks `corpus/cases`, with the criteria of `corpus/score cases` and `corpus/score contracts`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use serde::Deserialize;
use serde_json::Value;

use crate::project::{Run, case_folder, file_name, items, list};

/// Where a launch file gives a buffer's size, the one becomes the other.
const BOUNDS_RULES: [&str; 2] = ["out-of-bounds", "unguarded-index"];
const RULES_WITHOUT_WITNESS: [&str; 2] = ["invalid-launch", "unsupported-feature"];

// For a kernel with one bug.
const MOST_FINDINGS: usize = 10;
const MOST_RULES: usize = 3;

#[derive(Deserialize)]
struct Case {
    rule: String,
    evidence: String,
    lines: Vec<u64>,
    #[serde(skip)]
    folder: PathBuf,
}

#[test]
fn every_bug_is_found_on_its_line_in_every_build() {
    assert_no_faults(|case| {
        let runs = case.runs("bug", case.evidence == "binary").into_iter();
        runs.filter_map(|run| Some(format!("{run}: {}", case.fault_in(&case.alarms(&run), !run.contains(".opt."))?)))
            .collect()
    });
}

/// A few bugs need data or a layout that no launch file states, and stay warnings.
#[test]
fn most_bugs_are_errors_under_their_launch() {
    let is_error = |case: &&Case| {
        let has_error =
            |run: &String| case.alarms(run).iter().any(|each| case.is_hit(each) && each["level"] == "error");
        case.runs("bug", false).iter().all(has_error)
    };
    let cases = cases();
    let errors = cases.par_iter().filter(is_error).count();
    assert!(5 * errors >= 4 * cases.len(), "only {errors} of {}", cases.len());
}

#[test]
fn every_twin_is_clean() {
    assert_no_faults(|case| {
        let alarms = |run: String| case.alarms(&run).into_iter().map(move |each| format!("{run}: {}", each["message"]));
        case.runs("fixed", true).into_iter().flat_map(alarms).collect()
    });
}

/// A kernel whose analysis gave up has no findings either, and would pass for clean.
#[test]
fn every_kernel_is_analysed_to_the_end() {
    let report = Run::in_folder(&case_folder(""), "--format json .").json();
    let mut incomplete = items(&report["incomplete"]).to_vec();
    // The sources of the PTX cases still have their `#ifdef BUG`.
    incomplete.retain(|kernel| kernel["module"] != "kernel.ptx");
    assert!(incomplete.is_empty(), "{incomplete:#?}");
}

#[test]
fn every_good_launch_meets_its_contract() {
    assert_no_faults(|case| {
        case.broken_clauses("fixed").into_iter().map(|clause| format!("breaks {clause}")).collect()
    });
}

#[test]
fn every_launch_that_overruns_or_misaligns_breaks_a_clause() {
    assert_no_faults(|case| {
        let is_about_memory = BOUNDS_RULES.contains(&&*case.rule) || case.rule.starts_with("misaligned");
        let is_missed = is_about_memory && case.evidence == "launch" && case.broken_clauses("bug").is_empty();
        is_missed.then(|| "breaks no clause".to_owned()).into_iter().collect()
    });
}

fn cases() -> Vec<Case> {
    let read = |folder: PathBuf| Case {
        folder: folder.clone(),
        ..toml::from_str(&fs::read_to_string(folder.join("case.toml")).unwrap()).unwrap()
    };
    let cases: Vec<_> = list(&case_folder("")).into_iter().filter(|path| path.is_dir()).map(read).collect();
    assert!(!cases.is_empty());
    cases
}

#[track_caller]
fn assert_no_faults(faults: impl Fn(&Case) -> Vec<String> + Sync) {
    let named =
        |case: &Case| faults(case).iter().map(|fault| format!("{}: {fault}\n", file_name(&case.folder))).collect();
    let faults = cases().par_iter().map(named).collect::<Vec<String>>().concat();
    assert!(faults.is_empty(), "\n{faults}");
}

impl Case {
    /// `form` is `bug` or `fixed`.
    fn binaries(&self, form: &str) -> Vec<String> {
        let is_binary = |name: &String| name.starts_with(form) && (name.ends_with(".spv") || name.ends_with(".ptx"));
        let binaries: Vec<_> =
            list(&self.folder).iter().map(|path| file_name(path).to_owned()).filter(is_binary).collect();
        assert!(!binaries.is_empty(), "{} has no {form} binary", self.folder.display());
        binaries
    }

    /// The arguments of each scan of one form.
    fn runs(&self, form: &str, also_without_launch: bool) -> Vec<String> {
        let binaries = self.binaries(form);
        let launched = binaries.iter().map(|binary| format!("{binary} --launch {form}.toml"));
        launched.chain(binaries.iter().filter(|_| also_without_launch).cloned()).collect()
    }

    /// The errors and warnings of a scan, whose exit code must agree with them.
    fn alarms(&self, arguments: &str) -> Vec<Value> {
        let run = Run::in_folder(&self.folder, &format!("{arguments} --format json"));
        let mut findings = items(&run.json()["findings"]).to_vec();
        findings.retain(|finding| finding["level"] != "note");
        let expected = i32::from(findings.iter().any(|finding| finding["level"] == "error"));
        assert_eq!(run.code, expected, "{} {arguments}: {}", self.folder.display(), run.stderr);
        findings
    }

    fn is_hit(&self, finding: &Value) -> bool {
        let rule = finding["rule"].as_str().unwrap();
        rule == self.rule || (BOUNDS_RULES.contains(&rule) && BOUNDS_RULES.contains(&&*self.rule))
    }

    fn is_on_its_line(&self, finding: &Value) -> bool {
        let source = &finding["source"];
        let is_in_kernel =
            source["file"].as_str().is_some_and(|file| Path::new(file).file_stem() == Some("kernel".as_ref()));
        is_in_kernel && source["line"].as_u64().is_some_and(|line| self.lines.contains(&line))
    }

    fn fault_in(&self, alarms: &[Value], has_lines: bool) -> Option<String> {
        let hits: Vec<_> = alarms.iter().filter(|finding| self.is_hit(finding)).collect();
        let rules: BTreeSet<_> = alarms.iter().map(|finding| finding["rule"].as_str()).collect();
        if hits.is_empty() {
            Some(format!("missed {}", self.rule))
        } else if alarms.len() > MOST_FINDINGS || rules.len() > MOST_RULES {
            Some(format!("{} findings for one bug", alarms.len()))
        } else if !RULES_WITHOUT_WITNESS.contains(&&*self.rule) && hits.iter().any(|hit| hit["witness"].is_null()) {
            Some("no witness".to_owned())
        } else if has_lines && !self.lines.is_empty() && !hits.iter().any(|hit| self.is_on_its_line(hit)) {
            Some(format!("at {}, not on line {:?}", hits[0]["source"], self.lines))
        } else {
            None
        }
    }

    /// The clauses that a form's launch breaks. Each must be there without the launch too.
    fn broken_clauses(&self, form: &str) -> Vec<String> {
        let binary = self.binaries(form).into_iter().find(|name| name.contains(".opt.")).unwrap();
        let clauses = |launch: &str| -> Vec<Value> {
            let run = Run::in_folder(&self.folder, &format!("contract {binary} {launch} --format json"));
            items(&run.expect(0, "clauses").json()["kernels"])
                .iter()
                .flat_map(|kernel| items(&kernel["clauses"]).to_vec())
                .collect()
        };
        let stated = clauses("");
        let broken = clauses(&format!("--launch {form}.toml")).into_iter().filter(|clause| clause["holds"] == false);
        let texts: Vec<_> = broken.map(|clause| clause["text"].clone()).collect();
        assert!(
            texts.iter().all(|text| stated.iter().any(|clause| clause["text"] == *text)),
            "{}: {texts:?}",
            self.folder.display()
        );
        texts.iter().map(Value::to_string).collect()
    }
}
