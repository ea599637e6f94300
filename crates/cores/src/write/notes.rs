//! The notes of a core, in the kernel's order.

use object::elf::{NT_AUXV, NT_FILE, NT_FPREGSET, NT_PRPSINFO, NT_PRSTATUS, NT_SIGINFO};
use rankscope_inspect::memory::PAGE;
use rankscope_inspect::registers::{IN_USER_REGS, THREAD_POINTER, UserRegs};
use rankscope_inspect::{Target, ThreadState};
use rankscope_model::end::{Ending, Sender};
use rankscope_model::units::file_name;
use rankscope_record::store_text;

use super::Snapshot;
use crate::arch;
use crate::format::{SignalInfo, process, status};
use crate::remarks::{self, Remarks, SavedEnd};

fn push(notes: &mut Vec<u8>, owner: &[u8], kind: u32, contents: &[u8]) {
    notes.extend([owner.len() as u32 + 1, contents.len() as u32, kind].map(u32::to_le_bytes).as_flattened());
    for (part, end) in [(owner, 1), (contents, 0)] {
        notes.extend(part);
        notes.resize((notes.len() + end).next_multiple_of(4), 0);
    }
}

fn put(bytes: &mut [u8], at: usize, value: &[u8]) {
    bytes[at..at + value.len()].copy_from_slice(value);
}

fn user_regs(thread: &ThreadState) -> UserRegs {
    let mut words = thread.user_regs.unwrap_or_else(arch::blank_registers);
    words[THREAD_POINTER] = thread.thread_pointer.unwrap_or(0);
    for (number, place) in (0..).zip(IN_USER_REGS) {
        words[place] = thread.registers.get(number).unwrap_or(0);
    }
    words
}

fn thread_status(thread: &ThreadState, signal: i32) -> [u8; status::SIZE] {
    let mut bytes = [0; status::SIZE];
    put(&mut bytes, 0, &signal.to_le_bytes());
    put(&mut bytes, status::SIGNAL, &signal.to_le_bytes());
    put(&mut bytes, status::TID, &thread.tid.to_le_bytes());
    put(
        &mut bytes,
        status::REGISTERS,
        user_regs(thread).map(u64::to_le_bytes)[..arch::STATUS_WORDS].as_flattened(),
    );
    bytes[status::HAS_FLOATS] = (thread.vector_state.len() >= arch::BASIC_VECTOR_STATE).into();
    bytes
}

fn process_info(snapshot: &Snapshot) -> [u8; process::SIZE] {
    let mut bytes = [0; process::SIZE];
    put(&mut bytes, process::PID, &snapshot.pid.to_le_bytes());
    store_text(&mut bytes[process::NAME], file_name(&snapshot.target.program).as_bytes());
    store_text(&mut bytes[process::ARGUMENTS], snapshot.arguments.as_bytes());
    bytes
}

/// Only binaries: GDB would read other files as memory, whatever has been written to them since.
fn mapped_files(target: &Target) -> Vec<u8> {
    let files = target.maps.all().iter().filter(|it| it.is_file() && target.module_at(it.start).is_some());
    let table = files.clone().flat_map(|it| [it.start, it.end, it.offset / PAGE]);
    let numbers = [files.clone().count() as u64, PAGE].into_iter().chain(table).flat_map(u64::to_le_bytes);
    numbers.chain(files.flat_map(|it| it.path.bytes().chain([0]))).collect()
}

fn signal_info(ending: &Ending, own_pid: i32) -> Option<SignalInfo> {
    let (code, detail) = match ending {
        Ending::Fault(fault) => (fault.code, fault.address.unwrap_or(0)),
        Ending::Signalled { sender: Sender::Itself, .. } => (-6, own_pid as u64),
        Ending::Signalled { sender: Sender::Process { pid, .. }, .. } => (0, *pid as u64),
        Ending::Signalled { sender: Sender::Kernel, .. } => (0x80, 0),
        _ => (0, 0),
    };
    Some(SignalInfo { number: ending.signal()?.0, code, detail })
}

pub fn of(snapshot: &Snapshot) -> Vec<u8> {
    let mut notes = Vec::new();
    let info = snapshot.end.and_then(|end| signal_info(&end.ending, snapshot.pid));
    for (index, thread) in snapshot.threads.iter().enumerate() {
        push(&mut notes, b"CORE", NT_PRSTATUS, &thread_status(thread, info.map_or(0, |info| info.number)));
        if index == 0 {
            push(&mut notes, b"CORE", NT_PRPSINFO, &process_info(snapshot));
            info.into_iter().for_each(|info| push(&mut notes, b"CORE", NT_SIGINFO, &info.to_bytes()));
            push(&mut notes, b"CORE", NT_AUXV, snapshot.auxiliary_vector);
            push(&mut notes, b"CORE", NT_FILE, &mapped_files(snapshot.target));
        }
        if let Some(basic) = thread.vector_state.get(..arch::BASIC_VECTOR_STATE) {
            push(&mut notes, b"CORE", NT_FPREGSET, basic);
        }
        for (owner, kind, contents) in arch::further_notes(snapshot.target, thread) {
            push(&mut notes, owner, kind, &contents);
        }
    }
    let remarks = Remarks {
        rank: snapshot.rank.0,
        size: snapshot.size,
        stack_limit: snapshot.stack_limit,
        maps: remarks::maps_as_text(&snapshot.target.maps),
        end: snapshot.end.map(SavedEnd::of),
    };
    push(&mut notes, remarks::OWNER, remarks::NOTE_TYPE, &serde_json::to_vec(&remarks).unwrap_or_default());
    notes
}
