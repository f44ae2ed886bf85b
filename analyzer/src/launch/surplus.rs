//! What a launch states and its kernel has no place for.
//!
//! That is no error, as an optimiser may have removed a binding or a constant that the host still supplies.

use std::collections::BTreeSet;
use std::ops::Range;

use toml::Spanned;

use super::Launch;
use super::given::Given;
use crate::ir::ObjectKind;
use crate::kernel::{Kernel, Platform};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Surplus {
    /// Such as `binding 3 in set 0`.
    pub what: String,
    /// In the launch file's text.
    pub span: Range<usize>,
    /// Those of its kind that the kernel has and the launch leaves out. One of them may be what was meant.
    pub left_out: Vec<String>,
}

impl Launch {
    /// Whether [`Self::surplus`] can find anything, which saves lowering the kernel where it cannot.
    pub fn may_have_surplus(&self) -> bool {
        !self.bindings.is_empty() || !self.specs.is_empty() || self.push.is_some()
    }

    pub fn surplus(&self, kernel: &Kernel) -> Vec<Surplus> {
        let binding = |set, binding| format!("binding {binding} in set {set}");
        let constant = |id| format!("specialization constant {id}");
        let bindings = kernel.body.objects.values().filter_map(|object| match object.kind {
            ObjectKind::Binding { set, binding: number } => Some(binding(set, number)),
            _ => None,
        });
        let mut surplus =
            lacking(self.bindings.iter().map(|(set, number, given)| (binding(*set, *number), given)), bindings);
        surplus.extend(lacking(
            self.specs.iter().map(|(id, given)| (constant(*id), given)),
            kernel.interface.specs.values().map(|spec| constant(spec.id)),
        ));
        if let Some(push) = self.push.as_ref().filter(|push| !push.get_ref().is_empty())
            && kernel.interface.platform == Platform::Vulkan
            && kernel.interface.parameters.is_empty()
        {
            surplus.push(Surplus { what: "push constants".to_owned(), span: push.span(), left_out: Vec::new() });
        }
        surplus
    }
}

fn lacking<'a>(
    stated: impl Iterator<Item = (String, &'a Spanned<Given>)>,
    present: impl Iterator<Item = String>,
) -> Vec<Surplus> {
    let present: BTreeSet<String> = present.collect();
    let mut left_out = present.clone();
    let mut lacking = Vec::new();
    for (what, given) in stated {
        left_out.remove(&what);
        if !present.contains(&what) && !matches!(given.get_ref(), Given::Unknown) {
            lacking.push((what, given.span()));
        }
    }
    lacking
        .into_iter()
        .map(|(what, span)| Surplus { what, span, left_out: left_out.iter().cloned().collect() })
        .collect()
}
