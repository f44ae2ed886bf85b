//! Ids and sizes.

use super::conventions::is_of_subgroups;
use super::{Conventions, Guards, Leaf, Model, Symbol};
use crate::algebra::{Atom, AtomKind, Expr, Interval, Traits};
use crate::ir::Builtin;
use crate::kernel::Platform;

/// No device has a longer side of a workgroup, or a larger subgroup.
const MAX_SIDE: u32 = 1 << 16;
const MAX_SUBGROUP: u32 = 128;
const MAX_CUDA_SIDE: u32 = 1024;
const MAX_CUDA_GROUPS: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];
const LOCAL_RANK: u32 = 1;
const GROUP_RANK: u32 = 2;

impl Model<'_> {
    pub fn builtin(&mut self, builtin: Builtin) -> Option<Expr> {
        let stated = self.setting.builtin(builtin);
        if let Some(known) = stated.filter(|_| !(self.doubts_subgroups && is_of_subgroups(builtin))) {
            return known.try_into().ok().map(Expr::of);
        }
        let is_cuda = self.kernel.interface.platform == Platform::Cuda;
        let longest = if is_cuda { MAX_CUDA_SIDE } else { MAX_SIDE };
        let max_side = self.kernel.interface.max_invocations.unwrap_or(MAX_SIDE).clamp(1, longest);
        let fixed = |low: u32, high: u64| (Interval::new(low, high), Traits::empty(), 0);
        let (range, traits, rank) = match builtin {
            Builtin::GlobalOffset(_) if self.assumed.contains(Conventions::ZERO_OFFSET) => return Some(Expr::of(0)),
            Builtin::ActualLocalSize(axis) if self.has_full_workgroups() => return Some(self.side(axis)?.expr),
            Builtin::GlobalSize(axis) if self.has_full_workgroups() => {
                let count = self.builtin(Builtin::GroupCount(axis))?;
                let side = self.side(axis)?;
                return self.algebra.mul(count, side.expr);
            }
            Builtin::ActualSubgroupSize if self.assumed.contains(Conventions::FULL_SUBGROUPS) => {
                return self.builtin(Builtin::SubgroupSize);
            }
            Builtin::GlobalOffset(_) | Builtin::GlobalSize(_) => fixed(0, u64::MAX),
            Builtin::ActualLocalSize(axis) => {
                let side = self.side(axis)?;
                fixed(1, self.algebra.range(side.expr).high.clamp(1, MAX_SIDE.into()) as u64)
            }
            Builtin::LocalSize(_) | Builtin::SubgroupCount => fixed(1, stated.unwrap_or(max_side.into())),
            Builtin::GroupCount(axis) if is_cuda => fixed(1, MAX_CUDA_GROUPS[usize::from(axis)].into()),
            Builtin::GroupCount(_) => fixed(1, u32::MAX.into()),
            Builtin::SubgroupSize => fixed(1, MAX_SUBGROUP.into()),
            Builtin::ActualSubgroupSize => {
                (Interval::new(1, self.setting.subgroup.unwrap_or(MAX_SUBGROUP)), Traits::VARYING, LOCAL_RANK)
            }
            Builtin::GroupId(axis) => {
                let first = self.setting.group_ids(axis.into()).map_or(0, |ids| ids.start);
                (Interval::new(first, self.most_of(builtin)? - 1), Traits::VARYING | Traits::GROUP, GROUP_RANK)
            }
            Builtin::LocalId(_) | Builtin::SubgroupId | Builtin::LaneId => {
                let most = self.most_of(builtin)?.clamp(1, MAX_SIDE.into());
                (Interval::new(0, most - 1), Traits::VARYING, LOCAL_RANK)
            }
        };
        self.algebra.atom(Atom { kind: AtomKind::Leaf(Leaf::Builtin(builtin)), range, trailing_zeros: 0, traits, rank })
    }

    fn has_full_workgroups(&self) -> bool {
        self.assumed.contains(Conventions::FULL_WORKGROUPS) || self.setting.shortfall == Some([0; 3])
    }

    /// A side of the workgroup, as the launch asks for it.
    pub(crate) fn side(&mut self, axis: u8) -> Option<Symbol> {
        match self.body.required_size.filter(|_| self.setting.workgroup.is_none()) {
            Some(size) => self.integer(size[usize::from(axis)], false),
            None => self.builtin(Builtin::LocalSize(axis)).map(Symbol::from),
        }
    }

    /// How many values an id takes, if `id` is one.
    pub(crate) fn count_of(&mut self, id: Builtin) -> Option<Symbol> {
        let count = match id {
            Builtin::LocalId(axis) => {
                let actual = Builtin::ActualLocalSize(axis);
                let is_known = self.setting.builtin(actual).is_some();
                if !is_known && (self.has_full_workgroups() || !self.kernel.uses_builtin(|read| read == actual)) {
                    return self.side(axis);
                }
                actual
            }
            Builtin::GroupId(axis) if let Some(ids) = self.setting.group_ids(axis.into()) => {
                return Some(Expr::of(ids.end.try_into().ok()?).into());
            }
            Builtin::GroupId(axis) => Builtin::GroupCount(axis),
            Builtin::SubgroupId => Builtin::SubgroupCount,
            Builtin::LaneId => Builtin::SubgroupSize,
            _ => return None,
        };
        self.builtin(count).map(Symbol::from)
    }

    fn most_of(&mut self, id: Builtin) -> Option<i128> {
        self.count_of(id).map(|count| self.algebra.range(count.expr).high)
    }

    /// What holds from the start. A launch that leaves the workgroup size to the driver still bounds the global id.
    pub(super) fn entry_guards(&mut self) -> Guards {
        let mut guards = Guards::NONE;
        for axis in (0..3).filter(|_| self.setting.workgroup.is_none()) {
            if let Some(slack) = self.invocations_after(axis) {
                guards = self.supposing(guards, slack);
            }
        }
        guards
    }

    /// How many invocations of a stated global size come after this one along an axis.
    fn invocations_after(&mut self, axis: u8) -> Option<Expr> {
        let last = i64::try_from(self.setting.global?[usize::from(axis)]).ok()? - 1;
        let group = self.builtin(Builtin::GroupId(axis))?;
        let local = self.builtin(Builtin::LocalId(axis))?;
        let side = self.side(axis)?;
        let global = self.algebra.add_product(local, group, side.expr)?;
        self.algebra.sub(Expr::of(last), global)
    }
}
