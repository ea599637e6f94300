//! Works out the tags of unmatched messages from the difference of two tallies.

use rankscope_mpi::raw::Tally;

const MOST_TRIES: u32 = 20_000;
const MOST_CANDIDATES: usize = 512;

/// The tag of all of them, if they have but one.
pub fn sole_tag(difference: Tally) -> Option<i32> {
    // The sum may have wrapped, where tags are large or many.
    let sums = (0..u64::from(difference.count).min(64)).map(|wraps| wraps << 32 | u64::from(difference.tags));
    sums.filter_map(|sum| i32::try_from(sum / u64::from(difference.count)).ok()).find(|&tag| {
        let mut same = Tally::default();
        same.add(tag, difference.count as i32);
        same == difference
    })
}

fn search(difference: Tally, candidates: &[i32], tries: &mut u32) -> Option<Vec<(i32, u32)>> {
    if let Some(tag) = sole_tag(difference) {
        return Some(vec![(tag, difference.count)]);
    }
    for (index, &tag) in candidates.iter().enumerate().filter(|_| difference.count > 1) {
        *tries = tries.checked_sub(1)?;
        let mut rest = difference;
        rest.add(tag, -1);
        if let Some(mut tags) = search(rest, &candidates[index + 1..], tries) {
            match tags.iter_mut().find(|(known, _)| *known == tag) {
                Some((_, count)) => *count += 1,
                None => tags.push((tag, 1)),
            }
            return Some(tags);
        }
    }
    None
}

/// Each tag with its number of messages, or `None` if they cannot be told. `recent` gives the tags of
/// the latest sends, the latest first: unmatched messages are mostly among those.
pub fn tags(difference: Tally, recent: impl FnOnce() -> Vec<i32>) -> Option<Vec<(i32, u32)>> {
    if difference.count as i32 <= 0 {
        return (difference == Tally::default()).then(Vec::new);
    }
    if let Some(tag) = sole_tag(difference) {
        return Some(vec![(tag, difference.count)]);
    }
    let recent = recent();
    search(difference, &recent[..recent.len().min(MOST_CANDIDATES)], &mut MOST_TRIES.clone())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    fn difference(messages: &[(i32, bool)]) -> (Tally, BTreeMap<i32, u32>) {
        let (mut sent, mut received, mut left) = (Tally::default(), Tally::default(), BTreeMap::new());
        for &(tag, is_received) in messages {
            sent.add(tag, 1);
            match is_received {
                true => received.add(tag, 1),
                false => *left.entry(tag).or_default() += 1,
            }
        }
        (sent.less(received), left)
    }

    fn tag() -> impl Strategy<Value = i32> {
        prop_oneof![0..6, 0..i32::MAX]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]
        #[test]
        fn tags_among_recent_sends_are_found(messages in prop::collection::vec((tag(), any::<bool>()), 0..12)) {
            let (difference, left) = difference(&messages);
            let found = tags(difference, || messages.iter().map(|it| it.0).collect());
            prop_assert_eq!(found.map(BTreeMap::from_iter), Some(left));
        }

        #[test]
        fn without_those_they_are_right_or_unknown(messages in prop::collection::vec((tag(), any::<bool>()), 0..40)) {
            let (difference, left) = difference(&messages);
            match tags(difference, || (0..4).collect()) {
                Some(found) => prop_assert_eq!(BTreeMap::from_iter(found), left),
                None => prop_assert!(left.len() > 1),
            }
        }
    }
}
