//! The ways in which a kernel shows that it means a buffer to be shorter than its index can get.

use std::rc::Rc;

use kscan_analyzer::algebra::{Algebra, AtomId, AtomKind, Expr, Traits};
use kscan_analyzer::flow::Dependence;
use kscan_analyzer::ir::{AccessId, BinaryOp, Builtin, ObjectId, Op, Scope, Space, Value};
use kscan_analyzer::kernel::{Platform, Scalar};
use kscan_analyzer::model::{Guard, Guards, Leaf};
use kscan_analyzer::prove::Outcome;
use rustc_hash::FxHashMap;

use super::offsets::{self, Entry};
use crate::scan::Scan;

/// How many of the nearest guards, and of the other accesses of one kind, an access is compared with.
const MAX_COMPARED: usize = 48;

pub const AXES: [char; 3] = ['x', 'y', 'z'];

pub struct Suspicion {
    pub access: AccessId,
    /// The size in bytes that the kernel suggests; for [`Evidence::LengthUnused`], that of one element.
    pub size: Expr,
    pub evidence: Evidence,
}

#[derive(Clone)]
pub enum Evidence {
    AdmitsLength { length: Expr, test: Value },
    AxisTwice { twice: char, never: u8, length: String, test: Value },
    EitherAxis { test: Value },
    SwappedExtents { pitch: Expr, other: String, test: Value },
    CoversOther { length: Expr, test: Value, other: AccessId },
    LengthUnused { length: String, object: ObjectId, offset: u32, width: u8 },
}

/// A test that `index < length + slack`, where the index grows with the launch and the length is one argument,
/// or for a slack of one a product of arguments.
#[derive(Clone, Copy, PartialEq)]
struct Limit {
    index: Expr,
    length: Expr,
    slack: i64,
    test: Value,
}

/// An access to a buffer of unknown size, at an offset that grows with the launch.
struct Candidate {
    access: AccessId,
    offset: Expr,
    /// The offset of the byte after it.
    end: Expr,
    guards: Guards,
    limits: Rc<[Limit]>,
    /// One bit for each axis whose group id is in the offset, and in any guard.
    axes: u8,
    guarded_axes: u8,
}

pub fn gather(scan: &mut Scan) -> Vec<Suspicion> {
    let mut by_guards = FxHashMap::default();
    let candidates: Vec<Candidate> =
        scan.accesses().filter_map(|access| candidate(scan, access, &mut by_guards)).collect();
    let unused = if candidates.is_empty() { None } else { unused_length(scan) };
    let mut counts = FxHashMap::<_, usize>::default();
    let is_among_first = |other: &&Candidate| {
        let count = counts.entry((other.axes, other.guarded_axes)).or_default();
        *count += 1;
        other.guarded_axes != 0 && *count <= MAX_COMPARED
    };
    let guarded: Vec<&Candidate> = candidates.iter().filter(is_among_first).collect();
    let mut known: FxHashMap<(Expr, Guards), Option<(Expr, Evidence)>> = FxHashMap::default();
    let suspicions = candidates.iter().filter_map(|candidate| {
        let (size, evidence) = known
            .entry((candidate.offset, candidate.guards))
            .or_insert_with(|| {
                admits_length(scan, candidate, &candidates)
                    .or_else(|| axis_twice(scan, candidate))
                    .or_else(|| swapped_extents(scan, candidate))
                    .or_else(|| either_axis(scan, candidate))
                    .or_else(|| covers_other(scan, candidate, &guarded))
                    .or_else(|| {
                        unused.clone().and_then(|evidence| Some((unguarded_element(scan, candidate)?, evidence)))
                    })
            })
            .clone()?;
        Some(Suspicion { access: candidate.access, size, evidence })
    });
    suspicions.collect()
}

/// One bit for each axis whose group id an expression is computed from.
fn group_axes(algebra: &Algebra<Leaf>, expr: Expr) -> u8 {
    let of_atom = |atom: AtomId| match algebra[atom].kind {
        AtomKind::Leaf(Leaf::Builtin(Builtin::GroupId(axis))) => 1 << axis,
        _ if algebra[atom].traits.contains(Traits::GROUP) => 0b111,
        _ => 0,
    };
    if !algebra.traits(expr).contains(Traits::GROUP) {
        return 0;
    }
    algebra.atoms_of(expr).fold(0, |axes, atom| axes | of_atom(atom))
}

fn has_local_id(algebra: &Algebra<Leaf>, expr: Expr) -> bool {
    algebra.atoms_of(expr).any(|atom| matches!(algebra[atom].kind, AtomKind::Leaf(Leaf::Builtin(Builtin::LocalId(_)))))
}

fn limit(scan: &mut Scan, slack: Expr, test: Value) -> Option<Limit> {
    let algebra = &mut scan.prover.model.algebra;
    let traits = algebra.traits(slack);
    if !traits.contains(Traits::GROUP) || traits.intersects(Traits::DATA | Traits::FULL_RANGE) {
        return None;
    }
    let negated = algebra.varying(slack);
    let index = algebra.scale(negated, -1)?;
    let length = algebra.sub(slack, negated)?.without_constant();
    let is_size = |atom| matches!(algebra[atom].kind, AtomKind::Leaf(Leaf::Size(_)));
    let is_argument = |atom| match algebra[atom].kind {
        AtomKind::Leaf(Leaf::Given(value)) => matches!(scan.kernel.body.op(value), Op::Input(..)),
        // The length of a runtime array.
        AtomKind::Quotient { of, .. } => algebra.atoms_of(of).all(is_size),
        _ => false,
    };
    let is_length =
        matches!(algebra.terms(length), [term] if term.coefficient == 1) && algebra.atoms_of(length).all(is_argument);
    // A batch is often a product of two, of which the rest of the kernel guards only one.
    let is_length = is_length && (algebra.as_atom(length).is_some() || slack.constant == 0);
    (is_length && algebra.range(index).low >= 0).then_some(Limit { index, length, slack: slack.constant + 1, test })
}

/// The model turns `4 * i < n` into `i <= (n - 1) / 4`, so a length may show only in the test as it was written.
fn limit_of_guard(scan: &mut Scan, guard: &Guard) -> Option<Limit> {
    let test = guard.comparison?;
    limit(scan, guard.expr, test).or_else(|| limit(scan, guard.as_tested, test).filter(|limit| limit.slack == 0))
}

fn candidate(
    scan: &mut Scan,
    access: AccessId,
    by_guards: &mut FxHashMap<Guards, (Rc<[Limit]>, u8)>,
) -> Option<Candidate> {
    let assessment = scan.assessment(access);
    let object = &scan.kernel.body.objects[scan.object(access)?];
    let offset = assessment.offset.filter(|_| {
        object.space == Space::Global && object.size.is_none() && matches!(assessment.bounds, Outcome::Conditional(_))
    })?;
    let traits = scan.prover.model.algebra.traits(offset);
    if !traits.contains(Traits::GROUP) || traits.contains(Traits::DATA) {
        return None;
    }
    let guards = scan.prover.model.guards_of(scan.kernel.body.accesses[access].block);
    let (limits, guarded_axes) = by_guards.entry(guards).or_insert_with(|| {
        let model = &scan.prover.model;
        let tested: Vec<Guard> =
            model.guards(guards).filter(|guard| !guard.is_assumed && guard.comparison.is_some()).copied().collect();
        let axes = tested.iter().fold(0, |axes, guard| axes | group_axes(&model.algebra, guard.expr));
        (tested.iter().take(MAX_COMPARED).filter_map(|guard| limit_of_guard(scan, guard)).collect(), axes)
    });
    let end = scan.prover.model.end(access)?;
    let axes = group_axes(&scan.prover.model.algebra, offset);
    Some(Candidate { access, offset, end, guards, limits: Rc::clone(limits), axes, guarded_axes: *guarded_axes })
}

/// The size of one element, if the access is to element `index` and to no neighbour of it.
fn element_size(algebra: &mut Algebra<Leaf>, candidate: &Candidate, index: Expr) -> Option<i64> {
    let size = algebra.divide_exactly(candidate.offset.without_constant(), index)?.as_constant()?;
    (candidate.offset.constant >= 0 && candidate.end.constant <= size).then_some(size)
}

/// The bound on an access if each index were below its length.
fn size_if(scan: &mut Scan, candidate: &Candidate, limits: &[(Expr, Expr)]) -> Option<Expr> {
    let mut guards = candidate.guards;
    for &(index, length) in limits {
        let slack = scan.prover.model.algebra.sub(length, index)?.plus(-1)?;
        guards = scan.prover.model.supposing(guards, slack);
    }
    scan.prover.supposed_bound(candidate.end, guards)
}

fn admits_length(scan: &mut Scan, candidate: &Candidate, all: &[Candidate]) -> Option<(Expr, Evidence)> {
    let limit = *candidate.limits.iter().find(|limit| limit.slack == 1)?;
    // A kernel that also has the strict test, that computes `n + 1` or that counts from 1 means what it says.
    let is_strict = |other: &Limit| (other.index, other.length) == (limit.index, limit.length) && other.slack < 1;
    let body = &scan.kernel.body;
    let is_successor = |value| {
        matches!(body.op(value), Op::Binary(BinaryOp::Add, _, one) if body.constant(one) == Some(1))
            && scan.kernel.is_used(value)
    };
    let successors: Vec<Value> = body
        .insts
        .iter()
        .filter(|&(value, inst)| inst.scope == Scope::Launch && is_successor(value))
        .map(|(value, _)| value)
        .collect();
    let counts_from_one =
        scan.prover.model.guards(candidate.guards).any(|guard| Some(guard.expr) == limit.index.plus(-1));
    if counts_from_one
        || candidate.offset.constant < 0
        || all.iter().flat_map(|other| other.limits.iter()).any(is_strict)
        || successors.into_iter().any(|value| scan.prover.model.expr(value) == limit.length.plus(1))
        || guards_offsets(scan, limit, all)
    {
        return None;
    }
    let actual = scan.prover.end_of(candidate.access)?;
    let strict = size_if(scan, candidate, &[(limit.index, limit.length)])?;
    // A loop that tests at its end has only its first index guarded at the access.
    let element =
        scan.prover.model.algebra.divide_exactly(actual.without_constant(), limit.length).and_then(Expr::as_constant);
    let ends_one_past = element
        .is_some_and(|element| (1..=element).contains(&actual.constant) && candidate.end.constant == actual.constant);
    let size = match strict != actual {
        true => strict,
        false => (ends_one_past && scan.prover.model.algebra.traits(candidate.offset).contains(Traits::COUNTER))
            .then_some(actual.without_constant())?,
    };
    Some((size, Evidence::AdmitsLength { length: limit.length, test: limit.test }))
}

/// Whether all that is indexed behind a test may be tables of offsets.
fn guards_offsets(scan: &Scan, limit: Limit, all: &[Candidate]) -> bool {
    let behind = all.iter().filter(|other| other.limits.contains(&limit)).take(MAX_COMPARED);
    let entries: Vec<Entry> = behind.map(|other| Entry { access: other.access, position: other.offset }).collect();
    offsets::is_count(&scan.prover.model, limit.length) && offsets::may_be_offsets(&scan.prover.model, &entries)
}

/// The global index along an axis that an offset holds, and what it is multiplied by.
fn index_along(algebra: &mut Algebra<Leaf>, offset: Expr, axis: u8) -> Option<(Expr, Expr)> {
    let is = |algebra: &Algebra<Leaf>, atom: AtomId, id: fn(u8) -> Builtin| {
        algebra[atom].kind == AtomKind::Leaf(Leaf::Builtin(id(axis)))
    };
    let local = algebra.atoms_of(offset).find(|&atom| is(algebra, atom, Builtin::LocalId))?;
    let part = algebra.filter(offset, |algebra, term| {
        term.monomial.atoms().any(|atom| atom == local || is(algebra, atom, Builtin::GroupId))
    });
    let (stride, _) = algebra.split(offset, local);
    Some((algebra.divide_exactly(part, stride)?, stride))
}

fn axis_twice(scan: &mut Scan, candidate: &Candidate) -> Option<(Expr, Evidence)> {
    let never = Some(candidate.axes & !candidate.guarded_axes).filter(|&axes| axes != 0)?.trailing_zeros() as u8;
    let strict = || candidate.limits.iter().filter(|limit| limit.slack == 0);
    let (first, second) = strict().find_map(|first| {
        Some((*first, *strict().find(|second| second.index == first.index && second.length != first.length)?))
    })?;
    let algebra = &mut scan.prover.model.algebra;
    let (index, _) = index_along(algebra, candidate.offset, never)?;
    // One of the two lengths is the pitch, and the other was meant for the axis that has none.
    let is_pitch =
        |limit: Limit| algebra.as_atom(limit.length).is_some_and(|atom| algebra.mentions(candidate.offset, atom));
    let twice = AXES[group_axes(algebra, first.index).trailing_zeros() as usize % 3];
    let spare = if is_pitch(first) { second } else { Some(first).filter(|_| is_pitch(second))? };
    let size = size_if(scan, candidate, &[(index, spare.length)])?;
    Some((size, Evidence::AxisTwice { twice, never, length: scan.prover.model.text(spare.length), test: spare.test }))
}

fn swapped_extents(scan: &mut Scan, candidate: &Candidate) -> Option<(Expr, Evidence)> {
    let strict = || candidate.limits.iter().filter(|limit| limit.slack == 0);
    let pairs = strict()
        .flat_map(|row| strict().map(move |column| (row, column)))
        .filter(|(row, column)| row.length != column.length && row.index != column.index);
    pairs.into_iter().find_map(|(row, column)| {
        // With the column bounded by the pitch as well, the kernel takes a part of a square.
        if !strict().all(|other| (other.index, other.length) != (column.index, row.length)) {
            return None;
        }
        let algebra = &mut scan.prover.model.algebra;
        let index = algebra.add_product(column.index, row.index, row.length)?;
        let element = element_size(algebra, candidate, index)?;
        let count = algebra.mul(row.length, column.length)?;
        let size = algebra.scale(count, element)?;
        Some((
            size,
            Evidence::SwappedExtents {
                pitch: row.length,
                other: scan.prover.model.text(column.length),
                test: row.test,
            },
        ))
    })
}

fn either_axis(scan: &mut Scan, candidate: &Candidate) -> Option<(Expr, Evidence)> {
    if candidate.axes.count_ones() != 2 || candidate.guarded_axes != 0 {
        return None;
    }
    let tests = Dependence::tests_before(scan.kernel, scan.kernel.body.accesses[candidate.access].block);
    let as_limit = |(test, truth)| {
        scan.prover
            .model
            .inequality(test, truth)
            .and_then(|slack| limit(scan, slack, test))
            .filter(|limit| limit.slack == 0)
    };
    let limits: Vec<Limit> =
        tests.into_iter().flat_map(|test| [(test, true), (test, false)]).filter_map(as_limit).collect();
    let [first, second] = limits[..] else { return None };
    let [one, other] = [first, second].map(|limit| group_axes(&scan.prover.model.algebra, limit.index));
    if one == other || one | other != candidate.axes {
        return None;
    }
    Some((
        size_if(scan, candidate, &[(first.index, first.length), (second.index, second.length)])?,
        Evidence::EitherAxis { test: first.test },
    ))
}

fn covers_other(scan: &mut Scan, candidate: &Candidate, guarded: &[&Candidate]) -> Option<(Expr, Evidence)> {
    let open_axes = Some(candidate.axes & !candidate.guarded_axes).filter(|&axes| axes != 0)?;
    let mut guarded =
        guarded.iter().filter(|other| other.axes == candidate.axes && other.guarded_axes & open_axes != 0).peekable();
    guarded.peek()?;
    let algebra = &mut scan.prover.model.algebra;
    let content = algebra.content(candidate.offset);
    let index = algebra.divide_exactly(candidate.offset.without_constant(), Expr::of(content))?;
    element_size(algebra, candidate, index)?;
    let is_open = |algebra: &Algebra<Leaf>, limit: &Limit| {
        limit.slack == 0 && group_axes(algebra, limit.index) & open_axes != 0 && has_local_id(algebra, limit.index)
    };
    let (other, missing) = guarded.find_map(|other| {
        let missing: Vec<Limit> = other.limits.iter().copied().filter(|limit| is_open(algebra, limit)).collect();
        (!missing.is_empty() && element_size(algebra, other, index).is_some()).then_some((other.access, missing))
    })?;
    let size = size_if(scan, candidate, &missing.iter().map(|limit| (limit.index, limit.length)).collect::<Vec<_>>())?;
    Some((size, Evidence::CoversOther { length: missing[0].length, test: missing[0].test, other }))
}

/// The kernel's only integer argument, if it is never read.
fn unused_length(scan: &Scan) -> Option<Evidence> {
    let kernel = scan.kernel;
    let interface = &kernel.interface;
    if interface.parameters.iter().any(|parameter| parameter.fields.is_empty()) {
        return None;
    }
    let parameters = interface
        .parameters
        .iter()
        .flat_map(|parameter| parameter.fields.iter().map(|field| (parameter.object, field)));
    let fields = parameters.chain(interface.uniform_fields.iter().map(|(object, field)| (*object, field)));
    let reads = |object, offset| {
        kernel.inputs().iter().copied().filter(move |&input| kernel.body.op(input) == Op::Input(object, offset))
    };
    let mut integers = fields.filter(|&(object, field)| {
        matches!(field.scalar, Scalar::Integer(_))
            && reads(object, field.offset).all(|input| kernel.origin(input).is_none())
    });
    let (Some((object, field)), None) = (integers.next(), integers.next()) else { return None };
    // A struct or closure is copied whole, whatever the kernel needs of it. Push constants are declared for the shader.
    let is_member = interface.parameters.iter().any(|parameter| parameter.object == object && parameter.is_aggregate);
    if is_member && interface.platform != Platform::Vulkan {
        return None;
    }
    // In PTX, a pointer that is not used looks like a 64-bit integer.
    let is_length = field.scalar.width() == 32 || field.scalar.width() == 64 && interface.platform != Platform::Cuda;
    (is_length && !reads(object, field.offset).any(|input| kernel.is_used(input))).then(|| Evidence::LengthUnused {
        length: kernel.input_name(object, field.offset),
        object,
        offset: field.offset,
        width: field.scalar.width(),
    })
}

/// The size of one element, if the access is to the element of the global id and nothing guards that.
fn unguarded_element(scan: &mut Scan, candidate: &Candidate) -> Option<Expr> {
    if candidate.axes != 1 || candidate.guarded_axes != 0 {
        return None;
    }
    let (index, _) = index_along(&mut scan.prover.model.algebra, candidate.offset, 0)?;
    element_size(&mut scan.prover.model.algebra, candidate, index).map(Expr::of)
}
