//! Containers of linked nodes. The debug info often lacks the nodes' types, so the links are
//! taken from the libraries' ABIs.

use std::collections::HashSet;

use super::{Contents, Item};
use crate::types::Type;
use crate::value::Place;
use crate::{Absent, Result, Scope, Value};

const DEEPEST_TREE: usize = 128;

/// Gathers the items of nodes, and notices a node that comes twice.
struct Walk<'a> {
    scope: &'a Scope<'a>,
    key: Option<(Type, u64)>,
    value: (Type, u64),
    seen: HashSet<u64>,
    items: Vec<Item>,
    limit: u64,
}

fn cycle() -> Absent {
    Absent::Damaged("its links form a cycle".to_owned())
}

impl<'a> Walk<'a> {
    /// `links` is the size of what precedes the element in a node.
    fn new(scope: &'a Scope<'a>, container: &Value, is_map: bool, links: u64, limit: u64) -> Result<Self> {
        let first = scope.argument(container, 0)?;
        let (key, value) = if is_map {
            let second = scope.argument(container, 1)?;
            let alignment = scope.alignment_of(&second);
            let start = links.next_multiple_of(scope.alignment_of(&first).max(alignment));
            let distance = scope.size_of(&first)?.min(u32::MAX.into()).next_multiple_of(alignment);
            (Some((first, start)), (second, start + distance))
        } else {
            let start = links.next_multiple_of(scope.alignment_of(&first));
            (None, (first, start))
        };
        Ok(Self { scope, key, value, seen: HashSet::new(), items: Vec::new(), limit })
    }

    fn is_full(&self) -> bool {
        self.items.len() as u64 >= self.limit
    }

    fn visit(&mut self, node: u64) -> Result<()> {
        if !self.seen.insert(node) {
            return Err(cycle());
        }
        self.scope.word_at(node, 0)?;
        let part = |(ty, offset): &(Type, u64)| {
            self.scope.object(ty.clone(), Place::Memory(node.wrapping_add(*offset)))
        };
        self.items.push(Item { key: self.key.as_ref().map(part).transpose()?, value: part(&self.value) });
        Ok(())
    }

    /// Returns whether it came to `end`.
    fn chain(&mut self, mut node: u64, next: i64, end: u64) -> Result<bool> {
        while node != end && !self.is_full() {
            self.visit(node)?;
            node = self.scope.word_at(node, next)?;
        }
        Ok(node == end)
    }

    /// The link to the right child follows that to the left.
    fn in_order(&mut self, mut node: u64, left: i64) -> Result<bool> {
        let mut above = Vec::new();
        while !self.is_full() {
            while node != 0 {
                if above.len() > DEEPEST_TREE {
                    return Err(cycle());
                }
                above.push(node);
                node = self.scope.word_at(node, left)?;
            }
            let Some(next) = above.pop() else { break };
            self.visit(next)?;
            node = self.scope.word_at(next, left + 8)?;
        }
        Ok(node == 0 && above.is_empty())
    }

    fn finish(self, has_ended: Result<bool>, claimed: Option<u64>) -> Contents {
        let found = self.items.len() as u64;
        let mismatch = claimed
            .filter(|&claimed| if has_ended == Ok(true) { claimed != found } else { claimed <= found });
        let mismatch = mismatch.map(|claimed| Absent::Damaged(format!("it claims a length of {claimed}")));
        let count = claimed.or((has_ended == Ok(true)).then_some(found));
        Contents::Items { items: self.items, count, damage: has_ended.err().or(mismatch) }
    }
}

impl Scope<'_> {
    pub(super) fn list(&self, value: &Value, is_double: bool, limit: u64) -> Result<Contents> {
        let head = self
            .inner(value, if is_double { &["_M_node", "__end_"] } else { &["_M_head", "__before_begin_"] })?;
        let next = if is_double && self.inner(&head, &["__prev_"]).is_ok() { 8 } else { 0 };
        let end = if is_double { head.address().ok_or(Absent::OptimisedOut)? } else { 0 };
        let count =
            self.inner_word(value, &["_M_size", "__size_alloc_", "__size_"]).ok().filter(|_| is_double);
        let mut walk = Walk::new(self, value, false, if is_double { 16 } else { 8 }, limit)?;
        let has_ended = walk.chain(self.word(&head.place.offset(next))?, next, end);
        Ok(walk.finish(has_ended, count))
    }

    pub(super) fn tree(&self, value: &Value, is_map: bool, limit: u64) -> Result<Contents> {
        let count = self.inner_word(value, &["_M_node_count", "__pair3_", "__size_"])?;
        // libc++ puts a small element into the padding after a node's colour.
        let (root, left, links) = match self.inner(value, &["_M_header"]) {
            Ok(header) => (self.inner_word(&header, &["_M_parent"])?, 16, 32),
            Err(_) => (self.inner_word(value, &["__pair1_", "__end_node_"])?, 0, 25),
        };
        let mut walk = Walk::new(self, value, is_map, links, limit)?;
        let has_ended = walk.in_order(root, left);
        Ok(walk.finish(has_ended, Some(count)))
    }

    pub(super) fn hash_table(&self, value: &Value, is_map: bool, limit: u64) -> Result<Contents> {
        let count = self.inner_word(value, &["_M_element_count", "__p2_", "__size_"])?;
        let (head, links) = match self.inner(value, &["_M_before_begin"]) {
            Ok(head) => (head, 8),
            Err(_) => (self.inner(value, &["__p1_", "__first_node_"])?, 16),
        };
        let mut walk = Walk::new(self, value, is_map, links, limit)?;
        let has_ended = walk.chain(self.word(&head.place)?, 0, 0);
        Ok(walk.finish(has_ended, Some(count)))
    }
}
