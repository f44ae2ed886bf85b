//! Seeded kernels with barriers, run invocation by invocation. No proof about their races or barriers may be contradicted.
//!
//! `KSCAN_PROOF_SEEDS=100000` runs more of them.

use fastrand::Rng;
use kscan_analyzer::Module;
use kscan_analyzer::launch::{LaunchFile, Setting, Target};
use kscan_analyzer::prove::{Clause, KernelOutcome, Prover};

const TILE_WORDS: u32 = 8192;
const SIZES: [[u32; 2]; 9] = [[1, 1], [2, 1], [8, 1], [33, 1], [64, 1], [96, 1], [4, 4], [8, 8], [32, 2]];

#[derive(Clone, Debug)]
enum Number {
    /// A special register, the argument, or the variable of the innermost loop.
    Named(&'static str),
    Constant(u32),
    Operation(&'static str, Box<[Number; 2]>),
}

#[derive(Clone, Debug)]
struct Test(&'static str, Number, Number);

#[derive(Clone, Debug)]
enum Statement {
    Barrier,
    Access {
        writes: bool,
        word: Number,
        words: u32,
    },
    If(Test, Vec<Statement>, Vec<Statement>),
    ReturnIf(Test),
    /// From `first`, for as long as the test holds.
    Loop {
        first: Number,
        test: Test,
        next: Number,
        body: Vec<Statement>,
    },
}

use Number::{Constant, Named};

fn apply(operation: &'static str, a: Number, b: Number) -> Number {
    Number::Operation(operation, Box::new([a, b]))
}

fn uniform(random: &mut Rng) -> Number {
    match random.u8(..8) {
        0 | 1 => Named("%i"),
        2 => Named("%ntid.x"),
        3 => Named("%n"),
        _ => Constant([1, 2, 4, 8, 16, 32, 33, 64][random.usize(..8)]),
    }
}

fn id(random: &mut Rng) -> Number {
    let x = Named("%tid.x");
    let divisor = Constant([2, 4, 32][random.usize(..3)]);
    match random.u8(..14) {
        0 => Named("%tid.y"),
        1 => Named("%laneid"),
        2 => apply("div", x, divisor),
        3 => apply("rem", x, divisor),
        4 => apply("add", apply("mul.lo", Named("%tid.y"), uniform(random)), x),
        5 => {
            let row = apply("mul.lo", apply("div", x.clone(), divisor.clone()), uniform(random));
            let column = if random.bool() { apply("rem", x, divisor) } else { Named("%laneid") };
            apply("add", row, column)
        }
        6 => Named("%i"),
        _ => x,
    }
}

/// Most accesses of a kernel are near one index, so that many kernels are right or nearly so.
fn index(random: &mut Rng, usual: &Number) -> Number {
    match random.u8(..10) {
        0 => id(random),
        1 => uniform(random),
        2 | 3 => apply("add", usual.clone(), uniform(random)),
        4 => apply("add", apply("mul.lo", usual.clone(), uniform(random)), uniform(random)),
        5 => apply("add", apply("mul.lo", Named("%i"), uniform(random)), usual.clone()),
        _ => usual.clone(),
    }
}

fn test(random: &mut Rng) -> Test {
    match random.u8(..6) {
        0 => Test("lt", uniform(random), uniform(random)),
        1 | 2 => Test("eq", id(random), if random.bool() { Constant(0) } else { uniform(random) }),
        _ => Test("lt", id(random), uniform(random)),
    }
}

fn block(random: &mut Rng, usual: &Number, depth: u32) -> Vec<Statement> {
    let statement = |random: &mut Rng| match random.u8(..if depth == 0 { 9 } else { 16 }) {
        0..3 => Statement::Barrier,
        3..9 => Statement::Access {
            writes: random.bool(),
            word: index(random, usual),
            words: 1 + u32::from(random.u8(..6) == 0),
        },
        9 => Statement::ReturnIf(test(random)),
        10..13 => {
            let otherwise = if random.u8(..3) == 0 { block(random, usual, 0) } else { Vec::new() };
            Statement::If(test(random), block(random, usual, depth - 1), otherwise)
        }
        _ => {
            let i = || Named("%i");
            let below = |limit| Test("lt", i(), limit);
            let (first, test, next) = match random.u8(..4) {
                0 => (Constant(0), below(Constant(3)), apply("add", i(), Constant(1))),
                1 => (Named("%tid.x"), below(Named("%n")), apply("add", i(), Named("%ntid.x"))),
                2 => (Constant(1), below(Named("%ntid.x")), apply("mul.lo", i(), Constant(2))),
                _ => (Named("%ntid.x"), Test("lt", Constant(0), i()), apply("div", i(), Constant(2))),
            };
            Statement::Loop { first, test, next, body: block(random, usual, depth - 1) }
        }
    };
    (0..random.usize(1..4)).map(|_| statement(random)).collect()
}

#[derive(Default)]
struct Printer {
    text: String,
    registers: usize,
}

impl Printer {
    fn register(&mut self) -> String {
        self.registers += 1;
        format!("%r{}", self.registers)
    }

    fn number(&mut self, number: &Number, variable: &str) -> String {
        let to = self.register();
        let line = match number {
            Named("%i") => format!("mov.u32 {to}, {variable};\n"),
            Named(name) => format!("mov.u32 {to}, {name};\n"),
            Constant(constant) => format!("mov.u32 {to}, {constant};\n"),
            Number::Operation(operation, operands) => {
                let [a, b] = operands.each_ref().map(|operand| self.number(operand, variable));
                format!("{operation}.u32 {to}, {a}, {b};\n")
            }
        };
        self.text += &line;
        to
    }

    fn test(&mut self, Test(relation, a, b): &Test, variable: &str, then: &str) {
        let [a, b] = [a, b].map(|side| self.number(side, variable));
        self.text += &format!("setp.{relation}.u32 %p, {a}, {b};\n{then};\n");
    }

    fn block(&mut self, statements: &[Statement], variable: &str) {
        for statement in statements {
            let label = self.register().replace("%r", "L");
            match statement {
                Statement::Barrier => self.text += "bar.sync 0;\n",
                Statement::Access { writes, word, words } => {
                    let word = self.number(word, variable);
                    self.text += &format!("mad.lo.u32 %at, {word}, 4, %tile;\n");
                    self.text += match (writes, words) {
                        (true, 1) => "st.shared.u32 [%at], %own;\n",
                        (true, _) => "st.shared.v2.u32 [%at], {%own, %own};\n",
                        (false, 1) => "ld.shared.u32 %a, [%at];\nred.global.add.u32 [%out], %a;\n",
                        (false, _) => {
                            "ld.shared.v2.u32 {%a, %b}, [%at];\nadd.u32 %a, %a, %b;\nred.global.add.u32 [%out], %a;\n"
                        }
                    };
                }
                Statement::ReturnIf(test) => self.test(test, variable, "@%p ret"),
                Statement::If(test, yes, no) => {
                    self.test(test, variable, &format!("@!%p bra {label}ELSE"));
                    self.block(yes, variable);
                    self.text += &format!("bra {label}END;\n{label}ELSE:\n");
                    self.block(no, variable);
                    self.text += &format!("{label}END:\n");
                }
                Statement::Loop { first, test, next, body } => {
                    let own = self.number(first, variable);
                    self.text += &format!("{label}TOP:\n");
                    self.test(test, &own, &format!("@!%p bra {label}END"));
                    self.block(body, &own);
                    let next = self.number(next, &own);
                    self.text += &format!("mov.u32 {own}, {next};\nbra {label}TOP;\n{label}END:\n");
                }
            }
        }
    }
}

fn to_ptx(statements: &[Statement]) -> String {
    let mut printer = Printer::default();
    printer.block(statements, "1");
    let Printer { text, registers } = printer;
    format!(
        ".version 8.0 .target sm_80 .address_size 64
        .entry k(.param .u64 out, .param .u32 n) {{
        .shared .align 8 .b32 tile[{TILE_WORDS}];
        .reg .pred %p; .reg .b32 %r<{}>, %n, %at, %tile, %own, %a, %b; .reg .b64 %out;
        ld.param.u64 %out, [out]; ld.param.u32 %n, [n]; mov.u32 %tile, tile;
        mov.u32 %a, %tid.x; mov.u32 %b, %tid.y; mad.lo.u32 %own, %b, 1024, %a;
        {text}ret;\n}}",
        registers + 1
    )
}

/// One invocation, and what it has done.
struct Invocation {
    id: [u32; 2],
    size: [u32; 2],
    argument: u32,
    /// Each barrier that it came to, with the iterations of the loops around it.
    barriers: Vec<(*const Statement, Vec<u32>)>,
    /// How many barriers came before, the word, and whether it was written.
    touches: Vec<(usize, u32, bool)>,
}

impl Invocation {
    fn number(&self, number: &Number, variable: u32) -> u32 {
        match number {
            Named("%i") => variable,
            Named("%tid.x") => self.id[0],
            Named("%tid.y") => self.id[1],
            Named("%ntid.x") => self.size[0],
            Named("%laneid") => (self.id[1] * self.size[0] + self.id[0]) % 32,
            Named(_) => self.argument,
            Constant(constant) => *constant,
            Number::Operation(operation, operands) => {
                let [a, b] = operands.each_ref().map(|operand| self.number(operand, variable));
                match *operation {
                    "add" => a + b,
                    "mul.lo" => a * b,
                    "div" => a / b,
                    _ => a % b,
                }
            }
        }
    }

    fn holds(&self, Test(relation, a, b): &Test, variable: u32) -> bool {
        let [a, b] = [a, b].map(|side| self.number(side, variable));
        if *relation == "eq" { a == b } else { a < b }
    }

    /// `None` once it has returned.
    fn run(&mut self, statements: &[Statement], variable: u32, iterations: &[u32]) -> Option<()> {
        for statement in statements {
            match statement {
                Statement::Barrier => self.barriers.push((statement, iterations.to_vec())),
                Statement::Access { writes, word, words } => {
                    let first = self.number(word, variable);
                    self.touches.extend((first..first + words).map(|word| (self.barriers.len(), word, *writes)));
                }
                Statement::ReturnIf(test) if self.holds(test, variable) => return None,
                Statement::ReturnIf(_) => {}
                Statement::If(test, yes, no) => {
                    self.run(if self.holds(test, variable) { yes } else { no }, variable, iterations)?
                }
                Statement::Loop { first, test, next, body } => {
                    let mut own = self.number(first, variable);
                    for iteration in 0.. {
                        if !self.holds(test, own) {
                            break;
                        }
                        self.run(body, own, &[iterations, &[iteration]].concat())?;
                        own = self.number(next, own);
                    }
                }
            }
        }
        Some(())
    }
}

/// Whether the workgroup parts at a barrier, and whether it races. A thread may exit in place of its next barrier.
fn faults(statements: &[Statement], size: [u32; 2], argument: u32) -> [bool; 2] {
    let run = |lane: u32| {
        let id = [lane % size[0], lane / size[0]];
        let mut invocation = Invocation { id, size, argument, barriers: Vec::new(), touches: Vec::new() };
        invocation.run(statements, 1, &[]);
        invocation
    };
    let all: Vec<_> = (0..size[0] * size[1]).map(run).collect();
    let longest = all.iter().map(|invocation| &invocation.barriers).max_by_key(|barriers| barriers.len()).unwrap();
    let parts = all.iter().any(|invocation| !longest.starts_with(&invocation.barriers));
    let touches = all.iter().enumerate().flat_map(|(lane, own)| own.touches.iter().map(move |&touch| (touch, lane)));
    let mut touches: Vec<_> = touches.collect();
    touches.sort_unstable();
    let mut places = touches.chunk_by(|(a, _), (b, _)| (a.0, a.1) == (b.0, b.1));
    let races =
        places.any(|place| place.iter().any(|(touch, _)| touch.2) && place.iter().any(|(_, lane)| *lane != place[0].1));
    [parts, races]
}

fn is_claimed(prover: &Prover, of_kernel: &Option<KernelOutcome>, launch: &Setting) -> bool {
    of_kernel.as_ref().is_some_and(|KernelOutcome { outcome, .. }| {
        let is_met = |clause: &Clause| clause.holds(&prover.model, launch) == Some(true);
        outcome.cause().is_none() && prover.clauses(outcome.proof()).iter().all(is_met)
    })
}

#[test]
fn no_run_contradicts_a_proof_about_races_or_barriers() {
    let seeds: u64 =
        std::env::var("KSCAN_PROOF_SEEDS").map_or(1_500, |count| count.parse().expect("a number of seeds"));
    let mut claims = [0_u64; 2];
    let mut seen = [0_u64; 2];
    for seed in 0..seeds {
        let mut random = Rng::with_seed(seed);
        let usual = id(&mut random);
        let statements = [block(&mut random, &usual, 2), block(&mut random, &usual, 1)].concat();
        let text = to_ptx(&statements);
        let kernel =
            Module::parse(text.as_bytes()).expect("generated PTX is sound").kernel(0).expect("a complete kernel");
        let of_binary = Setting::of_binary(&kernel, &Target::default());
        let mut prover = Prover::new(&kernel, &of_binary);
        let [x, y] = SIZES[random.usize(2..SIZES.len())];
        let for_any_launch = prover.synchronization(&of_binary.with_workgroup(&kernel, [x, y, 1]));
        for (index, size @ [x, y]) in SIZES.into_iter().enumerate() {
            let argument = [0, 1, 3, 8, 32, 70][random.usize(..6)];
            let launch =
                format!("[[launch]]\nkernel = 'k'\nworkgroup = [{x}, {y}]\nargs = [{{ buffer = 4 }}, {argument}]");
            let file =
                LaunchFile::parse(&launch, &|_| unreachable!("no buffer names a file")).expect("a sound launch file");
            let launch = Setting::of_launch(&kernel, &file.target, &file.launches[0]).expect("a launch that fits");
            let mut proofs = vec![
                [&for_any_launch.barriers, &for_any_launch.workgroup_races]
                    .map(|own| is_claimed(&prover, own, &launch)),
            ];
            if index == seed as usize % SIZES.len() {
                let mut prover = Prover::new(&kernel, &launch);
                let sync = prover.synchronization(&launch);
                proofs.push([&sync.barriers, &sync.workgroup_races].map(|own| is_claimed(&prover, own, &launch)));
            }
            let [parts, races] = faults(&statements, size, argument);
            for [converges, is_race_free] in proofs {
                assert!(!(converges && parts), "seed {seed} parts at {size:?} with {argument}:\n{text}");
                assert!(!(is_race_free && races), "seed {seed} races at {size:?} with {argument}:\n{text}");
                claims[0] += u64::from(converges && x > 1);
                claims[1] += u64::from(is_race_free && x > 1);
            }
            seen[0] += u64::from(parts);
            seen[1] += u64::from(races);
        }
    }
    println!("barriers and races: {claims:?} proofs were checked, and {seen:?} launches had a fault");
    assert!(claims.iter().chain(&seen).all(|&count| count > seeds / 8), "too little was put to the test");
}
