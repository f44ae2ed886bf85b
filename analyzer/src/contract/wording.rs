//! Clauses as text.

use crate::algebra::{AtomKind, Expr};
use crate::ir::ObjectId;
use crate::model::{Condition, Convention, Leaf, Model};
use crate::prove::Clause;

/// A constant this large in a clause comes from the width of a type.
const TYPE_LIMIT: i64 = 1 << 24;

/// The order in which clauses are listed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ClauseKind {
    Size,
    Limit,
    Alignment,
    NoWrapping,
}

/// The two sides of `slack >= 0`, as `lesser <= greater`.
fn sides(model: &mut Model, slack: Expr) -> Option<(Expr, Expr)> {
    let algebra = &mut model.algebra;
    let common = algebra.content(slack).max(1);
    let slack = algebra.quotient(slack, Expr::of(common))?;
    let greater = algebra.filter(slack, |_, term| term.coefficient > 0);
    let greater =
        if greater == Expr::of(0) || slack.constant >= TYPE_LIMIT { greater.plus(slack.constant)? } else { greater };
    Some((algebra.sub(greater, slack)?, greater))
}

/// A clause as a line of a contract.
pub fn wording(model: &mut Model, clause: &Clause) -> (ClauseKind, String) {
    let (kind, mut text) = match (clause.condition, size_clause(model, clause.condition)) {
        (_, Some((object, least))) => {
            (ClauseKind::Size, format!("{} >= {} bytes", model.object_name(object), model.text(least)))
        }
        (Condition::Convention(convention), _) => (ClauseKind::Limit, convention_text(model, convention)),
        (Condition::MultipleOf(formula, alignment), _) => alignment_text(model, formula, alignment),
        (Condition::Nonnegative(slack), _) => {
            let (lesser, greater) = sides(model, slack).unwrap_or((Expr::of(0), slack));
            let is_input = matches!(model.algebra.kind(lesser), Some(AtomKind::Leaf(Leaf::Given(_))));
            let is_pointer = matches!(model.algebra.kind(greater), Some(AtomKind::Leaf(Leaf::Given(value))) if model.kernel.origin(value).is_some());
            match (lesser.as_constant(), greater.as_constant()) {
                (Some(1), _) if is_pointer => (ClauseKind::Limit, format!("{} != 0", model.text(greater))),
                // A number that is read as signed, and is below its sign bit.
                (_, Some(0x7fff_ffff | 0x4000_0000_0000_0000)) if is_input => {
                    (ClauseKind::NoWrapping, format!("{} >= 0", model.text(lesser)))
                }
                (_, Some(most @ 0x4000_0000..0x7fff_ffff)) if is_input => {
                    (ClauseKind::NoWrapping, format!("0 <= {} <= {most}", model.text(lesser)))
                }
                (_, Some(most @ TYPE_LIMIT..)) if (most as u64 + 1).is_power_of_two() => {
                    (ClauseKind::NoWrapping, format!("{} < {}", model.text(lesser), model.text(Expr::of(most + 1))))
                }
                (_, None) if greater.constant >= TYPE_LIMIT => {
                    (ClauseKind::NoWrapping, format!("{} <= {}", model.text(lesser), model.text(greater)))
                }
                (_, Some(most)) => (
                    if most < TYPE_LIMIT { ClauseKind::Limit } else { ClauseKind::NoWrapping },
                    format!("{} <= {}", model.text(lesser), model.text(greater)),
                ),
                _ => (ClauseKind::Limit, format!("{} >= {}", model.text(greater), model.text(lesser))),
            }
        }
    };
    let tests: Vec<String> = clause.when.iter().map(|&(test, truth)| model.test_text(test, truth)).collect();
    if !tests.is_empty() {
        text += &format!(" if {}", tests.join(" and "));
    }
    (kind, text)
}

fn alignment_text(model: &mut Model, formula: Expr, alignment: u32) -> (ClauseKind, String) {
    let kernel = model.kernel;
    let is_address =
        |atom| matches!(model.algebra[atom].kind, AtomKind::Leaf(Leaf::Given(value)) if kernel.origin(value).is_some());
    if model.algebra.atoms_of(formula).any(is_address) {
        return (ClauseKind::Alignment, format!("{} aligned to {alignment}", model.text(formula)));
    }
    let common = 1 << (model.algebra.content(formula) | formula.constant | i64::from(alignment)).trailing_zeros();
    let reduced = model.algebra.quotient(formula, Expr::of(common)).unwrap_or(formula);
    (ClauseKind::Alignment, format!("{} a multiple of {}", model.text(reduced), i64::from(alignment) / common))
}

fn convention_text(model: &Model, convention: Convention) -> String {
    match convention {
        Convention::ZeroOffset => "the global offset is 0".to_owned(),
        Convention::FullWorkgroups => "the global size is a multiple of the workgroup size".to_owned(),
        Convention::FullSubgroups => "the workgroup size is a multiple of the subgroup size".to_owned(),
        Convention::Separate(object) => format!("{} overlaps no buffer that is written", model.object_name(object)),
    }
}

/// The object whose size a condition asks for, and the least size.
pub fn size_clause(model: &mut Model, condition: Condition) -> Option<(ObjectId, Expr)> {
    let Condition::Nonnegative(slack) = condition else { return None };
    let algebra = &mut model.algebra;
    let (atom, object) = algebra.atoms_of(slack).find_map(|atom| match algebra[atom].kind {
        AtomKind::Leaf(Leaf::Size(object)) => Some((atom, object)),
        _ => None,
    })?;
    let (cofactor, rest) = algebra.split(slack, atom);
    Some((object, algebra.scale(rest, -1).filter(|_| cofactor == Expr::of(1))?))
}
