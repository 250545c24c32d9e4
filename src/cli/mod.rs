//! The command line.

mod analyze;
mod backup;
mod dataset;
mod evaluate;
mod models;
mod serve;
mod worker;

use std::{
    io::{self, IsTerminal},
    process::ExitCode,
    time::Duration,
};

use clap::{CommandFactory, Parser, Subcommand};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use crate::{
    error::Error,
    model, slide, subprocess,
    util::console::{Stdout, check_stdout},
};

const EXAMPLES: &str = "Examples:
  lamella serve --slides /data/slides
  lamella analyze biopsy.svs --out results
  lamella analyze photo.png --mpp 0.25 --tasks cells --out results
  lamella analyze --manifest samples.csv --out results
  lamella evaluate datasets/monuseg --model nuclei

For research, not diagnosis.";

/// Finds cells, artefacts and tissue in whole-slide images
#[derive(Parser)]
#[command(name = "lamella", after_help = EXAMPLES, arg_required_else_help = true)]
struct Cli {
    /// Print the versions of Lamella, OpenSlide and ONNX Runtime
    #[arg(short = 'V', long)]
    version: bool,

    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Run the HTTP service and its viewer
    Serve(serve::Serve),
    /// Analyse slides, directories or a sample sheet, with no server
    #[command(alias = "analyse")]
    Analyze(analyze::Analyze),
    /// Score a model on a dataset directory
    Evaluate(evaluate::Evaluate),
    /// Export annotated slides as a dataset directory, to train or score a model on
    Dataset(dataset::MakeDataset),
    /// List the models and check that each matches its card, or draft a card
    Models(models::Models),
    /// Join a cluster, and analyse shards of its server's jobs
    Worker(worker::Worker),
    /// Copy a server's data directory, even while it runs
    Backup(backup::Backup),
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    #[command(name = subprocess::SUBPROCESS_COMMAND, hide = true)]
    Subprocess,
    /// Print a dataset directory as JSON lines, for the training recipes
    #[command(hide = true)]
    ReadDataset {
        directory: std::path::PathBuf,
        /// Only the rows of this split, whose label files alone are opened
        #[arg(long)]
        split: Option<String>,
    },
}

#[derive(clap::Args)]
struct StallTimeout {
    /// Stop an analysis after this many seconds without a heartbeat
    #[arg(long, env = "LAMELLA_STALL_TIMEOUT", value_name = "SECONDS", default_value_t = 120, value_parser = clap::value_parser!(u32).range(1..))]
    stall_timeout: u32,
}

impl StallTimeout {
    fn to_duration(&self) -> Duration {
        Duration::from_secs(self.stall_timeout.into())
    }
}

pub fn main() -> ExitCode {
    disable_telemetry();
    let cli = Cli::parse();
    start_logging();
    let outcome = match cli.command.filter(|_| !cli.version) {
        Some(Command::Serve(serve)) => {
            limit_malloc_arenas();
            run_async(serve.run())
        }
        Some(Command::Analyze(analyze)) => run_async(analyze.run()),
        Some(Command::Evaluate(evaluate)) => evaluate.run(),
        Some(Command::Dataset(dataset)) => dataset.run(),
        Some(Command::Models(models)) => models.run(),
        Some(Command::Worker(worker)) => run_async(worker.run()),
        Some(Command::Backup(backup)) => backup.run(),
        Some(Command::Completions { shell }) => {
            clap_complete::generate(shell, &mut Cli::command(), "lamella", &mut Stdout);
            Ok(())
        }
        Some(Command::Subprocess) => subprocess::serve_requests(),
        Some(Command::ReadDataset { directory, split }) => {
            crate::dataset::write_normalized(&directory, split.as_deref(), &mut Stdout)
        }
        None => {
            let runtime = model::runtime_version().map_or_else(
                |error| error.to_string(),
                |version| format!("ONNX Runtime {version}"),
            );
            println!(
                "lamella {}\nOpenSlide {}\n{runtime}",
                env!("CARGO_PKG_VERSION"),
                slide::openslide_version()
            );
            Ok(())
        }
    };
    outcome
        .and_then(|()| Ok(check_stdout()?))
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run_async(future: impl Future<Output = Result<(), Error>>) -> Result<(), Error> {
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(future);
    // A thread that waits on an unresponsive network mount must not keep the process alive.
    runtime.shutdown_timeout(Duration::from_secs(1));
    outcome
}

fn listen_for_stop_signal() -> io::Result<impl Future<Output = ()> + Send> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// ONNX Runtime's own switch comes too late: by then it has stored a device identifier and
/// queued a telemetry report.
#[allow(unsafe_code)]
fn disable_telemetry() {
    // SAFETY: no other thread has started.
    unsafe { std::env::set_var("ORT_DISABLE_TELEMETRY", "1") }
}

/// With glibc's default of many arenas, each keeps its own peak, and a busy server's memory keeps growing.
#[allow(unsafe_code)]
fn limit_malloc_arenas() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only sets a number, before any other thread has started.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 2);
    }
}

/// Configured only by environment variables, so that subprocesses inherit it.
fn start_logging() {
    let filter = EnvFilter::try_from_env("LAMELLA_LOG")
        .unwrap_or_else(|_| EnvFilter::new("warn,lamella=info,ort=off,temporalio=error"));
    let subscriber = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr)
        // Reporting that standard error is closed would panic.
        .log_internal_errors(false)
        .with_target(false);
    match std::env::var("LAMELLA_LOG_FORMAT").as_deref() {
        Ok("json") => subscriber.json().init(),
        _ => subscriber.with_ansi(io::stderr().is_terminal()).init(),
    }
}

/// Shows a fraction from 0 to 1 while standard error is a terminal.
struct Progress(ProgressBar);

impl Progress {
    fn new(label: String) -> Self {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}% {elapsed}")
            .unwrap_or_else(|_| ProgressStyle::default_bar());
        Self(
            ProgressBar::new(1000)
                .with_style(style)
                .with_message(label)
                .with_finish(ProgressFinish::AndClear),
        )
    }

    fn set(&self, fraction: f64) {
        self.0.set_position((fraction * 1000.0) as u64);
    }
}
