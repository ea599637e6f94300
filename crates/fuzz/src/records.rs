//! The memory that the probe shares with its agent, on which a program can scribble.

use std::path::Path;

use rankscope_check::Checker;
use rankscope_inspect::Memory;
use rankscope_model::waits::Standstill;
use rankscope_model::{Observation, Rank, RankSet};
use rankscope_mpi::Source;
use rankscope_record::layout::abi;
use rankscope_waits::{Analysis, Digest, Job, Outline, Rigour, View};

use crate::{Target, damage, judge, named, show};

struct Copy<'a>(&'a [u8]);

impl Memory for Copy<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let bytes = self.0.get(address as usize..).and_then(|rest| rest.get(..buffer.len()));
        bytes.inspect(|bytes| buffer.copy_from_slice(bytes)).map_or(0, <[u8]>::len)
    }
}

fn records(samples: &Path) -> Vec<Vec<u8>> {
    named(samples, "record").into_iter().map(|path| std::fs::read(path).unwrap()).collect()
}

fn job_of(records: &[Vec<u8>]) -> Job {
    let view =
        |bytes| View { record: Source { memory: &Copy(bytes), address: 0 }.read(), threads: Vec::new() };
    Job {
        size: records.len() as u32,
        ranks: (0..).map(Rank).zip(records.iter().map(|it| view(it))).collect(),
    }
}

fn observe(job: &Job, rigour: Rigour) -> Observation {
    let (analysis, nowhere) = (Analysis::of(job, rigour), |_, _: &[u64]| None);
    let digest = Digest::of(job, rigour, |_, address| address);
    let outline = Outline::of(&digest, job.size, rigour);
    let reading = outline.read(&RankSet::default());
    drop((outline.proof(), reading.blame(&analysis, &nowhere), reading.waits(&analysis, &nowhere)));
    drop((analysis.stuck(), analysis.mishap(Rank(0), None, &nowhere)));
    let (blame, mut waits) = (analysis.blame(&nowhere), analysis.waits(&nowhere));
    waits.clues = blame.clues;
    let standstill =
        Standstill { blamed: blame.threads.iter().map(|it| it.0).collect(), ..Standstill::default() };
    Observation { size: job.size, waits, standstill: Some(standstill), ..Observation::default() }
}

pub fn standstill(samples: &Path) -> Observation {
    let job = job_of(&records(samples));
    assert!(!Analysis::of(&job, Rigour::Proof).stuck().is_empty(), "the sample is a deadlock");
    observe(&job, Rigour::Proof)
}

pub fn waits(samples: &Path) -> Target {
    let mut records = records(samples);
    let lines: Vec<_> = records.iter().map(|it| damage::busy_lines(it)).collect();
    Box::new(move |input| {
        let (rigour, changes) = damage::changes(input, 2);
        let mut undo = Vec::new();
        for (change, rank) in changes.zip((0..records.len()).cycle().skip(input.len() % 8)) {
            let (at, mut bytes) = change.patch(&records[rank], &lines[rank]);
            records[rank][at..][..bytes.len()].swap_with_slice(&mut bytes);
            undo.push((rank, at, bytes));
        }
        show(&judge(observe(&job_of(&records), [Rigour::Proof, Rigour::Suspicion][rigour])));
        for (rank, at, bytes) in undo.into_iter().rev() {
            records[rank][at..][..bytes.len()].copy_from_slice(&bytes);
        }
    })
}

/// The events of `--check mpi`. Most of their fields are small, so a byte stands for half a word.
pub fn events() -> Target {
    Box::new(|mut input| {
        let mut checker = Checker::new(abi::OPEN_MPI, 2, RankSet::below(2));
        let half = |byte: u8| u64::from(if byte == 0x7f { i32::MAX } else { i32::from(byte as i8) } as u32);
        while let Some((&[kind, function, length], rest)) = input.split_first_chunk() {
            let (body, rest) = rest.split_at(rest.len().min(usize::from(length % 32) * 2));
            let head = u64::from(kind / 2 % 16) | u64::from(function) << 16 | (body.len() as u64 / 2) << 48;
            let words = body.chunks_exact(2).map(|pair| half(pair[0]) | half(pair[1]) << 32);
            checker.feed(
                Rank((kind % 2).into()),
                &[head].into_iter().chain(words).collect::<Vec<_>>(),
                &mut Vec::new(),
            );
            checker.catch_up();
            input = rest;
        }
        checker.verdict(true);
    })
}
