//! One walk over the data points of a collection of metrics, whatever their kinds.

use std::fmt::{Arguments, Display};

use opentelemetry::KeyValue;
use opentelemetry_sdk::metrics::data::{AggregatedMetrics, MetricData, ResourceMetrics};

pub(super) type Attributes<'a, 'b> = &'a mut dyn Iterator<Item = &'b KeyValue>;

/// Gives the metric's name, the attributes and the value of each data point.
pub(super) fn for_each(collection: &ResourceMetrics, mut visit: impl FnMut(&str, Attributes, Arguments)) {
    for metric in collection.scope_metrics().flat_map(|scope| scope.metrics()) {
        match metric.data() {
            AggregatedMetrics::F64(data) => of_metric(metric.name(), data, &mut visit),
            AggregatedMetrics::U64(data) => of_metric(metric.name(), data, &mut visit),
            AggregatedMetrics::I64(data) => of_metric(metric.name(), data, &mut visit),
        }
    }
}

fn of_metric<T: Copy + Display>(name: &str, data: &MetricData<T>, mut visit: impl FnMut(&str, Attributes, Arguments)) {
    macro_rules! each {
        ($data:ident, $format:literal, $($figure:ident),*) => {
            $data.data_points().for_each(|point| visit(name, &mut point.attributes(), format_args!($format, $(point.$figure()),*)))
        };
    }
    match data {
        MetricData::Gauge(gauge) => each!(gauge, "{}", value),
        MetricData::Sum(sum) => each!(sum, "{}", value),
        MetricData::Histogram(histogram) => each!(histogram, "count={} sum={}", count, sum),
        MetricData::ExponentialHistogram(histogram) => each!(histogram, "count={} sum={}", count, sum),
    }
}
