//! The commands and their options.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ColorChoice, Parser, Subcommand, ValueEnum};
use kscan_rules::Rule;

pub const WORKER_COMMAND: &str = "driver-worker";
const EXIT_CODES: &str = "Exit codes: 0 no error; 1 an error, or something denied; 2 kscan could not do what was asked";

/// Finds memory and launch bugs in compiled GPU kernels (SPIR-V and PTX), without running them.
#[derive(Parser)]
#[command(name = "kscan", version, after_help = EXIT_CODES)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true, arg_required_else_help = true)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,

    #[command(flatten)]
    pub scan: ScanArgs,

    /// When to use colour; `auto` respects NO_COLOR
    #[arg(long, global = true, value_name = "WHEN", default_value = "auto", ignore_case = true, display_order = 100)]
    pub color: ColorChoice,
}

// Deferred, since building every subcommand slows the start of each scan.
#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Scan, then replay each finding on a device
    Confirm(ConfirmArgs),
    /// List the devices that `confirm` can use
    Devices(DevicesArgs),
    /// The process in which `confirm` talks to a driver
    #[command(name = WORKER_COMMAND, hide = true)]
    Worker,
    /// Show what each kernel needs from its launch
    Contract(ContractArgs),
    /// Write out the modules in a library or an executable
    Extract(ExtractArgs),
    /// Say what a rule means, with an example and its fix
    Explain(ExplainArgs),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

// Which kernels a command works on, and what is known about their launch. As a doc comment, this would replace the
// summary of each deferred subcommand that has these arguments.
#[derive(Args)]
pub struct KernelArgs {
    /// Modules, libraries, executables or folders; `-` is standard input
    #[arg(required = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,

    /// A launch file, which says what the host does; `kscan contract --template` starts one
    #[arg(long, value_name = "FILE")]
    pub launch: Option<PathBuf>,

    /// The device: a name such as `vulkan1.3` or `sm_70`, or a file with a [target] table
    #[arg(long, value_name = "FILE|NAME")]
    pub target: Option<String>,

    /// Only kernels whose name, or whose module's, contains TEXT
    #[arg(long, value_name = "TEXT")]
    pub kernel: Option<String>,

    /// The configuration [default: the nearest kscan.toml, from the working directory upwards]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// Use no kscan.toml
    #[arg(long, conflicts_with = "config")]
    pub no_config: bool,

    /// How many threads to use [default: one for each core]
    #[arg(long, short, value_name = "N")]
    pub jobs: Option<NonZeroUsize>,
}

#[derive(Args)]
pub struct ScanArgs {
    #[command(flatten)]
    pub kernels: KernelArgs,

    /// The form of the report
    #[arg(long, default_value = "human", ignore_case = true)]
    pub format: ScanFormat,

    /// Fail on a rule's findings, on all `warnings`, or on code that was left `unchecked`
    #[arg(long, value_name = "RULE|warnings|unchecked", value_parser = denial(), value_delimiter = ',')]
    #[arg(ignore_case = true, hide_possible_values = true)]
    pub deny: Vec<Denial>,

    /// Leave out a rule's findings; `kscan explain` lists the rules
    #[arg(long, value_name = "RULE", value_parser = rule(), value_delimiter = ',')]
    #[arg(ignore_case = true, hide_possible_values = true)]
    pub allow: Vec<Rule>,

    /// Leave out the findings that FILE lists
    #[arg(long, value_name = "FILE")]
    pub baseline: Option<PathBuf>,

    /// Accept today's findings, by listing them in FILE
    #[arg(long, value_name = "FILE", conflicts_with_all = ["baseline", "kernel"])]
    pub write_baseline: Option<PathBuf>,

    /// A folder that holds the sources, besides the working directory and the module's folder
    #[arg(long, value_name = "DIR")]
    pub source_root: Vec<PathBuf>,

    /// Show each access that could not be decided, and the cause
    #[arg(long)]
    pub unknown: bool,
}

#[derive(Args)]
pub struct ConfirmArgs {
    #[command(flatten)]
    pub scan: ScanArgs,

    /// Run every kernel and watch every access, the proved ones too
    #[arg(long)]
    pub all: bool,

    #[command(flatten)]
    pub driver: DriverArgs,
}

#[derive(Args)]
pub struct DevicesArgs {
    /// Print the first device as a [target] table
    #[arg(long)]
    pub target: bool,

    #[command(flatten)]
    pub driver: DriverArgs,
}

#[derive(Args)]
pub struct DriverArgs {
    /// Only a device whose name, or whose API's, contains TEXT [default: a GPU before a CPU driver]
    #[arg(long, value_name = "TEXT")]
    pub device: Option<String>,

    /// How long a driver may take to compile one kernel, and again to run it
    #[arg(long, value_name = "SECONDS", default_value = "60")]
    pub time_limit: NonZeroU32,

    /// Show what drivers and kernels print, and how long each kernel ran
    #[arg(long)]
    pub driver_output: bool,
}

#[derive(Args)]
pub struct ContractArgs {
    #[command(flatten)]
    pub kernels: KernelArgs,

    /// The form of the report
    #[arg(long, default_value = "human", ignore_case = true)]
    pub format: ContractFormat,

    /// Print a launch file to fill in
    #[arg(long, conflicts_with_all = ["format", "launch"])]
    pub template: bool,
}

#[derive(Args)]
pub struct ExtractArgs {
    /// Libraries, executables or folders; `-` is standard input
    #[arg(required = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,

    /// The folder to write to, which is created if need be
    #[arg(long, short, value_name = "DIR")]
    pub output: PathBuf,
}

#[derive(Args)]
pub struct ExplainArgs {
    /// The rule; with none, the rules are listed
    #[arg(value_parser = rule(), ignore_case = true)]
    pub rule: Option<Rule>,

    /// Explain every rule, as one Markdown page
    #[arg(long, conflicts_with = "rule")]
    pub all: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum ScanFormat {
    Human,
    Short,
    Json,
    Sarif,
    Github,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum ContractFormat {
    Human,
    Json,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Denial {
    Warnings,
    Unchecked,
    Rule(Rule),
}

pub fn rule_names() -> impl Iterator<Item = &'static str> {
    Rule::ALL.into_iter().map(Rule::name)
}

fn rule() -> impl TypedValueParser<Value = Rule> {
    PossibleValuesParser::new(rule_names()).try_map(|name| name.parse::<Rule>())
}

fn denial() -> impl TypedValueParser<Value = Denial> {
    PossibleValuesParser::new(rule_names().chain(["warnings", "unchecked"])).map(|name| match name.parse() {
        Ok(rule) => Denial::Rule(rule),
        Err(_) if name.eq_ignore_ascii_case("unchecked") => Denial::Unchecked,
        Err(_) => Denial::Warnings,
    })
}
