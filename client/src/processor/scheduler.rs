//! Decides which records go to a handler next, and how far to read ahead, as a state machine.
//!
//! Records that must stay in order share a lane, of which one job runs at a time. Lanes take turns,
//! so a slow one holds up only itself.

use std::collections::{BTreeMap, VecDeque};
use std::hash::BuildHasher;

use crate::consumer::RawRecord;
use crate::topic::TopicPartition;

/// What a record costs in memory besides its bytes.
pub(super) const RECORD_OVERHEAD: usize = 128;

/// Which records a processor handles one after another, in the order of their offsets.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum OrderedBy {
    /// Those of a partition.
    #[default]
    Partition,
    /// Those of a partition that have the same key. Null keys count as one key.
    Key,
    /// None.
    Nothing,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Limits {
    pub(super) order: OrderedBy,
    pub(super) concurrency: usize,
    /// The most records in one job.
    pub(super) job_size: usize,
    /// How many lanes a partition's keys are spread over.
    pub(super) lanes_per_partition: u64,
    pub(super) buffer_bytes: usize,
}

/// One spell of owning a partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Tenure(u64);

type LaneId = (Tenure, u64);

/// Records of one lane, and what the scheduler needs back when they are finished.
#[derive(Debug)]
pub(super) struct Job {
    pub(super) records: Vec<RawRecord>,
    pub(super) receipt: Receipt,
}

#[derive(Debug)]
pub(super) struct Receipt {
    lane: LaneId,
    /// Each record's number in its partition's window.
    numbers: Vec<u64>,
}

#[derive(Debug)]
pub(super) struct Scheduler {
    limits: Limits,
    tenures: BTreeMap<TopicPartition, Tenure>,
    windows: BTreeMap<Tenure, Window>,
    /// It is only ever looked into, so its order does not matter.
    lanes: foldhash::HashMap<LaneId, Lane>,
    /// The lanes that could run a job now, longest waiting first.
    ready: VecDeque<LaneId>,
    paused: BTreeMap<Tenure, TopicPartition>,
    running: usize,
    bytes: usize,
    next_tenure: u64,
}

#[derive(Debug, Default)]
struct Lane {
    queue: VecDeque<(u64, RawRecord)>,
    running: usize,
}

/// A partition's records from the oldest unfinished one on. All of them count against the buffer,
/// since an unfinished record keeps its neighbours' bytes alive, and none can be committed.
#[derive(Debug, Default)]
struct Window {
    first_number: u64,
    /// Each record's size, and whether it is finished.
    records: VecDeque<(usize, bool)>,
    bytes: usize,
    running: usize,
}

impl Scheduler {
    pub(super) fn new(limits: Limits) -> Self {
        Self {
            limits,
            tenures: BTreeMap::new(),
            windows: BTreeMap::new(),
            lanes: Default::default(),
            ready: VecDeque::new(),
            paused: BTreeMap::new(),
            running: 0,
            bytes: 0,
            next_tenure: 0,
        }
    }

    pub(super) fn assign(&mut self, partition: TopicPartition) -> Tenure {
        let tenure = Tenure(self.next_tenure);
        self.next_tenure += 1;
        self.tenures.insert(partition, tenure);
        self.windows.insert(tenure, Window::default());
        tenure
    }

    pub(super) fn partitions(&self) -> Vec<TopicPartition> {
        self.tenures.keys().cloned().collect()
    }

    /// Drops what has not been dispatched of `partitions`, and takes no more of them.
    pub(super) fn withdraw(&mut self, partitions: &[TopicPartition]) -> Vec<Tenure> {
        let mut ended: Vec<_> =
            partitions.iter().filter_map(|partition| self.tenures.remove(partition)).collect();
        ended.sort();
        self.lanes.retain(|(tenure, _), _| ended.binary_search(tenure).is_err());
        self.ready.retain(|(tenure, _)| ended.binary_search(tenure).is_err());
        self.paused.retain(|tenure, _| ended.binary_search(tenure).is_err());
        ended.iter().for_each(|tenure| self.retire(*tenure));
        ended
    }

    /// Whether a job of a withdrawn partition is still running.
    pub(super) fn is_draining(&self) -> bool {
        self.windows.len() > self.tenures.len()
    }

    pub(super) fn push(&mut self, record: RawRecord) {
        let view = record.view();
        let Some(&tenure) = self.tenures.get(view.topic_partition()) else { return };
        let Some(window) = self.windows.get_mut(&tenure) else { return };
        let size = size_of_record(&record);
        let number = window.first_number + window.records.len() as u64;
        window.records.push_back((size, false));
        (window.bytes, self.bytes) = (window.bytes + size, self.bytes + size);

        let id = match self.limits.order {
            OrderedBy::Key => (
                tenure,
                foldhash::quality::FixedState::default().hash_one(view.key())
                    % self.limits.lanes_per_partition,
            ),
            OrderedBy::Partition | OrderedBy::Nothing => (tenure, 0),
        };
        let lane = self.lanes.entry(id).or_default();
        lane.queue.push_back((number, record));
        if lane.queue.len() == 1 && (lane.running == 0 || self.limits.order == OrderedBy::Nothing) {
            self.ready.push_back(id);
        }
    }

    /// The next job, if one may start.
    pub(super) fn next_job(&mut self) -> Option<Job> {
        let id = self.ready.pop_front_if(|_| self.running < self.limits.concurrency)?;
        let lane = self.lanes.get_mut(&id)?;
        let (numbers, records) =
            lane.queue.drain(..lane.queue.len().min(self.limits.job_size)).unzip();
        if self.limits.order == OrderedBy::Nothing && !lane.queue.is_empty() {
            self.ready.push_back(id);
        }
        lane.running += 1;
        self.running += 1;
        self.windows.get_mut(&id.0)?.running += 1;
        Some(Job { records, receipt: Receipt { lane: id, numbers } })
    }

    pub(super) fn finish(&mut self, Receipt { lane: id, numbers }: Receipt) {
        self.running -= 1;
        let Some(window) = self.windows.get_mut(&id.0) else { return };
        window.running -= 1;
        for number in numbers {
            window.records[(number - window.first_number) as usize].1 = true;
        }
        while let Some((size, _)) = window.records.pop_front_if(|(_, is_finished)| *is_finished) {
            (window.first_number, window.bytes, self.bytes) =
                (window.first_number + 1, window.bytes - size, self.bytes - size);
        }
        let Some(lane) = self.lanes.get_mut(&id) else { return self.retire(id.0) };
        lane.running -= 1;
        if lane.queue.is_empty() && lane.running == 0 {
            self.lanes.remove(&id);
        } else if !lane.queue.is_empty() && self.limits.order != OrderedBy::Nothing {
            self.ready.push_back(id);
        }
    }

    fn retire(&mut self, tenure: Tenure) {
        if self.windows.get(&tenure).is_some_and(|window| window.running == 0) {
            self.bytes -= self.windows.remove(&tenure).map_or(0, |window| window.bytes);
        }
    }

    pub(super) fn has_room(&self) -> bool {
        self.bytes < self.limits.buffer_bytes
    }

    /// Whether to take more records, and which partitions to pause or resume first.
    ///
    /// Reading stops when the buffer is full. If handlers then stand idle, the partitions that have
    /// more than their share of it are paused, and the others may fill as much again.
    pub(super) fn appetite(&mut self) -> Appetite {
        let share = (self.limits.buffer_bytes / self.tenures.len().max(1)).max(1);
        let bytes = |tenure: &Tenure| self.windows.get(tenure).map_or(0, |window| window.bytes);
        let resume = self
            .paused
            .extract_if(.., |tenure, _| bytes(tenure) <= share / 2)
            .map(|(_, name)| name);
        let mut appetite = Appetite {
            wants_more: self.bytes < self.limits.buffer_bytes,
            pause: Vec::new(),
            resume: resume.collect(),
        };
        let is_starved = |tenure| bytes(tenure) < share && !self.paused.contains_key(tenure);
        if !appetite.wants_more
            && self.running < self.limits.concurrency
            && self.tenures.values().any(is_starved)
        {
            appetite.wants_more = true;
            for (partition, tenure) in
                self.tenures.iter().filter(|(_, tenure)| bytes(tenure) >= share)
            {
                if self.paused.insert(*tenure, partition.clone()).is_none() {
                    appetite.pause.push(partition.clone());
                }
            }
        }
        appetite
    }
}

/// About what a record takes in memory.
pub(super) fn size_of_record(record: &RawRecord) -> usize {
    let fields = [record.key(), record.value(), Some(record.headers().encoded())];
    fields.into_iter().flatten().map(<[u8]>::len).sum::<usize>() + RECORD_OVERHEAD
}

impl Receipt {
    pub(super) fn tenure(&self) -> Tenure {
        self.lane.0
    }
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Appetite {
    pub(super) wants_more: bool,
    pub(super) pause: Vec<TopicPartition>,
    pub(super) resume: Vec<TopicPartition>,
}

#[cfg(test)]
mod tests;
