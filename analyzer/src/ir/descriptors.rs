//! Makes each element of an array of descriptors an object of its own.
//!
//! Two subscripts pick the same buffer if they are the same value, which only SSA form shows.

use cranelift_entity::{EntityRef, SecondaryMap};
use rustc_hash::{FxHashMap, FxHashSet};

use super::cfg::Cfg;
use super::*;

/// One buffer of an array.
#[derive(Clone, Copy)]
struct Element {
    array: ObjectId,
    object: ObjectId,
    index: Index,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Index {
    Constant(u64),
    /// The same whenever one invocation asks.
    Steady(Value),
    /// Computed in a loop, so the object is another buffer in each round.
    Changing(Value),
}

/// Replaces every [`Op::Element`] and [`Op::SizeAt`]. Returns whether there was any, so that `body` has to be rebuilt.
pub(crate) fn split(body: &mut Body, cfg: &Cfg) -> bool {
    let mut elements = Vec::new();
    let mut objects = FxHashMap::default();
    let mut counts = SecondaryMap::<ObjectId, usize>::new();
    for value in body.insts.keys() {
        let Op::Element(array, subscript) = body.op(value) else { continue };
        let index = index_of(body, cfg, subscript);
        let object = *objects.entry((array, index)).or_insert_with(|| {
            counts[array] += 1;
            // The first takes over the array's own object.
            let object = match counts[array] {
                1 => array,
                _ => body.objects.push(Object { base: value, ..body.objects[array].clone() }),
            };
            elements.push(Element { array, object, index });
            object
        });
        body.insts[value] = Inst { op: Op::Base(object), scope: Scope::Launch, ..body.insts[value] };
    }
    if elements.is_empty() {
        return false;
    }
    for element in elements.iter().filter(|element| counts[element.array] > 1) {
        body.objects[element.object].name += &match element.index {
            Index::Constant(bits) => format!("[{bits}]"),
            _ => "[*]".to_owned(),
        };
    }
    settle_contents(body, &elements);
    true
}

fn index_of(body: &Body, cfg: &Cfg, subscript: Value) -> Index {
    let is_in_loop = || cfg.loops_around(body.block_of(subscript)).next().is_some();
    match body.constant(subscript) {
        Some(bits) => Index::Constant(bits),
        None if body.insts[subscript].scope == Scope::Block && is_in_loop() => Index::Changing(subscript),
        None => Index::Steady(subscript),
    }
}

/// Answers each question of size, and hides what is read where one object need not be one buffer, or two may be.
fn settle_contents(body: &mut Body, elements: &[Element]) {
    let by_object: FxHashMap<ObjectId, Element> = elements.iter().map(|&element| (element.object, element)).collect();
    let mut pointees: Vec<Option<Element>> = vec![None; body.insts.len()];
    for (value, inst) in body.insts.iter() {
        pointees[value.index()] = match inst.op {
            Op::Base(object) => by_object.get(&object).copied(),
            Op::Binary(BinaryOp::Add, ..) | Op::Select(..) | Op::Phi(_) => {
                body.operands(value).into_iter().find_map(|operand| pointees[operand.index()])
            }
            _ => None,
        };
    }
    let writes = body.accesses.values().filter(|access| access.writes());
    let written: FxHashSet<_> = writes.filter_map(|access| Some(pointees[access.address.index()]?.array)).collect();
    let computed = elements.iter().filter(|element| !matches!(element.index, Index::Constant(_)));
    let aliased: FxHashSet<_> = computed.map(|element| element.array).filter(|array| written.contains(array)).collect();
    let is_changing = |element: Element| matches!(element.index, Index::Changing(_));

    for value in body.insts.keys() {
        let read = match body.op(value) {
            Op::Read(access, _) => Some(access),
            _ => body.atomic(value).map(|atomic| atomic.access),
        };
        match body.op(value) {
            _ if let Some(access) = read
                && let Some(element) = pointees[body.accesses[body.access_at(access)].address.index()]
                && (is_changing(element) || aliased.contains(&element.array)) =>
            {
                body.insts[value].op = Op::Foreign(body.new_list(&[access]));
            }
            Op::SizeAt(pointer) => {
                let (op, scope) = match body.op(pointer) {
                    Op::Base(object) if !pointees[pointer.index()].is_some_and(is_changing) => {
                        (Op::SizeOf(object), Scope::Launch)
                    }
                    _ => (Op::Foreign(List::default()), Scope::Block),
                };
                body.insts[value] = Inst { op, scope, ..body.insts[value] };
            }
            _ => {}
        }
    }
}
