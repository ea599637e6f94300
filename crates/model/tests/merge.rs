//! Rank sets behave as sets, and the order in which observations merge changes nothing.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rankscope_model::end::{End, Ending, Moment};
use rankscope_model::stacks::Stack;
use rankscope_model::{Frame, Location, Observation, Owner, Rank, RankSet};

fn set(ranks: &BTreeSet<u32>) -> RankSet {
    ranks.iter().map(|&rank| Rank(rank)).collect()
}

fn ranks() -> impl Strategy<Value = BTreeSet<u32>> {
    prop::collection::btree_set(prop_oneof![0..40_u32, u32::MAX - 3..=u32::MAX], 0..30)
}

/// One rank: the lines of its stack, an address within the line, and perhaps when and how it ended.
type Behaviour = (Vec<u32>, u64, Option<(u64, i32)>);

fn observe(rank: usize, (lines, offset, end): &Behaviour) -> Observation {
    let location = |&line| Location {
        file: Some("a.c".into()),
        line: Some(line),
        offset: Some(*offset),
        ..Default::default()
    };
    let frames: Vec<Frame> = lines
        .iter()
        .map(|it| Frame { location: location(it), owner: Owner::User, ..Default::default() })
        .collect();
    let ranks = RankSet::from(Rank(rank as u32));
    let mut seen = Observation { watched: ranks.clone(), ..Default::default() };
    seen.stacks.add(Stack { ranks: ranks.clone(), frames: frames.clone(), worker: false });
    if let Some((at, status)) = *end {
        seen.add_end(End {
            ranks,
            at: Moment(at),
            ending: Ending::Exit { status },
            frames,
            ..Default::default()
        });
    }
    seen
}

fn merged(parts: impl Iterator<Item = Observation>) -> Observation {
    parts.fold(Observation::default(), |mut all, part| {
        all.merge(part);
        all
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn rank_sets_agree_with_plain_sets(a in ranks(), b in ranks()) {
        let mut union = set(&a);
        union.add(&set(&b));
        prop_assert_eq!(union, set(&(&a | &b)));
        prop_assert_eq!(set(&a).without(&set(&b)), set(&(&a - &b)));
        prop_assert_eq!(set(&a).len(), a.len() as u64);
        prop_assert!(b.iter().all(|rank| set(&a).contains(Rank(*rank)) == a.contains(rank)));
        prop_assert_eq!(set(&a).to_string().parse::<RankSet>().unwrap(), set(&a));
    }

    #[test]
    fn any_tree_of_merges_gives_one_result(
        behaviours in prop::collection::vec((prop::collection::vec(1..3_u32, 1..3), 0..4_u64, prop::option::of((0..3_u64, 1..3_i32))), 1..24),
        fan in 1..6_usize,
    ) {
        let parts: Vec<Observation> = behaviours.iter().enumerate().map(|(rank, it)| observe(rank, it)).collect();
        let in_order = merged(parts.iter().cloned());
        prop_assert_eq!(&merged(parts.rchunks(fan).map(|group| merged(group.iter().cloned()))), &in_order);
        prop_assert_eq!(in_order.stacks.to_vec().iter().map(|stack| stack.ranks.len()).sum::<u64>(), parts.len() as u64);
    }
}
