//! What the prover makes of one access.

use kscan_analyzer::algebra::Expr;
use kscan_analyzer::ir::{AccessId, Space};
use kscan_analyzer::prove::{Claim, Outcome, Prover};

pub struct Assessment {
    pub bounds: Outcome,
    pub alignment: Outcome,
    pub arrays: Outcome,
    /// From the object's base, in bytes.
    pub offset: Option<Expr>,
    /// A formula that the end of the access does not exceed. Only where a finding may come of it.
    pub end: Option<Expr>,
}

impl Assessment {
    pub fn new(prover: &mut Prover, access: AccessId) -> Self {
        let [bounds, alignment, arrays] = Claim::of_access(access).map(|claim| prover.prove(claim));
        let kernel = prover.model.kernel;
        let stated = prover.model.setting;
        let has_size = |object| kernel.body.objects[object].size.is_some() || stated.extent(kernel, object).is_some();
        let is_end_used = kernel.space(access) == Space::Workgroup
            || !bounds.is_proved() && kernel.body.accesses[access].object.is_some_and(has_size);
        let end = if is_end_used { prover.end_of(access) } else { None };
        Self { bounds, alignment, arrays, offset: prover.model.offset(access), end }
    }

    pub fn outcomes(&self) -> [&Outcome; 3] {
        [&self.bounds, &self.alignment, &self.arrays]
    }
}
