//! When two loads of one address give one value.

use rustc_hash::FxHashMap;

use super::{Conventions, Leaf, Model, Symbol};
use crate::algebra::{Atom, AtomKind, Expr, Interval, Traits};
use crate::ir::{Access, AccessId, ObjectId, ObjectKind, Space, Value};

#[derive(Default)]
pub(super) struct Loads {
    /// For each loaded atom: the first access that gave it, and whether a store may come before any that did.
    sources: FxHashMap<Expr, (AccessId, bool)>,
    /// The objects of which two loads are equal only if no store to another object overlaps them.
    pub taken_as_separate: Vec<ObjectId>,
    /// Once it is asked for: the first instruction that a store to a buffer may come before, if there is any.
    first_after_store: Option<Option<Value>>,
}

impl Model<'_> {
    /// The atom for what an access reads, if every load of that address gives the same.
    pub(super) fn loaded(&mut self, id: AccessId, offset: u32, width: u8) -> Option<Expr> {
        let access = &self.body.accesses[id];
        let object = access.object.filter(|&object| self.is_never_changed(object))?;
        let follows_store = self.may_follow_overlapping_store(access, object);
        if access.is_atomic
            || access.is_volatile
            || follows_store && !self.assumed.contains(Conventions::SEPARATE_BUFFERS)
        {
            return None;
        }
        let Symbol { expr, obligation } = self.symbol(access.address)?;
        let loaded = self.algebra.atom(Atom {
            kind: AtomKind::Leaf(Leaf::Loaded { address: expr.plus(offset.into())?, width, obligation }),
            range: Interval::of_type(width, false),
            trailing_zeros: 0,
            traits: self.algebra.traits(expr) | Traits::VARYING | Traits::DATA | Traits::FULL_RANGE,
            rank: self.algebra.rank(expr).max(1),
        })?;
        let (first, any_follows_store) = self.loads.sources.entry(loaded).or_insert((id, false));
        *any_follows_store |= follows_store;
        if *first != id && *any_follows_store && !self.loads.taken_as_separate.contains(&object) {
            self.loads.taken_as_separate.push(object);
        }
        Some(loaded)
    }

    fn is_never_changed(&self, object: ObjectId) -> bool {
        let escapes = |operands: &[Value]| operands.iter().any(|&operand| self.kernel.origin(operand) == Some(object));
        matches!(self.body.objects[object].space, Space::Global | Space::Argument)
            && !self.kernel.is_written(object)
            && !self.kernel.effects().any(|(_, operands)| escapes(operands))
    }

    fn may_follow_overlapping_store(&mut self, load: &Access, object: ObjectId) -> bool {
        let kernel = self.kernel;
        // A launch speaks for the buffers that it passes, and not for what pointers in them point to.
        let has_unstated_pointers = || kernel.body.objects.keys().any(|object| kernel.is_behind_loaded_pointer(object));
        if kernel.body.objects[object].kind == ObjectKind::Parameter
            || self.setting.has_separate_buffers && !has_unstated_pointers()
        {
            return false;
        }
        let first = self.loads.first_after_store.get_or_insert_with(|| {
            let stores = kernel
                .body
                .accesses
                .iter()
                .filter(|&(id, access)| access.writes() && kernel.space(id) == Space::Global);
            // In a loop, a store comes before all of the next iteration.
            let start = |store: &Access| {
                let outermost = kernel.cfg.loops_around(store.block).last();
                outermost.map_or(store.inst, |header| Value::from_u32(kernel.body.blocks[header].insts.start))
            };
            stores.map(|(_, store)| start(store)).min()
        });
        first.is_some_and(|first| first <= load.inst)
    }
}
