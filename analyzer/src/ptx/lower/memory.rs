//! Loads, stores, atomics and copies.

use super::arithmetic::U32;
use super::operands::Values;
use super::{Activation, Lowerer, Step};
use crate::ir::builder::NewAccess;
use crate::ir::{AccessKind, BinaryOp, Builtin, Exit, Space, Value};
use crate::ptx::opcode::{Flags, Kind, StateSpace, Type};
use crate::ptx::statements::Operand;

/// The bytes of one row of `ldmatrix`, and the least alignment of a `wmma` fragment.
const MATRIX_ROW: u32 = 16;

/// `inc` and `dec` wrap at their operand, which no one operation does.
fn atomic_operation(step: Step) -> Option<BinaryOp> {
    let main = step.opcode.types[0];
    if matches!(main.kind, Kind::Float | Kind::Exotic) || !matches!(main.width, 32 | 64) || step.opcode.vector > 1 {
        return None;
    }
    let operations = [
        ("add", BinaryOp::Add),
        ("and", BinaryOp::And),
        ("or", BinaryOp::Or),
        ("xor", BinaryOp::Xor),
        ("min", if main.is_signed() { BinaryOp::SMin } else { BinaryOp::UMin }),
        ("max", if main.is_signed() { BinaryOp::SMax } else { BinaryOp::UMax }),
    ];
    operations.into_iter().find(|(name, _)| step.opcode.has(name)).map(|(_, operation)| operation)
}

impl<'a> Lowerer<'a> {
    #[inline]
    pub(super) fn memory(&mut self, activation: &mut Activation<'a, '_>, step: Step<'a, '_>) -> Option<()> {
        let opcode = step.opcode;
        match opcode.name() {
            _ if opcode.space == Some(StateSpace::Cluster) => None,
            b"ld" | b"ldu" => self.load(activation, step),
            b"st" if !opcode.has("async") && !opcode.has("bulk") => self.store(activation, step),
            b"atom" | b"red" if !opcode.has("async") => self.atomic(activation, step),
            b"ldmatrix" => self.matrix_rows(activation, step, AccessKind::Read),
            b"stmatrix" => self.matrix_rows(activation, step, AccessKind::Write),
            b"wmma" if opcode.has("load") => self.fragment(activation, step, AccessKind::Read),
            b"wmma" if opcode.has("store") => self.fragment(activation, step, AccessKind::Write),
            b"cp" if opcode.has("ca") || opcode.has("cg") => self.asynchronous_copy(activation, step),
            // A thread waits only for its own copies, so these order nothing between threads.
            b"cp" if opcode.has("commit_group") || opcode.has("wait_group") || opcode.has("wait_all") => Some(()),
            b"prefetch" | b"prefetchu" | b"membar" | b"fence" | b"nanosleep" | b"griddepcontrol" | b"discard" => {
                Some(())
            }
            _ => None,
        }
    }

    /// An access of `bytes` bytes, which PTX wants aligned to its whole size.
    fn sized_access(
        &mut self,
        activation: &mut Activation,
        operand: Operand,
        kind: AccessKind,
        space: Option<Space>,
        bytes: u32,
    ) -> NewAccess {
        let address = self.address(activation, operand);
        let width = self.builder.constant(bytes.into(), 64);
        NewAccess::plain(kind, space, address, width, bytes)
    }

    fn typed_access(&mut self, activation: &mut Activation, step: Step, kind: AccessKind) -> Option<NewAccess> {
        let opcode = step.opcode;
        let bytes = Some(opcode.types[0].bytes() * u32::from(opcode.vector)).filter(|&bytes| bytes > 0)?;
        let access = self.sized_access(
            activation,
            *step.sources.first()?,
            kind,
            opcode.space.and_then(StateSpace::in_ir),
            bytes,
        );
        // The parameters of a call are not memory that a wide access could find misaligned.
        let alignment = if opcode.space == Some(StateSpace::Param) { 1 } else { bytes };
        Some(NewAccess {
            is_atomic: opcode.flags.contains(Flags::ORDERED),
            is_volatile: opcode.flags.contains(Flags::VOLATILE),
            alignment,
            ..access
        })
    }

    fn load(&mut self, activation: &mut Activation<'a, '_>, step: Step<'a, '_>) -> Option<()> {
        let main = step.opcode.types[0];
        let code = activation.code;
        let destination = step.destination?;
        let new = self.typed_access(activation, step, AccessKind::Read)?;
        let destinations = code.elements(&destination);
        let mut access = None;
        for (index, &destination) in destinations.iter().enumerate().take(step.opcode.vector.into()) {
            let offset = index as u32 * main.bytes();
            let width = main.width.min(64);
            let value = self.builder.input_at(new.address, offset, width).unwrap_or_else(|| {
                let access = *access.get_or_insert_with(|| self.builder.access(new));
                if main.width > 64 {
                    self.builder.foreign(&[access], 64)
                } else {
                    self.builder.read(access, offset, width)
                }
            });
            self.write(activation, destination, value, main.is_signed());
        }
        Some(())
    }

    fn store(&mut self, activation: &mut Activation<'a, '_>, step: Step<'a, '_>) -> Option<()> {
        let main = step.opcode.types[0];
        let code = activation.code;
        let source = *step.sources.get(1)?;
        let sources = code.elements(&source);
        let mut values: Values = sources.iter().map(|&source| self.read(activation, source, main)).collect();
        let mut step_bytes = main.bytes();
        // A vector register or one of 128 bits is not one value of the IR, but it still fills its bytes.
        if sources.len() != usize::from(step.opcode.vector) || main.width > 64 {
            step_bytes = step_bytes.clamp(1, 8);
            let count = main.bytes() * u32::from(step.opcode.vector) / step_bytes;
            values = (0..count).map(|_| self.builder.opaque(&values, step_bytes as u8 * 8)).collect();
        }
        let new = self.typed_access(activation, step, AccessKind::Write)?;
        let access = self.builder.access(new);
        for (index, value) in values.into_iter().enumerate() {
            self.builder.write(access, index as u32 * step_bytes, value);
        }
        Some(())
    }

    fn atomic(&mut self, activation: &mut Activation<'a, '_>, step: Step<'a, '_>) -> Option<()> {
        let kind = if step.opcode.has("exch") { AccessKind::Write } else { AccessKind::Update };
        let new = self.typed_access(activation, step, kind)?;
        let operands = self.all_values(activation, step.sources.get(1..)?);
        self.builder.effect(&operands);
        let main = step.opcode.types[0];
        let operation = atomic_operation(step);
        let operand = operation.and(step.sources.get(1)).map(|&source| self.read(activation, source, main));
        let access = self.builder.access(NewAccess { is_atomic: true, operation, ..new });
        let Some(operand) = operand else {
            self.finish_unknown_read(activation, step, access);
            return Some(());
        };
        let old = self.builder.foreign(&[access, operand], main.width);
        if let Some(destination) = step.destination {
            self.write(activation, destination, old, main.is_signed());
        }
        Some(())
    }

    fn finish_unknown_read(&mut self, activation: &mut Activation, step: Step, access: Value) {
        let result = self.builder.foreign(&[access], 64);
        self.write_unknown(activation, step.destination, result);
    }

    /// Each group of eight lanes gives the rows of one matrix; the addresses of the other lanes are ignored.
    fn matrix_rows(&mut self, activation: &mut Activation<'a, '_>, step: Step<'a, '_>, kind: AccessKind) -> Option<()> {
        let matrices = [("x1", 1), ("x2", 2), ("x4", 4)]
            .into_iter()
            .find(|(name, _)| step.opcode.has(name) && step.opcode.has("m8n8"))?
            .1;
        let new = self.sized_access(activation, *step.sources.first()?, kind, Some(Space::Workgroup), MATRIX_ROW);
        let stored = self.all_values(activation, &step.sources[1..]);
        let after = (matrices < 4).then(|| self.builder.new_block());
        if let Some(after) = after {
            let lane = self.builder.builtin(Builtin::LaneId, 32);
            let used = self.builder.constant(8 * matrices, 32);
            let is_ignored = self.builder.binary(BinaryOp::ULe, used, lane);
            self.builder.branch_if(is_ignored, after);
        }
        self.builder.access(new);
        if let Some(after) = after {
            self.builder.finish(Exit::Jump(after));
            self.builder.start(after);
        }
        self.finish_matrix(activation, step, &stored);
        Some(())
    }

    fn finish_matrix(&mut self, activation: &mut Activation, step: Step, stored: &[Value]) {
        if step.destination.is_some() {
            let result = self.builder.foreign(&[], 32);
            self.write_unknown(activation, step.destination, result);
        } else {
            self.builder.effect(stored);
        }
    }

    /// `wmma.load.a.sync.aligned.row.m16n16k16.f16 {...}, [p], stride`: lines of a matrix, a stride apart.
    fn fragment(&mut self, activation: &mut Activation<'a, '_>, step: Step<'a, '_>, kind: AccessKind) -> Option<()> {
        let opcode = step.opcode;
        let shape = opcode.modifiers().find_map(|modifier| {
            let mut sides = str::from_utf8(modifier.strip_prefix(b"m")?)
                .ok()?
                .split(['n', 'k'])
                .map(|side| side.parse::<u16>().ok().map(u64::from));
            Some([sides.next()??, sides.next()??, sides.next()??])
        });
        let [m, n, k] = shape?;
        let element = u64::from(Some(opcode.types[0].bytes()).filter(|&bytes| bytes > 0)?);
        let (rows, columns) = if opcode.has("a") {
            (m, k)
        } else if opcode.has("b") {
            (k, n)
        } else {
            (m, n)
        };
        let (lines, length) = if opcode.has("row") { (rows, columns) } else { (columns, rows) };
        let stride = step.sources.get(if kind == AccessKind::Read { 1 } else { 2 });
        let stride = match stride {
            Some(&stride) => self.read(activation, stride, U32),
            None => self.builder.constant(length, 32),
        };
        let [step_bytes, line_bytes] =
            [lines.saturating_sub(1) * element, length * element].map(|bytes| self.builder.constant(bytes, 64));
        let width = self.builder.multiply_add(step_bytes, stride, line_bytes);
        let new = self.sized_access(
            activation,
            *step.sources.first()?,
            kind,
            opcode.space.and_then(StateSpace::in_ir),
            MATRIX_ROW,
        );
        self.builder.access(NewAccess { width, is_plain: false, ..new });
        let stored = self.all_values(activation, &step.sources[1..]);
        self.finish_matrix(activation, step, &stored);
        Some(())
    }

    /// `cp.async [to], [from], size`. A fourth operand gives how much to read, or says to read nothing.
    fn asynchronous_copy(&mut self, activation: &mut Activation<'a, '_>, step: Step<'a, '_>) -> Option<()> {
        let [to, from, size, rest @ ..] = step.sources else { return None };
        let size = self.read(activation, *size, U32);
        let bytes = self.builder.body.constant(size)? as u32;
        let mut read = self.sized_access(activation, *from, AccessKind::Read, Some(Space::Global), bytes);
        let after = self.builder.new_block();
        if let Some(&limit) = rest.first().filter(|_| rest.len() > usize::from(step.opcode.has("L2::cache_hint"))) {
            let is_predicate = matches!(limit, Operand::Register(register) | Operand::Not(register) if activation.code.registers[register as usize].width == 1);
            let limit = self.read(activation, limit, Type { kind: Kind::Unsigned, width: 64 });
            let reads_nothing =
                self.builder.binary_with(if is_predicate { BinaryOp::Ne } else { BinaryOp::Eq }, limit, 0);
            self.builder.branch_if(reads_nothing, after);
            read.width = if is_predicate { read.width } else { limit };
        }
        self.builder.access(read);
        self.builder.start(after);
        let write = self.sized_access(activation, *to, AccessKind::Write, Some(Space::Workgroup), bytes);
        self.builder.access(write);
        Some(())
    }

    /// The accesses of an instruction that is not modelled. Returns whether it has any.
    pub(super) fn unknown_accesses(&mut self, activation: &mut Activation, step: Step) -> bool {
        let opcode = step.opcode;
        let code = activation.code;
        if matches!(opcode.name(), b"tex" | b"tld4" | b"txq" | b"suld" | b"sust" | b"sured" | b"suq") {
            return false;
        }
        let before = self.builder.body.accesses.len();
        if opcode.reads_through_descriptor() {
            let address = self.builder.foreign(&[], 64);
            let access = self.builder.unsized_access(AccessKind::Read, Some(Space::Workgroup), address);
            self.builder.access(access);
        }
        let addresses = step.sources.iter().filter(|operand| operand.is_address());
        for (index, &operand) in addresses.enumerate() {
            let address = match operand {
                // A tensor map and coordinates: the address is inside the map.
                Operand::Address(terms) if matches!(code.operands(terms), [.., Operand::List(_)]) => {
                    self.builder.foreign(&[], 64)
                }
                _ => self.address(activation, operand),
            };
            let space = opcode.space_of_address(index).and_then(StateSpace::in_ir);
            let access = self.builder.unsized_access(AccessKind::Update, space, address);
            self.builder.access(access);
        }
        self.builder.body.accesses.len() > before
    }
}
