//! Finding, joining, leaving and inspecting a group.

use super::*;

#[tokio::test]
async fn every_version_of_find_coordinator_names_the_same_broker() {
    let testbed = Testbed::start().await;
    let group = Group::new(&testbed.bootstrap_servers).await;
    for version in versions::<FindCoordinatorRequest>() {
        let (request, key) = (FindCoordinatorRequest::default(), group.id.0.clone());
        let (error, host, port) = if version < 4 {
            let found = group.call(request.with_key(key), version).await;
            (found.error_code, found.host, found.port)
        } else {
            let request = request.with_coordinator_keys(vec![key.clone()]);
            let found = group.call(request, version).await.coordinators.remove(0);
            assert_eq!(found.key, key);
            (found.error_code, found.host, found.port)
        };
        assert_eq!((error, &Address::new(&*host, port as u16)), (0, group.coordinator.address()));
    }
}

#[tokio::test]
async fn member_joins_syncs_beats_and_leaves_in_every_version() {
    let testbed = Testbed::start().await;
    let group = Group::new(&testbed.bootstrap_servers).await;
    for version in versions::<JoinGroupRequest>() {
        let mut joined = group.call(group.join_request(&StrBytes::new()), version).await;
        if version >= 4 {
            assert_eq!((joined.error_code, joined.generation_id), (MemberIdRequired.code(), -1));
            assert_eq!(joined.protocol_name, (version < 7).then(StrBytes::new));
            joined = group.call(group.join_request(&joined.member_id), version).await;
        }
        assert_eq!((joined.error_code, joined.generation_id), (0, 2 * i32::from(version) + 1));
        assert_eq!(
            (&joined.leader, joined.protocol_name.as_deref()),
            (&joined.member_id, Some("range"))
        );

        let synced = group.call(group.sync_request(&joined), version.min(5)).await;
        assert_eq!((synced.error_code, &*synced.assignment), (0, joined.member_id.as_bytes()));
        assert_eq!(group.heartbeat(&joined, version.min(4)).await, 0);
        assert_eq!(group.leave(&joined.member_id, version.min(5)).await, 0);

        let unknown = UnknownMemberId.code();
        assert_eq!(
            group.call(group.sync_request(&joined), version.min(5)).await.error_code,
            unknown
        );
        assert_eq!(group.heartbeat(&joined, version.min(4)).await, unknown);
        assert_eq!(group.leave(&joined.member_id, version.min(5)).await, unknown);
    }
}

#[tokio::test]
async fn second_member_is_held_until_the_first_joins_again() {
    let testbed = Testbed::start().await;
    let group = Group::new(&testbed.bootstrap_servers).await;
    let first = group.join_alone().await;
    let other = connect(group.coordinator.address()).await;
    let held = other.call(&group.join_request(&group.new_member_id().await), 9);
    eventually(async || group.heartbeat(&first, 4).await == RebalanceInProgress.code()).await;

    let leader = group.call(group.join_request(&first.member_id), 9).await;
    let follower = held.await.unwrap();
    assert_eq!((leader.members.len(), follower.members.len(), follower.generation_id), (2, 0, 2));
    assert_eq!(group.heartbeat(&first, 4).await, IllegalGeneration.code());

    let held = other.call(&group.sync_request(&follower), 5);
    assert_eq!(group.call(group.sync_request(&leader), 5).await.error_code, 0);
    assert_eq!(held.await.unwrap().assignment, follower.member_id.as_bytes());
}

#[tokio::test]
async fn id_that_never_comes_back_expires_and_lets_the_rebalance_end() {
    let testbed = Testbed::start().await;
    let group = Group::new(&testbed.bootstrap_servers).await;
    let leader = group.join_alone().await;
    let request = group.join_request(&StrBytes::new()).with_session_timeout_ms(500);
    let ghost = group.call(request, 9).await;
    assert_eq!(ghost.error_code, MemberIdRequired.code());

    // The request times out long before the rebalance would.
    let joined = group.call(group.join_request(&leader.member_id), 9).await;
    assert_eq!((joined.generation_id, joined.members.len()), (2, 1));
    let late = group.call(group.join_request(&ghost.member_id), 9).await;
    assert_eq!(late.error_code, UnknownMemberId.code());
}

#[tokio::test]
async fn restarted_static_member_keeps_its_assignment_and_fences_its_former_self() {
    let testbed = Testbed::start().await;
    let group = Group::new(&testbed.bootstrap_servers).await;
    let instance = || Some(StrBytes::from("one"));
    let join = group.join_request(&StrBytes::new()).with_group_instance_id(instance());
    let sync = |joined| group.sync_request(joined).with_group_instance_id(instance());
    let former = group.call(join.clone(), 9).await;
    assert_eq!(group.call(sync(&former), 5).await.error_code, 0);

    let current = group.call(join, 9).await;
    assert_eq!((current.generation_id, current.skip_assignment), (1, true));
    assert_eq!(group.call(sync(&current), 5).await.assignment, former.member_id.as_bytes());
    assert_eq!(group.call(sync(&former), 5).await.error_code, FencedInstanceId.code());
}

#[tokio::test]
async fn unfit_joins_and_syncs_are_refused() {
    let testbed = Testbed::start().await;
    let group = Group::new(&testbed.bootstrap_servers).await;
    let join = || group.join_request(&StrBytes::new());
    for (request, error) in [
        (group.join_request(&"made-up".into()), UnknownMemberId),
        (join().with_session_timeout_ms(1), InvalidSessionTimeout),
        (join().with_group_id(GroupId::default()), InvalidGroupId),
        (join().with_protocols(Vec::new()), InconsistentGroupProtocol),
    ] {
        assert_eq!(group.call(request, 9).await.error_code, error.code(), "{error}");
    }
    let sync = group.sync_request(&group.join_alone().await);
    for name in [None, Some("sticky".into())] {
        let answer = group.call(sync.clone().with_protocol_name(name), 5).await;
        assert_eq!(answer.error_code, InconsistentGroupProtocol.code());
    }
}

#[tokio::test]
async fn group_is_listed_and_described_in_every_version() {
    let testbed = Testbed::start().await;
    let group = Group::new(&testbed.bootstrap_servers).await;
    for (version, error) in [(5, 0), (6, GroupIdNotFound.code())] {
        let missing = group.describe(version).await;
        assert_eq!((missing.error_code, &*missing.group_state), (error, "Dead"));
    }

    let joined = group.join_alone().await;
    for version in versions::<DescribeGroupsRequest>() {
        let described = group.describe(version).await;
        let summary = [&described.group_state, &described.protocol_type, &described.protocol_data];
        assert_eq!(summary.map(StrBytes::as_str), ["Stable", "consumer", "range"]);
        assert_eq!(described.authorized_operations, if version >= 3 { 0xd48 } else { i32::MIN });
        let [member] = &described.members[..] else { panic!("{described:?}") };
        assert_eq!((&*member.client_id, &*member.client_host), ("klamm", "/127.0.0.1"));
        assert_eq!(member.member_metadata, joined.members[0].metadata);
        assert_eq!(member.member_assignment, joined.member_id.as_bytes());
    }

    let is_listed = async |request, version| {
        let answer: ListGroupsResponse = group.call(request, version).await;
        answer.groups.iter().any(|listed| listed.group_id == group.id)
    };
    let all = ListGroupsRequest::default;
    for version in versions::<ListGroupsRequest>() {
        assert!(is_listed(all(), version).await);
    }
    assert!(is_listed(all().with_states_filter(vec!["STABLE".into()]), 5).await);
    assert!(is_listed(all().with_types_filter(vec!["Classic".into()]), 5).await);
    assert!(!is_listed(all().with_states_filter(vec!["Empty".into()]), 5).await);
    assert!(!is_listed(all().with_types_filter(vec!["consumer".into()]), 5).await);
}
