//! Which launch file and which target apply to a module.

use std::fs::File;
use std::path::Path;

use kscan_analyzer::container::MAX_UNPACKED_BYTES;
use kscan_analyzer::launch::{LaunchError, LaunchFile, Target};
use wildmatch::WildMatch;

use super::files::read_at_most;
use super::text::TextFile;
use crate::cli::KernelArgs;
use crate::config::Config;
use crate::notice::Notice;

pub struct Launches {
    pub files: Vec<LoadedLaunches>,
    /// From `--target`, which overrides a launch file's.
    forced_target: Option<Target>,
    /// From the configuration, for where nothing else names one.
    default_target: Target,
}

pub struct LoadedLaunches {
    pub source: TextFile,
    pub content: LaunchFile,
    /// The modules that the configuration gives it to. `--launch` applies to all.
    modules: Option<WildMatch>,
}

impl Launches {
    pub fn load(args: &KernelArgs, config: &Config) -> Result<Launches, Notice> {
        let files = match &args.launch {
            Some(path) => vec![LoadedLaunches::read(path, None)?],
            None => (config.launch.iter())
                .map(|choice| LoadedLaunches::read(&config.resolve(&choice.file), Some(WildMatch::new(&choice.module))))
                .collect::<Result<_, _>>()?,
        };
        let forced_target = args.target.as_ref().map(|name| read_target(name, Path::new(name))).transpose()?;
        let default_target = config.target.as_ref().map(|name| read_target(name, &config.resolve(name))).transpose()?;
        Ok(Launches { files, forced_target, default_target: default_target.unwrap_or_default() })
    }

    /// The index of the first launch file that applies to `module`.
    pub fn file_for(&self, module: &str) -> Option<usize> {
        self.files.iter().position(|file| file.modules.as_ref().is_none_or(|glob| glob.matches(module)))
    }

    pub fn target_with<'a>(&'a self, file: Option<&'a LoadedLaunches>) -> &'a Target {
        let stated = file.map(|file| &file.content.target).filter(|&target| *target != Target::default());
        self.forced_target.as_ref().or(stated).unwrap_or(&self.default_target)
    }
}

impl LoadedLaunches {
    fn read(path: &Path, modules: Option<WildMatch>) -> Result<LoadedLaunches, Notice> {
        let source = TextFile::read(path)?;
        let read_buffer = |name: &str| read_at_most(File::open(source.folder().join(name))?, 0, MAX_UNPACKED_BYTES);
        let content = LaunchFile::parse(&source.text, &read_buffer).map_err(|error| explain(&source, error))?;
        if content.launches.is_empty() && content.target == Target::default() {
            return Err(Notice::error("this file states no [[launch]] and no [target]").about(path.display()));
        }
        Ok(LoadedLaunches { source, content, modules })
    }
}

pub fn explain(source: &TextFile, error: LaunchError) -> Notice {
    source.point_at(error.span, Notice { notes: error.notes, ..Notice::error(error.message) })
}

fn read_target(name: &str, path: &Path) -> Result<Target, Notice> {
    if let Some(target) = Target::named(name) {
        return Ok(target);
    }
    if !path.exists() {
        return Err(Notice::error(format!("the target `{name}` is neither a file nor a built-in name"))
            .with_note(format!("help: the built-in names are {}", Target::NAMES)));
    }
    let target = LoadedLaunches::read(path, None)?.content.target;
    if target == Target::default() {
        return Err(Notice::error("this file states nothing in a [target] table").about(path.display()));
    }
    Ok(target)
}
