//! Values that were read at a failure, and the same ones on other ranks.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::rank::RankSet;
use crate::report::Variable;

/// With more different values than this, no rank stands out.
const MOST_GISTS: usize = 4;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Readings {
    pub variables: Vec<Variable>,
    /// What the failing line does that can fault.
    pub uses: Vec<Use>,
    /// What the other ranks are asked, with this rank's own answers.
    pub samples: Vec<Sample>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Use {
    /// The line reaches `bytes` through a pointer that is null or leads to no memory.
    BadPointer { name: String, address: u64, bytes: Range<u64> },
    /// A Fortran variable is not allocated, or not associated.
    Missing { name: String, why: String },
    /// An index outside its array's bounds, or one whose array has no known bounds.
    Subscripted(Subscripted),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subscripted {
    pub array: String,
    /// As the source writes it.
    pub index: String,
    pub value: i64,
    /// Counted from 1, where one subscript list has several.
    pub dimension: Option<usize>,
    pub lower: i64,
    pub upper: Option<i64>,
    /// The array's value, if it is a mere pointer.
    pub pointer: Option<u64>,
    /// Where the element would be.
    pub bytes: Range<u64>,
}

/// An expression, and where to evaluate it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Question {
    /// None for a global.
    pub function: Option<String>,
    pub expression: String,
}

/// A value in a form that means the same in every process.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Gist {
    Equals(String),
    /// A predicate, such as "has 3 elements".
    Described(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub question: Question,
    pub gist: Gist,
    /// The variable of [`Readings::variables`] that is the same object, perhaps by another name.
    pub shown_as: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Answers {
    Few(BTreeMap<Gist, RankSet>),
    Varied(RankSet),
}

/// Its size does not grow with the number of ranks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Comparisons {
    answers: BTreeMap<Question, Answers>,
}

impl Answers {
    pub fn ranks(&self) -> RankSet {
        match self {
            Self::Few(groups) => groups.values().collect(),
            Self::Varied(ranks) => ranks.clone(),
        }
    }

    fn merged(self, other: Self) -> Self {
        let ranks = [&self.ranks(), &other.ranks()].into_iter().collect();
        let (Self::Few(mut groups), Self::Few(more)) = (self, other) else { return Self::Varied(ranks) };
        more.into_iter().for_each(|(gist, ranks)| groups.entry(gist).or_default().add(&ranks));
        if groups.len() > MOST_GISTS { Self::Varied(ranks) } else { Self::Few(groups) }
    }
}

impl Comparisons {
    pub fn get(&self, question: &Question) -> Option<&Answers> {
        self.answers.get(question)
    }

    pub fn add(&mut self, question: Question, gist: Gist, ranks: RankSet) {
        self.merge(Self { answers: [(question, Answers::Few([(gist, ranks)].into()))].into() });
    }

    pub fn merge(&mut self, other: Comparisons) {
        for (question, answers) in other.answers {
            let known = self.answers.remove(&question);
            self.answers.insert(question, known.into_iter().fold(answers, Answers::merged));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Rank;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]
        #[test]
        fn neither_order_nor_grouping_changes_a_merge(values in prop::collection::vec(0..6u8, 0..12), cut in 0..12usize) {
            let answers: Vec<_> = values.iter().zip(0..).collect();
            let gather = |answers: &[(&u8, u32)]| {
                let mut all = Comparisons::default();
                for (value, rank) in answers {
                    let question = Question { function: None, expression: "n".to_owned() };
                    all.add(question, Gist::Equals(value.to_string()), Rank(*rank).into());
                }
                all
            };
            let (first, second) = answers.split_at(cut.min(answers.len()));
            let mut merged = gather(second);
            merged.merge(gather(first));
            prop_assert_eq!(merged, gather(&answers));
        }
    }
}
