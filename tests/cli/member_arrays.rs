//! An index must stay inside its own array, though the struct or the buffer around that goes on.

use crate::project::Project;
use crate::toolchain::{assemble, compile, outcome};

/// Whether an OpenCL kernel of 16 invocations has an error. It stores through `%place`, which `chain` makes from `%s`,
/// a pointer to a struct of `members`. `%t` is the local id.
fn is_faulty(class: &str, members: &str, chain: &str) -> bool {
    let declaration = format!("%s = OpVariable %to_struct {class}");
    let [outside, parameter, inside] = match class {
        "Workgroup" => [declaration.as_str(), "", ""],
        "Function" => ["", "", declaration.as_str()],
        _ => ["", "%s = OpFunctionParameter %to_struct", ""],
    };
    let signature = if parameter.is_empty() { "" } else { "%to_struct" };
    let text = format!(
        r#"OpCapability Addresses
        OpCapability Kernel
        OpCapability Int64
        OpCapability Int8
        OpMemoryModel Physical64 OpenCL
        OpEntryPoint Kernel %main "main" %ids
        OpExecutionMode %main LocalSize 16 1 1
        OpName %union "union.U"
        OpDecorate %ids BuiltIn LocalInvocationId
        %void = OpTypeVoid
        %char = OpTypeInt 8 0
        %int = OpTypeInt 32 0
        %long = OpTypeInt 64 0
        %long3 = OpTypeVector %long 3
        %zero = OpConstant %int 0
        %one = OpConstant %int 1
        %four = OpConstant %int 4
        %fifteen = OpConstant %int 15
        %sixteen = OpConstant %int 16
        %byte = OpConstant %char 0
        %int1 = OpTypeArray %int %one
        %int4 = OpTypeArray %int %four
        %int15 = OpTypeArray %int %fifteen
        %int16 = OpTypeArray %int %sixteen
        %char4 = OpTypeArray %char %four
        %square = OpTypeArray %int4 %four
        %row = OpTypeStruct %int4
        %rows = OpTypeArray %row %four
        %union = OpTypeStruct %int4 %int16
        %struct = OpTypeStruct {members}
        %to_struct = OpTypePointer {class} %struct
        %to_int = OpTypePointer {class} %int
        %to_char = OpTypePointer {class} %char
        %to_int15 = OpTypePointer {class} %int15
        %to_ids = OpTypePointer Input %long3
        %ids = OpVariable %to_ids Input
        {outside}
        %signature = OpTypeFunction %void {signature}
        %main = OpFunction %void None %signature
        {parameter}
        %entry = OpLabel
        {inside}
        %id = OpLoad %long3 %ids
        %t = OpCompositeExtract %long %id 0
        %back = OpNot %long %t
        {chain}
        OpStore %place {}
        OpReturn
        OpFunctionEnd"#,
        if chain.contains("%to_char") { "%byte" } else { "%zero" }
    );
    outcome(assemble(&text, "spv1.0"), None).starts_with("out-of-bounds")
}

fn place(indices: &str) -> String {
    format!("%place = OpInBoundsPtrAccessChain %to_int %s %zero {indices}")
}

#[test]
fn a_kernel_stays_inside_the_arrays_of_a_struct() {
    let in_steps = "%array = OpInBoundsPtrAccessChain %to_int15 %s %zero %one
        %place = OpInBoundsPtrAccessChain %to_int %array %zero %t";
    for class in ["Workgroup", "Function", "CrossWorkgroup"] {
        assert!(is_faulty(class, "%int %int15 %int16", &place("%one %t")), "{class}");
        assert!(is_faulty(class, "%int %int15 %int16", in_steps), "{class}");
        assert!(is_faulty(class, "%int %int15 %int16", &place("%one %fifteen")), "{class}");
        assert!(is_faulty(class, "%int %square %int16", &place("%one %one %t")), "{class}");
        assert!(!is_faulty(class, "%int %int16 %int16", &place("%one %t")), "{class}");
    }
}

#[test]
fn what_optimisers_make_of_correct_code_is_no_fault() {
    let from_the_end = "%end = OpInBoundsPtrAccessChain %to_int %s %zero %one %sixteen
        %place = OpInBoundsPtrAccessChain %to_int %end %back";
    for (members, chain) in [
        ("%int %square", place("%one %zero %t")),
        ("%int %square", place("%one %four %back")),
        ("%int %rows", place("%one %zero %zero %t")),
        ("%int %int16", from_the_end.to_owned()),
        ("%int %int1", place("%one %t")),
        ("%int %int1 %char4", place("%one %t")),
        ("%int %union", place("%one %zero %t")),
        ("%char4 %int16", "%place = OpInBoundsPtrAccessChain %to_char %s %zero %zero %t".to_owned()),
        ("%int4 %int16", "%place = OpPtrAccessChain %to_int %s %zero %zero %t".to_owned()),
    ] {
        assert!(!is_faulty("CrossWorkgroup", members, &chain), "{members}: {chain}");
    }
}

fn shader(code: &str) -> Vec<u8> {
    let source = format!(
        "layout(local_size_x = 8) in; struct Counts {{ int bins[8]; int total; }};
        layout(binding = 0) buffer List {{ int header[4]; int items[]; }};
        void main() {{ int t = int(gl_LocalInvocationID.x); {code} }}"
    );
    compile(&source, "comp", "vulkan1.1")
}

#[test]
fn a_private_struct_of_a_shader_keeps_its_subscripts() {
    let read = |index: &str| {
        let code = format!(
            "Counts c = Counts(int[8](1, 2, 3, 4, 5, 6, 7, 8), t); int k = 8; items[t] = c.bins[{index}] + c.total;"
        );
        outcome(shader(&code), None)
    };
    assert!(read("t + 1").starts_with("out-of-bounds"));
    assert!(read("k").starts_with("out-of-bounds"));
    assert_eq!(read("t"), "global conditional, private proved");
}

#[test]
fn a_negative_index_is_outside_a_runtime_array() {
    let scan = |index: &str| {
        let project = Project::with("a.spv", shader(&format!("items[{index}] = t;")));
        let launch = "[[launch]]\nkernel = \"main\"\ngroups = [1]\nbindings = [{ set = 0, binding = 0, buffer = 48 }]";
        project.write("launch.toml", launch);
        project.run("a.spv --launch launch.toml")
    };
    scan("t - 1").expect(1, "before the start of an array in").expect(1, "index -1 of 8");
    scan("t + 1").expect(1, "past the end").expect_no("an array in");
    scan("t").expect(0, "1 proved");
}
