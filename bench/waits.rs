//! Feeds the real deadlock analysis with the records of a SIMULATED job, in one process.
//!
//!     cargo bench -p rankscope-waits --bench waits -- [NODES]
//!
//! Each node digests its 128 ranks' records, and the digests pass through the real wire code and merge up
//! the tree. What is timed is the root's work: taking in its children's messages, and the analysis up to
//! the blame and the words for it.

#[path = "../crates/waits/tests/recorder/mod.rs"]
mod recorder;

use std::time::Instant;

use rankscope_model::waits::Shape;
use rankscope_model::{Rank, RankSet};
use rankscope_mpi::raw::ABSENT;
use rankscope_mpi::raw::functions::Id;
use rankscope_tree::{parent_of, wire};
use rankscope_waits::{Analysis, Digest, Job, Outline, Rigour, View};
use recorder::{Recorder, call};

const RANKS_PER_NODE: u32 = 128;
/// The rank with the bug, where only one has it.
const CULPRIT: u32 = 777;
const GOOD_STEPS: i32 = 1000;

/// Each receives from the next before it sends.
fn ring(rank: u32, size: u32) -> View {
    let mut recorder = Recorder::new(rank, size);
    let receive = recorder.post(Id::MPI_Recv, ((rank + 1) % size) as i32, 0);
    recorder.finish(Some(receive), &[])
}

/// The culprit has skipped a barrier, and is in `MPI_Finalize`.
fn missing(rank: u32, size: u32) -> View {
    let mut recorder = Recorder::new(rank, size);
    let current = if rank == CULPRIT {
        call(Id::MPI_Finalize, ABSENT, ABSENT)
    } else {
        recorder.collective(Id::MPI_Barrier)
    };
    recorder.finish(Some(current), &[])
}

/// Six receives and six sends in each step, on a periodic grid. The culprit has asked for a wrong tag, and
/// each other rank has got as many steps further as it is away from there.
fn halo(rank: u32, size: u32) -> View {
    let rows = (size / RANKS_PER_NODE).min(128);
    let axes =
        [(1, RANKS_PER_NODE), (RANKS_PER_NODE, rows), (RANKS_PER_NODE * rows, size / RANKS_PER_NODE / rows)];
    let along = |rank: u32, (stride, length): (u32, u32)| rank / stride % length;
    let apart = |axis: (u32, u32)| {
        Some(along(rank, axis).abs_diff(along(CULPRIT, axis))).map_or(0, |it| it.min(axis.1 - it))
    };
    let steps = GOOD_STEPS + axes.into_iter().map(apart).sum::<u32>() as i32;
    let (mut recorder, mut requests) = (Recorder::new(rank, size), Vec::new());
    for (direction, axis @ (stride, length)) in (0..).zip(axes.into_iter().flat_map(|it| [it, it])) {
        let there = (along(rank, axis) + if direction % 2 == 0 { 1 } else { length - 1 }) % length;
        let peer = (rank - along(rank, axis) * stride + there * stride) as i32;
        recorder.received(peer, direction ^ 1, steps);
        let tag = if rank == CULPRIT && direction == 0 { 99 } else { direction ^ 1 };
        requests.push(recorder.post(Id::MPI_Irecv, peer, tag));
        requests.push(recorder.send(Id::MPI_Isend, peer, direction, steps + 1));
    }
    recorder.finish(Some(call(Id::MPI_Waitall, ABSENT, ABSENT)), &requests)
}

fn merged(mut digest: Digest, messages: Vec<Vec<u8>>) -> Digest {
    messages.iter().for_each(|message| digest.merge(wire::decode(message).unwrap()));
    digest
}

fn measure(name: &str, count: u32, view: fn(u32, u32) -> View, guilty: RankSet) {
    let size = count * RANKS_PER_NODE;
    let job = |ranks: &mut dyn Iterator<Item = u32>| Job {
        size,
        ranks: ranks.map(|it| (Rank(it), view(it, size))).collect(),
    };
    // Agents join in no order, which scatters the ranks of each subtree.
    let mut nodes: Vec<u32> = (0..count).collect();
    nodes.sort_by_key(|node| node.wrapping_mul(0x9e37_79b9));
    let (mut inboxes, mut at_root, mut largest) = (vec![Vec::new(); nodes.len()], Vec::new(), 0);
    for (position, &node) in nodes.iter().enumerate().rev() {
        let own = job(&mut (node * RANKS_PER_NODE..(node + 1) * RANKS_PER_NODE));
        let digest =
            merged(Digest::of(&own, Rigour::Proof, |_, site| site), std::mem::take(&mut inboxes[position]));
        let message = wire::encode(&digest).unwrap();
        largest = largest.max(message.len());
        parent_of(position).map_or(&mut at_root, |parent| &mut inboxes[parent]).push(message);
    }
    let started = Instant::now();
    let digest = merged(Digest::default(), at_root);
    let merged_at = started.elapsed();
    let outline = Outline::of(&digest, size, Rigour::Proof);
    let (proof, proven_at) = (outline.proof().expect("a deadlock"), started.elapsed());
    let reading = outline.read(&RankSet::default());
    let focus = job(&mut reading.focus.iter().map(|rank| rank.0));
    let close = Analysis::of(&focus, Rigour::Proof);
    let (blame, waits) = (reading.blame(&close, &|_, _| None), reading.waits(&close, &|_, _| None));
    let total = started.elapsed();
    assert!(matches!(blame.shape, Shape::Deadlock { is_proven: true, .. }));
    assert_eq!((proof.stuck.len(), reading.blamed), (size.into(), guilty));
    assert_eq!(waits.waiters.iter().map(|it| it.ranks.len()).sum::<u64>(), size.into());
    let [total, merging, proving, blaming] =
        [total, merged_at, proven_at - merged_at, total - proven_at].map(|it| it.as_millis());
    println!(
        "{name:<34} {total:>5} ms (merge {merging}, proof {proving}, blame {blaming}), largest message {:.0} kB",
        largest as f64 / 1e3
    );
}

fn main() {
    let count: u32 =
        std::env::args().filter(|it| it != "--bench").nth(1).map_or(8192, |it| it.parse().expect("a number"));
    assert!(count >= 8 && count.is_power_of_two(), "the nodes must be a power of two, from 8");
    println!("SIMULATED: deadlocks of {} ranks on {count} nodes", count * RANKS_PER_NODE);
    measure("a ring of receives", count, ring, RankSet::below(count * RANKS_PER_NODE));
    measure("one rank missing from a barrier", count, missing, Rank(CULPRIT).into());
    measure("halo exchange with a wrong tag", count, halo, Rank(CULPRIT).into());
}
