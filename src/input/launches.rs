//! Which launch file and which target apply to a module.

use std::fs::File;
use std::path::Path;

use kscan_analyzer::container::MAX_UNPACKED_BYTES;
use kscan_analyzer::launch::{LaunchError, LaunchFile, ModuleGlobs, Target};
use toml::Spanned;

use super::files::read_at_most;
use super::modules::Origin;
use super::text::TextFile;
use crate::cli::KernelArgs;
use crate::config::Config;
use crate::notice::Notice;

pub struct Launches {
    pub files: Vec<LoadedLaunches>,
    /// One for each file.
    modules: ModuleGlobs,
    config: TextFile,
    /// From `--target`, which overrides a launch file's.
    forced_target: Option<Target>,
    /// From the configuration, for where nothing else names one.
    default_target: Target,
}

pub struct LoadedLaunches {
    pub source: TextFile,
    pub content: LaunchFile,
    /// The modules that the configuration gives it to. `--launch` applies to all.
    pub choice: Option<Spanned<String>>,
}

impl Launches {
    pub fn load(args: &KernelArgs, config: &Config) -> Result<Launches, Notice> {
        let files: Vec<_> = match &args.launch {
            Some(path) => vec![LoadedLaunches::read(path, None)?],
            None => (config.launch.iter())
                .map(|choice| LoadedLaunches::read(&config.resolve(&choice.file), Some(choice.module.clone())))
                .collect::<Result<_, _>>()?,
        };
        let forced_target = args.target.as_ref().map(|name| read_target(name, Path::new(name))).transpose()?;
        let default_target = config.target.as_ref().map(|name| read_target(name, &config.resolve(name))).transpose()?;
        let modules =
            ModuleGlobs::new(files.iter().map(|file| file.choice.as_ref().map_or("*", |glob| glob.get_ref())));
        Ok(Launches {
            files,
            modules,
            config: config.file.clone(),
            forced_target,
            default_target: default_target.unwrap_or_default(),
        })
    }

    /// The index of the first launch file that applies to a module.
    pub fn file_for(&self, origin: &Origin) -> Option<usize> {
        if self.files.is_empty() {
            return None;
        }
        origin.with_name(|name| self.modules.matching(name)).first().copied()
    }

    /// For a file that the configuration names, and that applied to no kernel.
    pub fn unused_choice(&self, file: &LoadedLaunches) -> Option<Notice> {
        let choice = file.choice.as_ref()?;
        let notice =
            Notice::unchecked(format!("this matches no module, so {} is not checked", file.source.path.display()))
                .with_note("each module takes the first [[launch]] that matches it");
        Some(self.config.point_at(choice.span(), notice))
    }

    pub fn target_with<'a>(&'a self, file: Option<&'a LoadedLaunches>) -> &'a Target {
        let stated = file.map(|file| &file.content.target).filter(|&target| *target != Target::default());
        self.forced_target.as_ref().or(stated).unwrap_or(&self.default_target)
    }
}

impl LoadedLaunches {
    fn read(path: &Path, choice: Option<Spanned<String>>) -> Result<LoadedLaunches, Notice> {
        let source = TextFile::read(path)?;
        let read_buffer = |name: &str| {
            let file = File::open(source.folder().join(name))?;
            read_at_most(&file, file.metadata()?.len() as usize, MAX_UNPACKED_BYTES)
        };
        let content = LaunchFile::parse(&source.text, &read_buffer).map_err(|error| explain(&source, error))?;
        if content.launches.is_empty() && content.target == Target::default() {
            return Err(Notice::error("this file states no [[launch]] and no [target]").about(path.display()));
        }
        Ok(LoadedLaunches { source, content, choice })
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
