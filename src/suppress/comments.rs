//! `kscan: allow(rule)` comments in the source: on the finding's line, or alone on the line above it.

use std::collections::BTreeSet;

use crate::notice::Notice;
use crate::report::LocatedFinding;
use crate::source::SourceFile;

const MARK: &str = "kscan:";
const COMMENT_OPENERS: [&str; 3] = ["//", "/*", ";"];

#[derive(Default)]
pub struct Comments {
    seen: BTreeSet<Allowance>,
    used: BTreeSet<Allowance>,
}

/// One rule named in one comment.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Allowance {
    path: String,
    line: u32,
    rule: String,
}

pub fn allowances_in(source: &SourceFile) -> impl Iterator<Item = Allowance> {
    source.numbered_lines().flat_map(|(line, text)| allowances_on(source, line, text))
}

fn allowances_on(source: &SourceFile, line: u32, text: &str) -> impl Iterator<Item = Allowance> {
    let rules = rule_list(text).into_iter().flat_map(|list| list.split(','));
    rules.map(move |rule| Allowance { path: source.path.clone(), line, rule: rule.trim().to_ascii_lowercase() })
}

fn rule_list(line: &str) -> Option<&str> {
    let (code, comment) = line.split_once(MARK)?;
    let list = comment.trim_start().strip_prefix("allow")?.trim_start().strip_prefix('(')?.split_once(')')?.0;
    COMMENT_OPENERS.iter().any(|opener| code.contains(opener)).then_some(list)
}

impl Comments {
    pub fn note_seen(&mut self, allowances: Vec<Allowance>) {
        self.seen.extend(allowances);
    }

    pub fn suppress(&mut self, located: &LocatedFinding) -> bool {
        let Some((location, source)) = located.location().and_then(|place| Some((place, place.source.as_ref()?)))
        else {
            return false;
        };
        let is_only_a_comment =
            |text: &&str| COMMENT_OPENERS.iter().any(|opener| text.trim_start().starts_with(opener));
        let above = location.line.saturating_sub(1);
        let lines =
            [(location.line, source.line(location.line)), (above, source.line(above).filter(is_only_a_comment))];
        let allowance = (lines.into_iter())
            .flat_map(|(line, text)| allowances_on(source, line, text.unwrap_or_default()))
            .find(|allowance| allowance.rule == located.finding.rule.name());
        allowance.map(|allowance| self.used.insert(allowance)).is_some()
    }

    pub fn unused(&self) -> impl Iterator<Item = Notice> {
        self.seen.difference(&self.used).map(|Allowance { path, line, rule }| {
            let cause = if rule.parse::<kscan_rules::Rule>().is_ok() {
                "it matches no finding"
            } else {
                "there is no such rule"
            };
            Notice::warning(format!("unused comment `kscan: allow({rule})` on line {line}: {cause}")).about(path)
        })
    }
}
