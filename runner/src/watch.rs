//! What the patched kernel checks. Every run guards every access, so that none can take the device down. Recording a
//! fault takes far more code, so only the sites that a run is about are watched. A finding about a race, an unwritten
//! read or a barrier adds a probe.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use kscan_analyzer::Kernel;
use kscan_analyzer::ir::{AccessId, BarrierKind, Fence, ObjectId, ObjectKind, Op, Space};
use kscan_analyzer::kernel::Platform;
use kscan_analyzer::launch::Setting;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::plan::{Memory, Plan};

/// Each cell of shadow memory that an access touches costs a few instructions.
pub(crate) const MAX_CELLS_OF_ACCESS: u64 = 128;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Watch {
    /// In the order of the binary.
    pub(crate) sites: Vec<Site>,
    pub(crate) regions: Vec<Region>,
    pub(crate) probes: Vec<Probe>,
    /// The one workgroup that the probes look at.
    pub(crate) group: [u64; 3],
    /// The position of each barrier for the whole workgroup, and whether it orders memory.
    pub(crate) barriers: BTreeMap<u32, bool>,
}

/// What one instruction reads, or what it writes, wherever its function is called from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Site {
    pub position: u32,
    pub writes: bool,
    /// Whether its faults are recorded. Those of other sites are only skipped.
    pub is_watched: bool,
    /// The bytes that must be in bounds. Compilers widen loads, so this can be less than the access.
    pub bytes: Range<u64>,
    /// Where the launch does not decide the length, `bytes` is the first byte.
    pub has_length: bool,
    pub alignment: u32,
    /// The access must lie inside one of these.
    pub regions: Vec<usize>,
    /// Whether the analysis knows what its pointer points into.
    pub has_object: bool,
    /// Whether no other memory would be a right place for it.
    pub is_exhaustive: bool,
    /// Whether the address is of the kind that buffers and host memory have.
    pub may_be_global: bool,
    /// Whether nothing uses what it loads, so that a bad address is skipped and not recorded.
    pub is_dead: bool,
    /// Whether it leaves every one of its bytes written.
    pub initializes: bool,
    #[serde(skip)]
    pub accesses: Vec<AccessId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Region {
    pub base: Base,
    pub size: u64,
    pub is_workgroup: bool,
    #[serde(skip)]
    pub object: Option<ObjectId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Base {
    /// An offset in one of the plan's blocks.
    Block(Memory, u64),
    /// What the binary declares at this position.
    Declared(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Probe {
    /// Two sites touch a cell between the same two barriers. Invocations in one run of `together` do not count.
    Race { sites: [usize; 2], cells: Cells, together: u32 },
    /// A site reads a cell that no site has written.
    Unwritten { site: usize, cells: Cells },
    /// How often each invocation arrives at the barrier at this position.
    Arrivals(u32),
}

/// A region of workgroup memory, cut into the pieces that shadow memory tells apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Cells {
    pub region: usize,
    pub bytes: u64,
}

impl Watch {
    /// Every access of a kernel, under a completed setting and its plan.
    pub fn new(kernel: &Kernel, setting: &Setting, plan: &Plan) -> Self {
        let mut watch = Self::default();
        let region_of = watch.add_regions(kernel, setting, plan);
        let mut by_instruction = BTreeMap::<_, Vec<AccessId>>::new();
        for (id, access) in kernel.body.accesses.iter().filter(|&(id, _)| kernel.space(id) != Space::Argument) {
            by_instruction.entry((access.site.position, access.writes())).or_default().push(id);
        }
        let has_unfollowed_call = kernel.body.accesses.values().any(|access| access.unfollowed.is_some());
        for ((position, writes), accesses) in by_instruction {
            let first = &kernel.body.accesses[accesses[0]];
            // A call that is not followed may enter this site's function too, with pointers that the IR never saw.
            let has_unseen_callers = has_unfollowed_call && first.site.frame.is_some();
            let width = |&id: &AccessId| setting.value(kernel, kernel.body.accesses[id].width);
            let width = accesses.iter().map(width).reduce(|a, b| a.filter(|_| a == b)).flatten();
            // A copy of no bytes may have any address.
            if width == Some(0) {
                continue;
            }
            let whole = 0..width.unwrap_or(1).min(1 << 48);
            let used = |&id: &AccessId| match kernel.used_bytes(id).filter(|_| !writes && first.is_plain) {
                Some(used) => used.start.into()..used.end.into(),
                None => whole.clone(),
            };
            let used = accesses.iter().map(used).filter(|used| !used.is_empty());
            let used = used.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
            let known = accesses.iter().map(|&id| region_of.get(&kernel.body.accesses[id].object?).copied());
            let known = known.collect::<Option<BTreeSet<_>>>().filter(|_| !has_unseen_callers);
            let has_object = known.is_some();
            let (regions, is_exhaustive) =
                known.map_or_else(|| watch.candidates(kernel, first.space), |known| (Vec::from_iter(known), true));
            watch.sites.push(Site {
                position,
                writes,
                is_watched: true,
                is_dead: used.is_none(),
                bytes: used.unwrap_or(whole),
                alignment: if first.alignment.is_power_of_two() { first.alignment } else { 1 },
                regions,
                has_length: width.is_some(),
                has_object,
                // Such a call may also name variables that the IR does not have.
                is_exhaustive: is_exhaustive && (has_object || !has_unfollowed_call),
                may_be_global: first.space.is_none_or(|space| space == Space::Global),
                initializes: !first.reads() && first.is_plain && width.is_some(),
                accesses,
            });
        }
        for (barrier, _) in kernel.barriers() {
            let orders_memory = match kernel.body.op(barrier) {
                Op::Barrier(BarrierKind::Workgroup { fence }, _) => fence != Fence::None,
                Op::Barrier(BarrierKind::Unaligned, _) => true,
                _ => continue,
            };
            *watch.barriers.entry(kernel.site(barrier).position).or_default() |= orders_memory;
        }
        watch
    }

    /// Records the faults of only the sites that make these accesses.
    pub(crate) fn narrow_to(&mut self, accesses: &[AccessId]) {
        for site in &mut self.sites {
            site.is_watched = site.accesses.iter().any(|access| accesses.contains(access));
        }
    }

    /// Also watches the sites that `other` does, which is a watch of the same plan.
    pub(crate) fn widen_by(&mut self, other: &Self) {
        for (site, other) in self.sites.iter_mut().zip(&other.sites) {
            site.is_watched |= other.is_watched;
        }
    }

    /// One region for each buffer of the plan, then one for each declared object. Returns the region of each object.
    fn add_regions(&mut self, kernel: &Kernel, setting: &Setting, plan: &Plan) -> FxHashMap<ObjectId, usize> {
        self.regions.extend(plan.buffers.iter().map(|buffer| Region {
            base: Base::Block(buffer.memory, buffer.start),
            size: buffer.size,
            is_workgroup: buffer.memory == Memory::Local,
            object: None,
        }));
        let mut region_of = FxHashMap::default();
        for (id, object) in kernel.body.objects.iter() {
            if object.kind == ObjectKind::Pointee {
                let address = setting.value(kernel, object.base);
                if let Some((index, _)) = address.and_then(|address| setting.allocation_at(address)) {
                    self.regions[index].object.get_or_insert(id);
                    region_of.insert(id, index);
                }
            } else if let Some((position, (_, size))) = object.position.zip(setting.extent(kernel, id)) {
                // Each inlined call has its own object for a function's variable.
                let base = Base::Declared(position);
                let index = self.regions.iter().position(|region| region.base == base).unwrap_or_else(|| {
                    let is_workgroup = object.space == Space::Workgroup;
                    self.regions.push(Region { base, size: size as u64, is_workgroup, object: Some(id) });
                    self.regions.len() - 1
                });
                region_of.insert(id, index);
            }
        }
        region_of
    }

    /// The regions that a pointer into `space` may rightly reach, and whether there are no others.
    fn candidates(&self, kernel: &Kernel, space: Option<Space>) -> (Vec<usize>, bool) {
        let objects = &kernel.body.objects;
        let may_be = |own: Space| space.is_none_or(|space| space == own);
        let is_candidate = |region: &Region| match region.base {
            Base::Block(Memory::Local, _) => may_be(Space::Workgroup) && kernel.interface.platform != Platform::Cuda,
            Base::Block(memory, _) => may_be(Space::Global) && memory == Memory::Device,
            Base::Declared(_) => region.object.map(|object| &objects[object]).is_some_and(|object| {
                may_be(object.space) && matches!(object.kind, ObjectKind::Variable | ObjectKind::DynamicShared)
            }),
        };
        let regions: Vec<_> = (0..self.regions.len()).filter(|&index| is_candidate(&self.regions[index])).collect();
        let is_exhaustive = match space {
            Some(Space::Workgroup) => true,
            // A variable may hold the address of another, which the kernel never names.
            Some(Space::Global) => regions.iter().all(|&index| matches!(self.regions[index].base, Base::Block(..))),
            // It may be a parameter, or on a caller's stack.
            _ => false,
        };
        (regions, is_exhaustive)
    }

    pub(crate) fn site_of(&self, access: AccessId) -> Option<usize> {
        self.sites.iter().position(|site| site.accesses.contains(&access))
    }

    /// The sites of the instruction at a position, each with its index.
    pub(crate) fn sites_at(&self, position: u32) -> impl Iterator<Item = (usize, &Site)> {
        let first = self.sites.partition_point(|site| site.position < position);
        self.sites.iter().enumerate().skip(first).take_while(move |(_, site)| site.position == position)
    }

    /// The workgroup memory that a site reaches, if that is always the same region.
    pub(crate) fn cells_of(&self, site: usize) -> Option<Cells> {
        let [region] = self.sites[site].regions[..] else { return None };
        let edges = self.sites.iter().filter(|site| site.regions.contains(&region)).fold(4, |edges, site| {
            // An alignment of 1 on a declared array is the driver's own layout, in which scalars do not straddle.
            edges | site.bytes.start | site.bytes.end | if site.alignment > 1 { site.alignment.into() } else { 0 }
        });
        self.regions[region].is_workgroup.then_some(Cells { region, bytes: 1 << edges.trailing_zeros() })
    }

    /// Adds a probe unless it is there, and returns its index.
    pub(crate) fn add_probe(&mut self, probe: Probe) -> usize {
        self.probes.iter().position(|&known| known == probe).unwrap_or_else(|| {
            self.probes.push(probe);
            self.probes.len() - 1
        })
    }

    /// A barrier that only some invocations reach may hang, or drag the others along, so a run that counts arrivals
    /// waits at none.
    pub(crate) fn drops_barriers(&self) -> bool {
        self.probes.iter().any(|probe| matches!(probe, Probe::Arrivals(_)))
    }
}
