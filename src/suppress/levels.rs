//! The level of each rule: the finding's own, unless the configuration or the command line sets another.

use std::collections::BTreeMap;

use kscan_rules::{Finding, Level, Rule};

use crate::cli::{Denial, ScanArgs};
use crate::config::{Config, RuleLevel};
use crate::notice::Notice;

pub struct Levels {
    by_rule: BTreeMap<Rule, RuleLevel>,
    deny_warnings: bool,
    pub deny_unchecked: bool,
}

impl Levels {
    pub fn new(args: &ScanArgs, config: &Config) -> Result<Levels, Notice> {
        let by_rule = config.rules.iter().map(|(name, &level)| (name.0, level)).collect();
        let mut levels = Levels { by_rule, deny_warnings: config.deny_warnings, deny_unchecked: config.deny_unchecked };
        levels.by_rule.extend(args.allow.iter().map(|&rule| (rule, RuleLevel::Allow)));
        for &denial in &args.deny {
            match denial {
                Denial::Warnings => levels.deny_warnings = true,
                Denial::Unchecked => levels.deny_unchecked = true,
                Denial::Rule(rule) if args.allow.contains(&rule) => {
                    return Err(Notice::error(format!("`{rule}` is given to both --allow and --deny")));
                }
                Denial::Rule(rule) => drop(levels.by_rule.insert(rule, RuleLevel::Error)),
            }
        }
        Ok(levels)
    }

    /// `None` if the finding's rule is allowed.
    pub fn of(&self, finding: &Finding) -> Option<Level> {
        let level = match self.by_rule.get(&finding.rule) {
            None => finding.level,
            Some(RuleLevel::Allow) => return None,
            Some(RuleLevel::Note) => Level::Note,
            Some(RuleLevel::Warning) => Level::Warning,
            Some(RuleLevel::Error) => Level::Error,
        };
        Some(if self.deny_warnings && level == Level::Warning { Level::Error } else { level })
    }
}
