//! Turns private memory that is only reached at constant offsets into variables, and reads of by-value arguments
//! into inputs. Without this, an unoptimised kernel shows nothing.

use cranelift_entity::{EntityRef, SecondaryMap};
use fixedbitset::FixedBitSet;
use smallvec::SmallVec;

use super::builder::Builder;
use super::*;

/// The most scalars of one object that become variables.
const MAX_CELLS: usize = 4096;

#[derive(Clone, Default)]
struct Usage {
    /// The address goes somewhere that is not followed.
    escapes: bool,
    is_written: bool,
    /// Some read is not at a constant offset. The memory must stay for it, but other reads can still be forwarded.
    is_indexed: bool,
    has_simple_read: bool,
    /// The start and end of each scalar that is read or written, in bytes.
    scalars: Vec<(u32, u32)>,
}

/// The variables that stand for an object: each with its first byte, in order.
pub(crate) type Cells = Vec<(u32, Variable)>;

/// Which objects become which variables.
pub(crate) struct Promotion {
    cells: SecondaryMap<ObjectId, Option<Cells>>,
    /// The objects whose writes stay as well.
    kept: Vec<ObjectId>,
    /// The instructions of the accesses that can be replaced.
    simple: FixedBitSet,
    /// Whether another round could promote more, once this one has shown where stored addresses go.
    pub left_some: bool,
    pub is_empty: bool,
}

/// Decides what the next rebuild of `body` promotes.
pub(crate) fn plan(body: &mut Body) -> Promotion {
    let mut usages = usages(body);
    let mut promotion = Promotion::none();
    let mut escaped_arguments = Vec::new();
    for (id, object) in body.objects.iter_mut().filter(|(_, object)| is_candidate(object)) {
        let usage = &mut usages[id.index()];
        let is_argument = object.space == Space::Argument;
        if usage.escapes || usage.scalars.len() > 64 * MAX_CELLS {
            promotion.left_some = true;
            escaped_arguments.extend((is_argument && !usage.is_written).then_some(id));
        } else if is_argument && !usage.is_written {
            (object.is_uniform, promotion.is_empty) = (true, false);
        } else if usage.is_indexed && !usage.has_simple_read {
            promotion.left_some = true;
        } else if !usage.scalars.is_empty() {
            promotion.kept.extend(usage.is_indexed.then_some(id));
            promotion.left_some |= usage.is_indexed;
            promotion.cells[id] = cut_into_cells(&mut usage.scalars, &mut body.variables);
            promotion.is_empty &= promotion.cells[id].is_none();
        }
    }
    if !promotion.kept.is_empty() {
        promotion.simple =
            body.accesses.values().filter(|access| is_simple(body, access)).map(|access| access.inst.index()).collect();
    }
    // Nothing more will be learnt about these, and no write to them was seen or could be hidden in a call.
    if promotion.is_empty && body.variables.is_empty() && !body.has_unfollowed_call() {
        for argument in escaped_arguments {
            (body.objects[argument].is_uniform, promotion.is_empty) = (true, false);
        }
    }
    promotion
}

fn is_candidate(object: &Object) -> bool {
    matches!(object.space, Space::Private | Space::Argument) && !object.is_uniform
}

fn usages(body: &Body) -> Vec<Usage> {
    let mut usages = vec![Usage::default(); body.objects.len()];
    if !body.objects.values().any(is_candidate) {
        return usages;
    }
    // The object that each value was computed from, if any.
    let mut derived_from: Vec<Option<ObjectId>> = vec![None; body.insts.len()];
    let mut merges = Vec::new();
    for (value, inst) in body.insts.iter() {
        match inst.op {
            Op::Base(object) if is_candidate(&body.objects[object]) => derived_from[value.index()] = Some(object),
            Op::Binary(BinaryOp::Add, ..) | Op::Unary(UnaryOp::AsPointer, _) => {
                body.for_each_operand(value, |base| {
                    derived_from[value.index()] = derived_from[value.index()].or(derived_from[base.index()]);
                });
            }
            // `std::min` and its kin choose between references.
            Op::Select(..) | Op::Phi(_) => {
                body.for_each_operand(value, |arm| {
                    derived_from[value.index()] = derived_from[value.index()].or(derived_from[arm.index()]);
                });
                merges.push(value);
            }
            Op::Access(access) => {
                let access = &body.accesses[access];
                if let Some(object) = derived_from[access.address.index()] {
                    let usage = &mut usages[object.index()];
                    let is_simple = is_simple(body, access);
                    usage.is_written |= access.writes();
                    usage.escapes |= !is_simple && access.writes();
                    usage.is_indexed |= !is_simple;
                    usage.has_simple_read |= is_simple && access.reads();
                }
            }
            Op::Read(access, offset) | Op::Write(access, offset, _) => {
                let stored = if let Op::Write(.., stored) = inst.op { stored } else { value };
                if let Some(object) = derived_from[stored.index()] {
                    usages[object.index()].escapes = true;
                }
                let address = body.accesses[body.access_at(access)].address;
                if derived_from[address.index()].is_some()
                    && let Some((object, start)) = body.constant_address(address)
                {
                    let start = (start as u32).saturating_add(offset);
                    let end = start.saturating_add(u32::from(body.width(stored).div_ceil(8)));
                    usages[object.index()].scalars.push((start, end));
                }
            }
            _ => body.for_each_operand(value, |operand| {
                if let Some(object) = derived_from[operand.index()] {
                    usages[object.index()].escapes = true;
                    derived_from[value.index()] = Some(object);
                }
            }),
        }
    }
    // What is done through a merge was put down to the object of its first arm. A phi's operand may come after it.
    let mut others = Vec::new();
    for &merge in &merges {
        body.for_each_operand(merge, |arm| match (derived_from[arm.index()], derived_from[merge.index()]) {
            (Some(object), None) => usages[object.index()].escapes = true,
            (Some(object), Some(first)) if object != first => others.push((object, first)),
            _ => {}
        });
    }
    for &(object, first) in &others {
        let is_chained = others.iter().take(64).any(|&(other, _)| other == first) || others.len() > 64;
        let Usage { escapes, is_written, .. } = usages[first.index()];
        let usage = &mut usages[object.index()];
        usage.escapes |= escapes || is_chained;
        usage.is_written |= escapes && is_written;
        usage.is_indexed = true;
    }
    usages
}

/// Whether the access is certainly harmless, and says what it reads or writes. Others stay, for the rules to see.
fn is_simple(body: &Body, access: &Access) -> bool {
    let fits = || {
        let (object, offset) = body.constant_address(access.address)?;
        let object = &body.objects[object];
        let offset = u64::from(u32::try_from(offset).ok()?);
        let within = |pair: &[Value]| matches!((body.constant(pair[0]), body.constant(pair[1])), (Some(index), Some(length)) if index < length);
        let fits = offset.checked_add(body.constant(access.width)?)? <= body.constant(object.size?)?;
        Some(
            fits && offset.is_multiple_of(access.alignment.into())
                && body.list(access.subscripts).chunks(2).all(within),
        )
    };
    // An exchange does not say what it writes, whatever its kind.
    let hides_write = access.kind == AccessKind::Update || access.is_atomic && access.writes();
    access.is_plain && !hides_write && fits() == Some(true)
}

/// Cuts at the start and end of every scalar, so that each scalar is a whole number of cells.
fn cut_into_cells(scalars: &mut Vec<(u32, u32)>, variables: &mut PrimaryMap<Variable, u8>) -> Option<Cells> {
    scalars.sort_unstable();
    scalars.dedup();
    if scalars.len() > MAX_CELLS {
        return None;
    }
    let mut cuts: SmallVec<[u32; 8]> = scalars.iter().flat_map(|&(start, end)| [start, end]).collect();
    cuts.sort_unstable();
    cuts.dedup();
    let cells = cuts.windows(2).filter(|cut| cut[1] - cut[0] <= 8);
    Some(cells.map(|cut| (cut[0], variables.push((cut[1] - cut[0]) as u8 * 8))).collect())
}

impl Promotion {
    pub fn none() -> Self {
        Self {
            cells: SecondaryMap::new(),
            kept: Vec::new(),
            simple: FixedBitSet::new(),
            left_some: false,
            is_empty: true,
        }
    }

    /// The cells that hold `width` bits at `offset` in an access, if its object is promoted.
    pub fn cells_at(&self, body: &Body, access: Value, offset: u32, width: u8) -> Option<&[(u32, Variable)]> {
        let access = &body.accesses[body.access_at(access)];
        let (object, start) = body.constant_address(access.address)?;
        if self.kept.contains(&object) && !self.simple.contains(access.inst.index()) {
            return None;
        }
        let cells = self.cells[object].as_ref()?;
        let start = (start as u32).saturating_add(offset);
        let index_of = |byte: u32| cells.partition_point(|&(first, _)| first < byte);
        Some(&cells[index_of(start)..index_of(start.saturating_add(width.div_ceil(8).into()))])
    }

    /// Whether an access to promoted memory must still be made.
    pub fn keeps(&self, body: &Body, access: Value) -> bool {
        let access = &body.accesses[body.access_at(access)];
        access.writes() && body.constant_address(access.address).is_some_and(|(object, _)| self.kept.contains(&object))
    }

    /// What the cells of promoted arguments hold when the kernel starts.
    pub fn initial_values(&self, builder: &mut Builder, widths: &PrimaryMap<Variable, u8>) -> Vec<(Variable, Value)> {
        let mut values = Vec::new();
        for (object, cells) in self.cells.iter() {
            if builder.body.objects.get(object).is_some_and(|object| object.space == Space::Argument) {
                for &(offset, variable) in cells.iter().flatten() {
                    values.push((variable, builder.leaf(Op::Input(object, offset), widths[variable])));
                }
            }
        }
        values
    }
}
