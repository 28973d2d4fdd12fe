//! Every metric's name, unit and meaning. `docs/observability.md` lists them with their labels.

use metrics::Unit;

use super::instruments::Metric;

macro_rules! catalog {
    ($($constant:ident = $name:literal, $unit:ident, $help:literal;)*) => {$(
        pub(super) const $constant: Metric = Metric { name: $name, unit: Unit::$unit, help: $help };
    )*};
}

catalog! {
    REQUEST_DURATION = "klamm_request_duration_seconds", Seconds,
        "Time from queuing a request to its answer";
    REQUEST_BYTES = "klamm_request_bytes_total", Bytes, "Size of the requests that were answered";
    RESPONSE_BYTES = "klamm_response_bytes_total", Bytes, "Size of their answers";
    REQUEST_FAILURES = "klamm_request_failures_total", Count, "Requests that got no answer";
    THROTTLE = "klamm_request_throttle_seconds", Seconds, "Pauses that brokers asked for";
    CONNECT_FAILURES = "klamm_connect_failures_total", Count, "Failed attempts to connect";
    CALL_RETRIES = "klamm_call_retries_total", Count, "Lookups and admin calls made again";

    PRODUCED_RECORDS = "klamm_producer_records_total", Count, "Records that brokers stored";
    PRODUCED_BYTES = "klamm_producer_bytes_total", Bytes, "Size of their batches, compressed";
    PRODUCER_RETRIES = "klamm_producer_retries_total", Count, "Batches sent again";
    FAILED_RECORDS = "klamm_producer_failed_records_total", Count,
        "Records that were not acknowledged, or not let into the buffer";
    PRODUCER_BUFFER = "klamm_producer_buffer_bytes", Bytes, "Memory held by unsettled batches";
    PRODUCER_BUFFER_LIMIT = "klamm_producer_buffer_limit_bytes", Bytes, "buffer.memory";

    CONSUMED_RECORDS = "klamm_consumer_records_total", Count, "Records decoded for the program";
    FETCHED_BYTES = "klamm_consumer_bytes_total", Bytes, "Size of the batches fetched, compressed";
    CONSUMER_ERRORS = "klamm_consumer_errors_total", Count,
        "Failures to read a partition or to stay in the group, retried or not";
    CONSUMER_BUFFER = "klamm_consumer_buffer_bytes", Bytes, "Bytes fetched ahead of the program";
    LAG = "klamm_consumer_lag", Count, "Offsets from the first unfinished record to the end";
    COMMITS = "klamm_consumer_commits_total", Count, "Requests to commit offsets";
    REBALANCES = "klamm_consumer_rebalances_total", Count,
        "Times that the group assigned, revoked or took away partitions";

    PROCESSED_RECORDS = "klamm_processor_records_total", Count, "What became of records";
    TRANSACTIONS = "klamm_transactions_total", Count, "How transactions ended";
}
