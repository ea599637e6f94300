//! A graph in which a node needs all of some others, or any one of them. It knows nothing of MPI.

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};

pub type Node = usize;

/// Needs all of nothing.
pub const ALWAYS: Node = 0;
/// Needs any of nothing.
pub const NEVER: Node = 1;

#[derive(Clone, Default)]
struct Edges {
    needs_any: bool,
    /// What a proof may rest on.
    needs: Vec<Node>,
    /// What a person would say that it waits for. For most nodes the two are the same.
    shown: Option<Vec<Node>>,
}

pub struct Graph {
    nodes: Vec<Edges>,
}

impl Graph {
    /// With the two constants, and `count` more nodes that need nothing yet.
    pub fn new(count: usize) -> Self {
        let mut nodes = vec![Edges::default(); 2 + count];
        nodes[NEVER].needs_any = true;
        Self { nodes }
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn all(&mut self, needs: Vec<Node>) -> Node {
        self.nodes.push(Edges { needs_any: false, needs, shown: None });
        self.nodes.len() - 1
    }

    pub fn any(&mut self, needs: Vec<Node>) -> Node {
        self.nodes.push(Edges { needs_any: true, needs, shown: None });
        self.nodes.len() - 1
    }

    pub fn define(&mut self, node: Node, needs: Node, shown: Vec<Node>) {
        self.nodes[node] = Edges { needs_any: false, needs: vec![needs], shown: Some(shown) };
    }

    pub fn shown(&self, node: Node) -> &[Node] {
        self.nodes[node].shown.as_ref().unwrap_or(&self.nodes[node].needs)
    }

    /// The nodes that can never go on, because nothing that needs nothing leads to them. Linear time.
    pub fn stuck(&self) -> Vec<bool> {
        let mut needed_by = vec![Vec::new(); self.len()];
        for (node, edges) in self.nodes.iter().enumerate() {
            edges.needs.iter().for_each(|&needed| needed_by[needed].push(node));
        }
        let mut lacking: Vec<usize> =
            self.nodes.iter().map(|it| if it.needs_any { 1 } else { it.needs.len() }).collect();
        let mut free: Vec<Node> = (0..self.len()).filter(|&node| lacking[node] == 0).collect();
        while let Some(node) = free.pop() {
            for &other in &needed_by[node] {
                if lacking[other] == 1 {
                    free.push(other);
                }
                lacking[other] = lacking[other].saturating_sub(1);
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

    /// The sets of `counted` nodes that lead to each other and to no further counted node, by shown
    /// edges among the admitted nodes.
    pub fn knots(&self, admit: impl Fn(Node) -> bool, counted: impl Fn(Node) -> bool) -> Vec<Vec<Node>> {
        let mut graph = DiGraph::<(), (), usize>::with_capacity(self.len(), self.len());
        (0..self.len()).for_each(|_| _ = graph.add_node(()));
        for from in (0..self.len()).filter(|&it| admit(it)) {
            for &to in self.shown(from).iter().filter(|&&it| admit(it)) {
                graph.add_edge(NodeIndex::new(from), NodeIndex::new(to), ());
            }
        }
        // A component comes after all that it leads to.
        let (mut leads_on, mut knots) = (vec![false; self.len()], Vec::new());
        for component in kosaraju_scc(&graph) {
            let goes_further =
                component.iter().flat_map(|&it| graph.neighbors(it)).any(|it| leads_on[it.index()]);
            let mut own: Vec<Node> =
                component.iter().map(|it| it.index()).filter(|&it| admit(it) && counted(it)).collect();
            component.iter().for_each(|it| leads_on[it.index()] = goes_further || !own.is_empty());
            if !goes_further && !own.is_empty() {
                own.sort();
                knots.push(own);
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
    }
}
