//! `kscan.toml`: a project's levels, ignores, target and launch files.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use kscan_rules::Rule;
use serde::{Deserialize, Deserializer, de};
use toml::Spanned;
use wildmatch::WildMatch;

use crate::cli::{self, KernelArgs};
use crate::input::text::TextFile;
use crate::notice::Notice;

const FILE_NAME: &str = "kscan.toml";

/// Paths are as they were written; [`Config::resolve`] makes them usable.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub target: Option<String>,
    pub baseline: Option<PathBuf>,
    pub source_roots: Vec<PathBuf>,
    pub deny_warnings: bool,
    pub deny_unchecked: bool,
    pub rules: BTreeMap<RuleName, RuleLevel>,
    pub ignore: Vec<Spanned<Ignore>>,
    pub launch: Vec<LaunchChoice>,
    #[serde(skip)]
    pub file: TextFile,
    /// The file's folder with links resolved, which path patterns start from.
    #[serde(skip)]
    root: OnceLock<Option<PathBuf>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RuleName(pub Rule);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RuleLevel {
    Allow,
    Note,
    Warning,
    Error,
}

/// Leaves out the findings that match every field that is given.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ignore {
    pub rule: Option<RuleName>,
    pub kernel: Option<String>,
    pub module: Option<String>,
    pub path: Option<String>,
    pub reason: String,
}

/// The launch file of the modules whose name or path matches a glob.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LaunchChoice {
    pub module: Spanned<String>,
    pub file: PathBuf,
}

impl Config {
    pub fn load(args: &KernelArgs) -> Result<Config, Notice> {
        let path = if args.no_config { None } else { args.config.clone().or_else(nearest) };
        let Some(path) = path else { return Ok(Config::default()) };
        let file = TextFile::read(&path)?;
        let config = Config { file: file.clone(), ..file.parse_toml()? };
        for entry in &config.ignore {
            let ignore = entry.get_ref();
            if ignore.reason.trim().is_empty() {
                return Err(file.point_at(entry.span(), Notice::error("this ignore has an empty `reason`")));
            }
            if ignore.kernel.is_none() && ignore.module.is_none() && ignore.path.is_none() {
                let notice = Notice::error("this ignore names no `kernel`, `module` or `path`")
                    .with_note("help: to switch a rule off everywhere, set it to \"allow\" under [rules]");
                return Err(file.point_at(entry.span(), notice));
            }
        }
        Ok(config)
    }

    /// Paths in the file are relative to its folder.
    pub fn resolve(&self, path: impl AsRef<Path>) -> PathBuf {
        self.file.folder().join(path)
    }

    /// The indices of the ignores that leave out all of an input, so that it does not matter whether it can be read.
    pub fn ignores_of_input(&self, path: &Path) -> Vec<usize> {
        let leaves_out = |ignore: &Ignore| match ignore {
            Ignore { rule: None, kernel: None, module: None, path: Some(glob), .. } => self.covers(glob, path),
            _ => false,
        };
        (0..self.ignore.len()).filter(|&index| leaves_out(self.ignore[index].get_ref())).collect()
    }

    /// Whether `glob` matches `path` or a folder above it.
    pub fn covers(&self, glob: &str, path: &Path) -> bool {
        let glob = WildMatch::new(glob.trim_start_matches("./").trim_end_matches('/'));
        let root = self.root.get_or_init(|| self.resolve(".").canonicalize().ok());
        let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let relative = root.as_ref().and_then(|root| real.strip_prefix(root).ok()).unwrap_or(&real);
        relative.ancestors().any(|each| glob.matches(&each.to_string_lossy().replace('\\', "/")))
    }
}

/// The path is relative, so that messages read the same on every machine.
fn nearest() -> Option<PathBuf> {
    let steps_up = env::current_dir().ok()?.ancestors().position(|folder| folder.join(FILE_NAME).is_file())?;
    Some(std::iter::repeat_n("..", steps_up).chain([FILE_NAME]).collect())
}

impl<'de> Deserialize<'de> for RuleName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<RuleName, D::Error> {
        let name = String::deserialize(deserializer)?;
        name.parse().map(RuleName).map_err(|_| {
            let known = cli::rule_names().collect::<Vec<_>>().join(", ");
            de::Error::custom(format!("unknown rule `{name}`, expected one of {known}"))
        })
    }
}

impl<'de> Deserialize<'de> for RuleLevel {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<RuleLevel, D::Error> {
        match String::deserialize(deserializer)?.to_ascii_lowercase().as_str() {
            "allow" => Ok(RuleLevel::Allow),
            "note" => Ok(RuleLevel::Note),
            "warning" => Ok(RuleLevel::Warning),
            "error" => Ok(RuleLevel::Error),
            other => Err(de::Error::unknown_variant(other, &["allow", "note", "warning", "error"])),
        }
    }
}
