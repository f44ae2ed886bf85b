//! Accesses through a pointer that is chosen from several objects.

use super::Facts;
use super::assess::{Check, Way};
use super::atom::{AtomKind, Traits};
use super::guards::{Edge, Guards, Item};
use super::monomial::Monomial;
use super::needs::{Need, Node};
use super::values::Symbol;
use crate::ir::{AccessId, Op};

/// How many choices in a row are followed.
const MAX_CHOICES: usize = 3;

impl Facts<'_> {
    /// The checks of bounds and of alignment, if both are decided for every object that the address may be in.
    pub(super) fn check_alternatives(
        &mut self,
        access: AccessId,
        address: Symbol,
        edges: &[Edge],
    ) -> Option<[Check; 2]> {
        let (algebra, kernel) = (&self.algebra, self.kernel);
        let (atom, pointer) = algebra.terms(address.expr).iter().find_map(|term| {
            let atom = term.monomial.atoms().next()?;
            let is_plain = term.coefficient == 1 && term.monomial.without(atom) == Some(Monomial::ONE);
            match algebra[atom].kind {
                AtomKind::Choice(value) if is_plain && kernel.has_several_origins(value) => Some((atom, value)),
                _ => None,
            }
        })?;
        (edges.len() < MAX_CHOICES).then_some(())?;
        let mut checks = [Check::Proved; 2];
        for (arm, edge) in self.arms.get(&pointer)?.clone() {
            let expr = self.algebra.substitute(address.expr, atom, arm).and_then(|expr| self.on_edge(expr, edge))?;
            let (address, all_edges) = (Symbol { expr, ..address }, [edges, &[edge]].concat());
            let chosen = self.ways(pointer).into_iter().find(|way| way.1 == edge)?.0;
            let found = match kernel.origin(chosen) {
                Some(object) => {
                    let way =
                        Way { access, object, offset: self.offset_in(access, object, address)?, edges: &all_edges };
                    [self.check_bounds(way, &mut None).ok()?, self.check_alignment(way)?]
                }
                None if self.body.op(chosen) == Op::Const(0) => {
                    let guards = self.guards_on(access, edges);
                    let (_, needs, basis) =
                        self.established(guards, |facts| Some(((), facts.rule_out(edge, guards)?)))?;
                    checks[0] = self.both_checks(checks[0], Check::passed(needs, basis));
                    continue;
                }
                None => self.check_alternatives(access, address, &all_edges)?,
            };
            for (all, check) in checks.iter_mut().zip(found) {
                if let Check::Conditional(needs) = check {
                    let check = Check::Conditional(self.ledger.need(Node::Alternative(needs, edge)));
                    *all = self.both_checks(*all, check);
                }
            }
        }
        Some(checks)
    }

    fn both_checks(&mut self, a: Check, b: Check) -> Check {
        match (a, b) {
            (Check::Conditional(a), Check::Conditional(b)) => Check::Conditional(self.ledger.both(a, b)),
            (Check::Proved, other) | (other, _) => other,
        }
    }

    /// What it takes for an edge not to have been taken: a guard against it, or a clause against its only test.
    fn rule_out(&mut self, edge: Edge, guards: Guards) -> Option<Need> {
        let on_edge = self.with_edge(guards, edge);
        let known: Vec<Item> = self.guards.items(guards).collect();
        let added = self.guards.items(on_edge).filter(|item| !known.contains(item));
        let added: Vec<_> =
            added.filter_map(|item| if let Item::Guard(guard) = item { Some(guard) } else { None }).collect();
        added.iter().find_map(|&guard| {
            let opposite = self.algebra.scale(self.guards[guard].expr, -1)?.plus(-1)?;
            let is_formula = !self.algebra.traits(opposite).contains(Traits::VARYING);
            let needs = if added.len() == 1 && is_formula {
                self.require_formula(opposite, guards)
            } else {
                self.prove(opposite, guards)
            }?;
            let guard = self.ledger.need(Node::Guard(guard));
            Some(self.ledger.both(needs, guard))
        })
    }
}
