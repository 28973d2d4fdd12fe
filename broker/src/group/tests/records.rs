use super::*;
use crate::coordinator::Storable;
use crate::group::record::{
    Change, Committed, Phase, Profile, Progress, StoredGroup, StoredMember,
};

const OFFSET_KEY: &[u8] = b"\0\x01\0\x01g\0\x01t\0\0\0\x02";
const GROUP_KEY: &[u8] = b"\0\x02\0\x01g";
const SEVEN: &[u8] = &7_i64.to_be_bytes();
const TIME: &[u8] = &1000_i64.to_be_bytes();

fn offset(leader_epoch: i32, topic_id: Uuid, expire_ms: Option<i64>) -> Record {
    let metadata = "m".into();
    let value =
        Committed { offset: 7, leader_epoch, metadata, topic_id, commit_ms: 1000, expire_ms };
    Record::Offset { group: GROUP, topic: "t".into(), partition: 2, value: Some(value) }
}

fn group(since_ms: i64, instance_id: Option<StrBytes>, rebalance_timeout_ms: i32) -> Record {
    let member = StoredMember {
        id: "m".into(),
        instance_id,
        client_id: "c".into(),
        client_host: "h".into(),
        rebalance_timeout_ms,
        session_timeout_ms: 6,
        subscription: "s".into(),
        assignment: "a".into(),
    };
    let value = StoredGroup {
        protocol_type: "y".into(),
        generation: 4,
        protocol: Some("p".into()),
        leader: None,
        since_ms,
        members: vec![member],
    };
    Record::Group { group: GROUP, value: Some(value) }
}

/// Checks that `value` reads as `record`, and that no part of it does.
#[track_caller]
fn assert_reads(key: &[u8], value: &[&[u8]], record: &Record) {
    let value = value.concat();
    assert_eq!(Record::decode(key, Some(&value)).unwrap().as_ref(), Some(record));
    assert!((0..value.len()).all(|cut| Record::decode(key, Some(&value[..cut])).is_err()));
}

#[track_caller]
fn assert_writes_and_reads(key: &[u8], value: &[&[u8]], record: &Record) {
    assert_eq!(record.encode(), Some((key.to_vec(), Some(value.concat()))));
    assert_reads(key, value, record);
}

#[test]
fn offset_is_written_in_kafkas_format() {
    let value = [b"\0\x04", SEVEN, b"\0\0\0\x03\x02m", TIME, b"\x01\0\x10", &[9; 16]];
    assert_writes_and_reads(OFFSET_KEY, &value, &offset(3, Uuid::from_bytes([9; 16]), None));
    let value = [b"\0\x01", SEVEN, b"\0\x01m", TIME, SEVEN];
    assert_writes_and_reads(OFFSET_KEY, &value, &offset(-1, Uuid::nil(), Some(7)));
}

#[test]
fn group_is_written_in_kafkas_format() {
    let value = [
        b"\0\x03\0\x01y\0\0\0\x04\0\x01p\xff\xff",
        TIME,
        b"\0\0\0\x01\0\x01m\0\x01i\0\x01c\0\x01h\0\0\0\x05\0\0\0\x06\0\0\0\x01s\0\0\0\x01a",
    ];
    assert_writes_and_reads(GROUP_KEY, &value, &group(1000, Some("i".into()), 5));
}

#[test]
fn older_and_newer_versions_are_read() {
    assert_reads(OFFSET_KEY, &[b"\0\0", SEVEN, b"\0\x01m", TIME], &offset(-1, Uuid::nil(), None));
    let unknown_tag = [b"\0\x05", SEVEN, b"\0\0\0\x03\x02m", TIME, b"\x01\x07\x01x"];
    assert_reads(OFFSET_KEY, &unknown_tag, &offset(3, Uuid::nil(), None));

    let first: [&[u8]; _] = [
        b"\0\0\0\x01y\0\0\0\x04\0\x01p\xff\xff",
        b"\0\0\0\x01\0\x01m\0\x01c\0\x01h\0\0\0\x06\0\0\0\x01s\0\0\0\x01a",
    ];
    assert_reads(GROUP_KEY, &first, &group(-1, None, 6));
    let flexible = [
        b"\0\x04\x02y\0\0\0\x04\x02p\0",
        TIME,
        b"\x02\x02m\0\x02c\x02h\0\0\0\x05\0\0\0\x06\x02s\x02a\0\0",
    ];
    let decoded = Record::decode(GROUP_KEY, Some(&flexible.concat())).unwrap();
    assert_eq!(decoded, Some(group(1000, None, 5)));
}

#[test]
fn records_of_no_use_here_are_passed_over() {
    for key in [b"\0\x04\0\x01g", b"\0\x0b\0\x01g", b"\0\x10\0\x01g"] {
        assert_eq!(Record::decode(key, Some(b"anything")).unwrap(), None);
    }
    assert!(Record::decode(b"\0", None).is_err());
}

#[test]
fn consumer_group_is_written_in_kafkas_format() {
    const TWO: &[u8] = &2_i32.to_be_bytes();
    const THREE: &[u8] = &3_i32.to_be_bytes();
    let (member, partition) = (StrBytes::from("m"), (Uuid::from_bytes([9; 16]), 2));
    let check = |key: &[u8], value: &[&[u8]], change| {
        assert_writes_and_reads(key, value, &Record::Consumer { group: GROUP, change });
    };
    check(b"\0\x03\0\x01g", &[b"\0\0", THREE, b"\0"], Change::Epoch(Some(3)));
    let value = [b"\0\0", THREE, b"\x01\0\x08", TIME];
    check(b"\0\x06\0\x01g", &value, Change::Assigned(Some((3, 1000))));

    let profile = Profile {
        rack: Some("r".into()),
        client_id: "c".into(),
        client_host: "h".into(),
        topics: ["t".into()].into(),
        rebalance_timeout_ms: 3,
        ..Profile::default()
    };
    let value = [b"\0\0\0\x02r\x02c\x02h\x02\x02t\x01", THREE, b"\0\0"];
    check(b"\0\x05\0\x01g\0\x01m", &value, Change::Profile(member.clone(), Some(profile)));

    let topics = &[&[2][..], &[9; 16], b"\x02", TWO].concat()[..];
    let target = Change::Target(member.clone(), Some([partition].into()));
    check(b"\0\x07\0\x01g\0\x01m", &[b"\0\0", topics, b"\0\0"], target);

    let revoking = [(partition, 2)].into();
    let progress = Progress {
        epoch: 3,
        previous_epoch: 2,
        phase: Phase::Revoking,
        revoking,
        ..Progress::default()
    };
    let value = [b"\0\0", THREE, TWO, b"\x01\x01", topics, b"\x01\0\x05\x02", TWO, b"\0"];
    check(b"\0\x08\0\x01g\0\x01m", &value, Change::Progress(member, Some(progress)));
}

#[test]
fn name_too_long_for_its_length_field_is_not_written() {
    assert_eq!(Record::Group { group: "g".repeat(32_768).into(), value: None }.encode(), None);
}
