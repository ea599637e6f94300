//! Rebuilds a process's list of mappings, which a core has only in parts.

use object::LittleEndian as Le;
use object::elf::{FileHeader64, PF_R, PF_W, PF_X, PT_LOAD, ProgramHeader64};
use object::read::elf::FileHeader;
use rankscope_inspect::maps::{Mapping, Maps};
use rankscope_inspect::memory::PAGE;

use super::dump::Dump;
use super::notes::Notes;
use crate::format::auxiliary;

/// The kernel starts the heap at a random place up to this far above the program.
const HEAP_SPREAD: u64 = 1 << 30;

fn with_flags(mapping: Mapping, flags: u32) -> Mapping {
    Mapping {
        readable: flags & PF_R != 0,
        writable: flags & PF_W != 0,
        executable: flags & PF_X != 0,
        ..mapping
    }
}

/// The segments of the binary whose first page is at `start`, placed as the process had them.
fn loaded_segments(dump: &Dump, start: u64, page_size: u64) -> Option<Vec<(std::ops::Range<u64>, u32)>> {
    let page = dump.bytes(start, PAGE);
    let headers = FileHeader64::<Le>::parse(&*page).ok()?.program_headers(Le, &*page).ok()?;
    let loads = headers.iter().filter(|header| header.p_type.get(Le) == PT_LOAD);
    let bias = start.wrapping_sub(loads.clone().next()?.p_vaddr.get(Le) & !(page_size - 1));
    let place = |load: &ProgramHeader64<Le>| {
        let start = load.p_vaddr.get(Le).wrapping_add(bias);
        (start & !(page_size - 1)..start.saturating_add(load.p_memsz.get(Le)), load.p_flags.get(Le))
    };
    Some(loads.map(place).collect())
}

/// `gcore` leaves unchanged mappings out altogether, so their permissions come from the binary's headers.
fn mappings_of_file(dump: &Dump, mappings: &[Mapping], page_size: u64) -> Vec<Mapping> {
    let dumped_flags = |mapping: &Mapping| Some(dump.segment_at(mapping.start)?.flags);
    let is_complete = mappings.iter().all(|mapping| dumped_flags(mapping).is_some());
    let segments = if is_complete { None } else { loaded_segments(dump, mappings[0].start, page_size) };
    let has_data = mappings.len() > 1 && mappings.iter().filter_map(dumped_flags).any(|it| it & PF_W != 0);
    let flags = |mapping: &Mapping| match &segments {
        Some(segments) => {
            segments.iter().rfind(|(range, _)| range.contains(&mapping.start)).map_or(0, |it| it.1)
        }
        None if has_data => PF_R | PF_X,
        None => PF_R,
    };
    mappings.iter().map(|it| with_flags(it.clone(), dumped_flags(it).unwrap_or_else(|| flags(it)))).collect()
}

/// The mappings, and the path of the executable.
pub fn rebuild(dump: &Dump, notes: &Notes) -> (Maps, String) {
    let known = |key| notes.auxiliary.get(&key).copied();
    let page_size = known(auxiliary::PAGE_SIZE).filter(|it| it.is_power_of_two()).unwrap_or(PAGE);
    let files = Maps::new(notes.files.clone());
    let program =
        known(auxiliary::PROGRAM_HEADERS).and_then(|address| files.at(address)).or(files.all().first());
    let path = program.map(|mapping| mapping.path.clone()).unwrap_or_default();
    if let Some(remarks) = &notes.remarks {
        let mappings = Maps::parse(&remarks.maps);
        // Inodes mean nothing on another machine, or after a copy.
        return (
            Maps::new(mappings.all().iter().map(|it| Mapping { inode: 0, ..it.clone() }).collect()),
            path,
        );
    }
    let program_end = program.and_then(|it| Some(loaded_segments(dump, it.start, page_size)?.last()?.0.end));
    let anonymous = dump.segments.iter().filter(|segment| files.at(segment.start).is_none());
    let heap = program_end.and_then(|end| {
        anonymous.clone().find(|it| it.start >= end && it.start - end <= HEAP_SPREAD).map(|it| it.start)
    });
    let names =
        [(known(auxiliary::PROGRAM_NAME), "[stack]"), (known(auxiliary::VDSO), "[vdso]"), (heap, "[heap]")];
    let anonymous = anonymous.map(|segment| {
        let (start, end) = (segment.start, segment.end);
        let name = names.iter().find(|(address, _)| address.is_some_and(|it| (start..end).contains(&it)));
        let path = name.map_or("", |(_, name)| name).to_owned();
        with_flags(Mapping { start, end, path, ..Mapping::default() }, segment.flags)
    });
    let of_files = files
        .all()
        .chunk_by(|a, b| a.path == b.path)
        .flat_map(|file| mappings_of_file(dump, file, page_size));
    (Maps::new(of_files.chain(anonymous).collect()), path)
}
