//! The workgroup sizes at which a kernel is run, where nobody has stated one.

use crate::analysis::Assessment;
use kscan_analyzer::ir::{Builtin, Space};
use kscan_analyzer::model::Model;

/// By the number of axes that a kernel reads.
const GUESSES: [[u32; 3]; 3] = [[64, 1, 1], [8, 8, 1], [4, 4, 4]];
const MAX_INVOCATIONS: u32 = kscan_analyzer::eval::MAX_LANES as u32;
const WARP: u32 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    Stated,
    /// From the defaults of specialization constants.
    Default,
    /// The binary bounds the number of invocations, which leaves their shape open.
    Bounded,
    /// The largest size that the kernel's own arrays have room for.
    Suggested,
    Guessed,
}

pub struct Shapes {
    pub basis: Basis,
    /// The likeliest first. A fault counts only if each of them has it.
    pub sizes: Vec<[u32; 3]>,
}

impl Basis {
    pub fn remark(self) -> &'static str {
        match self {
            Self::Stated => "",
            Self::Default => ", from the default specialization constants",
            Self::Bounded => ", the most that the kernel allows",
            Self::Suggested => ", as the kernel's arrays suggest",
            Self::Guessed => ", as a guess",
        }
    }
}

impl Shapes {
    pub fn new(model: &Model, assessments: &[Assessment]) -> Self {
        let kernel = model.kernel;
        let stated = model.setting;
        let only = |basis, size| Self { basis, sizes: vec![size] };
        if let Some(size) = stated.workgroup {
            return only(Basis::Stated, size);
        }
        if let Some(size) = stated.with_defaults(kernel).workgroup.filter(|&size| size != [1; 3]) {
            return only(Basis::Default, size);
        }
        // A dimension that the kernel never reads is 1.
        let reads = |axis: u8| axis == 0 || kernel.uses_builtin(|builtin| builtin == Builtin::LocalId(axis));
        let axes = if reads(2) { 3 } else { 1 + usize::from(reads(1)) };
        match kernel.interface.max_invocations {
            Some(total @ 1..=MAX_INVOCATIONS) => Self { basis: Basis::Bounded, sizes: factorizations(total, axes) },
            _ => suggested(model, assessments, axes)
                .map_or(only(Basis::Guessed, GUESSES[axes - 1]), |sizes| Self { basis: Basis::Suggested, sizes }),
        }
    }
}

/// An odd size is often room to spare, as an array in a union has. The powers of two below it are then as likely.
fn with_rounder([x, y, z]: [u32; 3]) -> Vec<[u32; 3]> {
    let powers = (0..=x.ilog2()).rev().map(|exponent| 1 << exponent).filter(|_| !x.is_power_of_two());
    let sides = powers.take_while(|side| side * y * z >= GUESSES[0][0]);
    std::iter::once(x).chain(sides).map(|side| [side, y, z]).collect()
}

/// Every shape of `total` invocations: a bound says nothing of the sides. Round sides and rows of a warp come first.
fn factorizations(total: u32, axes: usize) -> Vec<[u32; 3]> {
    let sides = |total: u32| (1..=total).filter(move |&side| total.is_multiple_of(side));
    let pairs = sides(total).flat_map(|x| sides(total / x).map(move |y| [x, y, total / x / y]));
    let mut sizes: Vec<_> = pairs.filter(|size| size[axes..].iter().all(|&side| side == 1)).collect();
    let is_round = |side: u32, of: u32| side.is_power_of_two() || side == of;
    sizes.sort_by_key(|&[x, y, z]| (!(is_round(x, total) && is_round(y, y * z)), z, x.ilog2().abs_diff(WARP.ilog2())));
    sizes
}

/// The largest sizes at which every access to a workgroup array fits, if those arrays set a limit at all.
fn suggested(model: &Model, assessments: &[Assessment], axes: usize) -> Option<Vec<[u32; 3]>> {
    let kernel = model.kernel;
    let body = &kernel.body;
    let mut limits = Vec::new();
    for (access, assessment) in body.accesses.values().zip(assessments) {
        if let Some((object, end)) =
            access.object.filter(|&object| body.objects[object].space == Space::Workgroup).zip(assessment.end)
            && let Some(size) = body.objects[object].size.and_then(|size| body.constant(size))
            && !limits.contains(&(end, size))
        {
            limits.push((end, size));
        }
    }
    if limits.is_empty() || body.required_size.is_some() {
        return None;
    }
    let mut setting = model.setting.with_defaults(kernel);
    let mut fits = |size| {
        setting.workgroup = Some(size);
        limits.iter().all(|&(end, bytes)| model.evaluate(end, &setting).is_none_or(|end| end <= bytes.into()))
    };
    let mut size = [1; 3];
    // The later axes go first: they select rows, and a row's length would otherwise take all the room.
    for axis in (0..axes).rev() {
        let sides: Vec<u32> =
            (1..=MAX_INVOCATIONS).filter(|side| side.is_power_of_two() || side.is_multiple_of(WARP)).collect();
        let fitting = sides
            .partition_point(|&side| fits(std::array::from_fn(|other| if other == axis { side } else { size[other] })));
        size[axis] = *sides
            .get(fitting.checked_sub(1)?)
            .filter(|_| fitting < sides.len() || axes == 1 && !fits([2 * MAX_INVOCATIONS, 1, 1]))?;
    }
    let is_allowed = |size: [u32; 3]| size.iter().product::<u32>() <= MAX_INVOCATIONS;
    if size[0] == 1 || !is_allowed(size) {
        return None;
    }
    let mut sizes = with_rounder(size);
    // Sides need not be round: the size that fills the arrays, as 6 rows and their halo fill 8, may be the one meant.
    for axis in (0..axes).rev() {
        let with_side = |side| std::array::from_fn(|other| if other == axis { side } else { size[other] });
        let larger = (size[axis] + 1..).map(with_side).take_while(|&size| is_allowed(size) && fits(size));
        size = larger.last().unwrap_or(size);
    }
    if size != sizes[0] {
        sizes.push(size);
    }
    Some(sizes)
}
