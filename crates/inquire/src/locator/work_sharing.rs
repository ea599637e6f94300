//! In a parallel loop, gfortran gives the line of a statement to code that only runs the loop, and puts that
//! code first. A breakpoint on the line is meant for the statement, which runs in each iteration.

use rankscope_inspect::dwarf::{Language, Unit};
use rankscope_inspect::elf::{Import, Slot};
use rankscope_inspect::instruction::{self, FlowControl, Instruction, is_call};
use rankscope_inspect::target::Loaded;
use rankscope_inspect::{ElfAddr, Target, names};

const LARGEST_BODY: u64 = 1 << 20;
const MOST_LOOPS: usize = 16;

/// The body of an OpenMP construct.
struct Body {
    loaded: Loaded,
    unit: &'static Unit,
    code: Vec<Instruction>,
}

impl Body {
    fn between(&self, start: u64, end: u64) -> &[Instruction] {
        let index = |address| self.code.partition_point(|it| it.ip() < address);
        self.code.get(index(start)..index(end)).unwrap_or_default()
    }

    fn line_at(&self, address: u64) -> Option<u32> {
        Some(self.unit.line_table().row_at(ElfAddr(address))?.line)
    }

    fn callees(&self, code: &[Instruction]) -> Vec<&'static str> {
        let (binary, slots) = (self.loaded.binary, self.loaded.binary.slots());
        let callee = |call: &Instruction| {
            let (place, slot) = (ElfAddr(call.near_branch_target()), instruction::slot_of(call).map(ElfAddr));
            match slots.iter().find(|it| it.stub == Some(place) || Some(it.address) == slot) {
                Some(Slot { import: Import::Named(name), .. }) => Some(*name),
                _ => binary.function_at(place).map(|symbol| symbol.name),
            }
        };
        code.iter().filter(|it| is_call(it)).filter_map(callee).collect()
    }

    /// The next block of the line, if the one at `address` shares the iterations out among the threads.
    fn after_sharing(&self, address: u64) -> Option<u64> {
        let rows = self.unit.line_table().sequence_at(ElfAddr(address));
        let (before, after) = rows.split_at(rows.partition_point(|row| row.address < address));
        let line = self.line_at(address)?;
        let next = after.iter().find(|row| row.line == line && row.discriminator != 0)?.address;
        let callees = self.callees(self.between(before.last()?.address, next));
        let shares = ["omp_get_num_threads", "omp_get_thread_num"].iter().all(|name| callees.contains(name))
            || callees.iter().any(|name| name.starts_with("GOMP_loop_") && name.ends_with("_start"));
        let is_repeated = self.between(address, u64::MAX).iter().any(|it| it.near_branch_target() == address);
        (shares && !is_repeated && next < self.code.last()?.next_ip()).then_some(next)
    }

    /// The line's code inside an inner loop, if that at `address` leaves this loop for the outer one's next round.
    fn after_exit(&self, address: u64) -> Option<u64> {
        let test = self
            .between(0, address)
            .last()
            .filter(|it| it.flow_control() == FlowControl::ConditionalBranch)?;
        let (exit, line) = (self.between(address, test.near_branch_target()), self.line_at(address)?);
        let is_exit = exit.last()?.flow_control() == FlowControl::UnconditionalBranch
            && exit.iter().any(|it| !is_call(it) && (1..test.ip()).contains(&it.near_branch_target()))
            && self
                .unit
                .line_table()
                .row_at(ElfAddr(test.ip()))
                .is_some_and(|row| row.line < line && row.discriminator != 0);
        let mut inside = self.between(test.near_branch_target(), u64::MAX).iter().map(Instruction::ip);
        inside.find(|&it| is_exit && self.line_at(it) == Some(line))
    }
}

/// Where the statement starts whose line starts at `address`, if that is in such a loop.
pub fn statement_after(target: &Target, loaded: Loaded, address: ElfAddr) -> Option<ElfAddr> {
    let symbol = loaded.binary.function_at(address).filter(|symbol| names::is_outlined(symbol.name))?;
    let unit =
        loaded.binary.debug_info()?.unit_at(address).filter(|it| it.language() == Language::Fortran)?;
    let bytes = target.code(loaded.live(symbol.address), symbol.size.min(LARGEST_BODY) as usize);
    let code = instruction::decode(&bytes, symbol.address.0).collect();
    let body = Body { loaded, unit, code };
    let first = body.after_sharing(address.0).unwrap_or(address.0);
    std::iter::successors(Some(first), |&it| body.after_exit(it)).take(MOST_LOOPS).last().map(ElfAddr)
}
