//! The documentation says what the program does.

use std::{env, fs};

use kscan_rules::Rule;

use crate::project::{Project, Run, case_folder, checkout, file_name, items, list};

fn page(path: &str) -> String {
    fs::read_to_string(checkout().join(path)).unwrap().replace("\r\n", "\n")
}

/// Pages are brought up to date in the same way as the snapshots.
fn assert_page(path: &str, expected: &str) {
    if env::var_os("INSTA_UPDATE").is_some_and(|mode| mode == "always") {
        fs::write(checkout().join(path), expected).unwrap();
    }
    assert!(page(path) == expected, "{path} is out of date: run `INSTA_UPDATE=always cargo test`, and review it");
}

/// The fenced blocks of a page that are marked with `language`.
fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    page.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

#[test]
fn the_rules_page_is_what_explain_prints() {
    let printed = Run::in_folder(checkout(), "explain --all").stdout;
    assert_page("docs/rules.md", &printed);
    for rule in Rule::ALL {
        Run::in_folder(checkout(), "explain").expect(0, rule.summary());
        assert!(
            printed.contains(&Run::in_folder(checkout(), &format!("explain {rule}")).expect(0, rule.name()).stdout)
        );
    }
}

#[test]
fn each_rules_example_is_a_case_that_it_finds() {
    for rule in Rule::ALL {
        let case = case_folder(rule.example_case());
        let binary = list(&case).into_iter().find(|path| file_name(path).starts_with("bug.opt.")).unwrap();
        let finds = |launch| {
            let report = Run::in_folder(&case, &format!("{} {launch} --format json", file_name(&binary))).json();
            items(&report["findings"]).iter().any(|finding| finding["rule"] == rule.name())
        };
        assert!(finds("") || finds("--launch bug.toml"), "{rule}");
    }
}

#[test]
fn the_output_shown_in_the_docs_is_real() {
    for path in ["README.md", "docs/launch-files.md"] {
        let text = page(path);
        let [shown] = blocks(&text, "console")[..] else { panic!("{path} should have one `console` block") };
        let command = shown.lines().next().unwrap();
        let output = Run::in_folder(checkout(), command.strip_prefix("$ kscan ").unwrap()).stdout;
        assert_page(path, &text.replace(shown, &format!("{command}\n{output}")));
    }
}

#[test]
fn the_configuration_in_the_docs_is_valid() {
    let project = Project::with("kscan.toml", blocks(&page("docs/configuration.md"), "toml")[0]);
    project.write("kscan-baseline.toml", "version = 1");
    project.write("launch/matmul.toml", blocks(&page("docs/launch-files.md"), "toml")[0]);
    project.write("shaders/fill.ptx", crate::project::overflowing_ptx("fill", None));
    project.run("shaders/fill.ptx").expect(1, "1 kernel in 1 module");
}
