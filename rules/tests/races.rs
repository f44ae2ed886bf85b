//! Races in small kernels, against a comparison of every pair of invocations.

use kscan_analyzer::{Module, launch::Target};
use kscan_rules::{Level, Options, Rule, scan_kernel};

const LANES: u32 = 96;
const WARP: u32 = 32;
const ELEMENTS: u32 = 128;
const BYTES: u32 = 8 * ELEMENTS;

#[derive(Clone, Copy, Debug)]
enum Step {
    Barrier,
    WarpBarrier,
    /// The invocations from `lanes.0` to before `lanes.1` go to element `(id * stride) ^ flip`, of `width` bytes.
    Access {
        kind: Kind,
        stride: u32,
        flip: u32,
        lanes: (u32, u32),
        width: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Read,
    /// Stores the id.
    Write,
    Atomic,
}

/// Stores of different widths are not compared, so that all of a kernel's have the width `stored`.
fn any_step(rng: &mut fastrand::Rng, stored: u32) -> Step {
    let kinds = [Kind::Read, Kind::Write, Kind::Atomic];
    let kind = kinds[rng.usize(..if stored < 4 { 2 } else { 3 })];
    match rng.u32(..8) {
        0 | 1 => Step::Barrier,
        2 => Step::WarpBarrier,
        _ => Step::Access {
            kind,
            stride: [1, 1, 1, 1, 1, 3, 2, 0, 0][rng.usize(..9)],
            flip: [0, 0, 0, 1, 1, 16, 32][rng.usize(..7)],
            lanes: [(0, LANES), (0, LANES), (0, WARP), (0, 1), (LANES - 1, LANES)][rng.usize(..5)],
            width: if kind != Kind::Read || rng.bool() { stored } else { 1 << rng.u32(..4) },
        },
    }
}

fn code(step: &Step) -> String {
    match *step {
        Step::Barrier => "bar.sync 0;\n".to_owned(),
        Step::WarpBarrier => "bar.warp.sync -1;\n".to_owned(),
        Step::Access { kind, stride, flip, lanes: (first, end), width } => {
            let access = match kind {
                Kind::Read => format!("ld.shared.u{} %x, [%at]; add.u64 %sum, %sum, %x", 8 * width),
                Kind::Write => format!("st.shared.u{} [%at], %id", 8 * width),
                Kind::Atomic => format!("red.shared.add.u{} [%at], 1", 8 * width),
            };
            format!(
                "mul.lo.u32 %at, %t, {stride}; xor.b32 %at, %at, {flip}; rem.u32 %at, %at, {ELEMENTS};
                mad.lo.u32 %at, %at, {width}, %tile;
                setp.ge.u32 %p, %t, {first}; setp.lt.and.u32 %p, %t, {end}, %p; @%p {access};\n"
            )
        }
    }
}

/// The level of the worst race that kscan reports when the steps run `rounds` times.
fn reported(steps: &[Step], rounds: usize) -> Option<Level> {
    let ptx = format!(
        ".version 8.0 .target sm_80 .address_size 64
        .entry k(.param .u64 out) .reqntid {LANES} {{
            .reg .b32 %t, %at, %tile, %round; .reg .b64 %out, %id, %x, %sum; .reg .pred %p;
            .shared .align 8 .b8 tile[{BYTES}];
            mov.u32 %t, %tid.x; cvt.u64.u32 %id, %t; mov.u32 %tile, tile;
            mov.u64 %x, 0; mov.u64 %sum, 0; mov.u32 %round, 0;
            TOP: {}
            add.u32 %round, %round, 1; setp.lt.u32 %p, %round, {rounds}; @%p bra TOP;
            ld.param.u64 %out, [out]; mad.wide.u32 %out, %t, 8, %out; st.global.u64 [%out], %sum;
        }}",
        steps.iter().map(code).collect::<String>()
    );
    let options = Options { target: &Target::default(), launches: &[], list_unknown: false };
    let report = scan_kernel(&Module::parse(ptx.as_bytes()).unwrap(), 0, &options).unwrap();
    report.findings.iter().filter(|finding| finding.rule == Rule::DataRace).map(|finding| finding.level).max()
}

/// An error for a race between two warps, and a note for one within a warp.
fn actual(steps: &[Step], rounds: usize) -> Option<Level> {
    let mut touches = vec![Vec::new(); BYTES as usize];
    let mut warp_barriers = 0;
    let mut worst = None;
    for step in steps.repeat(rounds) {
        match step {
            Step::Barrier => touches.iter_mut().for_each(Vec::clear),
            Step::WarpBarrier => warp_barriers += 1,
            Step::Access { kind, stride, flip, lanes, width } => (lanes.0 * width..lanes.1 * width).for_each(|index| {
                let lane = index / width;
                let byte = ((lane * stride) ^ flip) % ELEMENTS * width + index % width;
                let earlier: &mut Vec<(u32, Kind, u32)> = &mut touches[byte as usize];
                let conflicts = |other: Kind| other != kind || kind == Kind::Write;
                for &(other, _, barriers) in earlier.iter().filter(|other| other.0 != lane && conflicts(other.1)) {
                    let near = (barriers == warp_barriers).then_some(Level::Note);
                    worst = worst.max(if other / WARP == lane / WARP { near } else { Some(Level::Error) });
                }
                earlier.push((lane, kind, warp_barriers));
            }),
        }
    }
    worst
}

#[test]
fn every_race_between_warps_is_found_and_none_is_made_up() {
    let mut errors = 0;
    for seed in 0..2000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let stored = 1 << rng.u32(..4);
        let steps: Vec<_> = (0..rng.usize(2..8)).map(|_| any_step(&mut rng, stored)).collect();
        let rounds = rng.usize(1..4);
        let reported = reported(&steps, rounds);
        let actual = actual(&steps, rounds);
        // Only the last place that wrote a byte is remembered, which can hide a race within a warp.
        let is_hidden_note = (reported, actual) == (None, Some(Level::Note));
        assert!(reported == actual || is_hidden_note, "seed {seed}: {reported:?} in {rounds} rounds of {steps:?}");
        errors += u32::from(actual == Some(Level::Error));
    }
    assert!((200..1800).contains(&errors), "{errors} kernels race");
}

#[test]
fn a_tile_loop_needs_a_warp_barrier_on_both_sides_of_its_read() {
    let [fill, read] = [(Kind::Write, 0), (Kind::Read, 1)].map(|(kind, flip)| Step::Access {
        kind,
        stride: 1,
        flip,
        lanes: (0, LANES),
        width: 4,
    });
    assert_eq!(reported(&[fill, Step::WarpBarrier, read, Step::WarpBarrier], 4), None);
    assert_eq!(reported(&[fill, read, Step::WarpBarrier], 4), Some(Level::Note));
    assert_eq!(reported(&[fill, Step::WarpBarrier, read], 4), Some(Level::Note));
    assert_eq!(reported(&[fill, read, Step::WarpBarrier, fill], 1), Some(Level::Note));
}

#[test]
fn a_counter_needs_a_barrier_on_both_sides_of_its_atomics() {
    let by = |kind, lanes| Step::Access { kind, stride: 0, flip: 0, lanes, width: 4 };
    let count = by(Kind::Atomic, (0, LANES));
    for one in [(0, 1), (LANES - 1, LANES)] {
        let clear = by(Kind::Write, one);
        let read = by(Kind::Read, one);
        assert_eq!(reported(&[clear, Step::Barrier, count, Step::Barrier, read], 1), None);
        assert_eq!(reported(&[clear, count, Step::Barrier, read], 1), Some(Level::Error));
        assert_eq!(reported(&[clear, Step::Barrier, count, read], 1), Some(Level::Error));
    }
}
