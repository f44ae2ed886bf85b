//! The conditions on a launch under which a check holds.

use super::Facts;
use super::assess::Check;
use super::atom::AtomKind;
use super::guards::{Guards, Item};
use super::needs::Condition;
use super::polynomial::Expr;
use crate::ir::{AccessId, BinaryOp, ObjectId, Op, Value};

/// One condition on the launch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Clause {
    pub condition: Condition,
    /// It applies only where each of these launch-wide tests has the value beside it.
    pub when: Vec<(Value, bool)>,
}

impl Facts<'_> {
    /// The clauses under which a check of an access holds.
    pub fn clauses(&mut self, access: AccessId, check: Check) -> Vec<Clause> {
        let Check::Conditional(needs) = check else { return Vec::new() };
        let guards = self.guards_of(self.body.accesses[access].block);
        let conditions = self.conditions(needs, guards).into_iter();
        conditions.map(|(condition, guards)| Clause { condition, when: self.launch_tests(guards) }).collect()
    }

    /// The launch-wide tests that lead to a place, but for those such as `n > 0` that only an empty launch fails.
    fn launch_tests(&self, guards: Guards) -> Vec<(Value, bool)> {
        let is_trivial = |test: Value, truth: bool| match self.body.op(test) {
            Op::Binary(BinaryOp::ULt | BinaryOp::ULe | BinaryOp::SLt | BinaryOp::SLe, a, b) => {
                self.body.constant(if truth { a } else { b }).is_some_and(|least| least <= 1)
            }
            _ => false,
        };
        let tests = self
            .guards
            .items(guards)
            .filter_map(|item| if let Item::Given(test, truth) = item { Some((test, truth)) } else { None });
        let mut tests: Vec<_> = tests.filter(|&(test, truth)| !is_trivial(test, truth)).collect();
        tests.sort_unstable();
        tests.dedup();
        tests
    }

    /// The object whose size a condition asks for, and the least size.
    pub fn size_clause(&mut self, condition: Condition) -> Option<(ObjectId, Expr)> {
        let Condition::Nonnegative(margin) = condition else { return None };
        let (atom, object) = self.algebra.atoms_of(margin).find_map(|atom| {
            if let AtomKind::Size(object) = self.algebra[atom].kind { Some((atom, object)) } else { None }
        })?;
        let (cofactor, rest) = self.algebra.split(margin, atom);
        (cofactor == Expr::of(1)).then(|| Some((object, self.algebra.scale(rest, -1)?)))?
    }
}
