//! ApiVersions: what this broker speaks.

use std::sync::Arc;

use klamm_protocol::messages::api_versions_response::{
    ApiVersion, FinalizedFeatureKey, SupportedFeatureKey,
};
use klamm_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};
use klamm_protocol::{Message, ResponseError, StrBytes, VersionRange};

use super::{SERVED, Services};
use crate::server::{Call, Reply};

/// The level of `metadata.version` that stands for Kafka 4.4. Consoles read the release from it.
const METADATA_VERSION: i16 = 33;

pub(super) async fn handle(
    services: &Arc<Services>,
    call: Call,
    request: ApiVersionsRequest,
) -> Reply {
    if let Err(error) = check(services, call.version, &request) {
        return call.reply(&ApiVersionsResponse::default().with_error_code(error.code()));
    }
    let feature = StrBytes::from_static_str("metadata.version");
    let supported = SupportedFeatureKey::default()
        .with_name(feature.clone())
        .with_min_version(METADATA_VERSION)
        .with_max_version(METADATA_VERSION);
    let finalized = FinalizedFeatureKey::default()
        .with_name(feature)
        .with_min_version_level(METADATA_VERSION)
        .with_max_version_level(METADATA_VERSION);
    call.reply(
        &ApiVersionsResponse::default()
            .with_api_keys(
                SERVED.iter().map(|&(key, versions)| advertised(key, versions)).collect(),
            )
            .with_supported_features(vec![supported])
            .with_finalized_features_epoch(0)
            .with_finalized_features(vec![finalized]),
    )
}

/// Answers a version that this broker doesn't know, in the one form that every client can read.
pub(super) fn unsupported(call: Call) -> Reply {
    let response = ApiVersionsResponse::default()
        .with_error_code(ResponseError::UnsupportedVersion.code())
        .with_api_keys(vec![advertised(ApiKey::ApiVersions, ApiVersionsRequest::VERSIONS)]);
    Call { version: 0, ..call }.reply(&response)
}

fn advertised(key: ApiKey, versions: VersionRange) -> ApiVersion {
    // Older librdkafka silently stops compressing unless it sees Produce v0. Kafka does this too.
    let min = if key == ApiKey::Produce { 0 } else { versions.min };
    ApiVersion::default()
        .with_api_key(key as i16)
        .with_min_version(min)
        .with_max_version(versions.max)
}

fn check(
    services: &Services,
    version: i16,
    request: &ApiVersionsRequest,
) -> Result<(), ResponseError> {
    let names = [&request.client_software_name, &request.client_software_version];
    if version >= 3 && !names.iter().all(|name| is_software_name(name)) {
        return Err(ResponseError::InvalidRequest);
    }
    // A client may say whom it expects, to learn that an address has passed to another broker.
    let image = services.controller.image();
    match (&request.cluster_id, request.node_id) {
        (None, -1) => Ok(()),
        (None, _) | (_, -1) => Err(ResponseError::InvalidRequest),
        (Some(cluster), node)
            if cluster == image.cluster_id() && services.settings.node_id == node =>
        {
            Ok(())
        }
        _ => Err(ResponseError::RebootstrapRequired),
    }
}

fn is_software_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    name.starts_with(is_plain)
        && name.ends_with(is_plain)
        && name.chars().all(|c| is_plain(c) || matches!(c, '-' | '.'))
}
