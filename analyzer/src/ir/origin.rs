//! Finds what each pointer points into.

use cranelift_entity::EntityRef;

use super::*;

/// How many values are looked at to find the objects of an address that has several.
const MAX_SEARCHED: usize = 24;
/// An address that a mask rounds to a multiple of this, or of less, is still one into its object.
const MAX_ROUNDING: u64 = 4096;

/// How sure it is that a value is an address. In a sum, the surer operand is the pointer and the other the offset.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Evidence {
    WideLoad,
    WideInput,
    UsedAsPointer,
    Declared,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    /// Not computed yet: the far side of a back edge.
    Pending,
    Number,
    Root(Value, Evidence),
    Several,
}

/// What each value points into.
pub(crate) struct Origins(Vec<Pointee>);

/// An object, or one of the two constants.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Pointee(u32);

impl Pointee {
    const NONE: Self = Self(u32::MAX);
    const SEVERAL: Self = Self(u32::MAX - 1);
}

/// The origin of each value, while they are being found.
struct Roots(Vec<Origin>);

impl Origins {
    /// Also gives each access its object, and adds one for each pointer that came from outside.
    pub fn new(body: &mut Body, pointer_width: u8, name: impl Fn(&Body, Value) -> String) -> Self {
        let mut pointees = vec![Pointee::NONE; body.insts.len()];
        body.objects.iter().for_each(|(id, object)| pointees[object.base.index()] = Pointee(id.as_u32()));
        let mut roots = Roots(vec![Origin::Pending; body.insts.len()]);
        while roots.propagate(body, pointer_width) {}
        for id in body.accesses.keys() {
            let Access { address, space, .. } = body.accesses[id];
            let mut last = None;
            for base in roots.of_address(body, address) {
                let pointee = &mut pointees[base.index()];
                if *pointee == Pointee::NONE {
                    let object = Object::new(name(body, base), space.unwrap_or(Space::Global), ObjectKind::Pointee);
                    *pointee = Pointee(body.objects.push(Object { base, ..object }).as_u32());
                }
                last = Some(ObjectId::from_u32(pointee.0));
            }
            let Some(object) = last.filter(|_| !roots.has_several(address)) else { continue };
            // A shared address in PTX is a plain number, and the space says that a declared object is missing.
            if space.is_none_or(|space| {
                space == body.objects[object].space || body.objects[object].kind != ObjectKind::Pointee
            }) {
                body.accesses[id].object = Some(object);
            }
        }
        // A root is its own root, so its entry stays as it is.
        for (index, origin) in roots.0.into_iter().enumerate() {
            pointees[index] = match origin {
                Origin::Root(root, _) => pointees[root.index()],
                Origin::Several => Pointee::SEVERAL,
                Origin::Pending | Origin::Number => Pointee::NONE,
            };
        }
        Self(pointees)
    }

    pub fn has_several(&self, value: Value) -> bool {
        self.0[value.index()] == Pointee::SEVERAL
    }

    #[inline]
    pub fn object(&self, value: Value) -> Option<ObjectId> {
        let Pointee(index) = self.0[value.index()];
        (index < Pointee::SEVERAL.0).then(|| ObjectId::from_u32(index))
    }
}

impl Roots {
    /// The root of an address or, where it has several, those that a short search finds.
    fn of_address(&self, body: &Body, address: Value) -> SmallVec<[Value; 4]> {
        let mut pending = SmallVec::<[Value; 8]>::from_slice(&[address]);
        let mut roots = SmallVec::new();
        for _ in 0..MAX_SEARCHED {
            let Some(value) = pending.pop() else { break };
            match (self.0[value.index()], body.op(value)) {
                (Origin::Root(root, _), _) => roots.push(root),
                (Origin::Several, Op::Phi(_) | Op::Select(..)) => {
                    pending.extend(body.operands(value).into_iter().filter(|&arm| arm < value))
                }
                (Origin::Several, _) => {
                    pending.extend(body.operands(value).into_iter().filter(|&part| self.has_several(part)))
                }
                _ => {}
            }
        }
        roots
    }

    fn has_several(&self, value: Value) -> bool {
        self.0[value.index()] == Origin::Several
    }

    /// One pass over the body. Returns whether a back edge contradicts what its phi assumed.
    fn propagate(&mut self, body: &Body, pointer_width: u8) -> bool {
        let mut phis = Vec::new();
        for (value, inst) in body.insts.iter() {
            let of = |operand: Value| self.0[operand.index()];
            let is_wide = inst.width == pointer_width || inst.width == 64;
            self.0[value.index()] = match inst.op {
                Op::Base(_) => Origin::Root(value, Evidence::Declared),
                Op::Input(..) if is_wide => Origin::Root(value, Evidence::WideInput),
                Op::Read(..) if is_wide => Origin::Root(value, Evidence::WideLoad),
                Op::Undefined => Origin::Pending,
                Op::Unary(UnaryOp::AsPointer, a) => match of(a) {
                    Origin::Root(root, evidence) => Origin::Root(root, evidence.max(Evidence::UsedAsPointer)),
                    other => other,
                },
                Op::Unary(UnaryOp::ZeroExtend | UnaryOp::SignExtend | UnaryOp::Truncate, a) => match of(a) {
                    declared @ Origin::Root(_, Evidence::Declared) if inst.width >= 32 => declared,
                    _ => Origin::Number,
                },
                Op::Binary(BinaryOp::Add, a, b) => sum(of(a), of(b)),
                Op::Binary(BinaryOp::Sub, a, b) => match of(b) {
                    Origin::Root(_, Evidence::UsedAsPointer | Evidence::Declared) => Origin::Number,
                    _ => of(a),
                },
                Op::Binary(BinaryOp::And | BinaryOp::Or, a, _) => match of(a) {
                    pointer @ Origin::Root(_, Evidence::UsedAsPointer | Evidence::Declared)
                        if body.masked_bits(value).is_some_and(|bits| bits < MAX_ROUNDING) =>
                    {
                        pointer
                    }
                    _ => Origin::Number,
                },
                Op::Select(_, yes, no) => either(of(yes), of(no)),
                Op::Phi(list) => {
                    phis.push((value, list));
                    body.list(list).iter().fold(of(value), |merged, &operand| either(merged, of(operand)))
                }
                _ => Origin::Number,
            };
        }
        let of = |operand: Value| self.0[operand.index()];
        phis.iter().any(|&(phi, list)| {
            body.list(list).iter().any(|&operand| ![of(phi), Origin::Number].contains(&either(of(phi), of(operand))))
        })
    }
}

fn sum(a: Origin, b: Origin) -> Origin {
    match (a, b) {
        (Origin::Root(_, first), Origin::Root(_, second)) => {
            if second > first {
                b
            } else {
                a
            }
        }
        (Origin::Root(_, Evidence::WideLoad | Evidence::WideInput), Origin::Several)
        | (Origin::Several, Origin::Root(_, Evidence::WideLoad | Evidence::WideInput)) => Origin::Several,
        (root @ Origin::Root(..), _) | (_, root @ Origin::Root(..)) => root,
        (Origin::Several, _) | (_, Origin::Several) => Origin::Several,
        _ => Origin::Number,
    }
}

fn either(a: Origin, b: Origin) -> Origin {
    match (a, b) {
        (Origin::Pending, other) | (other, Origin::Pending) => other,
        (Origin::Root(root, first), Origin::Root(other, second)) if root == other => {
            Origin::Root(root, first.max(second))
        }
        (Origin::Number, Origin::Number) => Origin::Number,
        _ => Origin::Several,
    }
}
