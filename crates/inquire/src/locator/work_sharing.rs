//! gfortran gives the code that shares a loop out among threads the line of the loop's last statement. A
//! breakpoint on that line is meant for the statement, which runs in each iteration.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind};
use rankscope_inspect::dwarf::Language;
use rankscope_inspect::elf::{Import, Slot};
use rankscope_inspect::target::Loaded;
use rankscope_inspect::{ElfAddr, Target, names};

const LARGEST_BODY: u64 = 1 << 20;

fn shares_out(loaded: Loaded, code: &[&Instruction]) -> bool {
    let slots = loaded.binary.slots();
    let callee = |call: &Instruction| {
        let place = ElfAddr(call.near_branch_target());
        let is_used =
            |it: &&Slot| it.stub == Some(place) || it.address == ElfAddr(call.ip_rel_memory_address());
        match slots.iter().find(is_used).map(|slot| slot.import) {
            Some(Import::Named(name)) => Some(name),
            _ => loaded.binary.function_at(place).map(|symbol| symbol.name),
        }
    };
    let called: Vec<&str> =
        code.iter().filter(|it| it.mnemonic() == Mnemonic::Call).filter_map(|it| callee(it)).collect();
    let is_static = ["omp_get_num_threads", "omp_get_thread_num"].iter().all(|name| called.contains(name));
    is_static || called.iter().any(|name| name.starts_with("GOMP_loop_") && name.ends_with("_start"))
}

/// Where the statement starts, if the line's first row, at `address`, is only the sharing out.
pub fn statement_after(target: &Target, loaded: Loaded, address: ElfAddr) -> Option<ElfAddr> {
    let body = loaded.binary.function_at(address).filter(|symbol| names::is_outlined(symbol.name))?;
    let unit =
        loaded.binary.debug_info()?.unit_at(address).filter(|it| it.language() == Language::Fortran)?;
    let rows = unit.line_table().sequence_at(address);
    let (before, after) = rows.split_at(rows.partition_point(|row| row.address < address.0));
    let (start, own) = (before.last()?.address, unit.line_table().row_at(address)?);
    let statement = after.iter().find(|row| row.line == own.line && row.discriminator != 0)?.address;
    let bytes = target.code(loaded.live(body.address), body.size.min(LARGEST_BODY) as usize);
    let code: Vec<Instruction> =
        Decoder::with_ip(64, &bytes, body.address.0, DecoderOptions::NONE).into_iter().collect();
    let comes_back = |it: &Instruction| {
        it.op0_kind() == OpKind::NearBranch64 && it.near_branch_target() == address.0 && it.ip() > address.0
    };
    let between: Vec<&Instruction> = code.iter().filter(|it| (start..statement).contains(&it.ip())).collect();
    let is_inside = code.last()?.next_ip() > statement;
    (is_inside && !code.iter().any(comes_back) && shares_out(loaded, &between)).then_some(ElfAddr(statement))
}
