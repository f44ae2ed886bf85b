//! Goes through the modules of every input, one at a time on each thread.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use kscan_analyzer::container::{self, ForeignCode, ModuleBytes, Name, Skipped};
use kscan_analyzer::launch::ModuleName;

use super::files::InputFile;
use crate::guard;
use crate::notice::Notice;
use crate::output::text::{counted, first_few};
use crate::parallel::Threads;
use crate::progress::{Progress, Share};

/// Where a module came from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Origin {
    pub path: PathBuf,
    pub name: Name,
}

/// What came of a walk, in the order of the inputs.
pub struct Walk<T> {
    pub results: Vec<T>,
    /// Each with the input that it is about.
    pub unread: Vec<(PathBuf, Notice)>,
    /// How many pieces of device code were neither SPIR-V nor PTX.
    pub foreign: usize,
}

/// Calls `visit` with each module's origin, its bytes and its share of the progress bar.
pub fn walk<T: Send>(
    files: &[InputFile],
    threads: &Threads,
    visit: impl Fn(Origin, &ModuleBytes, &Share) -> T + Sync,
) -> Walk<T> {
    let total = files.iter().map(|file| file.size).sum();
    let progress = Progress::new(total);
    let walks = threads.map(files, total, |file| {
        let walk = guard::catch(|| walk_file(file, threads, &progress.share(file.size), &visit));
        walk.and_then(|walk| walk).unwrap_or_else(|cause| Walk {
            results: Vec::new(),
            unread: vec![(file.path.clone(), Notice::error(cause).about(file.path.display()))],
            foreign: 0,
        })
    });

    let mut all = Walk { results: Vec::new(), unread: Vec::new(), foreign: 0 };
    let mut folders = BTreeMap::<&Path, usize>::new();
    for (file, walk) in files.iter().zip(walks) {
        if let Some(folder) = &file.found_in {
            *folders.entry(folder).or_default() += walk.results.len();
        }
        all.results.extend(walk.results);
        all.unread.extend(walk.unread);
        all.foreign += walk.foreign;
    }
    for (folder, _) in folders.into_iter().filter(|&(_, modules)| modules == 0) {
        let notice = Notice::error("this folder has no SPIR-V or PTX in it").about(folder.display());
        all.unread.push((folder.to_owned(), notice));
    }
    all
}

fn walk_file<T: Send>(
    file: &InputFile,
    threads: &Threads,
    share: &Share,
    visit: &(impl Fn(Origin, &ModuleBytes, &Share) -> T + Sync),
) -> Result<Walk<T>, String> {
    let content = file.open().map_err(|cause| cause.to_string())?;
    let index = match container::index(&content, &|range| content.release(range)) {
        Ok(index) => index,
        Err(cause) if file.must_hold_a_module() => return Err(cause.to_string()),
        Err(_) => container::Index::default(),
    };

    let visited = threads.map(&index.stored, file.size, |stored| {
        let share = share.part(index.stored.len());
        let container::Unpacked { modules, skipped } = stored.unpack(&content);
        let origin = |name: &Name| Origin { path: file.path.clone(), name: name.clone() };
        let results: Vec<T> =
            modules.iter().map(|each| visit(origin(&each.name), each, &share.part(modules.len()))).collect();
        content.release(stored.range.clone());
        (results, skipped)
    });

    let mut results = Vec::new();
    let mut skipped = index.skipped;
    for (more_results, more_skipped) in visited {
        results.extend(more_results);
        skipped.extend(more_skipped);
    }
    let lacks_modules = results.is_empty() && file.must_hold_a_module();
    let notices = describe(&file.path, &skipped, lacks_modules);
    if lacks_modules && notices.is_empty() {
        return Err(container::NoModule::Unrecognized.to_string());
    }
    let unread = notices.into_iter().map(|notice| (file.path.clone(), notice)).collect();
    Ok(Walk { results, unread, foreign: skipped.foreign.len() })
}

fn describe(path: &Path, skipped: &Skipped, lacks_modules: bool) -> Vec<Notice> {
    let origin = |name: &Name| Origin { path: path.to_owned(), name: name.clone() };
    let mut notices: Vec<_> = skipped.damaged.iter().map(|(name, cause)| origin(name).error(cause)).collect();

    let mut names_by_kind = BTreeMap::<ForeignCode, Vec<&Name>>::new();
    for (name, kind) in &skipped.foreign {
        names_by_kind.entry(*kind).or_default().push(name);
    }
    for (kind, names) in names_by_kind {
        let message = match names[..] {
            [Name::WholeFile] => format!("this is {}, which kscan cannot read", kind.description()),
            _ => {
                let pieces = counted(names.len(), "piece");
                let names = first_few(names.iter());
                format!("not scanned: {pieces} of {} ({names})", kind.description())
            }
        };
        let notice = if lacks_modules { Notice::error(message) } else { Notice::unchecked(message) };
        notices.push(notice.about(path.display()).with_note(format!("help: {}", kind.remedy())));
    }
    notices
}

pub fn absolute_with_slashes(path: &Path) -> String {
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    absolute.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")
}

impl Origin {
    pub fn file(&self) -> String {
        self.path.display().to_string()
    }

    /// The name that reports show and launch files match.
    pub fn module(&self) -> String {
        match &self.name {
            Name::WholeFile => self.file_name(),
            name => name.to_string(),
        }
    }

    /// Whether the module has a file to itself.
    pub fn is_loose(&self) -> bool {
        self.name == Name::WholeFile
    }

    /// Calls `then` with what the globs of launches are held against.
    pub fn with_name<T>(&self, then: impl FnOnce(ModuleName) -> T) -> T {
        then(ModuleName { name: &self.module(), path: &absolute_with_slashes(&self.path) })
    }

    pub fn error(&self, cause: impl std::fmt::Display) -> Notice {
        match &self.name {
            Name::WholeFile => Notice::error(cause).about(self.file()),
            name => Notice::error(format!("module `{name}`: {cause}")).about(self.file()),
        }
    }

    pub fn file_name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }
}

/// `blur.spv`, or `libblur.so(blur_data)` as linkers write it.
impl std::fmt::Display for Origin {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match &self.name {
            Name::WholeFile => write!(formatter, "{}", self.path.display()),
            name => write!(formatter, "{}({name})", self.path.display()),
        }
    }
}
