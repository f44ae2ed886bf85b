//! Spreads work over threads, where there is enough of it to pay for starting them.

use std::num::NonZeroUsize;
use std::sync::OnceLock;

use rayon::prelude::*;

/// Less input than this, which may well be compressed, is not worth starting the threads for.
const WORTHWHILE_BYTES: u64 = 256 << 10;
/// Nor is a smaller module on its own. It takes a tenth of a second or less, and threads would add a tenth to its CPU
/// time on two cores, in a build that keeps every core busy as it is.
const WORTHWHILE_MODULE_BYTES: u64 = 4 << 20;

/// As much as the main thread has, so that what fits on one thread fits on all.
const STACK_BYTES: usize = 8 << 20;

pub struct Threads {
    count: Option<NonZeroUsize>,
    pool: OnceLock<Option<rayon::ThreadPool>>,
}

impl Threads {
    /// Starts nothing yet. With no `count` there is one thread for each core.
    pub fn new(count: Option<NonZeroUsize>) -> Threads {
        Threads { count, pool: OnceLock::new() }
    }

    /// Applies `work` to `items`, which stand for `bytes` of input. The results keep the order of the items.
    pub fn map<I: Sync, R: Send>(&self, items: &[I], bytes: u64, work: impl Fn(&I) -> R + Sync) -> Vec<R> {
        let is_worthwhile = items.len() > 1 && bytes >= WORTHWHILE_BYTES && self.count != Some(NonZeroUsize::MIN);
        match is_worthwhile.then(|| self.pool()).flatten() {
            // Items differ a thousandfold in cost, so each is a task of its own.
            Some(pool) => pool.install(|| items.par_iter().with_max_len(1).map(&work).collect()),
            None => items.iter().map(work).collect(),
        }
    }

    /// The same, for the kernels of a module.
    pub fn map_kernels<I: Sync, R: Send>(&self, kernels: &[I], bytes: u64, work: impl Fn(&I) -> R + Sync) -> Vec<R> {
        let may_use_threads = bytes >= WORTHWHILE_MODULE_BYTES || self.pool.get().is_some();
        self.map(kernels, if may_use_threads { bytes } else { 0 }, work)
    }

    fn pool(&self) -> Option<&rayon::ThreadPool> {
        let count = self.count.map_or(0, NonZeroUsize::get);
        let builder = || rayon::ThreadPoolBuilder::new().num_threads(count).stack_size(STACK_BYTES);
        self.pool.get_or_init(|| builder().use_current_thread().build().ok()).as_ref()
    }
}
