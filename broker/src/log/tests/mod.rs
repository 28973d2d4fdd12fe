mod transactions;

use std::path::Path;

use klamm_protocol::Environment;
use klamm_protocol::environment::{Disk, MemoryDisk};
use klamm_protocol::messages::BrokerId;
use klamm_protocol::records::{Batch, BatchBuilder, Batches, Compression, Headers};

use super::*;
use crate::settings::Settings;

const FIRST_SEGMENT: &str = "data/t-0/00000000000000000000.log";
const EVERYTHING: ReadLimit = ReadLimit { max_bytes: usize::MAX, at_least_one: true };

fn id() -> PartitionId {
    PartitionId { topic: "t".to_owned(), topic_id: Uuid::from_u128(7), index: 0 }
}

fn settings() -> TopicSettings {
    let defaults = Settings::default().for_topic(&Default::default());
    TopicSettings { segment_bytes: 40_000, index_interval_bytes: 200, ..defaults }
}

fn open_as(disk: &MemoryDisk, node_id: i32) -> Result<DataDirectory> {
    let mut environment = Environment::default();
    environment.disk = Arc::new(disk.clone());
    DataDirectory::open(&environment, "data".as_ref(), BrokerId(node_id))
}

fn start(disk: &MemoryDisk) -> Result<(DataDirectory, Log)> {
    let data = open_as(disk, 1)?;
    let log = match &data.survey()?[..] {
        [] => Log::new(&data, &id()),
        _ => Log::recover(&data, &id(), &settings(), 0)?,
    };
    Ok((data, log))
}

/// Appends a batch with a record for each of `timestamps`.
fn append(log: &mut Log, timestamps: &[i64]) -> BatchHeader {
    let mut batch = BatchBuilder::new();
    (batch.header.base_offset, batch.header.leader_epoch) = (log.end_offset(), 0);
    for &timestamp in timestamps {
        batch.push(timestamp, None, Some(&[7; 30]), Headers::default());
    }
    let bytes = Bytes::from(batch.finish(Compression::None).unwrap());
    let header = BatchHeader::parse(&bytes).unwrap().unwrap();
    log.append(&header, bytes.slice(BatchHeader::SIZE..), &settings(), 0).unwrap();
    header
}

/// Some four segments of batches whose times mostly, but not always, ascend.
fn fill(log: &mut Log) -> Vec<BatchHeader> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut times = |n: i64| [(); 4].map(|()| n * 10 + random.i64(0..60));
    (0..900).map(|n| append(log, &times(n)[..=n as usize % 4])).collect()
}

fn headers(slice: &Slice) -> Vec<BatchHeader> {
    let bytes = slice.batches.as_ref().map(|range| range.read().unwrap()).unwrap_or_default();
    let mut batches = Batches::new(&bytes);
    let headers = batches.by_ref().map(|batch| batch.unwrap().header).collect();
    assert!(batches.rest().is_empty(), "a read ends with a whole batch");
    headers
}

fn overwrite(disk: &MemoryDisk, path: &str, position: u64, bytes: &'static [u8]) {
    disk.open(path.as_ref()).unwrap().write_at(position, &[Bytes::from(bytes)]).unwrap();
}

/// Every file of `directory` with its contents.
fn snapshot(disk: &MemoryDisk, directory: &str) -> Vec<(String, Option<Bytes>)> {
    let read = |name: &str| disk.read(&Path::new(directory).join(name)).ok().flatten();
    disk.list(directory.as_ref()).unwrap().into_iter().map(|n| (n.clone(), read(&n))).collect()
}

#[test]
fn read_gives_the_whole_batches_that_fit_from_any_offset() {
    let (_data, mut log) = start(&MemoryDisk::new()).unwrap();
    let stored = fill(&mut log);
    let segment_of = |batch: &BatchHeader| {
        log.segments.partition_point(|segment| segment.base_offset <= batch.base_offset)
    };
    assert!(log.segments.len() > 2 && log.segments.iter().all(|segment| segment.size <= 40_000));

    let mut random = fastrand::Rng::with_seed(2);
    for (first, batch) in stored.iter().enumerate() {
        let offset = random.i64(batch.base_offset..batch.next_offset());
        let last = random.usize(first..stored.len().min(first + 40));
        let limit = ReadLimit { max_bytes: random.usize(0..4000), at_least_one: random.bool() };
        let mut total = 0;
        let expected: Vec<_> = (stored[first..=last].iter().copied())
            .take_while(|next| {
                total += next.size;
                let fits = total <= limit.max_bytes || (limit.at_least_one && next == batch);
                fits && segment_of(next) == segment_of(batch)
            })
            .collect();
        let slice = log.read(offset..stored[last].next_offset(), limit).unwrap();
        assert_eq!(headers(&slice), expected);
        assert_eq!(slice.more, first + expected.len() <= last);
    }
}

#[test]
fn time_lookup_finds_the_first_batch_that_late_even_out_of_order() {
    let (_data, mut log) = start(&MemoryDisk::new()).unwrap();
    let stored = fill(&mut log);
    for timestamp in (0..9100).step_by(7) {
        let found = log.batch_at_time(timestamp).unwrap();
        assert_eq!(
            found.map(|bytes| Batch::parse(&bytes).unwrap().unwrap().header),
            stored.iter().copied().find(|batch| batch.max_timestamp >= timestamp)
        );
    }
}

#[test]
fn segment_rolls_before_relative_offsets_overflow() {
    let disk = MemoryDisk::new();
    let (_data, mut log) = start(&disk).unwrap();
    let mut sparse = BatchHeader { last_offset_delta: i32::MAX - 1, ..BatchHeader::EMPTY };
    sparse.seal(&[]);
    log.append(&sparse, Bytes::new(), &settings(), 0).unwrap();
    append(&mut log, &[1]);
    assert_eq!(log.segments.len(), 1);
    let beyond = append(&mut log, &[2]);
    assert_eq!(log.segments[1].base_offset, 1 << 31);

    let (_data, log) = start(&disk.crash()).unwrap();
    assert_eq!(headers(&log.read(1 << 31..i64::MAX, EVERYTHING).unwrap()), [beyond]);
}

#[test]
fn start_rebuilds_indexes_and_epochs_that_are_lost_or_wrong() {
    let disk = MemoryDisk::new();
    let (_data, mut log) = start(&disk).unwrap();
    fill(&mut log);
    log.close().unwrap();
    let before = snapshot(&disk, "data/t-0");
    disk.remove("data/t-0/leader-epoch-checkpoint".as_ref()).unwrap();
    disk.remove("data/t-0/00000000000000000000.timeindex".as_ref()).unwrap();
    overwrite(&disk, "data/t-0/00000000000000000000.index", 12, b"nonsense");

    let disk = disk.crash();
    start(&disk).unwrap();
    assert_eq!(snapshot(&disk, "data/t-0"), before);
}

#[test]
fn fault_past_the_synced_point_is_cut_with_all_that_follows() {
    let disk = MemoryDisk::new();
    let (_data, mut log) = start(&disk).unwrap();
    let synced = append(&mut log, &[1]);
    log.sync().unwrap();
    let intact = append(&mut log, &[2]);
    fill(&mut log);
    overwrite(&disk, FIRST_SEGMENT, (synced.size + intact.size + 70) as u64, b"torn");

    let disk = disk.crash();
    let (_data, log) = start(&disk).unwrap();
    assert_eq!((log.end_offset(), log.synced_end(), log.segments.len()), (2, 2, 1));
    let (_data, log) = start(&disk.lose_power(None)).unwrap();
    assert_eq!(headers(&log.read(0..i64::MAX, EVERYTHING).unwrap()), [synced, intact]);
}

#[test]
fn damage_inside_synced_data_is_reported_and_nothing_is_cut() {
    type Harm = fn(&MemoryDisk);
    let harms: [(Harm, &str); 6] = [
        (|disk| overwrite(disk, FIRST_SEGMENT, 70, b"rot"), "at byte 0, the batch's checksum"),
        (|disk| overwrite(disk, FIRST_SEGMENT, 98 + 7, b"\x09"), "offset 9 where 1 is due"),
        (|disk| overwrite(disk, FIRST_SEGMENT, 98 + 8, b"\x7f"), "the file ends inside"),
        (|disk| disk.open(FIRST_SEGMENT.as_ref()).unwrap().truncate(98).unwrap(), "synced up to 3"),
        (|disk| disk.remove(FIRST_SEGMENT.as_ref()).unwrap(), "synced up to 3"),
        (|disk| disk.remove("data/t-0/partition.metadata".as_ref()).unwrap(), "no topic id"),
    ];
    for (harm, expected) in harms {
        let mut disk = MemoryDisk::new();
        let (_data, mut log) = start(&disk).unwrap();
        for timestamp in 0..3 {
            append(&mut log, &[timestamp]);
        }
        log.sync().unwrap();
        harm(&disk);
        let before = snapshot(&disk, "data/t-0");
        for _ in 0..2 {
            disk = disk.crash();
            let error = start(&disk).unwrap_err().to_string();
            assert!(error.contains("data/t-0") && error.contains(expected), "{error}");
            assert_eq!(snapshot(&disk, "data/t-0"), before);
        }
    }
}

#[test]
fn log_starts_later_once_its_oldest_segment_is_removed() {
    let disk = MemoryDisk::new();
    let (_data, mut log) = start(&disk).unwrap();
    fill(&mut log);
    log.close().unwrap();
    disk.remove(FIRST_SEGMENT.as_ref()).unwrap();
    let (_data, shorter) = start(&disk.crash()).unwrap();
    assert_eq!(shorter.start_offset(), log.segments[1].base_offset);
    assert_eq!(shorter.end_offset(), log.end_offset());
}

#[test]
fn clean_shutdown_marker_is_gone_for_good_before_logs_are_loaded() {
    let disk = MemoryDisk::new();
    let (data, mut log) = start(&disk).unwrap();
    append(&mut log, &[1]);
    log.close().unwrap();
    data.close().unwrap();

    let disk = disk.lose_power(None);
    assert!(open_as(&disk, 1).unwrap().was_clean);
    let (data, log) = start(&disk.lose_power(None)).unwrap();
    assert!(!data.was_clean);
    assert_eq!(log.directory.recovery_point().unwrap(), 1);
}

#[test]
fn synced_segments_outlast_power_loss_just_after_each_roll() {
    let mut disk = MemoryDisk::new();
    for segments in 2..5 {
        let (_data, mut log) = start(&disk).unwrap();
        while log.segments.len() < segments {
            log.sync().unwrap();
            append(&mut log, &[1; 50]);
        }
        log.sync().unwrap();
        disk = disk.lose_power(None);
        let (_data, recovered) = start(&disk).unwrap();
        assert_eq!(
            (recovered.end_offset(), recovered.segments.len()),
            (log.end_offset(), segments)
        );
    }
}

#[test]
fn directory_that_is_not_this_brokers_is_refused_untouched() {
    for (file, contents, expected) in [
        ("klamm.properties", "format.version=2\nnode.id=1\n", "run a newer Klamm"),
        ("klamm.properties", "\u{feff}format.version=1\r\nnode.id=5\r\n", "belongs to node 5"),
        ("klamm.properties", "", "has no format.version"),
        ("meta.properties", "version=1\n", "Apache Kafka"),
    ] {
        let disk = MemoryDisk::new();
        disk.create_directory("data".as_ref()).unwrap();
        disk.replace(&Path::new("data").join(file), contents.into()).unwrap();
        let before = snapshot(&disk, "data");
        let error = open_as(&disk, 1).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
        assert_eq!(snapshot(&disk, "data"), before);
    }
}

#[test]
fn directory_has_one_broker_and_one_cluster() {
    let disk = MemoryDisk::new();
    let data = open_as(&disk, 1).unwrap();
    assert!(open_as(&disk, 1).unwrap_err().to_string().contains("another broker is running"));
    data.bind_cluster_id("first").unwrap();

    let data = open_as(&disk.lose_power(None), 1).unwrap();
    data.bind_cluster_id("first").unwrap();
    let error = data.bind_cluster_id("second").unwrap_err().to_string();
    assert_eq!(error, "cannot use data: it belongs to cluster first, not to second");
}

#[test]
fn survey_sets_aside_segments_without_a_topic_id_and_leaves_other_files_alone() {
    let disk = MemoryDisk::new();
    let (data, mut log) = start(&disk).unwrap();
    append(&mut log, &[1]);
    disk.remove("data/t-0/partition.metadata".as_ref()).unwrap();
    for directory in ["data/backup-2026", "data/do.not-delete"] {
        disk.create_directory(directory.as_ref()).unwrap();
    }
    disk.create("data/notes-1".as_ref()).unwrap();

    assert_eq!(data.survey().unwrap(), []);
    let names = disk.list("data".as_ref()).unwrap();
    assert_eq!(
        names[..5],
        ["backup-2026", "do.not-delete", "klamm.properties", "metadata", "notes-1"]
    );
    assert!(names[5].starts_with("t-0.") && names[5].ends_with("-stray"), "{names:?}");
}

#[test]
fn namesake_neither_replaces_nor_deletes_another_topics_directory() {
    let disk = MemoryDisk::new();
    let (data, mut log) = start(&disk).unwrap();
    append(&mut log, &[1]);
    let before = snapshot(&disk, "data/t-0");
    let other = PartitionId { topic_id: Uuid::from_u128(8), ..id() };
    let mut namesake = Log::new(&data, &other);
    let header = BatchHeader { last_offset_delta: 0, ..BatchHeader::EMPTY };
    assert!(namesake.append(&header, Bytes::new(), &settings(), 0).is_err());
    data.delete(&other).unwrap();
    assert_eq!(snapshot(&disk, "data/t-0"), before);
}
