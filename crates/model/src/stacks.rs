//! Merges the stacks of many ranks: equal ones into groups, and groups into a tree.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::frame::{self, Frame, Site, is_default};
use crate::rank::RankSet;

/// The ranks whose threads are at one place. `frames` run from the innermost outwards.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stack {
    pub ranks: RankSet,
    pub frames: Vec<Frame>,
    /// Of a thread other than the main one.
    #[serde(skip_serializing_if = "is_default")]
    pub worker: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stacks {
    groups: BTreeMap<(bool, Vec<Site>), Stack>,
}

impl Stacks {
    pub fn add(&mut self, stack: Stack) {
        let group = self.groups.entry((stack.worker, frame::sites(&stack.frames))).or_default();
        // The lowest rank speaks for the group, whichever answered first.
        if group.ranks.is_empty()
            || (stack.ranks.first(), &stack.frames) < (group.ranks.first(), &group.frames)
        {
            group.frames = stack.frames;
        }
        group.worker = stack.worker;
        group.ranks.add(&stack.ranks);
    }

    pub fn merge(&mut self, other: Stacks) {
        other.groups.into_values().for_each(|stack| self.add(stack));
    }

    /// Main threads first, and among them the odd ones out first.
    pub fn to_vec(&self) -> Vec<Stack> {
        let mut stacks: Vec<Stack> = self.groups.values().cloned().collect();
        stacks.sort_by_key(|stack| (stack.worker, stack.ranks.len(), stack.ranks.first()));
        stacks
    }
}

/// A frame, the ranks that pass through it, and what they call from it.
#[derive(Debug)]
pub struct Branch<'a> {
    pub frame: &'a Frame,
    pub ranks: RankSet,
    pub callees: Vec<Branch<'a>>,
    site: Site,
}

/// Joins stacks at their outer ends. Siblings keep the order of `stacks`.
pub fn tree(stacks: &[Stack]) -> Vec<Branch<'_>> {
    let mut roots: Vec<Branch> = Vec::new();
    for stack in stacks {
        let mut level = &mut roots;
        for (frame, site) in stack.frames.iter().zip(frame::sites(&stack.frames)).rev() {
            let index = level.iter().position(|branch| branch.site == site).unwrap_or_else(|| {
                level.push(Branch { frame, ranks: RankSet::default(), callees: Vec::new(), site });
                level.len() - 1
            });
            level[index].ranks.add(&stack.ranks);
            level = &mut level[index].callees;
        }
    }
    roots
}
