//! Replays the faults of `programs/addresses.cu`, recorded on an H100 with `-G` (AG) and with `-O3` (AO).
//!
//! Beside each dump, NAME.truth has the first and the last guilty thread, and the address of the first.

mod support;

use std::path::Path;

use rankscope_sass::{Lane, Scene};
use support::dump::Dump;

/// What these dumps no longer hold: the guilty threads, and only the address.
const WITHOUT_THREAD: [&str; 4] = ["AG_chase", "AG_tiled", "AO_chase", "AO_scatter"];
const WITHOUT_ADDRESS: [&str; 4] = ["AG_counted", "AG_indirect", "AG_restricted", "AO_looped"];

fn check(path: &Path) {
    let name = path.file_stem().unwrap().to_str().unwrap();
    let truth = std::fs::read_to_string(path.with_extension("truth")).unwrap();
    let [first, last, address] = truth.split_whitespace().collect::<Vec<_>>()[..] else { panic!("{truth}") };
    let threads: Vec<u32> = (first.parse().unwrap()..=last.parse().unwrap()).collect();
    let address = u64::from_str_radix(&address[2..], 16).unwrap();

    let file = std::fs::read(path).unwrap();
    let dump = Dump::new(&file);
    let warp = dump.faulted_warp().unwrap();
    let listing =
        dump.cubins().find_map(|cubin| support::disassembler().list(cubin, warp.error_pc).ok()).unwrap();
    let lanes: Vec<&dyn Lane> = warp.threads.iter().map(|thread| thread as _).collect();
    let [shared_window, local_window] = warp.windows;
    let (exception, shared_bytes) = (warp.exception, warp.shared_bytes);
    let scene = Scene { exception, shared_window, local_window, shared_bytes, is_mapped: &|_| None };
    let blame = match listing.blame(warp.error_pc, &lanes, &scene) {
        Ok(blame) => blame,
        Err(why) => return assert!(WITHOUT_THREAD.contains(&name), "{name}: {why}"),
    };
    let guilty: Vec<_> = blame.culprits.iter().map(|it| lanes[it.index].thread_index()[0]).collect();
    assert_eq!(guilty, threads, "{name}");
    match blame.culprits[0].replay.address {
        Some(found) => assert_eq!(found, address, "{name}"),
        None => assert!(WITHOUT_ADDRESS.contains(&name), "{name} has no address"),
    }
    let words = listing.at(warp.error_pc).unwrap().fault(exception, Some(blame.culprits[0].flaw));
    let expected = match &name[3..] {
        "branched" => "4-byte write through a null pointer",
        "vectors" => "misaligned 16-byte read",
        "counted" => "4-byte atomic operation on an invalid address",
        "tiled" => "4-byte read outside the block's shared memory",
        "bytes" => "1-byte read from an invalid address",
        _ => &words,
    };
    assert_eq!(words, expected, "{name}");
}

#[test]
fn guilty_threads_and_addresses_are_right_or_unknown() {
    let folder = support::unpacked("tests/recorded/addresses.tar.xz");
    support::files_in(folder.path(), "nvcudmp").iter().for_each(|path| check(path));
}
