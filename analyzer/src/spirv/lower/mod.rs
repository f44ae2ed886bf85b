//! Lowers one entry point to the IR, inlining its calls.

mod arithmetic;
mod calls;
mod composite;
mod control;
mod conversions;
mod declarations;
mod extended;
mod group;
mod interface;
mod memory;
mod pointers;
mod registers;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use spirv::Op as SpvOp;

use super::reach::calls_unknown_code;
use super::words::Instruction;
use super::{Layout, SpirvModule};
use crate::ir::builder::Builder;
use crate::ir::{Exit, ObjectId, Op, Value};
use crate::kernel::{Incomplete, Interface, Kernel, Platform};
use pointers::Path;

/// The scalars of one SPIR-V value.
type Leaves = SmallVec<[Value; 4]>;

struct Lowerer<'a> {
    module: &'a SpirvModule<'a>,
    builder: Builder,
    interface: Interface,
    /// What each id stands for. Inlining a function again overwrites its ids.
    slots: Vec<Slot>,
    leaves: Vec<Value>,
    paths: Vec<Path>,
    /// The functions that are being inlined, outermost first.
    calls: Vec<u32>,
    /// How many declarations are being lowered, each for the one before.
    declaration_depth: u32,
    builtin_objects: Vec<(ObjectId, spirv::BuiltIn, u32)>,
    /// Objects that several variables share: bindings, push constants and aliased workgroup blocks.
    shared_objects: FxHashMap<declarations::Sharing, ObjectId>,
    /// Private variables, and the constants that they start with.
    initializers: Vec<(u32, u32)>,
}

#[derive(Clone, Copy, Default, bytemuck::Zeroable)]
struct Slot {
    /// One more than an index into `leaves`; 0 where the id has no value yet.
    first: u32,
    count: u32,
    /// For a pointer: one more than an index into `paths`.
    path: u32,
}

impl SpirvModule<'_> {
    pub(crate) fn kernel(&self, entry: usize) -> Result<Kernel, Incomplete> {
        let platform = if self.is_kernel { Platform::OpenCl } else { Platform::Vulkan };
        let expected = (self.words.len() / 4).min(1 << 14);
        let mut lowerer = Lowerer {
            module: self,
            builder: Builder::new(expected),
            interface: Interface { platform, pointer_width: self.pointer_width, ..Interface::default() },
            slots: bytemuck::zeroed_vec(self.ids.len()),
            leaves: Vec::with_capacity(expected),
            paths: Vec::new(),
            calls: Vec::new(),
            declaration_depth: 0,
            builtin_objects: Vec::new(),
            shared_objects: FxHashMap::default(),
            initializers: Vec::new(),
        };
        let entry_point = self.entry_point(entry);
        let arguments = lowerer.declare_interface(entry_point);

        // Variables are declared when first used, so the block that initialises them is filled last.
        let prologue = lowerer.builder.new_block();
        let body = lowerer.builder.new_block();
        lowerer.builder.finish(Exit::Jump(prologue));
        lowerer.builder.start(body);
        lowerer.inline(entry_point.word(1), &arguments)?;
        lowerer.builder.finish(Exit::Return);
        lowerer.builder.start(prologue);
        while let Some((variable, initializer)) = lowerer.initializers.pop() {
            lowerer.builder.site.position = self.definition(variable).position;
            lowerer.store(variable, initializer, &[]);
        }
        lowerer.builder.finish(Exit::Jump(body));
        drop((lowerer.slots, lowerer.leaves, lowerer.paths));
        Kernel::new(lowerer.builder, lowerer.interface)
    }
}

impl Lowerer<'_> {
    #[inline]
    fn slot(&mut self, id: u32) -> Slot {
        match self.slots.get(id as usize) {
            Some(slot) if slot.first != 0 => *slot,
            Some(_) => {
                self.declare(id);
                self.slots[id as usize]
            }
            None => Slot::default(),
        }
    }

    fn slot_leaves(&self, slot: Slot) -> &[Value] {
        &self.leaves[slot.first.saturating_sub(1) as usize..][..slot.count as usize]
    }

    fn values(&mut self, id: u32) -> Leaves {
        let slot = self.slot(id);
        Leaves::from_slice(self.slot_leaves(slot))
    }

    /// One scalar of a value. A scalar stands for every component of a vector.
    #[inline]
    fn component(&mut self, id: u32, index: usize) -> Value {
        let slot = self.slot(id);
        let leaves = self.slot_leaves(slot);
        leaves.get(index).or(leaves.first()).copied().unwrap_or_else(|| self.builder.opaque(&[], 32))
    }

    #[inline]
    fn scalar(&mut self, id: u32) -> Value {
        self.component(id, 0)
    }

    #[inline]
    fn define(&mut self, id: u32, values: &[Value]) {
        let slot = Slot { first: self.leaves.len() as u32 + 1, count: values.len() as u32, path: 0 };
        values.iter().for_each(|&value| self.leaves.push(value));
        self.alias(id, slot);
    }

    fn alias(&mut self, id: u32, slot: Slot) {
        if let Some(place) = self.slots.get_mut(id as usize) {
            *place = slot;
        }
    }

    fn widths(&self, type_id: u32) -> SmallVec<[u8; 16]> {
        let mut widths = SmallVec::new();
        self.module
            .for_each_leaf(type_id, Layout::default(), 0, &mut |leaf, _| widths.push(self.module.leaf_width(leaf)));
        widths
    }

    /// Defines the result of `inst` scalar by scalar, from the index and the width of each.
    #[inline]
    fn define_each(&mut self, inst: Instruction, mut make: impl FnMut(&mut Self, usize, u8) -> Value) {
        if let Some(width) = self.module.scalar_width(inst.word(0)) {
            let value = make(self, 0, width);
            let value = self.builder.resize(value, width, false);
            return self.define(inst.word(1), &[value]);
        }
        let mut values = Leaves::new();
        for (index, width) in self.widths(inst.word(0)).into_iter().enumerate() {
            let value = make(self, index, width);
            values.push(self.builder.resize(value, width, false));
        }
        self.define(inst.word(1), &values);
    }

    /// Defines the result of `inst` as unknown functions of `operands`, each of which may drop any of them.
    fn define_opaque(&mut self, inst: Instruction, operands: &[Value]) {
        let part = self.builder.any_part(operands);
        self.define_each(inst, |this, _, width| this.builder.opaque(&[part], width));
    }

    /// Defines the result of `inst` as something that other invocations or the outside world decide.
    fn define_foreign(&mut self, inst: Instruction, operands: &[Value]) {
        self.define_each(inst, |this, _, width| this.builder.foreign(operands, width));
    }

    /// The scalars of those of `ids` that are values.
    fn all_values(&mut self, ids: impl IntoIterator<Item = u32>) -> Leaves {
        let module = self.module;
        let is_value = |&id: &u32| {
            let definition = module.definition(id);
            definition.grammar().is_none_or(|grammar| grammar.has_type) && !definition.is(SpvOp::Function)
        };
        ids.into_iter().filter(is_value).flat_map(|id| self.values(id)).collect()
    }

    /// Lowers an instruction that is not control flow.
    fn instruction(&mut self, inst: Instruction) {
        let lowered = inst.op().and_then(|op| {
            self.memory(op, inst)
                .or_else(|| self.arithmetic(op, inst))
                .or_else(|| self.composite(op, inst))
                .or_else(|| self.group(op, inst))
        });
        match lowered {
            Some(()) => {}
            None if inst.op().is_some_and(calls_unknown_code) => self.unfollowed_call(inst, None),
            None => self.unknown(inst),
        }
    }

    /// An instruction that is not modelled gives an unknown value, and may do anything through its pointers.
    fn unknown(&mut self, inst: Instruction) {
        let module = self.module;
        let has_value = match inst.grammar() {
            Some(grammar) => grammar.has_type,
            None => module.definition(inst.word(0)).op().is_some_and(SpvOp::is_type),
        };
        let first = if has_value { 2 } else { 0 };
        let is_id = |&index: &usize| inst.is_id(index) || inst.grammar().is_none() && self.is_defined(inst.word(index));
        let ids: SmallVec<[u32; 8]> =
            (first..inst.operands.len()).filter(is_id).map(|index| inst.word(index)).collect();
        self.unknown_use(inst, &ids, has_value);
    }

    fn is_defined(&self, id: u32) -> bool {
        self.slots.get(id as usize).is_some_and(|slot| slot.first != 0)
            || self.module.definition(id).is(SpvOp::Variable)
    }

    fn unknown_use(&mut self, inst: Instruction, ids: &[u32], has_value: bool) {
        let operands = self.all_values(ids.iter().copied());
        let mut has_effect = !has_value || self.module.leaves(inst.word(0)) == 0;
        for &id in ids {
            has_effect |= self.accesses_through(id);
        }
        if has_effect {
            self.builder.effect(&operands);
        }
        if has_value {
            // Two of these may differ for the same operands, as a clock or an image read does.
            let whole = self.builder.foreign(&operands, 32);
            self.define_each(inst, |this, _, width| this.builder.opaque(&[whole], width));
        }
    }

    fn undefined(&mut self, width: u8) -> Value {
        self.builder.leaf(Op::Undefined, width)
    }
}
