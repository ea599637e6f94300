//! Cores, GPU dumps and executables.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rankscope_inspect::elf::Places;
use rankscope_inspect::{Binaries, Context};
use rankscope_observe::Observer;
use tempfile::NamedTempFile;

use crate::damage::{self, Change};
use crate::{Target, judge, named, observer, show};

struct Sample {
    bytes: Vec<u8>,
    lines: Vec<usize>,
    copy: NamedTempFile,
}

impl Sample {
    fn of(path: &Path) -> Self {
        let (bytes, copy) = (fs::read(path).unwrap(), NamedTempFile::new().unwrap());
        fs::write(&copy, &bytes).unwrap();
        Self { lines: damage::busy_lines(&bytes), bytes, copy }
    }

    fn while_damaged(&self, changes: impl Iterator<Item = Change>, read: impl FnOnce(PathBuf)) {
        let write = |at: usize, bytes: &[u8]| self.copy.as_file().write_all_at(bytes, at as u64).unwrap();
        let patches: Vec<_> = changes.map(|change| change.patch(&self.bytes, &self.lines)).collect();
        patches.iter().for_each(|(at, new)| write(*at, new));
        read(self.copy.path().to_owned());
        patches.iter().for_each(|(at, new)| write(*at, &self.bytes[*at..][..new.len()]));
    }
}

fn explain(dump: PathBuf, observer: &Observer) {
    if let Ok(seen) = rankscope_cores::observe(&[dump], &[], observer) {
        show(&judge(seen));
    }
}

pub fn dumps(paths: &[PathBuf]) -> Target {
    let (samples, observer): (Vec<_>, _) = (paths.iter().map(|path| Sample::of(path)).collect(), observer());
    Box::new(move |input| {
        let (which, changes) = damage::changes(input, samples.len());
        samples[which].while_damaged(changes, |dump| explain(dump, &observer));
    })
}

/// The core is whole, and its program is damaged.
pub fn programs(samples: &Path) -> Target {
    let samples: Vec<_> =
        named(samples, "exe").iter().map(|path| (Sample::of(path), path.with_extension("core"))).collect();
    Box::new(move |input| {
        let (which, changes) = damage::changes(input, samples.len());
        let (program, core) = &samples[which];
        program.while_damaged(changes, |program| {
            let binaries = Binaries::in_places(&[], Places { files: vec![program], ..Places::default() });
            explain(core.clone(), &Observer { context: Context::with_binaries(&[], binaries), ..observer() });
        });
    })
}
