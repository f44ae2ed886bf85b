//! An unwritten value that shares a word with a good one is a fault only if its own bits are used.

use crate::toolchain::{compile, outcome};

fn has_error(module: impl AsRef<[u8]>) -> bool {
    outcome(module, None).starts_with("uninitialized-read")
}

/// `bad` is unwritten in the last invocation. `word` goes through workgroup memory before `result` is stored.
fn shader_uses_it(word: &str, result: &str) -> bool {
    let source = format!(
        "layout(local_size_x = 32) in; shared uint tile[33], passed[32];
        layout(binding = 0) buffer Data {{ uint data[]; }};
        void main() {{
            uint t = gl_LocalInvocationID.x, good = data[t];
            tile[t] = good; barrier();
            uint bad = tile[t + 1];
            passed[t] = {word}; barrier();
            uint word = passed[31 - t];
            data[t] = uint({result});
        }}"
    );
    has_error(compile(&source, "comp", "vulkan1.1"))
}

#[test]
fn a_shader_may_drop_the_unwritten_part_of_a_word() {
    for (word, dropped, used) in [
        ("packHalf2x16(vec2(good, bad))", "unpackHalf2x16(word).x", "unpackHalf2x16(word).y"),
        ("packHalf2x16(vec2(good, bad))", "word & 0xffff", "word"),
        ("packUnorm4x8(vec4(good, bad, good, 1))", "unpackUnorm4x8(word).z", "length(unpackUnorm4x8(word))"),
        ("good & 0xffff | bad << 16", "word << 16", "word >> 16"),
        ("(good & 0xffff) + bad * 65536", "word % 65536", "word / 65536"),
        ("bitfieldInsert(good, bad, 3, 2)", "bitfieldExtract(word, 0, 3)", "bitfieldExtract(word, 0, 4)"),
        ("good << 8 | bad & 0xff", "word < 0x100", "word < 0x80"),
        ("bad", "word & good", "exp(float(word))"),
    ] {
        assert!(!shader_uses_it(word, dropped), "{dropped} of {word}");
        assert!(shader_uses_it(word, used), "{used} of {word}");
    }
}

/// `%bad` is unwritten in the last thread. The code leaves `%r` to store.
fn ptx_uses_it(code: &str) -> bool {
    has_error(format!(
        ".version 8.6 .target sm_90 .address_size 64 .entry main(.param .u64 data) .reqntid 32 {{
            .reg .b16 %low, %high; .reg .b32 %t, %at, %good, %bad, %r; .reg .b64 %p, %offset;
            .shared .align 4 .b32 tile[33];
            mov.u32 %t, %tid.x; ld.param.u64 %p, [data]; cvta.to.global.u64 %p, %p;
            mul.wide.u32 %offset, %t, 4; add.u64 %p, %p, %offset; ld.global.u32 %good, [%p];
            mov.u32 %at, tile; mad.lo.u32 %at, %t, 4, %at; st.shared.u32 [%at], %good;
            bar.sync 0;
            ld.shared.u32 %bad, [%at+4];
            {code}
            st.global.u32 [%p], %r;
        }}"
    ))
}

#[test]
fn ptx_may_drop_the_unwritten_part_of_a_register() {
    let half = |code: &str, half: &str| format!("{code} mov.b32 {{%low, %high}}, %r; cvt.f32.f16 %r, {half};");
    for code in [
        "cvt.rn.f16x2.f32 %r, %bad, %good;",
        "cvt.rn.f16x2.f32 %r, %bad, %good; add.f16x2 %r, %r, %good;",
        "cvt.rn.f16.f32 %low, %good; cvt.rn.f16.f32 %high, %bad; mov.b32 %r, {%low, %high};",
        "prmt.b32 %r, %good, %bad, 0x5410;",
        "bfi.b32 %r, %bad, %good, 16, 16;",
        "shf.r.wrap.b32 %r, %good, %bad, 16;",
    ] {
        assert!(!ptx_uses_it(&half(code, "%low")), "{code}");
        assert!(ptx_uses_it(&half(code, "%high")), "{code}");
    }
}

#[test]
fn what_is_not_modelled_may_have_dropped_an_operand() {
    assert!(!ptx_uses_it("prmt.b32 %r, %good, %bad, %good;"));
    assert!(!ptx_uses_it("slct.b32.s32 %r, %good, %bad, %good;"));
    assert!(ptx_uses_it("ex2.approx.f32 %r, %bad;"));
}

#[test]
fn a_load_may_be_written_in_part() {
    let load = "bar.sync 0; st.shared.u16 [%at+4], %t; bar.sync 0; ld.shared.u32 %r, [%at+4];";
    assert!(!ptx_uses_it(&format!("{load} and.b32 %r, %r, 0xffff;")));
    assert!(ptx_uses_it(&format!("{load} shr.u32 %r, %r, 16;")));
    assert!(!ptx_uses_it(load), "a copy may take padding along");
}
