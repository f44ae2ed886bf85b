//! The architecture that a module is built for, and the instructions that need it.

use rustc_hash::FxHashSet;

use super::PtxModule;
use super::opcode::Opcode;
use super::statements::Operand;
use crate::ir::builder::MAX_CALL_DEPTH;
use crate::launch::{Arch, Target};
use crate::module::{MissingFeature, Remedy};

/// The first architecture that has an instruction, by the parts of its opcode. The newest come first.
const INTRODUCED: [(u32, &str); 31] = [
    (100, "tcgen05"),
    (100, "f32x2"),
    (100, "redux f32"),
    (100, "clusterlaunchcontrol"),
    (90, "wgmma"),
    (90, "stmatrix"),
    (90, "bulk"),
    (90, "cluster"),
    (90, "elect"),
    (90, "setmaxnreg"),
    (90, "griddepcontrol"),
    (90, "mapa"),
    (90, "multimem"),
    (90, "add bf16"),
    (90, "add bf16x2"),
    (89, "e4m3x2"),
    (89, "e5m2x2"),
    (80, "cp async"),
    (80, "mbarrier"),
    (80, "redux"),
    (80, "bf16"),
    (80, "bf16x2"),
    (80, "tf32"),
    (80, "mma m16n8k16"),
    (75, "ldmatrix"),
    (75, "tanh"),
    (70, "wmma"),
    (70, "match"),
    (70, "nanosleep"),
    (61, "dp4a"),
    (60, "atom add f64"),
];

/// Parameters can take more bytes than this from PTX 8.1 and `sm_70` on.
const EARLY_PARAMETER_BYTES: u32 = 4352;

fn introduced(opcode: &Opcode) -> u32 {
    let has = |part: &str| opcode.name() == part.as_bytes() || opcode.has(part);
    INTRODUCED.iter().find(|(_, parts)| parts.split(' ').all(has)).map_or(0, |&(number, _)| number)
}

impl PtxModule<'_> {
    pub(crate) fn features(&self) -> Vec<String> {
        self.target.iter().map(|(arch, _)| arch.to_string()).collect()
    }

    pub(super) fn max_parameter_bytes(&self) -> Option<u32> {
        let is_early = self.version < [8, 1] || self.target.is_some_and(|(arch, _)| arch.number < 70);
        is_early.then_some(EARLY_PARAMETER_BYTES)
    }

    pub(crate) fn missing_features(&self, entry: usize, target: &Target) -> Vec<MissingFeature> {
        let Some(((built_for, position), device)) =
            self.target.zip(target.arch).filter(|((built_for, _), device)| !built_for.runs_on(*device))
        else {
            return Vec::new();
        };
        let (name, calls, needs) =
            match self.first_use(self.kernel_function(entry), device, &mut FxHashSet::default(), 0) {
                Some((name, calls, number)) => (name, calls, format!("sm_{number}")),
                None => (format!(".target {built_for}"), vec![position], built_for.to_string()),
            };
        vec![MissingFeature { name, needs: Some(needs), remedy: Remedy::BuildFor(device.to_string()), calls }]
    }

    /// The first instruction that `device` lacks: its opcode, its position and its callers', and what it needs.
    fn first_use(
        &self,
        function: u32,
        device: Arch,
        seen: &mut FxHashSet<u32>,
        depth: usize,
    ) -> Option<(String, Vec<u32>, u32)> {
        if !seen.insert(function) || depth > MAX_CALL_DEPTH {
            return None;
        }
        let code = self.code(&self.functions[function as usize]).ok()?;
        code.statements.iter().find_map(|statement| {
            let mut found = match (code.split(statement).1.first(), introduced(&statement.opcode)) {
                (Some(&Operand::Function(callee)), _) => self.first_use(callee, device, seen, depth + 1)?,
                (_, number) => (number > device.number)
                    .then(|| (String::from_utf8_lossy(statement.opcode.text()).into_owned(), Vec::new(), number))?,
            };
            found.1.push(statement.position);
            Some(found)
        })
    }
}
