//! The command line.

mod check;
mod client;
mod config;
mod daily;
mod logging;
mod messages;
mod output;
mod peers;
mod serve;

use std::process::ExitCode;

use clap::{Args, CommandFactory, Parser, Subcommand};

use client::Client;

type Failure = Box<dyn std::error::Error>;

/// A fast AMQP 0-9-1 message broker that RabbitMQ clients use unchanged. With no command, it serves.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    serve: serve::Serve,
}

#[derive(Subcommand)]
enum Command {
    /// Show a running broker's totals, resources and shards
    Status(Client),
    /// List, purge and delete queues
    Queues(Remote<Choice<daily::Queues>>),
    /// List and change users and their permissions
    Users(Remote<Choice<daily::Users>>),
    /// Export and import definitions
    #[command(subcommand_required = true, arg_required_else_help = true)]
    Definitions(Remote<Choice<daily::Definitions>>),
    /// Show where a message would go and why, without publishing it
    Explain(Remote<messages::Explain>),
    /// List the latest messages that reached no queue
    Unroutable(Client),
    /// Show a queue's messages without taking them
    Browse(Remote<messages::Browse>),
    /// Send dead letters back to the queue in which they last died
    Replay(Remote<messages::Replay>),
    /// Take a node out of its cluster, once its copies have moved to the others
    RemoveNode(Remote<peers::Removal>),
    /// Verify the data directory of a broker that is stopped
    Check(check::Check),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

/// A command that goes through the API.
#[derive(Args)]
struct Remote<T: Args> {
    #[command(flatten)]
    own: T,
    #[command(flatten)]
    client: Client,
}

#[derive(Args)]
struct Choice<T: Subcommand> {
    #[command(subcommand)]
    chosen: Option<T>,
}

impl Command {
    fn run(self) -> Result<(), Failure> {
        match self {
            Self::Status(client) => daily::status(&client),
            Self::Queues(it) => it.own.chosen.unwrap_or(daily::Queues::List { top: None }).run(&it.client),
            Self::Users(it) => it.own.chosen.unwrap_or(daily::Users::List).run(&it.client),
            Self::Definitions(it) => it.own.chosen.ok_or("say export or import")?.run(&it.client),
            Self::Explain(it) => it.own.run(&it.client),
            Self::Unroutable(client) => messages::unroutable(&client),
            Self::Browse(it) => it.own.run(&it.client),
            Self::Replay(it) => it.own.run(&it.client),
            Self::RemoveNode(it) => it.own.run(&it.client),
            Self::Check(check) => check.run(),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "leveret", &mut script);
                output::print(&String::from_utf8(script)?)
            }
        }
    }
}

pub fn main() -> ExitCode {
    match config::parse::<Cli>().and_then(|cli| cli.command.map_or_else(|| cli.serve.run(), Command::run)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("leveret: {}", output::lines(&error.to_string()));
            ExitCode::FAILURE
        }
    }
}
