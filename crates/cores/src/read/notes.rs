//! What a core's notes say of the process and its threads.

use std::collections::HashMap;

use object::elf::{self, NT_AUXV, NT_FILE, NT_FPREGSET, NT_PRPSINFO, NT_PRSTATUS, NT_SIGINFO};
use rankscope_inspect::ThreadState;
use rankscope_inspect::maps::Mapping;
use rankscope_inspect::registers::{USER_WORDS, VECTOR_STATE_BYTES};
use rankscope_record::until_nul;

use crate::arch::STATUS_WORDS;
use crate::format::{SignalInfo, int, process, status, word, word_array, words};
use crate::remarks::{self, Remarks};

#[derive(Default)]
pub struct Notes {
    pub pid: i32,
    /// The one that took the signal comes first.
    pub threads: Vec<ThreadState>,
    /// The first thread's.
    pub signal: i32,
    pub signal_info: Option<SignalInfo>,
    pub auxiliary: HashMap<u64, u64>,
    /// Their permissions are not known.
    pub files: Vec<Mapping>,
    pub is_from_gdb: bool,
    pub remarks: Option<Remarks>,
}

/// Takes one note off the front: its owner, its type and its contents.
fn next_note<'a>(rest: &mut &'a [u8]) -> Option<(&'a [u8], u32, &'a [u8])> {
    let size = |at| Some(int(rest, at)? as u32 as usize);
    let (name_size, size, kind) = (size(0)?, size(4)?, int(rest, 8)? as u32);
    let start = 12 + name_size.next_multiple_of(4);
    let note = (until_nul(rest.get(12..12 + name_size)?), kind, rest.get(start..start + size)?);
    *rest = rest.get(start + size.next_multiple_of(4)..).unwrap_or_default();
    Some(note)
}

fn mapped_files(bytes: &[u8]) -> Option<Vec<Mapping>> {
    let (count, page) = (word(bytes, 0)? as usize, word(bytes, 8)?);
    let (table, names) = bytes[16..].split_at_checked(count.checked_mul(24)?)?;
    let mapping = |(entry, name): (&[u8], &[u8])| {
        let ([start, end, pages], path) = (word_array(entry, 0)?, String::from_utf8_lossy(name));
        (start < end).then_some(Mapping {
            start,
            end,
            offset: pages.checked_mul(page)?,
            path: path.trim_end_matches(" (deleted)").to_owned(),
            deleted: path.ends_with(" (deleted)"),
            ..Mapping::default()
        })
    };
    Some(table.chunks(24).zip(names.split(|&byte| byte == 0)).filter_map(mapping).collect())
}

impl Notes {
    /// Takes the notes of one segment, as far as they are whole.
    pub fn add(&mut self, mut segment: &[u8]) {
        while let Some((owner, kind, bytes)) = next_note(&mut segment) {
            self.add_note(owner, kind, bytes);
        }
    }

    fn add_note(&mut self, owner: &[u8], kind: u32, bytes: &[u8]) -> Option<()> {
        match (owner, kind) {
            (b"CORE", NT_PRSTATUS) => {
                let (stated, mut registers) =
                    (word_array::<STATUS_WORDS>(bytes, status::REGISTERS)?, [0; USER_WORDS]);
                registers[..STATUS_WORDS].copy_from_slice(&stated);
                if self.threads.is_empty() {
                    self.signal = int(bytes, status::SIGNAL)? & 0xffff;
                }
                self.threads.push(ThreadState::from_user_regs(
                    int(bytes, status::TID)?,
                    registers,
                    Vec::new(),
                ));
            }
            (b"CORE", NT_FPREGSET)
            | (b"LINUX", elf::NT_X86_XSTATE)
            | (remarks::OWNER, remarks::VECTOR_NOTE_TYPE) => {
                let state = &mut self.threads.last_mut()?.vector_state;
                if bytes.len() > state.len() {
                    *state = bytes[..bytes.len().min(VECTOR_STATE_BYTES)].to_vec();
                }
            }
            (b"LINUX", elf::NT_ARM_TLS) => self.threads.last_mut()?.thread_pointer = word(bytes, 0),
            // GDB writes one for each thread.
            (b"CORE", NT_SIGINFO) if self.threads.len() <= 1 => self.signal_info = SignalInfo::parse(bytes),
            (b"CORE", NT_PRPSINFO) => self.pid = int(bytes, process::PID)?,
            (b"CORE", NT_AUXV) => {
                let entries: Vec<u64> = words(bytes).take(512).collect();
                self.auxiliary = entries.as_chunks().0.iter().map(|&[key, value]| (key, value)).collect();
            }
            (b"CORE", NT_FILE) => self.files = mapped_files(bytes)?,
            (b"GDB", _) => self.is_from_gdb = true,
            (remarks::OWNER, remarks::NOTE_TYPE) => self.remarks = serde_json::from_slice(bytes).ok(),
            _ => {}
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]
        #[test]
        fn a_note_of_any_bytes_yields_no_more_than_it_holds(
            kind in prop::sample::select(vec![NT_PRSTATUS, NT_FPREGSET, NT_SIGINFO, NT_PRPSINFO, NT_AUXV, NT_FILE]),
            count in prop_oneof![0..20_u64, any::<u64>()],
            rest in prop::collection::vec(any::<u8>(), 0..500),
        ) {
            let bytes = [&count.to_le_bytes()[..], &rest].concat();
            let mut notes = Notes::default();
            notes.add_note(b"CORE", kind, &bytes);
            notes.add(&bytes);
            prop_assert!(notes.files.len() <= bytes.len() / 24);
            prop_assert!(notes.files.iter().all(|file| file.start < file.end));
        }
    }
}
