//! Interned polynomials over the integers, with intervals and known low bits. It knows nothing of kernels.
//!
//! A polynomial is a sum of products of [atoms](Atom). An atom is an indeterminate that the caller names, or a
//! quotient, a minimum or the like of other polynomials.

mod atom;
mod extremes;
mod interval;
mod monomial;
mod polynomial;
mod quotients;
mod sums;

pub use atom::{Atom, AtomKind, Indeterminate, SMALL, Traits};
pub use interval::Interval;
pub use monomial::{AtomId, Monomial, Term};
pub use polynomial::{Algebra, Expr, Terms, gcd};
