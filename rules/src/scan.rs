//! One kernel under one setting: what the rules share.

use cranelift_entity::EntityRef;
use kscan_analyzer::algebra::{Term, Traits};
use kscan_analyzer::eval::Sample;
use kscan_analyzer::flow::{Causes, DataGate, Dependence};
use kscan_analyzer::ir::arithmetic::signed;
use kscan_analyzer::ir::{AccessId, ObjectId, Op, Space, SpecId, Value};
use kscan_analyzer::kernel::Scalar;
use kscan_analyzer::launch::{Setting, Target};
use kscan_analyzer::{Kernel, Module};
use rustc_hash::FxHashSet;

use crate::analysis::Assessment;
use crate::search::Observation;
use crate::shapes::{Basis, Shapes};
use crate::{Finding, FindingKey, Label, Level, Replay, Rule, Subject, Witness, wording};
use kscan_analyzer::prove::{Broken, Outcome, Prover, SyncOutcomes};

/// The most values that a witness lists.
const MAX_VALUES: usize = 8;
/// Compilers do not unroll a loop with more accesses than this.
const MAX_COPY_DISTANCE: usize = 256;

pub struct Scan<'a> {
    pub module: &'a Module<'a>,
    pub entry: usize,
    pub kernel: &'a Kernel,
    pub target: &'a Target,
    pub stated: &'a Setting,
    pub prover: Prover<'a>,
    assessments: Vec<Assessment>,
    pub sync: SyncOutcomes,
    pub shapes: Shapes,
    /// What is stated, with the default constants and the first of the shapes.
    pub usual: Setting,
    broken: Broken,
    pub findings: Vec<Finding>,
}

impl<'a> Scan<'a> {
    pub fn new(
        module: &'a Module<'a>,
        entry: usize,
        kernel: &'a Kernel,
        target: &'a Target,
        stated: &'a Setting,
    ) -> Self {
        let mut prover = Prover::new(kernel, stated);
        let assessments: Vec<_> =
            kernel.body.accesses.keys().map(|access| Assessment::new(&mut prover, access)).collect();
        let shapes = Shapes::new(&prover.model, &assessments);
        let usual = stated.with_workgroup(kernel, shapes.sizes[0]);
        let sync = prover.synchronization(&usual);
        let broken = prover.broken_by(&usual);
        Self {
            module,
            entry,
            kernel,
            target,
            stated,
            prover,
            assessments,
            sync,
            shapes,
            usual,
            broken,
            findings: Vec::new(),
        }
    }

    pub fn assessment(&self, access: AccessId) -> &Assessment {
        &self.assessments[access.index()]
    }

    /// Whether the best bound on an access is past the end of its object, with the usual constants and workgroup size.
    pub fn exceeds(&self, access: AccessId) -> bool {
        let Assessment { bounds, arrays, end, .. } = self.assessment(access);
        let is_past = || {
            Some(
                self.prover.model.evaluate((*end)?, &self.usual)?
                    > self.usual.extent(self.kernel, self.object(access)?)?.1.into(),
            )
        };
        [bounds, arrays].into_iter().filter_map(Outcome::proof).any(|proof| self.broken.contains(proof))
            || bounds.cause().is_some() && is_past() == Some(true)
    }

    pub fn accesses(&self) -> impl Iterator<Item = AccessId> + use<> {
        self.kernel.body.accesses.keys()
    }

    /// Those that may be copies of one access in an unrolled loop, the nearest first.
    pub fn accesses_before(&self, access: AccessId) -> impl Iterator<Item = AccessId> + use<> {
        (0..access.index()).rev().take(MAX_COPY_DISTANCE).map(AccessId::new)
    }

    pub fn object(&self, access: AccessId) -> Option<ObjectId> {
        self.kernel.body.accesses[access].object
    }

    pub fn accesses_of(&self, object: ObjectId) -> impl Iterator<Item = AccessId> + use<'a> {
        self.kernel.body.accesses.iter().filter(move |(_, access)| access.object == Some(object)).map(|(id, _)| id)
    }

    /// A proof spares the search for a race, unless the usual launch breaks one of its clauses.
    pub fn may_race(&self) -> bool {
        self.sync.workgroup_races.as_ref().is_some_and(|races| match &races.outcome {
            Outcome::Proved => false,
            Outcome::Conditional(proof) => self.broken.contains(proof),
            Outcome::Unknown(_) => true,
        })
    }

    pub fn has_workgroup_accesses(&self) -> bool {
        self.accesses().any(|access| self.kernel.space(access) == Space::Workgroup)
    }

    /// The unstated things that decide how large an access's object is, and where it goes: in `sample`, or ever.
    pub fn causes(&self, access: AccessId, sample: Option<&Sample>) -> Causes {
        let size = self.object(access).and_then(|object| self.kernel.body.objects[object].size);
        let iterations = sample
            .filter(|sample| !sample.iterations.is_empty() && !self.may_be_unrolled(access))
            .map_or(&[][..], |sample| &sample.iterations);
        let mut address = Dependence::of_access(self.kernel, self.stated, access, iterations);
        // Every workgroup has a first invocation.
        if sample.is_some_and(|sample| sample.local_id == [0; 3]) && !address.is_shaped {
            address.causes.remove(Causes::WORKGROUP_SIZE);
        }
        address.causes | Dependence::of(self.kernel, self.stated, size).causes
    }

    /// Whether an access follows one like it, in its loop or peeled off it. Its first iteration may then be a later
    /// one of the source.
    fn may_be_unrolled(&self, access: AccessId) -> bool {
        let accesses = &self.kernel.body.accesses;
        let algebra = &self.prover.model.algebra;
        let in_loop = |access: AccessId| self.kernel.cfg.loops_around(accesses[access].block).next();
        // The offset in the iteration before the first, or for an access outside a loop its offset.
        let peeled = |access| {
            let offset = self.assessment(access).offset?;
            let is_counted = |&term: &Term| algebra.term_traits(term).contains(Traits::COUNTER);
            let (steps, rest): (Vec<Term>, Vec<Term>) = algebra.terms(offset).iter().copied().partition(is_counted);
            Some((rest, steps.iter().try_fold(offset.constant, |start, step| start.checked_sub(step.coefficient))?))
        };
        let own = peeled(access);
        let is_copy = |other: AccessId| {
            (accesses[other].object, accesses[other].kind) == (accesses[access].object, accesses[access].kind)
                && (in_loop(other) == in_loop(access) || peeled(other) == own)
        };
        self.accesses_before(access).any(is_copy)
    }

    /// Whether all that comes of a read goes into selects, which may be there to drop it.
    pub fn is_only_selected(&self, access: AccessId) -> bool {
        let body = &self.kernel.body;
        let inst = self.kernel.body.accesses[access].inst;
        let mut derived = FxHashSet::from_iter([inst]);
        let mut is_selected = false;
        for user in body.insts.keys().skip(inst.index()) {
            match body.op(user) {
                _ if !body.operands(user).iter().any(|operand| derived.contains(operand)) => {}
                Op::Select(condition, ..) if !derived.contains(&condition) => is_selected = true,
                Op::Read(..) | Op::Unary(..) | Op::Binary(..) | Op::FusedMultiplyAdd(..) | Op::Opaque(_) => {
                    derived.insert(user);
                }
                _ => return false,
            }
        }
        is_selected
    }

    /// The specialization constants that values depend on, and that nobody has stated.
    pub fn open_specs(&self, values: &[Value]) -> Vec<SpecId> {
        let inputs = Dependence::of(self.kernel, self.stated, values.iter().copied()).inputs.into_iter();
        inputs
            .filter_map(|input| if let Op::Spec(spec) = self.kernel.body.op(input) { Some(spec) } else { None })
            .filter(|&spec| self.stated.specs[spec].is_none())
            .collect()
    }

    /// The level of a fault with these causes; `None` where it only shows that some launch is wrong.
    pub fn level(&self, causes: Causes) -> Option<Level> {
        let is_guess = causes.intersects(Causes::WORKGROUP_SIZE | Causes::SPEC) && self.shapes.basis == Basis::Guessed;
        // Hosts set constants to suit the subgroup size, so their defaults with any one size need not be a real mix.
        let is_mix = causes.contains(Causes::SUBGROUP_SIZE | Causes::SPEC);
        match causes {
            _ if causes.intersects(Causes::ARGUMENT | Causes::GRID | Causes::DATA) || is_guess || is_mix => None,
            _ if causes.is_empty() => Some(Level::Error),
            _ => Some(Level::Warning),
        }
    }

    /// The most that a fault can be where the run got to its access only on data that kscan made up. Code behind a
    /// switch is still meant to run, but a host may pass it a stand-in for a buffer when the switch is off.
    pub fn level_behind_data(&self, access: AccessId) -> Option<Level> {
        let is_own = self.object(access).is_some_and(|object| self.kernel.body.objects[object].size.is_some());
        let level = |gate| match gate {
            DataGate::Switch if is_own => Some(Level::Error),
            DataGate::Mask if !is_own => None,
            _ => Some(Level::Warning),
        };
        Dependence::data_gates(self.kernel, self.stated, access)
            .into_iter()
            .map(level)
            .min()
            .unwrap_or(Some(Level::Error))
    }

    /// A finding about what was seen of one invocation, with its witness and what that takes for granted.
    pub fn witnessed(
        &self,
        key: FindingKey,
        level: Level,
        message: String,
        subject: Subject,
        seen: &Observation,
        sample: &Sample,
    ) -> Finding {
        let kernel = self.kernel;
        let body = &self.kernel.body;
        let workgroup = seen.setting.workgroup.unwrap_or([1; 3]);
        let inst = match &subject {
            Subject::Barrier(barrier) => *barrier,
            Subject::Race([access, _]) => body.accesses[*access].inst,
            Subject::Accesses(accesses) => body.accesses[accesses[0]].inst,
            Subject::Launch | Subject::Feature(_) | Subject::Function(_) => unreachable!("only code has a witness"),
        };
        let tests = Dependence::tests_before(kernel, body.block_of(inst));
        let size = sample.object.and_then(|object| body.objects[object].size);
        let inputs =
            Dependence::of(kernel, self.stated, body.operands(inst).into_iter().chain(tests).chain(size)).inputs;
        let values = inputs
            .into_iter()
            .filter_map(|input| Some((self.prover.model.value_name(input), self.integer_value(input, &seen.setting)?)));
        let values: std::collections::BTreeMap<_, _> = values.take(MAX_VALUES).collect();

        let mut note = format!("workgroup {}{}", wording::size(workgroup), self.shapes.basis.remark());
        if !values.is_empty() {
            note += &format!(
                "; {}",
                values.iter().map(|(name, value)| format!("{name} = {value}")).collect::<Vec<_>>().join(", ")
            );
        }
        let offset = (!matches!(subject, Subject::Barrier(_))).then_some(sample.offset);
        let witness = Witness {
            local_id: sample.local_id,
            group_id: seen.group,
            workgroup,
            iterations: sample.iterations.clone(),
            offset,
            other_local_id: None,
            values,
        };
        let replay = Replay { fill: seen.fill, ..Replay::new(subject, &seen.setting) };
        Finding {
            witness: Some(witness),
            notes: kernel.interface.has_workgroup.then_some(note).into_iter().collect(),
            ..Finding::new(key, level, message, replay)
        }
    }

    fn integer_value(&self, input: Value, setting: &Setting) -> Option<i64> {
        let scalar = match self.kernel.body.op(input) {
            Op::Input(object, offset) => self.kernel.interface.field(object, offset).map(|field| field.scalar),
            Op::Spec(spec) => Some(self.kernel.interface.specs[spec].scalar),
            _ => None,
        };
        let bits = setting
            .leaf(self.kernel, input)
            .filter(|&bits| !matches!(scalar, Some(Scalar::Float(_))) && setting.allocation_at(bits).is_none())?;
        Some(signed(bits, self.kernel.body.width(input).max(32)))
    }

    /// A label on an instruction, which shows how its operands come about where there is no source.
    pub fn label(&self, value: Value, text: impl Into<String>) -> Label {
        let operands = match self.kernel.body.op(value) {
            Op::Access(access) => vec![self.kernel.body.accesses[access].address],
            _ => Vec::new(),
        };
        Label { place: self.module.place(self.kernel, self.kernel.site(value), &operands), text: text.into() }
    }

    pub fn access_label(&self, access: AccessId, text: impl Into<String>) -> Label {
        self.label(self.kernel.body.accesses[access].inst, text)
    }

    /// A label on the declaration of a variable.
    pub fn declaration_label(&self, object: ObjectId, text: impl Into<String>) -> Option<Label> {
        let declared = &self.kernel.body.objects[object];
        let position = declared.position.filter(|_| declared.size.is_some())?;
        Some(Label { place: self.module.place_of_calls(&[position], &[]), text: text.into() })
    }

    /// Adds a finding. One bug is one finding, so a second with the same key only adds its accesses to the first.
    pub fn report(&mut self, object: Option<ObjectId>, mut finding: Finding) {
        let is_same = |other: &&mut Finding| {
            let other_object = other.accesses().first().and_then(|&access| self.kernel.body.accesses[access].object);
            other.key() == finding.key() && (object.is_none() || other_object == object)
        };
        let Some(first) = self.findings.iter_mut().find(is_same) else { return self.findings.push(finding) };
        if finding.level > first.level {
            std::mem::swap(first, &mut finding);
        }
        if let Subject::Accesses(accesses) = &mut first.replay.subject {
            accesses.extend(finding.accesses());
        }
    }

    /// Adds an access to a finding that is already there for its rule and object, and says whether there was one.
    pub fn joins_finding(&mut self, rule: Rule, level: Level, access: AccessId) -> bool {
        let accesses = &self.kernel.body.accesses;
        let is_same = |other: &&mut Finding| {
            other.rule == rule
                && other.level >= level
                && other.accesses().first().is_some_and(|&first| accesses[first].object == accesses[access].object)
        };
        match self.findings.iter_mut().find(is_same).map(|finding| &mut finding.replay.subject) {
            Some(Subject::Accesses(known)) if !known.contains(&access) => known.push(access),
            Some(_) => {}
            None => return false,
        }
        true
    }
}
