//! Accesses through a pointer that is chosen from several objects.

use super::in_bounds::Placement;
use super::{Cause, Proof, Prover};
use crate::algebra::{AtomId, AtomKind, Expr};
use crate::ir::{AccessId, Op, Value};
use crate::model::{Edge, Guards, Leaf, Obligation, Symbol};

/// How many choices in a row are followed.
const MAX_CHOICES: usize = 3;

/// Proves something of an access in one object.
type Check<P> = fn(&mut P, Placement) -> Result<Proof, Cause>;

impl Prover<'_> {
    /// Proves something of an access for every object that its address may be in.
    pub(super) fn in_each_object(&mut self, access: AccessId, check: Check<Self>) -> Result<Proof, Cause> {
        let declared = &self.body.accesses[access];
        let address = self.model.symbol(declared.address).ok_or(Cause::Budget)?;
        let offset = declared.object.and_then(|object| self.model.offset_in(access, object, address));
        match declared.object.zip(offset) {
            Some((object, offset)) => check(self, Placement { access, object, offset, edges: &[] }),
            None if declared.unfollowed.is_some() => Err(Cause::Call),
            None => self.in_alternatives(access, address, &[], check).ok_or(Cause::Pointer),
        }
    }

    fn in_alternatives(
        &mut self,
        access: AccessId,
        address: Symbol,
        edges: &[Edge],
        check: Check<Self>,
    ) -> Option<Proof> {
        let (atom, pointer) = self.chosen_pointer(address.expr).filter(|_| edges.len() < MAX_CHOICES)?;
        let mut all = Proof::by_ranges();
        for (arm, edge) in self.model.arms.get(&pointer)?.clone() {
            let expr = self.model.algebra.substitute(address.expr, atom, arm)?;
            let address = Symbol { expr: self.model.on_edge(expr, edge)?, ..address };
            let all_edges = [edges, &[edge]].concat();
            let (chosen, _) = self.model.ways(pointer).into_iter().find(|way| way.1 == edge)?;
            all = all.and(match self.kernel.origin(chosen) {
                Some(object) => {
                    let offset = self.model.offset_in(access, object, address)?;
                    check(self, Placement { access, object, offset, edges: &all_edges }).ok()?
                }
                None if self.body.op(chosen) == Op::Const(0) => {
                    let guards = self.guards_on(access, edges);
                    self.established(guards, |this| this.rule_out(edge, guards))?
                }
                None => self.in_alternatives(access, address, &all_edges, check)?,
            });
        }
        Some(all)
    }

    /// The term of an address that is a choice between pointers into different objects.
    fn chosen_pointer(&self, address: Expr) -> Option<(AtomId, Value)> {
        self.model.algebra.terms(address).iter().find_map(|term| {
            let atom = term.monomial.as_atom().filter(|_| term.coefficient == 1)?;
            match self.model.algebra[atom].kind {
                AtomKind::Leaf(Leaf::Choice(value)) if self.kernel.has_several_origins(value) => Some((atom, value)),
                _ => None,
            }
        })
    }

    /// What it takes for an edge not to have been taken: a guard against it, or a clause against its only test.
    fn rule_out(&mut self, edge: Edge, guards: Guards) -> Option<Obligation> {
        let on_edge = self.model.with_edge(guards, edge);
        let tree = &self.model.guards;
        let added: Vec<_> = tree.ids(on_edge).filter(|&guard| tree.ids(guards).all(|known| known != guard)).collect();
        added.iter().find_map(|&guard| {
            let opposite = self.model.algebra.scale(self.model.guards[guard].expr, -1)?.plus(-1)?;
            let obligation = if added.len() == 1 && self.model.algebra.is_formula(opposite) {
                self.require_formula(opposite, guards)
            } else {
                self.show(opposite, guards)
            }?;
            let guard = self.model.obligations.guard(guard);
            Some(self.model.obligations.both(obligation, guard))
        })
    }
}
