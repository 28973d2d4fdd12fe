//! DescribeCluster: the cluster's id and brokers.

use std::sync::Arc;

use klamm_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use klamm_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};
use klamm_protocol::{ResponseError, StrBytes};

use super::{Services, operations};
use crate::server::{Call, Reply};

const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

pub(super) async fn handle(
    services: &Arc<Services>,
    call: Call,
    request: DescribeClusterRequest,
) -> Reply {
    let response = DescribeClusterResponse::default();
    if request.endpoint_type != BROKERS {
        let error = match request.endpoint_type {
            CONTROLLERS => ResponseError::MismatchedEndpointType,
            _ => ResponseError::UnsupportedEndpointType,
        };
        let message = StrBytes::from_static_str("This is a broker's endpoint.");
        return call
            .reply(&response.with_error_code(error.code()).with_error_message(Some(message)));
    }
    let image = services.controller.image();
    let brokers = image.brokers().iter().filter_map(|(&id, broker)| {
        let address = broker.endpoints.get(&*call.listener)?;
        Some(
            DescribeClusterBroker::default()
                .with_broker_id(id)
                .with_host(address.host.clone().into())
                .with_port(address.port.into())
                .with_rack(broker.rack.clone().map(Into::into)),
        )
    });
    let mut response = response
        .with_cluster_id(image.cluster_id().clone())
        .with_controller_id(services.settings.node_id)
        .with_brokers(brokers.collect());
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = operations::ON_CLUSTER;
    }
    call.reply(&response)
}
