//! W3C trace context in a record's `traceparent` and `tracestate` headers.

use klamm_protocol::records::{Header, Headers};
use opentelemetry::Context;
use opentelemetry::propagation::{Extractor, Injector, TextMapPropagator};
use opentelemetry::trace::TraceContextExt;
use opentelemetry_sdk::propagation::TraceContextPropagator;

/// W3C lets a reader drop a longer `tracestate`. No valid `traceparent` comes near it.
const MAX_VALUE_BYTES: usize = 512;

/// Gives no header if `context` has no valid span.
pub(super) fn inject(context: &Context, add: impl FnMut(Header<'_>)) {
    TraceContextPropagator::new().inject_context(context, &mut Writer(add));
}

/// `None` if the headers carry no context, or a malformed one.
pub(super) fn extract(headers: Headers<'_>) -> Option<Context> {
    let propagator = TraceContextPropagator::new();
    Some(propagator.extract_with_context(&Context::new(), &Reader(headers)))
        .filter(|context| context.has_active_span())
}

struct Writer<F>(F);

impl<F: FnMut(Header<'_>)> Injector for Writer<F> {
    fn set(&mut self, key: &str, value: String) {
        if !value.is_empty() {
            self.0(Header { key: key.as_bytes(), value: Some(value.as_bytes()) });
        }
    }
}

struct Reader<'a>(Headers<'a>);

impl Extractor for Reader<'_> {
    fn get(&self, key: &str) -> Option<&str> {
        let value = self.0.filter(|header| header.key == key.as_bytes()).last()?.value?;
        str::from_utf8(value).ok().filter(|value| value.len() <= MAX_VALUE_BYTES)
    }

    fn keys(&self) -> Vec<&str> {
        self.0.filter_map(|header| str::from_utf8(header.key).ok()).collect()
    }
}
