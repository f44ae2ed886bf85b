//! The IR as text, for tests and for whoever works on a front end.

use std::fmt;

use super::{Body, Op};

impl fmt::Debug for Body {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (id, object) in self.objects.iter() {
            writeln!(out, "{id}: {:?} `{}` at {}, size {:?}", object.space, object.name, object.base, object.size)?;
        }
        for (id, block) in self.blocks.iter() {
            writeln!(out, "{id}:")?;
            for value in block.values() {
                write!(out, "  {value}:{} = ", self.width(value))?;
                match self.op(value) {
                    Op::Access(id) => {
                        let access = &self.accesses[id];
                        writeln!(out, "{id} {:?} {:?} {:?}", access.kind, access.object, self.operands(value))?;
                    }
                    _ if let Some(atomic) = self.atomic(value) => writeln!(out, "{atomic:?}")?,
                    Op::Phi(list) => writeln!(out, "Phi{:?}", self.list(list))?,
                    Op::Opaque(list) => writeln!(out, "Opaque{:?}", self.list(list))?,
                    op => writeln!(out, "{op:?}")?,
                }
            }
            writeln!(out, "  {:?}", block.exit)?;
        }
        Ok(())
    }
}
