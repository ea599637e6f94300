//! Damaged dumps give a finding or an error, and never a panic. `MUTATIONS=100000` goes on for longer.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rankscope_cuda::{Dump, HostFacts};
use rankscope_inspect::{Context, source};
use rankscope_model::{Observation, Rank};
use rankscope_observe::Observer;

const DUMPS: [&str; 9] = [
    "G_calls",
    "G_assert",
    "omp_f",
    "device_malloc_returns_null",
    "constant_and_locals",
    "optimised_inlined_load",
    "waits_for_flag_never_set",
    "call_through_bad_pointer",
    "warp_already_exited",
];
const PRINTS: [&str; 6] = ["*this", "pow(v, 2)", "tile", "history[1]", "$R4", "threadIdx"];
const CUBIN: usize = 0x8000_0007;

/// SplitMix64
struct Random(u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) as usize % limit
    }
}

/// The parts that are parsed: headers, tables, and the sections of the program's own cubin.
fn parts(file: &[u8], start: usize) -> Vec<Range<usize>> {
    let number =
        |at: usize, size| file[at..at + size].iter().rev().fold(0, |sum, &it| sum << 8 | usize::from(it));
    let (mut found, mut last_cubin) = (Vec::new(), None);
    found.push(start..start + 64);
    for header in (0..number(start + 60, 2)).map(|index| start + number(start + 40, 8) + 64 * index) {
        let (offset, size) = (start + number(header + 24, 8), number(header + 32, 8));
        if number(header + 4, 4) == CUBIN {
            last_cubin = Some(offset);
        } else if (1..1 << 16).contains(&size) && offset + size <= file.len() {
            found.extend([header..header + 64, offset..offset + size, offset..offset + size]);
        }
    }
    found.extend(last_cubin.into_iter().flat_map(|cubin| parts(file, cubin)));
    found
}

/// Whether it still gives a finding.
fn examine(file: &File) -> bool {
    let prints = PRINTS.map(str::to_owned).to_vec();
    let observer = Observer { context: Context::new(&[], &[]), prints, job_started: None };
    let end = Dump::from_file(file).and_then(|dump| dump.examine(&observer, Rank(0), &HostFacts::default()));
    let seen = Observation { ends: end.into_iter().collect(), ..Observation::default() };
    !rankscope_diagnose::diagnose(&seen).is_empty()
}

#[test]
fn no_damage_to_a_dump_brings_a_panic() {
    // SAFETY: this is the only test of its process, so no other thread reads the environment.
    unsafe { std::env::set_var("RANKSCOPE_NVDISASM", "") };
    let tests = Path::new(env!("CARGO_MANIFEST_DIR")).join("../rankscope/tests");
    source::set_moved_folders(
        ["/tmp/case", "/tmp/src"].map(|old| (old.into(), tests.join("programs/gpu_dumps"))).to_vec(),
    );
    let rounds = std::env::var("MUTATIONS").map_or(200, |rounds| rounds.parse().unwrap());
    for name in DUMPS {
        let (mut bytes, packed) =
            (Vec::new(), File::open(tests.join(format!("gpu_dumps/{name}.nvcudmp.xz"))));
        lzma_rust2::XzReader::new(packed.unwrap(), true).read_to_end(&mut bytes).unwrap();
        let (file, parts, mut random) = (tempfile::tempfile().unwrap(), parts(&bytes, 0), Random(5));
        file.write_all_at(&bytes, 0).unwrap();
        let mut findings = 0;
        for _ in 0..rounds {
            let mut damage = |_| {
                let part = &parts[random.below(parts.len())];
                let at = part.start + random.below(part.len());
                let new = match random.below(4) {
                    0 => vec![0; 1 + random.below(8)],
                    1 => vec![0xff; 1 + random.below(16)],
                    2 => vec![bytes[at] ^ (1 << random.below(8))],
                    _ => vec![random.below(256) as u8],
                };
                let length = new.len().min(bytes.len() - at);
                file.write_all_at(&new[..length], at as u64).unwrap();
                at..at + length
            };
            let damaged: Vec<_> = (0..12).map(&mut damage).collect();
            findings += usize::from(examine(&file));
            damaged
                .into_iter()
                .for_each(|it| file.write_all_at(&bytes[it.clone()], it.start as u64).unwrap());
        }
        assert!(findings > rounds / 3, "{name}: only {findings} of {rounds} got as far as a finding");
        // Everything but global memory is near the end.
        for length in
            (bytes.len().saturating_sub(400_000)..bytes.len()).rev().step_by(9973).chain((0..80).rev())
        {
            file.set_len(length as u64).unwrap();
            examine(&file);
        }
    }
}
