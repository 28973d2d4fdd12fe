use super::*;

fn partition(number: i32) -> TopicPartition {
    TopicPartition::new("t", number)
}

/// Room for four records, over two partitions.
fn scheduler(order: OrderedBy, concurrency: usize) -> Scheduler {
    let limits = Limits {
        order,
        concurrency,
        job_size: 1,
        lanes_per_partition: u64::MAX,
        buffer_bytes: 4 * RECORD_OVERHEAD,
    };
    let mut scheduler = Scheduler::new(limits);
    (0..2).for_each(|number| _ = scheduler.assign(partition(number)));
    scheduler
}

fn push(scheduler: &mut Scheduler, number: i32, offsets: std::ops::Range<i64>) {
    offsets.for_each(|offset| scheduler.push(RawRecord::made_up(partition(number), offset, 0, [])));
}

fn start_all(scheduler: &mut Scheduler) -> (Vec<(i32, i64)>, VecDeque<Receipt>) {
    let jobs = std::iter::from_fn(|| scheduler.next_job());
    jobs.map(|job| ((job.records[0].partition(), job.records[0].offset()), job.receipt)).unzip()
}

#[test]
fn ordered_lane_runs_one_job_at_a_time_beside_the_others() {
    let mut scheduler = scheduler(OrderedBy::Partition, 9);
    push(&mut scheduler, 0, 0..2);
    push(&mut scheduler, 1, 0..2);
    let (started, mut receipts) = start_all(&mut scheduler);
    assert_eq!(started, [(0, 0), (1, 0)]);
    scheduler.finish(receipts.pop_back().unwrap());
    assert_eq!(start_all(&mut scheduler).0, [(1, 1)]);
}

#[test]
fn unordered_records_fill_the_concurrency_and_partitions_take_turns() {
    let mut scheduler = scheduler(OrderedBy::Nothing, 3);
    push(&mut scheduler, 0, 0..3);
    push(&mut scheduler, 1, 0..3);
    assert_eq!(start_all(&mut scheduler).0, [(0, 0), (1, 0), (0, 1)]);
}

#[test]
fn finished_records_behind_an_unfinished_one_still_fill_the_buffer() {
    let mut scheduler = scheduler(OrderedBy::Nothing, 9);
    scheduler.withdraw(&[partition(1)]);
    push(&mut scheduler, 0, 0..4);
    let (_, mut receipts) = start_all(&mut scheduler);
    receipts.drain(1..).for_each(|receipt| scheduler.finish(receipt));
    assert_eq!(scheduler.appetite(), Appetite::default());
    scheduler.finish(receipts.remove(0).unwrap());
    assert!(scheduler.appetite().wants_more);
}

#[test]
fn partition_that_hogs_the_buffer_is_paused_only_while_handlers_stand_idle() {
    for (concurrency, is_paused) in [(1, false), (2, true)] {
        let mut scheduler = scheduler(OrderedBy::Partition, concurrency);
        push(&mut scheduler, 0, 0..4);
        let (_, mut receipts) = start_all(&mut scheduler);
        let appetite = scheduler.appetite();
        assert_eq!(
            (appetite.wants_more, appetite.pause.len()),
            (is_paused, usize::from(is_paused))
        );

        for _ in 0..3 {
            scheduler.finish(receipts.remove(0).unwrap());
            receipts = start_all(&mut scheduler).1;
        }
        assert_eq!(scheduler.appetite().resume.len(), usize::from(is_paused));
    }
}

#[test]
fn withdrawn_partition_starts_nothing_more_and_drains() {
    let mut scheduler = scheduler(OrderedBy::Partition, 9);
    push(&mut scheduler, 0, 0..3);
    let (_, mut receipts) = start_all(&mut scheduler);
    scheduler.withdraw(&[partition(0)]);
    push(&mut scheduler, 0, 3..4);
    assert!(scheduler.is_draining());
    scheduler.finish(receipts.remove(0).unwrap());
    assert!(!scheduler.is_draining() && scheduler.next_job().is_none() && scheduler.bytes == 0);
}
