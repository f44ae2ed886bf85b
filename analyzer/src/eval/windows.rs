//! A workgroup of more than [`MAX_LANES`] invocations runs in windows of lanes, each on its own.
//!
//! All that comes from outside a window is unknown, so such a run shows only what one invocation does wrong.

use super::memory::Memory;
use super::{MAX_LANES, Run, Slice, Trial};

/// The invocations of a workgroup that run together, by their linear local id.
#[derive(Clone, Copy)]
pub(super) struct Window {
    pub first: usize,
    pub count: usize,
    /// In the whole workgroup.
    pub total: usize,
}

impl Window {
    pub fn whole(total: usize) -> Self {
        Self { first: 0, count: total, total }
    }

    pub fn is_whole(self) -> bool {
        self.count == self.total
    }
}

impl Slice<'_> {
    pub(super) fn run_in_windows(&self, trial: Trial, size: [u32; 3], total: usize) -> Run {
        // No subgroup is split, so shuffles are as in a whole workgroup.
        let subgroup = trial.setting.subgroup.map_or(1, |size| size.max(1) as usize);
        let length = MAX_LANES - MAX_LANES % subgroup;
        let mut all = Run::default();
        if length == 0 {
            return all;
        }
        // The ends come first, since the steps may not last for all.
        for index in std::iter::once(0).chain((1..total.div_ceil(length)).rev()) {
            let Some(steps) = trial.steps.checked_sub(all.steps) else { break };
            let window = Window { first: index * length, count: length.min(total - index * length), total };
            let mut memory = Memory::new(self.kernel, trial.setting, trial.fill);
            memory.share_with_others();
            let (run, _) = self.run_window(Trial { steps, followed: None, ..trial }, size, window, memory);
            all.add_window(run, index == 0);
        }
        all
    }
}

impl Run {
    fn add_window(&mut self, run: Run, is_first: bool) {
        for (all, samples) in [
            (&mut self.reached, run.reached),
            (&mut self.out_of_bounds, run.out_of_bounds),
            (&mut self.misaligned, run.misaligned),
            (&mut self.host, run.host),
            (&mut self.null, run.null),
        ] {
            for (access, sample) in samples {
                all.entry(access).or_insert(sample);
            }
        }
        if is_first {
            self.one_sided = run.one_sided;
        } else {
            self.one_sided.retain(|branch| run.one_sided.contains(branch));
        }
        self.steps += run.steps;
    }
}
