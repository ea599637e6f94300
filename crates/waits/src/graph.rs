//! A graph in which a node needs all of some others, or any one of them. It knows nothing of MPI.
//!
//! It is made for millions of nodes: all edges lie in one array, and every walk is linear and has no recursion.

use std::ops::Range;

pub type Node = usize;

/// Needs all of nothing.
pub const ALWAYS: Node = 0;
/// Needs any of nothing.
pub const NEVER: Node = 1;

/// A start and an end among the edges.
type Span = [u32; 2];

fn range([start, end]: Span) -> Range<usize> {
    start as usize..end as usize
}

pub struct Graph {
    // A large job's ranks are mostly unknown to a node's agent, and zeros take no memory until they are written.
    needs_any: Vec<bool>,
    /// What a proof may rest on.
    needs: Vec<Span>,
    /// What a person would say that it waits for. For most nodes the two are the same.
    shown: Vec<Span>,
    edges: Vec<Node>,
}

impl Graph {
    /// With the two constants, and `count` more nodes that need nothing yet.
    pub fn new(count: usize) -> Self {
        let (mut needs_any, spans) = (vec![false; 2 + count], || vec![[0; 2]; 2 + count]);
        needs_any[NEVER] = true;
        Self { needs_any, needs: spans(), shown: spans(), edges: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.needs.len()
    }

    fn store(&mut self, nodes: impl IntoIterator<Item = Node>) -> Span {
        let start = self.edges.len() as u32;
        self.edges.extend(nodes);
        [start, self.edges.len() as u32]
    }

    fn add(&mut self, needs_any: bool, needs: impl IntoIterator<Item = Node>) -> Node {
        let span = self.store(needs);
        self.needs_any.push(needs_any);
        self.needs.push(span);
        self.shown.push(span);
        self.len() - 1
    }

    pub fn all(&mut self, needs: impl IntoIterator<Item = Node>) -> Node {
        self.add(false, needs)
    }

    pub fn any(&mut self, needs: impl IntoIterator<Item = Node>) -> Node {
        self.add(true, needs)
    }

    pub fn define(&mut self, node: Node, needs: Node, shown: impl IntoIterator<Item = Node>) {
        (self.needs_any[node], self.needs[node], self.shown[node]) =
            (false, self.store([needs]), self.store(shown));
    }

    pub fn shown(&self, node: Node) -> &[Node] {
        &self.edges[range(self.shown[node])]
    }

    /// The nodes that can never go on, because nothing that needs nothing leads to them.
    pub fn stuck(&self) -> Vec<bool> {
        let needs = |node: Node| &self.edges[range(self.needs[node])];
        // Those that need a node are `needed_by[starts[node]..starts[node + 1]]`.
        let mut starts = vec![0_u32; self.len() + 1];
        (0..self.len()).flat_map(needs).for_each(|&needed| starts[needed] += 1);
        (0..self.len()).for_each(|node| starts[node + 1] += starts[node]);
        let mut needed_by = vec![0_u32; starts[self.len()] as usize];
        for node in 0..self.len() {
            for &needed in needs(node) {
                starts[needed] -= 1;
                needed_by[starts[needed] as usize] = node as u32;
            }
        }
        let lacks = |node: Node| if self.needs_any[node] { 1 } else { needs(node).len() as u32 };
        let mut lacking: Vec<u32> = (0..self.len()).map(lacks).collect();
        let mut free: Vec<u32> = (0..self.len() as u32).filter(|&node| lacking[node as usize] == 0).collect();
        while let Some(node) = free.pop() {
            for &other in &needed_by[range([starts[node as usize], starts[node as usize + 1]])] {
                let count = &mut lacking[other as usize];
                if *count == 1 {
                    free.push(other);
                }
                *count = count.saturating_sub(1);
            }
        }
        lacking.into_iter().map(|count| count > 0).collect()
    }

    /// For each node that the shown edges lead to from `starts`, the one before it on a shortest way.
    pub fn search(&self, starts: &[Node], admit: impl Fn(Node) -> bool) -> Vec<Option<Node>> {
        let mut before = vec![None; self.len()];
        let mut queue: std::collections::VecDeque<Node> = starts.iter().copied().collect();
        while let Some(node) = queue.pop_front() {
            for &next in self.shown(node) {
                if before[next].is_none() && admit(next) {
                    before[next] = Some(node);
                    queue.push_back(next);
                }
            }
        }
        before
    }

    /// A shortest way from `start` back to itself, which comes first. Empty if there is none.
    pub fn cycle(&self, start: Node, admit: impl Fn(Node) -> bool) -> Vec<Node> {
        let before = self.search(&[start], admit);
        let mut way: Vec<Node> =
            std::iter::successors(before[start], |&node| before[node].filter(|_| node != start)).collect();
        way.reverse();
        way
    }

    /// The sets of `counted` nodes that lead to each other and to no further counted node, by shown
    /// edges among the admitted nodes. This is Tarjan's search for components.
    pub fn knots(&self, admit: impl Fn(Node) -> bool, counted: impl Fn(Node) -> bool) -> Vec<Vec<Node>> {
        const UNSEEN: u32 = 0;
        const DONE: u32 = u32::MAX;
        // For a node on `open`: the lowest place there that it reaches, plus one.
        let mut lowest: Vec<u32> =
            (0..self.len()).map(|node| if admit(node) { UNSEEN } else { DONE }).collect();
        let (mut leads_on, mut knots) = (vec![false; self.len()], Vec::new());
        let (mut open, mut path) = (Vec::<Node>::new(), Vec::<(Node, u32, Span)>::new());
        for first in 0..self.len() {
            let mut entered = Some(first).filter(|&it| lowest[it] == UNSEEN);
            loop {
                if let Some(node) = entered.take() {
                    open.push(node);
                    lowest[node] = open.len() as u32;
                    path.push((node, lowest[node], self.shown[node]));
                }
                let Some(&mut (node, place, ref mut rest)) = path.last_mut() else { break };
                if let Some(&next) = self.edges[range(*rest)].first() {
                    // The edge is looked at again once `next` has been searched.
                    if lowest[next] == UNSEEN {
                        entered = Some(next);
                    } else {
                        (lowest[node], rest[0]) = (lowest[node].min(lowest[next]), rest[0] + 1);
                        leads_on[node] |= leads_on[next];
                    }
                    continue;
                }
                path.pop();
                if lowest[node] == place {
                    let component = &open[place as usize - 1..];
                    let goes_further = component.iter().any(|&it| leads_on[it]);
                    let mut own: Vec<Node> =
                        component.iter().copied().filter(|&it| !goes_further && counted(it)).collect();
                    component
                        .iter()
                        .for_each(|&it| (lowest[it], leads_on[it]) = (DONE, goes_further || !own.is_empty()));
                    open.truncate(place as usize - 1);
                    own.sort();
                    knots.extend((!own.is_empty()).then_some(own));
                }
            }
        }
        knots.sort();
        knots
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const NODES: usize = 12;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]
        #[test]
        fn stuck_are_those_that_no_round_of_freeing_reaches(
            nodes in prop::collection::vec((any::<bool>(), prop::collection::vec(0..NODES, 0..4)), NODES - 2),
        ) {
            let mut graph = Graph::new(0);
            for (needs_any, needs) in nodes.clone() {
                if needs_any { graph.any(needs) } else { graph.all(needs) };
            }
            let mut is_free: Vec<bool> = (0..NODES).map(|node| node == ALWAYS).collect();
            for (node, (needs_any, needs)) in (0..NODES).flat_map(|_| (2..).zip(&nodes)) {
                is_free[node] = if *needs_any { needs.iter().any(|&it| is_free[it]) } else { needs.iter().all(|&it| is_free[it]) };
            }
            prop_assert_eq!(graph.stuck(), is_free.iter().map(|it| !it).collect::<Vec<_>>());
        }

        #[test]
        fn a_knot_is_reached_back_from_all_that_it_reaches(
            nodes in prop::collection::vec(prop::collection::vec(0..NODES, 0..3), NODES - 2),
        ) {
            let mut graph = Graph::new(0);
            nodes.into_iter().for_each(|needs| _ = graph.all(needs));
            let (admit, counted) = (|node| node != 5, |node: Node| !node.is_multiple_of(3));
            let reach = |from: Node| -> Vec<Node> {
                let before = graph.search(&[from], admit);
                (0..NODES).filter(|&it| counted(it) && (it == from || before[it].is_some())).collect()
            };
            let is_in_knot = |node: &Node| admit(*node) && counted(*node) && reach(*node).iter().all(|&it| reach(it).contains(node));
            let knots: std::collections::BTreeSet<_> = (0..NODES).filter(is_in_knot).map(reach).collect();
            prop_assert_eq!(graph.knots(admit, counted), Vec::from_iter(knots));
        }
    }
}
