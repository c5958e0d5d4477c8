//! The command line.

mod config;
mod logging;
mod serve;

use std::process::ExitCode;

use clap::Parser;

type Failure = Box<dyn std::error::Error>;

/// A fast AMQP 0-9-1 message broker that RabbitMQ clients use unchanged. With no command, it serves.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(flatten)]
    serve: serve::Serve,
}

pub fn main() -> ExitCode {
    match config::parse::<Cli>().and_then(|cli| cli.serve.run()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("leveret: {error}");
            ExitCode::FAILURE
        }
    }
}
