//! The functions that an OpenCL or SYCL runtime supplies to a module that only declares them.

use spirv::{BuiltIn, OpenclStd100Op};

use crate::ir::{AccessKind, BinaryOp};
use crate::names::base_name;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Import {
    Builtin(BuiltIn),
    Barrier,
    /// One of OpenCL 1.2's, which LLVM's own back end leaves as calls.
    Atomic(AccessKind, Option<BinaryOp>),
    Integer(BinaryOp),
    SaturatingSubtract,
    Supplied,
    Undefined,
}

/// Families of OpenCL C builtins, vendor extensions, and names reserved for the implementation.
const SUPPLIED_PREFIXES: &str = "__ llvm. spirv. llvm_ get_ atomic_ atom_ async_ wait_group convert_ vload vstore read_ write_ \
    sub_group work_group intel_ amd_ arm_ qcom_ is to_ bitfield_ bit_ dot clock_ enqueue_ reserve_ commit_ _wassert _F _D _d _fd";
/// OpenCL C builtins that have another name, or none, in the extended instruction set, and the C library of SYCL.
const SUPPLIED_NAMES: &str = "abs abs_diff add_sat sub_sat hadd rhadd clamp mad_hi mad_sat max min mul_hi upsample mad24 mul24 any all \
    signbit mem_fence memcpy memmove memset memcmp strlen strcpy strncpy strcmp strncmp malloc free rand srand div ldiv lldiv \
    labs llabs scalbn scalbln nearbyint lrint llrint lround llround real imag abs arg proj polar";

pub(super) fn classify(symbol: &str) -> Import {
    let name = base_name(symbol);
    if let Some(builtin) = name.strip_prefix("__spirv_BuiltIn").and_then(|builtin| builtin.parse().ok()) {
        return Import::Builtin(builtin);
    }
    let operation = name.strip_prefix("atomic_").or_else(|| name.strip_prefix("atom_"));
    match name
        .strip_prefix("llvm.")
        .map_or(name, |intrinsic| intrinsic.rsplit_once('.').map_or(intrinsic, |(stem, _)| stem))
    {
        "get_global_id" => Import::Builtin(BuiltIn::GlobalInvocationId),
        "get_local_id" => Import::Builtin(BuiltIn::LocalInvocationId),
        "get_group_id" => Import::Builtin(BuiltIn::WorkgroupId),
        "get_global_size" => Import::Builtin(BuiltIn::GlobalSize),
        "get_local_size" => Import::Builtin(BuiltIn::WorkgroupSize),
        "get_enqueued_local_size" => Import::Builtin(BuiltIn::EnqueuedWorkgroupSize),
        "get_num_groups" => Import::Builtin(BuiltIn::NumWorkgroups),
        "get_global_offset" => Import::Builtin(BuiltIn::GlobalOffset),
        "barrier" | "work_group_barrier" => Import::Barrier,
        "umin" => Import::Integer(BinaryOp::UMin),
        "umax" => Import::Integer(BinaryOp::UMax),
        "smin" => Import::Integer(BinaryOp::SMin),
        "smax" => Import::Integer(BinaryOp::SMax),
        "usub.sat" => Import::SaturatingSubtract,
        _ if operation == Some("xchg") => Import::Atomic(AccessKind::Write, None),
        _ if operation == Some("inc") => Import::Atomic(AccessKind::Update, Some(BinaryOp::Add)),
        _ if operation == Some("dec") => Import::Atomic(AccessKind::Update, Some(BinaryOp::Sub)),
        _ if matches!(operation, Some("min" | "max")) => Import::Atomic(AccessKind::Update, None),
        _ if is_supplied(name) => Import::Supplied,
        _ => Import::Undefined,
    }
}

fn is_supplied(name: &str) -> bool {
    let extended = (0..=OpenclStd100Op::u_mad_hi as u32).filter_map(OpenclStd100Op::from_u32);
    let is_listed = |name: &str| {
        extended.clone().any(|op| format!("{op:?}") == name) || SUPPLIED_NAMES.split(' ').any(|listed| listed == name)
    };
    // The C library has a form for `float` that ends in `f`, and one for complex numbers that starts with `c`.
    let stems = [Some(name), name.strip_suffix('f')].into_iter().flatten();
    SUPPLIED_PREFIXES.split(' ').any(|prefix| name.starts_with(prefix))
        || stems.flat_map(|stem| [Some(stem), stem.strip_prefix('c')]).flatten().any(is_listed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_a_runtime_function_from_a_missing_one() {
        assert_eq!(classify("_Z13get_global_idj"), Import::Builtin(BuiltIn::GlobalInvocationId));
        assert_eq!(classify("llvm.usub.sat.i32"), Import::SaturatingSubtract);
        assert_eq!(classify("_Z10atomic_incPU3AS3Vj"), Import::Atomic(AccessKind::Update, Some(BinaryOp::Add)));
        for supplied in ["sinf", "cexpf", "_Z10atomic_addPU3AS1Vii", "__devicelib_assert_fail", "memcpy"] {
            assert_eq!(classify(supplied), Import::Supplied, "{supplied}");
        }
        for missing in ["atomicMax", "_Z6helperf", "_ZN4util5blendEff"] {
            assert_eq!(classify(missing), Import::Undefined, "{missing}");
        }
    }
}
