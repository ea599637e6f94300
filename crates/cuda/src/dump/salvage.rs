//! Finds a fault in a dump that has lost its section table, which the driver writes last.
//!
//! The cubins are followed by the tables of grids and of multiprocessors, and only then come the
//! threads, which take most of the room. Cubins have headers, and the multiprocessors count upwards.

use memchr::memmem;

use super::kind;
use crate::elf::{self, Fields, HEADER_SIZE, Section};

const MOST_CUBINS: usize = 1 << 16;
/// The grids and their parameters fit into this many bytes.
const LARGEST_GAP: usize = 1 << 20;
const FEWEST_MULTIPROCESSORS: usize = 8;
/// The sizes of rows that have an exception.
const ROW_SIZES: [usize; 4] = [48, 40, 56, 64];

fn cubin_at(file: &[u8], start: usize) -> Option<Section> {
    const PROGRAM_HEADER_SIZE: u64 = 56;
    let header = Fields(file.get(start..).filter(|rest| elf::is_cuda(rest) && !super::is_dump(rest))?);
    let sections_end = header.u64(40).checked_add(u64::from(header.u16(60)) * HEADER_SIZE as u64)?;
    let segments_end = header.u64(32).checked_add(u64::from(header.u16(56)) * PROGRAM_HEADER_SIZE)?;
    let size = Some(sections_end.max(segments_end)).filter(|&size| size <= header.0.len() as u64)?;
    Some(Section { kind: kind::CUBIN, offset: start as u64, size, ..Section::default() })
}

fn multiprocessors_at(file: &[u8], start: usize, row_size: usize) -> Option<Section> {
    let rows = file.get(start..)?.chunks_exact(row_size).map(Fields).zip(0..);
    let count = rows.take_while(|(row, id)| row.u64(0) == *id && row.u32(12) <= 1).count();
    (count >= FEWEST_MULTIPROCESSORS).then_some(Section {
        index: u32::MAX,
        kind: kind::MULTIPROCESSORS,
        offset: start as u64,
        size: (count * row_size) as u64,
        entry_size: row_size as u64,
        ..Section::default()
    })
}

/// The size of a row is unknown, so a second grid shows only by naming its context again.
fn only_grid(file: &[u8], start: usize) -> Option<Section> {
    const SHORTEST_ROW: u64 = 104;
    let (context, rest) = file.get(start + 8..)?.split_at_checked(8)?;
    (rest.len() as u64 >= SHORTEST_ROW && memmem::find(rest, context).is_none()).then_some(Section {
        index: u32::MAX - 1,
        kind: kind::GRIDS,
        offset: start as u64,
        size: SHORTEST_ROW,
        entry_size: SHORTEST_ROW,
        ..Section::default()
    })
}

pub fn sections(file: &[u8]) -> Vec<Section> {
    let starts = memmem::find_iter(file, b"\x7fELF\x02\x01");
    let mut found: Vec<Section> =
        starts.filter_map(|start| cubin_at(file, start)).take(MOST_CUBINS).collect();
    let Some(after) = found.last().map(|last| (last.offset + last.size) as usize) else { return found };
    let table = |start| ROW_SIZES.iter().find_map(|&size| multiprocessors_at(file, start, size));
    if let Some(multiprocessors) = (after..file.len().min(after + LARGEST_GAP)).find_map(table) {
        found.extend(
            only_grid(&file[..multiprocessors.offset as usize], after).into_iter().chain([multiprocessors]),
        );
    }
    found
}
