//! Sizes each member's share of each pool, as a minimum-cost flow.
//!
//! Members and pools are the nodes of a graph. A path alternates between them, each member putting
//! partitions into a pool for the next to take, so only the loads at its ends change. Its cost is
//! how many more reads cross racks, and after that how many more partitions end up away from their
//! last owner. Partitions start where they cost least and flow only along cheapest paths, so the
//! shares always reach their loads at the least cost; and they flow until no path makes the loads
//! more even, or as even and cheaper.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

/// Partitions that are interchangeable.
pub(super) struct Pool {
    pub(super) size: usize,
    /// One for each subscriber. At least one has no toll.
    pub(super) shares: Vec<Share>,
}

/// One member's part of a pool.
pub(super) struct Share {
    pub(super) member: usize,
    /// How many more reads cross racks if it has one of the partitions than if the nearest has.
    pub(super) toll: usize,
    /// How many of the pool's partitions it had.
    pub(super) before: usize,
    /// How many it is to have.
    pub(super) after: usize,
}

/// Sets the shares' sizes.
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
    cost: i64,
    /// How many partitions can pass at that cost.
    capacity: usize,
}

/// What one pass over the graph knows of a node.
#[derive(Clone, Copy, Default)]
struct Label {
    /// The load of the heaviest members with a path to here. Nodes that agree in it are a region.
    region: Option<usize>,
    /// How far it is from the members that are to give partitions away.
    distance: Distance,
    /// Edges before this one lead to no member that wants partitions.
    next_edge: usize,
    is_queued: bool,
}

/// Counting steps as well keeps the cheapest paths short and free of loops.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Distance {
    cost: i64,
    steps: u32,
}

impl Pool {
    /// How many partitions are in nobody's share yet.
    fn unshared(&self) -> usize {
        self.size - self.shares.iter().map(|share| share.after).sum::<usize>()
    }
}

impl Distance {
    const ZERO: Self = Self { cost: 0, steps: 0 };
    const UNKNOWN: Self = Self { cost: i64::MAX, steps: 0 };

    fn after(self, edge: &Edge) -> Self {
        Self { cost: self.cost + edge.cost, steps: self.steps + 1 }
    }
}

impl<'a> Graph<'a> {
    fn new(pools: &'a mut [Pool], member_count: usize) -> Self {
        let mut loads = vec![0; member_count];
        let mut shares_of = vec![Vec::new(); member_count];
        for (pool, Pool { shares, .. }) in pools.iter_mut().enumerate() {
            for (index, share) in shares.iter_mut().enumerate() {
                share.after = if share.toll == 0 { share.before } else { 0 };
                loads[share.member] += share.after;
                shares_of[share.member].push((pool, index));
            }
        }
        Self { pools, loads, shares_of }
    }

    /// Deals what is left to the lightest near subscriber, starting where the choice is narrowest.
    /// Any way of dealing costs the same, and this one leaves little to improve.
    fn share_unowned(&mut self) {
        let mut pools: Vec<_> = self.pools.iter_mut().filter(|pool| pool.unshared() > 0).collect();
        pools.sort_by_key(|pool| pool.shares.len());
        for pool in pools {
            let near = pool.shares.iter().enumerate().filter(|(_, share)| share.toll == 0);
            let mut by_load: BinaryHeap<_> =
                near.map(|(index, share)| Reverse((self.loads[share.member], index))).collect();
            for _ in 0..pool.unshared() {
                let Some(mut lightest) = by_load.peek_mut() else { break };
                let Reverse((load, index)) = &mut *lightest;
                let share: &mut Share = &mut pool.shares[*index];
                (*load, share.after) = (*load + 1, share.after + 1);
                self.loads[share.member] = *load;
            }
        }
    }

    /// Evens out each region in turn, from the heaviest down. Tells whether any partition moved.
    fn improve(&mut self) -> bool {
        let mut labels = vec![Label::default(); self.loads.len() + self.pools.len()];
        let mut by_load: Vec<_> = self.loads.iter().copied().zip(0..).collect();
        by_load.sort_unstable_by_key(|&(load, member)| (Reverse(load), member));

        let mut improved = false;
        for equals in by_load.chunk_by(|a, b| a.0 == b.0) {
            let heaviest = equals.iter().map(|&(_, member)| member);
            let members = self.mark_region(heaviest, equals[0].0, &mut labels);
            improved |= self.even_out(members, &mut labels);
        }
        improved
    }

    /// Marks all unmarked nodes to which `heaviest` have a path, and gives the members among them.
    fn mark_region(
        &self,
        heaviest: impl Iterator<Item = usize>,
        region: usize,
        labels: &mut [Label],
    ) -> Vec<usize> {
        let mut mark = |&node: &usize| {
            let is_new = labels[node].region.is_none();
            if is_new {
                (labels[node].region, labels[node].distance) = (Some(region), Distance::UNKNOWN);
            }
            is_new
        };
        let mut nodes: Vec<_> = heaviest.filter(&mut mark).collect();
        let mut explored = 0;
        while let Some(&node) = nodes.get(explored) {
            nodes.extend(self.open_edges(node).map(|edge| edge.to).filter(&mut mark));
            explored += 1;
        }
        nodes.retain(|&node| node < self.loads.len());
        nodes
    }

    /// Passes partitions from a region's members above its mean load to those below.
    fn even_out(&mut self, mut members: Vec<usize>, labels: &mut [Label]) -> bool {
        let loads = || members.iter().map(|&member| self.loads[member]);
        let (lightest, heaviest) = (loads().min().unwrap_or(0), loads().max().unwrap_or(0));
        if lightest == heaviest {
            return false;
        }
        let level = (loads().sum::<usize>() / members.len()).max(lightest + 1).min(heaviest - 1);
        let wanted = |load: usize, cost: i64| {
            // Loads that differ by one can only swap, which is worth it if it saves a move.
            let limit = if level == lightest && cost < 0 { heaviest } else { level };
            limit.saturating_sub(load)
        };
        members.retain(|&member| self.loads[member] > level);
        self.find_distances(&members, labels);
        members.retain(|&giver| labels[giver].distance == Distance::ZERO);

        let mut improved = false;
        for giver in members {
            while self.loads[giver] > level
                && let Some((path, count)) = self.find_path(giver, wanted, labels)
            {
                self.pass_on(giver, &path, count.min(self.loads[giver] - level));
                improved = true;
            }
        }
        improved
    }

    /// Labels a region with the distances from `givers` (Bellman-Ford).
    fn find_distances(&self, givers: &[usize], labels: &mut [Label]) {
        let mut queue = VecDeque::from(givers.to_vec());
        for &giver in givers {
            (labels[giver].distance, labels[giver].is_queued) = (Distance::ZERO, true);
        }
        while let Some(node) = queue.pop_front() {
            labels[node].is_queued = false;
            let here = labels[node];
            for edge in self.open_edges(node) {
                let (there, distance) = (&mut labels[edge.to], here.distance.after(&edge));
                if there.region == here.region && distance < there.distance {
                    there.distance = distance;
                    if !std::mem::replace(&mut there.is_queued, true) {
                        queue.push_back(edge.to);
                    }
                }
            }
        }
    }

    /// A cheapest path from `giver` to a member that wants partitions, and how many it wants.
    fn find_path(
        &self,
        giver: usize,
        wanted: impl Fn(usize, i64) -> usize,
        labels: &mut [Label],
    ) -> Option<(Vec<Edge>, usize)> {
        let mut path: Vec<Edge> = Vec::new();
        loop {
            let node = path.last().map_or(giver, |edge| edge.to);
            let here = labels[node];
            let count = self.loads.get(node).map_or(0, |&load| wanted(load, here.distance.cost));
            if count > 0 {
                return Some((path, count));
            }
            let leads_on = |edge: &Edge| {
                let there = labels[edge.to];
                there.region == here.region && there.distance == here.distance.after(edge)
            };
            match self.edge(node, here.next_edge) {
                Some(edge) if edge.capacity > 0 && leads_on(&edge) => path.push(edge),
                Some(_) => labels[node].next_edge += 1,
                None => {
                    path.pop()?;
                    labels[path.last().map_or(giver, |edge| edge.to)].next_edge += 1;
                }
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

    fn open_edges(&self, node: usize) -> impl Iterator<Item = Edge> {
        (0..).map_while(move |index| self.edge(node, index)).filter(|edge| edge.capacity > 0)
    }

    fn edge(&self, node: usize, index: usize) -> Option<Edge> {
        // No path moves more partitions than there are members, so one toll outweighs them all.
        let weighed = |toll: usize| (toll * (self.loads.len() + 1)) as i64;
        let Some(pool) = node.checked_sub(self.loads.len()) else {
            let &(pool, share) = self.shares_of[node].get(index)?;
            let Share { toll, before, after, .. } = self.pools[pool].shares[share];
            // A member gives away what it gained before what it had.
            let (cost, capacity) = if after > before { (0, after - before) } else { (1, after) };
            let cost = cost - weighed(toll);
            return Some(Edge { to: self.loads.len() + pool, pool, share, cost, capacity });
        };
        let &Share { member, toll, before, after } = self.pools[pool].shares.get(index)?;
        // Taking back what it lost undoes a move.
        let (cost, capacity) = if after < before { (-1, before - after) } else { (0, usize::MAX) };
        Some(Edge { to: member, pool, share: index, cost: cost + weighed(toll), capacity })
    }
}
