//! Goes through the selected kernels of every module, each with its launches.

use std::collections::BTreeSet;
use std::sync::Arc;

use kscan_analyzer::container::MAX_UNPACKED_BYTES;
use kscan_analyzer::launch::{Launch, LaunchError, Target};
use kscan_analyzer::{Entry, Module};
use kscan_rules::Options;
use xxhash_rust::xxh3::xxh3_128;

use super::files::{self, InputFile};
use super::launches::{self, Launches};
use super::modules::{self, Origin};
use crate::cli::KernelArgs;
use crate::config::Config;
use crate::guard;
use crate::notice::Notice;
use crate::output::text::first_few;
use crate::parallel::Threads;
use crate::progress::Share;

/// The inputs of a command. It can be walked more than once.
pub struct Selection<'a> {
    files: Vec<InputFile>,
    /// About paths that could not be used.
    notices: Vec<Notice>,
    launches: Launches,
    filter: Option<&'a str>,
    threads: Threads,
}

/// One kernel, while its module is in memory.
pub struct Kernel<'a> {
    pub origin: &'a Origin,
    pub module: &'a Module<'a>,
    pub entry: usize,
    pub target: &'a Target,
    pub launches: &'a [&'a Launch],
}

/// Names a kernel after its module is gone.
#[derive(Clone)]
pub struct KernelId {
    pub origin: Arc<Origin>,
    pub index: usize,
    pub entry: Entry,
}

pub struct KernelResult<T> {
    pub id: KernelId,
    pub result: guard::Caught<T>,
    /// Whether an earlier module had the same bytes, so that this kernel is counted already.
    pub is_repeat: bool,
}

/// What came of a walk, in the order of the inputs.
pub struct Walk<T> {
    pub kernels: Vec<KernelResult<T>>,
    /// How many distinct modules were read.
    pub modules: usize,
    /// How many pieces of device code were neither SPIR-V nor PTX.
    pub foreign: usize,
    pub notices: Vec<Notice>,
}

struct VisitedModule<T> {
    hash: u128,
    /// Every kernel, selected or not.
    ids: Vec<KernelId>,
    /// By entry, for the selected ones.
    results: Vec<(usize, guard::Caught<Result<T, LaunchError>>)>,
    launch_file: Option<usize>,
    matched_launches: Vec<usize>,
}

impl<'a> Selection<'a> {
    pub fn new(args: &'a KernelArgs, config: &Config) -> Result<Selection<'a>, Notice> {
        let launches = Launches::load(args, config)?;
        let mut notices = Vec::new();
        let files = files::find(&args.paths, &mut notices);
        Ok(Selection { files, notices, launches, filter: args.kernel.as_deref(), threads: Threads::new(args.jobs) })
    }

    /// Whether this looks like a scan of a whole project, in which whatever is configured should turn up.
    pub fn is_whole_project(&self) -> bool {
        self.filter.is_none() && self.files.iter().any(|file| file.found_in.is_some())
    }

    pub fn walk<T: Send>(&self, visit: impl Fn(&Kernel) -> Result<T, LaunchError> + Sync) -> Walk<T> {
        let walk = modules::walk(&self.files, &self.threads, |origin, bytes, share| {
            let origin = Arc::new(origin);
            let visited = guard::catch(|| self.visit_module(&origin, bytes, share, &visit));
            visited.and_then(|visited| visited).map_err(|cause| origin.error(cause))
        });

        let mut notices = [self.notices.clone(), walk.notices].concat();
        let mut modules = Vec::new();
        for visited in walk.results {
            match visited {
                Ok(module) => modules.push(module),
                Err(notice) => notices.push(notice),
            }
        }
        // After an input that could not be read, the kernel that seems to be missing may well be in it.
        if !notices.iter().any(Notice::is_error) {
            notices.extend(self.missing_kernels(&modules));
        }

        let (mut kernels, mut hashes, mut counted) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
        for module in modules {
            hashes.insert(module.hash);
            for (entry, result) in module.results {
                let result = match result {
                    Ok(Ok(value)) => Ok(value),
                    Err(panic) => Err(panic),
                    Ok(Err(error)) => {
                        let file = &self.launches.files[module.launch_file.expect("only a launch can fail to fit")];
                        let notice = launches::explain(&file.source, error);
                        if !notices.contains(&notice) {
                            notices.push(notice);
                        }
                        continue;
                    }
                };
                let is_repeat = !counted.insert((module.hash, entry));
                kernels.push(KernelResult { id: module.ids[entry].clone(), result, is_repeat });
            }
        }
        Walk { kernels, modules: hashes.len(), foreign: walk.foreign, notices }
    }

    fn visit_module<T: Send>(
        &self,
        origin: &Arc<Origin>,
        bytes: &[u8],
        share: &Share,
        visit: &(impl Fn(&Kernel) -> Result<T, LaunchError> + Sync),
    ) -> Result<VisitedModule<T>, String> {
        if bytes.len() > MAX_UNPACKED_BYTES {
            return Err(format!("the module is larger than {} MiB, which is the limit", MAX_UNPACKED_BYTES >> 20));
        }
        let module = Module::parse(bytes).map_err(|cause| cause.to_string())?;
        let name = origin.module();
        let launch_file = self.launches.file_for(&name);
        let loaded = launch_file.map(|index| &self.launches.files[index]);
        let matching = loaded.map(|loaded| loaded.content.matching(&name, &module)).unwrap_or_default();
        let target = self.launches.target_with(loaded);

        let ids: Vec<_> = (module.entries().iter().cloned().enumerate())
            .map(|(index, entry)| KernelId { origin: origin.clone(), index, entry })
            .collect();
        let selected: Vec<_> = ids.iter().filter(|id| self.selects(&name, &id.entry)).map(|id| id.index).collect();
        let results = self.threads.map_kernels(&selected, bytes.len() as u64, |&entry| {
            let _share = share.part(selected.len());
            let launches: Vec<_> = loaded
                .map(|loaded| matching[entry].iter().map(|&index| &loaded.content.launches[index]).collect())
                .unwrap_or_default();
            (entry, guard::catch(|| visit(&Kernel { origin, module: &module, entry, target, launches: &launches })))
        });
        Ok(VisitedModule { hash: xxh3_128(bytes), ids, results, launch_file, matched_launches: matching.concat() })
    }

    fn selects(&self, module: &str, entry: &Entry) -> bool {
        self.filter
            .is_none_or(|text| module.contains(text) || entry.name.contains(text) || entry.full_name().contains(text))
    }

    /// Errors for a run with no kernel, and for each launch that matches none.
    fn missing_kernels<T>(&self, modules: &[VisitedModule<T>]) -> Vec<Notice> {
        let listing = |modules: &mut dyn Iterator<Item = &VisitedModule<T>>| {
            let ids: Vec<_> = modules.flat_map(|module| &module.ids).collect();
            let names = ids.iter().map(|id| format!("`{}` in {}", id.entry.short_name(), id.origin.module()));
            format!("the kernels are {}", first_few(names))
        };
        if modules.iter().all(|module| module.ids.is_empty()) {
            let note = "a module with no entry point is a library: scan the program that it is linked into";
            return vec![Notice::error("no input has a kernel").with_note(note)];
        }

        let mut notices = Vec::new();
        if let Some(text) = self.filter.filter(|_| modules.iter().all(|module| module.results.is_empty())) {
            let notice = Notice::error(format!("no kernel or module has `{text}` in its name"));
            notices.push(notice.with_note(listing(&mut modules.iter())));
        }
        for (index, file) in self.launches.files.iter().enumerate() {
            let users = || modules.iter().filter(|module| module.launch_file == Some(index));
            // The configuration also names launch files for modules that this run was not given.
            if users().all(|module| module.ids.is_empty()) {
                continue;
            }
            let matched: BTreeSet<_> = users().flat_map(|module| &module.matched_launches).collect();
            for (_, launch) in file.content.launches.iter().enumerate().filter(|(index, _)| !matched.contains(index)) {
                let notice = Notice::error("this launch matches no kernel").with_note(listing(&mut users()));
                notices.push(file.source.point_at(launch.span.clone(), notice));
            }
        }
        notices
    }
}

impl Kernel<'_> {
    pub fn options(&self) -> Options<'_> {
        Options { target: self.target, launches: self.launches, list_unknown: false }
    }
}

impl PartialEq for KernelId {
    fn eq(&self, other: &KernelId) -> bool {
        self.index == other.index && self.origin == other.origin
    }
}

impl std::fmt::Display for KernelId {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "kernel `{}` of {}", self.entry.short_name(), self.origin)
    }
}
