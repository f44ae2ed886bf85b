//! Products of atoms, packed into one word.

use std::num::NonZeroU16;

/// Its lowest bit says whether the atom varies, and the others count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AtomId(NonZeroU16);

/// A product of up to four atoms, sorted and packed from the low end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Monomial(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Term {
    pub monomial: Monomial,
    pub coefficient: i64,
}

/// The factors of a monomial, the newest first.
#[derive(Clone)]
pub struct Atoms(u64);

impl AtomId {
    /// `None` where there are more atoms than can be numbered.
    pub fn new(index: usize, is_varying: bool) -> Option<Self> {
        NonZeroU16::new((2 * (index + 1) + usize::from(is_varying)).try_into().ok()?).map(Self)
    }

    pub fn index(self) -> usize {
        usize::from(self.0.get() / 2) - 1
    }

    pub fn is_varying(self) -> bool {
        self.0.get() & 1 == 1
    }

    pub fn signature(self) -> u64 {
        1 << (self.0.get() / 2 % 64)
    }
}

impl Iterator for Atoms {
    type Item = AtomId;

    #[inline(always)]
    fn next(&mut self) -> Option<AtomId> {
        let atom = NonZeroU16::new(self.0 as u16)?;
        self.0 >>= 16;
        Some(AtomId(atom))
    }
}

impl From<AtomId> for Monomial {
    fn from(atom: AtomId) -> Self {
        Self(atom.0.get().into())
    }
}

impl Monomial {
    pub const ONE: Self = Self(0);

    pub fn atoms(self) -> Atoms {
        Atoms(self.0)
    }

    /// The product of the factors that `is_first` accepts, and that of the others.
    pub fn parted_by(self, is_first: impl Fn(AtomId) -> bool) -> (Self, Self) {
        self.atoms().filter(|&atom| is_first(atom)).fold((Self::ONE, self), |(first, rest), atom| {
            (first.with(atom).unwrap_or(first), rest.without(atom).unwrap_or(rest))
        })
    }

    /// Its factor, if it has just one.
    pub fn as_atom(self) -> Option<AtomId> {
        self.atoms().next().filter(|_| self.0 >> 16 == 0)
    }

    fn with(self, atom: AtomId) -> Option<Self> {
        let shift = 16 * self.atoms().take_while(|&own| own > atom).count();
        (self.0 >> 48 == 0)
            .then(|| Self(self.0 & ((1 << shift) - 1) | (self.0 >> shift << 16 | Self::from(atom).0) << shift))
    }

    pub fn times(self, other: Self) -> Option<Self> {
        other.atoms().try_fold(self, Self::with)
    }

    /// This product with one factor `atom` taken out, if it has one.
    #[inline]
    pub fn without(self, atom: AtomId) -> Option<Self> {
        let shift = 16 * self.atoms().position(|own| own == atom)?;
        Some(Self(self.0 & ((1 << shift) - 1) | (self.0 >> shift >> 16) << shift))
    }

    pub fn divided_by(self, other: Self) -> Option<Self> {
        other.atoms().try_fold(self, Self::without)
    }
}

impl Term {
    /// Whether it differs within a launch.
    pub fn is_varying(self) -> bool {
        self.monomial.0 & 0x0001_0001_0001_0001 != 0
    }

    /// `None` where something would remain.
    pub fn divided_by(self, divisor: Self) -> Option<Self> {
        let monomial = self.monomial.divided_by(divisor.monomial)?;
        let is_whole = self.coefficient.checked_rem(divisor.coefficient)? == 0;
        is_whole.then(|| Self { monomial, coefficient: self.coefficient / divisor.coefficient })
    }

    /// One word that is likely to differ from that of any other term.
    pub fn digest(self) -> u64 {
        self.monomial.0 ^ (self.coefficient as u64).rotate_left(37)
    }
}
