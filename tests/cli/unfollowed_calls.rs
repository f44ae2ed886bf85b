//! What a call or an instruction that is not followed may touch is unknown, and nothing else is.

use crate::project::Project;
use crate::toolchain::{assemble, outcome};

const LAUNCH: Option<&str> = Some("groups = [1]\nargs = [{ buffer = 128 }]");

/// A kernel that has written its own word of `out` and of `tile`. `%out`, `%tile` and `%frame` are generic addresses.
fn ptx(functions: &str, code: &str) -> String {
    format!(
        ".version 8.0 .target sm_90a .address_size 64
        .extern .func other(.param .b64 x);
        {functions}
        .visible .entry main(.param .u64 out) .reqntid 32 {{
            .reg .b32 %t, %r<4>; .reg .b64 %out, %tile, %frame, %at, %f; .reg .pred %p; .param .b64 x;
            .shared .align 8 .b32 tile[32]; .local .align 8 .b64 frame[2];
            prototype: .callprototype _ (.param .b64 _);
            ld.param.u64 %out, [out]; cvta.shared.u64 %tile, tile; cvta.local.u64 %frame, frame; mov.u32 %t, %tid.x;
            mad.wide.u32 %at, %t, 4, %out; st.u32 [%at], 0;
            mad.wide.u32 %at, %t, 4, %tile; st.u32 [%at], 0;
            {code}
        }}"
    )
}

fn passing(argument: &str, callee: &str) -> String {
    format!("st.param.b64 [x], {argument}; call {callee}, (x);")
}

/// A function that does something with `%x`, and calls itself as often as the clock says.
fn recursive(code: &str) -> String {
    format!(
        ".func again(.param .b64 own) {{
            .reg .b64 %x; .reg .pred %p; .param .b64 x; ld.param.b64 %x, [own]; {code}
            setp.eq.u32 %p, %clock, 0; @%p ret; st.param.b64 [x], %x; call again, (x);
        }}"
    )
}

#[test]
fn another_module_reaches_only_the_memory_that_it_is_shown() {
    let given = |code: &str| outcome(ptx("", code), LAUNCH);
    assert_eq!(given(""), "global proved, workgroup proved");
    assert_eq!(given(&passing("%out", "other")), "global unknown, workgroup proved");
    assert_eq!(given(&passing("%tile", "other")), "global unknown, workgroup unknown");
    assert_eq!(given(&passing("%frame", "other")), "global unknown, workgroup proved, private unknown");
    let in_a_struct = format!("st.local.u64 [frame], %tile; {}", passing("%frame", "other"));
    assert_eq!(given(&in_a_struct), "global unknown, workgroup unknown, private unknown");
    let with_dynamic_memory = ptx(".extern .shared .b8 dynamic[];", &passing("0", "other"));
    assert_eq!(outcome(with_dynamic_memory, LAUNCH), "global unknown, workgroup unknown");
}

#[test]
fn a_call_through_a_pointer_reaches_what_any_function_names() {
    let function = ".shared .b32 far[4]; .func near(.param .b64 x) { st.shared.u32 [far+64], 0; }";
    let module = ptx(function, "mov.u64 %f, near; st.param.b64 [x], 0; call %f, (x), prototype;");
    assert_eq!(outcome(&module, LAUNCH), "global unknown, workgroup unknown");
    Project::with("a.ptx", module).run("a.ptx --unknown").expect(0, "the call is not followed");
}

#[test]
fn recursion_costs_only_the_spaces_that_it_uses() {
    let given = |code, argument| outcome(ptx(&recursive(code), &passing(argument, "again")), LAUNCH);
    assert_eq!(given("", "%tile"), "global proved, workgroup proved");
    assert_eq!(given("st.global.u32 [%x], 0;", "%out"), "global unknown, workgroup proved");
    assert_eq!(given("atom.add.u32 _, [%x], 1;", "%tile"), "global unknown, workgroup unknown");
    let overrun = format!("{} st.u32 [%out+128], 0;", passing("0", "again"));
    assert_eq!(outcome(ptx(&recursive(""), &overrun), LAUNCH), "out-of-bounds, global flagged, workgroup proved");
}

#[test]
fn a_call_that_may_change_an_index_hides_it() {
    let indexed_after = |call: &str| {
        let load = "ld.local.u32 %r0, [frame]; mad.wide.u32 %at, %r0, 4, %tile; ld.u32 %r1, [%at]; st.u32 [%out], %r1;";
        outcome(ptx("", &format!("st.local.u32 [frame], 32; {call} {load}")), LAUNCH)
    };
    assert_eq!(indexed_after(""), "out-of-bounds, global proved, workgroup flagged");
    assert_eq!(indexed_after(&passing("%frame", "other")), "global unknown, workgroup unknown, private unknown");
}

#[test]
fn the_drivers_own_functions_touch_nothing_of_the_kernel() {
    let given =
        |name: &str| outcome(ptx(&format!(".extern .func {name}(.param .b64 x);"), &passing("%out", name)), LAUNCH);
    assert_eq!(given("free"), "global proved, workgroup proved");
    assert_eq!(given("cudaGetDevice"), "global unknown, workgroup proved");
}

#[test]
fn an_instruction_with_no_model_is_counted_in_the_space_that_it_names() {
    let given = |code| outcome(ptx("", code), LAUNCH);
    assert_eq!(given("mbarrier.init.shared.b64 [%clock], 1;"), "global proved, workgroup unknown");
    let by_descriptor = "wgmma.mma_async.sync.aligned.m64n8k16.f16.f16.f16 {%r0, %r1}, %at, %at, 1, 1, 1, 0, 0;";
    assert_eq!(given(by_descriptor), "global proved, workgroup unknown");
    let by_tensor_map = "mov.u64 %f, out; cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%f, {%t}], [tile];";
    assert_eq!(given(by_tensor_map), "global unknown, workgroup unknown");
}

/// The same kernel for OpenCL. `%again` calls itself, and `%other` is imported under the name `import`.
fn opencl(import: &str, in_again: &str, code: &str) -> Vec<u8> {
    let text = format!(
        "OpCapability Addresses OpCapability Kernel OpCapability Int64 OpCapability Linkage OpCapability GenericPointer
        OpCapability FunctionPointersINTEL OpCapability MaskedGatherScatterINTEL
        OpExtension \"SPV_INTEL_function_pointers\" OpExtension \"SPV_INTEL_masked_gather_scatter\"
        OpMemoryModel Physical64 OpenCL OpEntryPoint Kernel %main \"main\" OpExecutionMode %main LocalSize 1 1 1
        OpDecorate %other LinkageAttributes \"{import}\" Import
        %void = OpTypeVoid %bool = OpTypeBool %word = OpTypeInt 32 0 %zero = OpConstant %word 0 %far = OpConstant %word 32
        %global = OpTypePointer CrossWorkgroup %word %local = OpTypePointer Workgroup %word
        %generic = OpTypePointer Generic %word %takes_generic = OpTypeFunction %void %generic
        %code = OpTypePointer CodeSectionINTEL %takes_generic %signature = OpTypeFunction %void %global
        %locals = OpTypeVector %local 2 %words = OpTypeVector %word 2 %bools = OpTypeVector %bool 2
        %zeros = OpConstantNull %words %mask = OpUndef %bools %pointer = OpUndef %code %tile = OpVariable %local Workgroup
        %other = OpFunction %void None %takes_generic %unused = OpFunctionParameter %generic OpFunctionEnd
        %again = OpFunction %void None %takes_generic %x = OpFunctionParameter %generic %again_start = OpLabel
        {in_again} %inner = OpFunctionCall %void %again %x OpReturn OpFunctionEnd
        %main = OpFunction %void None %signature %out = OpFunctionParameter %global %start = OpLabel
        OpStore %out %zero OpStore %tile %zero
        %any_out = OpPtrCastToGeneric %generic %out %any_tile = OpPtrCastToGeneric %generic %tile
        {code} OpReturn OpFunctionEnd"
    );
    assemble(&text, "spv1.2")
}

#[test]
fn the_same_holds_in_spirv() {
    let given = |in_again, code| outcome(opencl("other", in_again, code), LAUNCH);
    assert_eq!(given("", ""), "global proved, workgroup proved");
    let imported = "%r = OpFunctionCall %void %other %any_tile";
    assert_eq!(given("", imported), "unsupported-feature, global unknown, workgroup unknown");
    assert_eq!(outcome(opencl("__supplied", "", imported), LAUNCH), "global proved, workgroup unknown");
    assert_eq!(
        given("", "%r = OpFunctionPointerCallINTEL %void %pointer %any_out"),
        "global unknown, workgroup proved"
    );
    let recursion = "%r = OpFunctionCall %void %again %any_out";
    assert_eq!(given("OpStore %x %zero", recursion), "global unknown, workgroup proved");
    assert_eq!(given("OpStore %tile %zero", recursion), "global unknown, workgroup unknown");
    let overrun = format!("%past = OpPtrAccessChain %global %out %far OpStore %past %zero {recursion}");
    assert_eq!(given("", &overrun), "out-of-bounds, global flagged, workgroup proved");
    let scatter = "%both = OpCompositeConstruct %locals %tile %tile OpMaskedScatterINTEL %zeros %both 4 %mask";
    assert_eq!(given("", scatter), "global proved, workgroup unknown");
}
