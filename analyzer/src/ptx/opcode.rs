//! An opcode and its modifiers, such as `ld.global.v4.f32`.

use bitflags::bitflags;

use crate::ir::Space;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Bits,
    Unsigned,
    Signed,
    /// Single or double precision.
    Float,
    /// Small floats, and packed pairs of anything.
    Exotic,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Type {
    pub kind: Kind,
    /// In bits; 0 where there is no type.
    pub width: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StateSpace {
    Global,
    Constant,
    Shared,
    Local,
    Param,
    /// The shared memory of any block of the cluster.
    Cluster,
}

bitflags! {
    #[derive(Clone, Copy, Debug, Default)]
    pub struct Flags: u8 {
        const HIGH = 1;
        const WIDE = 1 << 1;
        const SATURATE = 1 << 2;
        /// Approximate, or rounded in some way other than to the nearest.
        const INEXACT = 1 << 3;
        /// `relaxed`, `acquire` or `release`: the access is atomic.
        const ORDERED = 1 << 4;
        const VOLATILE = 1 << 5;
        /// Subnormal operands and results of single precision become zero.
        const FLUSH = 1 << 6;
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Opcode<'a> {
    text: &'a [u8],
    name_length: u8,
    /// The first two types that it names.
    pub types: [Type; 2],
    pub space: Option<StateSpace>,
    /// The number of elements that it moves.
    pub vector: u8,
    pub flags: Flags,
}

impl Type {
    #[inline]
    pub fn named(name: &[u8]) -> Option<Self> {
        let (kind, width) = match name {
            b"pred" => (Kind::Bits, 1),
            b"f32" => (Kind::Float, 32),
            b"f64" => (Kind::Float, 64),
            [letter @ (b'b' | b'u' | b's'), width @ ..] if let Some(width) = integer_width(width) => (
                if *letter == b'b' {
                    Kind::Bits
                } else if *letter == b'u' {
                    Kind::Unsigned
                } else {
                    Kind::Signed
                },
                width,
            ),
            b"f16" | b"bf16" | b"e4m3x2" | b"e5m2x2" | b"ue8m0x2" => (Kind::Exotic, 16),
            b"f16x2" | b"bf16x2" | b"tf32" | b"u16x2" | b"s16x2" | b"u8x4" | b"s8x4" => (Kind::Exotic, 32),
            b"f32x2" => (Kind::Exotic, 64),
            b"b128" => (Kind::Exotic, 128),
            _ => return None,
        };
        Some(Self { kind, width })
    }

    pub fn bytes(self) -> u32 {
        self.width.div_ceil(8).into()
    }

    pub fn is_signed(self) -> bool {
        self.kind == Kind::Signed
    }

    pub fn is_integer(self) -> bool {
        self.width > 0 && matches!(self.kind, Kind::Bits | Kind::Unsigned | Kind::Signed)
    }
}

fn integer_width(digits: &[u8]) -> Option<u8> {
    match digits {
        b"32" => Some(32),
        b"64" => Some(64),
        b"16" => Some(16),
        b"8" => Some(8),
        _ => None,
    }
}

impl StateSpace {
    pub fn named(name: &[u8]) -> Option<Self> {
        Some(match name {
            b"global" => Self::Global,
            b"const" => Self::Constant,
            b"shared" | b"shared::cta" => Self::Shared,
            b"local" => Self::Local,
            b"param" | b"param::entry" | b"param::func" => Self::Param,
            b"shared::cluster" => Self::Cluster,
            _ => return None,
        })
    }

    /// `None` for a parameter, which is a kernel's argument or a call's private memory.
    pub(super) fn in_ir(self) -> Option<Space> {
        match self {
            Self::Global | Self::Constant => Some(Space::Global),
            Self::Shared | Self::Cluster => Some(Space::Workgroup),
            Self::Local => Some(Space::Private),
            Self::Param => None,
        }
    }
}

impl<'a> Opcode<'a> {
    #[inline]
    pub fn new(text: &'a [u8]) -> Self {
        let mut parts = text.split(|&byte| byte == b'.');
        let name_length = parts.next().map_or(0, |name| name.len().min(255) as u8);
        let mut opcode = Self { text, name_length, vector: 1, ..Self::default() };
        for part in parts {
            match (Type::named(part), part) {
                (Some(named), _) if opcode.types[0].width == 0 => opcode.types[0] = named,
                (Some(named), _) => opcode.types[1] = named,
                (_, [b'v', count @ (b'2' | b'4' | b'8')]) => opcode.vector = count - b'0',
                (_, b"hi") => opcode.flags |= Flags::HIGH,
                (_, b"wide") => opcode.flags |= Flags::WIDE,
                (_, b"ftz") => opcode.flags |= Flags::FLUSH,
                (_, b"sat") => opcode.flags |= Flags::SATURATE,
                (_, b"approx" | b"full" | b"rz" | b"rm" | b"rp" | b"rna" | b"rs" | b"relu" | b"xorsign" | b"pack") => {
                    opcode.flags |= Flags::INEXACT
                }
                (_, b"relaxed" | b"acquire" | b"release") => opcode.flags |= Flags::ORDERED,
                (_, b"volatile" | b"cv") => opcode.flags |= Flags::VOLATILE,
                _ => opcode.space = opcode.space.or_else(|| StateSpace::named(part)),
            }
        }
        opcode
    }

    pub fn text(&self) -> &'a [u8] {
        self.text
    }

    /// The part before the first dot.
    #[inline]
    pub fn name(&self) -> &'a [u8] {
        &self.text[..self.name_length.into()]
    }

    pub fn modifiers(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        self.text.split(|&byte| byte == b'.').skip(1)
    }

    /// The spaces are named in the order of the addresses. One after those is a barrier's, in the first space.
    pub(super) fn space_of_address(&self, index: usize) -> Option<StateSpace> {
        self.modifiers().filter_map(StateSpace::named).nth(index).or(self.space)
    }

    /// Whether it reads matrices in shared memory whose addresses are packed into plain registers.
    pub(super) fn reads_through_descriptor(&self) -> bool {
        match self.name() {
            b"wgmma" => self.has("mma_async"),
            b"tcgen05" => self.has("mma") || self.has("cp"),
            _ => false,
        }
    }

    pub fn has(&self, modifier: &str) -> bool {
        self.modifiers().any(|own| own == modifier.as_bytes())
    }
}
