use klamm_protocol::records::Marker;

use super::*;

/// A producer id with the offsets of its transaction's first batch and of its marker.
type Span = (i64, i64, i64);

fn store(log: &mut Log, mut batch: BatchBuilder) -> i64 {
    (batch.header.base_offset, batch.header.leader_epoch) = (log.end_offset(), 0);
    let bytes = Bytes::from(batch.finish(Compression::None).unwrap());
    let header = BatchHeader::parse(&bytes).unwrap().unwrap();
    log.append(&header, bytes.slice(BatchHeader::SIZE..), &settings(), 0).unwrap();
    header.base_offset
}

fn write(log: &mut Log, id: i64) -> i64 {
    let mut batch = Producer { id, epoch: 0 }.transactional_batch();
    batch.push(1, None, None, Headers::default());
    store(log, batch)
}

fn end(log: &mut Log, id: i64, outcome: Marker) -> i64 {
    let producer = Producer { id, epoch: 0 };
    store(log, EndMarker { producer, outcome, coordinator_epoch: 0, bumps_epoch: false }.batch(1))
}

/// Fills several segments with transactions of all lengths. Gives the aborted and the stable end.
fn interleave(log: &mut Log) -> (Vec<Span>, i64) {
    let (mut random, mut open, mut aborted) = (fastrand::Rng::with_seed(1), [None; 6], Vec::new());
    for _ in 0..2000 {
        let id = random.usize(..open.len());
        if random.usize(..2 << id) > 0 {
            open[id].get_or_insert(write(log, id as i64));
        } else if random.u8(..4) == 0 {
            end(log, id as i64, Marker::Commit);
            open[id] = None;
        } else {
            let marker = end(log, id as i64, Marker::Abort);
            aborted.extend(open[id].take().map(|first| (id as i64, first, marker)));
        }
    }
    (aborted, open.into_iter().flatten().min().unwrap())
}

fn check(log: &mut Log, aborted: &[Span], stable_end: i64) {
    assert_eq!(log.settle(log.end_offset()), stable_end);
    for start in (0..stable_end).step_by(23) {
        for end in [start + 1, start + 30, stable_end].map(|end| end.min(stable_end)) {
            let found = log.aborted(start..end).unwrap().into_iter();
            let found: Vec<_> =
                found.map(|a| (a.producer_id, a.first_offset, a.last_offset)).collect();
            let overlapping =
                aborted.iter().filter(|&&(_, first, last)| first < end && last >= start);
            assert_eq!(found, overlapping.copied().collect::<Vec<_>>(), "in {start}..{end}");
        }
    }
}

#[test]
fn read_is_told_of_exactly_the_aborts_that_overlap_it_also_after_a_loss_of_power() {
    let disk = MemoryDisk::new();
    let (_data, mut log) = start(&disk).unwrap();
    let (aborted, stable_end) = interleave(&mut log);
    assert!(log.segments.len() > 2);
    check(&mut log, &aborted, stable_end);

    log.sync().unwrap();
    check(&mut start(&disk.lose_power(Some(1))).unwrap().1, &aborted, stable_end);
}

#[test]
fn index_of_aborts_is_in_kafkas_format_and_goes_with_a_marker_that_is_lost() {
    const INDEX: &str = "data/t-0/00000000000000000000.txnindex";
    let disk = MemoryDisk::new();
    let (_data, mut log) = start(&disk).unwrap();
    write(&mut log, 7);
    write(&mut log, 8);
    log.sync().unwrap();
    let synced_size = log.segments[0].size;
    end(&mut log, 7, Marker::Abort);
    log.segments[0].write_indexes().unwrap();
    let entry = [&[0, 0][..], &[7, 0, 2, 1].map(i64::to_be_bytes).concat()].concat();
    assert_eq!(disk.read(INDEX.as_ref()).unwrap(), Some(entry.into()));

    overwrite(&disk, FIRST_SEGMENT, synced_size + 65, b"torn");
    let disk = disk.crash();
    let (_data, mut log) = start(&disk).unwrap();
    assert_eq!((log.end_offset(), log.settle(2)), (2, 0));
    assert_eq!(disk.read(INDEX.as_ref()).unwrap(), None);
}
