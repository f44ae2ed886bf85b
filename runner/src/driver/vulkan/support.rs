//! Holds a module against what a Vulkan device supports. A driver may do anything with one that it does not support,
//! so it is never given one.

use ash::vk::{self, ShaderFloatControlsIndependence as Independence};
use kscan_analyzer::spirv::SpirvModule;
use kscan_analyzer::spirv::words::{HEADER_WORDS, Instruction};
use spirv::{Capability, ExecutionMode, Op};

use crate::driver::version::SpirvVersion;

const FLOAT_WIDTHS: [u32; 3] = [16, 32, 64];

pub struct Support {
    pub version: SpirvVersion,
    /// Each capability that the runner knows, and whether the device has it.
    pub capabilities: Vec<(Capability, bool)>,
    /// The same for the extensions of SPIR-V.
    pub extensions: Vec<(&'static str, bool)>,
    pub floats: FloatControls,
}

#[derive(Clone, Copy, Default)]
pub struct FloatControls(pub vk::PhysicalDeviceFloatControlsProperties<'static>);

impl Support {
    /// The names of the capabilities and the extensions that the device is known not to have.
    pub fn lacks(&self) -> Vec<String> {
        let capabilities = self.capabilities.iter().filter(|(_, has)| !has).map(|(name, _)| format!("{name:?}"));
        let extensions = self.extensions.iter().filter(|(_, has)| !has).map(|&(name, _)| name.to_owned());
        capabilities.chain(extensions).collect()
    }

    /// An error says why the device cannot run the entry point with this function.
    pub fn check(&self, module: &SpirvModule, function: u32) -> Result<(), String> {
        SpirvVersion::of(module).check(self.version)?;
        let mut modes = Vec::new();
        for inst in Instruction::all_from(module.words(), HEADER_WORDS as u32) {
            match inst.op() {
                Some(Op::Capability) => {
                    let capability = Capability::from_u32(inst.word(0));
                    let name = capability.map_or_else(|| inst.word(0).to_string(), |known| format!("{known:?}"));
                    let known = self.capabilities.iter().find(|&&(known, _)| Some(known) == capability);
                    require("capability", &name, known.map(|&(_, has)| has))?;
                }
                Some(Op::Extension) => {
                    let (name, _) = inst.string(0);
                    let known = self.extensions.iter().find(|&&(known, _)| known == name);
                    require("extension", &name, known.map(|&(_, has)| has))?;
                }
                Some(Op::ExecutionMode) if inst.word(0) == function => {
                    modes.extend(ExecutionMode::from_u32(inst.word(1)).map(|mode| (mode, inst.word(2))));
                }
                Some(Op::Function) => break,
                _ => {}
            }
        }
        self.floats.check(&modes)
    }
}

fn require(kind: &str, name: &str, has: Option<bool>) -> Result<(), String> {
    match has {
        Some(true) => Ok(()),
        Some(false) => Err(format!("the device lacks the {kind} `{name}`")),
        None => Err(format!("the runner cannot turn on the {kind} `{name}`")),
    }
}

impl FloatControls {
    /// Whether the device has a mode, for each of [`FLOAT_WIDTHS`]; `None` if the mode is not about floats.
    fn offers(&self, mode: ExecutionMode) -> Option<[bool; 3]> {
        let own = &self.0;
        let flags = match mode {
            ExecutionMode::DenormPreserve => [
                own.shader_denorm_preserve_float16,
                own.shader_denorm_preserve_float32,
                own.shader_denorm_preserve_float64,
            ],
            ExecutionMode::DenormFlushToZero => [
                own.shader_denorm_flush_to_zero_float16,
                own.shader_denorm_flush_to_zero_float32,
                own.shader_denorm_flush_to_zero_float64,
            ],
            ExecutionMode::SignedZeroInfNanPreserve => [
                own.shader_signed_zero_inf_nan_preserve_float16,
                own.shader_signed_zero_inf_nan_preserve_float32,
                own.shader_signed_zero_inf_nan_preserve_float64,
            ],
            ExecutionMode::RoundingModeRTE => [
                own.shader_rounding_mode_rte_float16,
                own.shader_rounding_mode_rte_float32,
                own.shader_rounding_mode_rte_float64,
            ],
            ExecutionMode::RoundingModeRTZ => [
                own.shader_rounding_mode_rtz_float16,
                own.shader_rounding_mode_rtz_float32,
                own.shader_rounding_mode_rtz_float64,
            ],
            _ => return None,
        };
        Some(flags.map(|flag| flag == vk::TRUE))
    }

    pub fn offers_at_some_width(&self, mode: ExecutionMode) -> bool {
        self.offers(mode).is_some_and(|widths| widths.contains(&true))
    }

    /// Each of `modes` comes with its first operand, which for these is a width.
    fn check(&self, modes: &[(ExecutionMode, u32)]) -> Result<(), String> {
        use ExecutionMode::*;
        for &(mode, width) in modes {
            let Some(offered) = self.offers(mode) else { continue };
            if !FLOAT_WIDTHS.into_iter().zip(offered).any(|offer| offer == (width, true)) {
                return Err(format!("the device lacks `{mode:?}` for {width}-bit floats"));
            }
        }
        let widths = |wanted| modes.iter().filter(move |&&(mode, _)| mode == wanted).map(|&(_, width)| width);
        for (one, other, independence) in [
            (DenormPreserve, DenormFlushToZero, self.0.denorm_behavior_independence),
            (RoundingModeRTE, RoundingModeRTZ, self.0.rounding_mode_independence),
        ] {
            let may_differ = |a: u32, b: u32| match independence {
                Independence::ALL => true,
                Independence::TYPE_32_ONLY => a == 32 || b == 32,
                _ => false,
            };
            if widths(one).any(|a| widths(other).any(|b| !may_differ(a, b))) {
                return Err(format!("the device cannot have `{one:?}` for one width and `{other:?}` for another"));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use ExecutionMode::*;

    use super::*;

    #[test]
    fn widths_differ_only_as_far_as_the_device_lets_them() {
        let offered = vk::PhysicalDeviceFloatControlsProperties::default()
            .shader_rounding_mode_rte_float16(true)
            .shader_rounding_mode_rtz_float32(true)
            .shader_rounding_mode_rtz_float64(true);
        for (independence, width, is_allowed) in [
            (Independence::NONE, 32, false),
            (Independence::TYPE_32_ONLY, 32, true),
            (Independence::TYPE_32_ONLY, 64, false),
            (Independence::ALL, 64, true),
        ] {
            let floats = FloatControls(offered.rounding_mode_independence(independence));
            assert_eq!(floats.check(&[(RoundingModeRTE, 16), (RoundingModeRTZ, width)]).is_ok(), is_allowed);
        }
    }
}
