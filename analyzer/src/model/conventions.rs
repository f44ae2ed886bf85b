//! What nearly every launch keeps to, though no binary says so. A proof that rests on one has it as a clause.

use bitflags::bitflags;

use super::Model;
use crate::ir::{Builtin, ObjectId, Value};
use crate::kernel::{Kernel, Platform};
use crate::launch::Setting;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Convention {
    ZeroOffset,
    FullWorkgroups,
    FullSubgroups,
    /// The kernel reads this buffer twice, and writes nothing that overlaps it.
    Separate(ObjectId),
}

bitflags! {
    /// The kinds of [`Convention`] that a model assumes.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Conventions: u8 {
        const ZERO_OFFSET = 1;
        const FULL_WORKGROUPS = 1 << 1;
        const FULL_SUBGROUPS = 1 << 2;
        const SEPARATE_BUFFERS = 1 << 3;
    }
}

impl Convention {
    /// Whether a launch keeps to it; `None` where the setting does not say.
    pub fn holds(self, setting: &Setting) -> Option<bool> {
        match self {
            Self::ZeroOffset => Some(setting.global_offset? == [0; 3]),
            Self::FullWorkgroups => Some(setting.shortfall? == [0; 3]),
            Self::FullSubgroups => {
                // A short last workgroup may end in a short subgroup, though the others do not.
                let is_full = |part: &Setting| Some(part.invocations()?.is_multiple_of(part.subgroup?.into()));
                let are_full = setting.parts().iter().try_fold(true, |all, part| Some(all && is_full(part)?))?;
                (!are_full || setting.shortfall.is_some()).then_some(are_full)
            }
            Self::Separate(_) => setting.has_separate_buffers.then_some(true),
        }
    }
}

impl Conventions {
    /// Those that matter to a kernel, and that the setting neither keeps to nor breaks.
    pub fn left_open(kernel: &Kernel, setting: &Setting) -> Self {
        let is_open = |convention: Convention, reads: fn(Builtin) -> bool| {
            convention.holds(setting).is_none() && kernel.uses_builtin(reads)
        };
        let mut open = Self::empty();
        open.set(Self::ZERO_OFFSET, is_open(Convention::ZeroOffset, |read| matches!(read, Builtin::GlobalOffset(_))));
        let reads_size = is_open(Convention::FullWorkgroups, |read| {
            matches!(read, Builtin::ActualLocalSize(_) | Builtin::GlobalSize(_))
        });
        open.set(Self::FULL_WORKGROUPS, reads_size || reads_subgroups_as_full(kernel, setting));
        open.set(Self::FULL_SUBGROUPS, is_open(Convention::FullSubgroups, |read| read == Builtin::ActualSubgroupSize));
        open.set(Self::SEPARATE_BUFFERS, !setting.has_separate_buffers);
        open
    }
}

/// Whether a short last workgroup has less of it than the others.
pub(super) fn is_of_subgroups(builtin: Builtin) -> bool {
    matches!(builtin, Builtin::ActualSubgroupSize | Builtin::SubgroupCount)
}

/// Whether the setting gives a kernel the subgroups of a full workgroup, though the last may be short.
pub(super) fn reads_subgroups_as_full(kernel: &Kernel, setting: &Setting) -> bool {
    kernel.interface.platform == Platform::OpenCl
        && setting.shortfall.is_none()
        && kernel.uses_builtin(|read| is_of_subgroups(read) && setting.builtin(read).is_some())
}

impl Model<'_> {
    /// The bits of a value, if the setting decides them in every workgroup.
    pub(super) fn decided(&self, value: Value) -> Option<u64> {
        match self.doubts_subgroups {
            true => self.body.constant(value),
            false => self.setting.value(self.kernel, value),
        }
    }

    /// Those that the translation has relied on.
    pub fn conventions(&self) -> impl Iterator<Item = Convention> {
        let of_ids = [
            (Conventions::ZERO_OFFSET, Convention::ZeroOffset),
            (Conventions::FULL_WORKGROUPS, Convention::FullWorkgroups),
            (Conventions::FULL_SUBGROUPS, Convention::FullSubgroups),
        ];
        let of_ids =
            of_ids.into_iter().filter(|&(kind, _)| self.assumed.contains(kind)).map(|(_, convention)| convention);
        of_ids.chain(self.loads.taken_as_separate.iter().copied().map(Convention::Separate))
    }
}
