//! ApiVersions: what this broker speaks.

use std::ops::RangeInclusive;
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
    let features = [
        Feature::fixed("group.version", 1),
        Feature::fixed("metadata.version", METADATA_VERSION),
        Feature {
            name: "transaction.version",
            supported: 0..=2,
            level: services.settings.transaction_version,
        },
    ];
    // Older clients fail on a range that starts at 0.
    let is_readable = |feature: &&Feature| call.version >= 4 || *feature.supported.start() > 0;
    call.reply(
        &ApiVersionsResponse::default()
            .with_api_keys(
                SERVED.iter().map(|&(key, versions)| advertised(key, versions)).collect(),
            )
            .with_supported_features(
                features.iter().filter(is_readable).map(Feature::supported).collect(),
            )
            .with_finalized_features_epoch(0)
            .with_finalized_features(features.iter().filter_map(Feature::finalized).collect()),
    )
}

struct Feature {
    name: &'static str,
    supported: RangeInclusive<i16>,
    level: i16,
}

impl Feature {
    fn fixed(name: &'static str, level: i16) -> Self {
        Self { name, supported: level..=level, level }
    }

    fn supported(&self) -> SupportedFeatureKey {
        SupportedFeatureKey::default()
            .with_name(StrBytes::from_static_str(self.name))
            .with_min_version(*self.supported.start())
            .with_max_version(*self.supported.end())
    }

    /// A feature at level 0 is off, and is not listed.
    fn finalized(&self) -> Option<FinalizedFeatureKey> {
        let key = FinalizedFeatureKey::default().with_name(StrBytes::from_static_str(self.name));
        let key = key.with_min_version_level(self.level).with_max_version_level(self.level);
        (self.level > 0).then_some(key)
    }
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
