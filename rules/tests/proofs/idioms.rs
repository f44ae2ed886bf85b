//! The sequences that compilers emit and the analysis recognises, now and then with a slip that it must not overlook.

use crate::program::Operand::{Constant, Register};
use crate::program::Statement::{self, Compute, If, Loop, Select};
use crate::program::{FIRST_FREE, Generator, Operand, Test};

pub const RESULT: usize = FIRST_FREE;
pub const A: usize = FIRST_FREE + 1;
pub const B: usize = FIRST_FREE + 2;
pub const C: usize = FIRST_FREE + 3;

pub fn copy(to: usize, from: Operand) -> Statement {
    Compute(to, "add.s32", from, Constant(0))
}

pub fn update(register: usize, operation: &'static str, operand: Operand) -> Statement {
    Compute(register, operation, Register(register), operand)
}

impl Generator {
    /// Leaves its result in the first free register.
    pub fn idiom(&mut self, focus: usize) -> Vec<Statement> {
        match self.random.u8(..7) {
            0 => self.signed_division(focus),
            1 => self.remainder(focus),
            2 => self.search(),
            3 => self.unrolled_loop(),
            4 => self.rounding_loop(),
            5 => self.loop_in_pieces(),
            _ => self.clamps(focus),
        }
    }

    /// Mostly the number itself.
    pub fn about(&mut self, number: i32) -> Operand {
        Constant(number + self.pick(&[0, 0, 0, 0, 0, 0, 0, 0, 1, -1]))
    }

    /// An id, a size, an argument or a small number.
    pub fn fixed(&mut self) -> Operand {
        if self.random.u8(..4) == 0 {
            Constant(self.random.i32(1..40))
        } else {
            Register(self.random.usize(..FIRST_FREE))
        }
    }

    fn signed_division(&mut self, focus: usize) -> Vec<Statement> {
        let count = self.random.i32(1..5);
        let mut statements = vec![
            copy(A, Register(focus)),
            Compute(B, "shr.s32", Register(A), self.about(30)),
            update(B, "shr.u32", self.about(32 - count)),
            Compute(RESULT, "add.s32", Register(A), Register(B)),
        ];
        if self.random.bool() {
            statements.push(update(RESULT, "shr.s32", self.about(count)));
        } else {
            statements.push(update(RESULT, "and.b32", self.about(-(1 << count))));
            statements.push(Compute(RESULT, "sub.s32", Register(A), Register(RESULT)));
        }
        statements
    }

    fn remainder(&mut self, focus: usize) -> Vec<Statement> {
        let divisor = self.fixed();
        let factor = if self.random.u8(..5) == 0 { self.fixed() } else { divisor };
        vec![
            copy(A, Register(focus)),
            Compute(B, self.pick(&["div.s32", "div.u32"]), Register(A), divisor),
            update(B, "mul.lo.s32", factor),
            Compute(RESULT, "sub.s32", Register(A), Register(B)),
        ]
    }

    fn search(&mut self) -> Vec<Statement> {
        let first = RESULT;
        let count = A;
        let half = B;
        let middle = C;
        let upper = vec![
            Compute(first, "add.s32", Register(middle), self.about(1)),
            update(count, "sub.s32", Register(half)),
            update(count, "sub.s32", self.about(1)),
        ];
        let body = vec![
            Compute(half, self.pick(&["shr.u32", "shr.s32"]), Register(count), self.about(1)),
            Compute(middle, "add.s32", Register(first), Register(half)),
            self.store(middle),
            If(Test("lt.u32", Register(middle), self.fixed()), upper, vec![copy(count, Register(half))]),
        ];
        let test = Test(self.pick(&["gt.s32", "gt.u32", "ne.s32", "ge.s32"]), Register(count), self.about(0));
        vec![copy(first, self.fixed()), copy(count, self.fixed()), Loop { test, body, tests_first: self.random.bool() }]
    }

    /// `for (i = first; i < n; i += stride)`, with the odd iteration first and the rest two at a time.
    fn unrolled_loop(&mut self) -> Vec<Statement> {
        let index = RESULT;
        let last = A;
        let left_over = B;
        let first = Register(self.pick(&[0, 3]));
        let end = Register(self.random.usize(4..FIRST_FREE));
        let stride = self.pick(&[Register(2), Constant(1), Constant(8), Constant(3)]);
        let less = self.pick(&["lt.s32", "lt.u32"]);
        let step = || update(index, "add.s32", stride);
        let mut loops = self.last_iteration(last, [first, end, stride]);
        let odd = vec![self.store(index), step(), update(left_over, "add.s32", Constant(-1))];
        let pair = vec![self.store(index), step(), self.store(index), step()];
        let odd = Loop { test: Test("ne.s32", Register(left_over), Constant(0)), body: odd, tests_first: false };
        let is_odd = match self.random.bool() {
            true => Test("ne.s32", Register(left_over), Constant(0)),
            false => Test("ne.s32", Register(C), self.about(1)),
        };
        loops.extend([
            Compute(left_over, "add.s32", Register(last), self.about(1)),
            update(left_over, "and.b32", self.about(1)),
            Compute(C, "and.b32", Register(last), Constant(1)),
            copy(index, first),
            If(is_odd, vec![odd], Vec::new()),
            If(
                Test(self.pick(&["ge.u32", "ge.u32", "ge.u32", "ne.s32"]), Register(last), self.about(1)),
                vec![Loop { test: Test(less, Register(index), end), body: pair, tests_first: false }],
                Vec::new(),
            ),
        ]);
        vec![If(Test(self.pick(&[less, less, less, "ne.s32"]), first, end), loops, Vec::new())]
    }

    /// The same loop four at a time, then two if there are, then one.
    fn loop_in_pieces(&mut self) -> Vec<Statement> {
        let index = RESULT;
        let trips = A;
        let count = B;
        let first = Register(self.pick(&[0, 3, 5]));
        let end = Register(4);
        let stride = self.pick(&[Register(2), Constant(1), Constant(1), Constant(8)]);
        let mut piece = |size| -> Vec<Statement> {
            (0..size).flat_map(|_| [self.store(index), update(index, "add.s32", stride)]).collect()
        };
        let mut four = piece(4);
        let two = piece(2);
        let one = piece(1);
        four.push(update(count, "add.s32", Constant(-4)));
        let has_four = match self.random.bool() {
            true => Test("ge.u32", Register(trips), self.about(4)),
            false => Test("le.u32", Register(C), self.about(-4)),
        };
        let fours = Loop { test: Test("ne.s32", Register(count), Constant(0)), body: four, tests_first: false };
        let mut loops = self.last_iteration(trips, [first, end, stride]);
        loops.extend([
            update(trips, "add.s32", self.about(1)),
            Compute(C, "sub.s32", Constant(0), Register(trips)),
            Compute(count, "and.b32", Register(trips), Constant(self.pick(&[-4, -4, 0x7fff_fffc, 0x1fff_fffc, -8]))),
            copy(index, first),
            If(has_four, vec![fours], Vec::new()),
            Compute(count, "and.b32", Register(trips), self.about(3)),
            If(Test(self.pick(&["ge.u32", "ge.u32", "ne.s32"]), Register(count), self.about(2)), two, Vec::new()),
            Compute(count, "and.b32", Register(trips), self.about(1)),
            If(Test("ne.s32", Register(count), self.about(0)), one, Vec::new()),
        ]);
        vec![If(Test(self.pick(&["lt.s32", "lt.u32"]), first, end), loops, Vec::new())]
    }

    /// The ways in which LLVM spells `(end - 1 - first) / stride`.
    fn last_iteration(&mut self, to: usize, [first, end, stride]: [Operand; 3]) -> Vec<Statement> {
        let divide = update(to, self.pick(&["div.u32", "div.u32", "div.u32", "div.s32"]), stride);
        let (most, less) = self.pick(&[("max.s32", "lt.s32"), ("max.u32", "lt.u32"), ("max.u32", "lt.s32")]);
        match self.random.u8(..4) {
            0 => vec![Compute(to, "xor.b32", first, Constant(-1)), update(to, "add.s32", end), divide],
            1 => vec![Compute(to, "add.s32", end, self.about(-1)), update(to, "sub.s32", first), divide],
            2 => vec![
                Compute(to, "sub.s32", end, stride),
                update(to, most, first),
                update(to, "add.s32", stride),
                update(to, "add.s32", self.about(-1)),
                update(to, "sub.s32", first),
                divide,
            ],
            _ => {
                let next = B;
                let more = C;
                let has_more = match self.random.bool() {
                    true => Test(less, Register(next), end),
                    false => Test("ne.s32", Register(to), self.about(0)),
                };
                vec![
                    Compute(next, "add.s32", first, stride),
                    Compute(to, most, Register(next), end),
                    update(to, "sub.s32", Register(next)),
                    Select(more, has_more, Constant(1), Constant(0)),
                    update(to, "sub.s32", Register(more)),
                    divide,
                    update(to, "add.s32", Register(more)),
                ]
            }
        }
    }

    /// A loop that moves on to the next multiple of something.
    fn rounding_loop(&mut self) -> Vec<Statement> {
        let unit = self.fixed();
        let body = vec![
            self.store(RESULT),
            update(RESULT, self.pick(&["add.s32", "add.s32", "sub.s32"]), unit),
            Compute(A, self.pick(&["rem.s32", "rem.u32"]), Register(RESULT), unit),
            update(RESULT, "sub.s32", Register(A)),
        ];
        let test = Test(self.pick(&["lt.s32", "lt.u32"]), Register(RESULT), self.fixed());
        vec![copy(RESULT, self.fixed()), Loop { test, body, tests_first: self.random.bool() }]
    }

    /// Minima inside minima, and two choices on one test.
    fn clamps(&mut self, focus: usize) -> Vec<Statement> {
        let extremes = ["min.u32", "min.s32", "max.s32"];
        let test = Test("lt.u32", Register(0), self.fixed());
        vec![
            Compute(A, self.pick(&extremes), Register(focus), self.fixed()),
            Compute(B, self.pick(&["add.s32", "add.s32", "xor.b32"]), Register(A), self.operand()),
            update(B, self.pick(&extremes), self.fixed()),
            If(test, vec![copy(C, Register(A)), copy(A, Register(B))], vec![copy(C, self.fixed())]),
            Select(B, test, Register(B), self.fixed()),
            Compute(RESULT, self.pick(&["sub.s32", "add.s32"]), Register(self.pick(&[A, B])), Register(C)),
        ]
    }
}
