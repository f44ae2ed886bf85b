//! The budget of a query, and the answers that queries share.
//!
//! A query pays one step for each distinct question that it asks. It takes an answer from an earlier query only where
//! its own search would give the same, and pays for that all the same. So sharing saves time and changes no result.

use std::ops::Range;

use cranelift_entity::{PrimaryMap, entity_impl};
use rustc_hash::FxHashMap;

use super::Prover;
use super::bounds::{Aim, Bound};
use crate::algebra::Expr;
use crate::model::{Guards, Obligation};

/// The steps that one query may take. This also bounds the depth of the stack.
const QUERY_STEPS: u32 = 200;

/// How many inductions may lie inside one another.
const MAX_INDUCTIONS: u32 = 3;

/// A polynomial to bound from above, what holds of it, and what kind of bound is wanted.
pub(super) type Question = (Expr, Guards, Aim);

/// A proof that a slack stays at or above zero in its loop.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Induction {
    slack: Expr,
    excluded: Guards,
    /// The induction that asked for it.
    outer: Option<InductionId>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct InductionId(u32);
entity_impl!(InductionId);

#[derive(Clone, Copy, PartialEq, Eq)]
struct EntryId(u32);
entity_impl!(EntryId);

/// What is known of one question.
#[derive(Default)]
struct Entry {
    /// The last query that has paid for it, and the answer in that query: none while the search is under way.
    query: u32,
    bound: Option<Bound>,
    /// The questions that its search asked, if that was neither cut short nor part of a cycle. `bound` is then the
    /// answer in every query that can pay for them.
    asked: Option<Range<u32>>,
    /// The answer where it is a whole query.
    whole: Option<Option<Bound>>,
}

#[derive(Default)]
pub(super) struct Memo {
    /// By question, by the guards that the answer does without, and by the induction that asks.
    ids: FxHashMap<(Question, Guards, Option<InductionId>), EntryId>,
    inductions: PrimaryMap<InductionId, Induction>,
    invariants: FxHashMap<Induction, Option<Obligation>>,
    induction: Option<InductionId>,
    entries: PrimaryMap<EntryId, Entry>,
    /// What the ranges in [`Entry::asked`] point into.
    lists: Vec<EntryId>,
    /// The questions that the searches under way have asked so far.
    asked: Vec<EntryId>,
    queries: u32,
    query: u32,
    steps_left: u32,
    depth: u32,
}

impl Memo {
    pub fn new(room: usize) -> Self {
        let ids = FxHashMap::with_capacity_and_hasher(room, Default::default());
        Self { ids, entries: PrimaryMap::with_capacity(room), ..Self::default() }
    }

    pub fn depth(&self) -> u32 {
        self.depth
    }

    /// Pays for an earlier query's answer and for all that it asked, if that is within the budget.
    fn adopt(&mut self, id: EntryId) -> bool {
        let start = self.asked.len();
        self.asked.push(id);
        self.entries[id].query = self.query;
        let mut next = start;
        while let Some(&paid) = self.asked.get(next) {
            let list = self.entries[paid].asked.clone().unwrap_or_default();
            for &part in &self.lists[list.start as usize..list.end as usize] {
                if std::mem::replace(&mut self.entries[part].query, self.query) != self.query {
                    self.asked.push(part);
                }
            }
            next += 1;
        }
        let steps_left = self.steps_left.checked_sub((next - start) as u32);
        for unpaid in self.asked.drain(start..).filter(|_| steps_left.is_none()) {
            self.entries[unpaid].query = 0;
        }
        self.steps_left = steps_left.unwrap_or(self.steps_left);
        steps_left.is_some()
    }
}

impl Prover<'_> {
    /// Runs an induction on `slack` apart from the query in progress, as its result serves every query.
    pub(super) fn in_induction(
        &mut self,
        slack: Expr,
        induct: impl FnOnce(&mut Self) -> Option<Obligation>,
    ) -> Option<Obligation> {
        let memo = &mut self.memo;
        let induction = Induction { slack, excluded: self.excluded, outer: memo.induction };
        if let Some(&known) = memo.invariants.get(&induction) {
            return known;
        }
        let open = || std::iter::successors(induction.outer, |&inner| memo.inductions[inner].outer);
        if open().count() as u32 == MAX_INDUCTIONS || open().any(|outer| memo.inductions[outer].slack == slack) {
            return None;
        }
        let Memo { query, steps_left, depth, .. } = *memo;
        memo.induction = Some(memo.inductions.push(induction));
        memo.depth = 0;

        let obligation = induct(self);

        let memo = &mut self.memo;
        memo.induction = induction.outer;
        memo.query = query;
        memo.steps_left = steps_left;
        memo.depth = depth;
        memo.invariants.insert(induction, obligation);
        obligation
    }

    /// Answers a question by `search`, within the budget of the query that it is part of. If that gives nothing,
    /// `fall_back` is told whether a whole query has just run out of steps. Its own searches are then new queries.
    pub(super) fn ask(
        &mut self,
        question: Question,
        search: impl FnOnce(&mut Self) -> Option<Bound>,
        fall_back: impl FnOnce(&mut Self, bool) -> Option<Bound>,
    ) -> Option<Bound> {
        let memo = &mut self.memo;
        let mut id = *memo
            .ids
            .entry((question, self.excluded, memo.induction))
            .or_insert_with(|| memo.entries.push(Entry::default()));
        let is_whole = memo.depth == 0;
        let entry = &memo.entries[id];
        if is_whole {
            if let Some(bound) = entry.whole.or(entry.asked.is_some().then_some(entry.bound)) {
                return bound;
            }
            memo.queries += 1;
            memo.query = memo.queries;
            memo.steps_left = QUERY_STEPS;
        } else if entry.query == memo.query || entry.asked.is_some() && memo.adopt(id) {
            memo.asked.push(id);
            return memo.entries[id].bound;
        }
        // An answer that this query cannot pay for is kept for those that can.
        if memo.entries[id].asked.is_some() {
            id = memo.entries.push(Entry::default());
        }
        memo.entries[id].bound = None;
        memo.asked.push(id);
        if memo.steps_left == 0 {
            return fall_back(self, false);
        }
        let start = memo.asked.len();
        memo.entries[id].query = memo.query;
        memo.steps_left -= 1;
        memo.depth += 1;

        let found = search(self);

        let memo = &mut self.memo;
        memo.depth -= 1;
        let is_cut_short = memo.steps_left == 0;
        if !is_cut_short && memo.asked[start..].iter().all(|&part| memo.entries[part].asked.is_some()) {
            let first = memo.lists.len() as u32;
            memo.lists.extend(&memo.asked[start..]);
            memo.entries[id].asked = Some(first..memo.lists.len() as u32);
        }
        memo.asked.truncate(start - usize::from(is_whole));
        let bound = found.or_else(|| fall_back(self, is_whole && is_cut_short));
        let entry = &mut self.memo.entries[id];
        entry.bound = bound;
        if is_whole {
            entry.whole = Some(bound);
        }
        bound
    }
}
