//! Code that looks safer than it is: reloads, calls, guards on products, and ids that are usually in step.

use crate::idioms::{A, B, C, RESULT, copy, update};
use crate::program::Operand::{Constant, Register};
use crate::program::Statement::{self, Ask, Compute, If, Load, Loop, Store};
use crate::program::{Generator, Memory, Platform, Query, Test};

impl Generator {
    /// Leaves its result in the first free register.
    pub fn hazard(&mut self, focus: usize) -> Vec<Statement> {
        match self.random.u8(..9) {
            0 => vec![self.load(RESULT, focus)],
            1..4 => self.reload(focus),
            4 => [vec![copy(RESULT, Register(focus))], self.call(|this| this.block(0, RESULT))].concat(),
            5 | 6 => self.product_guard(focus),
            _ if self.platform == Platform::Cuda => self.product_guard(focus),
            7 => self.partial_operation(focus),
            _ => self.ids(),
        }
    }

    fn load(&mut self, to: usize, index: usize) -> Statement {
        Load { to, access: self.access(Memory::Data, index), is_volatile: self.random.u8(..4) == 0 }
    }

    /// Tests what one load gives, and uses what a second load of the same address gives.
    fn reload(&mut self, focus: usize) -> Vec<Statement> {
        let index = A;
        let first = B;
        let count = C;
        let overwrite = |this: &mut Self| {
            let memory = this.pick(&[Memory::Out, Memory::Out, Memory::Out, Memory::Data]);
            vec![Store(this.access(memory, index), Constant(this.pick(&[-1, 64, 1000])))]
        };
        let between = match self.random.u8(..5) {
            0 | 1 => Vec::new(),
            2 | 3 => overwrite(self),
            _ => self.call(overwrite),
        };
        let usage = vec![self.load(RESULT, index), self.store(RESULT)];
        let guarded = match self.random.u8(..4) {
            // The store comes after the load, and before that of the next iteration.
            0 => {
                let body = [usage, between, vec![update(count, "add.s32", Constant(1))]].concat();
                let test = Test("lt.u32", Register(count), self.fixed());
                vec![copy(count, Constant(0)), Loop { test, body, tests_first: self.random.bool() }]
            }
            _ => [between, usage].concat(),
        };
        let limit = self.pick(&[Constant(8), Constant(8), Constant(32), Register(4)]);
        vec![
            copy(index, Register(self.pick(&[0, 3, focus]))),
            self.load(first, index),
            If(Test("lt.u32", Register(first), limit), guarded, Vec::new()),
        ]
    }

    /// `(1 - p) * p == 0` and its kin, where `p` is a quotient of the index.
    fn product_guard(&mut self, focus: usize) -> Vec<Statement> {
        let quotient = A;
        let product = B;
        let (divide, by) = self.pick(&[("div.u32", 3), ("div.u32", 8), ("div.s32", 5), ("shr.u32", 2), ("shr.u32", 5)]);
        let other = self.pick(&[quotient, quotient, quotient, 0, 1, 4]);
        let relation = self.pick(&["eq.s32", "eq.s32", "eq.s32", "le.s32", "ge.s32", "lt.s32", "ne.s32"]);
        vec![
            copy(RESULT, Register(self.pick(&[0, 0, 3, focus]))),
            Compute(quotient, divide, Register(RESULT), Constant(by)),
            Compute(product, self.pick(&["sub.s32", "sub.s32", "add.s32"]), self.about(1), Register(other)),
            update(product, "mul.lo.s32", Register(quotient)),
            If(Test(relation, Register(product), self.about(0)), vec![self.store(RESULT)], Vec::new()),
        ]
    }

    /// An operation that would give a small index, were it defined for all operands.
    fn partial_operation(&mut self, focus: usize) -> Vec<Statement> {
        let operation = match self.random.u8(..3) {
            0 => Compute(RESULT, "shr.u32", Constant(7), Register(A)),
            _ => Compute(RESULT, self.pick(&["mod.s32", "rem.s32"]), Register(A), Constant(self.pick(&[5, 8]))),
        };
        vec![Compute(A, "sub.s32", Register(focus), self.fixed()), operation, self.store(RESULT)]
    }

    /// The difference of two ids or sizes, which is in range in most launches.
    fn ids(&mut self) -> Vec<Statement> {
        use Query::*;
        let pairs = [
            [Ask(A, SubgroupSize), Ask(B, Lane)],
            [Ask(A, SubgroupCount), Ask(B, SubgroupId)],
            [Ask(A, GroupCount), copy(B, Register(1))],
            [copy(A, Register(2)), Ask(B, Lane)],
            // Only OpenCL has the rest.
            [Ask(A, SubgroupSize), Ask(B, FullSubgroupSize)],
            [copy(A, Register(2)), Ask(B, FullWorkgroupSize)],
            [Ask(A, SubgroupCount), copy(B, Constant(self.pick(&[2, 2, 3, 4])))],
            [Ask(A, GlobalSize), copy(B, Register(3))],
            [copy(A, Register(0)), Ask(B, GlobalOffset)],
            [copy(A, Register(3)), Compute(B, "mul.lo.s32", Register(1), Register(2))],
        ];
        let count = if self.platform == Platform::OpenCl { pairs.len() } else { 4 };
        let mut statements = pairs[self.random.usize(..count)].to_vec();
        statements.push(Compute(RESULT, "sub.s32", Register(A), Register(B)));
        statements.push(update(RESULT, "sub.s32", Constant(self.pick(&[0, 0, 1]))));
        statements.push(self.store(RESULT));
        statements
    }
}
