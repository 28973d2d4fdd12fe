//! Sizes each member's share of each pool, as a minimum-cost flow.
//!
//! Members and pools are the nodes of a graph. A path alternates between them, each member putting
//! partitions into a pool for the next to take, so only the loads at its ends change. Its cost is
//! how many more partitions end up away from their last owner. Partitions flow only along cheapest
//! paths, so the shares always reach their loads with the fewest moves; and they flow until no path
//! makes the loads more even, or as even and cheaper.

use std::cmp::Reverse;
use std::collections::VecDeque;

use super::pool::{Pool, Share};

/// Sets the shares' sizes. On entry each is what its member had.
pub(super) fn balance(pools: &mut [Pool], member_count: usize) {
    let mut graph = Graph::new(pools, member_count);
    graph.share_unowned();
    while graph.improve() {}
}

/// Nodes below `loads.len()` are members, and the rest are pools.
struct Graph<'a> {
    pools: &'a mut [Pool],
    /// How many partitions each member is to have.
    loads: Vec<usize>,
    /// Each member's shares, as a pool and an index into its shares.
    shares_of: Vec<Vec<(usize, usize)>>,
}

/// A step from a member to a pool, or from a pool to a member.
#[derive(Clone, Copy)]
struct Edge {
    to: usize,
    pool: usize,
    share: usize,
    cost: i32,
    /// How many partitions can pass at that cost.
    capacity: usize,
}

/// What one pass over the graph knows of a node.
#[derive(Clone, Copy, Default)]
struct Label {
    /// The load of the heaviest members with a path to here. Nodes that agree in it are a region.
    region: Option<usize>,
    /// The cost of the cheapest such path.
    cost: i32,
    /// Edges before this one lead to no member that wants partitions.
    next_edge: usize,
    /// Whether the node is in the queue or on the path of the search that is under way.
    busy: bool,
}

impl<'a> Graph<'a> {
    fn new(pools: &'a mut [Pool], member_count: usize) -> Self {
        let mut loads = vec![0; member_count];
        let mut shares_of = vec![Vec::new(); member_count];
        for (pool, Pool { shares, .. }) in pools.iter().enumerate() {
            for (index, share) in shares.iter().enumerate() {
                loads[share.member] += share.after;
                shares_of[share.member].push((pool, index));
            }
        }
        Self { pools, loads, shares_of }
    }

    /// Splits what nobody owns evenly. Any split is free, and an even one leaves less to improve.
    fn share_unowned(&mut self) {
        for pool in &mut *self.pools {
            let mut left = pool.unshared();
            if left == 0 {
                continue;
            }
            let mut shares: Vec<_> = pool.shares.iter_mut().collect();
            shares.sort_by_key(|share| Reverse(self.loads[share.member]));
            while let Some(lightest) = shares.pop() {
                let count = left.div_ceil(shares.len() + 1);
                lightest.after += count;
                self.loads[lightest.member] += count;
                left -= count;
            }
        }
    }

    /// Lets the heaviest members of each region pass partitions on. Tells whether any did.
    fn improve(&mut self) -> bool {
        let mut labels = vec![Label::default(); self.loads.len() + self.pools.len()];
        let mut by_load: Vec<_> = self.loads.iter().copied().zip(0..).collect();
        by_load.sort_unstable_by_key(|&(load, member)| (Reverse(load), member));

        let mut improved = false;
        for equals in by_load.chunk_by(|a, b| a.0 == b.0) {
            let heaviest = equals[0].0;
            let mut givers: Vec<_> = equals.iter().map(|&(_, member)| member).collect();
            givers.retain(|&member| labels[member].region.is_none());
            let lightest = self.label_region(&givers, heaviest, &mut labels);
            if lightest == heaviest {
                continue;
            }
            // Meeting half-way closes a wide gap in few passes.
            let level = heaviest.midpoint(lightest);
            let wanted = |load: usize, cost: i32| {
                // Loads that differ by one can only swap, which is worth it if it saves a move.
                let limit = if level == lightest && cost < 0 { heaviest } else { level };
                limit.saturating_sub(load)
            };
            givers.retain(|&member| labels[member].cost == 0);
            for giver in givers {
                while self.loads[giver] > level
                    && let Some((path, count)) = self.find_path(giver, wanted, &mut labels)
                {
                    self.pass_on(giver, &path, count.min(self.loads[giver] - level));
                    improved = true;
                }
            }
        }
        improved
    }

    /// Finds the cheapest paths from `givers`, whose load is `region`, to all nodes that nobody
    /// heavier reaches (Bellman-Ford). Gives the least load among those.
    fn label_region(&self, givers: &[usize], region: usize, labels: &mut [Label]) -> usize {
        let mut queue = VecDeque::from(givers.to_vec());
        for &giver in givers {
            labels[giver] = Label { region: Some(region), busy: true, ..Label::default() };
        }
        let mut lightest = region;
        while let Some(node) = queue.pop_front() {
            labels[node].busy = false;
            lightest = self.loads.get(node).map_or(lightest, |&load| load.min(lightest));
            let edges = (0..).map_while(|index| self.edge(node, index));
            for edge in edges.filter(|edge| edge.capacity > 0) {
                let cost = labels[node].cost + edge.cost;
                let label = &mut labels[edge.to];
                if label.region.is_none_or(|found| found == region && cost < label.cost) {
                    (label.region, label.cost) = (Some(region), cost);
                    if !std::mem::replace(&mut label.busy, true) {
                        queue.push_back(edge.to);
                    }
                }
            }
        }
        lightest
    }

    /// A cheapest path from `giver` to a member that wants partitions, and how many it wants.
    fn find_path(
        &self,
        giver: usize,
        wanted: impl Fn(usize, i32) -> usize,
        labels: &mut [Label],
    ) -> Option<(Vec<Edge>, usize)> {
        let mut path: Vec<Edge> = Vec::new();
        loop {
            let node = path.last().map_or(giver, |edge| edge.to);
            let here = labels[node];
            let count = self.loads.get(node).map_or(0, |&load| wanted(load, here.cost));
            if count > 0 {
                labels[giver].busy = false;
                path.iter().for_each(|edge| labels[edge.to].busy = false);
                return Some((path, count));
            }
            labels[node].busy = true;
            let Some(edge) = self.edge(node, here.next_edge) else {
                // The node is a dead end, and stays busy so that no later search enters it.
                path.pop()?;
                continue;
            };
            let there = labels[edge.to];
            let is_cheapest = there.region == here.region && there.cost == here.cost + edge.cost;
            if edge.capacity > 0 && is_cheapest && !there.busy {
                path.push(edge);
            } else {
                labels[node].next_edge += 1;
            }
        }
    }

    /// Moves up to `count` partitions from `giver` along `path`.
    fn pass_on(&mut self, giver: usize, path: &[Edge], count: usize) {
        let count = path.iter().map(|edge| edge.capacity).fold(count, usize::min);
        let mut member = giver;
        for [put, take] in path.as_chunks().0 {
            self.pools[put.pool].shares[put.share].after -= count;
            self.pools[take.pool].shares[take.share].after += count;
            member = take.to;
        }
        self.loads[giver] -= count;
        self.loads[member] += count;
    }

    fn edge(&self, node: usize, index: usize) -> Option<Edge> {
        let Some(pool) = node.checked_sub(self.loads.len()) else {
            let &(pool, share) = self.shares_of[node].get(index)?;
            let Share { before, after, .. } = self.pools[pool].shares[share];
            // A member gives away what it gained before what it had.
            let (cost, capacity) = if after > before { (0, after - before) } else { (1, after) };
            return Some(Edge { to: self.loads.len() + pool, pool, share, cost, capacity });
        };
        let &Share { member, before, after } = self.pools[pool].shares.get(index)?;
        // Taking back what it lost undoes a move.
        let (cost, capacity) = if after < before { (-1, before - after) } else { (0, usize::MAX) };
        Some(Edge { to: member, pool, share: index, cost, capacity })
    }
}
