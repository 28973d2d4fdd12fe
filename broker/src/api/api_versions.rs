//! ApiVersions: what this broker speaks.

use std::sync::Arc;

use klamm_protocol::messages::api_versions_response::ApiVersion;
use klamm_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse};

use super::{SERVED, Services};
use crate::server::{Call, Reply};

pub(super) async fn handle(_: &Arc<Services>, call: Call, _: ApiVersionsRequest) -> Reply {
    let served = SERVED.iter().map(|&(key, versions)| {
        ApiVersion::default()
            .with_api_key(key as i16)
            .with_min_version(versions.min)
            .with_max_version(versions.max)
    });
    call.reply(&ApiVersionsResponse::default().with_api_keys(served.collect()))
}
