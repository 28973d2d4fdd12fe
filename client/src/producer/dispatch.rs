//! Fills one request: a batch from each of a broker's lanes, compressed and numbered.

use futures_util::future::{self, Either, join_all};
use klamm_protocol::Environment;
use klamm_protocol::records::{BatchHeader, Compression};
use tokio::time::Instant;

use super::batch::OpenBatch;
use super::lane::Lane;
use super::request::Parcel;
use super::sequence::{Identity, Ticket};
use crate::config::ProducerSettings;
use crate::telemetry::ProducerMeters;

/// Below this, compressing takes less time than handing the batch to another thread.
const MIN_OFFLOADED_BYTES: usize = 32 * 1024;

/// A batch in a request: its lane, and the attempt that this is.
pub(super) type Slip = (usize, Ticket);

/// Takes a batch from each of the `ready` lanes, in their order, until the request is full.
pub(super) async fn fill_request(
    lanes: &mut [Lane],
    ready: &[usize],
    settings: &ProducerSettings,
    environment: &Environment,
    identity: Option<Identity>,
    meters: &ProducerMeters,
) -> (Vec<Slip>, Vec<Parcel>) {
    let (chosen, unsealed) = choose(lanes, ready, settings.max_request_size);
    for lane in chosen.iter().map(|&number| &lanes[number]) {
        if lane.sequencer.waiting().is_some() {
            meters.on_retry(&lane.partition.topic);
        }
    }
    let sealing = unsealed.into_iter().map(|(lane, batch)| {
        let (deadline, compression) =
            (batch.opened_at + settings.delivery_timeout, settings.compression);
        let is_quick = compression == Compression::None || batch.buffer.len() < MIN_OFFLOADED_BYTES;
        let seal = move || (lane, batch.seal(compression), deadline);
        if is_quick {
            Either::Left(future::ready(seal()))
        } else {
            Either::Right(environment.run_blocking(seal))
        }
    });
    let sealed: Vec<(usize, _, Instant)> = join_all(sealing.collect::<Vec<_>>()).await;
    for (lane, batch, deadline) in sealed {
        lanes[lane].sequencer.push(batch, deadline);
    }

    let sent = chosen.into_iter().filter_map(|number| {
        let Lane { partition, route, sequencer, .. } = &mut lanes[number];
        let route = route.as_ref().ok()?;
        let (ticket, batch, stamp) = sequencer.send(route.leader, identity)?;
        let parcel = Parcel {
            partition: partition.clone(),
            topic_id: route.topic_id,
            batch: batch.encode(stamp, settings.transactional_id.is_some()),
        };
        Some(((number, ticket), parcel))
    });
    sent.unzip()
}

/// The lanes that fit, and the batches that were taken from their queues. The first always fits.
fn choose(
    lanes: &[Lane],
    ready: &[usize],
    max_size: usize,
) -> (Vec<usize>, Vec<(usize, OpenBatch)>) {
    let (mut chosen, mut unsealed) = (Vec::new(), Vec::new());
    let mut total = 0;
    for &number in ready {
        let mut fits = |size: usize| {
            let fits = total == 0 || total + size <= max_size;
            total += size;
            fits
        };
        let lane = &lanes[number];
        let taken = match lane.sequencer.waiting() {
            Some(batch) => fits(batch.size()),
            None => {
                let batch = lane
                    .queue
                    .state
                    .lock()
                    .take_oldest_if(|b| fits(BatchHeader::SIZE + b.buffer.len()));
                batch.map(|batch| unsealed.push((number, batch))).is_some()
            }
        };
        if !taken {
            break;
        }
        chosen.push(number);
    }
    (chosen, unsealed)
}
