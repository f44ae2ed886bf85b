//! Goes through the selected kernels of every module, each with its launches.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use kscan_analyzer::container::{MAX_UNPACKED_BYTES, ModuleBytes, Pick};
use kscan_analyzer::launch::{Launch, LaunchError, Surplus, Target};
use kscan_analyzer::{Entry, Module};
use kscan_rules::{Level, Options};
use xxhash_rust::xxh3::xxh3_128;

use super::cubins;
use super::files::{self, InputFile};
use super::launch_use::FileUse;
use super::launches::Launches;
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
    config: &'a Config,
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
    /// The indices of the ignores that excused an input that could not be read.
    pub used_ignores: Vec<usize>,
}

struct VisitedModule<T> {
    hash: u128,
    /// Every kernel, selected or not.
    ids: Vec<KernelId>,
    /// For the selected ones.
    visits: Vec<Visit<T>>,
    launch_file: Option<usize>,
    /// For each entry, the indices of its launches in that file.
    launches: Vec<Vec<usize>>,
    /// Whether the target runs machine code that lies beside this module, and could not run the module itself.
    is_passed_over: bool,
}

struct Visit<T> {
    entry: usize,
    result: guard::Caught<Result<T, LaunchError>>,
    /// One for each of its launches, or none at all if the kernel could not be lowered.
    surplus: Vec<Vec<Surplus>>,
}

impl<'a> Selection<'a> {
    pub fn new(args: &'a KernelArgs, config: &'a Config) -> Result<Selection<'a>, Notice> {
        let launches = Launches::load(args, config)?;
        let mut notices = Vec::new();
        let files = cubins::without_those_beside_their_ptx(files::find(&args.paths, &mut notices));
        Ok(Selection {
            config,
            files,
            notices,
            launches,
            filter: args.kernel.as_deref(),
            threads: Threads::new(args.jobs),
        })
    }

    /// Whether this looks like a scan of a whole project, in which whatever is configured should turn up.
    pub fn is_whole_project(&self) -> bool {
        self.filter.is_none() && self.has_folder()
    }

    fn has_folder(&self) -> bool {
        self.files.iter().any(|file| file.found_in.is_some())
    }

    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.files.iter().map(|file| &file.path)
    }

    pub fn walk<T: Send>(&self, visit: impl Fn(&Kernel) -> Result<T, LaunchError> + Sync) -> Walk<T> {
        let walk = modules::walk(&self.files, &self.threads, |origin, stored, share| {
            let origin = Arc::new(origin);
            let visited = guard::catch(|| self.visit_module(&origin, stored, share, &visit));
            visited.and_then(|visited| visited).map_err(|cause| (origin, cause))
        });

        let mut unread = walk.unread;
        let mut modules = Vec::new();
        for visited in walk.results {
            match visited {
                Ok(module) => modules.push(module),
                Err((origin, cause)) => unread.push((origin.path.clone(), origin.error(cause))),
            }
        }
        unread.extend(passed_over(&modules));
        let mut notices = self.notices.clone();
        let mut used_ignores = Vec::new();
        for (path, notice) in unread {
            let ignores = self.config.ignores_of_input(&path);
            notices.push(if ignores.is_empty() { notice } else { excused(notice) });
            used_ignores.extend(ignores);
        }
        // After an input that could not be read, the kernel that seems to be missing may well be in it.
        let is_all_read = !notices.iter().any(Notice::is_error);
        let has_kernel = modules.iter().any(|module| !module.ids.is_empty());
        notices.extend(self.nothing_selected(&modules).filter(|_| is_all_read));
        for (file, used) in self.launches.files.iter().zip(self.launch_uses(&modules)) {
            if is_all_read && has_kernel {
                notices.extend(used.unmatched(&self.launches, file, self.has_folder()));
            }
            notices.extend(used.faults(file));
        }

        let hashes: BTreeSet<_> = modules.iter().map(|module| module.hash).collect();
        let mut kernels = Vec::new();
        let mut counted = BTreeSet::new();
        for module in modules {
            for Visit { entry, result, .. } in module.visits {
                let result = match result {
                    Ok(Ok(value)) => Ok(value),
                    Err(panic) => Err(panic),
                    Ok(Err(_)) => continue,
                };
                let is_repeat = !counted.insert((module.hash, entry));
                kernels.push(KernelResult { id: module.ids[entry].clone(), result, is_repeat });
            }
        }
        Walk { kernels, modules: hashes.len(), foreign: walk.foreign, notices, used_ignores }
    }

    fn visit_module<T: Send>(
        &self,
        origin: &Arc<Origin>,
        stored: &ModuleBytes,
        share: &Share,
        visit: &(impl Fn(&Kernel) -> Result<T, LaunchError> + Sync),
    ) -> Result<VisitedModule<T>, String> {
        let bytes = &*stored.bytes;
        if bytes.len() > MAX_UNPACKED_BYTES {
            return Err(format!("the module is larger than {} MiB, which is the limit", MAX_UNPACKED_BYTES >> 20));
        }
        let module = Module::parse(bytes).map_err(|cause| cause.to_string())?;
        let launch_file = self.launches.file_for(origin);
        let loaded = launch_file.map(|index| &self.launches.files[index]);
        let matching = loaded.map(|loaded| origin.with_name(|name| loaded.content.matching_at(name, &module)));
        let matching = matching.unwrap_or_default();

        // An entry of a fatbin that the driver does not pick is for other devices, with limits of their own.
        let stated = self.launches.target_with(loaded);
        let pick = stored.fatbin_entry.as_ref().zip(stated.arch).map(|(entry, device)| entry.pick(device));
        let any_device = Target { host_memory: stated.host_memory, ..Target::default() };
        let target = if matches!(pick, Some(Pick::Another | Pick::MachineCode)) { &any_device } else { stated };

        let ids: Vec<_> = (module.entries().iter().cloned().enumerate())
            .map(|(index, entry)| KernelId { origin: origin.clone(), index, entry })
            .collect();
        let name = origin.module();
        let selected: Vec<_> = ids.iter().filter(|id| self.selects(&name, &id.entry)).map(|id| id.index).collect();
        let visits = self.threads.map_kernels(&selected, bytes.len() as u64, |&entry| {
            let _share = share.part(selected.len());
            let launches: Vec<_> = loaded
                .map(|loaded| matching[entry].iter().map(|&index| &loaded.content.launches[index]).collect())
                .unwrap_or_default();
            let kernel = Kernel { origin, module: &module, entry, target, launches: &launches };
            // The visit meets the same panic, and reports it.
            let surplus = guard::catch(|| kernel.surplus()).unwrap_or_default();
            Visit { entry, result: guard::catch(|| visit(&kernel)), surplus }
        });
        let is_passed_over = pick == Some(Pick::MachineCode);
        Ok(VisitedModule { hash: xxh3_128(bytes), ids, visits, launch_file, launches: matching, is_passed_over })
    }

    fn selects(&self, module: &str, entry: &Entry) -> bool {
        self.filter
            .is_none_or(|text| module.contains(text) || entry.name.contains(text) || entry.full_name().contains(text))
    }

    fn nothing_selected<T>(&self, modules: &[VisitedModule<T>]) -> Option<Notice> {
        if modules.iter().any(|module| !module.visits.is_empty()) {
            return None;
        }
        let kernels: Vec<_> = modules.iter().flat_map(|module| &module.ids).collect();
        Some(match self.filter {
            Some(text) if !kernels.is_empty() => {
                Notice::error(format!("no kernel or module has `{text}` in its name")).with_note(list_kernels(&kernels))
            }
            _ => Notice::error("no input has a kernel")
                .with_note("a module with no entry point is a library: scan the program that it is linked into"),
        })
    }

    fn launch_uses<'m, T>(&self, modules: &'m [VisitedModule<T>]) -> Vec<FileUse<'m>> {
        let mut uses: Vec<_> = self.launches.files.iter().map(|_| FileUse::default()).collect();
        for module in modules {
            let Some(used) = module.launch_file.map(|index| &mut uses[index]) else { continue };
            for (kernel, launches) in module.ids.iter().zip(&module.launches) {
                used.add_kernel(kernel, module.hash, launches);
            }
            for visit in &module.visits {
                for (&launch, surplus) in module.launches[visit.entry].iter().zip(&visit.surplus) {
                    used.add_surplus(launch, surplus);
                }
                if let Ok(Err(error)) = &visit.result {
                    used.add_misfit(error);
                }
            }
        }
        uses
    }
}

pub(super) fn list_kernels(kernels: &[&KernelId]) -> String {
    let names = kernels.iter().map(|id| format!("`{}` in {}", id.entry.short_name(), id.origin.module()));
    format!("the kernels are {}", first_few(names))
}

/// One notice for each file.
fn passed_over<T>(modules: &[VisitedModule<T>]) -> Vec<(PathBuf, Notice)> {
    let mut names = BTreeMap::<&PathBuf, Vec<String>>::new();
    for kernel in modules.iter().filter(|module| module.is_passed_over).filter_map(|module| module.ids.first()) {
        names.entry(&kernel.origin.path).or_default().push(kernel.origin.module());
    }
    let describe = |(path, names): (&PathBuf, Vec<String>)| {
        let message = format!(
            "not scanned: the machine code that the target runs in place of newer PTX ({})",
            first_few(names.iter())
        );
        let help = "help: embed PTX for the target's architecture too, or build with `-lineinfo`";
        (path.clone(), Notice::unchecked(message).about(path.display()).with_note(help))
    };
    names.into_iter().map(describe).collect()
}

fn excused(notice: Notice) -> Notice {
    let notice = Notice { level: Level::Warning, is_unchecked: false, ..notice };
    notice.with_note("this does not fail the run, as the configuration ignores the path")
}

impl Kernel<'_> {
    pub fn options(&self) -> Options<'_> {
        Options { target: self.target, launches: self.launches, list_unknown: false }
    }

    /// For each launch, what it states and the kernel has no place for.
    fn surplus(&self) -> Vec<Vec<Surplus>> {
        if !self.launches.iter().any(|launch| launch.may_have_surplus()) {
            return Vec::new();
        }
        let lowered = self.module.kernel(self.entry);
        lowered.map(|kernel| self.launches.iter().map(|launch| launch.surplus(&kernel)).collect()).unwrap_or_default()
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
