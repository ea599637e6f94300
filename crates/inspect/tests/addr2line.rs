//! Our reading of large, optimised programs from Debian agrees with `llvm-addr2line`'s.
//! Needs the packages `libc6-dbg`, `python3-dbg`, `binutils-x86-64-linux-gnu-dbg` and `llvm`.

use std::io::Write;
use std::path::Path;
use std::process::Command;

use rankscope_inspect::dwarf::normalize;
use rankscope_inspect::{Binaries, ElfAddr};

const ADDRESSES: usize = 4000;

/// A function's name, and its file and line, from the innermost inlined one outwards.
type Chain = Vec<(String, String)>;

fn ask_addr2line(path: &str, addresses: &[u64]) -> Vec<Chain> {
    let mut list = tempfile::NamedTempFile::new().unwrap();
    addresses.iter().for_each(|address| writeln!(list, "{address:#x}").unwrap());
    let mut command = Command::new("llvm-addr2line");
    let output = command
        .args(["-a", "-i", "--functions=short", "-e", path])
        .stdin(list.reopen().unwrap())
        .output()
        .unwrap();
    let chain = |text: &str| {
        let lines: Vec<&str> = text.lines().skip(1).collect();
        lines
            .chunks(2)
            .map(|pair| (pair[0].to_owned(), pair[1].split(" (").next().unwrap().to_owned()))
            .collect()
    };
    format!("\n{}", String::from_utf8_lossy(&output.stdout)).split("\n0x").skip(1).map(chain).collect()
}

fn compare(path: &str) {
    let binary = Binaries::new(&[]).open(Path::new(path)).unwrap();
    let size = std::fs::metadata(path).unwrap().len();
    // A stride that is prime reaches all over the file; programs that are not PIE start at 4 MB.
    let candidates = (0..size).map(|step| step * 7919 % size).flat_map(|offset| [offset, offset + (4 << 20)]);
    let addresses: Vec<u64> =
        candidates.filter(|&it| binary.function_at(ElfAddr(it)).is_some()).take(ADDRESSES).collect();
    let (mut compared, mut inlined, mut differences) = (0, 0, Vec::new());
    for (&address, expected) in addresses.iter().zip(ask_addr2line(path, &addresses)) {
        let frames = binary.source_frames(ElfAddr(address));
        if frames.is_empty() && expected[0].1.ends_with(":0") {
            continue;
        }
        let agrees =
            |(frame, (function, place)): (&rankscope_inspect::dwarf::SourceFrame, &(String, String))| {
                let name = frame.scopes.first().and_then(|function| function.name());
                // The two join relative folders in different ways, so only the file's own name is compared.
                let tail = |place: &str| normalize(place).rsplit('/').next().unwrap().to_owned();
                let ours =
                    frame.line.map_or("??:0".to_owned(), |line| format!("{}:{}", line.file.path, line.line));
                // Routines in assembler have several names, and the peer cannot read those that `dwz` has moved.
                (name.unwrap_or("??") == function || place.contains(".S:") || function == "??")
                    && tail(&ours) == tail(place)
            };
        if frames.len() != expected.len() || !frames.iter().zip(&expected).all(agrees) {
            let ours: Vec<_> = frames.iter().map(|frame| (&frame.function, frame.line)).collect();
            differences.push(format!("{address:#x}: {ours:?}, not {expected:?}"));
        }
        compared += 1;
        inlined += usize::from(frames.len() > 1);
    }
    println!("{path}: {compared} addresses, {inlined} in inlined code");
    assert!(compared > ADDRESSES / 2 && inlined > ADDRESSES / 20, "is the debug info of {path} installed?");
    assert!(
        differences.is_empty(),
        "{} differences:\n{}",
        differences.len(),
        differences[..differences.len().min(8)].join("\n")
    );
}

#[test]
fn glibc() {
    compare("/usr/lib/x86_64-linux-gnu/libc.so.6");
}

#[test]
fn cpython() {
    compare("/usr/bin/python3");
}

#[test]
fn the_gold_linker() {
    compare("/usr/bin/x86_64-linux-gnu-ld.gold");
}
