//! Variables that a small dump leaves out come from the host's copies or from the cubin, and say so.

use std::fs::File;
use std::io::{Read, Write};

use rankscope_cuda::{HostFacts, RecordedCopy};
use rankscope_inspect::Context;
use rankscope_model::Rank;
use rankscope_observe::Observer;

const DUMP: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../rankscope/tests/gpu_dumps/constant_and_locals.nvcudmp.xz");
/// The addresses of `v`, `steps_done` and `out[0]` in it.
const CONSTANT: u64 = 0x7fa7_abe0_0000;
const GLOBAL: u64 = 0x7fa7_abe0_0100;
const HEAP: u64 = 0x7fa7_91a0_0000;

fn values(copies: Vec<RecordedCopy>) -> Vec<String> {
    let mut bytes = Vec::new();
    lzma_rust2::XzReader::new(File::open(DUMP).unwrap(), true).read_to_end(&mut bytes).unwrap();
    let table = u64::from_le_bytes(bytes[40..48].try_into().unwrap()) as usize;
    let global_memory = bytes[table..].chunks_exact_mut(64).filter(|header| header[4..8] == [2, 0, 0, 0x80]);
    global_memory.for_each(|header| header.fill(0));
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(&bytes).unwrap();

    let prints = ["pow(v, 2)", "weights[2]", "steps_done", "*out", "x"].map(str::to_owned).to_vec();
    let observer = Observer { context: Context::new(&[], &[]), prints, job_started: None };
    let end = rankscope_cuda::examine(
        &observer,
        file.path(),
        Rank(0),
        &HostFacts { copies, ..HostFacts::default() },
    );
    let variables =
        end.unwrap().readings.variables.into_iter().filter(|it| observer.prints.contains(&it.name));
    variables
        .map(|it| format!("{} {}", it.value, it.note.unwrap_or_default().split([':', ',']).next().unwrap()))
        .collect()
}

#[test]
fn the_latest_copy_counts_and_only_for_variables() {
    let copy = |address, bytes: &[u8]| RecordedCopy { address, bytes: bytes.to_vec() };
    let copies = vec![
        copy(CONSTANT, &5_f64.to_le_bytes()),
        copy(CONSTANT, &3_f64.to_le_bytes()),
        copy(GLOBAL, &7_i32.to_le_bytes()),
        copy(HEAP, &1_f64.to_le_bytes()),
    ];
    let expected = [
        "9 from the recorded copy",
        "0.25 its initial value",
        "7 from the recorded copy",
        "<not in the dump> ",
        "4 ",
    ];
    assert_eq!(values(copies), expected);
}

#[test]
fn without_copies_only_constants_have_a_value() {
    let expected =
        ["0 its initial value", "0.25 its initial value", "<not in the dump> ", "<not in the dump> ", "4 "];
    assert_eq!(values(Vec::new()), expected);
}
