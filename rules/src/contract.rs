//! What a kernel needs from its launch.

use std::collections::hash_map::Entry;

use kscan_analyzer::Module;
use kscan_analyzer::facts::{self, AtomKind, Condition, Expr, Facts, Purpose};
use kscan_analyzer::ir::{AccessId, Builtin, ObjectKind, Op, Space};
use kscan_analyzer::launch::{LaunchError, Setting, describe_parameters};
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::report::Verdict;
use crate::scan::Scan;
use crate::{Finding, FindingKey, Level, Options, Replay, Rule, Subject, wording};

/// A constant this large in a clause comes from the width of a type.
const TYPE_LIMIT: i64 = 1 << 24;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Contract {
    pub parameters: Vec<String>,
    /// Every access that they cover is safe in a launch that meets them all.
    pub clauses: Vec<Clause>,
    /// The capabilities and extensions, or the architecture, that the device must have.
    pub needs: Vec<String>,
    pub uncovered_accesses: usize,
    /// Why the analysis gave up, if it did. The clauses then say nothing.
    pub incomplete: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Clause {
    pub text: String,
    /// `None` where there is no launch, or one leaves a term unknown.
    pub holds: Option<bool>,
    /// Whether it only keeps the kernel's arithmetic from wrapping, as any launch of an ordinary size does.
    pub against_wrapping: bool,
}

/// The order in which clauses are listed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Size,
    Limit,
    Alignment,
    NoWrapping,
}

/// The clauses come from the binary alone; the launches only decide whether each holds.
pub fn contract(module: &Module, entry: usize, options: &Options) -> Result<Contract, LaunchError> {
    let needs = module.features();
    let kernel = match module.kernel(entry) {
        Ok(kernel) => kernel,
        Err(cause) => return Ok(Contract { needs, incomplete: Some(cause.to_string()), ..Contract::default() }),
    };
    let settings = options.settings(&kernel)?;
    let of_binary = Setting::of_binary(&kernel, &Default::default());
    let mut scan = Scan::new(module, entry, &kernel, options.target, &of_binary, Purpose::Contract);
    let in_all = |holds: &dyn Fn(&Setting) -> Option<bool>| {
        let results: Vec<_> = settings.iter().map(holds).collect();
        if results.contains(&Some(false)) { Some(false) } else { results.into_iter().reduce(Option::and).flatten() }
    };

    let mut clauses = Vec::new();
    if let Some(size) = of_binary.workgroup.filter(|_| kernel.interface.has_workgroup) {
        let holds = options
            .launches
            .iter()
            .map(|launch| launch.workgroup.map(|own| own == size))
            .reduce(|a, b| a.zip(b).map(|(a, b)| a && b))
            .flatten();
        clauses.push((Kind::Limit, format!("workgroup == {}", wording::size(size)), holds));
    } else if let Some(most) = kernel.interface.max_invocations {
        let text = format!("workgroup.x * workgroup.y * workgroup.z <= {most}");
        clauses.push((Kind::Limit, text, in_all(&|setting| Some(setting.invocations()? <= most.into()))));
    }
    for (clause, _) in gather(&mut scan) {
        let (kind, text) = text(&mut scan.facts, &clause);
        clauses.push((kind, text, in_all(&|setting| scan.facts.holds(&clause, setting))));
    }
    clauses.sort();
    clauses.dedup();
    let is_uncovered = |&access: &AccessId| {
        kernel.space(access) != Space::Argument && matches!(Verdict::of(scan.checks(access)), Verdict::Unknown(_))
    };
    let uncovered_accesses = scan.accesses().filter(is_uncovered).count();
    let clauses = clauses
        .into_iter()
        .map(|(kind, text, holds)| Clause { text, holds, against_wrapping: kind == Kind::NoWrapping })
        .collect();
    Ok(Contract { parameters: describe_parameters(&kernel), clauses, needs, uncovered_accesses, incomplete: None })
}

/// The clauses of all accesses, without those that others imply. Each comes with the accesses that ask for it.
fn gather(scan: &mut Scan) -> Vec<(facts::Clause, Vec<AccessId>)> {
    let (mut all, mut places) = (Vec::<(facts::Clause, Vec<AccessId>)>::new(), FxHashMap::default());
    for access in scan.accesses() {
        for mut clause in
            scan.checks(access).into_iter().flat_map(|check| scan.facts.clauses(access, check)).collect::<Vec<_>>()
        {
            clause.condition = lowest_terms(&mut scan.facts, clause.condition).unwrap_or(clause.condition);
            match places.entry(clause.condition) {
                Entry::Occupied(place) => {
                    let (known, accesses): &mut (facts::Clause, Vec<_>) = &mut all[*place.get()];
                    known.when.retain(|test| clause.when.contains(test));
                    accesses.push(access);
                }
                Entry::Vacant(place) => {
                    place.insert(all.len());
                    all.push((clause, vec![access]));
                }
            }
        }
    }
    // The copies of an unrolled loop ask for the same but for a constant. The strictest comes first, and takes the rest.
    all.sort_by_key(|(clause, _)| clause.condition);
    all.dedup_by(|(weaker, accesses), (stronger, more)| {
        let is_implied =
            weaker.condition.is_like(stronger.condition) && stronger.when.iter().all(|test| weaker.when.contains(test));
        if is_implied {
            more.append(accesses);
        }
        is_implied
    });
    // Comparing all pairs is for contracts that a person would read.
    if all.len() > 512 {
        return all;
    }
    for index in (0..all.len()).rev() {
        if let Some(stronger) =
            (0..all.len()).find(|&other| other != index && implies(&mut scan.facts, &all[other].0, &all[index].0))
        {
            let accesses = std::mem::take(&mut all[index].1);
            all[stronger].1.extend(accesses);
            all.remove(index);
        }
    }
    all
}

/// `8 * floor(n / 4) <= 800` as `n <= 403`, so that clauses on one term can be compared.
fn lowest_terms(facts: &mut Facts, condition: Condition) -> Option<Condition> {
    let (Condition::Nonnegative(margin), algebra) = (condition, &mut facts.algebra) else { return None };
    let margin = algebra.quotient(margin, Expr::of(algebra.content(margin).max(1)))?;
    let limited = algebra.scale(margin.without_constant(), -1)?;
    let Some(AtomKind::Quotient { of, by, .. }) = algebra.kind(limited) else {
        return Some(Condition::Nonnegative(margin));
    };
    let most = algebra.scale(by, margin.constant.checked_add(1)?)?.plus(-1)?;
    let margin = algebra.sub(most, of).filter(|_| by.as_constant().is_some()).unwrap_or(margin);
    Some(Condition::Nonnegative(margin))
}

fn implies(facts: &mut Facts, stronger: &facts::Clause, weaker: &facts::Clause) -> bool {
    let algebra = &mut facts.algebra;
    stronger.when.iter().all(|test| weaker.when.contains(test))
        && match (stronger.condition, weaker.condition) {
            (Condition::Nonnegative(a), Condition::Nonnegative(b)) => {
                let shares = algebra.atoms_of(a).any(|atom| algebra.mentions(b, atom));
                shares
                    && (algebra.is_at_most(a, b, 3)
                        || algebra
                            .sub(b, a)
                            .is_some_and(|gap| facts.algebra.terms(gap).len() <= 3 && facts.is_never_negative(gap)))
            }
            (Condition::MultipleOf(a, larger), Condition::MultipleOf(b, smaller)) => {
                larger >= smaller && algebra.sub(a, b).and_then(|gap| facts.residue(gap, smaller)) == Some(Expr::of(0))
            }
            _ => false,
        }
}

/// The two sides of `margin >= 0`, as `lesser <= greater`.
fn sides(facts: &mut Facts, margin: Expr) -> Option<(Expr, Expr)> {
    let algebra = &mut facts.algebra;
    let common = algebra.content(margin).max(1);
    let margin = algebra.quotient(margin, Expr::of(common))?;
    let greater = algebra.filter(margin, |_, term| term.coefficient > 0);
    let greater =
        if greater == Expr::of(0) || margin.constant >= TYPE_LIMIT { greater.plus(margin.constant)? } else { greater };
    Some((algebra.sub(greater, margin)?, greater))
}

fn text(facts: &mut Facts, clause: &facts::Clause) -> (Kind, String) {
    let (kind, mut text) = match (clause.condition, facts.size_clause(clause.condition)) {
        (_, Some((object, least))) => {
            (Kind::Size, format!("{} >= {} bytes", facts.object_name(object), facts.text(least)))
        }
        (Condition::MultipleOf(formula, alignment), _) => alignment_text(facts, formula, alignment),
        (Condition::Nonnegative(margin), _) => {
            let (lesser, greater) = sides(facts, margin).unwrap_or((Expr::of(0), margin));
            let is_input = matches!(facts.algebra.kind(lesser), Some(AtomKind::Given(_)));
            let is_pointer = matches!(facts.algebra.kind(greater), Some(AtomKind::Given(value)) if facts.kernel.origin(value).is_some());
            match (lesser.as_constant(), greater.as_constant()) {
                (Some(1), _) if is_pointer => (Kind::Limit, format!("{} != 0", facts.text(greater))),
                // A number that is read as signed, and is below its sign bit.
                (_, Some(0x7fff_ffff | 0x4000_0000_0000_0000)) if is_input => {
                    (Kind::NoWrapping, format!("{} >= 0", facts.text(lesser)))
                }
                (_, Some(most @ 0x4000_0000..0x7fff_ffff)) if is_input => {
                    (Kind::NoWrapping, format!("0 <= {} <= {most}", facts.text(lesser)))
                }
                (_, Some(most @ TYPE_LIMIT..)) if (most as u64 + 1).is_power_of_two() => {
                    (Kind::NoWrapping, format!("{} < {}", facts.text(lesser), facts.text(Expr::of(most + 1))))
                }
                (_, None) if greater.constant >= TYPE_LIMIT => {
                    (Kind::NoWrapping, format!("{} <= {}", facts.text(lesser), facts.text(greater)))
                }
                (_, Some(most)) => (
                    if most < TYPE_LIMIT { Kind::Limit } else { Kind::NoWrapping },
                    format!("{} <= {}", facts.text(lesser), facts.text(greater)),
                ),
                _ => (Kind::Limit, format!("{} >= {}", facts.text(greater), facts.text(lesser))),
            }
        }
    };
    let tests: Vec<String> = clause.when.iter().map(|&(test, truth)| facts.test_text(test, truth)).collect();
    if !tests.is_empty() {
        text += &format!(" if {}", tests.join(" and "));
    }
    (kind, text)
}

fn alignment_text(facts: &mut Facts, formula: Expr, alignment: u32) -> (Kind, String) {
    let kernel = facts.kernel;
    let is_address =
        |atom| matches!(facts.algebra[atom].kind, AtomKind::Given(value) if kernel.origin(value).is_some());
    if facts.algebra.atoms_of(formula).any(is_address) {
        return (Kind::Alignment, format!("{} aligned to {alignment}", facts.text(formula)));
    }
    let common = 1 << (facts.algebra.content(formula) | formula.constant | i64::from(alignment)).trailing_zeros();
    let reduced = facts.algebra.quotient(formula, Expr::of(common)).unwrap_or(formula);
    (Kind::Alignment, format!("{} a multiple of {}", facts.text(reduced), i64::from(alignment) / common))
}

/// Both numbers of a clause that a launch breaks.
fn breach(facts: &mut Facts, clause: &facts::Clause, setting: &Setting) -> Option<String> {
    let (_, text) = text(facts, clause);
    let (formula, numbers) = match (clause.condition, facts.size_clause(clause.condition)) {
        (_, Some((object, least))) => (
            least,
            format!(
                "it has {} bytes and needs {}",
                setting.extent(facts.kernel, object)?.1,
                facts.evaluate(least, setting)?
            ),
        ),
        (Condition::MultipleOf(formula, alignment), _) => (
            formula,
            format!(
                "it is {} past a multiple of {alignment}",
                wording::counted(facts.evaluate(formula, setting)?.rem_euclid(alignment.into()), "byte")
            ),
        ),
        (Condition::Nonnegative(margin), _) => {
            let (lesser, greater) = sides(facts, margin)?;
            (margin, format!("{} is more than {}", facts.evaluate(lesser, setting)?, facts.evaluate(greater, setting)?))
        }
    };
    let is_named = |kind| match kind {
        AtomKind::Given(value) => {
            matches!(facts.kernel.body.op(value), Op::Input(..) | Op::Spec(_)) && facts.kernel.origin(value).is_none()
        }
        AtomKind::Builtin(builtin) => matches!(builtin, Builtin::LocalSize(_) | Builtin::GroupCount(_)),
        _ => false,
    };
    let mut atoms: Vec<_> =
        facts.algebra.atoms_of(formula).filter(|&atom| is_named(facts.algebra[atom].kind)).collect();
    atoms.sort_unstable();
    atoms.dedup();
    let values: Vec<String> = atoms
        .into_iter()
        .filter_map(|atom| {
            let atom = facts.algebra.of_atom(atom);
            Some(format!("{} = {}", facts.text(atom), facts.evaluate(atom, setting)?))
        })
        .collect();
    Some(format!(
        "the launch breaks `{text}`: {numbers}{}",
        if values.is_empty() { String::new() } else { format!(", with {}", values.join(", ")) }
    ))
}

/// Adds each clause that a launch breaks to the finding that shows it. With no witness, it is only a note.
pub(crate) fn explain_broken_clauses(binary: &mut Scan, launched: &mut Scan) {
    for (clause, accesses) in gather(binary) {
        let is_broken = binary.facts.holds(&clause, launched.stated) == Some(false);
        let Some(breach) = is_broken.then(|| breach(&mut binary.facts, &clause, launched.stated)).flatten() else {
            continue;
        };
        let is_alignment = matches!(clause.condition, Condition::MultipleOf(..));
        let shows_it = |finding: &&mut Finding| {
            let is_of_kind = if is_alignment {
                matches!(finding.rule, Rule::MisalignedAccess | Rule::MisalignedWorkgroup)
            } else {
                finding.rule == Rule::OutOfBounds
            };
            is_of_kind && finding.accesses().iter().any(|access| accesses.contains(access))
        };
        if let Some(finding) = launched.findings.iter_mut().find(shows_it) {
            finding.notes.push(breach);
        } else if let Some(&access) =
            accesses.iter().find(|&&access| matches!(Verdict::of(launched.checks(access)), Verdict::Unknown(_)))
        {
            let is_shared = launched
                .object(access)
                .is_some_and(|object| binary.kernel.body.objects[object].kind == ObjectKind::DynamicShared)
                || binary.kernel.space(access) == Space::Workgroup;
            let rule = if !is_alignment {
                Rule::OutOfBounds
            } else if is_shared {
                Rule::MisalignedWorkgroup
            } else {
                Rule::MisalignedAccess
            };
            let key = FindingKey::in_memory(rule, crate::Kind::BrokenClause, launched.kernel, launched.object(access));
            let finding =
                Finding::new(key, Level::Note, breach, Replay::new(Subject::Accesses(vec![access]), launched.stated));
            let labels = vec![launched.access_label(access, "the clause comes from this access")];
            launched.findings.push(Finding {
                labels,
                notes: vec![
                    "no invocation was found that goes wrong; a clause may ask for more than is needed".to_owned(),
                ],
                ..finding
            });
        }
    }
}
