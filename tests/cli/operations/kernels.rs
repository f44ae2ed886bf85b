//! Puts a table of operations into one kernel of each format.

use std::collections::BTreeSet;

use super::table::{Operation, SLOTS, Table, Type};
use crate::toolchain::assemble;

const OPERANDS: [&str; 3] = ["a", "b", "c"];

/// The code may also use `%t` and `%u`, which are as wide as the result, and the predicates `%p` and `%q`.
pub fn ptx(table: &Table) -> Vec<u8> {
    let mut text = format!(
        ".version 8.0\n.target sm_80\n.address_size 64\n.visible .entry main(.param .u64 buffer) .reqntid {} {{
        .reg .b64 %slots, %result; .reg .b32 %lane; .reg .pred %p, %q;
        ld.param.u64 %slots, [buffer]; mov.u32 %lane, %tid.x; mad.wide.u32 %slots, %lane, {}, %slots;\n",
        table.lanes,
        8 * SLOTS
    );
    for (index, operation) in table.operations.iter().enumerate() {
        let slot = |slot: usize| format!("[%slots+{}]", 8 * (SLOTS * table.lanes * index + slot));
        text += "{\n";
        for (index, Type { width, .. }) in operation.parameters.iter().enumerate() {
            text += &format!(".reg .b{width} %{0}; ld.global.b{width} %{0}, {1};\n", OPERANDS[index], slot(index));
        }
        let width = operation.result.width;
        text += &format!(".reg .b{width} %d, %t, %u;\n{};\n", operation.code);
        text += &format!("cvt.u64.u{width} %result, %d; st.global.b64 {}, %result;\n}}\n", slot(SLOTS - 1));
    }
    (text + "ret;\n}\n").into_bytes()
}

pub fn shader(table: &Table) -> Vec<u8> {
    let code = Code::of(table, "OpAccessChain %slot %buffer %i32_0");
    let lanes = table.lanes;
    let Code { decorations, body, .. } = &code;
    let text = format!(
        "OpCapability Shader {CAPABILITIES} OpCapability GroupNonUniformShuffle OpCapability GroupNonUniformShuffleRelative
        %std = OpExtInstImport \"GLSL.std.450\" OpMemoryModel Logical GLSL450
        OpEntryPoint GLCompute %main \"main\" %id OpExecutionMode %main LocalSize {lanes} 1 1
        OpDecorate %id BuiltIn LocalInvocationIndex OpDecorate %slots ArrayStride 8
        OpDecorate %block Block OpMemberDecorate %block 0 Offset 0
        OpDecorate %buffer DescriptorSet 0 OpDecorate %buffer Binding 0 {decorations} {TYPES} {}
        %slots = OpTypeRuntimeArray %i64 %block = OpTypeStruct %slots %slot = OpTypePointer StorageBuffer %i64
        %whole = OpTypePointer StorageBuffer %block %buffer = OpVariable %whole StorageBuffer
        %input = OpTypePointer Input %i32 %id = OpVariable %input Input %signature = OpTypeFunction %void
        %main = OpFunction %void None %signature %start = OpLabel
        %lane = OpLoad %i32 %id {body} OpReturn OpFunctionEnd",
        code.constants()
    );
    assemble(&text, "vulkan1.1")
}

pub fn opencl(table: &Table) -> Vec<u8> {
    let code = Code::of(table, "OpPtrAccessChain %slot %buffer");
    let lanes = table.lanes;
    let Code { decorations, body, .. } = &code;
    let text = format!(
        "OpCapability Addresses OpCapability Kernel {CAPABILITIES}
        %std = OpExtInstImport \"OpenCL.std\" OpMemoryModel Physical64 OpenCL
        OpEntryPoint Kernel %main \"run\" %id OpExecutionMode %main LocalSize {lanes} 1 1
        OpDecorate %id BuiltIn LocalInvocationId {decorations} {TYPES} {}
        %slot = OpTypePointer CrossWorkgroup %i64 %ids = OpTypeVector %i64 3
        %input = OpTypePointer Input %ids %id = OpVariable %input Input %signature = OpTypeFunction %void %slot
        %main = OpFunction %void None %signature %buffer = OpFunctionParameter %slot %start = OpLabel
        %all = OpLoad %ids %id %x = OpCompositeExtract %i64 %all 0 %lane = OpUConvert %i32 %x
        {body} OpReturn OpFunctionEnd",
        code.constants()
    );
    assemble(&text, "spv1.2")
}

const CAPABILITIES: &str = "OpCapability Int8 OpCapability Int16 OpCapability Int64 OpCapability Float64";
const TYPES: &str = "%void = OpTypeVoid %bool = OpTypeBool %f32 = OpTypeFloat 32 %f64 = OpTypeFloat 64
    %i8 = OpTypeInt 8 0 %i16 = OpTypeInt 16 0 %i32 = OpTypeInt 32 0 %i64 = OpTypeInt 64 0
    %bools = OpTypeVector %bool 2 %bytes = OpTypeVector %i8 4 %words = OpTypeVector %i32 2 %pair = OpTypeStruct %i32 %i32";

/// SPIR-V assembly. An operation's statements end in `;`, ids of one letter are its own, and `%i32_7` is a constant.
#[derive(Default)]
struct Code {
    decorations: String,
    body: String,
}

impl Code {
    /// `chain` is an access chain to a slot, without its last index.
    fn of(table: &Table, chain: &str) -> Self {
        let mut code = Self { body: format!("%first = OpIMul %i32 %lane %i32_{SLOTS}\n"), ..Self::default() };
        for (index, operation) in table.operations.iter().enumerate() {
            let own = |word: &str| {
                let is_own = word.starts_with('%') && word.split('_').next().is_some_and(|stem| stem.len() == 2);
                if is_own { format!("{word}_of{index} ") } else { format!("{word} ") }
            };
            for statement in statements(operation, SLOTS * table.lanes * index, chain).split(';') {
                let section = if statement.contains("OpDecorate") { &mut code.decorations } else { &mut code.body };
                section.extend(statement.split_whitespace().map(own));
            }
        }
        code
    }

    fn constants(&self) -> String {
        let named = self.body.split_whitespace().filter(|word| word.starts_with("%i"));
        let declarations = named.filter_map(|id| {
            let (type_id, number) = id.split_once('_')?;
            Some(format!("{id} = OpConstant {type_id} {number}\n"))
        });
        BTreeSet::from_iter(declarations).into_iter().collect()
    }
}

/// Loads the operands, runs the operation and stores its result.
fn statements(operation: &Operation, first_slot: usize, chain: &str) -> String {
    let pointer = |name: &str, slot: usize| {
        let slot = first_slot + slot;
        format!("%{name}_slot = OpIAdd %i32 %first %i32_{slot}; %{name}_at = {chain} %{name}_slot;")
    };
    let resize = |width: u8| if width == 64 { "OpCopyObject" } else { "OpUConvert" };
    let recast = |own: Type| if own.is_float() { "OpBitcast" } else { "OpCopyObject" };
    let mut text = String::new();
    for (index, &parameter) in operation.parameters.iter().enumerate() {
        let name = OPERANDS[index];
        let width = parameter.width;
        let letter = if parameter.is_float() { 'f' } else { 'i' };
        text += &pointer(name, index);
        text +=
            &format!("%{name}_wide = OpLoad %i64 %{name}_at; %{name}_bits = {} %i{width} %{name}_wide;", resize(width));
        text += &format!("%{name} = {} %{letter}{width} %{name}_bits;", recast(parameter));
    }
    let result = operation.result;
    let width = operation.result.width;
    text += &format!("{}; {}", operation.code, pointer("d", SLOTS - 1));
    text + &format!(
        "%d_bits = {} %i{width} %d; %d_wide = {} %i64 %d_bits; OpStore %d_at %d_wide",
        recast(result),
        resize(width)
    )
}
