//! The log, on standard error.

use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

/// Lines beyond these are dropped, so that a slow reader of the log never stalls a shard.
const MAX_WAITING_LINES: usize = 4096;

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// Dropping the guard writes what is left.
pub fn start(level: LevelFilter, format: Format) -> WorkerGuard {
    let (writer, guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(MAX_WAITING_LINES)
        .thread_name("log")
        .finish(std::io::stderr());
    let own = Targets::new().with_target("leveret", level);
    let subscriber = tracing_subscriber::fmt().with_writer(writer).with_target(false).with_max_level(level);
    match format {
        Format::Text => subscriber.finish().with(own).init(),
        Format::Json => subscriber.json().flatten_event(true).finish().with(own).init(),
    }
    guard
}
