//! Feeds the real merge and wire code with the stacks of a SIMULATED job, in one process.
//!
//!     cargo bench -p rankscope-tree --bench tree -- [NODES [RANKS_PER_NODE]]
//!
//! Each agent's work is timed. The critical path is the longest chain of it, with a fixed latency and
//! bandwidth for each link. Reading the stacks on the nodes is not part of it.

use std::time::{Duration, Instant};

use rankscope_model::stacks::Stack;
use rankscope_model::{Frame, Location, Observation, Rank};
use rankscope_tree::wire::{self, Session};
use rankscope_tree::{Nodes, parent_of};

const LATENCY: Duration = Duration::from_micros(100);
const BYTES_PER_SECOND: f64 = 125e6;
const DEPTH: u32 = 20;

struct Delivery {
    at: Duration,
    bytes: Vec<u8>,
    receiver: Session,
}

fn stack(ranks: impl Iterator<Item = u32>, place: u32) -> Stack {
    let frame = |depth| Frame {
        location: Location {
            file: Some(format!("/home/user/solver/src/layer_{depth}.c")),
            line: Some(100 + if depth < 4 { place } else { depth }),
            function: Some(format!("function_at_depth_{depth}")),
            ..Location::default()
        },
        ..Frame::default()
    };
    Stack { ranks: ranks.map(Rank).collect(), frames: (0..DEPTH).map(frame).collect(), worker: false }
}

/// Each node's first rank is at one place, and its others are at one of seven more.
fn observe(node: u32, ranks_per_node: u32) -> Observation {
    let ranks = node * ranks_per_node..(node + 1) * ranks_per_node;
    let mut seen = Observation { watched: ranks.clone().map(Rank).collect(), ..Observation::default() };
    seen.stacks.add(stack(ranks.clone().take(1), 0));
    seen.stacks.add(stack(ranks.skip(1), 1 + node % 7));
    seen
}

fn connect() -> [Session; 2] {
    let mut ends = [true, false].map(|is_caller| Session::new(&[1; 32], "", is_caller).unwrap());
    for from in [0, 1] {
        let greeting = std::mem::take(&mut ends[from].outgoing);
        ends[1 - from].receive(&greeting).unwrap();
    }
    ends
}

/// Returns when the last of them is merged.
fn merge(whole: &mut (Nodes, Observation), mut deliveries: Vec<Delivery>) -> Duration {
    deliveries.sort_by_key(|it| it.at);
    deliveries.into_iter().fold(Duration::ZERO, |clock, mut delivery| {
        let started = Instant::now();
        let message = delivery.receiver.receive(&delivery.bytes).unwrap().remove(0);
        let (nodes, seen): (Nodes, Observation) = wire::decode(&message).unwrap();
        whole.0.extend(nodes);
        whole.1.merge(seen);
        clock.max(delivery.at) + started.elapsed()
    })
}

fn main() {
    let argument = |index, default| {
        std::env::args()
            .filter(|it| it != "--bench")
            .nth(index)
            .map_or(default, |it| it.parse().expect("a number"))
    };
    let (count, ranks_per_node): (u32, u32) = (argument(1, 8192), argument(2, 128));
    // Agents join in no order, which scatters the ranks of each subtree.
    let mut nodes: Vec<u32> = (0..count).collect();
    nodes.sort_by_key(|node| node.wrapping_mul(0x9e37_79b9));
    let mut inboxes: Vec<Vec<Delivery>> = nodes.iter().map(|_| Vec::new()).collect();
    let (mut at_root, mut largest) = (Vec::new(), 0);
    for (position, &node) in nodes.iter().enumerate().rev() {
        let mut whole = (Nodes::from([position as u32]), observe(node, ranks_per_node));
        let merged_at = merge(&mut whole, std::mem::take(&mut inboxes[position]));
        let ([mut sender, receiver], started) = (connect(), Instant::now());
        sender.send(&wire::encode(&whole).unwrap()).unwrap();
        let (work, bytes) = (started.elapsed(), sender.outgoing);
        largest = largest.max(bytes.len());
        // The question has come down the same link.
        let at =
            merged_at + work + 2 * LATENCY + Duration::from_secs_f64(bytes.len() as f64 / BYTES_PER_SECOND);
        parent_of(position).map_or(&mut at_root, |parent| &mut inboxes[parent]).push(Delivery {
            at,
            bytes,
            receiver,
        });
    }
    let mut whole = Default::default();
    let path = merge(&mut whole, at_root);
    let ranks: u64 = whole.1.stacks.to_vec().iter().map(|it| it.ranks.len()).sum();
    assert_eq!(ranks, u64::from(count) * u64::from(ranks_per_node));
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or("unknown").trim();
    println!("SIMULATED: {ranks} ranks on {count} nodes");
    println!("critical path    {:.1} ms", path.as_secs_f64() * 1e3);
    println!("largest message  {:.1} kB", largest as f64 / 1e3);
    println!("peak memory      {peak}, for the whole simulation");
}
