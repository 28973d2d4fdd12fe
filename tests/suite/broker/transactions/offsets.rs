//! A group's offsets inside a transaction.

use klamm_protocol::messages::join_group_request::JoinGroupRequestProtocol;

use super::*;

/// Joins as the group's only member, which begins a generation.
async fn join(scene: &Scene, member_id: StrBytes, metadata: &'static str) -> JoinGroupResponse {
    let protocol = JoinGroupRequestProtocol::default().with_name("only".into());
    let request = JoinGroupRequest::default()
        .with_group_id(scene.group.clone())
        .with_member_id(member_id)
        .with_session_timeout_ms(60_000)
        .with_rebalance_timeout_ms(60_000)
        .with_protocol_type("test".into())
        .with_protocols(vec![protocol.with_metadata(metadata.into())]);
    scene.ask(&request, 3, |answer| answer.error_code).await.unwrap()
}

#[tokio::test]
async fn pending_offset_is_unstable_until_its_marker() {
    for dialect in [V1, V2] {
        let scene = Scene::start().await;
        let mut producer = scene.instance(dialect).await;
        for (offset, ending, before, after) in
            [(5, COMMIT, -1, 5), (6, ABORT, 5, 5), (7, COMMIT, 5, 7)]
        {
            scene.send_offset(producer, offset).await.unwrap();
            assert_eq!(scene.offset(true).await, Err(UnstableOffsetCommit));
            assert_eq!(scene.offset(false).await, Ok(before));
            scene.end(&mut producer, ending).await.unwrap();
            scene.completion().await;
            assert_eq!(scene.offset(true).await, Ok(after));
        }
    }
}

#[tokio::test]
async fn commit_of_a_past_generation_or_an_unknown_member_is_refused() {
    let scene = Scene::start().await;
    let producer = scene.instance(V2).await;
    let commit = async |member: &StrBytes, generation, dialect| {
        let request = scene.commit_request(producer, 1).with_member_id(member.clone());
        scene.commit(request.with_generation_id_or_member_epoch(generation), dialect).await
    };
    let (stranger, older) = (StrBytes::from("stranger"), Dialect { commit: 5, ..V2 });
    assert_eq!(commit(&stranger, 1, V2).await, Err(GroupIdNotFound));
    assert_eq!(commit(&stranger, 1, older).await, Err(IllegalGeneration));

    let past = join(&scene, StrBytes::new(), "a").await;
    let JoinGroupResponse { member_id, generation_id, .. } =
        join(&scene, past.member_id, "b").await;
    assert_eq!(commit(&member_id, past.generation_id, V2).await, Err(IllegalGeneration));
    assert_eq!(commit(&stranger, generation_id, V2).await, Err(UnknownMemberId));
    assert_eq!(scene.offset(true).await, Ok(-1), "nothing is pending");

    assert_eq!(commit(&member_id, generation_id, V2).await, Ok(()));
    assert_eq!(commit(&StrBytes::new(), -1, V2).await, Ok(()), "an old producer names no member");
}
