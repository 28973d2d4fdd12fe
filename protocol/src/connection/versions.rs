//! The first exchange on a connection, which tells what the broker speaks.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse};
use kafka_protocol::protocol::Request;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

use super::{Fault, Options};
use crate::Api;
use crate::frame::{self, FrameReader};

/// The first version that names the client's software and tells the cluster's features. Later
/// ones add nothing that is needed, and would cost a second round trip on most clusters.
const PREFERRED_VERSION: i16 = 3;

/// The versions of each request that a broker speaks.
#[derive(Debug, Clone)]
pub struct ApiVersions {
    ranges: BTreeMap<i16, RangeInclusive<i16>>,
    features: BTreeMap<String, i16>,
}

impl ApiVersions {
    /// Small enough that the greeting of any other protocol is over it.
    pub(super) const MAX_RESPONSE_BYTES: usize = 1 << 20;

    /// The versions of `R` that the broker speaks, if it serves `R` at all.
    pub fn range<R: Request>(&self) -> Option<RangeInclusive<i16>> {
        self.ranges.get(&R::KEY).cloned()
    }

    /// The level at which the cluster has finalized a feature, which is 0 if it has not.
    pub fn feature_level(&self, name: &str) -> i16 {
        self.features.get(name).copied().unwrap_or(0)
    }

    pub(super) fn newest<R: Api>(&self, usable: RangeInclusive<i16>) -> Result<i16, Fault> {
        let needed = *usable.start().max(&R::VERSIONS.min)..=*usable.end().min(&R::VERSIONS.max);
        let offered = self.range::<R>();
        let newest = offered.as_ref().and_then(|offered| {
            let newest = *offered.end().min(needed.end());
            (offered.contains(&newest) && needed.contains(&newest)).then_some(newest)
        });
        newest.ok_or(Fault::Unsupported { needed, offered })
    }

    pub(super) async fn ask(
        frames: &mut FrameReader<impl AsyncRead + Unpin>,
        writer: &mut (impl AsyncWrite + Unpin),
        options: &Options,
    ) -> Result<Self, Fault> {
        let request = ApiVersionsRequest::default()
            .with_client_software_name("klamm".into())
            .with_client_software_version(env!("CARGO_PKG_VERSION").into());
        // A broker that refuses the preferred version predates all that v1 and v2 would add to.
        for version in [PREFERRED_VERSION, 0] {
            let frame = frame::encode_request(&request, version, 0, &options.client_id);
            writer.write_all(&frame.map_err(Fault::Unencodable)?).await?;
            writer.flush().await?;
            let frame = frames.next().await?.ok_or(Fault::Closed)?;

            // A refusal comes in the form of v0, so the code is read before the rest.
            let code = frame.get(4..).and_then(<[u8]>::first_chunk).map(|c| i16::from_be_bytes(*c));
            match code.and_then(ResponseError::try_from_code) {
                Some(ResponseError::UnsupportedVersion) => {}
                Some(error) => return Err(Fault::Malformed(format!("it answered {error}"))),
                None => {
                    return frame::decode_response(frame, version)
                        .map(Self::from_response)
                        .map_err(|error| Fault::Malformed(error.to_string()));
                }
            }
        }
        Err(Fault::Malformed("it refuses every version of ApiVersions".to_owned()))
    }

    fn from_response(response: ApiVersionsResponse) -> Self {
        let ranges =
            response.api_keys.iter().map(|api| (api.api_key, api.min_version..=api.max_version));
        let features =
            response.finalized_features.iter().map(|f| (f.name.to_string(), f.max_version_level));
        Self { ranges: ranges.collect(), features: features.collect() }
    }
}
