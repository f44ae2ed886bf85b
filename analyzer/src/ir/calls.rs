//! Calls that are not followed: through a pointer, into another module, or back into a function that is running.
//!
//! Such a call becomes one access of unknown place and width in each space that it may touch.

use bitflags::bitflags;
use cranelift_entity::EntityRef;

use super::builder::{Builder, NewAccess};
use super::*;

bitflags! {
    /// What a function may do, in its own code or in what it calls.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(crate) struct Reach: u8 {
        const GLOBAL = 1;
        const WORKGROUP = 1 << 1;
        const PRIVATE = 1 << 2;
        /// It uses generic addresses, so it may touch whatever its caller has shown it.
        const SHOWN = 1 << 3;
        const BARRIER = 1 << 4;
        /// Code of another module, which has no name for this one's workgroup or private memory.
        const OUTSIDE = Self::GLOBAL.bits() | Self::SHOWN.bits() | Self::BARRIER.bits();
    }
}

impl Reach {
    /// Of an access to a space, or through a generic address.
    pub fn of(space: Option<Space>) -> Self {
        match space {
            Some(Space::Global) => Self::GLOBAL,
            Some(Space::Workgroup) => Self::WORKGROUP,
            Some(Space::Private) => Self::PRIVATE,
            Some(Space::Argument) => Self::empty(),
            None => Self::GLOBAL | Self::SHOWN,
        }
    }
}

/// The reach of each function of a module. One more node stands for any function, of this module or another.
pub(crate) struct CallGraph {
    reaches: Vec<Reach>,
    callers: Vec<Vec<usize>>,
}

impl CallGraph {
    pub fn new(functions: usize) -> Self {
        let mut graph = Self { reaches: vec![Reach::empty(); functions + 1], callers: vec![Vec::new(); functions + 1] };
        graph.add(graph.any_function(), Reach::OUTSIDE);
        graph
    }

    pub fn any_function(&self) -> usize {
        self.reaches.len() - 1
    }

    pub fn reach(&self, function: usize) -> Reach {
        self.reaches[function]
    }

    pub fn add(&mut self, function: usize, reach: Reach) {
        let mut pending = SmallVec::<[usize; 8]>::from_slice(&[function]);
        while let Some(next) = pending.pop() {
            if !self.reaches[next].contains(reach) {
                self.reaches[next] |= reach;
                pending.extend_from_slice(&self.callers[next]);
            }
        }
    }

    pub fn add_call(&mut self, caller: usize, callee: usize) {
        self.callers[callee].push(caller);
        self.add(caller, self.reaches[callee]);
    }
}

impl Builder {
    pub fn unfollowed_call(&mut self, reach: Reach, passed: &[Value]) {
        self.effect(passed);
        if reach.contains(Reach::BARRIER) {
            self.barrier(BarrierKind::Unknown);
        }
        for space in [Space::Global, Space::Workgroup, Space::Private] {
            let route = if reach.contains(Reach::of(Some(space))) {
                Route::Own
            } else if reach.contains(Reach::SHOWN) {
                Route::Shown
            } else {
                continue;
            };
            let address = self.foreign(&[], 64);
            let access = self.unsized_access(AccessKind::Update, Some(space), address);
            self.access(NewAccess { unfollowed: Some(route), ..access });
        }
    }
}

/// Removes the accesses by which a callee would touch a space that it is shown no address in. That is known only in
/// SSA form, where arguments no longer go through memory.
pub(crate) fn drop_unshown(body: &mut Body, is_workgroup_pointer: impl Fn(ObjectId, u32) -> bool) {
    if !body.has_unfollowed_call() {
        return;
    }
    let shown = shown_spaces(body, is_workgroup_pointer);
    for (_, access) in std::mem::take(&mut body.accesses) {
        let is_dropped = access.unfollowed == Some(Route::Shown) && !shown.contains(Reach::of(access.space));
        let inst = access.inst;
        body.insts[inst].op = if is_dropped { Op::Nothing } else { Op::Access(body.accesses.push(access)) };
    }
}

/// The spaces with an address that goes, in any disguise, to memory or to code that is not followed.
fn shown_spaces(body: &Body, is_workgroup_pointer: impl Fn(ObjectId, u32) -> bool) -> Reach {
    let mut users = vec![SmallVec::<[Value; 2]>::new(); body.insts.len()];
    let mut pending = Vec::new();
    for (value, inst) in body.insts.iter() {
        body.for_each_operand(value, |operand| users[operand.index()].push(value));
        match inst.op {
            Op::Base(object) => pending.push((value, Reach::of(Some(body.objects[object].space)))),
            Op::Input(object, offset) if is_workgroup_pointer(object, offset) => {
                pending.push((value, Reach::WORKGROUP));
            }
            _ => {}
        }
    }
    let mut spaces = vec![Reach::empty(); body.insts.len()];
    let mut shown = Reach::empty();
    while let Some((value, space)) = pending.pop() {
        if spaces[value.index()].contains(space) {
            continue;
        }
        spaces[value.index()] |= space;
        match body.op(value) {
            Op::Write(..) | Op::Effect(_) => shown |= space,
            // Using an address or comparing it hands it to nobody.
            Op::Access(_) => {}
            Op::Binary(op, ..) if op.is_comparison() => {}
            _ => pending.extend(users[value.index()].iter().map(|&user| (user, space))),
        }
    }
    shown
}
